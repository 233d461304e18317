/* Recording with perf_event_open(2). What is recorded is a perf.data stream, for that source. */
#ifndef TD_LIVE_H
#define TD_LIVE_H

#include <linux/perf_event.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/options.h"
#include "sources/live/ring.h"

#define TD_PMU_ROOT "/sys/bus/event_source/devices"

/* pmu.c */

enum td_pmu_kind { /* as AUXTRACE_INFO numbers them */
    TD_PMU_SOFTWARE,
    TD_PMU_PT,
    TD_PMU_BTS,
    TD_PMU_CORESIGHT,
};

struct td_pmu {
    const char *root;
    const char *name;
    enum td_pmu_kind kind;
    struct perf_event_attr attr;
};

/* `event` is NAME or NAME/TERMS/MODIFIERS, or NULL for the trace hardware that there is. */
td_error *td_pmu_choose(struct td_pmu *pmu, const char *root, const char *event);
/* Reads a number from one of the PMU's files. If it cannot, that is 0. */
bool td_pmu_number(const struct td_pmu *pmu, u64 *value, int base, const char *format, ...)
    TD_PRINTF(4, 5);
/* The bits of `config` that a term stands for, or 0. */
u64 td_pmu_bits(const struct td_pmu *pmu, const char *term);

/* event.c */

struct td_live_event {
    int fd;
    i32 pid, cpu;
    struct perf_event_mmap_page *page;
    struct td_ring data, aux;
};

/* Close it even if this fails. Its fd is -1, with no error, if the CPU is offline. */
td_error *td_live_open(struct td_live_event *event, const struct td_pmu *pmu, i32 pid, i32 cpu,
                       u64 pages);
void td_live_close(struct td_live_event *event);

/* stream.c */

/* The start of a perf.data stream. `page` is that of an open event. */
void td_live_put_header(struct td_buffer *out, const struct td_pmu *pmu,
                        const struct td_live_event *events, size_t count);
/* Appends an event's new records and trace. Returns whether the kernel stopped it for want of room.
 */
bool td_live_drain(struct td_buffer *out, const struct td_live_event *event);
void td_live_put_record(struct td_buffer *out, u32 type, u16 misc, const void *body, size_t size);
/* Steps through the kernel's records. */
bool td_live_next(struct td_cursor *records, u32 *type, struct td_cursor *body);

/* command.c */

/* Runs a command to its end. `status` is waitpid()'s. Close `file` even if this fails. */
td_error *td_live_record(const struct td_options *options, char *const *argv, struct td_file **file,
                         int *status);

#endif
