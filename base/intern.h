/* Numbers byte strings from 1, in the order in which they first come. A zeroed table is empty. */
#ifndef TD_INTERN_H
#define TD_INTERN_H

#include "base/arena.h"
#include "base/map.h"
#include "base/vector.h"

struct td_interned {
    u32 number;
    u32 size;
    char bytes[]; /* with a zero byte after them */
};

struct td_intern {
    TD_VECTOR(struct td_interned *) entries;
    bool failed;
    struct td_map by_hash;
    struct td_arena arena;
};

/* 0 if memory ran out, and then `failed` is set. */
u32 td_intern(struct td_intern *table, const void *bytes, size_t size);
/* Puts the entries in the order of their bytes. They keep their numbers. */
void td_intern_sort(struct td_intern *table);
void td_intern_deinit(struct td_intern *table);

#endif
