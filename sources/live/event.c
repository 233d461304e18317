/* Opens one event and maps its rings, or says what stands in the way. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sources/live/live.h"

enum {
    USUAL_BYTES = 512 << 10, /* what perf_event_mlock_kb lets anyone have on each CPU */
    SIDEBAND_BYTES = 128 << 10,
};

static td_error *refused(const struct td_pmu *pmu, int number)
{
    const char *cure = "check its terms, and that the kernel has perf events";
    if (number == EACCES || number == EPERM)
        cure = pmu->attr.exclude_kernel && pmu->kind != TD_PMU_BTS
                   ? "this needs CAP_PERFMON or sysctl kernel.perf_event_paranoid=2, and a "
                     "container must allow perf_event_open"
                   : "this needs CAP_PERFMON or sysctl kernel.perf_event_paranoid=1";
    else if (number == EBUSY)
        cure = "another tracer has the hardware; stop it first";
    else if (number == EMFILE)
        cure = "each CPU takes a descriptor; raise ulimit -n";
    else if (number == ESRCH)
        cure = "give the ID of a running thread";
    return td_fail(TRACEDEC_ERROR_INPUT, "cannot open %s: %s; %s", pmu->name, strerror(number),
                   cure);
}

static td_error *cannot_map(const struct td_pmu *pmu)
{
    return td_fail(TRACEDEC_ERROR_INPUT,
                   "cannot map a ring for %s: %s; give a smaller --mmap-pages, or raise ulimit -l "
                   "or sysctl kernel.perf_event_mlock_kb%s",
                   pmu->name, strerror(errno),
                   pmu->kind == TD_PMU_CORESIGHT ? ", or name a sink, as in cs_etm/@tmc_etr0/"
                                                 : "");
}

td_error *td_live_open(struct td_live_event *event, const struct td_pmu *pmu, i32 pid, i32 cpu,
                       u64 pages)
{
    *event = (struct td_live_event){.fd = -1, .pid = pid, .cpu = cpu};
    if (pages & (pages - 1))
        return td_fail(TRACEDEC_ERROR_USAGE, "--mmap-pages: give a power of two");
    struct perf_event_attr attr = pmu->attr;
    event->fd = (int)syscall(SYS_perf_event_open, &attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    if (event->fd < 0)
        return errno == ENODEV && cpu >= 0 ? NULL : refused(pmu, errno);

    u64 page_size = (u64)sysconf(_SC_PAGESIZE);
    u64 size = pages ? pages * page_size : USUAL_BYTES;
    u64 data_size = pmu->kind == TD_PMU_SOFTWARE ? size : td_max(SIDEBAND_BYTES, page_size);
    u8 *bytes = mmap(NULL, page_size + data_size, PROT_READ | PROT_WRITE, MAP_SHARED, event->fd, 0);
    if (bytes == MAP_FAILED)
        return cannot_map(pmu);
    struct perf_event_mmap_page *page = event->page = (void *)bytes;
    event->data = (struct td_ring){bytes + page_size, data_size, (u64 *)&page->data_head,
                                   (u64 *)&page->data_tail};
    if (pmu->kind == TD_PMU_SOFTWARE)
        return NULL;
    page->aux_offset = page_size + data_size;
    page->aux_size = size;
    bytes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, event->fd, (off_t)page->aux_offset);
    if (bytes == MAP_FAILED)
        return cannot_map(pmu);
    event->aux = (struct td_ring){bytes, size, (u64 *)&page->aux_head, (u64 *)&page->aux_tail};
    return NULL;
}

void td_live_close(struct td_live_event *event)
{
    if (event->aux.bytes)
        munmap(event->aux.bytes, event->aux.size);
    if (event->page)
        munmap(event->page, (size_t)sysconf(_SC_PAGESIZE) + event->data.size);
    if (event->fd >= 0)
        close(event->fd);
    *event = (struct td_live_event){.fd = -1};
}
