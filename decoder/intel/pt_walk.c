/*
 * Follows x86 code as far as PT's packets prove it. A jump has no packet, so it is followed only
 * once a later packet shows that the flow went on.
 *
 * As in perf, a record has the time of the packet that decided it, and a jump that of the record
 * before it.
 */
#include "decoder/intel/pt.h"

#define NO_STOP UINT64_MAX /* not 0, where firmware has code and a null pointer leads */

static u64 here(const struct td_pt *pt)
{
    return pt->flow.run.end;
}

void td_pt_lose_place(struct td_pt *pt)
{
    pt->bits = 0;
    pt->stack.depth = 0;
    pt->following = TD_PT_TABLE_FOLLOWS;
}

static void mismatch(struct td_pt *pt, struct td_flow *flow, const char *detail, u64 address)
{
    td_flow_gap(flow, TRACEDEC_GAP_IMAGE_MISMATCH, detail, address);
    td_pt_lose_place(pt);
}

static void apply_mode(struct td_pt *pt)
{
    pt->mode = pt->next_mode;
    pt->flow.next_who.guest = pt->next_guest;
}

void td_pt_start(struct td_pt *pt, struct td_flow *flow, u64 address)
{
    td_flow_drop(flow);
    td_flow_time(flow, pt->clock.now);
    apply_mode(pt);
    const struct td_stretch *code = &td_flow_block(flow, address, pt->mode)->code;
    if (code->count || code->insn.type == TD_INSN_UNDEFINED) {
        td_flow_enter(flow, address, pt->mode);
    } else {
        td_flow_blocked(flow, address, code, pt->mode);
        td_pt_lose_place(pt);
    }
}

static bool holds(const struct td_block *block, u64 address)
{
    return address >= block->before.end && address < block->code.end + !td_block_is_whole(block);
}

/* Whether jumps lead from `address` round a loop without passing `stop`. */
static bool spins(struct td_pt *pt, struct td_flow *flow, u64 address, u64 stop)
{
    const struct td_view *view = td_flow_view(flow, address);
    for (struct td_laps laps = {0}; !td_comes_round(&laps, address);) {
        struct td_run run = {.start = address, .end = address, .mode = pt->mode};
        const struct td_block *block = td_table_block(flow->table, view, &run);
        address = block->code.insn.target;
        if (!td_block_jumps(block) || block->next[1] || holds(block, stop) || address == stop)
            return false;
    }
    return true;
}

void td_pt_note_spin(struct td_pt *pt, struct td_flow *flow)
{
    if (pt->flow.phase == TD_FLOW_RUNNING && spins(pt, flow, here(pt), NO_STOP))
        td_flow_spin(flow, here(pt));
}

/* The code from here up to a branch, or up to `stop` if that comes first. False after a gap. */
static bool fetch(struct td_pt *pt, struct td_flow *flow, u64 stop, struct td_stretch *code)
{
    td_flow_enter(flow, here(pt), pt->mode);
    const struct td_block *block = td_flow_block(flow, here(pt), pt->mode);
    bool stops = holds(block, stop);
    *code = stops ? td_scan(block->view, here(pt), stop, pt->mode) : block->code;
    bool followed = pt->following == TD_PT_FOLLOWER_FOLLOWS;
    if (code->insn.type > TD_INSN_PLAIN && !(followed && code->insn.type == TD_INSN_UNKNOWN)) {
        td_flow_blocked(flow, here(pt), code, pt->mode);
        td_pt_lose_place(pt);
        return false;
    }
    if (followed && !pt->follower->scan(pt, stop, code)) {
        mismatch(pt, flow, "libipt cannot follow the code", here(pt));
        return false;
    }
    if (stops && code->end != stop) {
        mismatch(pt, flow, "the trace stops inside an instruction", code->last);
        return false;
    }
    return true;
}

static void take(struct td_pt *pt, struct td_flow *flow, const struct td_stretch *code)
{
    td_flow_range(flow, code);
    td_flow_branch(flow, &code->insn);
    td_return_stack_push_if(&pt->stack, code->insn.pushes, code->end);
    td_return_stack_pop_if(&pt->stack, code->insn.pops);
}

/*
 * Follows jumps, and gives the code that ends in a decision, at `stop`, or, if the trace `ends`,
 * in a jump to `stop`, which is then 0 if unknown. None of that code has been given to the flow.
 * False after a gap.
 */
static bool walk(struct td_pt *pt, struct td_flow *flow, u64 stop, bool ends,
                 struct td_stretch *code)
{
    for (struct td_laps laps = {0}; fetch(pt, flow, ends && !stop ? NO_STOP : stop, code);) {
        const struct td_insn *insn = &code->insn;
        if (insn->type != TD_INSN_DIRECT || insn->conditional || (ends && insn->target == stop))
            return true;
        /* libipt can lead on through code that the table does not know. */
        if ((!laps.steps && insn->target != stop && spins(pt, flow, insn->target, stop)) ||
            td_comes_round(&laps, insn->target)) {
            mismatch(pt, flow, "the trace goes on, but the code loops without end", code->last);
            break;
        }
        take(pt, flow, code);
        td_flow_enter(flow, insn->target, pt->mode);
    }
    return false;
}

void td_pt_use_bit(struct td_pt *pt, struct td_flow *flow)
{
    struct td_stretch code;
    if (!walk(pt, flow, NO_STOP, false, &code))
        return;
    bool compressed = code.insn.pops && !flow->unit->pt.no_return_compression;
    if (code.insn.type == TD_INSN_INDIRECT && !compressed) {
        take(pt, flow, &code);
        return;
    }
    bool taken = pt->bits >> 63;
    pt->bits <<= 1;
    td_flow_time(flow, pt->clock.now);
    if (compressed && !taken) {
        mismatch(pt, flow, "a return was not taken", code.last);
    } else if (compressed && !pt->stack.depth) {
        td_flow_range(flow, &code);
        td_flow_no_return_address(flow);
        td_pt_lose_place(pt);
    } else if (taken) {
        u64 target = compressed ? td_return_stack_peek(&pt->stack) : code.insn.target;
        take(pt, flow, &code);
        td_flow_enter(flow, target, pt->mode);
    } else {
        td_flow_range(flow, &code);
    }
}

/* An asynchronous event's kind depends on where it leads. */
static void name_event(struct td_pt *pt, u64 target)
{
    u8 *kind = &pt->flow.branch.kind;
    if (*kind == TRACEDEC_KIND_HW_INT && !target)
        *kind = TRACEDEC_KIND_ASYNC;
    else if (*kind == TRACEDEC_KIND_HW_INT && pt->flow.who.guest && !pt->next_guest)
        *kind = TRACEDEC_KIND_VMEXIT;
}

void td_pt_tip(struct td_pt *pt, struct td_flow *flow, u64 target)
{
    struct td_stretch code;
    if (pt->flow.phase == TD_FLOW_RUNNING && walk(pt, flow, NO_STOP, false, &code)) {
        if (code.insn.type == TD_INSN_INDIRECT)
            take(pt, flow, &code);
        else
            mismatch(pt, flow, "the trace has an indirect branch at a conditional one", code.last);
    }
    if (pt->flow.phase == TD_FLOW_OFF) {
        td_pt_start(pt, flow, target);
        return;
    }
    td_flow_time(flow, pt->clock.now);
    name_event(pt, target);
    apply_mode(pt);
    td_flow_enter(flow, target, pt->mode);
}

void td_pt_disable(struct td_pt *pt, struct td_flow *flow, u64 target)
{
    struct td_stretch code;
    if (pt->flow.phase == TD_FLOW_RUNNING && walk(pt, flow, target, true, &code)) {
        const struct td_insn *insn = &code.insn;
        if (insn->type == TD_INSN_INDIRECT ||
            (insn->type == TD_INSN_DIRECT && insn->target == target))
            take(pt, flow, &code);
        else if (code.end == target) /* it ran over the edge of an address filter */
            td_flow_range(flow, &code);
        else
            mismatch(pt, flow, "the trace ends at a conditional branch", code.last);
    }
    td_flow_time(flow, pt->clock.now);
    name_event(pt, target);
    pt->flow.next_who.guest = pt->next_guest;
    td_flow_leave(flow, target);
    pt->bits = 0;
}

bool td_pt_reach(struct td_pt *pt, struct td_flow *flow, u64 address)
{
    struct td_stretch code;
    if (pt->flow.phase == TD_FLOW_BRANCHED)
        mismatch(pt, flow, "an indirect branch has no target", pt->flow.branch.from);
    if (pt->flow.phase != TD_FLOW_RUNNING || !walk(pt, flow, address, false, &code))
        return false;
    /* Erratum SKD022: a VM entry that ends the trace has a FUP with the address after it. */
    bool enters_guest = code.insn.kind == TRACEDEC_KIND_VMENTRY && code.end == address;
    if (code.insn.type != TD_INSN_PLAIN && !enters_guest) {
        mismatch(pt, flow, "the code does not lead to where the trace was", code.last);
        return false;
    }
    td_flow_range(flow, &code);
    return true;
}
