#include "base/arena.h"

struct td_slab {
    struct td_slab *next;
    u64 bytes[];
};

void *td_arena_alloc(struct td_arena *arena, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size = td_max((size + 7) & ~(size_t)7, 8);
    if (size > arena->left) {
        size_t room = td_max(size, td_min(td_max(arena->total, 4096), 1 << 20));
        struct td_slab *slab = calloc(1, sizeof(*slab) + room + TD_ARENA_SLACK);
        if (!slab)
            return NULL;
        slab->next = arena->slabs;
        *arena = (struct td_arena){slab, (u8 *)slab->bytes, room, arena->total + room};
    }
    void *object = arena->at;
    arena->at += size;
    arena->left -= size;
    return object;
}

char *td_arena_copy(struct td_arena *arena, const void *bytes, size_t size)
{
    char *copy = td_arena_alloc(arena, size + 1);
    if (copy && size)
        memcpy(copy, bytes, size);
    return copy;
}

void td_arena_deinit(struct td_arena *arena)
{
    for (struct td_slab *slab = arena->slabs, *next; slab; slab = next) {
        next = slab->next;
        free(slab);
    }
    *arena = (struct td_arena){0};
}
