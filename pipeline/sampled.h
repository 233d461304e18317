/* Feeds call stacks to a sink: a capture's samples, or stacks that are rebuilt from its trace. */
#ifndef TD_PIPELINE_SAMPLED_H
#define TD_PIPELINE_SAMPLED_H

#include "pipeline/run.h"

/* Whether a sink gets a capture's samples, and not its trace. */
bool td_uses_samples(const struct td_capture *capture, const struct td_sink_type *sink);

td_error *td_run_samples(struct td_capture *capture, const struct td_run_setup *setup);
td_error *td_run_rebuilt(struct td_capture *capture, const struct td_run_setup *setup);

#endif
