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
#include "decoder/return_stack.h"
#include "stream/stream.h"

enum {
    TD_HOP_MAX_EDGES = 160,
    TD_HOP_MAX_PUSHES = 8,
    TD_HOP_NEAR_PUSHES = 2,
    TD_HOP_MAX_READS = 8,
    TD_HOP_COPY = 8, /* this many records may be copied from any hop */

    /* In bytes of trace. */
    TD_HOP_STOP_COST = 16,
    TD_HOP_CREDIT = 128 << 10,
    TD_HOP_TRIAL = 8 << 10,
    TD_HOP_REST = 128 << 10,
};

/* What a loop needs of a hop only now and then, and its records unless they are a bundle. */
struct td_hop_tail {
    /* Where it ends: a block, and the bits that wait there for an address, or 0. */
    struct td_block *block;
    u64 rest;
    const u64 *pushed; /* all of them, if there are more than the near ones */
    const struct td_edge *records[];
};

/* A *place* is a number, never 0, for a block or for a hop that does not end plainly at one. */
struct td_hop_key {
    u64 bits; /* the packets' bytes */
    u64 target;
    u32 place;
    u64 salt; /* the table's */
};

/* A slot of the table. It fills one cache line, which is all that most hops touch. */
struct td_hop {
    u64 bits;
    u64 target;
    u64 place; /* with the salt; 0 in a free slot */
    u32 next;
    u8 count;
    u8 drops, pushes;
    u8 most; /* the stack's depth afterwards, if it was full; 0 if it only asks for an entry */
    u64 pushed[TD_HOP_NEAR_PUSHES];
    const struct td_edge *bundle;
    const struct td_hop_tail *tail;
};

/* Numbers that are unique among workers, who take them from a counter some at a time. */
struct td_numbers {
    atomic_uint *counter;
    u32 next, end;
};

static inline u32 td_take_number_from(struct td_numbers *numbers)
{
    const u32 some = 256;
    if (numbers->next == numbers->end) {
        numbers->next = atomic_fetch_add_explicit(numbers->counter, some, memory_order_relaxed);
        numbers->end = numbers->next + some;
    }
    return numbers->next++;
}

struct td_hops {
    struct td_hop *slots;
    u32 mask; /* makes a hash the offset of a slot, in bytes */
    size_t count;
    u8 variant;   /* 1 + that of the trace units whose hops these are, or 0 */
    bool bundles; /* a hop has one record, of TD_KIND_BUNDLE */
    i64 credit;   /* in bytes of trace; see td_hops_pay() */
    u64 rest;     /* how many to step through before hops are tried again */
    u8 *seen;     /* a bit for each hash: most keys that come once never come again */
    struct td_numbers places;
    struct td_arena memory;
    size_t share; /* how many bytes they may take, and have */
    size_t taken;
};

struct td_table;

/* Sets up a table's hops. False if memory ran out. */
bool td_hops_init(struct td_table *table, size_t share, bool bundles);

/* Its bits are mixed already, so that a look-up waits only for an addition. */
static inline u32 td_hops_new_place(struct td_hops *hops)
{
    return __builtin_bswap32((td_take_number_from(&hops->places) + 1) * 0x9e3779b1U);
}

/*
 * Where branches are irregular or timing packets are dense, plain steps are faster than hops. So
 * hops earn credit for the bytes that they cover, and lose some each time that they stop. Once it
 * is used up, the hot loop only steps for a while.
 */
static inline void td_hops_pay(struct td_hops *hops, size_t covered)
{
    hops->credit += (i64)covered - TD_HOP_STOP_COST;
    if (hops->credit > TD_HOP_CREDIT)
        hops->credit = TD_HOP_CREDIT;
    if (hops->credit < 0) {
        hops->credit = TD_HOP_TRIAL;
        hops->rest = TD_HOP_REST;
    }
}

static inline void td_hops_trust(struct td_hops *hops)
{
    hops->credit = TD_HOP_CREDIT;
    hops->rest = 0;
}

/* Whether a trace unit may use the hops. `variant` is all else that its steps depend on. */
static inline bool td_hops_serve(struct td_hops *hops, bool variant)
{
    hops->variant = hops->variant ?: 1 + variant;
    return hops->variant == 1 + variant;
}

TD_INLINE u32 td_hop_hash(struct td_hop_key key)
{
    u64 mixed = key.bits * 0xd6e8feb86659fd93U + key.target * 0xff51afd7ed558ccdU;
    return (u32)__builtin_bswap64(mixed + key.salt * 0x9e3779b1U) + key.place;
}

TD_INLINE struct td_hop *td_hop_home(struct td_hop *slots, u32 mask, struct td_hop_key key)
{
    return (struct td_hop *)((char *)slots + (td_hop_hash(key) & mask));
}

TD_INLINE bool td_hop_has_key(const struct td_hop *hop, struct td_hop_key key)
{
    return td_likely(hop->place == (key.place | key.salt)) && td_likely(hop->bits == key.bits) &&
           td_likely(hop->target == key.target);
}

/*
 * The key's hop, or NULL. The table ends in a free slot, and does not wrap round.
 *
 * A second probe is a mispredicted branch. With `promotes`, a hop that needed one changes places
 * with that in its home, unless it only asks. Doing so now and then leaves the busier of them
 * there.
 */
TD_INLINE struct td_hop *td_hop_find(struct td_hop *slots, u32 mask, struct td_hop_key key,
                                     bool promotes)
{
    struct td_hop *home = td_hop_home(slots, mask, key);
    if (td_likely(td_hop_has_key(home, key)))
        return home;
    struct td_hop *hop = home;
    do {
        if (!hop++->place)
            return NULL;
    } while (!td_hop_has_key(hop, key));
    if (!promotes || !hop->most)
        return hop;
    struct td_hop displaced = *home;
    *home = *hop;
    *hop = displaced;
    return home;
}

/* What a hot loop keeps in registers. */
struct td_hopper {
    struct td_hop *slots;
    u32 mask;
    u32 place;
    u64 salt;
    const struct td_hop *last; /* or NULL */
    const struct td_edge **out;
    u64 *stack; /* a return stack's slots, with its top and depth */
    u32 top;
    i32 depth;
};

TD_INLINE struct td_hopper td_hopper(const struct td_hops *hops, u32 place, u64 salt,
                                     const struct td_edge **out, struct td_return_stack *stack)
{
    return (struct td_hopper){hops->slots, hops->mask,       place, salt, NULL, out, stack->slots,
                              stack->top,  (i32)stack->depth};
}

/* Takes the hop for a key. False if there is none. The last two arguments should be constants. */
TD_INLINE bool td_hop(struct td_hopper *hopper, u64 bits, u64 target, bool has_stack, bool bundles)
{
    bool promotes = (uintptr_t)hopper->out / sizeof(void *) % 16 == 0;
    const struct td_hop *hop =
        td_hop_find(hopper->slots, hopper->mask,
                    (struct td_hop_key){bits, target, hopper->place, hopper->salt}, promotes);
    for (u32 down = 1; has_stack && hop && !hop->most; down++) {
        if (td_unlikely(hopper->depth < (i32)down))
            return false;
        u64 entry = hopper->stack[(hopper->top - down) % TD_RETURN_STACK_SLOTS];
        hop = td_hop_find(hopper->slots, hopper->mask,
                          (struct td_hop_key){0, entry, hop->next, hopper->salt}, promotes);
    }
    if (td_unlikely(!hop))
        return false;
    hopper->place = hop->next;
    hopper->last = hop;
    /* One record, or as many as most hops have, whether or not this one does. */
    size_t count = hop->count;
    if (bundles)
        *hopper->out = hop->bundle;
    else
        memcpy(hopper->out, hop->tail->records, TD_HOP_COPY * sizeof(void *));
    for (size_t i = TD_HOP_COPY; !bundles && td_unlikely(i < count); i += TD_HOP_COPY)
        memcpy(hopper->out + i, hop->tail->records + i, TD_HOP_COPY * sizeof(void *));
    hopper->out += count;
    if (!has_stack)
        return true;
    u32 pushes = hop->pushes;
    u32 base = hopper->top - hop->drops;
    i32 depth = hopper->depth - hop->drops + (i32)pushes;
    depth = depth < (i32)pushes ? (i32)pushes : depth;
    hopper->depth = depth > hop->most ? hop->most : depth;
    hopper->top = base + pushes;
    /* What lands above the top does no harm. */
    for (u32 i = 0; i < TD_HOP_NEAR_PUSHES; i++)
        hopper->stack[(base + i) % TD_RETURN_STACK_SLOTS] = hop->pushed[i];
    for (u32 i = TD_HOP_NEAR_PUSHES; td_unlikely(i < pushes); i++)
        hopper->stack[(base + i) % TD_RETURN_STACK_SLOTS] = hop->tail->pushed[i];
    return true;
}

/* The steps for one key, as they act on a return stack. */
struct td_draft {
    struct td_return_stack *stack;
    u32 drops, pushes;
    u32 most;
    u32 reads;                     /* how many entries the steps depend on, from the top down */
    u64 entries[TD_HOP_MAX_READS]; /* as they were before the steps */
};

TD_INLINE void td_draft_begin(struct td_draft *draft, struct td_return_stack *stack)
{
    draft->stack = stack;
    draft->drops = draft->pushes = draft->reads = 0;
    draft->most = TD_RETURN_STACK_DEPTH;
}

TD_INLINE void td_draft_push_if(struct td_draft *draft, bool pushes, u64 address)
{
    td_return_stack_push_if(draft->stack, pushes, address);
    draft->pushes += pushes;
    draft->most += pushes & (draft->most < TD_RETURN_STACK_DEPTH);
}

/* With `reads`, the step went to the entry, and the stack is not empty. */
TD_INLINE void td_draft_pop_if(struct td_draft *draft, bool pops, bool reads)
{
    if (pops && !draft->pushes && draft->drops < TD_HOP_MAX_READS)
        draft->entries[draft->drops] = td_return_stack_peek(draft->stack);
    if (reads && !draft->pushes)
        draft->reads = draft->drops + 1;
    td_return_stack_pop_if(draft->stack, pops);
    draft->drops += pops & !draft->pushes;
    draft->pushes -= pops & (draft->pushes > 0);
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

/* Returns the place where the hop ends. If it is not worth keeping, or memory runs out, 0. */
u32 td_hops_learn(struct td_table *table, struct td_hop_key key, const struct td_draft *draft,
                  const struct td_hop_end *end);

#endif
