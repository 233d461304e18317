#include "decoder/intel/pt_clock.h"

enum {
    MAX_SLIP = 1 << 16, /* a TSC packet can lag an estimate by a little */
};

static u64 crystal_to_tsc(const struct td_pt_config *config, u64 ticks)
{
    u64 numerator = config->tsc_per_ctc_numerator;
    u64 denominator = config->tsc_per_ctc_denominator;
    return ticks / denominator * numerator + ticks % denominator * numerator / denominator;
}

static void restart_cycles(struct td_pt_clock *clock)
{
    clock->cycle_base = clock->now;
    clock->cycles = 0;
}

static void on_tsc(struct td_pt_clock *clock, const struct td_pt_config *config, u64 low_bits)
{
    /* Of the values with these 56 bits, take the nearest to one that is known. */
    u64 near = config->recent_tsc;
    clock->tsc = near >> 55 ? near + td_sign_extend(low_bits - near, 56) : low_bits;
    if (clock->now - clock->tsc >= MAX_SLIP)
        clock->now = clock->tsc;
    clock->has_crystal = clock->mtc_is_first = false;
    clock->crystal_base = clock->crystal_ticks = clock->last_mtc = 0;
    clock->tsc_per_cycle = 0;
    restart_cycles(clock);
}

static void on_tma(struct td_pt_clock *clock, const struct td_pt_config *config, u64 payload)
{
    if (!config->tsc_per_ctc_denominator || !clock->tsc)
        return;
    u32 crystal = payload & 0xffff;
    u32 into_period = crystal & ((1U << config->mtc_shift) - 1);
    clock->crystal_base =
        clock->tsc - (payload >> 24 & 0x1ff) - crystal_to_tsc(config, into_period);
    clock->crystal_ticks = 0;
    clock->last_mtc = (u8)(crystal >> config->mtc_shift);
    clock->has_crystal = clock->mtc_is_first = true;
}

/* Returns the time of an MTC packet. */
static u64 count_mtc(struct td_pt_clock *clock, const struct td_pt_config *config, u8 mtc)
{
    /* TMA has only 16 bits of the crystal clock, which may not reach an MTC's top bits. */
    unsigned bits = clock->mtc_is_first ? (unsigned)td_min(8, 16U - config->mtc_shift) : 8;
    u64 periods = ((mtc - clock->last_mtc - 1U) & ((1U << bits) - 1)) + 1;
    clock->crystal_ticks += periods << config->mtc_shift;
    clock->last_mtc = mtc;
    clock->mtc_is_first = false;
    return clock->crystal_base + crystal_to_tsc(config, clock->crystal_ticks);
}

static double nominal_rate(const struct td_pt_clock *clock, const struct td_pt_config *config)
{
    return clock->core_ratio ? (double)config->nominal_ratio / clock->core_ratio : 0;
}

/* Counts the cycles up to the next exact MTC. Returns 0 if the core may have paused before it. */
static double measure_rate(struct td_pt_clock clock, const struct td_pt_config *config,
                           const u8 *bytes, size_t size)
{
    struct td_pt_history history = {0};
    u64 cycles = 0;
    bool after_cyc = false;
    for (size_t at = 0; at < size;) {
        struct td_pt_packet packet = td_pt_parse(&history, bytes + at, size - at);
        u8 type = packet.size ? packet.type : TD_PT_BAD;
        at += packet.size;
        if (type == TD_PT_CYC)
            cycles += packet.payload;
        u64 then = type == TD_PT_MTC ? count_mtc(&clock, config, (u8)packet.payload) : 0;
        if (then > clock.now && after_cyc && cycles) {
            double rate = (double)(then - clock.now) / (double)cycles;
            double nominal = nominal_rate(&clock, config);
            return nominal > 0 && rate > 1.25 * nominal ? 0 : rate;
        }
        if (type == TD_PT_BAD || type == TD_PT_TSC || type == TD_PT_TIP_PGD || type == TD_PT_OVF ||
            type == TD_PT_TRACESTOP || (type >= TD_PT_EXSTOP && type <= TD_PT_PWRX) ||
            (type == TD_PT_CBR && (u8)packet.payload != clock.core_ratio))
            break;
        if (type != TD_PT_PAD)
            after_cyc = type == TD_PT_CYC;
    }
    return 0;
}

static void on_cyc(struct td_pt_clock *clock, const struct td_pt_config *config, u64 cycles)
{
    clock->cycles += cycles;
    double rate = clock->tsc_per_cycle > 0 ? clock->tsc_per_cycle : nominal_rate(clock, config);
    double elapsed = rate * (double)clock->cycles;
    if (clock->cycle_base && elapsed < 0x1p56)
        clock->now = td_max(clock->now, clock->cycle_base + (u64)elapsed);
}

void td_pt_clock_update(struct td_pt_clock *clock, const struct td_pt_config *config,
                        const struct td_pt_packet *packet, const u8 *ahead, size_t size)
{
    switch (packet->type) {
    case TD_PT_PAD:
        return;
    case TD_PT_TSC:
        on_tsc(clock, config, packet->payload);
        break;
    case TD_PT_TMA:
        on_tma(clock, config, packet->payload);
        break;
    case TD_PT_MTC:
        if (!clock->has_crystal)
            break;
        clock->now = td_max(clock->now, count_mtc(clock, config, (u8)packet->payload));
        if (clock->after_cyc) {
            restart_cycles(clock);
            clock->tsc_per_cycle = measure_rate(*clock, config, ahead, size);
        }
        break;
    case TD_PT_CYC:
        on_cyc(clock, config, packet->payload);
        break;
    case TD_PT_CBR:
        if ((u8)packet->payload != clock->core_ratio)
            restart_cycles(clock);
        clock->core_ratio = (u8)packet->payload;
        break;
    case TD_PT_TRACESTOP:
        clock->has_crystal = false;
        break;
    default:
        break;
    }
    clock->after_cyc = packet->type == TD_PT_CYC;
}
