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

int td_by_first_word(const void *a, const void *b)
{
    return td_compare(td_load64(a), td_load64(b));
}

size_t td_rank_of(const void *items, size_t count, size_t item_size, u64 key)
{
    size_t low = 0;
    size_t high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (td_load64((const u8 *)items + middle * item_size) <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
