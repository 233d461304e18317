/* Completes the call stack of a sample: strips signatures, and unwinds the user's stack. */
#ifndef TD_UNWIND_H
#define TD_UNWIND_H

#include "machine/capture.h"

/* What is kept from one sample of a capture to the next. For one thread at a time. */
struct td_unwinding;

/* NULL if memory ran out. */
struct td_unwinding *td_unwinding_create(struct td_capture *capture);
void td_unwinding_destroy(struct td_unwinding *unwinding);

/*
 * Fills in the user's frames from the registers and the memory, unless they were recorded, and sets
 * the stack's `end` and `mask`. `view` is the process's, or NULL. The caller sets the links' views.
 */
td_error *td_unwind(struct td_unwinding *unwinding, struct td_sampled *sample,
                    const struct td_view *view);
/* Adds to the capture a note for each distinct reason why stacks ended early, with its cure. */
td_error *td_unwinding_note(struct td_unwinding *unwinding);

#endif
