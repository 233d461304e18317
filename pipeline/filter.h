/* Marks the records that the user's filters hide. Gaps are reported whatever the filters. */
#ifndef TD_FILTER_H
#define TD_FILTER_H

#include "base/stream.h"
#include "image/capture.h"

struct td_filter {
    const struct td_filters *lists;
    struct td_range times; /* of the capture */
    bool active;
};

td_error *td_filter_init(struct td_filter *filter, const struct td_capture *capture);

bool td_filter_shows_cpu(const struct td_filter *filter, i32 cpu);
/* Whether an edge's file or function is not wanted. Any thread may ask. */
bool td_filter_hides(const struct td_filter *filter, const struct td_edge *edge);
/* Takes from `rest` the records that are shown or hidden like its first. False without memory. */
bool td_filter_split(struct td_filter *filter, struct td_batch *rest, struct td_batch *first);

#endif
