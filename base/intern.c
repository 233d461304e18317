#include "base/intern.h"

u32 td_intern(struct td_intern *table, const void *bytes, size_t size)
{
    u64 key = td_hash_bytes(bytes, size);
    struct td_interned *entry;
    for (size_t probe = 0; (entry = td_map_next(&table->by_hash, key, &probe));)
        if (entry->size == size && memcmp(entry->bytes, bytes, size) == 0)
            return entry->number;
    bool fits = size < UINT32_MAX && table->entries.count < UINT32_MAX;
    entry = fits ? td_arena_alloc(&table->arena, sizeof(*entry) + size + 1) : NULL;
    if (!entry || !td_push(&table->entries, entry) || !td_map_add(&table->by_hash, key, entry)) {
        table->failed = true;
        return 0;
    }
    entry->size = (u32)size;
    memcpy(entry->bytes, bytes, size);
    return entry->number = (u32)table->entries.count;
}

static int by_bytes(const void *left, const void *right)
{
    const struct td_interned *a = *(struct td_interned *const *)left;
    const struct td_interned *b = *(struct td_interned *const *)right;
    return memcmp(a->bytes, b->bytes, td_min(a->size, b->size)) ?: td_compare(a->size, b->size);
}

void td_intern_sort(struct td_intern *table)
{
    td_sort(&table->entries, by_bytes);
}

void td_intern_deinit(struct td_intern *table)
{
    free(table->entries.items);
    td_map_deinit(&table->by_hash, NULL);
    td_arena_deinit(&table->arena);
    *table = (struct td_intern){0};
}
