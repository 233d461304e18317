#include "stack/unwind/unwind.h"

struct td_unwinding {
    struct td_capture *capture;
};

struct td_unwinding *td_unwinding_create(struct td_capture *capture)
{
    struct td_unwinding *unwinding = calloc(1, sizeof(*unwinding));
    if (unwinding)
        unwinding->capture = capture;
    return unwinding;
}

void td_unwinding_destroy(struct td_unwinding *unwinding)
{
    free(unwinding);
}

td_error *td_unwind(struct td_unwinding *unwinding, struct td_sampled *sample,
                    const struct td_view *view)
{
    (void)unwinding, (void)view;
    if (sample->stack.user.links.count || !sample->registers.has_pc)
        return NULL;
    sample->stack.end = TRACEDEC_WALK_UNRECOGNIZED;
    return td_chain_add(&sample->stack.user, sample->registers.pc, TD_LINK_EXACT) ? NULL
                                                                                  : td_no_memory();
}

td_error *td_unwinding_note(struct td_unwinding *unwinding)
{
    (void)unwinding;
    return NULL;
}
