/* Writes the records that a perf.data stream has besides the kernel's. */
#include <stdio.h>
#include <sys/utsname.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "sources/live/live.h"
#include "sources/perf/perf.h"

void td_live_put_record(struct td_buffer *out, u32 type, u16 misc, const void *body, size_t size)
{
    struct perf_event_header header = {type, misc, (u16)(sizeof(header) + size)};
    td_put_bytes(out, &header, sizeof(header));
    td_put_bytes(out, body, size);
}

void td_live_put_sideband(struct td_buffer *out, u32 type, u16 misc, const void *body, size_t size,
                          const char *name, struct td_live_origin origin)
{
    size_t length = name ? strlen(name) : 0;
    size_t padding = name ? 8 - length % 8 : 0;
    struct perf_event_header header = {
        type, misc, (u16)(sizeof(header) + size + length + padding + sizeof(origin))};
    td_put_bytes(out, &header, sizeof(header));
    td_put_bytes(out, body, size);
    td_put_bytes(out, name, length);
    td_put_bytes(out, &(u64){0}, padding);
    td_put_bytes(out, &origin, sizeof(origin));
}

static void put_feature(struct td_buffer *out, u64 feature, const char *text)
{
    struct {
        u64 feature;
        u32 size;
        char text[68];
    } body = {feature, sizeof(body.text)};
    snprintf(body.text, sizeof(body.text), "%s", text);
    td_live_put_record(out, TD_PERF_FEATURE, 0, &body, sizeof(body));
}

static void put_intel(struct td_buffer *out, struct td_pmu *pmu, const struct td_live_event *event)
{
    const struct perf_event_mmap_page *page = event->page;
    unsigned ratio[4] = {0};
#ifdef __x86_64__
    unsigned id[4] = {0};
    char text[64];
    __get_cpuid(0x15, &ratio[0], &ratio[1], &ratio[2], &ratio[3]);
    __get_cpuid(1, &id[0], &id[1], &id[2], &id[3]);
    snprintf(text, sizeof(text), "GenuineIntel,%u,%u,%u", (id[0] >> 8 & 15) + (id[0] >> 20 & 255),
             (id[0] >> 4 & 15) | (id[0] >> 12 & 0xf0), id[0] & 15);
    put_feature(out, TD_PERF_FEATURE_CPUID, text);
#endif
    u64 nominal;
    td_pmu_number(pmu, &nominal, 10, "max_nonturbo_ratio");
    bool per_cpu = event->cpu >= 0;
    u64 words[] = {pmu->kind,
                   pmu->attr.type,
                   page->time_shift,
                   page->time_mult,
                   page->time_zero,
                   page->cap_user_time_zero,
                   td_pmu_bits(pmu, "tsc"),
                   td_pmu_bits(pmu, "noretcomp"),
                   per_cpu ? 2 : 0 /* each thread's switches are recorded */,
                   0 /* no snapshot */,
                   per_cpu,
                   td_pmu_bits(pmu, "mtc"),
                   td_pmu_bits(pmu, "mtc_period"),
                   ratio[1],
                   ratio[0],
                   td_pmu_bits(pmu, "cyc"),
                   nominal,
                   0 /* no filter */};
    td_live_put_record(out, TD_PERF_AUXTRACE_INFO, 0, words,
                       pmu->kind == TD_PMU_PT ? sizeof(words) : 7 * sizeof(*words));
}

/* TRCCONFIGR, as the driver sets it for an event. */
static u64 etm4_config(struct td_pmu *pmu)
{
    static const u8 moves[][2] = {{8, 3}, {12, 4}, {14, 6}, {15, 7}, {15, 15}, {29, 12}};
    u64 config = pmu->attr.config;
    u64 value = config & td_pmu_bits(pmu, "timestamp") ? 1 << 11 : 0;
    for (size_t i = 0; i < td_count_of(moves); i++)
        value |= (config >> moves[i][0] & 1) << moves[i][1];
    return value;
}

static void put_etm(struct td_buffer *out, struct td_pmu *pmu, i32 cpu)
{
    static const char *const older[] = {"mgmt/etmccer", "mgmt/etmidr"};
    static const char *const newer[] = {"trcidr/trcidr0", "trcidr/trcidr1",     "trcidr/trcidr2",
                                        "trcidr/trcidr8", "mgmt/trcauthstatus", "mgmt/trcdevarch",
                                        "ts_source"};
    u64 value;
    bool is_newer = td_pmu_number(pmu, &value, 16, "cpu%d/%s", cpu, newer[0]);
    td_pmu_number(pmu, &value, 16, "cpu%d/mgmt/trcdevarch", cpu);
    bool is_ete = (value & 0xffff) == 0x5a13;
    /* A kernel that does not announce its trace IDs numbers them so. */
    u64 words[12] = {0x1010101010101010U * (3 + is_newer + is_ete), (u64)cpu, 0,
                     is_newer ? etm4_config(pmu) : pmu->attr.config, 0x10 + 2 * (u64)cpu};
    size_t count = 5;
    for (size_t i = 0; i < (is_newer ? td_count_of(newer) : td_count_of(older)); i++)
        if (is_ete || i != 5)
            td_pmu_number(pmu, &words[count++], 16, "cpu%d/%s", cpu,
                          is_newer ? newer[i] : older[i]);
    words[2] = count - 3;
    td_put_bytes(out, words, count * sizeof(*words));
}

static td_error *put_coresight(struct td_buffer *out, struct td_pmu *pmu,
                               const struct perf_event_mmap_page *page)
{
    u64 clock[] = {page->time_shift,  page->time_mult, page->time_zero,
                   page->time_cycles, page->time_mask, 1 | (u64)page->cap_user_time_short << 8};
    if (page->cap_user_time_zero)
        td_live_put_record(out, TD_PERF_TIME_CONV, 0, clock, sizeof(clock));
    u64 words[] = {pmu->kind, 1 /* the version */, (u64)pmu->attr.type << 32, 0 /* no snapshot */};
    for (i32 cpu = 0; cpu < pmu->cpus; cpu++)
        words[2] += td_pmu_has_cpu(pmu, cpu);
    struct td_buffer info = {0};
    td_put_bytes(&info, words, sizeof(words));
    for (i32 cpu = 0; cpu < pmu->cpus; cpu++)
        if (td_pmu_has_cpu(pmu, cpu))
            put_etm(&info, pmu, cpu);
    td_error *error = info.failed ? td_no_memory() : NULL;
    if (!error && info.size > UINT16_MAX - sizeof(struct perf_event_header))
        error = td_fail(TRACEDEC_ERROR_INPUT,
                        "cs_etm has too many CPUs to describe; record some with perf record -C");
    if (!error)
        td_live_put_record(out, TD_PERF_AUXTRACE_INFO, 0, info.data, info.size);
    td_buffer_deinit(&info);
    return error;
}

td_error *td_live_put_header(struct td_buffer *out, struct td_live *live)
{
    struct td_pmu *pmu = &live->pmu;
    td_put_bytes(out, "PERFILE2\20\0\0\0\0\0\0", 16);
    td_live_put_record(out, TD_PERF_ATTR, 0, &pmu->attr, sizeof(pmu->attr));
    struct utsname system;
    if (uname(&system) == 0) {
        put_feature(out, TD_PERF_FEATURE_ARCH, system.machine);
        put_feature(out, TD_PERF_FEATURE_RELEASE, system.release);
    }
    td_error *error = NULL;
    if (pmu->kind == TD_PMU_CORESIGHT)
        error = put_coresight(out, pmu, live->events.items->page);
    else if (pmu->kind != TD_PMU_SOFTWARE)
        put_intel(out, pmu, live->events.items);
    error = error ?: td_live_put_system(out, pmu);
    return !error && (out->failed || pmu->out_of_memory) ? td_no_memory() : error;
}

bool td_live_next(struct td_cursor *records, struct td_live_record *record)
{
    record->type = td_take32(records);
    td_take16(records);
    u64 size = td_take16(records) - sizeof(struct perf_event_header);
    record->body = td_take_cursor(records, size - sizeof(record->origin));
    const u8 *origin = td_take(records, sizeof(record->origin));
    if (records->failed)
        return false;
    memcpy(&record->origin, origin, sizeof(record->origin));
    return true;
}
