#include "pipeline/parts.h"

struct td_part *td_part_create(struct td_parts *parts, unsigned worker, size_t limit)
{
    struct td_table **table = &parts->tables[worker];
    if (!*table || td_table_bytes(*table) > parts->table_budget) {
        td_table_release(*table);
        if (!(*table = td_table_create(parts->describer, parts->machine)))
            return NULL;
    }
    td_lock_briefly(&parts->lock);
    struct td_part *part = parts->free;
    if (part)
        parts->free = part->next_free;
    pthread_mutex_unlock(&parts->lock);
    if (!part && !(part = calloc(1, sizeof(*part))))
        return NULL;

    part->output.records.count = part->output.batches.count = 0;
    part->output.limit = limit;
    part->table = td_table_retain(*table);
    part->home = parts;
    part->references = 1;
    return part;
}

void td_part_release(struct td_part *part)
{
    if (!part || --part->references)
        return;
    td_table_release(part->table);
    td_lock_briefly(&part->home->lock);
    struct td_parts *parts = part->home;
    part->next_free = parts->free;
    parts->free = part;
    pthread_mutex_unlock(&parts->lock);
}

void td_parts_deinit(struct td_parts *parts)
{
    for (struct td_part *part = parts->free, *next; part; part = next) {
        next = part->next_free;
        free(part->output.records.items);
        free(part->output.batches.items);
        free(part);
    }
    for (size_t i = 0; i < td_count_of(parts->tables); i++)
        td_table_release(parts->tables[i]);
    pthread_mutex_destroy(&parts->lock);
}
