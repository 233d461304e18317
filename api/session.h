/* What the parts of the public API share. */
#ifndef TD_SESSION_H
#define TD_SESSION_H

#include "api/options/options.h"
#include "sinks/report.h"

struct tracedec_session {
    struct td_options options;
    tracedec_progress_fn *progress;
    void *progress_arg;
    struct td_file *recording; /* stands in for the inputs */
    struct td_report report;
    enum tracedec_outcome outcome;
};

#endif
