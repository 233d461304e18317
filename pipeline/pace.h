/*
 * Estimates when each run began and ended. Timestamps are rarer than branches, so the time from one
 * to the CPU's next is shared out by instructions. Each run gets at least a nanosecond if there are
 * enough, so that a time names one branch; it gets just that if the trace stops before the next
 * timestamp. Runs end after their own timestamp and before the next, so that --time can tell an
 * estimate from a timestamp.
 */
#ifndef TD_PACE_H
#define TD_PACE_H

#include "pipeline/lane.h"

/* Zeroed at the start of a lane. */
struct td_pace {
    u64 time;     /* the latest timestamp; it never goes back */
    bool is_open; /* the run before it goes on */
};

/*
 * Gives a part's batches their estimates. It takes further parts from the lane, and links them to
 * this one, until it sees the next timestamp.
 */
td_error *td_pace(struct td_lane *lane, struct td_part *part, struct td_pace *pace);

#endif
