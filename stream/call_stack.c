#include "stream/call_stack.h"

/* Gives `to` all of `from` but its frames. */
static void copy_header(struct td_call_stack *to, const struct td_call_stack *from)
{
    struct td_call_stack old = *to;
    *to = *from;
    to->kernel.links = old.kernel.links;
    to->user.links = old.user.links;
    to->kernel.links.count = to->user.links.count = 0;
}

void td_call_stack_clear(struct td_call_stack *stack)
{
    copy_header(stack, &(struct td_call_stack){0});
}

static bool copy_links(struct td_chain *to, const struct td_chain *from)
{
    size_t count = from->links.count;
    if (!td_reserve(&to->links, count))
        return false;
    if (count)
        memcpy(to->links.items, from->links.items, count * sizeof(struct td_chain_link));
    to->links.count = count;
    return true;
}

bool td_call_stack_copy(struct td_call_stack *to, const struct td_call_stack *from)
{
    copy_header(to, from);
    return copy_links(&to->kernel, &from->kernel) && copy_links(&to->user, &from->user);
}

static void cut(struct td_chain *chain, size_t depth)
{
    if (chain->links.count <= depth)
        return;
    chain->links.count = depth;
    chain->flags |= TD_CHAIN_TRUNCATED;
}

void td_call_stack_limit(struct td_call_stack *stack, const struct td_depth_limits *limits)
{
    size_t room = limits->all ?: SIZE_MAX;
    cut(&stack->kernel, td_min(room, limits->kernel ?: SIZE_MAX));
    room -= stack->kernel.links.count;
    cut(&stack->user, td_min(room, limits->user ?: SIZE_MAX));
}

void td_call_stack_deinit(struct td_call_stack *stack)
{
    free(stack->kernel.links.items);
    free(stack->user.links.items);
    *stack = (struct td_call_stack){0};
}

const char *td_call_stack_end_name(const struct td_call_stack *stack)
{
    static const char *const names[] = {"completed", "aborted", "unrecognized-frame"};
    if (stack->end != TRACEDEC_WALK_COMPLETED)
        return names[stack->end];
    return td_call_stack_truncated(stack) ? names[TRACEDEC_WALK_ABORTED]
           : stack->may_lack_root         ? "unknown"
                                          : names[stack->end];
}

const char *td_mask_origin_name(enum td_mask_origin origin)
{
    static const char *const names[] = {"none", "option", "sample", "core", "inferred"};
    return names[origin];
}
