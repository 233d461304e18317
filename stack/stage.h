/*
 * The stack stage. It follows each thread's stack once, for the filters and the sink, which only
 * read it. They get the stream in *slices*: records that run in one function, on the same frames.
 * Only the last record of a slice can be a call, a return or the like. A sink that needs no more
 * than depths can have *long* slices, which is faster.
 *
 * Threads are dealt out to *strands*, which share nothing and so can run on different workers.
 */
#ifndef TD_STAGE_H
#define TD_STAGE_H

#include "stack/stack.h"
#include "stream/side.h"

/* It is fixed, so that no result can depend on the number of workers. */
#define TD_STRANDS 16
#define TD_LONG_SLICE 256

/* What a sink consumes. */
struct td_slice {
    struct td_batch batch;        /* its columns may have stamps for other records too */
    const struct td_stack *stack; /* the frames of its runs; NULL if nobody asked for stacks */
    u64 instructions;             /* in its records, with stacks or an index */
    u64 number;                   /* with an index: how many records came before it */
    u64 instruction;              /* and how many instructions */
    const u32 *depths; /* of a long slice, once it is stepped: the frames after each record */
    struct td_texts *texts;
};

struct td_stage {
    struct td_capture *capture;
    u32 *depths;        /* if set, slices go on past calls and returns, for TD_LONG_SLICE records */
    size_t thread_size; /* of each stack's `user` */
    void (*forget_thread)(void *user);     /* or NULL */
    struct td_stacks *strands[TD_STRANDS]; /* NULL until one has a thread */
    struct td_side plain;                  /* for each edge: whether its slice can go on after it */
};

/* Forgets all threads. */
void td_stage_clear(struct td_stage *stage);
void td_stage_destroy(struct td_stage *stage);
/* Adds a note to the capture if any thread's time had to be corrected. */
td_error *td_stage_note(const struct td_stage *stage);

/* The stack for a batch. NULL if memory ran out. */
struct td_stack *td_stage_begin(struct td_stage *stage, const struct td_batch *batch);

enum {
    TD_STAGE_TURNS = 1,
    TD_STAGE_STAYS,
};

u64 td_stage_judge(struct td_stage *stage, const struct td_edge *edge);

/* How many of the records, which are at least one, make a slice. Adds up their instructions. */
TD_INLINE u32 td_stage_measure(struct td_stage *stage, const struct td_edge *const *records,
                               u32 count, u64 *instructions)
{
    u64 sum = 0;
    u32 size = 0;
    if (stage->depths) {
        while (size < td_min(count, TD_LONG_SLICE))
            sum += records[size++]->instructions;
    }
    for (bool stays = !stage->depths; stays;) {
        const struct td_edge *edge = records[size++];
        sum += edge->instructions;
        stays = td_edge_is_jump(edge) && size < count &&
                (td_side_get(&stage->plain, edge) ?: td_stage_judge(stage, edge)) == TD_STAGE_STAYS;
    }
    *instructions = sum;
    return size;
}

/* Whether an edge is a jump that stays within one symbol, with its run. */
bool td_edge_stays(const struct td_edge *edge);

#endif
