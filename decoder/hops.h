/*
 * Hops: what some packets did at a block, remembered so that one look-up does it again.
 *
 * A hot loop reads a few bytes of atoms or TNT bits and the address after them as one key. If the
 * key is new at that block, the loop steps through the blocks one by one, and keeps a draft of
 * what that did. A hop is thus only a memory of those steps, and adds no rules of its own.
 *
 * Where a step took its target from the return stack, the key leads to a hop that only asks for
 * that entry, and the entry is the key to the next.
 */
#ifndef TD_HOPS_H
#define TD_HOPS_H

#include "base/arena.h"
#include "base/stream.h"
#include "decoder/return_stack.h"

enum {
    TD_HOP_MAX_EDGES = 160,
    TD_HOP_MAX_PUSHES = 6,
    TD_HOP_MAX_READS = 8,
    TD_HOP_COPY = 8, /* this many records may be copied from any hop */
};

struct td_hop {
    /* Where it ends: a block, and the bits that wait there for an address, or 0. */
    struct td_block *block;
    u64 rest;
    u64 pushed[TD_HOP_MAX_PUSHES]; /* the latest last */
    u8 pushes;
    u8 asks; /* 1 + how far down the entry lies, or 0 */
    u8 count;
    int8_t change; /* of the return stack's top */
    int8_t
        pushes_at;  /* the latest push, from the old top; without one, a harmless place above it */
    u8 least, most; /* the stack's depth afterwards, if it was empty and if it was full */
    const struct td_edge *records[];
};

/* A *place* is a number, never 0, for a block or for a hop that does not end plainly at one. */
struct td_hop_key {
    u64 bits; /* the packets' bytes */
    u64 target;
    u32 place;
};

struct td_hop_slot {
    u64 bits;
    u64 target;
    u32 place; /* 0 in a free slot */
    u32 next;
    const struct td_hop *hop;
};

struct td_hops {
    struct td_hop_slot *slots;
    unsigned shift; /* leaves as many bits of a hash as there are in a slot's index */
    size_t count;
    u32 places;
    u8 variant;   /* 1 + that of the trace units whose hops these are, or 0 */
    bool bundles; /* a hop has one record, of TD_KIND_BUNDLE */
    u8 *seen;     /* a bit for each hash: most keys that come once never come again */
    struct td_arena memory;
    struct td_arena bundle_memory; /* apart, since another thread writes their counts */
};

/* They live in `memory`. False if that ran out. */
bool td_hops_init(struct td_hops *hops, struct td_arena *memory, bool bundles);

/* Its bits are mixed already, so that a look-up waits only for an addition. */
static inline u32 td_hops_new_place(struct td_hops *hops)
{
    return ++hops->places * 0x9e3779b1U;
}

/* Whether a trace unit may use the hops. `variant` is all else that its steps depend on. */
static inline bool td_hops_serve(struct td_hops *hops, bool variant)
{
    hops->variant = hops->variant ?: 1 + variant;
    return hops->variant == 1 + variant;
}

TD_INLINE u32 td_hop_hash(struct td_hop_key key)
{
    return (u32)((key.bits * 0xd6e8feb86659fd93U + key.target * 0xff51afd7ed558ccdU) >> 32) +
           key.place;
}

/* The key's slot, or a free one. The table ends in one, and does not wrap round. */
TD_INLINE struct td_hop_slot *td_hop_slot(struct td_hop_slot *slots, unsigned shift,
                                          struct td_hop_key key)
{
    struct td_hop_slot *slot = &slots[td_hop_hash(key) >> shift];
    while (td_unlikely((slot->place ^ key.place) | (slot->bits ^ key.bits) |
                       (slot->target ^ key.target)) &&
           slot->place)
        slot++;
    return slot;
}

/* What a hot loop keeps in registers. */
struct td_hopper {
    struct td_hop_slot *slots;
    unsigned shift;
    u32 place;
    const struct td_hop *last; /* or NULL */
    const struct td_edge **out;
    u64 *stack; /* a return stack's slots, with its top and depth */
    u32 top;
    i32 depth;
};

TD_INLINE struct td_hopper td_hopper(const struct td_hops *hops, u32 place,
                                     const struct td_edge **out, struct td_return_stack *stack)
{
    return (struct td_hopper){hops->slots, hops->shift,  place,      NULL,
                              out,         stack->slots, stack->top, (i32)stack->depth};
}

/* Takes the hop for a key. False if there is none. The last two arguments should be constants. */
TD_INLINE bool td_hop(struct td_hopper *hopper, u64 bits, u64 target, bool has_stack, bool bundles)
{
    const struct td_hop_slot *slot =
        td_hop_slot(hopper->slots, hopper->shift, (struct td_hop_key){bits, target, hopper->place});
    const struct td_hop *hop;
    for (;;) {
        if (td_unlikely(!(hop = slot->hop)))
            return false;
        if (!has_stack || td_likely(!hop->asks))
            break;
        if (hopper->depth < hop->asks)
            return false;
        u64 entry = hopper->stack[(hopper->top - hop->asks) % TD_RETURN_STACK_SLOTS];
        slot = td_hop_slot(hopper->slots, hopper->shift, (struct td_hop_key){0, entry, slot->next});
    }
    hopper->place = slot->next;
    hopper->last = hop;
    /* One record, or as many as most hops have, whether or not this one does. */
    size_t count = hop->count;
    if (bundles)
        *hopper->out = hop->records[0];
    else
        memcpy(hopper->out, hop->records, TD_HOP_COPY * sizeof(void *));
    for (size_t i = TD_HOP_COPY; !bundles && td_unlikely(i < count); i += TD_HOP_COPY)
        memcpy(hopper->out + i, hop->records + i, TD_HOP_COPY * sizeof(void *));
    hopper->out += count;
    if (!has_stack)
        return true;
    i32 depth = hopper->depth + hop->change;
    depth = depth < hop->least ? hop->least : depth;
    hopper->depth = depth > hop->most ? hop->most : depth;
    u32 at = hopper->top + (u32)hop->pushes_at;
    hopper->top += (u32)hop->change;
    hopper->stack[at % TD_RETURN_STACK_SLOTS] = hop->pushed[TD_HOP_MAX_PUSHES - 1];
    for (u32 i = 1; td_unlikely(i < hop->pushes); i++)
        hopper->stack[(at - i) % TD_RETURN_STACK_SLOTS] = hop->pushed[TD_HOP_MAX_PUSHES - 1 - i];
    return true;
}

/* The steps for one key, as they act on a return stack. */
struct td_draft {
    struct td_return_stack *stack;
    u32 drops, pushes;
    u32 least, most;
    u32 reads;
    u8 asks[TD_HOP_MAX_READS];
    u64 entries[TD_HOP_MAX_READS];
};

TD_INLINE void td_draft_begin(struct td_draft *draft, struct td_return_stack *stack)
{
    draft->stack = stack;
    draft->drops = draft->pushes = draft->least = draft->reads = 0;
    draft->most = TD_RETURN_STACK_DEPTH;
}

TD_INLINE void td_draft_push_if(struct td_draft *draft, bool pushes, u64 address)
{
    td_return_stack_push_if(draft->stack, pushes, address);
    draft->pushes += pushes;
    draft->least += pushes & (draft->least < TD_RETURN_STACK_DEPTH);
    draft->most += pushes & (draft->most < TD_RETURN_STACK_DEPTH);
}

/* With `reads`, the step went to the entry, and the stack is not empty. */
TD_INLINE void td_draft_pop_if(struct td_draft *draft, bool pops, bool reads)
{
    if (reads && !draft->pushes) {
        draft->asks[draft->reads % TD_HOP_MAX_READS] = (u8)td_min(draft->drops + 1, UINT8_MAX);
        draft->entries[draft->reads++ % TD_HOP_MAX_READS] = td_return_stack_peek(draft->stack);
    }
    td_return_stack_pop_if(draft->stack, pops);
    draft->drops += pops & !draft->pushes;
    draft->pushes -= pops & (draft->pushes > 0);
    draft->least -= pops & (draft->least > 0);
    draft->most -= pops & (draft->most > 0);
}

/* What the steps for a key came to. */
struct td_hop_end {
    const struct td_edge *const *edges;
    size_t count;
    struct td_block *block;
    u32 place; /* of the block */
    u64 rest;
};

/* May remember the hop, and returns the place where it ends, or else 0. Memory may lack. */
u32 td_hops_learn(struct td_hops *hops, struct td_hop_key key, const struct td_draft *draft,
                  const struct td_hop_end *end);

#endif
