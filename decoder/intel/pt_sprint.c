/* The hot loop of the fast Intel PT engine. Its output is that of pt_walk.c. */
#include "decoder/intel/pt.h"

static inline bool is_tip(u8 header)
{
    return (header & 0x1f) == 0x0d;
}

static inline bool is_short_tnt(u8 header)
{
    return !(header & 1) && header > 2;
}

struct sprint {
    struct td_block *block;
    const struct td_edge **out;
    const u8 *at;
};

/* Makes sure of a TNT bit or a TIP, either of which proves that the flow goes on. */
TD_INLINE bool has_proof(const u8 **at, const u8 *end, u64 *bits)
{
    while (!(*bits << 1)) {
        const u8 *packet = *at;
        if (td_unlikely(packet >= end))
            return false;
        if (is_short_tnt(*packet)) {
            *bits = td_pt_tnt(*packet >> 1);
            *at += 1;
        } else if (is_tip(*packet)) {
            return *packet >> 5 && *packet >> 5 != 5 && *packet >> 5 != 7;
        } else if (!*packet) {
            *at += 1;
        } else if (td_load16(packet) == 0xa302 && td_load64(packet) >> 16) {
            *bits = td_pt_tnt(td_load64(packet) >> 16);
            *at += 8;
        } else {
            return false;
        }
    }
    return true;
}

static void run(struct sprint *sprint, struct td_pt *pt, struct td_table *table, const u8 *end,
                const struct td_edge **limit, bool compresses)
{
    struct td_block *block = sprint->block;
    const struct td_edge **out = sprint->out;
    const u8 *at = sprint->at;
    u64 bits = pt->bits;
    while (out < limit && has_proof(&at, end, &bits)) {
        const struct td_insn *insn = &block->code.insn;
        struct td_block *next;
        if (insn->type == TD_INSN_DIRECT) {
            bool taken = (bits >> 63) | !insn->conditional;
            if (td_unlikely(insn->conditional & !(bits << 1)))
                break;
            next = block->next[taken];
            if (td_unlikely(!next) && !(next = td_table_link(table, block, taken)))
                break;
            bits <<= insn->conditional;
            *out = block->edge;
            out += taken;
        } else {
            u64 target = td_return_stack_peek(&pt->stack);
            size_t size = 0;
            if (insn->pops && compresses && bits << 1) {
                if (td_unlikely(!(bits >> 63) || !pt->stack.depth))
                    break;
            } else if (at >= end || !is_tip(*at) ||
                       !(size = td_pt_read_ip(at, pt->history.last_ip, &target))) {
                break;
            }
            const struct td_link *link = td_table_follow(table, block, target);
            if (td_unlikely(!link))
                break;
            if (size)
                pt->history.last_ip = target;
            at += size;
            bits <<= !size;
            td_return_stack_pop_if(&pt->stack, insn->pops);
            *out++ = link->edge;
            next = link->to;
        }
        td_return_stack_push_if(&pt->stack, insn->pushes, block->code.end);
        block = next;
    }
    pt->bits = bits;
    *sprint = (struct sprint){block, out, at};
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
        while (pt->flow.position < span->end && is_short_tnt(*td_span_at(span, pt->flow.position)))
            pt->flow.position++;
    if (!is_steady(pt) || pt->flow.position >= span->end)
        return;
    const u8 *start = td_span_at(span, pt->flow.position);
    if (!td_pt_has_bits(pt) && !is_short_tnt(*start) && !is_tip(*start))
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
    struct sprint sprint = {block, room.next, start};
    run(&sprint, pt, flow->table, end, room.limit, !flow->unit->pt.no_return_compression);
    td_flow_take_back(flow, sprint.out, sprint.block, false);
    pt->flow.position += (u64)(sprint.at - start);
}
