/* The records of a perf.data that tell of threads and mappings. */
#include <linux/perf_event.h>
#include <sys/mman.h>

#include "sources/perf/perf.h"

static const char kernel_name[] = "[kernel.kallsyms]";

/* A mapping as its record has it. */
struct mmap_record {
    i32 pid, tid;
    u64 start, size, offset;
    bool executable;
    struct td_build_id build_id;
    const char *path;
};

static struct mmap_record take_mmap(struct td_cursor *body, u32 type, u16 misc)
{
    struct mmap_record map = {.executable = !(misc & PERF_RECORD_MISC_MMAP_DATA)};
    map.pid = (i32)td_take32(body);
    map.tid = (i32)td_take32(body);
    map.start = td_take64(body);
    map.size = td_take64(body);
    map.offset = td_take64(body);
    if (type == TD_PERF_MMAP2) {
        const u8 *identity = td_take(body, 24);
        if (identity && (misc & PERF_RECORD_MISC_MMAP_BUILD_ID)) {
            map.build_id.size = (u8)td_min(identity[0], sizeof(map.build_id.bytes));
            memcpy(map.build_id.bytes, identity + 4, map.build_id.size);
        }
        u32 protection = td_take32(body);
        td_take32(body);
        if (protection) /* some tools leave it 0 */
            map.executable = protection & PROT_EXEC;
    }
    map.path = td_take_string(body);
    return map;
}

static bool keep_switch(struct td_perf *perf, struct td_perf_record *record,
                        const struct td_perf_origin *origin)
{
    struct td_machine *machine = &perf->capture->machine;
    bool out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
    bool names_thread =
        record->type == TD_PERF_ITRACE_START || (record->type == TD_PERF_SWITCH_CPU_WIDE && out);
    i32 pid = names_thread ? (i32)td_take32(&record->body) : origin->pid;
    i32 tid = names_thread ? (i32)td_take32(&record->body) : origin->tid;
    if (record->body.failed || tid < 0)
        return true;
    return td_machine_thread(machine, 0, pid, tid) &&
           td_machine_switch(machine, origin->stamp, origin->cpu, tid, out && !names_thread);
}

bool td_perf_keep_sideband(struct td_perf *perf, struct td_perf_record *record,
                           const struct td_perf_origin *origin)
{
    struct td_cursor body = record->body;
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    switch (record->type) {
    case TD_PERF_SWITCH:
    case TD_PERF_SWITCH_CPU_WIDE:
    case TD_PERF_ITRACE_START:
        return keep_switch(perf, record, origin);
    case TD_PERF_MMAP:
    case TD_PERF_MMAP2:
        if (!take_mmap(&record->body, record->type, record->misc).executable ||
            mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER)
            return true;
        break;
    case TD_PERF_COMM:
        td_take64(&record->body);
        td_take_string(&record->body);
        break;
    case TD_PERF_FORK:
    case TD_PERF_EXIT:
        td_take(&record->body, 16);
        break;
    case TD_PERF_TEXT_POKE: {
        td_take64(&record->body);
        u64 old_size = td_take16(&record->body);
        td_take(&record->body, old_size + td_take16(&record->body));
        break;
    }
    default:
        return true;
    }
    if (record->body.failed)
        return true;
    size_t size = (size_t)(record->body.at - body.at);
    const char *copy = td_arena_copy(&perf->arena, body.at, size);
    return copy && td_push(&perf->sideband,
                           (struct td_perf_sideband){origin->stamp, perf->records, record->type,
                                                     record->misc, td_cursor(copy, size)});
}

static bool has_prefix(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

static bool is_anonymous(const char *path)
{
    return *path != '/' || has_prefix(path, "//anon") || has_prefix(path, "/dev/") ||
           has_prefix(path, "/anon_hugepage") || has_prefix(path, "/memfd:") ||
           has_prefix(path, "/SYSV");
}

/* The kernel's record is named "[kernel.kallsyms]SYMBOL", and its offset is SYMBOL's address. */
static bool map_kernel(struct td_perf *perf, u64 stamp, const struct mmap_record *map)
{
    struct td_machine *machine = &perf->capture->machine;
    const struct td_build_id *id =
        map->build_id.size ? &map->build_id : td_perf_build_id(perf, kernel_name);
    struct td_image *image = td_images_add(&machine->images, TD_IMAGE_KERNEL, kernel_name, id);
    const char *anchor = map->path + strlen(kernel_name);
    if (!image || !(image->anchor = td_arena_copy(&machine->arena, anchor, strlen(anchor))))
        return false;
    image->anchor_address = map->offset;
    /* Without the right to see kernel addresses, perf writes zeros. */
    u64 end = map->start && map->size ? td_add_clamped(map->start, map->size) : UINT64_MAX;
    return td_machine_map(machine, -1,
                          &(struct td_mapping){stamp, map->start, end, map->start, image});
}

static bool apply_mmap(struct td_perf *perf, struct td_perf_sideband *record)
{
    struct td_machine *machine = &perf->capture->machine;
    struct mmap_record map = take_mmap(&record->body, record->type, record->misc);
    bool in_kernel =
        (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL || map.pid == -1;
    if (in_kernel && has_prefix(map.path, kernel_name))
        return map_kernel(perf, record->stamp, &map);

    const struct td_build_id *id =
        map.build_id.size ? &map.build_id : td_perf_build_id(perf, map.path);
    bool anonymous = in_kernel || is_anonymous(map.path);
    struct td_mapping mapping = {
        record->stamp, map.start, td_add_clamped(map.start, map.size), map.offset,
        td_images_add(&machine->images, anonymous ? TD_IMAGE_ANONYMOUS : TD_IMAGE_FILE, map.path,
                      id)};
    return mapping.image && td_machine_thread(machine, record->stamp, map.pid, map.tid) &&
           td_machine_map(machine, in_kernel ? -1 : map.pid, &mapping);
}

static bool apply_task(struct td_machine *machine, struct td_perf_sideband *record)
{
    i32 pid = (i32)td_take32(&record->body);
    i32 parent_pid = (i32)td_take32(&record->body);
    i32 tid = (i32)td_take32(&record->body);
    i32 parent_tid = (i32)td_take32(&record->body);
    /* perf also makes up a FORK for each thread that was already running, and lists its maps. */
    if (record->type == TD_PERF_EXIT || (record->misc & PERF_RECORD_MISC_FORK_EXEC))
        return td_machine_thread(machine, record->stamp, pid, tid);
    return td_machine_fork(machine, record->stamp, pid, tid, parent_pid, parent_tid);
}

static bool apply(struct td_perf *perf, struct td_perf_sideband *record)
{
    struct td_machine *machine = &perf->capture->machine;
    struct td_cursor *body = &record->body;
    switch (record->type) {
    case TD_PERF_COMM: {
        i32 pid = (i32)td_take32(body);
        i32 tid = (i32)td_take32(body);
        if ((record->misc & PERF_RECORD_MISC_COMM_EXEC) &&
            !td_machine_exec(machine, record->stamp, pid))
            return false;
        return td_machine_comm(machine, record->stamp, pid, tid, td_take_string(body));
    }
    case TD_PERF_FORK:
    case TD_PERF_EXIT:
        return apply_task(machine, record);
    case TD_PERF_TEXT_POKE: {
        u64 address = td_take64(body);
        size_t old_size = td_take16(body);
        size_t new_size = td_take16(body);
        return td_machine_patch(machine, record->stamp, address, body->at, old_size,
                                body->at + old_size, new_size);
    }
    default:
        return apply_mmap(perf, record);
    }
}

static int by_stamp(const void *left, const void *right)
{
    const struct td_perf_sideband *a = left;
    const struct td_perf_sideband *b = right;
    return a->stamp != b->stamp ? td_compare(a->stamp, b->stamp) : td_compare(a->order, b->order);
}

bool td_perf_apply_sideband(struct td_perf *perf)
{
    td_sort(&perf->sideband, by_stamp);
    td_each (record, &perf->sideband)
        if (!apply(perf, record))
            return false;
    /* --vmlinux speaks for the kernel's half of memory even if no record maps it. */
    if (perf->capture->options->vmlinux && !perf->capture->machine.kernel.code.mappings.count)
        return map_kernel(perf, 0, &(struct mmap_record){.path = kernel_name});
    return true;
}
