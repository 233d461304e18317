/* The fast engine for Intel PT: keeps in step with the packets, and gives each its meaning. */
#include "decoder/intel/pt.h"

/* The bytes after a packet that may be looked at. */
struct ahead {
    const u8 *bytes;
    size_t size;
};

/*
 * Errata BDM70 and SKD024: a PSB+ can have a FUP although tracing is still off. Then the next
 * packet that bears on the flow is a TIP.PGE.
 */
static bool enables_next(struct ahead ahead)
{
    struct td_pt_history history = {0};
    for (size_t at = 0; at < ahead.size;) {
        struct td_pt_packet packet = td_pt_parse(&history, ahead.bytes + at, ahead.size - at);
        bool is_flow = packet.type >= TD_PT_TNT && packet.type <= TD_PT_PSB;
        if (!packet.size || packet.type == TD_PT_BAD || packet.type == TD_PT_OVF || is_flow)
            return packet.type == TD_PT_TIP_PGE;
        at += packet.size;
    }
    return false;
}

/* With `waits`, the next FUP gives the event's address. */
static void on_event(struct td_pt *pt, struct td_flow *flow, u8 type, u64 payload, bool waits)
{
    pt->event = waits ? 1 + type : 0;
    pt->event_payload = waits ? payload : 0;
    if (!waits)
        td_flow_event(flow, type, payload, 0, pt->clock.now);
}

static void place_event(struct td_pt *pt, struct td_flow *flow, u64 address)
{
    if (pt->event)
        td_flow_event(flow, pt->event - 1, pt->event_payload, address, pt->clock.now);
    pt->event_payload = pt->event = 0;
}

static void report_ratio(struct td_pt *pt, struct td_flow *flow, u64 address)
{
    if (pt->clock.core_ratio && pt->clock.core_ratio != pt->reported_ratio)
        td_flow_event(flow, TD_EVENT_CBR, pt->clock.core_ratio, address, pt->clock.now);
    pt->reported_ratio = pt->clock.core_ratio;
}

static void on_psb_fup(struct td_pt *pt, struct td_flow *flow, u64 address, struct ahead ahead)
{
    if (enables_next(ahead))
        return;
    pt->enabled = true;
    if (!td_pt_reach(pt, flow, address))
        td_pt_start(pt, flow, address);
}

static void on_fup(struct td_pt *pt, struct td_flow *flow, u64 address)
{
    u8 role = pt->fup;
    pt->fup = TD_PT_FUP_ASYNC;
    if (!pt->enabled) {
        place_event(pt, flow, address);
        return;
    }
    if (td_pt_reach(pt, flow, address)) {
        if (role == TD_PT_FUP_ASYNC)
            td_pt_note_spin(pt, flow);
    } else {
        td_pt_start(pt, flow, address);
    }
    place_event(pt, flow, address);

    if (role == TD_PT_FUP_EVENT || role == TD_PT_FUP_RESUME) {
        pt->mode = (pt->mode & TD_MODE_ISA) | (pt->next_mode & TD_MODE_IN_TRANSACTION);
        td_flow_time(flow, pt->clock.now);
        if (pt->flow.phase == TD_FLOW_RUNNING)
            td_flow_enter(flow, address, pt->mode);
    } else if (pt->flow.phase == TD_FLOW_RUNNING) {
        pt->flow.run.mode &= ~(u32)TD_MODE_IN_TRANSACTION;
        td_flow_exception(flow,
                          role == TD_PT_FUP_ABORT ? TRACEDEC_KIND_TX_ABORT : TRACEDEC_KIND_HW_INT,
                          0, address, 0);
    } else if (role == TD_PT_FUP_ASYNC) {
        td_flow_unseen_exception(flow, TRACEDEC_KIND_HW_INT, 0);
    }
}

static void on_tnt(struct td_pt *pt, struct td_flow *flow, u64 bits)
{
    if (pt->flow.phase == TD_FLOW_RUNNING) {
        pt->bits = bits;
        return;
    }
    if (pt->flow.phase == TD_FLOW_BRANCHED)
        td_flow_gap(flow, TRACEDEC_GAP_IMAGE_MISMATCH, "an indirect branch has no target",
                    pt->flow.branch.from);
    else
        td_flow_gap(flow, TRACEDEC_GAP_NO_SYNC, NULL, 0);
    td_pt_lose_place(pt);
}

static void on_overflow(struct td_pt *pt, struct td_flow *flow)
{
    place_event(pt, flow, 0);
    td_flow_gap(flow, TRACEDEC_GAP_OVERFLOW, NULL, pt->flow.run.end);
    if (pt->following != TD_PT_TABLE_FOLLOWS)
        pt->follower->overflow(pt);
    pt->bits = 0;
    pt->stack.depth = 0;
    pt->next_mode &= TD_MODE_ISA;
    pt->in_psb = false;
    pt->enabled = true; /* a FUP follows if it is, and a TIP.PGE if not */
    pt->fup = TD_PT_FUP_RESUME;
}

u8 td_pt_mode_after(const struct td_pt *pt, const struct td_pt_packet *packet)
{
    static const u8 isas[] = {TD_ISA_X86_16, TD_ISA_X86_64, TD_ISA_X86_32, TD_ISA_X86_64};
    if (packet->type == TD_PT_MODE_EXEC)
        return (pt->next_mode & TD_MODE_IN_TRANSACTION) | isas[packet->payload & 3];
    return (pt->next_mode & TD_MODE_ISA) | (packet->payload & 1 ? TD_MODE_IN_TRANSACTION : 0);
}

static void on_mode(struct td_pt *pt, struct td_flow *flow, const struct td_pt_packet *packet)
{
    pt->next_mode = td_pt_mode_after(pt, packet);
    if (!pt->enabled || pt->in_psb || pt->fup == TD_PT_FUP_RESUME)
        return;
    if (packet->type == TD_PT_MODE_TSX)
        on_event(pt, flow, TD_EVENT_TRANSACTION, packet->payload & 3, true);
    pt->fup =
        packet->type == TD_PT_MODE_TSX && (packet->payload & 2) ? TD_PT_FUP_ABORT : TD_PT_FUP_EVENT;
}

static void on_address(struct td_pt *pt, struct td_flow *flow, const struct td_pt_packet *packet)
{
    pt->fup = TD_PT_FUP_ASYNC;
    pt->in_psb = false;
    pt->enabled = packet->type != TD_PT_TIP_PGD;
    if (!pt->enabled) {
        td_pt_disable(pt, flow, packet->payload);
    } else if (!packet->has_ip) {
        td_flow_gap(flow, TRACEDEC_GAP_BAD_PACKET, "a TIP without an address", 0);
        td_pt_lose_place(pt);
    } else if (packet->type == TD_PT_TIP) {
        td_pt_tip(pt, flow, packet->payload);
    } else {
        pt->bits = 0;
        td_pt_start(pt, flow, packet->payload);
    }
}

static void handle(struct td_pt *pt, struct td_flow *flow, const struct td_pt_packet *packet,
                   struct ahead ahead)
{
    switch (packet->type) {

    case TD_PT_TNT:
        on_tnt(pt, flow, packet->payload);
        break;
    case TD_PT_TIP ... TD_PT_TIP_PGD:
        on_address(pt, flow, packet);
        break;
    case TD_PT_FUP:
        if (packet->has_ip && pt->in_psb)
            on_psb_fup(pt, flow, packet->payload, ahead);
        else if (packet->has_ip)
            on_fup(pt, flow, packet->payload);
        break;
    case TD_PT_PSB:
        if (pt->follower && pt->following != TD_PT_FOLLOWER_FOLLOWS) {
            pt->follower->sync(pt, pt->flow.position - packet->size);
            pt->following = TD_PT_FOLLOWER_SYNCED;
        }
        place_event(pt, flow, 0);
        pt->psb_position = pt->flow.position - packet->size;
        pt->in_psb = true;
        pt->enabled = false;
        pt->fup = TD_PT_FUP_ASYNC;
        break;
    case TD_PT_PSBEND:
        if (!pt->enabled)
            td_flow_drop(flow);
        if (pt->following == TD_PT_FOLLOWER_SYNCED)
            pt->following = TD_PT_FOLLOWER_FOLLOWS;
        pt->in_psb = false;
        pt->stack.depth = 0; /* a return is compressed only if its call came after the PSB */
        td_flow_time(flow, pt->clock.now);
        td_flow_synced(flow);
        td_flow_event(flow, TD_EVENT_PSB, pt->psb_position, pt->flow.run.end, pt->clock.now);
        report_ratio(pt, flow, pt->flow.run.end);
        break;
    case TD_PT_CBR:
        if (!pt->in_psb)
            report_ratio(pt, flow, 0);
        break;
    case TD_PT_OVF:
        on_overflow(pt, flow);
        break;
    case TD_PT_TRACESTOP:
        td_flow_drop(flow);
        pt->enabled = false;
        break;
    case TD_PT_MODE_EXEC ... TD_PT_MODE_TSX:
        on_mode(pt, flow, packet);
        break;
    case TD_PT_PIP:
        pt->next_guest = td_pt_is_guest(flow, packet->payload);
        break;
    case TD_PT_PTW ... TD_PT_TRIG:
        if (packet->type <= TD_PT_PWRX) /* the two lists have these in the same order */
            on_event(pt, flow, TD_EVENT_PTWRITE + packet->type - TD_PT_PTW, packet->payload,
                     packet->has_ip);
        if (packet->has_ip)
            pt->fup = TD_PT_FUP_EVENT;
        else if (packet->type <= TD_PT_PWRX)
            td_flow_time(flow, pt->clock.now);
        break;
    default:
        break;
    }
}

static bool find_step(struct td_pt *pt, struct td_flow *flow, const struct td_span *span)
{
    if (!td_skip_to_sync(flow, span, td_pt_find_sync, 0))
        return false;
    pt->in_step = true;
    pt->clock = (struct td_pt_clock){.now = pt->clock.now};
    pt->mode = pt->next_mode = TD_ISA_X86_64;

    return true;
}

static void step(struct td_pt *pt, struct td_flow *flow, const struct td_span *span)
{
    u64 *position = &pt->flow.position;
    if (!pt->in_step && !find_step(pt, flow, span))
        return;
    const u8 *bytes = td_span_at(span, *position);
    size_t size = span->readable - *position;
    struct td_pt_packet packet = td_pt_parse(&pt->history, bytes, size);
    if (!packet.size) {
        td_skip_cut_packet(flow, span);
        return;
    }
    if (packet.type == TD_PT_BAD) {
        td_flow_gap(flow, TRACEDEC_GAP_BAD_PACKET, NULL, 0);
        td_pt_lose_place(pt);
        pt->in_step = false;
        *position += 1;
        return;
    }
    struct ahead ahead = {bytes + packet.size, td_min(size, TD_LOOKAHEAD) - packet.size};
    u8 core_ratio = pt->clock.core_ratio;
    td_pt_clock_update(&pt->clock, &flow->unit->pt, &packet, ahead.bytes, ahead.size);
    if (pt->clock.core_ratio != core_ratio && !pt->in_psb)
        td_flow_time(flow, pt->clock.now);
    *position += packet.size;
    if (packet.type == TD_PT_PAD)
        td_skip_zeros(flow, span);
    else
        handle(pt, flow, &packet, ahead);
}

bool td_pt_decode(struct td_flow *flow, const struct td_span *span)
{
    struct td_pt *pt = (struct td_pt *)flow->state;
    bool done = false;
    while (!done && !td_output_is_full(flow->output)) {
        if (!pt->follower)
            td_pt_sprint(pt, flow, span);
        if (td_pt_has_bits(pt) && pt->flow.phase == TD_FLOW_RUNNING)
            td_pt_use_bit(pt, flow);
        else if (pt->flow.position < span->end)
            step(pt, flow, span);
        else
            done = true;
    }
    if (done && span->last)
        td_pt_note_spin(pt, flow);
    if (!td_pt_has_bits(pt))
        pt->bits = 0;
    td_return_stack_tidy(&pt->stack);
    return done;
}

const struct td_engine td_engine_pt = {sizeof(struct td_pt), td_pt_decode, td_pt_find_sync, NULL};
