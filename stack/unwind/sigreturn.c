/*
 * A signal handler returns to a few instructions that call sigreturn. musl's, Go's and the kernel's
 * own on Arm have no call-frame information, so they are known by their code. The frames under them
 * are Linux's struct sigframe and struct rt_sigframe.
 */
#include "stack/unwind/rule.h"

#define CODE(bytes) bytes, sizeof(bytes) - 1

static const struct trampoline {
    enum td_abi abi;
    const char *code;
    u8 size;
    u8 last;   /* the offset of the instruction that enters the kernel, at the end */
    u16 saved; /* from the stack pointer to the saved registers */
    bool pops; /* its first instruction takes a word off the stack */
} trampolines[] = {
    {TD_ABI_ARM64, CODE("\x68\x11\x80\xd2\x01\x00\x00\xd4"), 4, 312},
    {TD_ABI_X86_64, CODE("\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"), 7, 40},
    {TD_ABI_X86_64, CODE("\xb8\x0f\x00\x00\x00\x0f\x05"), 5, 40},
    {TD_ABI_X86_32, CODE("\x58\xb8\x77\x00\x00\x00\xcd\x80"), 6, 4, true},
    {TD_ABI_X86_32, CODE("\xb8\xad\x00\x00\x00\xcd\x80"), 5, 160},
    /* mov r7, #119 or #173, then svc: in A32, in the kernel's A32, and in two forms of T32 */
    {TD_ABI_ARM32, CODE("\x77\x70\xa0\xe3\x00\x00\x00\xef"), 4, 32},
    {TD_ABI_ARM32, CODE("\xad\x70\xa0\xe3\x00\x00\x00\xef"), 4, 160},
    {TD_ABI_ARM32, CODE("\x77\x70\xa0\xe3\x77\x00\x90\xef"), 4, 32},
    {TD_ABI_ARM32, CODE("\xad\x70\xa0\xe3\xad\x00\x90\xef"), 4, 160},
    {TD_ABI_ARM32, CODE("\x77\x27\x00\xdf"), 2, 32},
    {TD_ABI_ARM32, CODE("\xad\x27\x00\xdf"), 2, 160},
    {TD_ABI_ARM32, CODE("\x4f\xf0\x77\x07\x00\xdf"), 4, 32},
    {TD_ABI_ARM32, CODE("\x4f\xf0\xad\x07\x00\xdf"), 4, 160},
};

static bool matches(const struct trampoline *known, enum td_abi abi, const u8 *code, size_t size)
{
    return known->abi == abi && size >= known->size && memcmp(code, known->code, known->size) == 0;
}

bool td_is_sigreturn(enum td_abi abi, const u8 *code, size_t size)
{
    for (size_t i = 0; i < td_count_of(trampolines); i++)
        if (matches(&trampolines[i], abi, code, size))
            return true;
    return false;
}

/* The place of a register among the saved ones. The PC is numbered after the others. */
static int index_of(const struct td_arch *arch, unsigned number)
{
    static const u8 x86_64[] = {13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16};
    static const u8 x86_32[] = {11, 10, 9, 8, 7, 6, 5, 4, 14};
    return arch->lr ? (int)number : (arch->word == 8 ? x86_64 : x86_32)[number];
}

static void describe(const struct td_arch *arch, int saved, struct td_rule *rule)
{
    *rule = (struct td_rule){.is_signal = true, .count = arch->registers};
    rule->cfa = td_slot_value(arch->sp, 0);
    for (unsigned i = 0; i < arch->registers; i++)
        rule->saved[i] = td_slot_memory(i, TD_CFA, saved + arch->word * index_of(arch, i));
    rule->return_address =
        td_slot_memory(0, TD_CFA, saved + arch->word * index_of(arch, arch->registers));
}

bool td_sigreturn_rule(const struct td_spot *spot, struct td_rule *rule)
{
    const struct td_arch *arch = spot->arch;
    for (size_t i = 0; spot->exact && i < td_count_of(trampolines); i++) {
        const struct trampoline *known = &trampolines[i];
        const u8 starts[] = {0, known->pops, known->last}; /* of its instructions */
        for (size_t j = 0; known->abi == arch->abi && j < sizeof(starts); j++) {
            const u8 *code;
            size_t size = td_image_bytes(spot->image, spot->position - starts[j], &code);
            if (matches(known, arch->abi, code, size)) {
                describe(arch, known->saved - (starts[j] && known->pops ? arch->word : 0), rule);
                return true;
            }
        }
    }
    return false;
}
