/* Growable arrays. A zeroed vector is empty; free() its items. */
#ifndef TD_VECTOR_H
#define TD_VECTOR_H

#include "base/common.h"

#define TD_VECTOR(type)                                                                            \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

typedef TD_VECTOR(const char *) td_strings;

/* Makes room for `more` items past the count. False if memory ran out. */
#define td_reserve(vector, more)                                                                   \
    ((vector)->capacity - (vector)->count >= (more) ||                                             \
     td_grow(&(vector)->items, &(vector)->capacity, (vector)->count + (more),                      \
             sizeof(__typeof__(*(vector)->items))))

/* Appends a value. False if memory ran out. */
#define td_push(vector, ...)                                                                       \
    (td_reserve(vector, 1) && ((vector)->items[(vector)->count] = (__VA_ARGS__), ++(vector)->count))

#define td_last(vector) (&(vector)->items[(vector)->count - 1])

/* Points `item` at each item in turn. */
#define td_each(item, vector)                                                                      \
    for (__typeof__(*(vector)->items) *(item) = (vector)->items;                                   \
         (item) && (item) < (vector)->items + (vector)->count; (item)++)

#define td_sort(vector, compare)                                                                   \
    td_sort_items((vector)->items, (vector)->count, sizeof(__typeof__(*(vector)->items)), compare)

/* As qsort(), but items that are in order already, as most are, cost one pass. */
void td_sort_items(void *items, size_t count, size_t item_size,
                   int (*compare)(const void *, const void *));

/* Orders items by their first member, a u64. */
int td_by_first_word(const void *a, const void *b);

/* In a vector sorted by its first member, a u64: how many items have that member at most `key`. */
#define td_rank(vector, key)                                                                       \
    td_rank_of((vector)->items, (vector)->count, sizeof(__typeof__(*(vector)->items)), key)

bool td_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size);
size_t td_rank_of(const void *items, size_t count, size_t item_size, u64 key);

#endif
