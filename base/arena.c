#include "base/arena.h"
#include "base/pool.h"

#include <sys/mman.h>

enum {
    LINE = 64,
    BORROWED_SLAB = 16 << 10,
    /* One fault for a huge page costs as much as some fifty small ones, and saves TLB misses. */
    HUGE_PAGE = 2 << 20,
    HUGE_FROM = 192 << 10,
};

struct td_slab {
    struct td_slab *next;
    size_t mapped; /* its size, or 0 if it is from the heap */
    u64 bytes[];
};

static struct td_slab *map_slab(size_t *room)
{
    size_t overhead = sizeof(struct td_slab) + TD_ARENA_SLACK;
    size_t size = (*room + overhead + HUGE_PAGE - 1) & -(size_t)HUGE_PAGE;
    u8 *wider =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wider == MAP_FAILED)
        return NULL;
    size_t before = -(uintptr_t)wider & (HUGE_PAGE - 1);
    if (before)
        munmap(wider, before);
    munmap(wider + before + size, HUGE_PAGE - before);
    struct td_slab *slab = (struct td_slab *)(wider + before);
    madvise(slab, size, MADV_HUGEPAGE);
    slab->mapped = size;
    *room = size - overhead;
    return slab;
}

static void *take(struct td_arena *arena, size_t size)
{
    void *object = arena->at;
    arena->at += size;
    arena->left -= size;
    return object;
}

/* Makes sure that an arena without a parent has `size` bytes left. */
static bool own_room(struct td_arena *arena, size_t size)
{
    if (size <= arena->left)
        return true;
    size_t room = td_max(size, td_min(td_max(arena->total, 4096), 1 << 20));
    struct td_slab *slab = arena->is_hot && arena->total + size > HUGE_FROM
                               ? map_slab(&room)
                               : calloc(1, sizeof(*slab) + room + TD_ARENA_SLACK);
    if (!slab)
        return false;
    slab->next = arena->slabs;
    arena->slabs = slab;
    arena->at = (u8 *)slab->bytes;
    arena->left = room;
    arena->total += room;
    return true;
}

void *td_arena_alloc_lines(struct td_arena *arena, size_t size)
{
    arena = arena->parent ?: arena;
    void *object = NULL;
    if (arena->lock)
        td_lock_briefly(arena->lock);
    if (size <= SIZE_MAX / 2 && own_room(arena, size + (size_t)2 * LINE)) {
        take(arena, -(uintptr_t)arena->at & (LINE - 1));
        object = take(arena, (size + LINE - 1) & -(size_t)LINE);
    }
    if (arena->lock)
        pthread_mutex_unlock(arena->lock);
    return object;
}

void *td_arena_alloc(struct td_arena *arena, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size = td_max((size + 7) & ~(size_t)7, 8);
    if (td_likely(size <= arena->left))
        return take(arena, size);
    if (!arena->parent)
        return own_room(arena, size) ? take(arena, size) : NULL;
    /* The slack keeps a read past the end off memory that another thread is writing. */
    size_t room = td_max(size, BORROWED_SLAB);
    u8 *memory = td_arena_alloc_lines(arena, room + TD_ARENA_SLACK);
    if (!memory)
        return NULL;
    arena->at = memory;
    arena->left = room;
    arena->total += room;
    return take(arena, size);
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
        if (slab->mapped)
            munmap(slab, slab->mapped);
        else
            free(slab);
    }
    *arena = (struct td_arena){0};
}
