/* Classifies A32 and T32 instructions by their encodings (Arm DDI 0487, F3 and F4; DDI 0553). */
#include "arch/arm/arm.h"

enum {
    SP = 13,
    LR = 14,
};

static struct td_insn of_type(u8 type)
{
    return (struct td_insn){.type = type};
}

static struct td_insn direct(u64 target, u8 isa, u8 kind)
{
    return (struct td_insn){
        .target = (u32)target,
        .type = TD_INSN_DIRECT,
        .kind = kind,
        .target_isa = isa,
        .conditional = kind == TRACEDEC_KIND_JCC,
        .pushes = kind == TRACEDEC_KIND_CALL,
    };
}

static struct td_insn indirect(u8 kind)
{
    return (struct td_insn){
        .type = TD_INSN_INDIRECT, .kind = kind, .pushes = kind == TRACEDEC_KIND_CALL};
}

/* There is no return instruction: a return is a jump to the link register or to a popped word. */
static struct td_insn jump(bool returns)
{
    return indirect(returns ? TRACEDEC_KIND_RETURN : TRACEDEC_KIND_JMP);
}

static struct td_insn wait(unsigned mode)
{
    return of_type(mode & TD_MODE_WAITS_HAVE_ATOMS ? TD_INSN_WAYPOINT : TD_INSN_PLAIN);
}

/* `operation` is 4 for dsb, 5 for dmb and 6 for isb. */
static struct td_insn barrier(unsigned operation, unsigned mode)
{
    bool has_atom = operation == 6 || (operation >> 1 == 2 && (mode & TD_MODE_BARRIERS_HAVE_ATOMS));
    return of_type(has_atom ? TD_INSN_WAYPOINT : TD_INSN_PLAIN);
}

static struct td_insn a32_unconditional(u32 word, u64 pc, unsigned mode)
{
    if ((word & 0x0e000000) == 0x0a000000) /* blx */
        return direct(pc + (td_sign_extend(word, 24) << 2) + (word >> 23 & 2), TD_ISA_T32,
                      TRACEDEC_KIND_CALL);
    if ((word & 0x0e500000) == 0x08100000) /* rfe */
        return indirect(TRACEDEC_KIND_IRET);
    return word >> 8 == 0xf57ff0 ? barrier(word >> 4 & 15, mode) : of_type(TD_INSN_PLAIN);
}

static struct td_insn a32_conditional(u32 word, u64 pc, unsigned mode)
{
    bool always = word >> 28 == 14;
    if ((word & 0x0e000000) == 0x0a000000) {
        u8 kind = always ? TRACEDEC_KIND_JMP : TRACEDEC_KIND_JCC;
        return direct(pc + (td_sign_extend(word, 24) << 2), TD_ISA_A32,
                      word >> 24 & 1 ? TRACEDEC_KIND_CALL : kind);
    }
    if ((word & 0x0fffffc0) == 0x012fff00 && (word & 0x30)) /* bx, bxj, blx */
        return (word & 0x30) == 0x30 ? indirect(TRACEDEC_KIND_CALL) : jump((word & 15) == LR);
    if ((word & 0x0fffffff) == 0x0160006e) /* eret */
        return indirect(TRACEDEC_KIND_IRET);
    if ((word & 0x0e108000) == 0x08108000) /* ldm */
        return word >> 22 & 1 ? indirect(TRACEDEC_KIND_IRET) : jump(true);
    if ((word & 0x0c50f000) == 0x0410f000 && (word & 0x02000010) != 0x02000010) /* ldr */
        return jump((word >> 16 & 15) == SP);
    if ((word & 0x0ffffffe) == 0x0320f002)
        return wait(mode);
    bool compares = (word & 0x01800000) == 0x01000000;
    bool multiplies = (word & 0x02000090) == 0x00000090;
    if ((word & 0x0c00f000) == 0x0000f000 && !compares && !multiplies) /* arithmetic on the PC */
        return word >> 20 & 1 ? indirect(TRACEDEC_KIND_IRET)
                              : jump((word & 0x0fffffff) == 0x01a0f00e);
    if ((word & 0xfff000f0) == 0xe7f000f0)
        return of_type(TD_INSN_UNDEFINED);
    return (struct td_insn){.type = TD_INSN_PLAIN, .is_svc = (word >> 24 & 15) == 15};
}

static struct td_insn a32_classify(const u8 *bytes, size_t size, u64 address, unsigned mode)
{
    if (size < 4)
        return of_type(TD_INSN_UNREADABLE);
    u32 word = td_load32(bytes);
    struct td_insn insn = word >> 28 == 15 ? a32_unconditional(word, address + 8, mode)
                                           : a32_conditional(word, address + 8, mode);
    insn.conditional = word >> 28 < 14;
    insn.size = 4;
    return insn;
}

TD_INLINE size_t a32_plain_size(const u8 *bytes)
{
    u32 word = td_load32(bytes);
    bool is_special = word >> 28 == 15 || (word & 0x0e000000) == 0x0a000000 ||          /* b */
                      (word & 0xf000) == 0xf000 || (word & 0x0e008000) == 0x08008000 || /* the PC */
                      (word & 0x0fffffff) == 0x0160006e ||                              /* eret */
                      (word & 0x0ff000f0) == 0x07f000f0;                                /* udf */
    return word && !is_special ? 4 : 0;
}

static struct td_plain_run a32_pass_plain(const u8 *bytes, size_t limit)
{
    return td_pass_plain(bytes, limit, a32_plain_size);
}

static u8 a32_condition(const u8 *bytes, size_t size)
{
    (void)size;
    return bytes[3] >> 4;
}

const struct td_instruction_set td_set_a32 = {
    .family = TD_FAMILY_ARM,
    .alignment = 4,
    .classify = a32_classify,
    .pass_plain = a32_pass_plain,
    .condition = a32_condition,
};

static struct td_insn t32_narrow(u32 half, u64 pc, unsigned mode)
{
    if (half >> 8 == 0xde)
        return of_type(TD_INSN_UNDEFINED);
    if (half >> 8 == 0xdf)
        return (struct td_insn){.type = TD_INSN_PLAIN, .is_svc = true};
    if (half >> 12 == 0xd)
        return direct(pc + (td_sign_extend(half, 8) << 1), TD_ISA_T32, TRACEDEC_KIND_JCC);
    if (half >> 11 == 0x1c)
        return direct(pc + (td_sign_extend(half, 11) << 1), TD_ISA_T32, TRACEDEC_KIND_JMP);
    if ((half & 0xf500) == 0xb100) /* cbz */
        return direct(pc + (half >> 3 & 0x40) + (half >> 2 & 0x3e), TD_ISA_T32, TRACEDEC_KIND_JCC);
    if (half >> 8 == 0x47) /* bx, blx */
        return half & 0x80 ? indirect(TRACEDEC_KIND_CALL) : jump((half >> 3 & 15) == LR);
    if (half >> 8 == 0xbd) /* pop */
        return jump(true);
    if ((half & 0xfd87) == 0x4487) /* add or mov to the PC */
        return jump(half == 0x46f7);
    if (half == 0xbf20 || half == 0xbf30)
        return wait(mode);
    struct td_insn insn = of_type(TD_INSN_PLAIN);
    if (half >> 8 == 0xbf && (half & 15))
        insn.it_count = (4 - (unsigned)__builtin_ctz(half)) & 7;
    return insn;
}

/* The group "branches and miscellaneous control". */
static struct td_insn t32_control(u32 word, u64 pc, unsigned mode)
{
    u32 sign = word >> 26 & 1;
    u32 j1 = word >> 13 & 1;
    u32 j2 = word >> 11 & 1;
    u32 low = (word & 0x7ff) << 1;
    u64 far = td_sign_extend(sign << 24 | (u32)(j1 == sign) << 23 | (u32)(j2 == sign) << 22 |
                                 (word >> 4 & 0x3ff000) | low,
                             25);
    if (word & 0x1000) /* b, bl */
        return direct(pc + far, TD_ISA_T32, word & 0x4000 ? TRACEDEC_KIND_CALL : TRACEDEC_KIND_JMP);
    if ((word & 0x4001) == 0x4000) /* blx */
        return direct((pc & ~(u64)3) + far, TD_ISA_A32, TRACEDEC_KIND_CALL);
    if ((word & 0xff80f001) == 0xf000c001) { /* Armv8.1-M's loops: le goes back, wls forward */
        u32 offset = (word & 0x7fe) << 1 | j2 << 1;
        return direct((word >> 16 & 15) == 15 ? pc - offset : pc + offset, TD_ISA_T32,
                      TRACEDEC_KIND_JCC);
    }
    if (word & 0x4000)
        return of_type(TD_INSN_PLAIN);
    if ((word & 0x03800000) != 0x03800000) {
        u32 offset = sign << 20 | j2 << 19 | j1 << 18 | (word >> 4 & 0x3f000) | low;
        return direct(pc + td_sign_extend(offset, 21), TD_ISA_T32, TRACEDEC_KIND_JCC);
    }
    if (word >> 20 == 0xf3c) /* bxj */
        return jump(false);
    if (word >> 20 == 0xf3d) /* eret, subs pc */
        return indirect(TRACEDEC_KIND_IRET);
    if ((word & 0xfff0f000) == 0xf7f0a000)
        return of_type(TD_INSN_UNDEFINED);
    if ((word & 0xfffffffe) == 0xf3af8002)
        return wait(mode);
    return word >> 8 == 0xf3bf8f ? barrier(word >> 4 & 15, mode) : of_type(TD_INSN_PLAIN);
}

static struct td_insn t32_wide(u32 word, u64 pc, unsigned mode)
{
    if ((word & 0xf8008000) == 0xf0008000)
        return t32_control(word, pc, mode);
    if ((word & 0xfff0ffe0) == 0xe8d0f000) /* tbb, tbh */
        return jump(false);
    if ((word & 0xffd0ffff) == 0xe810c000 || (word & 0xffd0ffff) == 0xe990c000) /* rfe */
        return indirect(TRACEDEC_KIND_IRET);
    if ((word & 0xfe508000) == 0xe8108000 || (word & 0xfff00ff0) == 0xfb500f10) /* ldm, bxaut */
        return jump(true);
    if ((word & 0xff70f000) == 0xf850f000) /* ldr */
        return jump((word >> 16 & 15) == SP);
    return of_type(TD_INSN_PLAIN);
}

static struct td_insn t32_classify(const u8 *bytes, size_t size, u64 address, unsigned mode)
{
    bool wide = size >= 2 && td_load16(bytes) >= 0xe800;
    if (size < (wide ? 4U : 2U))
        return of_type(TD_INSN_UNREADABLE);
    u32 half = td_load16(bytes);
    struct td_insn insn = wide ? t32_wide(half << 16 | td_load16(bytes + 2), address + 4, mode)
                               : t32_narrow(half, address + 4, mode);
    insn.size = wide ? 4 : 2;
    return insn;
}

TD_INLINE size_t t32_plain_size(const u8 *bytes)
{
    u32 half = td_load16(bytes);
    if (half >= 0xe800) /* All wide branches but bxaut have the second half's top bit set. */
        return bytes[3] < 0x80 && half >> 4 != 0xfb5 ? 4 : 0;
    bool is_special = half >= 0xd000 || half >> 8 == 0x47 || /* b, udf, svc, bx */
                      (half & 0xfd87) == 0x4487 ||           /* add or mov to the PC */
                      (half & 0xf500) == 0xb100 ||           /* cbz */
                      (half & 0xfd00) == 0xbd00;             /* pop to the PC, it, hints */
    return half && !is_special ? 2 : 0;
}

static struct td_plain_run t32_pass_plain(const u8 *bytes, size_t limit)
{
    return td_pass_plain(bytes, limit, t32_plain_size);
}

static size_t t32_measure(const u8 *bytes, size_t size, enum td_isa isa)
{
    (void)isa;
    return size >= 2 && td_load16(bytes) >= 0xe800 ? 4 : 2;
}

static u8 t32_condition(const u8 *bytes, size_t size)
{
    if (size == 4)
        return td_load16(bytes) >> 6 & 15;
    return bytes[1] >> 4 == 0xb ? bytes[1] >> 3 & 1 : bytes[1] & 15; /* cbz is like beq */
}

const struct td_instruction_set td_set_t32 = {
    .family = TD_FAMILY_ARM,
    .alignment = 2,
    .classify = t32_classify,
    .pass_plain = t32_pass_plain,
    .measure = t32_measure,
    .condition = t32_condition,
};
