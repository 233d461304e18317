/* Decodes one capture into a sink: the serial step that merges the lanes by time. */
#ifndef TD_RUN_H
#define TD_RUN_H

#include "sinks/sink.h"

struct td_run_setup {
    struct td_sink *sink;
    int fd;
    struct td_buffer *text; /* what a sink that consumes has written and is not yet out */
    struct td_report *report;
    tracedec_progress_fn *progress;
    void *progress_arg;
};

td_error *td_run(struct td_capture *capture, const struct td_run_setup *setup);

#endif
