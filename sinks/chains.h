/* A call stack as perf script prints it under a sample, or as the JSON member "callchain". */
#ifndef TD_CHAINS_H
#define TD_CHAINS_H

#include "sinks/layout.h"

void td_put_chain(const struct td_layout *layout, const struct td_capture *capture,
                  const struct td_call_stack *stack, struct td_buffer *out);

#endif
