#include "pipeline/strands.h"

enum {
    ITEMS_PER_WORKER = 1 << 15,
    /* A batch and a part take at least as much memory as so many records. */
    BATCH_ITEMS = 16,
    PART_ITEMS = 512,
};

static void run(struct td_task *task, unsigned worker)
{
    struct td_strand_job *job = (struct td_strand_job *)task;
    struct td_strands *strands = job->strands;
    for (size_t i = 0; i < job->batches.count && !job->error; i++)
        job->error = strands->take(strands->arg, worker, &job->batches.items[i]);
    strands->finished++;
}

/* Waits for the round that is out, and sends off the one that was being filled. */
static td_error *turn(struct td_strands *strands)
{
    struct td_round *next = &strands->rounds[strands->filling];
    struct td_round *done = &strands->rounds[strands->filling ^= 1];
    td_error *error = NULL;
    td_pool_wait(strands->pool, &strands->finished, strands->submitted);
    for (size_t i = 0; i < TD_STRANDS; i++) {
        error = td_cause_or(error, done->jobs[i].error);
        done->jobs[i].error = NULL;
        done->jobs[i].batches.count = 0;
    }
    td_each (part, &done->parts)
        td_part_release(*part);
    done->parts.count = done->items = 0;
    for (struct td_strand_job *job = next->jobs; job < next->jobs + TD_STRANDS && !error; job++) {
        if (!job->batches.count)
            continue;
        job->task.run = run;
        job->strands = strands;
        strands->submitted++;
        td_pool_submit(strands->pool, &job->task, true);
    }
    return error;
}

td_error *td_strands_add(struct td_strands *strands, struct td_window *window)
{
    struct td_round *round = &strands->rounds[strands->filling];
    td_error *error = td_reserve(&round->parts, window->parts.count) ? NULL : td_no_memory();
    round->items += window->parts.count * PART_ITEMS;
    for (; !error && window->parts.count; window->parts.count--)
        round->parts.items[round->parts.count++] = *td_last(&window->parts);
    td_each (batch, &window->batches) {
        round->items += batch->count + BATCH_ITEMS;
        if (!error && strands->pool->size == 1)
            error = strands->take(strands->arg, 0, batch);
        else if (!error && !td_push(&round->jobs[batch->strand].batches, *batch))
            error = td_no_memory();
    }
    td_window_clear(window);
    bool is_full =
        round->items >= (size_t)ITEMS_PER_WORKER * td_min(strands->pool->size, TD_STRANDS);
    return error
               ?: strands->pool->size == 1 ? td_strands_flush(strands)
              : is_full                    ? turn(strands)
                                           : NULL;
}

td_error *td_strands_flush(struct td_strands *strands)
{
    td_error *error = turn(strands);
    return td_cause_or(error, turn(strands));
}

void td_strands_deinit(struct td_strands *strands)
{
    for (struct td_round *round = strands->rounds; round < strands->rounds + 2; round++) {
        for (size_t i = 0; i < TD_STRANDS; i++)
            free(round->jobs[i].batches.items);
        free(round->parts.items);
    }
}
