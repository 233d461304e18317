/*
 * A table of a path while it is written. Like struct td_intern, it numbers byte strings from 1 in
 * the order in which they first come. But every thread has four, mostly with a dozen short entries,
 * so it starts small and keeps the entries joined, as the file has them. A zeroed one is empty.
 */
#ifndef TD_GOLDEN_TABLE_H
#define TD_GOLDEN_TABLE_H

#include "base/buffer.h"
#include "base/vector.h"

struct td_golden_table {
    TD_VECTOR(char) bytes;
    TD_VECTOR(u32) ends; /* of the entries */
    u32 *slots;          /* their numbers, by hash; twice as many as `ends` has room for */
    bool failed;
};

/* `size` is not 0. Returns 0 if memory ran out, and then `failed` is set. */
u32 td_golden_table_add(struct td_golden_table *table, const void *bytes, size_t size);
/* Writes the count, and then the entries. */
void td_put_golden_table(struct td_buffer *out, const struct td_golden_table *table);
void td_golden_table_deinit(struct td_golden_table *table);

#endif
