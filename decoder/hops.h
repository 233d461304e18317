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
    u64 pushed[TD_HOP_MAX_PUSHES]; /* the latest first */
    const void *place; /* where the next hop is looked up: the block, or else this hop */
    u8 asks;           /* 1 + how far down the entry lies, or 0 */
    u8 count;
    u8 drops, pushes; /* of the return stack */
    u8 least, most;   /* its depth afterwards, if it was empty and if it was full */
    const struct td_edge *records[];
};

struct td_hop_key {
    const void *place;
    u64 bits; /* the packets' bytes, and what else they depend on */
    u64 target;
};

struct td_hop_slot {
    struct td_hop_key key;
    const struct td_hop *hop; /* NULL in a free slot */
};

struct td_hops {
    struct td_hop_slot *slots;
    size_t mask;
    size_t count;
    bool bundles; /* a hop has one record, of TD_KIND_BUNDLE */
    u8 *seen;     /* a bit for each hash: most keys that come once never come again */
    struct td_arena memory;
    struct td_arena bundle_memory; /* apart, since another thread writes their counts */
};

/* False if memory ran out. */
bool td_hops_init(struct td_hops *hops, bool bundles);
void td_hops_deinit(struct td_hops *hops);
size_t td_hops_bytes(const struct td_hops *hops);

/* The place comes last, since it is the last to be known. */
TD_INLINE size_t td_hop_hash(struct td_hop_key key)
{
    u64 packets = (key.bits * 0xd6e8feb86659fd93U + key.target) * 0xff51afd7ed558ccdU;
    return ((packets ^ packets >> 29) + (uintptr_t)key.place) * 0x9e3779b97f4a7c15U >> 40;
}

TD_INLINE const struct td_hop *td_hop_at(const struct td_hop_slot *slots, size_t mask,
                                         struct td_hop_key key)
{
    for (size_t index = td_hop_hash(key);; index++) {
        const struct td_hop_slot *slot = &slots[index & mask];
        u64 differs = ((uintptr_t)slot->key.place ^ (uintptr_t)key.place) |
                      (slot->key.bits ^ key.bits) | (slot->key.target ^ key.target);
        if (td_likely(!differs) || !slot->hop)
            return slot->hop;
    }
}

/* What a hot loop keeps in registers. */
struct td_hopper {
    const struct td_hop_slot *slots;
    size_t mask;
    const struct td_hop *last; /* or NULL */
    const struct td_edge **out;
    u64 *stack; /* a return stack's slots, with its top and depth */
    u32 top;
    i32 depth;
};

/* Takes the hop for a key. False if there is none. The last two arguments should be constants. */
TD_INLINE bool td_hop(struct td_hopper *hopper, struct td_hop_key key, bool has_stack, bool bundles)
{
    const struct td_hop *hop = td_hop_at(hopper->slots, hopper->mask, key);
    while (has_stack && hop && hop->asks) {
        if (hopper->depth < hop->asks)
            return false;
        u64 entry = hopper->stack[(hopper->top - hop->asks) % TD_RETURN_STACK_SLOTS];
        hop = td_hop_at(hopper->slots, hopper->mask, (struct td_hop_key){hop, 0, entry});
    }
    if (td_unlikely(!hop))
        return false;
    hopper->last = hop;
    /* One record, or as many as most hops have, whether or not this one does. */
    memcpy(hopper->out, hop->records, (bundles ? 1 : TD_HOP_COPY) * sizeof(void *));
    for (size_t i = TD_HOP_COPY; !bundles && i < hop->count; i += TD_HOP_COPY)
        memcpy(hopper->out + i, hop->records + i, TD_HOP_COPY * sizeof(void *));
    hopper->out += hop->count;
    if (!has_stack)
        return true;
    i32 change = hop->pushes - hop->drops;
    i32 depth = hopper->depth + change;
    depth = depth < hop->least ? hop->least : depth;
    hopper->depth = depth > hop->most ? hop->most : depth;
    hopper->top += (u32)change;
    /* Without a push, this writes just above the top, where it does no harm. */
    hopper->stack[(hopper->top - (hop->pushes > 0)) % TD_RETURN_STACK_SLOTS] = hop->pushed[0];
    for (u32 i = 1; td_unlikely(i < hop->pushes); i++)
        hopper->stack[(hopper->top - 1 - i) % TD_RETURN_STACK_SLOTS] = hop->pushed[i];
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
    u64 rest;
};

/* May remember the hop, and then returns it. Lack of memory only makes it forget. */
const struct td_hop *td_hops_learn(struct td_hops *hops, struct td_hop_key key,
                                   const struct td_draft *draft, const struct td_hop_end *end);

#endif
