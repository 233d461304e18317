/* Describes the packets of ETMv3 and PTM. */
#include "decoder/arm/arm_list.h"

static const char *const names[] = {
    [TD_ETM3_BROKEN] = "CUT",
    [TD_ETM3_ASYNC] = "ASYNC",
    [TD_ETM3_IGNORE] = "IGNORE",
    [TD_ETM3_TRIGGER] = "TRIGGER",
    [TD_ETM3_CYCLES] = "CYCLES",
    [TD_ETM3_TIMESTAMP] = "TIMESTAMP",
    [TD_ETM3_CONTEXT_ID] = "CONTEXT_ID",
    [TD_ETM3_VMID] = "VMID",
    [TD_ETM3_DATA] = "DATA",
    [TD_ETM3_LATE_DATA] = "LATE_DATA",
    [TD_ETM3_DATA_PLACEHOLDER] = "DATA_PLACEHOLDER",
    [TD_ETM3_DATA_SUPPRESSED] = "DATA_SUPPRESSED",
    [TD_ETM3_DATA_NOT_TRACED] = "DATA_NOT_TRACED",
    [TD_ETM3_STORE_FAILED] = "STORE_FAILED",
    [TD_ETM3_EXCEPTION_ENTRY] = "EXCEPTION_ENTRY",
    [TD_ETM3_EXCEPTION_RETURN] = "EXCEPTION_RETURN",
    [TD_ETM3_ISYNC] = "ISYNC",
    [TD_ETM3_ATOMS] = "ATOMS",
    [TD_ETM3_BRANCH] = "BRANCH",
    [TD_ETM3_WAYPOINT] = "WAYPOINT",
};

static void add_address(const struct td_etm3_history *history, struct td_packet *packet)
{
    td_packet_hex(packet, "address", history->address);
    if (history->known_bits < 32)
        td_packet_number(packet, "known_bits", history->known_bits);
    td_packet_flag(packet, "thumb", history->isa == TD_ETM3_THUMB);
}

static void add_context(const struct td_arm_context *context, const struct td_etm3_packet *parsed,
                        struct td_packet *packet)
{
    if (parsed->has_state) {
        td_packet_security(packet, context->security);
        td_packet_flag(packet, "hypervisor", context->level == 2);
    }
    if (parsed->has_context_id)
        td_packet_hex(packet, "context_id", context->context_id);
    if (parsed->type == TD_ETM3_VMID)
        td_packet_hex(packet, "vmid", context->vmid);
}

static void read_etm3(struct td_lister *lister, const u8 *bytes, size_t size,
                      struct td_packet *packet)
{
    static const char *const reasons[] = {"periodic", "trace on", "overflow", "debug exit"};
    if (td_list_spare_zeros(bytes, size, TD_ETM3_ASYNC_ZEROS, packet))
        return;
    struct td_etm3_history *history = &lister->history.etm3;
    struct td_etm3_packet parsed = td_etm3_parse(lister->unit, history, bytes, size);
    if (!parsed.size || (parsed.type == TD_ETM3_IGNORE && !*bytes))
        return;
    packet->name = names[parsed.type];
    packet->size = parsed.size;
    if (parsed.type <= TD_ETM3_BROKEN)
        packet->gap = parsed.type ? TRACEDEC_GAP_LOST_DATA : TRACEDEC_GAP_BAD_PACKET;
    else if (parsed.reason == TD_ETM3_OVERFLOW)
        packet->gap = TRACEDEC_GAP_OVERFLOW;

    if (parsed.type == TD_ETM3_ISYNC)
        td_packet_text(packet, "reason", reasons[parsed.reason]);
    if (parsed.has_address)
        add_address(history, packet);
    td_packet_bits(packet, "atoms", "NE", parsed.atoms, parsed.atom_count);
    if (parsed.type == TD_ETM3_TIMESTAMP)
        td_packet_hex(packet, "timestamp", parsed.value);
    if (parsed.has_cycles)
        td_packet_number(packet, "cycles", parsed.cycles);
    if (parsed.exception)
        td_packet_exception(packet, lister->unit, parsed.exception);
    td_packet_flag(packet, "cancel", parsed.cancels);
    add_context(&history->context, &parsed, packet);
    if (parsed.has_data_address)
        td_packet_hex(packet, "data_address", history->data_address);
    if (parsed.has_value)
        td_packet_hex(packet, "value", parsed.value);
}

const struct td_grammar td_grammar_etm3 = {read_etm3, 1};
