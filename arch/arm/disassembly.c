/* Arm instructions as text: by Capstone, but for the branches that are newer than it. */
#include <inttypes.h>

#include "arch/arm/arm.h"
#include "arch/arm/capstone.h"

static const char *const conditions[] = {"eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc",
                                         "hi", "ls", "ge", "lt", "gt", "le", "al", "nv"};

static u64 a64_target(const struct td_instruction *insn, u32 offset, unsigned bits)
{
    return insn->address + (td_sign_extend(offset, bits) << 2);
}

static void put_a64_register(struct td_buffer *out, char width, u32 number, const char *name_of_31)
{
    if (number == 31)
        td_put(out, name_of_31);
    else
        td_printf(out, "%c%" PRIu32, width, number);
}

/* The branches to a register that authenticate it. */
static bool put_signed_branch(u32 word, struct td_buffer *out)
{
    char key = word & 0x400 ? 'b' : 'a';
    const char *link = word & 0x200000 ? "l" : "";
    if ((word & 0xfffffbe0) == 0xd65f0be0) {
        td_printf(out, "reta%c", key);
        if ((word & 31) != 31)
            td_printf(out, "sppcr x%" PRIu32, word & 31);
    } else if ((word & 0xfffffbff) == 0xd69f0bff) {
        td_printf(out, "ereta%c", key);
    } else if ((word & 0xffdff81f) == 0xd61f081f) {
        td_printf(out, "b%sra%cz ", link, key);
        put_a64_register(out, 'x', word >> 5 & 31, "xzr");
    } else if ((word & 0xffdff800) == 0xd71f0800) {
        td_printf(out, "b%sra%c ", link, key);
        put_a64_register(out, 'x', word >> 5 & 31, "xzr");
        td_put(out, ", ");
        put_a64_register(out, 'x', word & 31, "sp");
    } else {
        return false;
    }
    return true;
}

/* FEAT_CMPBR, which compares a register with another or with a number. */
static bool put_compare_branch(const struct td_instruction *insn, u32 word, struct td_buffer *out)
{
    static const char *const tests[][8] = {{"gt", "ge", "hi", "hs", NULL, NULL, "eq", "ne"},
                                           {"gt", "lt", "hi", "lo", NULL, NULL, "eq", "ne"}};
    static const char *const sizes[] = {"", NULL, "b", "h"};
    bool immediate = word >> 24 & 1;
    const char *test = tests[immediate][word >> 21 & 7];
    const char *size = sizes[word >> 14 & (immediate ? 1 : 3)];
    const char *zero = word >> 31 ? "xzr" : "wzr";
    if (!test || !size)
        return false;
    td_printf(out, "cb%s%s ", size, test);
    put_a64_register(out, *zero, word & 31, zero);
    td_put(out, ", ");
    if (immediate)
        td_printf(out, "#%" PRIu32, word >> 15 & 63);
    else
        put_a64_register(out, *zero, word >> 16 & 31, zero);
    td_printf(out, ", #0x%" PRIx64, a64_target(insn, word >> 5, 9));
    return true;
}

/* The branches that are newer than Capstone 4, and the hints that guard them (DDI 0487, C4.1). */
static bool put_new_a64(const struct td_instruction *insn, struct td_buffer *out)
{
    static const char *const hints[128] = {
        [7] = "xpaclri", [24] = "paciaz",  [25] = "paciasp", [26] = "pacibz",  [27] = "pacibsp",
        [28] = "autiaz", [29] = "autiasp", [30] = "autibz",  [31] = "autibsp", [32] = "bti",
        [34] = "bti c",  [36] = "bti j",   [38] = "bti jc",
    };
    u32 word = td_load32(insn->bytes);
    if ((word & 0xfffff01f) == 0xd503201f && hints[word >> 5 & 127])
        td_put(out, hints[word >> 5 & 127]);
    else if ((word & 0xff000010) == 0x54000010)
        td_printf(out, "bc.%s #0x%" PRIx64, conditions[word & 15], a64_target(insn, word >> 5, 19));
    else if ((word & 0xffc0001f) == 0x5500001f)
        td_printf(out, "reta%csppc #0x%" PRIx64, word & 0x200000 ? 'b' : 'a',
                  insn->address - ((word >> 5 & 0xffff) << 2));
    else if ((word & 0xffff0000) == 0xd6ff0000)
        td_put(out, "texit");
    else if ((word & 0x7e000000) == 0x74000000)
        return put_compare_branch(insn, word, out);
    else
        return put_signed_branch(word, out);
    return true;
}

/* The branches of Armv8-M: to non-secure code, and those of its loops (Arm DDI 0553, C2.4). */
static bool put_new_t32(const struct td_instruction *insn, struct td_buffer *out)
{
    static const char *const registers[] = {"r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7",
                                            "r8", "sb", "sl", "fp", "ip", "sp", "lr", "pc"};
    static const char *const ends[] = {"le lr,", "letp lr,", "le"};
    static const char *const starts[] = {"wlstp.8", "wlstp.16", "wlstp.32", "wlstp.64", "wls"};
    u16 first = td_load16(insn->bytes);
    u16 second = td_load16(insn->bytes + 2);
    if ((first & 0xff07) == 0x4704) {
        td_printf(out, "%s %s", first & 0x80 ? "blxns" : "bxns", registers[first >> 3 & 15]);
        return true;
    }
    if ((first & 0xff80) != 0xf000 || (second & 0xf001) != 0xc001)
        return false;
    unsigned form = first >> 4 & 7;
    u32 distance = (second & 0x7feU) << 1 | (second >> 10 & 2);
    u32 next = (u32)insn->address + 4;
    if ((first & 15) == 15 && form < td_count_of(ends))
        td_printf(out, "%s #0x%" PRIx32, ends[form], next - distance);
    else if (form < td_count_of(starts))
        td_printf(out, "%s lr, %s, #0x%" PRIx32, starts[form], registers[first & 15],
                  next + distance);
    else
        return false;
    return true;
}

static bool disassemble(void *capstone, const struct td_instruction *insn, struct td_buffer *out)
{
    if ((insn->isa == TD_ISA_A64 && put_new_a64(insn, out)) ||
        (insn->isa == TD_ISA_T32 && put_new_t32(insn, out)) || td_capstone_put(capstone, insn, out))
        return true;
    if (insn->isa != TD_ISA_T32)
        td_printf(out, ".inst 0x%08" PRIx32, td_load32(insn->bytes));
    else if (insn->size == 2)
        td_printf(out, ".inst 0x%04x", td_load16(insn->bytes));
    else
        td_printf(out, ".inst 0x%04x%04x", td_load16(insn->bytes), td_load16(insn->bytes + 2));
    return true;
}

const struct td_family_info td_family_arm = {"Arm", "Arm", td_capstone_load, td_capstone_destroy,
                                             disassemble};
