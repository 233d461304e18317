/* The hot loop of the fast Intel PT engine. Its output is that of pt_walk.c. */
#include "decoder/intel/pt_stride.h"

enum {
    KEY_BYTES = 7, /* of short TNT and PAD packets, before an address */
    KEY_REACH = KEY_BYTES + 9,
};

/* How to read the address of a packet that may end a key, by the header's top three bits. */
static const struct {
    u64 mask;
    u64 extension; /* how many of the address's top bits copy the one under them */
} forms[8] = {
    [1] = {0xffff},         [2] = {0xffffffff}, [3] = {UINT64_MAX, 16},
    [4] = {0xffffffffffff}, [6] = {UINT64_MAX},
};

#define ENDINGS(type)                                                                              \
    [0x20 | (type)] = 3, [0x40 | (type)] = 5, [0x60 | (type)] = 7, [0x80 | (type)] = 7,            \
            [0xc0 | (type)] = 9

/* The sizes of those packets. The second row is for a sprint that may turn the trace on again. */
static const u8 all_endings[2][256] = {
    {ENDINGS(TD_PT_TIP_BITS), ENDINGS(TD_PT_PGD_BITS)},
    {ENDINGS(TD_PT_TIP_BITS), ENDINGS(TD_PT_PGD_BITS), ENDINGS(TD_PT_PGE_BITS)},
};

struct packets {
    u64 bits;
    u64 last_ip;
    size_t size;
};

/* Takes no branch, since the packets' order is what a processor cannot predict. */
TD_INLINE struct packets read_key(const u8 *at, u64 last_ip, const u8 *endings)
{
    /* Short TNT and PAD packets are the even bytes but 2, which begins a long packet. */
    const u64 ones = 0x0101010101010101;
    u64 word = td_load64(at);
    u64 twos = word ^ 2 * ones;
    u64 stops = (((twos - ones) & ~twos) >> 7 & ones) | ((word & ones) | (u64)1 << 8 * KEY_BYTES);
    size_t shift = (size_t)__builtin_ctzll(stops);
    u8 header = (u8)(word >> shift);
    size_t size = endings[header];
    u64 has_address = size & 1;
    size_t form = header >> 5 & -has_address;
    u64 extension = forms[form].extension;
    u64 payload = (u64)((i64)(td_load64(at + shift / 8 + 1) << extension) >> extension);
    /* Of no bytes at all, this keeps all; the size tells. */
    u64 bits = word << (-(shift + 8 * has_address) & 63);
    return (struct packets){bits, last_ip ^ ((last_ip ^ payload) & forms[form].mask),
                            shift / 8 + size};
}

/* Hops for as long as the table knows the keys, and returns the place that it came to. */
TD_INLINE u32 hop_on(struct td_pt_stride *stride, u32 place, const u8 *end, bool bundles)
{
    struct td_pt *pt = stride->pt;
    struct td_hopper hopper = td_hopper(&stride->table->hops, place, stride->out, &pt->stack);
    const u8 *endings = all_endings[stride->resumes];
    const struct td_edge **limit = stride->limit;
    const u8 *at = stride->at;
    u64 last_ip = pt->history.last_ip;
    while (at < end && hopper.out < limit) {
        struct packets packets = read_key(at, last_ip, endings);
        if (td_unlikely(!packets.size) ||
            !td_hop(&hopper, packets.bits, packets.last_ip, true, bundles))
            break;
        at += packets.size;
        last_ip = packets.last_ip;
    }
    pt->stack.top = hopper.top;
    pt->stack.depth = (u32)hopper.depth;
    pt->history.last_ip = last_ip;
    stride->at = at;
    stride->out = hopper.out;
    if (hopper.last) {
        stride->block = hopper.last->block;
        pt->bits = hopper.last->rest;
    }
    return hopper.place;
}

TD_VECTORIZED
static u32 hop(struct td_pt_stride *stride, u32 place, const u8 *end)
{
    return stride->table->hops.bundles ? hop_on(stride, place, end, true)
                                       : hop_on(stride, place, end, false);
}

/* Steps through some packets, and learns them unless the key has no place. Returns the next, or 0.
 */
static u32 step_and_learn(struct td_pt_stride *stride, struct td_hop_key key, size_t size)
{
    struct td_draft draft;
    const struct td_edge **first = stride->out;
    const u8 *end = stride->at + size;
    td_draft_begin(&draft, &stride->pt->stack);
    td_pt_stride(stride, &draft, end);
    struct td_hop_end reached = {first, (size_t)(stride->out - first), stride->block,
                                 stride->block->place,
                                 td_pt_has_bits(stride->pt) ? stride->pt->bits : 0};
    u32 place = key.place && stride->at == end
                    ? td_hops_learn(&stride->table->hops, key, &draft, &reached)
                    : 0;
    return reached.rest ? place : reached.place;
}

static void run(struct td_pt_stride *stride, const u8 *end)
{
    struct td_pt *pt = stride->pt;
    bool hops = td_hops_serve(&stride->table->hops, stride->compresses);
    const u8 *last_key = hops && end - stride->at > KEY_REACH ? end - KEY_REACH : stride->at;
    u32 place = td_pt_has_bits(pt) ? 0 : stride->block->place;
    while (stride->out < stride->limit) {
        place = place ? hop(stride, place, last_key) : 0;
        const u8 *at = stride->at;
        const struct td_edge **out = stride->out;
        if (out >= stride->limit)
            break;
        struct packets packets = read_key(at, pt->history.last_ip, all_endings[stride->resumes]);
        if (at >= last_key)
            place =
                step_and_learn(stride, (struct td_hop_key){0}, at < end ? (size_t)(end - at) : 0);
        else if (packets.size)
            place = step_and_learn(
                stride, (struct td_hop_key){packets.bits, packets.last_ip, place}, packets.size);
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
    bool runs = flow->phase == TD_FLOW_RUNNING && pt->enabled && pt->mode == pt->next_mode &&
                flow->who.guest == pt->next_guest;
    bool is_off = flow->phase == TD_FLOW_OFF && !pt->enabled && pt->in_step;
    return (runs || is_off) && flow->ticks == pt->clock.now && !pt->in_psb &&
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
    /* The last bytes are left to the parser, which checks that a packet is all there. */
    const u8 *end =
        td_span_at(span, td_min(span->end, td_max(span->readable, span->start + 9) - 9));
    if (!pt->enabled) {
        struct td_pt_stride idle = {pt, flow, span, .at = start};
        if (start < end && td_load16(start) == TD_PT_PSB_START)
            td_pt_pass_quiet(&idle, end);
        pt->flow.position += (u64)(idle.at - start);
        return;
    }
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

    struct td_pt_stride stride = {pt, flow, span, flow->table, block, room.next, room.limit, start};
    stride.compresses = !flow->unit->pt.no_return_compression;
    stride.resumes = td_flow_resumes_alike(flow);
    run(&stride, end);
    pt->enabled = !td_block_is_off(stride.block);
    td_flow_take_back(flow, stride.out, stride.block, false);
    pt->flow.position += (u64)(stride.at - start);
}
