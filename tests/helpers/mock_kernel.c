/*
 * Stands in for the kernel's side of perf_event_open(2), through the linker's --wrap. The folder
 * $TRACEDEC_MOCK, which mock_kernel.py writes, has its sys/ and proc/, its settings, and a
 * script of what the traced machine does. Nothing runs by itself: each poll() plays a part of that.
 */
#include "tests/helpers/mock_kernel.h"

#include <errno.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/common.h"
#include "tests/helpers/starve.h"

/* Declares mock_NAME(), which the library's calls of SYMBOL reach, and real_NAME(). */
#define WRAP(type, name, symbol, ...)                                                              \
    type real_##name(__VA_ARGS__) __asm__("__real_" #symbol);                                      \
    type mock_##name(__VA_ARGS__) __asm__("__wrap_" #symbol)

WRAP(long, syscall, syscall, long number, ...);
WRAP(void *, mmap, mmap64, void *address, size_t size, int access, int flags, int fd, off_t offset);
WRAP(int, ioctl, ioctl, int fd, unsigned long request, long argument);
WRAP(ssize_t, read, read, int fd, void *bytes, size_t size);
WRAP(int, close, close, int fd);
WRAP(int, poll, poll, struct pollfd *polls, nfds_t count, int timeout);
WRAP(pid_t, waitpid, waitpid, pid_t pid, int *status, int options);
WRAP(FILE *, fopen, fopen64, const char *path, const char *mode);
WRAP(int, stat, stat64, const char *path, struct stat *status);
WRAP(long, sysconf, sysconf, int name);

enum {
    MAX_FD = 256,
    TYPE_PT = 8,
    TYPE_BTS = 9,
    FIRST_THREAD = 100, /* the script's name for the thread that is given to perf_event_open() */
};

struct step {
    enum {
        PAUSE,
        RECORD,
        TRACE,
        DISABLE,
        COUNT
    } action;
    i32 cpu, pid, tid;
    u64 time;
    u32 type, flags; /* a record's type and misc, or trace's AUX flags */
    u64 size;        /* of the bytes that follow */
};

static struct event {
    bool is_open, is_enabled;
    struct perf_event_attr attr;
    i32 pid, cpu;
    struct event *output; /* whose ring it writes to */
    struct perf_event_mmap_page *page;
    u8 *aux;
    u64 locked, lost;
    u64 counts[5];
} events[MAX_FD];

static FILE *script;
static bool has_ended;

static const char *in_folder(const char *name)
{
    static _Thread_local char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", getenv("TRACEDEC_MOCK"), name);
    return path;
}

/* The kernel does not run out of memory when the program does. */
static FILE *open_own(const char *name, const char *mode)
{
    starve_exempt++;
    FILE *file = real_fopen(in_folder(name), mode);
    if (!file || setvbuf(file, NULL, _IOFBF, BUFSIZ) != 0)
        abort();
    starve_exempt--;
    return file;
}

static u64 setting(const char *name)
{
    char text[32] = "";
    FILE *file = open_own(name, "re");
    if (!fgets(text, sizeof(text), file))
        abort();
    fclose(file);
    return strtoull(text, NULL, 10);
}

static const char *redirected(const char *path)
{
    return td_has_prefix(path, "/sys/") || td_has_prefix(path, "/proc/") ? in_folder(path) : path;
}

FILE *mock_fopen(const char *path, const char *mode)
{
    return real_fopen(redirected(path), mode);
}

int mock_stat(const char *path, struct stat *status)
{
    if (strcmp(path, "/proc/100/task") != 0)
        return real_stat(redirected(path), status);
    *status = (struct stat){.st_nlink = 2 + setting("threads")};
    return 0;
}

long mock_sysconf(int name)
{
    return name == _SC_NPROCESSORS_CONF ? (long)setting("cpus") : real_sysconf(name);
}

static struct event *event_of(long fd)
{
    return fd >= 0 && fd < MAX_FD && events[fd].is_open ? &events[fd] : NULL;
}

static bool is_tracer(const struct event *event)
{
    return event->attr.type >= TYPE_PT;
}

static int refusal(const struct event *event)
{
    if (event->attr.type == PERF_TYPE_HARDWARE)
        return setting("counters") ? 0 : ENOENT;
    for (const struct event *other = events; other < events + MAX_FD; other++)
        if (other->is_open && is_tracer(event) && is_tracer(other) && other->cpu == event->cpu)
            return EBUSY;
    if (event->attr.text_poke && setting("old"))
        return EINVAL;
    return (int)setting("open_errno");
}

static int open_event(struct event event)
{
    if ((errno = refusal(&event)))
        return -1;
    int fd = memfd_create("event", MFD_CLOEXEC);
    FILE *log = open_own("opened", "ae");
    if (fd < 0 || fd >= MAX_FD)
        abort();
    const struct perf_event_attr *attr = &event.attr;
    if (is_tracer(&event)) {
        FILE *watermark = open_own("watermark", "we");
        fprintf(watermark, "%u\n", attr->aux_watermark);
        fclose(watermark);
        fprintf(log, "%d %llu %llu %d %d\n", event.cpu, attr->config, attr->config2,
                !attr->exclude_user, !attr->exclude_kernel);
    }
    fclose(log);
    event.is_open = true;
    event.is_enabled = !attr->disabled;
    event.output = &events[fd];
    events[fd] = event;
    return fd;
}

long mock_syscall(long number, ...)
{
    if (number != SYS_perf_event_open)
        return real_syscall(number); /* the others have no arguments */
    va_list args;
    va_start(args, number);
    struct event event = {.attr = *va_arg(args, struct perf_event_attr *)};
    event.pid = (i32)va_arg(args, long);
    event.cpu = (i32)va_arg(args, long);
    va_end(args);
    return open_event(event);
}

int mock_close(int fd)
{
    if (event_of(fd))
        events[fd] = (struct event){0};
    return real_close(fd);
}

static void set_clock(struct event *event)
{
    struct perf_event_mmap_page *page = event->page;
    page->cap_user_time_zero = 1;
    page->time_shift = (u16)setting("time_shift");
    page->time_mult = (u32)setting("time_mult");
    page->time_zero = setting("time_zero");
#ifdef __x86_64__
    /* The top byte of PT's clock comes from the real counter. */
    u64 top = (__builtin_ia32_rdtsc() + ((u64)1 << 55)) >> 56 << 56;
    if (event->attr.type == TYPE_PT)
        page->time_zero -= (top >> page->time_shift) * page->time_mult;
#endif
}

static int map_refusal(const struct event *event, u64 size, int access, u64 offset)
{
    const struct perf_event_mmap_page *page = event->page;
    u64 ring = offset ? size : size - (u64)getpagesize();
    if ((ring & (ring - 1)) || !(access & PROT_WRITE) || (event->cpu < 0 && event->attr.inherit) ||
        (offset && (!page || offset != page->aux_offset || size != page->aux_size ||
                    offset < page->data_offset + page->data_size)))
        return EINVAL;
    for (size_t i = 0; i < MAX_FD; i++)
        size += events[i].locked;
    if (size > setting("lockable"))
        return EPERM;
    return offset ? (int)setting("aux_errno") : 0;
}

void *mock_mmap(void *address, size_t size, int access, int flags, int fd, off_t offset)
{
    struct event *event = event_of(fd);
    if (!event)
        return real_mmap(address, size, access, flags, fd, offset);
    if ((errno = map_refusal(event, size, access, (u64)offset)) ||
        ftruncate(fd, offset + (off_t)size) != 0)
        return MAP_FAILED;
    void *bytes = real_mmap(address, size, access, flags, fd, offset);
    if (bytes == MAP_FAILED)
        return bytes;
    event->locked += size;
    if (offset)
        return event->aux = bytes;
    event->page = bytes;
    event->page->data_offset = (u64)getpagesize();
    event->page->data_size = size - event->page->data_offset;
    set_clock(event);
    return bytes;
}

int mock_ioctl(int fd, unsigned long request, long argument)
{
    struct event *event = event_of(fd);
    if (!event)
        return real_ioctl(fd, request, argument);
    struct event *other = event_of(argument);
    if (request == PERF_EVENT_IOC_ENABLE || request == PERF_EVENT_IOC_DISABLE)
        event->is_enabled = request == PERF_EVENT_IOC_ENABLE;
    else if (request == PERF_EVENT_IOC_SET_OUTPUT && other && other->page &&
             other->cpu == event->cpu)
        event->output = other;
    else
        abort();
    return 0;
}

ssize_t mock_read(int fd, void *bytes, size_t size)
{
    const struct event *event = event_of(fd);
    if (!event)
        return real_read(fd, bytes, size);
    size = td_min(size, sizeof(event->counts));
    memcpy(bytes, event->counts, size);
    return (ssize_t)size;
}

static void write_ring(u8 *ring, u64 ring_size, __u64 *head, const void *bytes, u64 size)
{
    for (u64 i = 0; i < size; i++)
        ring[(*head)++ % ring_size] = bytes ? ((const u8 *)bytes)[i] : 0;
}

/* One byte of a ring always stays free. */
static u64 room(u64 size, u64 head, u64 tail)
{
    return head - tail < size ? size - 1 - (head - tail) : 0;
}

static bool write_record(const struct event *event, const struct step *step, const void *body)
{
    struct perf_event_mmap_page *page = event->output->page;
    const u64 fields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;
    u64 origin[] = {(u64)step->tid << 32 | (u32)step->pid, step->time, (u32)step->cpu};
    if (!page || !event->attr.sample_id_all || (event->attr.sample_type & fields) != fields)
        abort();
    struct perf_event_header header = {step->type, (u16)step->flags,
                                       (u16)(sizeof(header) + step->size + sizeof(origin))};
    if (room(page->data_size, page->data_head, page->data_tail) < header.size)
        return false;
    u8 *ring = (u8 *)page + page->data_offset;
    write_ring(ring, page->data_size, &page->data_head, &header, sizeof(header));
    write_ring(ring, page->data_size, &page->data_head, body, step->size);
    write_ring(ring, page->data_size, &page->data_head, origin, sizeof(origin));
    return true;
}

static void put_record(const struct event *event, const struct step *step, const void *body)
{
    u64 *lost = &event->output->lost;
    struct step notice = {RECORD,     step->cpu,        step->pid, step->tid,
                          step->time, PERF_RECORD_LOST, 0,         16};
    if (*lost && write_record(event, &notice, (u64[]){0, *lost}))
        *lost = 0;
    *lost += *lost || !write_record(event, step, body);
}

static bool wants(const struct event *event, u32 type)
{
    const struct perf_event_attr *attr = &event->attr;
    switch (type) {
    case PERF_RECORD_MMAP2:
        return attr->mmap && attr->mmap2;
    case PERF_RECORD_COMM:
        return attr->comm;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        return attr->task;
    case PERF_RECORD_SWITCH:
        return attr->context_switch;
    case PERF_RECORD_KSYMBOL:
        return attr->ksymbol;
    case PERF_RECORD_TEXT_POKE:
        return attr->text_poke;
    default:
        return is_tracer(event);
    }
}

static void put_trace(struct event *event, struct step step, const u8 *bytes)
{
    struct perf_event_mmap_page *page = event->page;
    bool overwrites = step.flags & PERF_AUX_FLAG_OVERWRITE;
    u64 space = overwrites ? UINT64_MAX : room(page->aux_size, page->aux_head, page->aux_tail);
    u64 to_end = page->aux_size - page->aux_head % page->aux_size;
    if (event->attr.type == TYPE_BTS && to_end < step.size && to_end < space) {
        write_ring(event->aux, page->aux_size, &page->aux_head, NULL, to_end); /* and no record */
        space -= to_end;
    }
    space -= space % step.type; /* the hardware writes whole units */
    if (!space) {
        event->is_enabled = false;
        return;
    }
    u64 body[] = {page->aux_head, td_min(step.size, space),
                  step.flags | (step.size > space ? PERF_AUX_FLAG_TRUNCATED : 0)};
    write_ring(event->aux, page->aux_size, &page->aux_head, bytes, body[1]);
    event->is_enabled = !(body[2] & PERF_AUX_FLAG_TRUNCATED);
    step = (struct step){RECORD,    step.cpu,        step.pid, step.tid,
                         step.time, PERF_RECORD_AUX, 0,        sizeof(body)};
    put_record(event, &step, body);
}

static void perform(struct event *event, struct step step, u8 *bytes)
{
    if (!event->is_enabled || (event->cpu >= 0 && event->cpu != step.cpu) ||
        (!event->attr.inherit && step.tid != FIRST_THREAD))
        return;
    if (event->cpu < 0) {
        step.pid = step.tid = event->pid;
        if (step.action == RECORD && td_load32(bytes) == FIRST_THREAD)
            memcpy(bytes, (i32[]){event->pid, event->pid}, 8);
    }
    if (step.action == RECORD && wants(event, step.type))
        put_record(event, &step, bytes);
    else if (step.action == TRACE && is_tracer(event))
        put_trace(event, step, bytes);
    else if (step.action == DISABLE && is_tracer(event))
        event->is_enabled = false;
    else if (step.action == COUNT && event->attr.type == PERF_TYPE_HARDWARE)
        for (size_t i = 1; i < td_count_of(event->counts); i++)
            event->counts[i] += td_load64(bytes + 8 * (i - 1));
}

void mock_play(void)
{
    script = script ?: open_own("script", "re");
    for (struct step step; !(has_ended = fread(&step, sizeof(step), 1, script) != 1);) {
        if (step.action == PAUSE)
            return;
        starve_exempt++;
        u8 *bytes = calloc(1, step.size + 8);
        starve_exempt--;
        if (!bytes || fread(bytes, 1, step.size, script) != step.size)
            abort();
        for (size_t i = 0; i < MAX_FD; i++)
            perform(&events[i], step, bytes);
        free(bytes);
    }
}

int mock_poll(struct pollfd *polls, nfds_t count, int timeout)
{
    if (!count || !event_of(polls->fd))
        return real_poll(polls, count, timeout);
    for (size_t i = 0; i < MAX_FD && !script; i++) /* the command's exec */
        events[i].is_enabled |= events[i].attr.enable_on_exec;
    mock_play();
    return 0;
}

/* The command lives as long as the script. */
pid_t mock_waitpid(pid_t pid, int *status, int options)
{
    return options & WNOHANG && !has_ended ? 0 : real_waitpid(pid, status, 0);
}
