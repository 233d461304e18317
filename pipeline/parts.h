/* Parts: decoded trace on its way to a sink, and the block tables that their records point into. */
#ifndef TD_PARTS_H
#define TD_PARTS_H

#include "decoder/flow.h"
#include "pipeline/pool.h"

struct td_part {
    struct td_output output;
    struct td_table *table;
    struct td_parts *home;
    atomic_uint references;
    struct td_part *next_free;
};

/* Set the first three members, initialise the lock, and zero the rest. */
struct td_parts {
    struct td_describer describer;
    const struct td_machine *machine;
    size_t table_budget; /* a worker whose table outgrows this starts a new one */
    pthread_mutex_t lock;
    struct td_part *free;
    struct td_table *tables[TD_MAX_WORKERS];
};

/* An empty part, which only that worker may decode into. NULL if memory ran out. */
struct td_part *td_part_create(struct td_parts *parts, unsigned worker, size_t limit);
void td_part_release(struct td_part *part);
/* Every part must have been released. */
void td_parts_deinit(struct td_parts *parts);

#endif
