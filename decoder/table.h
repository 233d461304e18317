/*
 * The block table: each basic block is disassembled once and linked to its successors, so that an
 * atom or a TNT bit costs one step and an indirect branch one hash look-up.
 *
 * A block is known by its address and by the straight run that led to it. The edge that leaves it
 * is then always the same, run included, and a record needs to be no more than a pointer.
 *
 * One thread at a time adds to a table. Any thread may read the edges that it was handed.
 */
#ifndef TD_TABLE_H
#define TD_TABLE_H

#include <stdatomic.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/map.h"
#include "decoder/hops.h"
#include "machine/machine.h"
#include "machine/scan.h"

/* The instructions that have completed since the last taken branch. */
struct td_run {
    u64 start;
    u64 last; /* 0 while there are none */
    u64 end;
    u32 count;
    u32 mode; /* enum td_mode */
};

struct td_block {
    /* Where it leads if its branch is not taken and if it is. NULL until td_table_link(). */
    struct td_block *next[2];
    const struct td_edge *edge; /* of a direct branch, once next[1] is set */
    u32 place;                  /* for hops */
    struct td_stretch code;
    struct td_run before; /* the block is at before.end */
    const struct td_view *view;
};

/* Where an indirect branch has led. In AArch32, bit 0 of the target is set for T32. */
struct td_link {
    const struct td_block *from;
    u64 target;
    const struct td_edge *edge;
    struct td_block *to;
};

/* Lets a sink format each edge once, and a filter judge it once: it returns the marks. */
struct td_describer {
    u8 (*describe)(void *arg, const struct td_edge *edge, struct td_buffer *text);
    void *arg;
    bool wants_totals; /* so records may be bundles */
};

struct td_table {
    struct td_hops hops;
    struct td_link *links;
    size_t link_mask;
    size_t link_count;
    struct td_map blocks;
    struct td_map edges;
    struct td_map code;     /* x86: the first block at each address */
    struct td_arena memory; /* holds all else */
    struct td_arena block_memory;
    struct td_arena edge_memory;
    struct td_describer describer;
    struct td_buffer text;
    const struct td_machine *machine;
    struct td_svc_site {
        const struct td_view *view;
        u64 key; /* the address and the instruction set */
        bool follows_svc;
    } svc_sites[256];
    bool failed;             /* memory ran out */
    struct td_block nothing; /* stands in for a block that there was no memory for */
    atomic_uint references;
};

/* NULL if memory ran out. A table lives as long as any record that points into it. */
struct td_table *td_table_create(struct td_describer describer, const struct td_machine *machine);
struct td_table *td_table_retain(struct td_table *table);
void td_table_release(struct td_table *table);
size_t td_table_bytes(const struct td_table *table);

struct td_block *td_table_block(struct td_table *table, const struct td_view *view,
                                const struct td_run *before);
/* An edge that equals `like`, whose text is not read. NULL if memory ran out. */
const struct td_edge *td_table_edge(struct td_table *table, const struct td_edge *like);

/* Whether the Arm instruction before an address is a system call. */
bool td_table_follows_svc(struct td_table *table, const struct td_view *view, u64 address,
                          unsigned mode);

/* Whether the trace can be followed through the block's last instruction. */
static inline bool td_block_is_whole(const struct td_block *block)
{
    return block->code.insn.type < TD_INSN_PLAIN;
}

/* Such a block has no code, and stands for all of an address space where the trace is off. */
static inline bool td_block_is_off(const struct td_block *block)
{
    return block->before.mode & TD_MODE_OFF;
}

/* Whether the block goes on to its target with no word from a PT trace. */
static inline bool td_block_jumps(const struct td_block *block)
{
    return block->code.insn.type == TD_INSN_DIRECT && !block->code.insn.conditional;
}

/*
 * Only ordinary steps are linked: a call, return or jump to a whole block in the same address
 * space. Anything else needs the flow's judgement, and these then give NULL.
 */
struct td_block *td_table_link(struct td_table *table, struct td_block *block, bool taken);
const struct td_link *td_table_add_link(struct td_table *table, const struct td_block *block,
                                        u64 target);

/* The same for a branch that turns the trace off, and for its start again; these are not kept. */
struct td_link td_table_leave(struct td_table *table, const struct td_block *block, u64 target);
struct td_link td_table_resume(struct td_table *table, const struct td_block *off, u64 target);

static inline size_t td_link_home(const struct td_block *block, u64 target)
{
    return ((uintptr_t)block + (target << 20 | target >> 44)) * 0x9e3779b97f4a7c15U >> 36;
}

TD_INLINE const struct td_link *td_table_follow(struct td_table *table,
                                                const struct td_block *block, u64 target)
{
    for (size_t index = td_link_home(block, target);; index++) {
        const struct td_link *link = &table->links[index & table->link_mask];
        if (td_likely(link->from == block && link->target == target))
            return link;
        if (!link->from)
            return td_table_add_link(table, block, target);
    }
}

#endif
