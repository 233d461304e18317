#include "decoder/hops.h"

enum {
    FIRST_SLOTS = 1 << 9,
    MAX_HOPS = 1 << 17,
    MAX_MEMORY = 16 << 20,
    SEEN_BITS = 1 << 19,
    /* So far from a full stack, no push within a hop can have displaced what it reads or drops. */
    MIN_DEPTH_KEPT = TD_RETURN_STACK_DEPTH / 2,
};

bool td_hops_init(struct td_hops *hops, bool bundles)
{
    *hops = (struct td_hops){calloc(FIRST_SLOTS, sizeof(*hops->slots)), FIRST_SLOTS - 1,
                             .bundles = bundles, .seen = calloc(SEEN_BITS / 8, 1)};
    return hops->slots && hops->seen;
}

void td_hops_deinit(struct td_hops *hops)
{
    free(hops->slots);
    free(hops->seen);
    td_arena_deinit(&hops->memory);
    td_arena_deinit(&hops->bundle_memory);
}

size_t td_hops_bytes(const struct td_hops *hops)
{
    return hops->mask * sizeof(*hops->slots) + hops->memory.total + hops->bundle_memory.total;
}

static void place(struct td_hop_slot *slots, size_t mask, const struct td_hop_slot *slot)
{
    size_t index = td_hop_hash(slot->key);
    while (slots[index & mask].hop)
        index++;
    slots[index & mask] = *slot;
}

/* A second probe is a mispredicted branch, so a table that fits the cache stays sparse. */
static bool make_room(struct td_hops *hops, size_t more)
{
    size_t size = hops->mask + 1;
    if (hops->count + more <= (size < (1 << 14) ? size / 4 : size / 2))
        return true;
    size_t mask = size * (size < (1 << 16) ? 4 : 2) - 1;
    struct td_hop_slot *slots = calloc(mask + 1, sizeof(*slots));
    if (!slots)
        return false;
    for (size_t i = 0; i < size; i++)
        if (hops->slots[i].hop)
            place(slots, mask, &hops->slots[i]);
    free(hops->slots);
    hops->slots = slots;
    hops->mask = mask;
    return true;
}

static struct td_hop *add(struct td_hops *hops, struct td_hop_key key, size_t records)
{
    struct td_hop *hop = td_arena_alloc(&hops->memory, sizeof(*hop) + records * sizeof(void *));
    if (hop) {
        place(hops->slots, hops->mask, &(struct td_hop_slot){key, hop});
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

static bool came_before(struct td_hops *hops, struct td_hop_key key)
{
    size_t bit = td_hop_hash(key) % SEEN_BITS;
    bool came = hops->seen[bit / 8] >> bit % 8 & 1;
    hops->seen[bit / 8] |= (u8)(1 << bit % 8);
    return came;
}

const struct td_hop *td_hops_learn(struct td_hops *hops, struct td_hop_key key,
                                   const struct td_draft *draft, const struct td_hop_end *end)
{
    if (hops->count >= MAX_HOPS || hops->memory.total + hops->bundle_memory.total > MAX_MEMORY ||
        !came_before(hops, key) || end->count > TD_HOP_MAX_EDGES ||
        draft->reads > TD_HOP_MAX_READS || draft->pushes > TD_HOP_MAX_PUSHES ||
        draft->most < MIN_DEPTH_KEPT + draft->pushes || !make_room(hops, 1 + draft->reads))
        return NULL;
    for (u32 i = 0; i < draft->reads; i++) {
        const struct td_hop *asking = td_hop_at(hops->slots, hops->mask, key);
        struct td_hop *added = asking ? NULL : add(hops, key, 0);
        if (!asking && !added)
            return NULL;
        if (added)
            added->asks = draft->asks[i];
        key = (struct td_hop_key){asking ?: added, 0, draft->entries[i]};
    }
    bool bundles = hops->bundles && end->count > 1;
    const struct td_edge *all = bundles ? bundle(hops, end) : NULL;
    size_t count = bundles ? 1 : end->count;
    struct td_hop *hop = bundles && !all ? NULL : add(hops, key, count);
    if (!hop)
        return NULL;
    *hop = (struct td_hop){end->block,
                           end->rest,
                           .place = end->rest ? (void *)hop : end->block,
                           .count = (u8)count,
                           .drops = (u8)draft->drops,
                           .pushes = (u8)draft->pushes,
                           .least = (u8)draft->least,
                           .most = (u8)draft->most};
    memcpy(hop->records, bundles ? &all : end->edges, count * sizeof(void *));
    for (u32 i = 0; i < draft->pushes; i++)
        hop->pushed[i] = draft->stack->slots[(draft->stack->top - 1 - i) % TD_RETURN_STACK_SLOTS];
    return hop;
}
