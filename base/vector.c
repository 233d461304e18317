#include "base/vector.h"

bool td_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size)
{
    size_t wanted = td_max(td_max(needed, *capacity * 2), 4);
    void *items;
    memcpy(&items, items_pointer, sizeof(items));
    items = reallocarray(items, wanted, item_size);
    if (!items)
        return false;
    memcpy(items_pointer, &items, sizeof(items));
    *capacity = wanted;
    return true;
}

void td_sort_items(void *items, size_t count, size_t item_size,
                   int (*compare)(const void *, const void *))
{
    for (size_t i = 1; i < count; i++) {
        const u8 *item = (const u8 *)items + i * item_size;
        if (compare(item - item_size, item) > 0) {
            qsort(items, count, item_size, compare);
            return;
        }
    }
}

int td_by_first_word(const void *a, const void *b)
{
    return td_compare(td_load64(a), td_load64(b));
}

size_t td_rank_of(const void *items, size_t count, size_t item_size, u64 key)
{
    const u8 *keys = items;
    size_t low = 0;
    for (; count > 1; count -= count / 2) { /* with no branch to mispredict */
        __builtin_prefetch(keys + (low + count / 4) * item_size);
        __builtin_prefetch(keys + (low + count / 2 + count / 4) * item_size);
        low += td_load64(keys + (low + count / 2) * item_size) <= key ? count / 2 : 0;
    }
    return low + (count && td_load64(keys + low * item_size) <= key);
}
