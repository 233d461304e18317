/*
 * --shard: which part of the merged stream is shown, and where each track is taken up for it.
 *
 * A *cut* is a moment of the merge: that at which one track is about to deliver its first batch
 * after some sync point. Both shards beside a cut see that moment alike, so nothing is lost or
 * doubled there. A shard takes up every track a little before its first cut. If one has not found
 * its feet by then, the run starts again, with that track from further back.
 */
#ifndef TD_SHARD_H
#define TD_SHARD_H

#include "pipeline/plan.h"
#include "sinks/sink.h"

struct td_shard_cut {
    size_t track; /* SIZE_MAX at the capture's start or end */
    u64 position;
    u32 chunk;
};

struct td_shard_track {
    size_t first_leg;
    size_t step;   /* how much further back to go next */
    u64 synced_at; /* the position of its latest sync point */
    unsigned syncs;
    bool is_settled;
};

enum td_shard_phase {
    TD_SHARD_INSIDE, /* also without the option */
    TD_SHARD_BEFORE,
    TD_SHARD_AFTER,
    TD_SHARD_TOO_LATE, /* some track was taken up too late */
};

/* A zeroed shard is the whole capture. */
struct td_shard {
    enum td_shard_phase phase;
    struct td_shard_cut cuts[2];
    struct td_shard_track *tracks;
    size_t track_count;
};

td_error *td_shard_init(struct td_shard *shard, const struct td_plan *plan,
                        const struct td_capture *capture, const struct td_sink_type *sink);
void td_shard_deinit(struct td_shard *shard);

/* Call it after each run. False if that needs no repeat. */
bool td_shard_rewind(struct td_shard *shard);
void td_shard_synced(struct td_shard *shard, size_t track, u64 position);
/* Sets the phase for a track's next batch, or for its end if that is NULL. */
void td_shard_step(struct td_shard *shard, size_t track, const struct td_batch *batch);

#endif
