/* What the files of this folder give each other and arch/arch.c. */
#ifndef TD_X86_H
#define TD_X86_H

#include "arch/rule.h"

extern const struct td_instruction_set td_set_x86_64, td_set_x86_narrow; /* for 32 and 16 bits */
extern const struct td_arch td_arch_x86_64, td_arch_x86_32;
extern const struct td_family_info td_family_x86;

/* Members of those. */
struct td_insn td_x86_insn(const u8 *bytes, size_t size, u64 address, unsigned mode);
struct td_plain_run td_x86_pass_plain(const u8 *bytes, size_t limit); /* in 64-bit mode */
enum td_rule_reading td_x86_rule(const struct td_function_code *function, struct td_rule *rule);

#endif
