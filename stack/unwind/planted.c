#include "stack/unwind/planted.h"

static enum td_planted recognize(enum td_abi abi, const struct td_view *view, u64 address)
{
    static const struct {
        enum td_abi abi;
        enum td_planted planted;
        u64 code;
    } known[] = {
        /* mov x8, #139; svc #0 */
        {TD_ABI_ARM64, TD_PLANTED_SIGRETURN, 0xd4000001d2801168},
        /* mov $15, %rax; syscall */
        {TD_ABI_X86_64, TD_PLANTED_SIGRETURN, 0x0f0000000fc0c748},
        /* mov %rbx, %rsp; mov (%rsp), %rdi; test */
        {TD_ABI_X86_64, TD_PLANTED_CONTEXT, 0x48243c8b48dc8948},
    };
    const u32 endbr64 = 0xfa1e0ff3;
    u8 code[12] = {0};
    td_view_read(view, address, code, sizeof(code));
    u64 first = td_load64(code + (td_load32(code) == endbr64 ? 4 : 0));
    for (size_t i = 0; i < td_count_of(known); i++)
        if (known[i].abi == abi && known[i].code == first)
            return known[i].planted;
    return TD_PLANTED_NOT;
}

enum td_planted td_planted_at(struct td_planted_cache *cache, enum td_abi abi,
                              const struct td_view *view, u64 address)
{
    struct td_planted_answer *answer =
        &cache->answers[(td_mix(0, address) >> 40) % td_count_of(cache->answers)];
    if (answer->address != address || answer->view != view || answer->abi != abi)
        *answer = (struct td_planted_answer){address, view, abi, recognize(abi, view, address)};
    return answer->planted;
}
