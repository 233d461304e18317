/* Records a command, which waits before its exec until every event is open. */
#include <errno.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sources/live/live.h"

enum {
    POLL_MILLISECONDS = 10,
    EXIT_NOT_RUN = 127,
};

struct recorder {
    struct td_pmu pmu;
    const char *name;
    pid_t child;
    int channel; /* a byte lets the child go on; back comes exec's errno, or nothing */
    struct td_live_event *events;
    struct pollfd *polls;
    size_t count;
    struct td_buffer out;
    struct td_file *file;
};

static td_error *cannot_run(const struct recorder *recorder, int number)
{
    return td_fail(TRACEDEC_ERROR_INPUT, "cannot run %s: %s", recorder->name, strerror(number));
}

static td_error *start_child(struct recorder *recorder, char *const *argv)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return cannot_run(recorder, errno);
    recorder->child = fork();
    int number = errno;
    if (recorder->child == 0) {
        close(ends[0]);
        if (read(ends[1], &number, 1) == 1) {
            execvp(argv[0], argv);
            number = errno;
            send(ends[1], &number, sizeof(number), MSG_NOSIGNAL);
        }
        _exit(EXIT_NOT_RUN);
    }
    close(ends[1]);
    recorder->channel = ends[0];
    return recorder->child < 0 ? cannot_run(recorder, number) : NULL;
}

static td_error *release_child(const struct recorder *recorder)
{
    int number = 0;
    if (send(recorder->channel, "", 1, MSG_NOSIGNAL) != 1)
        return cannot_run(recorder, errno);
    while (read(recorder->channel, &number, sizeof(number)) < 0 && errno == EINTR)
        continue;
    return number ? cannot_run(recorder, number) : NULL;
}

/* Only an event for each CPU can follow threads and children. BTS has no clock to sort them by. */
static td_error *open_events(struct recorder *recorder, u64 pages)
{
    struct td_pmu *pmu = &recorder->pmu;
    bool per_cpu = pmu->kind != TD_PMU_BTS;
    pmu->attr.enable_on_exec = pmu->attr.sample_id_all = 1;
    pmu->attr.comm = pmu->attr.comm_exec = pmu->attr.task = 1;
    pmu->attr.inherit = per_cpu;
    pmu->attr.context_switch = per_cpu && pmu->kind != TD_PMU_SOFTWARE;
    long cpus = per_cpu ? sysconf(_SC_NPROCESSORS_CONF) : 1;
    recorder->events = calloc((size_t)cpus, sizeof(*recorder->events));
    recorder->polls = calloc((size_t)cpus, sizeof(*recorder->polls));
    if (!recorder->events || !recorder->polls)
        return td_no_memory();
    for (i32 cpu = 0; cpu < cpus; cpu++) {
        u64 id;
        if (pmu->kind == TD_PMU_CORESIGHT &&
            !td_pmu_number(pmu, &id, 16, "cpu%d/trcidr/trcidr0", cpu) &&
            !td_pmu_number(pmu, &id, 16, "cpu%d/mgmt/etmidr", cpu))
            continue;
        struct td_live_event *event = &recorder->events[recorder->count];
        td_error *error = td_live_open(event, pmu, recorder->child, per_cpu ? cpu : -1, pages);
        if (event->fd >= 0)
            recorder->polls[recorder->count++] = (struct pollfd){event->fd, POLLIN};
        if (error)
            return error;
    }
    if (!recorder->count)
        return td_fail(TRACEDEC_ERROR_INPUT, "no CPU has %s; see the kernel's log", pmu->name);
    td_live_put_header(&recorder->out, pmu, recorder->events, recorder->count);
    return NULL;
}

static td_error *spool(struct recorder *recorder, bool goes_on)
{
    struct td_buffer *out = &recorder->out;
    td_error *error = NULL;
    for (size_t i = 0; i < recorder->count && !error; i++) {
        const struct td_live_event *event = &recorder->events[i];
        if (!goes_on)
            ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
        if (td_live_drain(out, event) && goes_on)
            ioctl(event->fd, PERF_EVENT_IOC_ENABLE, 0);
        if (recorder->polls[i].revents & POLLHUP)
            recorder->polls[i].fd = -1;
        error = out->failed ? td_no_memory() : td_file_append(recorder->file, out->data, out->size);
        out->size = 0;
    }
    return error;
}

static td_error *follow(struct recorder *recorder, int *status)
{
    td_error *error = NULL;
    while (!error && recorder->child) {
        poll(recorder->polls, recorder->count, POLL_MILLISECONDS);
        if (waitpid(recorder->child, status, WNOHANG) != 0)
            recorder->child = 0;
        error = spool(recorder, recorder->child != 0);
    }
    return error;
}

td_error *td_live_record(const struct td_options *options, char *const *argv, struct td_file **file,
                         int *status)
{
    struct recorder recorder = {.name = argv[0], .channel = -1};
    td_error *error = td_pmu_choose(&recorder.pmu, TD_PMU_ROOT, options->record);
    error = error ?: td_file_create_temporary("the recording", &recorder.file);
    error = error ?: start_child(&recorder, argv);
    error = error ?: open_events(&recorder, options->mmap_pages);
    error = error ?: release_child(&recorder);
    error = error ?: follow(&recorder, status);
    for (size_t i = 0; i < recorder.count; i++)
        td_live_close(&recorder.events[i]);
    if (recorder.channel >= 0) { /* a child that still waits gives up */
        shutdown(recorder.channel, SHUT_RDWR);
        close(recorder.channel);
    }
    while (recorder.child > 0 && waitpid(recorder.child, status, 0) < 0 && errno == EINTR)
        continue;
    free(recorder.events);
    free(recorder.polls);
    td_buffer_deinit(&recorder.out);
    *file = recorder.file;
    return error;
}
