/* Classifies A64 instructions by their encodings (Arm DDI 0487, C4.1). */
#include "arch/arm/arm.h"

static struct td_insn direct(u64 address, u32 offset, unsigned bits, u8 kind)
{
    return (struct td_insn){
        .target = address + (td_sign_extend(offset, bits) << 2),
        .type = TD_INSN_DIRECT,
        .kind = kind,
        .size = 4,
        .conditional = kind == TRACEDEC_KIND_JCC,
        .pushes = kind == TRACEDEC_KIND_CALL,
    };
}

static struct td_insn indirect(u8 kind)
{
    return (struct td_insn){
        .type = TD_INSN_INDIRECT, .kind = kind, .size = 4, .pushes = kind == TRACEDEC_KIND_CALL};
}

static bool has_atom(u32 word, unsigned mode)
{
    bool is_isb = (word & 0xfffff0ff) == 0xd50330df;
    bool is_tstart = (word & 0xffffffe0) == 0xd5233060;
    bool waits = (word & 0xffffffdf) == 0xd503205f || (word & 0xffffffc0) == 0xd5031000;
    return is_isb || is_tstart || (waits && (mode & TD_MODE_WAITS_HAVE_ATOMS));
}

static struct td_insn classify(const u8 *bytes, size_t size, u64 address, unsigned mode)
{
    if (size < 4)
        return (struct td_insn){.type = TD_INSN_UNREADABLE};
    u32 word = td_load32(bytes);
    struct td_insn plain = {.type = word >> 16 ? TD_INSN_PLAIN : TD_INSN_UNDEFINED, .size = 4};
    if ((word & 0x1c000000) != 0x14000000)
        return plain;

    if ((word & 0x7c000000) == 0x14000000) /* b, bl */
        return direct(address, word, 26, word >> 31 ? TRACEDEC_KIND_CALL : TRACEDEC_KIND_JMP);
    if ((word & 0x7e000000) == 0x34000000 || word >> 24 == 0x54) /* cbz, b.cond, bc.cond */
        return direct(address, word >> 5, 19, TRACEDEC_KIND_JCC);
    if ((word & 0x7e000000) == 0x36000000) /* tbz */
        return direct(address, word >> 5, 14, TRACEDEC_KIND_JCC);
    if ((word & 0x7e000000) == 0x74000000) /* cb<cond>, of FEAT_CMPBR */
        return direct(address, word >> 5, 9, TRACEDEC_KIND_JCC);
    if ((word & 0xffc0001f) == 0x5500001f) /* retaasppc, of FEAT_PAuth_LR */
        return indirect(TRACEDEC_KIND_RETURN);
    if ((word & 0xfe1f0000) == 0xd61f0000) { /* branches to a register, signed or not */
        switch (word >> 21 & 15) {
        case 0:
        case 8:
            return indirect(TRACEDEC_KIND_JMP);
        case 1:
        case 9:
            return indirect(TRACEDEC_KIND_CALL);
        case 2:
            return indirect(TRACEDEC_KIND_RETURN);
        case 4: /* eret */
        case 7: /* texit */
            return indirect(TRACEDEC_KIND_IRET);
        default:
            return plain;
        }
    }
    if (has_atom(word, mode))
        plain.type = TD_INSN_WAYPOINT;
    plain.is_svc = (word & 0xffe0001f) == 0xd4000001;
    return plain;
}

/* Not udf, nor in the group of branches, exceptions and system instructions. */
TD_INLINE size_t plain_size(const u8 *bytes)
{
    u32 word = td_load32(bytes);
    return word >> 16 && (word & 0x1c000000) != 0x14000000 ? 4 : 0;
}

static struct td_plain_run pass_plain(const u8 *bytes, size_t limit)
{
    return td_pass_plain(bytes, limit, plain_size);
}

static u8 condition(const u8 *bytes, size_t size)
{
    (void)size;
    return bytes[3] == 0x54 ? bytes[0] & 15 : bytes[3] & 1;
}

const struct td_instruction_set td_set_a64 = {
    .family = TD_FAMILY_ARM,
    .alignment = 4,
    .classify = classify,
    .pass_plain = pass_plain,
    .condition = condition,
};
