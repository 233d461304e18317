#include "decoder/hops.h"

enum {
    FIRST_SHIFT = 32 - 10,
    SPARE_SLOTS = 64,    /* past the last that a hash names */
    FREE_HOPS = 1 << 12, /* so many are kept at first sight */
    MAX_HOPS = 1 << 17,
    MAX_MEMORY = 16 << 20,
    SEEN_BITS = 19, /* of a hash */
    /* So far from a full stack, no push within a hop can have displaced what it reads or drops. */
    MIN_DEPTH_KEPT = TD_RETURN_STACK_DEPTH / 2,
};

static size_t slot_count(unsigned shift)
{
    return ((size_t)1 << (32 - shift)) + SPARE_SLOTS;
}

static struct td_hop_slot *allocate_slots(struct td_hops *hops, unsigned shift)
{
    return td_arena_alloc_lines(&hops->memory, slot_count(shift) * sizeof(struct td_hop_slot));
}

bool td_hops_init(struct td_hops *hops, struct td_arena *memory, bool bundles)
{
    *hops = (struct td_hops){.shift = FIRST_SHIFT, .bundles = bundles};
    hops->memory.parent = hops->bundle_memory.parent = memory;
    return (hops->slots = allocate_slots(hops, FIRST_SHIFT));
}

/* The key's slot or a free one, or NULL where trace was made to crowd the table. */
static struct td_hop_slot *slot_for(struct td_hop_slot *slots, unsigned shift,
                                    struct td_hop_key key)
{
    struct td_hop_slot *slot = td_hop_slot(slots, shift, key);
    return slot - slots < (td_hop_hash(key) >> shift) + SPARE_SLOTS - 1 ? slot : NULL;
}

/* A second probe is a mispredicted branch, so a table that fits the cache stays sparse. */
static bool make_room(struct td_hops *hops, size_t more)
{
    size_t size = slot_count(hops->shift);
    if (hops->count + more <= (size < (1 << 14) ? size / 4 : size / 2))
        return true;
    unsigned shift = hops->shift - (size < (1 << 13) ? 2 : 1);
    struct td_hop_slot *slots = allocate_slots(hops, shift);
    if (!slots)
        return false;
    for (const struct td_hop_slot *old = hops->slots; old < hops->slots + size; old++) {
        struct td_hop_key key = {old->bits, old->target, old->place};
        struct td_hop_slot *slot = old->place ? slot_for(slots, shift, key) : NULL;
        if (slot)
            *slot = *old;
    }
    hops->slots = slots;
    hops->shift = shift;
    return true;
}

/* Fills a free slot. NULL if memory ran out. */
static struct td_hop *add(struct td_hops *hops, struct td_hop_slot *slot, struct td_hop_key key,
                          u32 next, size_t records)
{
    struct td_hop *hop = td_arena_alloc(&hops->memory, sizeof(*hop) + records * sizeof(void *));
    if (hop) {
        *slot = (struct td_hop_slot){key.bits, key.target, key.place,
                                     next ?: td_hops_new_place(hops), hop};
        hops->count++;
    }
    return hop;
}

static const struct td_edge *bundle(struct td_hops *hops, const struct td_hop_end *end)
{
    struct td_edge *edge =
        td_arena_alloc(&hops->bundle_memory, sizeof(*edge) + end->count * sizeof(void *));
    if (!edge)
        return NULL;
    edge->kind = TD_KIND_BUNDLE;
    edge->text_size = (u32)end->count;
    memcpy(edge + 1, end->edges, end->count * sizeof(void *));
    for (size_t i = 0; i < end->count; i++)
        edge->instructions |= end->edges[i]->instructions;
    return edge;
}

static bool is_worth_keeping(struct td_hops *hops, struct td_hop_key key)
{
    if (hops->count < FREE_HOPS)
        return true;
    if (!hops->seen && !(hops->seen = td_arena_alloc_lines(&hops->memory, (1 << SEEN_BITS) / 8)))
        return false;
    size_t bit = td_hop_hash(key) >> (32 - SEEN_BITS);
    bool came = hops->seen[bit / 8] >> bit % 8 & 1;
    hops->seen[bit / 8] |= (u8)(1 << bit % 8);
    return came;
}

u32 td_hops_learn(struct td_hops *hops, struct td_hop_key key, const struct td_draft *draft,
                  const struct td_hop_end *end)
{
    if (hops->count >= MAX_HOPS || hops->memory.total + hops->bundle_memory.total > MAX_MEMORY ||
        !is_worth_keeping(hops, key) || end->count > TD_HOP_MAX_EDGES ||
        draft->reads > TD_HOP_MAX_READS || draft->pushes > TD_HOP_MAX_PUSHES ||
        draft->most < MIN_DEPTH_KEPT + draft->pushes || !make_room(hops, 1 + draft->reads))
        return 0;
    struct td_hop_slot *slot = slot_for(hops->slots, hops->shift, key);
    for (u32 i = 0; slot && i < draft->reads; i++) {
        struct td_hop *added = slot->hop ? NULL : add(hops, slot, key, 0, 0);
        if (!slot->hop)
            return 0;
        if (added)
            added->asks = draft->asks[i];
        key = (struct td_hop_key){0, draft->entries[i], slot->next};
        slot = slot_for(hops->slots, hops->shift, key);
    }
    if (!slot || slot->hop)
        return 0;
    bool bundles = hops->bundles && end->count > 1;
    const struct td_edge *all = bundles ? bundle(hops, end) : NULL;
    size_t count = bundles ? 1 : end->count;
    struct td_hop *hop =
        bundles && !all ? NULL : add(hops, slot, key, end->rest ? 0 : end->place, count);
    if (!hop)
        return 0;
    int change = (int)draft->pushes - (int)draft->drops;
    *hop = (struct td_hop){end->block,
                           end->rest,
                           .pushes = (u8)draft->pushes,
                           .count = (u8)count,
                           .change = (int8_t)change,
                           .pushes_at = (int8_t)(change - (draft->pushes > 0)),
                           .least = (u8)draft->least,
                           .most = (u8)draft->most};
    memcpy(hop->records, bundles ? &all : end->edges, count * sizeof(void *));
    for (u32 i = 1; i <= draft->pushes; i++)
        hop->pushed[TD_HOP_MAX_PUSHES - i] =
            draft->stack->slots[(draft->stack->top - i) % TD_RETURN_STACK_SLOTS];
    return slot->next;
}
