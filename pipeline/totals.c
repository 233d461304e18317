#include "pipeline/totals.h"

static td_error *keep_table(struct td_totals *totals, struct td_table *table, unsigned workers)
{
    td_each (kept, &totals->tables)
        if (*kept == table)
            return NULL;
    /* Some worker has begun a new table, so its old one must be let go. */
    td_error *error = totals->tables.count >= workers ? td_totals_flush(totals) : NULL;
    if (error || !td_reserve(&totals->tables, 1))
        return error ?: td_no_memory();
    totals->tables.items[totals->tables.count++] = td_table_retain(table);
    return NULL;
}

/* The list has room for all the records. */
TD_INLINE void add(struct td_totals *totals, const struct td_edge *const *records, size_t count,
                   u64 times)
{
    struct td_edge **counted = totals->counted.items + totals->counted.count;
    for (size_t i = 0; i < count; i++) {
        struct td_edge *edge = (struct td_edge *)records[i];
        if (td_unlikely(!edge->count))
            *counted++ = edge;
        edge->count += times;
    }
    totals->counted.count = (size_t)(counted - totals->counted.items);
}

td_error *td_totals_add(struct td_totals *totals, const struct td_batch *batch,
                        struct td_table *table, unsigned workers)
{
    td_error *error = keep_table(totals, table, workers);
    if (error || !td_reserve(&totals->counted, batch->count + 1))
        return error ?: td_no_memory();
    add(totals, batch->records, batch->count, 1);
    return NULL;
}

static void forget(struct td_totals *totals)
{
    td_each (edge, &totals->counted)
        (*edge)->count = 0;
    td_each (table, &totals->tables)
        td_table_release(*table);
    totals->counted.count = totals->tables.count = 0;
}

/* Moves the bundles' counts to their edges, which are added to the list. */
static bool open_bundles(struct td_totals *totals)
{
    for (size_t i = 0, count = totals->counted.count; i < count; i++) {
        const struct td_edge *bundle = totals->counted.items[i];
        if (bundle->kind != TD_KIND_BUNDLE)
            continue;
        if (!td_reserve(&totals->counted, bundle->text_size))
            return false;
        add(totals, td_bundle_edges(bundle), bundle->text_size, bundle->count);
    }
    return true;
}

td_error *td_totals_flush(struct td_totals *totals)
{
    td_error *error = open_bundles(totals) ? NULL : td_no_memory();
    td_each (edge, &totals->counted)
        if (!error && (*edge)->kind != TD_KIND_BUNDLE)
            error = totals->sink->type->put_total(totals->sink, *edge, (*edge)->count);
    forget(totals);
    return error;
}

void td_totals_deinit(struct td_totals *totals)
{
    forget(totals);
    free(totals->counted.items);
    free(totals->tables.items);
}
