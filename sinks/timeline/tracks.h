/*
 * A timeline: tracks with nested slices and instants, written as they come. It knows nothing of
 * where they come from. tracks.c decides what is written, and track_formats.c how.
 */
#ifndef TD_TRACKS_H
#define TD_TRACKS_H

#include "sinks/common/labels.h"

struct td_timed_label {
    u64 time;
    td_label label;
};

struct td_timeline_track {
    u32 number; /* from 1 */
    i32 pid;
    i32 tid;  /* 0 if it is no thread's */
    u64 time; /* of its latest event. An earlier one is raised to this. */
    TD_VECTOR(struct td_timed_label) slices; /* the open ones, the outermost first */

    /* Private. */
    td_label name;
    size_t written; /* how many of the slices have lasted long enough, and are begun in the file */
    TD_VECTOR(struct td_timed_label)
    instants; /* those from `first_instant` on wait for a slice's fate */
    size_t first_instant;
};

/* Zero it, and set the first three members. If memory runs out, `out` is left failed. */
struct td_timeline {
    struct td_buffer *out;
    bool json;
    u64 min_duration;
    struct td_labels labels;

    /* Private. */
    TD_VECTOR(struct td_timeline_track *) tracks;
    struct td_map processes; /* as a set */
    TD_VECTOR(bool) interned;
    bool has_begun;
};

/* For a thread, or with a `tid` of 0 for anything else. NULL if memory ran out. */
struct td_timeline_track *td_timeline_add_track(struct td_timeline *timeline, i32 pid, i32 tid);
/* A track needs a name before its first event, and may get another later. */
void td_timeline_name(struct td_timeline *timeline, struct td_timeline_track *track,
                      const char *name);

void td_timeline_begin(struct td_timeline *timeline, struct td_timeline_track *track,
                       td_label label, u64 time);
/* Ends slices until `depth` of them are open. */
void td_timeline_end(struct td_timeline *timeline, struct td_timeline_track *track, size_t depth,
                     u64 time);
void td_timeline_instant(struct td_timeline *timeline, struct td_timeline_track *track,
                         td_label label, u64 time);

/* Completes the file, once every slice has ended. */
void td_timeline_finish(struct td_timeline *timeline);
void td_timeline_deinit(struct td_timeline *timeline);

/* For tracks.c. The values are those of Perfetto's TrackEvent.Type. */
enum td_track_phase {
    TD_PHASE_BEGIN = 1,
    TD_PHASE_END,
    TD_PHASE_INSTANT,
};

void td_put_track(struct td_timeline *timeline, const struct td_timeline_track *track,
                  bool names_process);
void td_put_track_event(struct td_timeline *timeline, const struct td_timeline_track *track,
                        enum td_track_phase phase, struct td_timed_label mark);

#endif
