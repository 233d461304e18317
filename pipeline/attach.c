/* The fuzzing API's live half: one thread's trace, run by run. */
#include <errno.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pipeline/feedback.h"
#include "sources/live/live.h"
#include "sources/source.h"

enum {
    ANY_PID = 1, /* stands for each process, so that its blocks outlast it */
    COUNTERS = 2,
};

/* The body of an MMAP2 record. */
struct mapping {
    u32 pid, tid;
    u64 start, size, offset, identity[3];
    u32 protection, flags;
    char path[4096];
};

struct td_attachment {
    struct td_pmu pmu;
    struct td_live_event event;
    int counters[COUNTERS];
    TD_VECTOR(struct mapping) mappings; /* the later covers the earlier */
    bool changed;
    struct td_buffer records, trace;
};

static void close_events(struct td_attachment *live)
{
    td_live_close(&live->event);
    for (size_t i = 0; i < COUNTERS; i++) {
        if (live->counters[i] >= 0)
            close(live->counters[i]);
        live->counters[i] = -1;
    }
}

void td_attachment_destroy(struct td_attachment *live)
{
    if (!live)
        return;
    close_events(live);
    free(live->mappings.items);
    td_buffer_deinit(&live->records);
    td_buffer_deinit(&live->trace);
    free(live);
}

static bool add_mapping(struct td_attachment *live, struct mapping *map)
{
    for (size_t i = live->mappings.count; i--;) {
        const struct mapping *old = &live->mappings.items[i];
        if (old->start >= map->start + map->size || map->start >= old->start + old->size)
            continue;
        if (old->start == map->start && old->size == map->size && old->offset == map->offset &&
            strcmp(old->path, map->path) == 0)
            return true;
        break;
    }
    map->pid = map->tid = ANY_PID;
    live->changed = true;
    return td_push(&live->mappings, *map);
}

/* The kernel tells of no mapping that is made while the event is disabled. */
static td_error *read_maps(struct td_attachment *live)
{
    char line[4352];
    snprintf(line, sizeof(line), "/proc/%d/maps", live->event.pid);
    FILE *file = fopen(line, "re");
    if (!file)
        return td_fail(TRACEDEC_ERROR_INPUT, "%s: %s", line, strerror(errno));
    bool ok = true;
    while (ok && fgets(line, sizeof(line), file)) {
        struct mapping map = {.protection = PROT_READ | PROT_EXEC, .path = "//anon"};
        char *at;
        map.start = strtoull(line, &at, 16);
        map.size = strtoull(at + 1, &at, 16) - map.start;
        if (strlen(at) < 6 || at[3] != 'x')
            continue;
        map.offset = strtoull(at + 6, &at, 16);
        sscanf(at, "%*s %*s %4095[^\n]", map.path);
        ok = add_mapping(live, &map);
    }
    fclose(file);
    return ok ? NULL : td_no_memory();
}

static td_error *describe_machine(struct tracedec_feedback *feedback)
{
    struct td_attachment *live = feedback->live;
    struct td_buffer out = {0};
    td_live_put_header(&out, &live->pmu, &live->event, 1);
    td_each (map, &live->mappings)
        td_live_put_record(&out, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, map,
                           offsetof(struct mapping, path) + (strlen(map->path) + 8) / 8 * 8);
    if (out.failed) {
        td_buffer_deinit(&out);
        return td_no_memory();
    }
    td_feedback_clear(feedback);
    struct td_file *file;
    struct td_chunk model = {.stamp = UINT32_MAX, .cpu = -1, ANY_PID, ANY_PID, TD_CHUNK_OF_THREAD};
    td_error *error = td_capture_wrap_file(&feedback->capture, out.data, out.size, &file);
    error = error ?: td_source_read_as(&feedback->capture, file, &td_source_perf);
    if (!error && feedback->capture.units.count)
        error = td_feedback_begin(feedback, &model);
    live->changed = error != NULL;
    return error;
}

td_error *tracedec_feedback_attach(struct tracedec_feedback *feedback, int32_t pid)
{
    const struct td_options *options = &feedback->session->options;
    if (!feedback->live) {
        if (!(feedback->live = malloc(sizeof(*feedback->live))))
            return td_no_memory();
        *feedback->live = (struct td_attachment){.event.fd = -1, .counters = {-1, -1}};
    }
    struct td_attachment *live = feedback->live;
    close_events(live);
    td_error *error = td_pmu_choose(&live->pmu, TD_PMU_ROOT, options->record);
    if (error)
        return error;
    if (live->pmu.kind == TD_PMU_CORESIGHT)
        return td_fail(TRACEDEC_ERROR_USAGE,
                       "cannot attach with cs_etm; give its trace to tracedec_feedback_decode()");
    struct perf_event_attr *attr = &live->pmu.attr;
    attr->config &= ~td_pmu_bits(&live->pmu, "tsc");
    attr->exclude_user |= options->filters.kernel_only;
    attr->exclude_kernel &= !options->filters.kernel_only;
    pid = pid ? pid : (i32)syscall(SYS_gettid);
    if ((error = td_live_open(&live->event, &live->pmu, pid, -1, options->mmap_pages))) {
        close_events(live);
        return error;
    }
    for (size_t i = 0; i < COUNTERS; i++) {
        struct perf_event_attr counter = {PERF_TYPE_HARDWARE,
                                          sizeof(counter),
                                          i ? PERF_COUNT_HW_BRANCH_INSTRUCTIONS
                                            : PERF_COUNT_HW_INSTRUCTIONS,
                                          .disabled = 1,
                                          .exclude_user = attr->exclude_user,
                                          .exclude_kernel = attr->exclude_kernel};
        live->counters[i] =
            (int)syscall(SYS_perf_event_open, &counter, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    }
    return NULL;
}

static td_error *control(const struct td_attachment *live, unsigned long request)
{
    if (!live || live->event.fd < 0)
        return td_fail(TRACEDEC_ERROR_USAGE, "call tracedec_feedback_attach() first");
    for (size_t i = 0; i < COUNTERS; i++)
        if (live->counters[i] >= 0)
            ioctl(live->counters[i], request, 0);
    if (ioctl(live->event.fd, request, 0) != 0)
        return td_fail(TRACEDEC_ERROR_INPUT, "%s: %s", live->pmu.name, strerror(errno));
    return NULL;
}

td_error *tracedec_feedback_enable(struct tracedec_feedback *feedback)
{
    struct td_attachment *live = feedback->live;
    td_error *error = live && live->event.fd >= 0 ? read_maps(live) : NULL;
    return error ?: control(live, PERF_EVENT_IOC_ENABLE);
}

/* Stops the events and empties the rings. */
static td_error *take_run(struct td_attachment *live, bool *lost)
{
    td_error *error = control(live, PERF_EVENT_IOC_DISABLE);
    if (error)
        return error;
    live->records.size = live->trace.size = 0;
    td_ring_take(&live->event.data, &live->records);
    if (live->event.aux.bytes)
        td_ring_take(&live->event.aux, &live->trace);
    if (live->records.failed || live->trace.failed)
        return td_no_memory();
    /* The kernel tells of dropped records only once there is room again. */
    *lost = live->records.size + sizeof(struct mapping) > live->event.data.size;
    struct td_cursor records = td_cursor(live->records.data ?: "", live->records.size);
    u32 type;
    for (struct td_cursor body; td_live_next(&records, &type, &body);) {
        if (type == PERF_RECORD_AUX && td_take(&body, 16))
            *lost |= (td_take64(&body) & 15) != 0; /* truncated, overwritten, partial, collided */
        if (type != PERF_RECORD_MMAP2)
            continue;
        struct mapping map = {0};
        memcpy(&map, body.at, td_min(td_cursor_left(&body), sizeof(map) - 1));
        if (!add_mapping(live, &map))
            return td_no_memory();
    }
    return NULL;
}

td_error *tracedec_feedback_collect(struct tracedec_feedback *feedback,
                                    struct tracedec_feedback_result *result)
{
    struct td_attachment *live = feedback->live;
    struct tracedec_feedback_result found = {.size = sizeof(found)};
    bool lost = false;
    td_error *error = take_run(live, &lost);
    if (!error && live->changed)
        error = describe_machine(feedback);
    error = error ?: tracedec_feedback_decode(feedback, live->trace.data, live->trace.size, &found);
    if (error)
        return error;
    u64 counts[COUNTERS];
    if (read(live->counters[0], &counts[0], 8) == 8 &&
        read(live->counters[1], &counts[1], 8) == 8) {
        found.instructions = counts[0];
        found.branches = counts[1];
        found.flags &= ~(u32)TRACEDEC_FEEDBACK_NO_COUNTERS;
    }
    found.flags |= lost ? TRACEDEC_FEEDBACK_LOST : 0;
    td_feedback_return(result, found);
    return NULL;
}

td_error *tracedec_feedback_reset(struct tracedec_feedback *feedback)
{
    bool lost;
    return take_run(feedback->live, &lost) ?: control(feedback->live, PERF_EVENT_IOC_RESET);
}
