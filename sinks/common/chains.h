/* A call stack as perf script prints it under a sample, or as the JSON member "callchain". */
#ifndef TD_CHAINS_H
#define TD_CHAINS_H

#include "sinks/common/layout.h"

/* The text of the frames seen so far, for one layout and one capture. A zeroed one is empty. */
struct td_frame_texts {
    struct td_map by_address;
    struct td_arena arena;
};

void td_frame_texts_deinit(struct td_frame_texts *texts);

void td_put_chain(const struct td_layout *layout, const struct td_capture *capture,
                  struct td_frame_texts *texts, const struct td_call_stack *stack,
                  struct td_buffer *out);

#endif
