/*
 * Gives every record a time. Timestamps are rarer than branches, so a thread's records are held
 * until its next one, and the time between the two is shared out by instructions.
 */
#ifndef TD_PACE_H
#define TD_PACE_H

#include "stack/stack.h"

/* The time from one timestamp to the next, and how much of it is spent. */
struct td_interval {
    u64 start;
    u64 length;
    u64 instructions;
    u64 done;
};

static inline u64 td_interval_now(const struct td_interval *span)
{
    if (span->done >= span->instructions)
        return span->start + span->length;
    double share = (double)span->done / (double)span->instructions;
    return span->start + td_min((u64)(share * (double)span->length), span->length);
}

/* Takes a batch, and adds the instructions of each record to `span->done` as it goes. */
typedef td_error *td_paced_fn(void *arg, const struct td_batch *batch, struct td_interval *span);

/* Zero it, and set the first two members. */
struct td_pacer {
    td_paced_fn *fn;
    void *arg;

    /* Private. */
    TD_VECTOR(struct td_held *) threads;
    struct td_map by_thread, by_cpu;
    struct td_arena arena;
    TD_VECTOR(const struct td_edge *) records;
};

static inline bool td_has_clock(const struct td_capture *capture)
{
    return capture->has_time && !capture->machine.coarse_time;
}

/* Each thread's batches come out in order, and so do each CPU's. */
td_error *td_pacer_add(struct td_pacer *pacer, const struct td_batch *batch);
/* Hands on all that is still held. */
td_error *td_pacer_flush(struct td_pacer *pacer);
void td_pacer_deinit(struct td_pacer *pacer);

#endif
