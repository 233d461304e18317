/* Reads a rule from the first instructions of an x86 function. */
#include "stack/unwind/rule.h"

enum {
    PUSH = 0x50,
    POP_BP = 0x5d,
    LEAVE = 0xc9,
    RET = 0xc3,
    REX_B = 0x41,
    REX_W = 0x48,
    EPILOGUE_REACH = 16, /* how many bytes a compiler may put between the pop and the return */
};

/* Whether the frame pointer may have been popped. Where earlier instructions begin is unknown. */
static bool may_have_left(const struct td_function_code *function)
{
    for (size_t back = 1; back <= td_min(function->at, EPILOGUE_REACH); back++) {
        const u8 *byte = function->code + function->at - back;
        if (*byte == RET && byte > function->code && (byte[-1] == POP_BP || byte[-1] == LEAVE))
            return false;
        if (*byte == POP_BP || *byte == LEAVE)
            return true;
    }
    return false;
}

/* Applies one instruction to the rule and returns its size, or 0 if it is of no prologue. */
static size_t apply(const struct td_convention *abi, const u8 *code, struct td_rule *rule)
{
    static const u8 dwarf_numbers[] = {0, 2, 1, 3, 7, 6, 4, 5};
    bool wide = abi->word == 8;
    if ((td_load32(code) | 1U << 24) == 0xfb1e0ff3) /* endbr */
        return 4;
    bool high = wide && code[0] == REX_B;
    if ((code[high] & ~7) == PUSH && rule->count < TD_REGISTERS) {
        unsigned number = code[high] & 7;
        number = high ? number + 8 : wide ? dwarf_numbers[number] : number;
        rule->cfa.offset += abi->word;
        if (abi->preserved >> number & 1)
            rule->saved[rule->count++] = td_slot_memory(number, TD_CFA, -rule->cfa.offset);
        return 1U + high;
    }
    if (wide && *code++ != REX_W)
        return 0;
    u16 operation = td_load16(code);
    if (operation == 0xec83 && code[2] < 0x80) { /* sub sp, imm8 */
        rule->cfa.offset += code[2];
        return 3U + wide;
    }
    if ((operation == 0xe589 || operation == 0xec8b) && rule->count == 1 && /* mov bp, sp */
        rule->saved->number == abi->fp && rule->cfa.offset == 2 * abi->word) {
        rule->cfa.base = abi->fp;
        rule->keeps_record = true;
        return 2U + wide;
    }
    return 0;
}

bool td_x86_rule(const struct td_spot *spot, const struct td_function_code *function,
                 struct td_rule *rule)
{
    const struct td_convention *abi = spot->convention;
    *rule = td_entry_rule(abi);
    if (spot->exact && function->code[function->at] == RET)
        return true;
    size_t at = 0;
    while (at < function->at && !rule->keeps_record) {
        u8 code[4] = {0};
        memcpy(code, function->code + at, td_min(sizeof(code), function->size - at));
        size_t size = apply(abi, code, rule);
        if (!size || rule->cfa.offset > 1 << 20)
            return false;
        at += size;
    }
    return rule->keeps_record ? !spot->exact || !may_have_left(function) : at == function->at;
}
