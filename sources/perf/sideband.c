/* The records of a perf.data that tell of threads and mappings. */
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>

#include "image/jit.h"
#include "image/kernel.h"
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

static bool is_injected(const char *path)
{
    return td_has_prefix(td_base_name(path), "jitted-");
}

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
    map.executable |= is_injected(map.path); /* perf inject writes the file's mode as protection */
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
    case TD_PERF_KSYMBOL:
        td_take(&record->body, 16);
        td_take_string(&record->body);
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
    if (!td_perf_may_keep(perf, size + sizeof(struct td_perf_sideband)))
        return false;
    const char *copy = td_arena_copy(&perf->arena, body.at, size);
    return copy && td_push(&perf->sideband,
                           (struct td_perf_sideband){origin->stamp, perf->records, record->type,
                                                     record->misc, td_cursor(copy, size)});
}

/* The memory that perf names after the process's perf map. */
static bool is_plain_memory(const char *path)
{
    return td_has_prefix(path, "//anon") || td_has_prefix(path, "/dev/zero") ||
           td_has_prefix(path, "/anon_hugepage") || td_has_prefix(path, "/SYSV") ||
           td_has_prefix(path, "[stack") || td_has_prefix(path, "[heap]");
}

/* Code that the kernel lends to each process, at an address that may be among its own. */
static bool is_shared_page(const char *path)
{
    return strcmp(path, "[vsyscall]") == 0 || strcmp(path, "[vectors]") == 0;
}

static bool is_anonymous(const char *path)
{
    return (*path != '/' && !is_shared_page(path) && strcmp(path, "[sigpage]") != 0) ||
           is_plain_memory(path) ||
           (td_has_prefix(path, "/dev/") && !td_has_prefix(path, "/dev/shm/")) ||
           td_has_prefix(path, "/memfd:");
}

static const struct td_build_id *build_id_of(const struct td_perf *perf,
                                             const struct mmap_record *map, const char *name)
{
    return map->build_id.size ? &map->build_id : td_perf_build_id(perf, name);
}

/* The kernel's record is named "[kernel.kallsyms]SYMBOL", and its offset is SYMBOL's address. */
static bool map_kernel(struct td_perf *perf, u64 stamp, const struct mmap_record *map)
{
    struct td_machine *machine = &perf->capture->machine;
    struct td_image *image = machine->images.kernel.image = td_images_add(
        &machine->images, TD_IMAGE_KERNEL, kernel_name, build_id_of(perf, map, kernel_name));
    const char *anchor = map->path + strlen(kernel_name);
    if (!image || !(image->anchor = td_arena_copy(&machine->arena, anchor, strlen(anchor))))
        return false;
    image->anchor_address = map->offset;
    /* Without the right to see kernel addresses, perf writes zeros. */
    u64 end = map->start && map->size ? td_add_clamped(map->start, map->size) : UINT64_MAX;
    return td_machine_map(machine, -1,
                          &(struct td_mapping){stamp, map->start, end, map->start, image});
}

static bool map_in_kernel(struct td_machine *machine, u64 stamp, struct td_image *image, u64 size)
{
    return image && td_machine_map(machine, -1,
                                   &(struct td_mapping){stamp, image->instance,
                                                        td_add_clamped(image->instance, size),
                                                        image->instance, image});
}

/* Code that was unloaded cannot run, so its name may stay until other code takes its place. */
static bool apply_ksymbol(struct td_machine *machine, struct td_perf_sideband *record)
{
    u64 address = td_take64(&record->body);
    u32 size = td_take32(&record->body);
    td_take16(&record->body);
    if ((td_take16(&record->body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER) || !address)
        return true;
    struct td_image *image = td_images_add_instance(&machine->images, TD_IMAGE_KERNEL_MADE,
                                                    td_take_string(&record->body), NULL, address);
    return map_in_kernel(machine, record->stamp, image, size) &&
           td_symbols_add(&image->symbols, address, size, image->name, TD_BINDING_GLOBAL);
}

static struct td_image *user_image(struct td_perf *perf, const struct mmap_record *map,
                                   u64 *position)
{
    struct td_images *images = &perf->capture->machine.images;
    if (strcmp(map->path, "[vdso]") == 0) {
        /* A 32-bit process on a 64-bit kernel has its own vDSO under the same name. */
        bool narrow = map->start <= UINT32_MAX;
        const char *name = narrow && td_perf_build_id(perf, "[vdso32]") ? "[vdso32]" : map->path;
        *position = 0;
        return td_images_add_instance(images, TD_IMAGE_FILE, map->path,
                                      build_id_of(perf, map, name), narrow ? 32 : 64);
    }
    if (!is_anonymous(map->path)) {
        *position = *map->path == '/' ? map->offset : 0;
        return td_images_add(images, TD_IMAGE_FILE, map->path, build_id_of(perf, map, map->path));
    }
    char name[32];
    snprintf(name, sizeof(name), "/tmp/perf-%d.map", map->pid);
    *position = map->start;
    return td_images_add_instance(images, TD_IMAGE_ANONYMOUS,
                                  is_plain_memory(map->path) ? name : map->path, NULL,
                                  (u32)map->pid);
}

static bool is_in_kernel(const struct td_perf_sideband *record, const struct mmap_record *map)
{
    return (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL ||
           map->pid == -1;
}

static bool apply_mmap(struct td_perf *perf, struct td_perf_sideband *record)
{
    struct td_machine *machine = &perf->capture->machine;
    struct mmap_record map = take_mmap(&record->body, record->type, record->misc);
    if (is_in_kernel(record, &map)) {
        if (td_has_prefix(map.path, kernel_name))
            return map_kernel(perf, record->stamp, &map);
        bool is_module = *map.path == '/' || *map.path == '[';
        return map_in_kernel(
            machine, record->stamp,
            td_images_add_instance(&machine->images,
                                   is_module ? TD_IMAGE_MODULE : TD_IMAGE_KERNEL_MADE, map.path,
                                   build_id_of(perf, &map, map.path), map.start),
            map.size);
    }
    if (!td_machine_thread(machine, record->stamp, map.pid, map.tid))
        return false;
    /* A JIT maps its memory anew whenever it has written there, which must not hide its code. */
    if (td_jit_is_dump(map.path) ||
        (is_anonymous(map.path) && td_map_get(&perf->jits, (u32)map.pid)))
        return true;

    size_t known = machine->images.all.count;
    struct td_mapping mapping = {record->stamp, map.start, td_add_clamped(map.start, map.size)};
    if (!(mapping.image = user_image(perf, &map, &mapping.position)))
        return false;
    if (is_shared_page(map.path) && mapping.image->index >= known &&
        !td_space_map(&machine->kernel, &mapping))
        return false;
    return td_machine_map(machine, map.pid, &mapping);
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
    case TD_PERF_KSYMBOL:
        return apply_ksymbol(machine, record);
    case TD_PERF_JIT_CODE: {
        const struct td_perf_jit_code *code = (const void *)body->at;
        return td_machine_map(machine, code->pid, &code->mapping);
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

/* Adds the code of each JIT to the sideband. */
static bool read_jits(struct td_perf *perf)
{
    for (size_t i = 0, count = perf->sideband.count; i < count; i++) {
        struct td_perf_sideband record = perf->sideband.items[i];
        if (record.type != TD_PERF_MMAP && record.type != TD_PERF_MMAP2)
            continue;
        struct mmap_record map = take_mmap(&record.body, record.type, record.misc);
        bool has_code = is_injected(map.path);
        if (is_in_kernel(&record, &map))
            continue;
        if (td_jit_is_dump(map.path) &&
            !td_perf_read_jit(perf, &record, map.pid, map.path, &has_code))
            return false;
        if (has_code && !td_map_get(&perf->jits, (u32)map.pid) &&
            !td_map_add(&perf->jits, (u32)map.pid, perf))
            return false;
    }
    return true;
}

/* kcore speaks for the kernel's addresses that no record maps, and --vmlinux does if none is. */
static bool map_rest_of_kernel(struct td_perf *perf)
{
    struct td_machine *machine = &perf->capture->machine;
    struct td_images *images = &machine->images;
    if (!td_kernel_may_have_kcore(images) && (images->kernel.image || !images->options->vmlinux))
        return true;
    if (!images->kernel.image)
        images->kernel.image = td_images_add(images, TD_IMAGE_KERNEL, kernel_name,
                                             td_perf_build_id(perf, kernel_name));
    struct td_space *rest = td_arena_alloc(&machine->arena, sizeof(*rest));
    machine->kernel.nearby[0] = rest;
    return images->kernel.image && rest && td_push(&machine->spaces, rest) &&
           td_space_map(rest,
                        &(struct td_mapping){.end = UINT64_MAX, .image = images->kernel.image});
}

bool td_perf_apply_sideband(struct td_perf *perf)
{
    perf->capture->machine.images.input = perf->capture->name;
    bool ok = read_jits(perf);
    td_sort(&perf->sideband, by_stamp);
    td_each (record, &perf->sideband)
        ok = ok && apply(perf, record);
    td_map_deinit(&perf->jits, NULL);
    return ok && map_rest_of_kernel(perf);
}
