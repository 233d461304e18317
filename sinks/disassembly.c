#include "sinks/disassembly.h"

#include <inttypes.h>

#include "arch/insn.h"
#include "sinks/capstone.h"

#ifdef HAVE_ZYDIS
#include <Zydis/Zydis.h>
#endif

struct td_disassembler {
    struct td_capstone *capstone; /* NULL until there is Arm code */
#ifdef HAVE_ZYDIS
    ZydisFormatter formatter;
#endif
};

#ifdef HAVE_ZYDIS
static void init_x86(struct td_disassembler *self)
{
    static const struct {
        ZydisFormatterProperty property;
        ZyanUPointer value;
    } settings[] = {
        {ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE},
        {ZYDIS_FORMATTER_PROP_FORCE_RELATIVE_RIPREL, ZYAN_TRUE},
        {ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, ZYDIS_PADDING_DISABLED},
        {ZYDIS_FORMATTER_PROP_DISP_PADDING, ZYDIS_PADDING_DISABLED},
        {ZYDIS_FORMATTER_PROP_IMM_PADDING, ZYDIS_PADDING_DISABLED},
    };
    ZydisFormatterInit(&self->formatter, ZYDIS_FORMATTER_STYLE_ATT);
    for (size_t i = 0; i < td_count_of(settings); i++)
        ZydisFormatterSetProperty(&self->formatter, settings[i].property, settings[i].value);
}

static ZydisDecoder x86_decoder(u8 isa)
{
    static const ZydisMachineMode modes[] = {ZYDIS_MACHINE_MODE_LONG_64,
                                             ZYDIS_MACHINE_MODE_LONG_COMPAT_32,
                                             ZYDIS_MACHINE_MODE_LONG_COMPAT_16};
    static const ZydisStackWidth widths[] = {ZYDIS_STACK_WIDTH_64, ZYDIS_STACK_WIDTH_32,
                                             ZYDIS_STACK_WIDTH_16};
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, modes[isa - TD_ISA_X86_64], widths[isa - TD_ISA_X86_64]);
    return decoder;
}

static bool put_x86(const struct td_disassembler *self, const struct td_instruction *insn,
                    struct td_buffer *out)
{
    ZydisDecoder decoder = x86_decoder(insn->isa);
    ZydisDecodedInstruction decoded;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    char text[256];
    if (ZYAN_FAILED(
            ZydisDecoderDecodeFull(&decoder, insn->bytes, insn->size, &decoded, operands)) ||
        ZYAN_FAILED(ZydisFormatterFormatInstruction(&self->formatter, &decoded, operands,
                                                    decoded.operand_count_visible, text,
                                                    sizeof(text), insn->address, NULL)))
        return false;
    td_put(out, text);
    return true;
}
#else
#define init_x86(self) ((void)0)
#define put_x86(self, insn, out) false
#endif

td_error *td_disassembler_open(struct td_disassembler **disassembler,
                               const struct td_capture *capture)
{
    if (!*disassembler && !(*disassembler = calloc(1, sizeof(**disassembler))))
        return td_no_memory();
    struct td_disassembler *self = *disassembler;
    init_x86(self);
    td_each (unit, &capture->units) {
        if (unit->protocol > TD_PROTOCOL_BTS && !self->capstone)
            return td_capstone_load(&self->capstone);
#ifndef HAVE_ZYDIS
        if (unit->protocol <= TD_PROTOCOL_BTS)
            return td_fail(TRACEDEC_ERROR_USAGE,
                           "x86 disassembly needs Zydis, and this tracedec was built without it");
#endif
    }
    return NULL;
}

void td_disassembler_destroy(struct td_disassembler *disassembler)
{
    if (disassembler)
        td_capstone_destroy(disassembler->capstone);
    free(disassembler);
}

void td_instruction_read(struct td_instruction *insn)
{
    size_t readable = td_view_read(insn->view, insn->address, insn->bytes, sizeof(insn->bytes));
    size_t size = 4;
    if (insn->isa >= TD_ISA_X86_64)
        size = td_max(td_x86_insn(insn->bytes, readable, insn->address, insn->isa).size, 1);
    else if (insn->isa == TD_ISA_T32 && td_load16(insn->bytes) < 0xe800)
        size = 2;
    insn->size = size <= readable ? (u8)size : 0;
}

/* Arm DDI 0487, F1.2: a mask moves up into the condition's lowest bit until it runs out. */
void td_instruction_advance(struct td_instruction *insn)
{
    u8 state = insn->it_state;
    if (insn->isa == TD_ISA_T32 && insn->bytes[1] == 0xbf && (insn->bytes[0] & 15))
        insn->it_state = insn->bytes[0];
    else
        insn->it_state = state & 7 ? (state & 0xe0) | (state << 1 & 0x1f) : 0;
    insn->address += insn->size;
}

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

static void put_arm(const struct td_disassembler *self, const struct td_instruction *insn,
                    struct td_buffer *out)
{
    if ((insn->isa == TD_ISA_A64 && put_new_a64(insn, out)) ||
        (insn->isa == TD_ISA_T32 && put_new_t32(insn, out)) ||
        td_capstone_put(self->capstone, insn, out))
        return;
    if (insn->isa != TD_ISA_T32)
        td_printf(out, ".inst 0x%08" PRIx32, td_load32(insn->bytes));
    else if (insn->size == 2)
        td_printf(out, ".inst 0x%04x", td_load16(insn->bytes));
    else
        td_printf(out, ".inst 0x%04x%04x", td_load16(insn->bytes), td_load16(insn->bytes + 2));
}

/* The text has no character that JSON would escape. */
static void put_text(const struct td_disassembler *self, const struct td_instruction *insn,
                     struct td_buffer *out)
{
    if (!insn->size)
        td_put(out, "(unreadable)");
    else if (insn->isa < TD_ISA_X86_64)
        put_arm(self, insn, out);
    else if (!put_x86(self, insn, out))
        for (size_t i = 0; i < insn->size; i++)
            td_printf(out, i ? ",0x%02x" : ".byte 0x%02x", insn->bytes[i]);
}

void td_layout_instruction(const struct td_layout *layout, struct td_disassembler *disassembler,
                           const struct td_instruction *insn, struct td_buffer *out)
{
    bool json = layout->json;
    if ((layout->fields & TD_FIELD_INSNLEN) && json)
        td_json_number(out, "insnlen", insn->size);
    else if (layout->fields & TD_FIELD_INSNLEN)
        td_printf(out, " ilen: %u", insn->size);
    if ((layout->fields & TD_FIELD_INSN) && insn->size) {
        (json ? td_json_text : td_put)(out, json ? "insn" : " insn: ");
        td_put_hex_bytes(out, insn->bytes, insn->size);
        if (json)
            td_json_end_text(out);
    }
    if (layout->fields & TD_FIELD_DISASM) {
        (json ? td_json_text : td_put)(out, json ? "disasm" : "\t\t");
        put_text(disassembler, insn, out);
        if (json)
            td_json_end_text(out);
    }
}
