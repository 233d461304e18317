/* What it takes to follow code through an instruction: its size, and whether and how it branches.
 */
#ifndef TD_INSN_H
#define TD_INSN_H

#include "stream/stream.h"

enum td_insn_type {
    TD_INSN_DIRECT,
    TD_INSN_INDIRECT,
    TD_INSN_WAYPOINT, /* no branch, but CoreSight gives it an atom */
    TD_INSN_PLAIN,
    /* The trace cannot be followed through the rest. */
    TD_INSN_UNDEFINED, /* it never completes */
    TD_INSN_ZEROS,     /* these bytes are no code */
    TD_INSN_UNKNOWN,   /* no instruction is known to begin so, which proves nothing */
    TD_INSN_UNREADABLE,
};

/* How to read code: an enum td_isa in the low bits, and these. */
enum td_mode {
    TD_MODE_ISA = 7,
    TD_MODE_WAITS_HAVE_ATOMS = 8,
    TD_MODE_IN_TRANSACTION = 16,
    TD_MODE_OFF = 32,                 /* see td_block_is_off() */
    TD_MODE_BARRIERS_HAVE_ATOMS = 64, /* dmb and dsb, as well as isb */
};

struct td_insn {
    u64 target; /* of a direct branch */
    u8 type;    /* enum td_insn_type */
    u8 kind;    /* of a branch: enum tracedec_kind */
    u8 size;
    u8 target_isa;
    bool conditional;
    bool pushes; /* onto the trace unit's return stack */
    bool pops;   /* x86: a near return, which PT may compress */
    bool is_svc : 1;
    bool is_far : 1; /* x86: it can change the code segment, and so the privilege */
    bool writes_cr3 : 1;
    u8 it_count : 3; /* how many instructions a T32 IT makes conditional */
};

#define TD_MAX_INSN_SIZE 16

/* Each reads the instruction at the start of `size` bytes, which are at `address`. */
struct td_insn td_a64_insn(const u8 *bytes, size_t size, u64 address, unsigned mode);
struct td_insn td_a32_insn(const u8 *bytes, size_t size, u64 address, unsigned mode);
struct td_insn td_t32_insn(const u8 *bytes, size_t size, u64 address, unsigned mode);
struct td_insn td_x86_insn(const u8 *bytes, size_t size, u64 address, unsigned mode);

/* The same in the instruction set that the mode names. */
struct td_insn td_insn_in(const u8 *bytes, size_t size, u64 address, unsigned mode);

struct td_insn td_insn_at(const struct td_view *view, u64 address, unsigned mode);

/* Consecutive instructions, up to one that is not plain. */
struct td_stretch {
    struct td_insn insn; /* the one that ended it */
    u64 last;            /* the address of the last that counts */
    u64 end;             /* the address after that */
    u32 count;           /* with `insn`, if the trace can be followed through it */
    bool writes_cr3;     /* one of them does */
};

/* Reads from `address`, and stops early, as TD_INSN_PLAIN, at the first address from `until` on. */
struct td_stretch td_scan(const struct td_view *view, u64 address, u64 until, unsigned mode);

/* The first `count` instructions from `address` on, or as many of them as are plain. */
struct td_stretch td_scan_plain(const struct td_view *view, u64 address, u32 count, unsigned mode);

/* The same for instructions of four bytes that are known to be plain. */
static inline struct td_stretch td_words_at(u64 address, u32 count)
{
    u64 end = address + (u64)4 * count;
    return (struct td_stretch){{.type = TD_INSN_PLAIN}, count ? end - 4 : 0, end, count};
}

/* Whether a T32 instruction could be inside an IT block that began before `address`. */
bool td_t32_may_follow_it(const struct td_view *view, u64 address);
/*
 * The size of a common instruction that is TD_INSN_PLAIN, at a glance, or else 0. They may read
 * TD_MAX_INSN_SIZE bytes.
 */
size_t td_x86_plain_size(const u8 *bytes); /* in 64-bit mode */

static inline size_t td_a64_plain_size(const u8 *bytes)
{
    /* Not udf, nor in the group of branches, exceptions and system instructions. */
    u32 word = td_load32(bytes);
    return word >> 16 && (word & 0x1c000000) != 0x14000000 ? 4 : 0;
}

#endif
