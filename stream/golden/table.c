#include "stream/golden/table.h"

#include "base/map.h"

static u32 start_of(const struct td_golden_table *table, size_t index)
{
    return index ? table->ends.items[index - 1] : 0;
}

/* The slot with the number of these bytes, or else the free one for it. */
static u32 *find(const struct td_golden_table *table, const void *bytes, size_t size)
{
    size_t mask = 2 * table->ends.capacity - 1; /* the capacity only doubles */
    for (size_t at = td_mix(0, td_hash_bytes(bytes, size)) >> 32;; at++) {
        u32 *slot = &table->slots[at & mask];
        if (!*slot)
            return slot;
        u32 start = start_of(table, *slot - 1);
        if (start_of(table, *slot) - start == size &&
            memcmp(table->bytes.items + start, bytes, size) == 0)
            return slot;
    }
}

static bool grow(struct td_golden_table *table)
{
    free(table->slots);
    table->slots =
        td_reserve(&table->ends, 1) ? calloc(2 * table->ends.capacity, sizeof(u32)) : NULL;
    for (u32 i = 0; table->slots && i < table->ends.count; i++) {
        u32 start = start_of(table, i);
        *find(table, table->bytes.items + start, table->ends.items[i] - start) = i + 1;
    }
    return table->slots;
}

u32 td_golden_table_add(struct td_golden_table *table, const void *bytes, size_t size)
{
    if (!table->failed && table->ends.count == table->ends.capacity)
        table->failed = !grow(table);
    if (table->failed)
        return 0;
    u32 *slot = find(table, bytes, size);
    if (*slot)
        return *slot;
    if (size > UINT32_MAX - table->bytes.count || !td_reserve(&table->bytes, size)) {
        table->failed = true;
        return 0;
    }
    memcpy(table->bytes.items + table->bytes.count, bytes, size);
    table->bytes.count += size;
    table->ends.items[table->ends.count++] = (u32)table->bytes.count;
    return *slot = (u32)table->ends.count;
}

void td_put_golden_table(struct td_buffer *out, const struct td_golden_table *table)
{
    out->failed |= table->failed;
    td_put_varint(out, table->ends.count);
    td_put_bytes(out, table->bytes.items, table->bytes.count);
}

void td_golden_table_deinit(struct td_golden_table *table)
{
    free(table->bytes.items);
    free(table->ends.items);
    free(table->slots);
}
