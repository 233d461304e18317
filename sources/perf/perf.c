/* The perf.data source: files, pipes and directories, from perf and from simpleperf. */
#include "sources/perf/perf.h"

#include <inttypes.h>
#include <unistd.h>

#include "sources/source.h"

enum {
    AUX_OVERWRITE = 2,
    RECORD_HEADER_SIZE = 8,
};

static bool keep_aux(struct td_perf *perf, struct td_cursor *body,
                     const struct td_perf_origin *origin)
{
    struct td_perf_aux aux = {.order = perf->records, .origin = *origin};
    aux.start = td_take64(body);
    aux.size = td_take64(body);
    aux.flags = td_take64(body);
    if (aux.flags & AUX_OVERWRITE) { /* the offset marks its end */
        if (aux.size > aux.start)
            perf->ring_size = aux.size;
        aux.size = td_min(aux.size, aux.start);
        aux.start -= aux.size;
    }
    body->failed |= aux.start + aux.size < aux.start;
    return body->failed || (!aux.size && !(aux.flags & 1)) || td_push(&perf->aux, aux);
}

static bool keep_block(struct td_perf *perf, struct td_perf_record *record)
{
    struct td_cursor *body = &record->body;
    struct td_perf_block block = {
        .file = record->file,
        .offset = record->offset + RECORD_HEADER_SIZE + td_cursor_left(body),
        .size = record->payload,
        .order = perf->records,
        .origin = {.pid = -1, .time = perf->timed ? perf->latest : 0},
    };
    block.origin.stamp = perf->timed ? perf->latest : perf->records;
    block.cut = td_take64(body) > block.size;
    block.start = td_take64(body);
    u64 reference = td_take64(body);
    if (!perf->blocks.count)
        perf->cpu.recent_tsc = reference;
    td_take32(body);
    block.origin.tid = (i32)td_take32(body);
    block.origin.cpu = (i32)td_take32(body);
    body->failed |= block.start + block.size < block.start;
    return body->failed || !block.size || td_push(&perf->blocks, block);
}

/* perf record --aux-sample puts the trace that led up to each sample inside it. */
static bool keep_sample(struct td_perf *perf, struct td_perf_record *record)
{
    const u8 *start = record->body.at;
    struct td_perf_sample sample = td_perf_take_sample(perf, record);
    if (!record->body.failed && !td_perf_count_sample(perf, &sample))
        return false;
    if (!td_cursor_left(&sample.aux))
        return true;
    record->body.failed |= record->packed;
    struct td_perf_block block = {
        .file = record->file,
        .offset = record->offset + RECORD_HEADER_SIZE + (u64)(sample.aux.at - start),
        .size = td_cursor_left(&sample.aux),
        .order = perf->records,
        .is_sample = true,
        .origin = sample.origin,
    };
    return record->body.failed || td_push(&perf->blocks, block);
}

static void read_clock(struct td_perf *perf, struct td_cursor body)
{
    struct td_clock clock = {.shift = td_take64(&body) & 63};
    clock.multiplier = (u32)td_take64(&body);
    clock.zero = td_take64(&body);
    clock.valid = !body.failed && clock.multiplier;
    clock.cycles = td_take64(&body);
    u64 mask = td_take64(&body);
    td_take8(&body);
    clock.mask = td_take8(&body) ? mask : 0;
    perf->clock = clock;
}

static bool keep_info(struct td_perf *perf, const struct td_perf_record *record)
{
    size_t size = td_cursor_left(&record->body);
    const char *copy = td_arena_copy(&perf->arena, record->body.at, size);
    if (!copy)
        return false;
    perf->info = td_cursor(copy, size);
    perf->info_offset = record->offset;
    return true;
}

static bool keep_trace_id(struct td_perf *perf, struct td_perf_trace_id id)
{
    td_each (known, &perf->trace_ids)
        if (known->hardware_id == id.hardware_id && known->origin.cpu == id.origin.cpu)
            return true;
    return perf->trace_ids.count >= TD_MAX_CPUS || td_push(&perf->trace_ids, id);
}

static bool keep_kernel_record(struct td_perf *perf, struct td_perf_record *record)
{
    struct td_perf_origin origin = td_perf_take_origin(perf, record);
    struct td_cursor *body = &record->body;
    switch (record->type) {
    case TD_PERF_AUX:
        return keep_aux(perf, body, &origin) &&
               td_machine_thread(&perf->capture->machine, 0, origin.pid, origin.tid);
    case TD_PERF_AUX_OUTPUT_HW_ID:
        return keep_trace_id(perf, (struct td_perf_trace_id){td_take64(body), origin});
    case TD_PERF_LOST:
        td_take64(body);
        perf->lost_records += td_take64(body);
        return true;
    default:
        return td_perf_keep_sideband(perf, record, &origin);
    }
}

static td_error *handle(struct td_perf *perf, struct td_perf_record *record)
{
    bool ok = true;
    td_error *error = NULL;
    perf->records++;
    if (record->type == TD_PERF_SAMPLE)
        ok = keep_sample(perf, record);
    else if (record->type < TD_PERF_ATTR)
        ok = keep_kernel_record(perf, record);
    else if (record->type == TD_PERF_AUXTRACE)
        ok = keep_block(perf, record);
    else if (record->type == TD_PERF_AUXTRACE_INFO)
        ok = keep_info(perf, record);
    else if (record->type == TD_PERF_TIME_CONV)
        read_clock(perf, record->body);
    else
        error = td_perf_header_record(perf, record);
    if (record->body.failed && !perf->bad_records++)
        perf->first_bad_offset = record->offset;
    return ok ? error : td_no_memory();
}

static td_error *read_section(struct td_perf *perf, const struct td_file *file, u64 start, u64 end)
{
    if (!td_push(&perf->sections, (struct td_perf_section){file, start, end}))
        return td_no_memory();
    return td_perf_read_records(perf, file, start, end, handle);
}

static td_error *read_file(struct td_perf *perf, const struct td_file *file)
{
    u64 start;
    u64 end;
    td_error *error = td_perf_read_header(perf, file, &start, &end);
    return error ? error : read_section(perf, file, start, end);
}

/* A directory has the header in "data". With --threads, more records are in "data.0" and on. */
static td_error *read_directory(struct td_perf *perf, const char *directory)
{
    struct td_buffer path = {0};
    td_error *error = NULL;
    for (int i = -1; !error; i++) {
        path.size = 0;
        td_printf(&path, "%s/data", directory);
        if (i >= 0)
            td_printf(&path, ".%d", i);
        if (!td_buffer_string(&path))
            error = td_no_memory();
        if (error || access(path.data, F_OK) != 0)
            break;
        struct td_file *file;
        if ((error = td_capture_open_file(perf->capture, path.data, &file)))
            break;
        error = i < 0 ? read_file(perf, file) : read_section(perf, file, 0, file->size);
    }
    td_buffer_deinit(&path);
    return error;
}

static td_error *note_losses(struct td_perf *perf)
{
    td_error *error = NULL;
    if (perf->lost_records)
        error = td_capture_note(perf->capture, TRACEDEC_GAP_LOST_DATA, 0,
                                "the kernel dropped %" PRIu64 " records, which may have named "
                                "threads or mappings; record with a larger %s",
                                perf->lost_records, perf->capture->is_live ? "--mmap-pages" : "-m");
    if (!error && perf->bad_records)
        error = td_capture_note(perf->capture, TRACEDEC_GAP_LOST_DATA, 0,
                                "%" PRIu64 " malformed records were skipped, the first at offset "
                                "0x%" PRIx64 "; copy or record the file again",
                                perf->bad_records, perf->first_bad_offset);
    return error;
}

static void destroy(void *state)
{
    struct td_perf *perf = state;
    free(perf->events.items);
    free(perf->sections.items);
    free(perf->earliest.items);
    td_map_deinit(&perf->events_by_id, NULL);
    td_map_deinit(&perf->build_ids, NULL);
    td_arena_deinit(&perf->arena);
    free(perf);
}

static td_error *read_capture(struct td_capture *capture, struct td_file *file)
{
    struct td_perf *perf = calloc(1, sizeof(*perf));
    if (!perf)
        return td_no_memory();
    perf->capture = capture;
    td_error *error = file->is_directory ? read_directory(perf, file->name) : read_file(perf, file);
    if (!error)
        error = note_losses(perf);
    if (!error)
        error = td_perf_read_units(perf);
    if (!error)
        error = td_perf_make_chunks(perf);
    if (!error && !td_perf_apply_sideband(perf))
        error = td_no_memory();
    if (!error)
        error = td_perf_offer_samples(perf);

    struct td_machine *machine = &capture->machine;
    if (!error && perf->sees_switches && machine->images.kernel.image)
        machine->switch_address = td_kernel_symbol(machine->images.kernel.image, "__switch_to");

    free(perf->sideband.items);
    free(perf->aux.items);
    free(perf->blocks.items);
    free(perf->trace_ids.items);
    if (capture->sampler.each)
        capture->sampler = (struct td_sampler){capture->sampler.each, destroy, perf};
    else
        destroy(perf);
    return error;
}

static bool recognizes(const struct td_file *file, const u8 *head, size_t size)
{
    if (file->is_directory)
        return faccessat(file->fd, "data", F_OK, 0) == 0;
    return memcmp(head, "PERFILE2", td_min(size, 8)) == 0 ||
           (size >= 8 && memcmp(head, "2ELIFREP", 8) == 0);
}

const struct td_source td_source_perf = {"perf.data", recognizes, read_capture};
