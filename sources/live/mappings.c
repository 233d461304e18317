#include "sources/live/mappings.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
    SPARE_MAPPINGS = 256,
};

/* An MMAP2 record, up to its path. */
struct mmap2 {
    i32 pid, tid;
    u64 start, size, offset;
    u64 device, inode, generation;
    u32 protection, flags;
};

static bool holds(const struct td_live_mapping *old, const struct td_live_mapping *map)
{
    return old->start <= map->start && map->end <= old->end && old->inode == map->inode &&
           old->offset - old->start == map->offset - map->start &&
           strcmp(old->path, map->path) == 0;
}

/* Copies the path. */
static bool insert(struct td_mappings *mappings, size_t index, struct td_live_mapping map)
{
    if (!td_reserve(&mappings->all, 1) || !(map.path = strdup(map.path)))
        return false;
    struct td_live_mapping *at = &mappings->all.items[index];
    memmove(at + 1, at, (mappings->all.count++ - index) * sizeof(*at));
    *at = map;
    return true;
}

static bool add(struct td_mappings *mappings, struct td_live_mapping map)
{
    size_t index = td_rank(&mappings->all, map.start);
    index -= index && mappings->all.items[index - 1].end > map.start;
    if (map.end <= map.start ||
        (index < mappings->all.count && holds(&mappings->all.items[index], &map)))
        return true;
    while (index < mappings->all.count && mappings->all.items[index].start < map.end) {
        struct td_live_mapping rest = mappings->all.items[index];
        rest.offset += map.end - rest.start;
        rest.start = map.end;
        mappings->touched = true;
        if (rest.start < rest.end && !insert(mappings, index + 1, rest))
            return false;
        struct td_live_mapping *old = &mappings->all.items[index];
        if (old->start < map.start) {
            old->end = map.start;
            index++;
        } else {
            free(old->path);
            memmove(old, old + 1, (--mappings->all.count - index) * sizeof(*old));
        }
    }
    /* A JIT's memory has no code to read, and would only make the list change with each run. */
    if (!*map.path || td_has_prefix(map.path, "//anon"))
        return true;
    mappings->touched = true;
    return insert(mappings, index, map);
}

bool td_mappings_add_record(struct td_mappings *mappings, struct td_cursor mmap2)
{
    struct mmap2 head;
    const u8 *bytes = td_take(&mmap2, sizeof(head));
    const char *path = td_take_string(&mmap2);
    if (mmap2.failed)
        return true;
    memcpy(&head, bytes, sizeof(head));
    return add(mappings, (struct td_live_mapping){head.start, head.start + head.size, head.offset,
                                                  head.inode, (char *)path});
}

/* A line reads "START-END rwxp OFFSET MAJOR:MINOR INODE PATH". */
static bool add_line(struct td_mappings *mappings, char *at)
{
    struct td_live_mapping map = {strtoull(at, &at, 16)};
    map.end = *at == '-' ? strtoull(at + 1, &at, 16) : 0;
    if (strnlen(at, 6) < 6 || at[3] != 'x')
        return true;
    map.offset = strtoull(at + 6, &at, 16);
    at += strspn(at, " ");
    map.inode = strtoull(at + strcspn(at, " "), &at, 10);
    map.path = at + strspn(at, " ");
    map.path[strcspn(map.path, "\n")] = '\0';
    return add(mappings, map);
}

bool td_mappings_read(struct td_mappings *mappings, i32 tid)
{
    char line[4096 + 256];
    snprintf(line, sizeof(line), "/proc/%d/maps", tid);
    FILE *file = fopen(line, "re");
    bool ok = file || errno != ENOMEM;
    while (file && ok && fgets(line, sizeof(line), file))
        ok = add_line(mappings, line);
    if (file)
        fclose(file);
    if (!mappings->limit)
        mappings->limit = 2 * mappings->all.count + SPARE_MAPPINGS;
    return ok;
}

bool td_mappings_prune(struct td_mappings *mappings, i32 tid)
{
    if (mappings->all.count <= mappings->limit)
        return true;
    td_mappings_deinit(mappings);
    mappings->touched = true;
    return td_mappings_read(mappings, tid);
}

void td_mappings_put(struct td_buffer *out, const struct td_mappings *mappings, i32 pid)
{
    td_each (map, &mappings->all) {
        struct mmap2 head = {pid,
                             pid,
                             map->start,
                             map->end - map->start,
                             map->offset,
                             .inode = map->inode,
                             .protection = PROT_READ | PROT_EXEC};
        td_live_put_sideband(out, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, &head, sizeof(head),
                             map->path, (struct td_live_origin){pid, pid, .cpu = -1});
    }
}

void td_mappings_deinit(struct td_mappings *mappings)
{
    td_each (map, &mappings->all)
        free(map->path);
    free(mappings->all.items);
    *mappings = (struct td_mappings){0};
}
