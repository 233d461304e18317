/* The hot loop of the fast Intel PT engine. Its output is that of pt_walk.c. */
#include "decoder/intel/pt_stride.h"

enum {
    KEY_BYTES = 7, /* of short TNT and PAD packets, before an address */
    KEY_REACH = KEY_BYTES + 9,
    TYPE_SHIFT = 56,
    NO_PACKETS = 0x20,
};

/* How to read a packet that may end a key. It is all zeros for one that may not. */
struct ending {
    u64 mask;
    u8 size;
    u8 extension; /* how many of the address's top bits copy the one under them */
    u8 type;      /* the header's low bits */
};

#define ENDINGS(type)                                                                              \
    [0x20 | (type)] = {0xffff, 3, 0, type}, [0x40 | (type)] = {0xffffffff, 5, 0, type},            \
            [0x60 | (type)] = {0xffffffffffff, 7, 16, type},                                       \
            [0x80 | (type)] = {0xffffffffffff, 7, 0, type},                                        \
            [0xc0 | (type)] = {UINT64_MAX, 9, 0, type}

static const struct ending endings[256] = {ENDINGS(TD_PT_TIP_BITS), ENDINGS(TD_PT_PGD_BITS),
                                           ENDINGS(TD_PT_PGE_BITS)};

struct packets {
    u64 bits;
    u64 target;
    u64 last_ip;
    size_t size;
};

/* Takes no branch, since the packets' order is what a processor cannot predict. */
TD_INLINE struct packets read_key(const u8 *at, u64 last_ip)
{
    const u64 ones = 0x0101010101010101;
    u64 word = td_load64(at);
    u64 twos = word ^ 2 * ones; /* 2 begins the long packets, and every odd byte another one */
    u64 stops = ((word | ((twos - ones) & ~twos) >> 7) & ones) | (u64)1 << 8 * KEY_BYTES;
    unsigned shift = (unsigned)__builtin_ctzll(stops);
    const struct ending *ending = &endings[(u8)(word >> shift)];
    u64 ip = (last_ip & ~ending->mask) | (td_load64(at + shift / 8 + 1) & ending->mask);
    ip = (u64)((i64)(ip << ending->extension) >> ending->extension);
    size_t size = shift / 8 + ending->size;
    u64 kind = ending->type | (size ? 0 : NO_PACKETS); /* which padding alone would look like */
    return (struct packets){(word & ~stops & (stops - 1)) | kind << TYPE_SHIFT,
                            ip & -(ending->mask & 1), ip, size};
}

/* Hops for as long as the table knows the keys, and returns the last hop or NULL. */
TD_INLINE const struct td_hop *hop_on(struct td_pt_stride *stride, const void *place, u64 variant,
                                      const u8 *end, bool bundles)
{
    struct td_return_stack *stack = &stride->pt->stack;
    const struct td_hops *hops = &stride->table->hops;
    struct td_hopper hopper = {hops->slots, hops->mask,       NULL, stride->out, stack->slots,
                               stack->top,  (i32)stack->depth};
    const struct td_edge **limit = stride->limit;
    const u8 *at = stride->at;
    u64 last_ip = stride->pt->history.last_ip;
    while (at < end && hopper.out < limit) {
        struct packets packets = read_key(at, last_ip);
        struct td_hop_key key = {place, packets.bits | variant, packets.target};
        if (!td_hop(&hopper, key, true, bundles))
            break;
        place = hopper.last->place;
        at += packets.size;
        last_ip = packets.last_ip;
    }
    stack->top = hopper.top;
    stack->depth = (u32)hopper.depth;
    stride->pt->history.last_ip = last_ip;
    stride->at = at;
    stride->out = hopper.out;
    return hopper.last;
}

TD_VECTORIZED
static const struct td_hop *hop_for_records(struct td_pt_stride *stride, const void *place,
                                            u64 variant, const u8 *end)
{
    return hop_on(stride, place, variant, end, false);
}

TD_VECTORIZED
static const struct td_hop *hop_for_totals(struct td_pt_stride *stride, const void *place,
                                           u64 variant, const u8 *end)
{
    return hop_on(stride, place, variant, end, true);
}

/* Steps through one key's packets, and returns where the next hop is looked up, or NULL. */
static const void *step_and_learn(struct td_pt_stride *stride, struct td_hop_key key, size_t size)
{
    struct td_draft draft;
    const struct td_edge **first = stride->out;
    const u8 *end = stride->at + size;
    td_draft_begin(&draft, &stride->pt->stack);
    td_pt_stride(stride, &draft, end);
    u64 rest = td_pt_has_bits(stride->pt) ? stride->pt->bits : 0;
    const struct td_hop *hop = NULL;
    if (key.place && stride->at == end)
        hop = td_hops_learn(
            &stride->table->hops, key, &draft,
            &(struct td_hop_end){first, (size_t)(stride->out - first), stride->block, rest});
    return rest ? (const void *)hop : stride->block;
}

static void run(struct td_pt_stride *stride, const u8 *end)
{
    struct td_pt *pt = stride->pt;
    u64 variant = (u64)(stride->compresses | stride->resumes << 1) << 62;
    const u8 *last_key = end - stride->at > KEY_REACH ? end - KEY_REACH : stride->at;
    const void *place = td_pt_has_bits(pt) ? NULL : stride->block;
    while (stride->out < stride->limit) {
        const struct td_hop *hop = place ? (stride->table->hops.bundles
                                                ? hop_for_totals
                                                : hop_for_records)(stride, place, variant, last_key)
                                         : NULL;
        if (hop) {
            place = hop->place;
            stride->block = hop->block;
            pt->bits = hop->rest;
        }
        const u8 *at = stride->at;
        const struct td_edge **out = stride->out;
        if (out >= stride->limit)
            break;
        struct packets packets = read_key(at, pt->history.last_ip);
        struct td_hop_key key = {place, packets.bits | variant, packets.target};
        if (at >= last_key)
            place =
                step_and_learn(stride, (struct td_hop_key){0}, at < end ? (size_t)(end - at) : 0);
        else if (packets.size)
            place = step_and_learn(stride, key, packets.size);
        else if (td_load16(at) == TD_PT_LONG_TNT || td_pt_has_bits(pt))
            place = step_and_learn(stride, (struct td_hop_key){0}, 1);
        else
            td_pt_pass_quiet(stride, end);
        if (stride->at == at && stride->out == out)
            break;
    }
}

/* Whether nothing waits to take effect at the next decision. */
static bool is_steady(const struct td_pt *pt)
{
    const struct td_flow_state *flow = &pt->flow;
    return flow->phase == TD_FLOW_RUNNING && flow->ticks == pt->clock.now && !pt->in_psb &&
           pt->mode == pt->next_mode && flow->who.guest == pt->next_guest && pt->enabled &&
           pt->fup == TD_PT_FUP_ASYNC && !pt->history.item_size && !pt->clock.after_cyc;
}

static bool is_lost(const struct td_pt *pt)
{
    return pt->flow.in_gap && pt->flow.phase == TD_FLOW_OFF && pt->in_step && !pt->stack.depth &&
           !pt->history.item_size && !pt->clock.after_cyc;
}

void td_pt_sprint(struct td_pt *pt, struct td_flow *flow, const struct td_span *span)
{
    if (is_lost(pt)) /* until an address comes, bits only make the gap longer */
        while (pt->flow.position < span->end &&
               td_pt_is_short_tnt(*td_span_at(span, pt->flow.position)))
            pt->flow.position++;
    if (!is_steady(pt) || pt->flow.position >= span->end)
        return;
    const u8 *start = td_span_at(span, pt->flow.position);
    if (!td_pt_has_bits(pt) && !td_pt_is_short_tnt(*start) && (*start & 0x1f) != TD_PT_TIP_BITS)
        return;
    u64 address = pt->flow.run.end;
    struct td_block *block = td_flow_block(flow, address, pt->mode);
    if (!td_block_is_whole(block))
        return;
    td_flow_enter(flow, address, pt->mode);
    struct td_room room = td_flow_lend(flow);
    if (!room.next)
        return;

    /* The last bytes are left to the parser, which checks that a packet is all there. */
    const u8 *end =
        td_span_at(span, td_min(span->end, td_max(span->readable, span->start + 9) - 9));
    struct td_pt_stride stride = {pt, flow, span, flow->table, block, room.next, room.limit, start};
    stride.compresses = !flow->unit->pt.no_return_compression;
    stride.resumes = td_flow_resumes_alike(flow);
    run(&stride, end);
    pt->enabled = !td_block_is_off(stride.block);
    td_flow_take_back(flow, stride.out, stride.block, false);
    pt->flow.position += (u64)(stride.at - start);
}
