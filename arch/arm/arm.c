/* AArch64 and AArch32 as ELF files and calling conventions see them. */
#include "arch/arm/arm.h"

#include <elf.h>

static enum td_rule_reading read_rule(const struct td_function_code *function, struct td_rule *rule)
{
    return td_arm_rule(function, true, rule) ? TD_RULE_READ : TD_RULE_NOT_SHOWN;
}

static void refine_rule(const struct td_function_code *function, struct td_rule *rule)
{
    struct td_rule own;
    if (function->is_thumb)
        td_thumb_refine(function, rule);
    else if (td_arm_rule(function, false, &own))
        *rule = own;
}

static bool a64_links_branch(u64 type, u8 before)
{
    (void)before;
    return type >= R_AARCH64_TSTBR14 && type <= R_AARCH64_CALL26;
}

static bool a32_links_branch(u64 type, u8 before)
{
    (void)before;
    return type == R_ARM_PC24 || type == R_ARM_THM_PC22 ||
           (type >= R_ARM_PLT32 && type <= R_ARM_THM_JUMP24) || type == R_ARM_THM_JUMP19 ||
           type == R_ARM_THM_PC11 || type == R_ARM_THM_PC9;
}

/* A stub of a procedure linkage table works out its slot from its own address. */
static struct td_stub a64_stub(struct td_cursor *code, u64 address)
{
    if (td_take_if(code, "\x5f\x24\x03\xd5", 4)) /* bti c */
        address += 4;
    u32 adrp = td_take32(code);
    u32 load = td_take32(code);
    if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
        return (struct td_stub){0}; /* not adrp x16, page; ldr x17, [x16, offset] */
    u64 pages = td_sign_extend((adrp >> 3 & 0x1ffffc) | (adrp >> 29 & 3), 21);
    return (struct td_stub){(address & ~(u64)0xfff) + (pages << 12) +
                            (u64)(load >> 10 & 0xfff) * 8};
}

static struct td_stub a32_stub(struct td_cursor *code, u64 address)
{
    if (td_take_if(code, "\x78\x47", 2) && td_take(code, 2)) /* bx pc, for Thumb callers */
        address += 4;
    u32 slot = (u32)address + 8;
    u32 word = td_take32(code);
    if (word >> 12 != 0xe28fc) /* add ip, pc, part */
        return (struct td_stub){0};
    do {
        unsigned rotation = (word >> 8 & 15) * 2;
        slot += (word & 0xff) >> rotation | (word & 0xff) << (-rotation & 31);
        word = td_take32(code);
    } while (word >> 12 == 0xe28cc); /* add ip, ip, part */
    if (word >> 12 != 0xe5bcf)       /* ldr pc, [ip, rest]! */
        return (struct td_stub){0};
    return (struct td_stub){slot + (word & 0xfff)};
}

const struct td_arch td_arch_arm64 = {
    .abi = TD_ABI_ARM64,
    .family = TD_FAMILY_ARM,
    .isa = TD_ISA_A64,
    .machine = EM_AARCH64,
    .has_mapping_symbols = true,
    .word = 8,
    .sp = 31,
    .fp = 29,
    .lr = 30,
    .registers = 32,
    .preserved = 0x3ff80000,
    .read_rule = read_rule,
    .refine_rule = refine_rule,
    .absolute_32 = R_AARCH64_ABS32,
    .absolute_64 = R_AARCH64_ABS64,
    .links_branch = a64_links_branch,
    .plt = {a64_stub, .alignment = 4, .irelative = R_AARCH64_IRELATIVE},
};

const struct td_arch td_arch_arm32 = {
    .abi = TD_ABI_ARM32,
    .family = TD_FAMILY_ARM,
    .isa = TD_ISA_A32,
    .machine = EM_ARM,
    .has_thumb = true,
    .has_mapping_symbols = true,
    .word = 4,
    .sp = 13,
    .fp = 11,
    .lr = 14,
    .registers = 15,
    .preserved = 0x0ff0,
    .read_rule = read_rule,
    .refine_rule = refine_rule,
    .absolute_32 = R_ARM_ABS32,
    .links_branch = a32_links_branch,
    .plt = {a32_stub, .alignment = 4, .uses_any_slot = true, .irelative = R_ARM_IRELATIVE},
};
