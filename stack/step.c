/* What each kind of branch does to a stack. */
#include "stack/parked.h"

enum {
    /* A system call that is restarted, or an instruction that is emulated, moves the return. */
    RETURN_SLACK = 8,
    THUNK_SIZE = 32,
    MAX_FUNCTION_SIZE = 16 << 10, /* assumed where there are no symbols */
};

/* The M profile's return address for an exception that is chained to the one before. */
static const u64 tail_chain = 0xfffffffe;

static bool in_kernel(const struct td_stack *stack, u64 address)
{
    return address >= stack->all->capture->machine.kernel_start;
}

static struct td_frame *top(struct td_stack *stack)
{
    return stack->frames.count ? td_last(&stack->frames) : NULL;
}

static void cut(struct td_stack *stack, size_t depth)
{
    stack->frames.count = depth;
    stack->kept = td_min(stack->kept, depth);
}

static void retype_top(struct td_stack *stack, enum td_frame_type type)
{
    top(stack)->type = (u8)type;
    stack->kept = td_min(stack->kept, stack->frames.count - 1);
}

static void begin_anew(struct td_stack *stack)
{
    cut(stack, 0);
    stack->truncated = false;
    stack->changes = TD_STACK_REPLACED;
}

static void push(struct td_stack *stack, struct td_frame frame)
{
    td_frames *frames = &stack->frames;
    if (frames->count == TD_MAX_DEPTH) {
        memmove(frames->items, frames->items + TD_MAX_DEPTH / 2, TD_MAX_DEPTH / 2 * sizeof(frame));
        begin_anew(stack);
        frames->count = TD_MAX_DEPTH / 2;
        stack->truncated = true;
    }
    stack->failed |= !td_push(frames, frame);
}

static void push_edge(struct td_stack *stack, const struct td_edge *edge, enum td_frame_type type)
{
    push(stack, (struct td_frame){edge->from, edge->from + edge->size, edge->to, edge->from_view,
                                  edge->cause, (u8)type, edge->kind});
}

/* Under an operating system, no jump or return leaves the handler of an exception. */
static size_t floor_of(const struct td_stack *stack)
{
    size_t floor = stack->all->capture->is_bare ? 0 : stack->frames.count;
    while (floor && stack->frames.items[floor - 1].type != TD_FRAME_EXCEPTION)
        floor--;
    return floor;
}

static bool resumes_at(const struct td_frame *frame, u64 address)
{
    if (td_frame_is_exception(frame))
        return address - frame->return_address + RETURN_SLACK <= (u64)2 * RETURN_SLACK;
    return frame->kind == TRACEDEC_KIND_CALL && address == frame->return_address;
}

/* Unwinds through the innermost frame that returns to `address`. */
static bool unwind_to_address(struct td_stack *stack, size_t floor, u64 address, bool parks)
{
    for (size_t i = stack->frames.count; i-- > floor;) {
        if (!resumes_at(&stack->frames.items[i], address))
            continue;
        if (parks && i + 1 < stack->frames.count) /* they may be a coroutine's, begun by a jump */
            td_park(stack, i + 1);
        cut(stack, i);
        return true;
    }
    return false;
}

/* A function that passes a C++ exception on is not where that lands, even in a recursion. */
static bool rethrows(const struct td_frame *frame)
{
    const char *name = td_view_place(frame->view, frame->callee).symbol;
    return name && strncmp(name, "_Unwind_Resume", 14) == 0 && (!name[14] || name[14] == '@');
}

/* Unwinds to the innermost activation of a function, as longjmp and a throw do. */
static bool unwind_to_function(struct td_stack *stack, size_t floor, u64 id)
{
    for (size_t i = stack->frames.count; id && i-- > floor;) {
        const struct td_frame *frame = &stack->frames.items[i];
        if (td_stacks_function(stack->all, frame->view, frame->site).id == id && !rethrows(frame)) {
            cut(stack, i);
            return true;
        }
    }
    return false;
}

/* Without symbols, a function is known by the address at which it was called. */
static bool unwind_to_nearest_entry(struct td_stack *stack, size_t floor, u64 address)
{
    u64 nearest = MAX_FUNCTION_SIZE;
    size_t depth = 0;
    for (size_t i = stack->frames.count; i-- > floor;) {
        if (address - stack->frames.items[i].callee < nearest) {
            nearest = address - stack->frames.items[i].callee;
            depth = i + 1;
        }
    }
    if (!depth || depth == stack->frames.count)
        return false;
    cut(stack, depth);
    return true;
}

/* A retpoline calls a few bytes ahead, changes the return address there, and returns. */
static bool is_retpoline(const struct td_frame *frame, const struct td_edge *edge)
{
    return frame && frame->type == TD_FRAME_CALL && frame->callee == edge->start &&
           edge->from - frame->site <= THUNK_SIZE && edge->instructions <= 3 &&
           edge->isa >= TD_ISA_X86_64;
}

static void on_return(struct td_stack *stack, const struct td_edge *edge)
{
    size_t floor = floor_of(stack);
    const struct td_frame *last = top(stack);
    bool in_thunk = is_retpoline(last, edge);
    if (unwind_to_address(stack, floor, edge->to, !in_thunk))
        return;
    if (in_thunk) {
        cut(stack, stack->frames.count - 1);
        return;
    }
    bool switches = !floor && !in_kernel(stack, edge->from);
    if (switches && td_resume_parked(stack, edge->to, false))
        return;
    struct td_function function = td_stacks_function(stack->all, edge->to_view, edge->to);
    if (!last && !function.is_entry) {
        stack->changes |= TD_STACK_FOUND_CALLER;
        return;
    }
    /* What came in with no call, like a signal handler, returns to a caller that has no frame. */
    if (last && last->type != TD_FRAME_CALL && last->type != TD_FRAME_GAP)
        return;
    if (function.id ? !function.is_entry && unwind_to_function(stack, floor, function.id)
                    : unwind_to_nearest_entry(stack, floor, edge->to))
        return;
    if (last && last->type == TD_FRAME_GAP)
        return;
    if (switches) {
        td_park(stack, 0);
        begin_anew(stack);
    } else if (last) {
        cut(stack, stack->frames.count - 1);
    }
}

/* Most are a switch or a tail call. One into the middle of another function is a longjmp. */
static void on_indirect_jump(struct td_stack *stack, const struct td_edge *edge)
{
    struct td_function function = td_stacks_function(stack->all, edge->to_view, edge->to);
    if (function.is_entry ||
        (function.id &&
         function.id == td_stacks_function(stack->all, edge->from_view, edge->from).id))
        return;
    size_t floor = floor_of(stack);
    if (!function.id) /* only a jump that stands for a return can be told then */
        floor = td_max(floor, stack->frames.count - td_min(stack->frames.count, 1));
    if (!unwind_to_address(stack, floor, edge->to, true) &&
        !td_resume_parked(stack, edge->to, false))
        unwind_to_function(stack, floor, function.id);
}

/* After an exec, the frames are another program's. */
static bool has_new_program(const struct td_stack *stack, const struct td_view *view, u64 address)
{
    const struct td_frame *frame = stack->frames.items;
    return stack->frames.count && !stack->all->capture->is_bare && !in_kernel(stack, address) &&
           !in_kernel(stack, frame->site) && view && frame->view &&
           frame->view->space != view->space;
}

/* The exception's frame is on top, and the return goes somewhere else. */
static void on_diverted_return(struct td_stack *stack, const struct td_edge *edge)
{
    struct td_function function = td_stacks_function(stack->all, edge->to_view, edge->to);
    size_t below = stack->frames.count - 1;
    bool bare = stack->all->capture->is_bare;
    if (bare && td_resume_parked(stack, edge->to, true))
        return;
    if (!function.is_entry && unwind_to_address(stack, below, edge->to, false))
        return;
    if (bare) {
        if (!function.is_entry && unwind_to_function(stack, below, function.id))
            return;
        td_park(stack, 0); /* a task that has not run yet */
        begin_anew(stack);
    } else if (in_kernel(stack, edge->to) || in_kernel(stack, top(stack)->site)) {
        cut(stack, below); /* a fix-up */
    } else {
        retype_top(stack, TD_FRAME_SIGNAL);
        /* sigreturn goes back to where the signal came. */
        for (size_t i = below; i--;) {
            if (td_frame_is_exception(&stack->frames.items[i]) &&
                resumes_at(&stack->frames.items[i], edge->to)) {
                cut(stack, i);
                break;
            }
        }
    }
}

static void on_exception_return(struct td_stack *stack, const struct td_edge *edge)
{
    size_t depth = stack->frames.count;
    while (depth && stack->frames.items[depth - 1].type != TD_FRAME_EXCEPTION)
        depth--;
    if (has_new_program(stack, edge->to_view, edge->to)) {
        td_forget_parked(stack);
        begin_anew(stack);
    } else if (depth) {
        cut(stack, depth);
        if (edge->to == top(stack)->return_address)
            cut(stack, depth - 1);
        else if (edge->to != tail_chain)
            on_diverted_return(stack, edge);
    } else if (!td_resume_parked(stack, edge->to, true) &&
               !unwind_to_address(stack, 0, edge->to, false)) {
        /* The exception came before the trace began, so all frames were its handler's. */
        bool from_start = !td_stack_inferred(stack);
        cut(stack, 0);
        stack->changes |= from_start ? TD_STACK_FOUND_CALLER : TD_STACK_REPLACED;
    }
}

static void on_exception(struct td_stack *stack, const struct td_edge *edge)
{
    struct td_frame *last = top(stack);
    if (edge->from == tail_chain && last && last->type == TD_FRAME_EXCEPTION) {
        last->cause = edge->cause;
        last->kind = edge->kind;
        last->callee = edge->to;
        retype_top(stack, TD_FRAME_EXCEPTION);
    } else {
        push_edge(stack, edge, TD_FRAME_EXCEPTION);
    }
}

/* A call or exception gets its frame now. What a jump or return did shows when the trace is back.
 */
static void leave(struct td_stack *stack, const struct td_edge *edge)
{
    bool pushes = edge->kind == TRACEDEC_KIND_CALL || (edge->flags & TD_EDGE_EXCEPTION);
    if (pushes)
        push_edge(stack, edge, TD_FRAME_UNTRACED);
    stack->pc = pushes ? edge->to : edge->from;
    stack->view = pushes ? edge->to_view : edge->from_view;
    stack->left_by = pushes ? TRACEDEC_KIND_CALL : edge->kind;
    stack->is_outside = true;
}

/* User code runs, so whatever the kernel had on the stack is over. */
static void leave_kernel(struct td_stack *stack)
{
    size_t depth = 0;
    while (depth < stack->frames.count && !in_kernel(stack, stack->frames.items[depth].site))
        depth++;
    cut(stack, depth);
    if (depth && top(stack)->type == TD_FRAME_EXCEPTION)
        retype_top(stack, TD_FRAME_UNTRACED);
}

static void come_back(struct td_stack *stack, const struct td_view *view, u64 address)
{
    u8 left_by = stack->left_by;
    bool lost = stack->lost;
    stack->is_outside = stack->lost = false;
    if (left_by == TRACEDEC_KIND_IRET || left_by == TRACEDEC_KIND_SYSRET) {
        size_t floor = floor_of(stack);
        cut(stack, floor);
        if (floor)
            retype_top(stack, TD_FRAME_UNTRACED);
    } else if (left_by == TRACEDEC_KIND_RETURN && top(stack) && top(stack)->type == TD_FRAME_CALL) {
        retype_top(stack, TD_FRAME_UNTRACED); /* its caller is where the thread was last */
    } else if (left_by != TRACEDEC_KIND_RETURN && left_by != TRACEDEC_KIND_CALL) {
        push(stack, (struct td_frame){stack->pc, 0, 0, stack->view, 0, TD_FRAME_UNTRACED,
                                      TRACEDEC_KIND_JMP});
    }
    bool bare = stack->all->capture->is_bare;
    if (!bare && !in_kernel(stack, address))
        leave_kernel(stack);
    if (has_new_program(stack, view, address)) {
        td_forget_parked(stack);
        begin_anew(stack);
    }

    struct td_function function = td_stacks_function(stack->all, view, address);
    const struct td_frame *last = top(stack);
    bool just_left = last && last->kind == TRACEDEC_KIND_JMP && last->site == address;
    if (just_left || (last && last->kind == TRACEDEC_KIND_JMP && !function.id &&
                      address - last->site < THUNK_SIZE))
        cut(stack, stack->frames.count - 1);
    else if (!(last && td_frame_is_exception(last) && last->return_address == address) &&
             function.is_entry && !lost)
        return; /* a callback, or a signal handler */
    else if (!unwind_to_address(stack, 0, address, false) &&
             !td_resume_parked(stack, address, false) &&
             !unwind_to_function(stack, 0, function.id) && lost && top(stack) &&
             top(stack)->type == TD_FRAME_UNTRACED)
        retype_top(stack, TD_FRAME_GAP);
}

static bool only_reads_pc(struct td_stack *stack, const struct td_edge *call)
{
    return call->to == call->from + call->size &&
           !td_stacks_function(stack->all, call->to_view, call->to).is_entry;
}

void td_stack_step_slowly(struct td_stack *stack, const struct td_edge *edge)
{
    bool starts = edge->kind == TRACEDEC_KIND_TRACE_START;
    if (starts && !stack->is_outside)
        stack->left_by = TRACEDEC_KIND_JMP;
    if (starts || stack->is_outside)
        come_back(stack, starts ? edge->to_view : edge->from_view, starts ? edge->to : edge->start);
    if ((edge->flags & TD_EDGE_ENDS_TRACE) || edge->kind == TRACEDEC_KIND_RUN) {
        leave(stack, edge);
        return;
    }
    if (edge->flags & TD_EDGE_EXCEPTION)
        on_exception(stack, edge);
    else if (edge->kind == TRACEDEC_KIND_CALL && !only_reads_pc(stack, edge))
        push_edge(stack, edge, TD_FRAME_CALL);
    else if (edge->kind == TRACEDEC_KIND_RETURN)
        on_return(stack, edge);
    else if (edge->kind == TRACEDEC_KIND_IRET || edge->kind == TRACEDEC_KIND_SYSRET)
        on_exception_return(stack, edge);
    else if ((edge->flags & TD_EDGE_INDIRECT) && edge->kind != TRACEDEC_KIND_CALL)
        on_indirect_jump(stack, edge);
    stack->pc = edge->to;
    stack->view = edge->to_view;
}
