/* What ETMv4 and ETE packets alone say of the unit that wrote them. */
#include "decoder/protocols.h"

static void note_commit(struct td_fit *fit, u32 count)
{
    if (count > fit->widest_commit)
        fit->widest_commits = 0;
    fit->widest_commit = (u32)td_max(fit->widest_commit, count);
    fit->widest_commits += count == fit->widest_commit;
}

static void read_etm4(const struct td_unit *unit, const u8 *bytes, size_t size, struct td_fit *fit)
{
    struct td_etm4_history history = {0};
    u64 commits = 0;
    for (size_t at = td_etm4_find_sync(bytes, size); at < size;) {
        history.context.context_id = UINT32_MAX; /* to see whether the packet has one */
        struct td_etm4_packet packet = td_etm4_parse(unit, &history, bytes + at, size - at);
        if (!packet.size)
            break;
        at += packet.size;
        if (packet.type == TD_ETM4_BAD || packet.type == TD_ETM4_OVERFLOW) {
            fit->bad_packets += packet.type == TD_ETM4_BAD;
            at += td_etm4_find_sync(bytes + at, size - at);
        }
        if (packet.type == TD_ETM4_TRACE_INFO && at - packet.size < TD_SPAN_SLACK)
            fit->info = (u32)packet.value;
        if (packet.type == TD_ETM4_COMMIT || (packet.type == TD_ETM4_CYCLES && packet.count)) {
            note_commit(fit, packet.count);
            commits++;
        }
        fit->has_commits = commits > 4 * fit->bad_packets; /* damage can look like a few */
        fit->has_context_ids |= history.context.context_id != UINT32_MAX;
        fit->is_64_bit |= packet.has_context && packet.context.is_64_bit;
    }
}

static size_t count_flaws(const struct td_unit *unit, const u8 *bytes, size_t size)
{
    struct td_etm4_history history = {0};
    size_t flaws = 0;
    for (size_t at = 0; at < size;) {
        struct td_etm4_packet packet = td_etm4_parse(unit, &history, bytes + at, size - at);
        if (!packet.size)
            break;
        bool is_bad =
            packet.type == TD_ETM4_BAD || (packet.type >= TD_ETM4_COMMIT && !unit->arm.idr8);
        flaws += is_bad;
        at += is_bad ? 1 : packet.size;
    }
    return flaws;
}

const struct td_trial_reader td_trial_etm4 = {read_etm4, count_flaws};
