/* Which edges count as coverage. */
#ifndef TD_EDGE_MAPS_H
#define TD_EDGE_MAPS_H

#include "sinks/sink.h"

/* A call, return or jump that stays in the trace. */
static inline bool td_edge_is_branch(const struct td_edge *edge)
{
    return edge->kind <= TRACEDEC_KIND_JMP && !(edge->flags & TD_EDGE_ENDS_TRACE);
}

/* Whether it is one that --kernel-only and --cut-off leave for a fuzzer's map. */
static inline bool td_edge_is_mapped(const struct td_sink *sink, const struct td_edge *edge)
{
    const struct td_filters *filters = &sink->options->filters;
    u64 kernel = sink->capture->machine.kernel_start;
    u64 higher = td_max(edge->from, edge->to);
    return td_edge_is_branch(edge) && (!filters->cut_off || higher < filters->cut_off) &&
           (filters->kernel_only ? td_min(edge->from, edge->to) >= kernel : higher < kernel);
}

/* A sink that sets a bit for each edge, and counts those that it was the first to set. */
struct td_sink *td_sink_create_bitmap(const struct td_sink_options *options, void *bitmap,
                                      size_t size, u64 *new_edges);

#endif
