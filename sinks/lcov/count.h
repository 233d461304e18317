/* Turns the counts of a file's instructions into those of its lines, functions and branches. */
#ifndef TD_LCOV_COUNT_H
#define TD_LCOV_COUNT_H

#include "image/graph.h"
#include "sinks/lcov/tally.h"
#include "sinks/lcov/tracefile.h"

/* Adds each routine of the graph's image that --symbols leaves. False if memory ran out. */
bool td_count_sources(const struct td_sink_options *options, struct td_graph *graph,
                      const struct td_tally *tally, struct td_tracefile *tracefile);

#endif
