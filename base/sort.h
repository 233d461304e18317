/* A radix sort. For addresses, which differ in few bits, it is several times as fast as qsort(). */
#ifndef TD_SORT_H
#define TD_SORT_H

#include "base/common.h"

/* Sorts a vector by a u64 member, and keeps the order of equals. False if memory ran out. */
#define td_sort_by(vector, member)                                                                 \
    td_sort_words((u8 *)(vector)->items, (vector)->count, sizeof(*(vector)->items),                \
                  offsetof(__typeof__(*(vector)->items), member))

TD_INLINE bool td_sort_words(u8 *items, size_t count, size_t size, size_t offset)
{
    u64 differing = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        u64 word = td_load64(items + i * size + offset);
        u64 before = td_load64(items + (i - 1) * size + offset);
        differing |= word ^ before;
        is_sorted &= before <= word;
    }
    u8 *spare = is_sorted ? NULL : malloc(count * size);
    if (!spare)
        return is_sorted;
    u8 *from = items;
    u8 *to = spare;
    for (; differing; differing &= ~((u64)0xff << __builtin_ctzll(differing))) {
        int shift = __builtin_ctzll(differing);
        size_t places[257] = {0};
        for (const u8 *item = from; item < from + count * size; item += size)
            places[1 + (u8)(td_load64(item + offset) >> shift)]++;
        for (size_t digit = 1; digit < 256; digit++)
            places[digit] += places[digit - 1];
        for (const u8 *item = from; item < from + count * size; item += size)
            memcpy(to + size * places[(u8)(td_load64(item + offset) >> shift)]++, item, size);
        u8 *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items)
        memcpy(items, from, count * size);
    free(spare);
    return true;
}

#endif
