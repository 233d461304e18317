/*
 * A bare buffer does not say how its trace unit was set up. Each setting that matters is tried in
 * turn on a sample, and another replaces the preset only if the trace then fits better.
 */
#include "image/placed.h"
#include "sources/raw/raw.h"

enum {
    CONFIGR_CONTEXT_ID = 1 << 6,
    CONFIGR_RETURN_STACK = 1 << 12,
    IDR0_Q_ELEMENTS = 3 << 15,
    IDR0_COMMITS_APART = 1 << 29,
    IDR2_SIZES = 0x3ff << 5,
    ETMCR_CYCLE_ACCURATE = 1 << 12,
    ETMCR_CONTEXT_SIZE = 3 << 14,
    ETMCR_TIMESTAMPS = 1 << 28,
    ETMCR_RETURN_STACK = 1 << 29,
    ETMCCER_RETURN_STACK = 1 << 23,
    ETMIDR_OTHER_BRANCHES = 1 << 20,
    MAX_SPECULATION = 255,
};

#define IDR2_WAITS_HAVE_ATOMS 0x80000000U

struct search {
    struct td_capture *capture;
    const struct td_buffer *sample;
    struct td_unit best;
    struct td_fit fit;
    bool has_model;
    td_error *error;
};

static i64 merit(const struct td_fit *fit)
{
    return (i64)fit->proofs - (i64)fit->mismatches - 16 * (i64)fit->bad_packets;
}

int td_raw_compare_fits(const struct td_fit *a, const struct td_fit *b)
{
    if (merit(a) != merit(b))
        return merit(a) > merit(b) ? 1 : -1;
    if (!a->instructions != !b->instructions)
        return a->instructions ? 1 : -1;
    return td_compare(b->strays, a->strays);
}

static td_error *run_trial(const struct td_capture *capture, const struct td_unit *unit,
                           const struct td_buffer *sample, struct td_fit *fit)
{
    return capture->trial(capture, unit, (const u8 *)(sample->size ? sample->data : ""),
                          sample->size, fit);
}

td_error *td_raw_try(struct td_capture *capture, struct td_unit *unit,
                     const struct td_buffer *sample, struct td_fit *fit)
{
    return td_give_views(capture, unit) ? run_trial(capture, unit, sample, fit) : td_no_memory();
}

static struct td_fit fit_of(struct search *search, const struct td_unit *unit)
{
    struct td_fit fit = {0};
    if (!search->error)
        search->error = run_trial(search->capture, unit, search->sample, &fit);
    return fit;
}

/* Makes `*unit` the best so far with other registers. False if --reg leaves it as it is. */
static bool vary(const struct search *search, struct td_arm_config arm, struct td_unit *unit)
{
    *unit = search->best;
    unit->arm = arm;
    td_raw_set_registers(search->capture, unit);
    return memcmp(&unit->arm, &search->best.arm, sizeof(arm)) != 0;
}

static void adopt(struct search *search, struct td_arm_config arm)
{
    struct td_unit unit;
    if (vary(search, arm, &unit))
        search->best = unit;
}

static void consider(struct search *search, struct td_arm_config arm)
{
    struct td_unit unit;
    if (!vary(search, arm, &unit))
        return;
    struct td_fit fit = fit_of(search, &unit);
    if (td_raw_compare_fits(&fit, &search->fit) > 0) {
        search->best = unit;
        search->fit = fit;
    }
}

/*
 * The search has the return stack on. It was off if most returns from leaf functions decode without
 * it, since the unit would have left out their addresses. In the wrong code a stack only invents
 * returns, so it must also clear up most mismatches.
 */
static void consider_no_return_stack(struct search *search, struct td_arm_config arm)
{
    struct td_unit unit;
    if (!vary(search, arm, &unit))
        return;
    struct td_fit fit = fit_of(search, &unit);
    bool needed = search->fit.leaf_returns ? search->fit.leaf_returns > 2 * fit.leaf_returns
                                           : merit(&search->fit) > merit(&fit);
    bool unseen = !search->fit.leaf_returns && search->sample->size >= TD_RAW_SAMPLE;
    bool helps = 2 * search->fit.mismatches <= fit.mismatches;
    if (!helps || (!needed && !unseen))
        search->best = unit;
}

static void consider_sizes(struct search *search)
{
    static const u32 sizes[] = {4 << 5 | 1 << 10, 4 << 5 | 2 << 10, 4 << 5 | 4 << 10};
    for (size_t i = 0; i < td_count_of(sizes); i++) {
        struct td_arm_config arm = search->best.arm;
        arm.idr2 = (arm.idr2 & ~(u32)IDR2_SIZES) | sizes[i];
        consider(search, arm);
    }
}

/* What shapes the packets. The unit has no views yet. */
static void infer_etm4_packets(struct search *search)
{
    struct td_arm_config arm = search->best.arm;
    /* The A profile has no tracing of conditions, loads or stores. */
    u32 info = fit_of(search, &search->best).info & (arm.profile == TD_PROFILE_A ? 1 : UINT32_MAX);
    arm.configr =
        CONFIGR_RETURN_STACK | (info & 1) << 4 | (info >> 1 & 7) << 8 | (info >> 4 & 3) << 1;
    adopt(search, arm);
    search->fit = fit_of(search, &search->best);
    for (unsigned round = 0; round < 2 && search->fit.bad_packets; round++) {
        consider_sizes(search);
        arm = search->best.arm;
        arm.idr0 ^= IDR0_COMMITS_APART;
        consider(search, arm);
        arm = search->best.arm;
        arm.idr0 |= search->best.protocol == TD_PROTOCOL_ETE ? IDR0_Q_ELEMENTS : 0;
        consider(search, arm);
    }
    arm = search->best.arm;
    arm.configr |= search->fit.has_context_ids ? CONFIGR_CONTEXT_ID : 0;
    arm.idr8 = search->fit.has_commits ? MAX_SPECULATION : 0;
    adopt(search, arm);
}

static void infer_etm4(struct search *search)
{
    infer_etm4_packets(search);
    if (!search->error)
        search->error = td_raw_try(search->capture, &search->best, search->sample, &search->fit);
    struct td_arm_config arm = search->best.arm;
    /* Cycle counts commit relative to it. */
    while (search->fit.bad_packets && arm.idr8 > 1 && arm.idr8 <= MAX_SPECULATION) {
        arm.idr8--;
        consider(search, arm);
    }
    arm = search->best.arm;
    arm.idr2 ^= IDR2_WAITS_HAVE_ATOMS;
    if (search->fit.mismatches && !search->has_model)
        consider(search, arm);
    if (search->fit.mismatches && !search->has_model)
        consider_sizes(search);
    arm = search->best.arm;
    arm.configr &= ~(u32)CONFIGR_RETURN_STACK;
    consider_no_return_stack(search, arm);
}

/* Timestamps have a header of their own, so it does no harm to expect them. */
static void infer_etm3(struct search *search)
{
    bool is_ptm = search->best.protocol == TD_PROTOCOL_PTM;
    struct td_arm_config arm = search->best.arm;
    arm.etmcr = ETMCR_TIMESTAMPS | (is_ptm ? ETMCR_RETURN_STACK : 0);
    arm.etmccer |= is_ptm ? ETMCCER_RETURN_STACK : 0;
    adopt(search, arm);
    search->error = td_raw_try(search->capture, &search->best, search->sample, &search->fit);
    unsigned encodings = is_ptm || search->has_model ? 1 : 2;
    for (u32 choice = 1; choice < 8 * encodings; choice++) {
        struct td_arm_config other = arm;
        other.etmcr |= (choice & 1 ? ETMCR_CYCLE_ACCURATE : 0) | (-(choice >> 1) & 3) << 14;
        other.etmidr ^= choice & 8 ? ETMIDR_OTHER_BRANCHES : 0;
        if (arm.profile != TD_PROFILE_M || !(choice & 7))
            consider(search, other);
    }
    arm = search->best.arm;
    arm.etmcr &= ~(u32)ETMCR_RETURN_STACK;
    consider_no_return_stack(search, arm);
}

static bool is_given(const struct td_capture *capture, const struct td_unit *unit, size_t member)
{
    struct td_unit ones = {.trace_id = unit->trace_id};
    struct td_unit zeros = ones;
    memset(&ones.arm, 0xff, sizeof(ones.arm));
    td_raw_set_registers(capture, &ones);
    td_raw_set_registers(capture, &zeros);
    return td_load32((u8 *)&ones.arm + member) == td_load32((u8 *)&zeros.arm + member);
}

#define IS_GIVEN(name)                                                                             \
    is_given(search->capture, &search->best, offsetof(struct td_arm_config, name))

static const char *on_if(u32 bits)
{
    return bits ? "on" : "off";
}

static void put_findings(const struct search *search, const struct td_arm_config *preset,
                         struct td_buffer *text)
{
    const struct td_arm_config *arm = &search->best.arm;
    if (search->best.protocol >= TD_PROTOCOL_ETMV4) {
        if (!IS_GIVEN(configr))
            td_printf(text, ", return stack %s (TRCCONFIGR=0x%x)",
                      on_if(arm->configr & CONFIGR_RETURN_STACK), arm->configr);
        if (arm->idr0 != preset->idr0)
            td_printf(text, ", TRCIDR0=0x%x", arm->idr0);
        if (arm->idr2 != preset->idr2 || (!search->has_model && !IS_GIVEN(idr2)))
            td_printf(text, ", context ID of %u bytes and VMID of %u (TRCIDR2=0x%x)",
                      arm->idr2 >> 5 & 31, arm->idr2 >> 10 & 31, arm->idr2);
        if (arm->idr8 != preset->idr8)
            td_printf(text, ", speculation whose depth is only assumed (TRCIDR8=0x%x)", arm->idr8);
        return;
    }
    if (!IS_GIVEN(etmcr))
        td_printf(text, ", cycle counts %s, context ID of %u bytes, return stack %s (ETMCR=0x%x)",
                  on_if(arm->etmcr & ETMCR_CYCLE_ACCURATE),
                  1U << ((arm->etmcr & ETMCR_CONTEXT_SIZE) >> 14) >> 1,
                  on_if(arm->etmcr & ETMCR_RETURN_STACK), arm->etmcr);
    if (arm->etmidr != preset->etmidr)
        td_printf(text, ", ETMIDR=0x%x", arm->etmidr);
}

td_error *td_raw_infer(struct td_capture *capture, struct td_unit *unit,
                       const struct td_buffer *sample, struct td_buffer *findings)
{
    struct search search = {capture, sample, *unit};
    search.has_model = td_raw_setting(capture, TD_SETS_MODEL, unit->trace_id);
    search.best.views = NULL;
    if (unit->protocol >= TD_PROTOCOL_ETMV4)
        infer_etm4(&search);
    else
        infer_etm3(&search);
    if (findings)
        put_findings(&search, &unit->arm, findings);
    *unit = search.best;
    return search.error;
}
