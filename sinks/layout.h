/* The fields of a line of perf script, as text or as the members of a JSON object. */
#ifndef TD_LAYOUT_H
#define TD_LAYOUT_H

#include "base/stream.h"
#include "image/capture.h"

struct td_layout {
    u32 fields; /* enum td_field */
    bool ns;
    bool json;
    char event[32];
    unsigned event_width;
};

/* The fields that perf shows for the capture, and `extra`, as changed by -F. */
struct td_layout td_layout(const struct td_capture *capture, const char *event, u32 extra);

/*
 * In JSON each member is followed by a comma: td_layout_start() opens the object, and
 * td_layout_end() closes it in place of the last comma.
 */

/* From the thread's name to the event's. */
void td_layout_start(const struct td_layout *layout, const struct td_context *context, u64 period,
                     struct td_buffer *out);
void td_layout_flags(const struct td_layout *layout, const struct td_edge *edge,
                     struct td_buffer *out);
/* An address with its symbol and file: the `ip` field, or with `is_target` the `addr` field. */
void td_layout_place(const struct td_layout *layout, const struct td_view *view, u64 address,
                     bool is_target, struct td_buffer *out);
/* The `srcline` field, which in text is a line of its own and so comes last. */
void td_layout_srcline(const struct td_layout *layout, const struct td_view *view, u64 address,
                       struct td_buffer *out);
void td_layout_end(const struct td_layout *layout, struct td_buffer *out);

#endif
