/* Puts the code of a jitdump on the capture's clock, as `perf inject --jit` would. */
#include <inttypes.h>

#include "image/jit.h"
#include "sources/perf/perf.h"

static bool shares_clock(const struct td_perf *perf, const struct td_jit_dump *dump)
{
    if (!perf->timed || perf->capture->machine.coarse_time)
        return false;
    if (dump->counts_ticks)
        return perf->clock.valid;
    td_each (event, &perf->events)
        if ((*event)->flags & TD_PERF_USE_CLOCKID)
            return true;
    return false;
}

static int by_start(const void *a, const void *b)
{
    return td_compare(((const struct td_mapping *)a)->start, ((const struct td_mapping *)b)->start);
}

/* Without a common clock, nothing tells which of the functions at one address ran. */
static bool hide_replaced(struct td_image *image, struct td_jit_dump *dump)
{
    struct td_mapping *furthest = NULL;
    td_sort(&dump->code, by_start);
    td_each (code, &dump->code) {
        if (furthest && code->start < furthest->end) {
            struct td_image *unknown =
                td_images_add_instance(image->set, TD_IMAGE_JIT, image->name, NULL, UINT64_MAX);
            if (!unknown)
                return false;
            unknown->cure = "the JIT reused that address, and its clock is not the trace's; record "
                            "timestamps, with perf record -k mono or JITDUMP_USE_ARCH_TIMESTAMP=1";
            furthest->image = code->image = unknown;
        }
        if (!furthest || code->end > furthest->end)
            furthest = code;
    }
    return true;
}

static bool add_code(struct td_perf *perf, const struct td_perf_sideband *record, i32 pid,
                     struct td_image *image, struct td_jit_dump *dump)
{
    bool timed = shares_clock(perf, dump);
    if (!timed && !hide_replaced(image, dump))
        return false;
    u64 order = perf->records;
    td_each (mapping, &dump->code) {
        if (!td_perf_may_keep(perf, sizeof(struct td_perf_jit_code) + sizeof(*record)))
            return false;
        struct td_perf_jit_code *code = td_arena_alloc(&perf->arena, sizeof(*code));
        if (!code)
            return false;
        u64 time = dump->counts_ticks ? td_clock_time(&perf->clock, mapping->time) : mapping->time;
        *code = (struct td_perf_jit_code){*mapping, pid};
        code->mapping.time = td_max(timed ? time : 0, record->stamp);
        if (!td_push(&perf->sideband,
                     (struct td_perf_sideband){code->mapping.time, ++order, TD_PERF_JIT_CODE, 0,
                                               td_cursor(code, sizeof(*code))}))
            return false;
    }
    return true;
}

bool td_perf_read_jit(struct td_perf *perf, const struct td_perf_sideband *record, i32 pid,
                      const char *path, bool *has_code)
{
    struct td_capture *capture = perf->capture;
    struct td_image *image =
        td_images_add_instance(&capture->machine.images, TD_IMAGE_JIT, path, NULL, (u32)pid);
    if (!image || image->searched)
        return image;
    struct td_jit_dump dump = {0};
    bool ok = td_jit_read_dump(image, &dump) && add_code(perf, record, pid, image, &dump);
    *has_code = dump.code.count;
    free(dump.code.items);
    td_error *error = NULL;
    if (ok && !image->elf)
        error = td_capture_note(capture, 0, 0,
                                "the code that process %d generated is missing; tried %s; copy its "
                                "jitdump to the capture's folder",
                                pid, image->tried.data);
    else if (ok && dump.damaged_at)
        error =
            td_capture_note(capture, 0, 0,
                            "%s is cut short or damaged at offset 0x%" PRIx64 ", so later code is "
                            "missing; copy it again after the JIT has ended",
                            image->path, dump.damaged_at);
    return ok && !error; /* a note fails only for want of memory, which needs no freeing */
}
