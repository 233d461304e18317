/*
 * Finds where the flow left the trace, when the TIP.PGD has no address. That is so after a change
 * of privilege or of CR3 (Intel SDM, volume 3C, 33.4.2.5), and by erratum SKL014 also after a
 * direct branch out of the address filter.
 */
#include "decoder/intel/pt.h"

static const struct td_trouble unnamed_exit = {
    TRACEDEC_GAP_UNSUPPORTED,
    "the trace ends at a branch that it does not name, as it does at the edge of an address filter",
    "if it was recorded with one, give that with --address-filter"};

static bool is_in_range(const struct td_address_range *range, const struct td_view *view,
                        u64 address)
{
    if (range->file) {
        const struct td_image *image = td_view_image(view, address, &address);
        if (!image || strcmp(td_base_name(image->name), td_base_name(range->file)) != 0)
            return false;
    }
    return address >= range->first && address <= range->last;
}

static bool is_traced(const struct td_address_filter *filter, const struct td_view *view,
                      u64 address)
{
    bool has_filter = false;
    bool is_inside = false;
    for (size_t i = 0; i < filter->count; i++) {
        const struct td_address_range *range = &filter->ranges[i];
        bool holds = is_in_range(range, view, address);
        if (range->stops && holds)
            return false;
        has_filter |= !range->stops;
        is_inside |= holds;
    }
    return is_inside || !has_filter;
}

/* The end of the block's first write of CR3 that no PIP packet accounts for, or 0. */
static u64 after_silent_write(const struct td_block *block, unsigned *pips)
{
    for (u64 at = block->before.end; block->code.writes_cr3 && at < block->code.end;) {
        struct td_insn insn = td_insn_at(block->view, at, block->before.mode);
        at += td_max(insn.size, 1);
        if (insn.writes_cr3 && !(*pips)--)
            return at;
    }
    return 0;
}

struct td_pt_exit td_pt_find_exit(struct td_pt *pt, struct td_flow *flow)
{
    const struct td_pt_config *config = &flow->unit->pt;
    const struct td_address_filter *filter = &config->filter;
    bool may_have_filter = !config->is_described && !filter->count;
    struct td_pt_ahead ahead = td_pt_ahead_of(pt, flow);
    struct td_pt_packet next = td_pt_next_flow(&ahead);
    u64 restart = next.type == TD_PT_TIP_PGE ? next.payload : 0;
    unsigned pips = pt->pips;
    bool jumped = false;
    bool returns_to_a_call = false;
    u64 address = pt->flow.run.end;
    for (struct td_laps laps = {0}; !td_comes_round(&laps, address); jumped = true) {
        const struct td_block *block = td_pt_block_at(pt, flow, address);
        const struct td_insn *insn = &block->code.insn;
        u64 stop = config->is_described ? 0 : after_silent_write(block, &pips);
        if (stop)
            return (struct td_pt_exit){.stop = stop};
        if (insn->type == TD_INSN_DIRECT && is_traced(filter, block->view, block->code.last) &&
            !is_traced(filter, td_flow_peek_view(flow, address), insn->target))
            return (struct td_pt_exit){insn->target, insn->target};
        if (!td_block_jumps(block)) {
            bool is_plain_exit = insn->is_far ? !returns_to_a_call || restart == block->code.end
                                              : insn->type == TD_INSN_INDIRECT && !jumped;
            bool is_unreadable = !td_block_is_whole(block) && !returns_to_a_call;
            return (struct td_pt_exit){.trouble = !may_have_filter || is_plain_exit || is_unreadable
                                                      ? NULL
                                                      : &unnamed_exit};
        }
        returns_to_a_call |= insn->pushes && block->code.end == restart;
        address = insn->target;
    }
    return (struct td_pt_exit){.trouble = may_have_filter ? &unnamed_exit : NULL};
}
