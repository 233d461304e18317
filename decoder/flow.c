#include "decoder/flow.h"

static bool is_coresight(const struct td_flow *flow)
{
    return flow->unit->protocol >= TD_PROTOCOL_ETMV3;
}

/* Threads and address spaces. */

static bool has_clock(const struct td_flow *flow)
{
    return flow->unit->clock.valid && flow->state->ticks;
}

static u64 sideband_time(const struct td_flow *flow)
{
    return has_clock(flow) ? td_clock_time(&flow->unit->clock, flow->state->ticks)
                           : flow->chunk->stamp;
}

static i32 cpu_of(const struct td_flow *flow)
{
    return flow->chunk->flags & TD_CHUNK_FRAMED ? flow->unit->cpu : flow->chunk->cpu;
}

static const struct td_thread *thread_of(struct td_flow *flow, i32 tid)
{
    u64 time = sideband_time(flow);
    if (tid != flow->tid || time < flow->period.from || time >= flow->period.until) {
        flow->tid = tid;
        flow->period = (struct td_period){0, UINT64_MAX};
        flow->thread = td_machine_thread_at(flow->machine, tid, time, &flow->period);
    }
    return &flow->thread;
}

static const struct td_view *view_of(struct td_flow *flow, const struct td_who *who, u64 address)
{
    if (flow->unit->views)
        return flow->unit->views[4 * who->level + who->security];
    const struct td_thread *thread = thread_of(flow, who->tid);
    if (who->guest)
        return NULL;
    return address >= flow->machine->kernel_start ? thread->kernel : thread->user;
}

/* Asks the sideband who runs, where the trace does not say. No switch falls inside user code. */
static void settle(struct td_flow *flow, u64 address)
{
    struct td_flow_state *state = flow->state;
    struct td_who *who = &state->next_who;
    if (flow->unit->protocol < TD_PROTOCOL_ETMV4)
        who->level = address >= flow->machine->kernel_start;
    if (who->named)
        return;
    const struct td_chunk *chunk = flow->chunk;

    bool starting = state->phase == TD_FLOW_OFF || (state->who.level && !who->level);
    if ((chunk->flags & TD_CHUNK_OF_THREAD) ||
        (!has_clock(flow) && chunk->tid >= 0 && chunk->cpu == cpu_of(flow))) {
        who->tid = chunk->tid;
    } else if (starting || (state->time_moved && who->level && !flow->machine->switch_address)) {
        struct td_period period = {0, UINT64_MAX};
        i32 tid =
            td_machine_running(flow->machine, cpu_of(flow), sideband_time(flow), starting, &period);
        if (tid >= 0 || starting)
            who->tid = tid >= 0 ? tid : chunk->tid;
    }
    state->time_moved = false;
}

void td_flow_time(struct td_flow *flow, u64 ticks)
{
    struct td_flow_state *state = flow->state;
    if (ticks == state->ticks)
        return;
    if (is_coresight(flow) && state->phase == TD_FLOW_BRANCHED && !state->branch.ticks)
        state->branch.ticks = state->ticks;
    state->time_moved = !state->next_who.named;
    state->ticks = ticks;
    /* PT dates a record by the packet that decides it, and the time decides its thread. */
    if (!is_coresight(flow) && state->phase != TD_FLOW_OFF && state->who.level) {
        settle(flow, state->run.start);
        state->who.tid = state->next_who.tid;
    }
}

const struct td_view *td_flow_view(struct td_flow *flow, u64 address)
{
    settle(flow, address);
    return view_of(flow, &flow->state->next_who, address);
}

struct td_block *td_flow_block(struct td_flow *flow, u64 address, unsigned mode)
{
    struct td_run run = flow->state->run;
    if (flow->state->phase != TD_FLOW_RUNNING || run.end != address)
        run = (struct td_run){.start = address, .end = address};
    run.mode = mode;
    return td_table_block(flow->table, td_flow_view(flow, address), &run);
}

/* Output. */

/* A new batch, or the last one if it can take more ordinary branches. NULL if memory ran out. */
static struct td_batch *open_batch(struct td_flow *flow, enum td_batch_type type,
                                   const struct td_who *who)
{
    struct td_output *output = flow->output;
    const struct td_flow_state *state = flow->state;
    if (type == TD_BATCH_BRANCHES && output->batches.count) {
        struct td_batch *last = td_last(&output->batches);
        const struct td_context *context = &last->context;
        if (last->type == type && context->ticks == state->ticks && context->tid == who->tid &&
            context->level == who->level && context->security == who->security &&
            context->chunk == flow->chunk_index)
            return last;
    }
    if (!td_reserve(&output->batches, 1)) {
        output->failed = true;
        return NULL;
    }
    const struct td_thread *thread = thread_of(flow, who->tid);
    struct td_batch *batch = &output->batches.items[output->batches.count++];
    *batch = (struct td_batch){.type = type, .position = state->position};
    batch->context = (struct td_context){
        .ticks = state->ticks,
        .time = has_clock(flow) ? sideband_time(flow) : flow->chunk->time,
        .comm = thread->comm,
        .pid = thread->pid,
        .tid = who->tid,
        .cpu = cpu_of(flow),
        .chunk = flow->chunk_index,
        .level = who->level,
        .security = who->security,
    };
    return batch;
}

static struct td_batch *emit(struct td_flow *flow, enum td_batch_type type,
                             const struct td_edge *like)
{
    const struct td_edge *edge = td_table_edge(flow->table, like);
    struct td_batch *batch = edge ? open_batch(flow, type, &flow->state->who) : NULL;
    if (!batch || !td_push(&flow->output->records, edge)) {
        flow->output->failed = true;
        return NULL;
    }
    batch->count++;
    return batch;
}

void td_output_seal(struct td_output *output)
{
    const struct td_edge **records = output->records.items;
    td_each (batch, &output->batches) {
        batch->records = records;
        if (batch->count)
            records += batch->count;
    }
}

/* The edge that ends the run so far. */
static void run_edge(struct td_flow *flow, u8 kind, struct td_edge *edge)
{
    const struct td_run *run = &flow->state->run;
    *edge = (struct td_edge){
        .from_view = view_of(flow, &flow->state->who, run->start),
        .start = run->start,
        .from = run->count ? run->last : run->start,
        .instructions = run->count,
        .kind = kind,
        .flags = run->mode & TD_MODE_IN_TRANSACTION ? TD_EDGE_IN_TRANSACTION : 0,
        .isa = run->mode & TD_MODE_ISA,
        .size = run->count ? (u8)(run->end - run->last) : 0,
    };
}

static bool follows_svc(const struct td_view *view, u64 address, unsigned mode)
{
    unsigned size = (mode & TD_MODE_ISA) == TD_ISA_T32 ? 2 : 4;
    return td_insn_at(view, address - size, mode).is_svc;
}

/*
 * On Arm one instruction returns from every exception, and only the thread's open exceptions can
 * tell sysret from iret. The pipeline keeps those. This makes both records, the likelier first.
 */
static void emit_arm_return(struct td_flow *flow, struct td_edge *edge, unsigned mode)
{
    bool is_sysret = edge->to && follows_svc(edge->to_view, edge->to, mode);
    edge->kind = is_sysret ? TRACEDEC_KIND_SYSRET : TRACEDEC_KIND_IRET;
    struct td_batch *batch = emit(flow, TD_BATCH_RETURN, edge);
    edge->kind = is_sysret ? TRACEDEC_KIND_IRET : TRACEDEC_KIND_SYSRET;
    if (batch)
        batch->other_return = td_table_edge(flow->table, edge);
}

static void emit_branch(struct td_flow *flow, u64 to, unsigned mode, u8 flags)
{
    struct td_flow_state *state = flow->state;
    const struct td_view *to_view = to ? view_of(flow, &state->next_who, to) : NULL;
    u64 now = state->ticks;
    if (state->branch.ticks)
        state->ticks = state->branch.ticks;
    struct td_edge edge;
    run_edge(flow, state->branch.kind, &edge);
    edge.from = state->branch.from;
    edge.to = to;
    edge.to_view = to_view;
    edge.cause = state->branch.cause;
    edge.size = (u8)state->branch.size;
    edge.flags |= state->branch.flags | flags;
    if (edge.flags & TD_EDGE_EXCEPTION) {
        struct td_batch *batch = emit(flow, TD_BATCH_EXCEPTION, &edge);
        if (batch) {
            batch->exception.kind = edge.kind;
            batch->exception.cause = edge.cause;
        }
    } else if (edge.kind == TRACEDEC_KIND_IRET && is_coresight(flow)) {
        emit_arm_return(flow, &edge, mode);
    } else {
        emit(flow, TD_BATCH_BRANCHES, &edge);
    }
    state->ticks = now;
}

static void begin_run(struct td_flow_state *state, enum td_phase phase, u64 address, unsigned mode)
{
    state->phase = (u8)phase;
    state->run = (struct td_run){.start = address, .end = address, .mode = mode};
    memset(&state->branch, 0, sizeof(state->branch));
}

/* Ranges. */

static void end_gap(struct td_flow *flow)
{
    if (flow->state->in_gap)
        open_batch(flow, TD_BATCH_RESUME, &flow->state->next_who);
    flow->state->in_gap = false;
}

void td_flow_enter(struct td_flow *flow, u64 address, unsigned mode)
{
    struct td_flow_state *state = flow->state;
    bool direct = state->phase == TD_FLOW_BRANCHED && !(state->branch.flags & TD_EDGE_INDIRECT);
    if (direct && address != state->branch.to)
        td_flow_gap(flow, TRACEDEC_GAP_IMAGE_MISMATCH, "a branch did not reach its target",
                    state->branch.from);
    else if (state->phase == TD_FLOW_RUNNING && address != state->run.end)
        td_flow_gap(flow, TRACEDEC_GAP_IMAGE_MISMATCH, "the trace jumps where the code does not",
                    state->run.end);
    settle(flow, address);

    if (state->phase == TD_FLOW_BRANCHED) {
        emit_branch(flow, address, mode, 0);
        /* A switch record comes a little before or after the stacks really change. */
        if (address && address == flow->machine->switch_address)
            state->next_who.tid = td_machine_successor(flow->machine, cpu_of(flow),
                                                       sideband_time(flow), state->who.tid);
    } else if (state->phase == TD_FLOW_OFF) {
        end_gap(flow);
        state->who = state->next_who;
        struct td_edge start = {
            .to_view = view_of(flow, &state->who, address),
            .to = address,
            .kind = TRACEDEC_KIND_TRACE_START,
            .flags = mode & TD_MODE_IN_TRANSACTION ? TD_EDGE_IN_TRANSACTION : 0,
        };
        emit(flow, TD_BATCH_BRANCHES, &start);
    }
    if (state->phase != TD_FLOW_RUNNING)
        begin_run(state, TD_FLOW_RUNNING, address, mode);
    state->run.mode = mode;
    state->who = state->next_who;
}

void td_flow_attach(struct td_flow *flow, u64 address, unsigned mode, bool readable)
{
    struct td_flow_state *state = flow->state;
    settle(flow, address);
    if (readable)
        end_gap(flow);
    if (state->phase == TD_FLOW_OFF)
        begin_run(state, TD_FLOW_RUNNING, address, mode);
    state->who = state->next_who;
}

void td_flow_range(struct td_flow *flow, const struct td_stretch *code)
{
    struct td_run *run = &flow->state->run;
    if (!code->count)
        return;
    run->last = code->last;
    run->end = code->end;
    run->count += code->count;
}

void td_flow_branch(struct td_flow *flow, const struct td_insn *insn)
{
    struct td_flow_state *state = flow->state;
    state->phase = TD_FLOW_BRANCHED;
    state->branch.from = state->run.last;
    state->branch.kind = insn->kind;
    state->branch.size = insn->size;
    if (insn->type == TD_INSN_DIRECT)
        state->branch.to = insn->target;
    else
        state->branch.flags = TD_EDGE_INDIRECT;
    if (insn->kind == TRACEDEC_KIND_SYSCALL || insn->kind == TRACEDEC_KIND_INT)
        state->branch.flags |= TD_EDGE_EXCEPTION;
}

bool td_flow_run_until(struct td_flow *flow, u64 address, u64 until, unsigned mode)
{
    struct td_stretch code = td_scan(td_flow_view(flow, address), address, until, mode);
    if (code.insn.type > TD_INSN_PLAIN) {
        td_flow_blocked(flow, address, &code, mode);
        return false;
    }
    if (code.insn.type <= TD_INSN_INDIRECT || code.end != until) {
        td_flow_refuse(flow, address, "the code does not lead to where the trace was", code.last);
        return false;
    }
    td_flow_enter(flow, address, mode);
    td_flow_range(flow, &code);
    return true;
}

/* Exceptions. */

void td_flow_exception(struct td_flow *flow, u8 kind, u16 cause, u64 from, unsigned size)
{
    struct td_flow_state *state = flow->state;
    state->phase = TD_FLOW_BRANCHED;
    state->branch.from = from;
    state->branch.kind = kind;
    state->branch.cause = cause;
    state->branch.size = size;
    state->branch.flags = TD_EDGE_INDIRECT;
    if (kind != TRACEDEC_KIND_TX_ABORT && kind != TRACEDEC_KIND_UNKNOWN)
        state->branch.flags |= TD_EDGE_EXCEPTION;
}

void td_flow_unseen_exception(struct td_flow *flow, u8 kind, u16 cause)
{
    struct td_batch *batch = open_batch(flow, TD_BATCH_EXCEPTION, &flow->state->next_who);
    if (batch) {
        batch->exception.kind = kind;
        batch->exception.cause = cause;
    }
}

void td_flow_exception_return(struct td_flow *flow)
{
    struct td_flow_state *state = flow->state;
    if (state->phase == TD_FLOW_BRANCHED && state->branch.flags == TD_EDGE_INDIRECT)
        state->branch.kind = TRACEDEC_KIND_IRET;
}

void td_flow_event(struct td_flow *flow, u8 type, u64 payload, u64 address, u64 ticks)
{
    if (!(flow->machine->images.options->itrace.letters & td_event_letter(type)))
        return;
    struct td_flow_state *state = flow->state, before;
    memcpy(&before, state, sizeof(before));
    state->ticks = ticks;
    if (state->phase == TD_FLOW_OFF) {
        settle(flow, address);
        state->who = state->next_who;
    }
    const struct td_view *view = address ? view_of(flow, &state->who, address) : NULL;
    struct td_batch *batch = open_batch(flow, TD_BATCH_EVENT, &state->who);
    if (batch)
        batch->event = (struct td_event){payload, address, view, type};
    memcpy(state, &before, sizeof(before));
}

/* Discontinuities. */

static void stop(struct td_flow_state *state)
{
    begin_run(state, TD_FLOW_OFF, 0, 0);
    state->who = (struct td_who){0};
}

void td_flow_leave(struct td_flow *flow, u64 to)
{
    struct td_flow_state *state = flow->state;
    if (state->phase == TD_FLOW_BRANCHED) {
        emit_branch(flow, to, state->run.mode, TD_EDGE_ENDS_TRACE);
    } else if (state->phase == TD_FLOW_RUNNING) {
        struct td_edge edge;
        run_edge(flow, TRACEDEC_KIND_TRACE_END, &edge);
        edge.flags |= TD_EDGE_ENDS_TRACE;
        edge.to = to;
        edge.to_view = to ? view_of(flow, &state->next_who, to) : NULL;
        emit(flow, TD_BATCH_BRANCHES, &edge);
    }
    stop(state);
}

void td_flow_drop(struct td_flow *flow)
{
    if (flow->state->run.count) {
        struct td_edge edge;
        run_edge(flow, TRACEDEC_KIND_RUN, &edge);
        emit(flow, TD_BATCH_RUN, &edge);
    }
    stop(flow->state);
}

static void emit_gap(struct td_flow *flow, enum td_batch_type type, struct td_gap gap)
{
    const struct td_flow_state *state = flow->state;

    struct td_batch *batch = open_batch(flow, type, &state->next_who);
    gap.offset = state->position - td_min(flow->chunk_position, state->position);
    if (batch)
        batch->gap = gap;
}

/* A gap lasts until the flow is entered again, or until another cause takes over. */
static void begin_gap(struct td_flow *flow, struct td_gap gap)
{
    struct td_flow_state *state = flow->state;
    if (is_coresight(flow))
        td_flow_leave(flow, 0);
    else
        td_flow_drop(flow);
    bool same = gap.reason == state->gap_reason && gap.image == state->gap_image;
    if (state->in_gap && (same || gap.reason == TRACEDEC_GAP_NO_SYNC))
        return;
    state->in_gap = true;
    state->gap_reason = gap.reason;
    state->gap_image = gap.image;
    emit_gap(flow, TD_BATCH_GAP, gap);
}

static struct td_image *image_at(struct td_flow *flow, u64 address)
{
    u64 position;
    return td_view_image(view_of(flow, &flow->state->next_who, address), address, &position);
}

void td_flow_gap(struct td_flow *flow, u8 reason, const char *detail, u64 address)
{
    struct td_gap gap = {.reason = reason, .detail = detail, .address = address};
    if (address && reason != TRACEDEC_GAP_OVERFLOW)
        gap.image = image_at(flow, address);
    begin_gap(flow, gap);
}

/* An indirect branch into code that will not be followed still has the target that it was given. */
static void leave_for(struct td_flow *flow, u64 address)
{
    const struct td_flow_state *state = flow->state;
    if (state->phase == TD_FLOW_BRANCHED && (state->branch.flags & TD_EDGE_INDIRECT))
        td_flow_leave(flow, address);
}

void td_flow_refuse(struct td_flow *flow, u64 address, const char *detail, u64 culprit)
{
    leave_for(flow, address);
    td_flow_gap(flow, TRACEDEC_GAP_IMAGE_MISMATCH, detail, culprit);
}

void td_flow_blocked(struct td_flow *flow, u64 address, const struct td_stretch *code,
                     unsigned mode)
{
    const struct td_flow_state *state = flow->state;
    u8 type = code->insn.type;
    if (type == TD_INSN_ZEROS || type == TD_INSN_UNDEFINED) {
        td_flow_refuse(flow, address,
                       type == TD_INSN_ZEROS ? "the trace runs through zeros"
                                             : "an undefined instruction completed",
                       code->end);
        return;
    }
    if (code->count) {
        td_flow_enter(flow, address, mode);
        td_flow_range(flow, code);
    } else {
        leave_for(flow, address);
    }
    if (type == TD_INSN_UNKNOWN)
        td_flow_gap(flow, TRACEDEC_GAP_UNSUPPORTED,
                    "an instruction that the disassembler does not know", code->end);
    else if (state->next_who.guest)
        td_flow_gap(flow, TRACEDEC_GAP_UNSUPPORTED, "code of a virtual machine", code->end);
    else
        td_flow_gap(flow, TRACEDEC_GAP_NO_IMAGE, NULL, code->end);
}

void td_flow_no_return_address(struct td_flow *flow)
{
    struct td_flow_state *state = flow->state;
    u64 address = state->run.count ? state->run.last : state->run.end;
    if (!state->gap_reason) {
        td_flow_gap(flow, TRACEDEC_GAP_IMAGE_MISMATCH, "an indirect branch has no target", address);
        return;
    }
    /* The call was lost in an earlier gap, so this one has the same cause. */
    struct td_gap gap = {state->gap_reason, NULL, state->gap_image, address, 0};
    begin_gap(flow, gap);
}

void td_flow_spin(struct td_flow *flow, u64 address)
{
    emit_gap(flow, TD_BATCH_SPIN,
             (struct td_gap){.image = image_at(flow, address), .address = address});
}

void td_flow_synced(struct td_flow *flow)
{
    if (!flow->state->in_gap) {
        flow->state->gap_reason = 0;
        flow->state->gap_image = NULL;
    }
}

void td_flow_finish(struct td_flow *flow)
{
    if (is_coresight(flow) && !(flow->chunk->flags & TD_CHUNK_CUT))
        td_flow_leave(flow, 0);
    else
        td_flow_drop(flow);
    end_gap(flow);
}

/* Hot loops. */

struct td_room td_flow_lend(struct td_flow *flow)
{
    struct td_output *output = flow->output;
    if (!open_batch(flow, TD_BATCH_BRANCHES, &flow->state->who) ||
        !td_reserve(&output->records, (size_t)2 * TD_ROOM_SLACK)) {
        output->failed = true;
        return (struct td_room){0};
    }
    size_t limit = td_min(output->records.capacity - TD_ROOM_SLACK, output->limit);
    return (struct td_room){output->records.items + output->records.count,
                            output->records.items + limit};
}

void td_flow_take_back(struct td_flow *flow, const struct td_edge **next,
                       const struct td_block *block, bool waits)
{
    struct td_output *output = flow->output;
    struct td_flow_state *state = flow->state;
    size_t added = (size_t)(next - output->records.items) - output->records.count;
    state->run = block->before;
    if (waits && added && !block->before.count) {
        const struct td_edge *edge = output->records.items[output->records.count + --added];
        state->phase = TD_FLOW_BRANCHED;
        state->run =
            (struct td_run){edge->start, edge->from, edge->from + edge->size, edge->instructions,
                            (block->before.mode & ~(unsigned)TD_MODE_ISA) | edge->isa};
        state->branch.from = edge->from;
        state->branch.to = edge->flags & TD_EDGE_INDIRECT ? 0 : edge->to;
        state->branch.kind = edge->kind;
        state->branch.flags = edge->flags & TD_EDGE_INDIRECT;
        state->branch.size = edge->size;
    }
    output->records.count += added;
    td_last(&output->batches)->count += (u32)added;
    if (!td_last(&output->batches)->count)
        output->batches.count--;
}
