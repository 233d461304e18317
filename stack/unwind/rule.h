/* How to get from a frame to its caller's, as call-frame information or the code itself says. */
#ifndef TD_RULE_H
#define TD_RULE_H

#include <elfutils/libdw.h>

#include "machine/sampled.h"

/* What the unwinders must know of an ABI. Registers have their DWARF numbers. */
struct td_convention {
    enum td_abi abi;
    u16 machine; /* as in an ELF header */
    u8 word;
    u8 sp;
    u8 fp;
    u8 lr;         /* 0 if calls push their return address */
    u8 registers;  /* how many there are */
    u32 preserved; /* those that a call leaves as they were */
};

/* NULL for TD_ABI_UNKNOWN. */
const struct td_convention *td_convention(enum td_abi abi);

/* As a base: the canonical frame address, which is the stack pointer before the call. */
#define TD_CFA TD_REGISTERS

/* Where a value of the caller's is: at a base plus an offset, or where an expression says. */
struct td_slot {
    const Dwarf_Op *expression; /* or NULL */
    i32 offset;                 /* for an expression, its length */
    u8 base;
    u8 number;      /* of the register that it restores */
    bool in_memory; /* that is the value's address, and not the value */
};

struct td_rule {
    bool is_outermost;
    bool is_signal;    /* the caller was interrupted, and made no call */
    bool keeps_record; /* the frame pointer points at this frame's record */
    bool lr_is_live;   /* the return address was saved, but is still in the link register too */
    u8 count;
    struct td_slot cfa;
    struct td_slot return_address;
    struct td_slot saved[TD_REGISTERS]; /* a kept rule has room for only `count` */
};

static inline struct td_slot td_slot_value(unsigned base, i32 offset)
{
    return (struct td_slot){NULL, offset, (u8)base, 0, false};
}

static inline struct td_slot td_slot_memory(unsigned number, unsigned base, i32 offset)
{
    return (struct td_slot){NULL, offset, (u8)base, (u8)number, true};
}

/* The rule at a function's first instruction. */
static inline struct td_rule td_entry_rule(const struct td_convention *abi)
{
    return (struct td_rule){.cfa = td_slot_value(abi->sp, abi->lr ? 0 : abi->word),
                            .return_address = abi->lr ? td_slot_value(abi->lr, 0)
                                                      : td_slot_memory(0, TD_CFA, -abi->word)};
}

/* A place in the code. For a return address that is not `exact`, the call before it is meant. */
struct td_spot {
    const struct td_convention *convention;
    struct td_image *image;
    u64 position;
    bool exact;
    bool thumb;
};

/* cfi.c */

/* Sets the images' `out_of_memory` if that ran out. Expressions live as long as `tables`. */
bool td_cfi_rule(struct td_map *tables, const struct td_spot *spot, struct td_rule *rule);
void td_cfi_deinit(struct td_map *tables);

/* exidx.c. The rule holds only where the function's frame is whole. */
bool td_exidx_rule(const struct td_spot *spot, struct td_rule *rule);

/* sigreturn.c */

bool td_is_sigreturn(enum td_abi abi, const u8 *code, size_t size);
bool td_sigreturn_rule(const struct td_spot *spot, struct td_rule *rule);

/* prologue_arm.c and prologue_x86.c: each is false if the code does not show the rule. */

#define TD_PROLOGUE_REACH (64 << 10) /* how far into a function code is followed */

struct td_function_code {
    const u8 *code;
    size_t size; /* past the spot and that reach if there is code, whatever the function's end */
    size_t at;   /* the spot's offset */
    size_t end;  /* of the function, or of the code if that is sooner */
    bool is_thumb;
};

/* Unless it may `guess`, code that only an indirect jump leads to has no rule. */
bool td_arm_rule(const struct td_spot *spot, const struct td_function_code *function, bool guess,
                 struct td_rule *rule);
bool td_x86_rule(const struct td_spot *spot, const struct td_function_code *function,
                 struct td_rule *rule);

/* prologue_thumb.c: mends the rule for a whole frame if the spot is where that is made or unmade.
 */
void td_thumb_refine(const struct td_spot *spot, const struct td_function_code *function,
                     struct td_rule *rule);

/* entries_x86.c */

/* The positions between which a function without a symbol seems to lie. `all` keeps the entries. */
bool td_x86_guess_function(struct td_map *all, const struct td_spot *spot, u64 *start, u64 *end);
void td_x86_entries_deinit(struct td_map *all);

/* rules.c */

/* A zeroed set of rules is empty. */
struct td_rules {
    struct td_map known;
    struct td_map tables;
    struct td_map entries;
    struct td_arena arena;
};

/* What is known of a spot. */
struct td_site {
    struct td_spot spot;
    bool has_code;
    bool has_cfi; /* or another table of the file's */
    bool switches_stacks;
    bool is_guess;              /* the rule rests on a guess at where the function begins */
    const struct td_rule *rule; /* or NULL */
};

/* NULL if memory ran out. */
const struct td_site *td_rules_find(struct td_rules *rules, const struct td_spot *spot);
void td_rules_deinit(struct td_rules *rules);

#endif
