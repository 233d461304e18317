/*
 * Estimates when each run began and ended. Timestamps are rarer than branches, so the time from one
 * to the CPU's next is shared out by instructions. Each run gets at least a nanosecond if there are
 * enough, so that a time names one branch.
 */
#ifndef TD_PACE_H
#define TD_PACE_H

#include "pipeline/lane.h"

/*
 * Gives a part's batches their estimates. It takes further parts from the lane, and links them to
 * this one, until it sees the next timestamp. `*latest` is the end of the lane's run before.
 */
td_error *td_pace(struct td_lane *lane, struct td_part *part, u64 *latest);

#endif
