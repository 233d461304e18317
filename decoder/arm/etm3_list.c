/* Describes the packets of ETMv3 and PTM, as OpenCSD's packet layer reads them. */
#include "decoder/arm/arm_list.h"

#ifdef HAVE_OPENCSD
#include "decoder/arm/opencsd.h"

enum {
    ASYNC_ZEROS = 5,
    MAX_PACKET_SIZE = 64,
    CYCLE_ACCURATE = 1 << 12, /* in ETMCR */
};

struct td_etm3_reader {
    dcd_tree_handle_t tree;
    const struct td_unit *unit;
    struct td_packet *packet; /* during a call */
};

static void add_address(struct td_packet *packet, const ocsd_pkt_vaddr *address, ocsd_isa isa)
{
    td_packet_hex(packet, "address", (u32)address->val);
    if (address->valid_bits < 32)
        td_packet_number(packet, "known_bits", address->valid_bits);
    td_packet_flag(packet, "thumb", isa == ocsd_isa_thumb2 || isa == ocsd_isa_tee);
}

static void add_reason(struct td_packet *packet, ocsd_iSync_reason reason)
{
    static const char *const reasons[] = {"periodic", "trace on", "overflow", "debug exit"};
    td_packet_text(packet, "reason", reasons[reason & 3]);
    if (reason == iSync_TraceRestartAfterOverflow)
        packet->gap = TRACEDEC_GAP_OVERFLOW;
}

/* The two protocols' contexts have the same members, in types of their own. */
#define ADD_CONTEXT(packet, context)                                                               \
    do {                                                                                           \
        if ((context).updated) {                                                                   \
            td_packet_security(packet, !(context).curr_NS);                                        \
            td_packet_flag(packet, "hypervisor", (context).curr_Hyp);                              \
        }                                                                                          \
        if ((context).updated_c)                                                                   \
            td_packet_hex(packet, "context_id", (context).ctxtID);                                 \
        if ((context).updated_v)                                                                   \
            td_packet_hex(packet, "vmid", (context).VMID);                                         \
    } while (0)

static void add_data(struct td_packet *packet, const etmv3_data_t *data)
{
    if (data->update_addr)
        td_packet_hex(packet, "data_address", (u32)data->addr.val);
    if (data->update_dval)
        td_packet_hex(packet, "value", data->value);
}

static void describe_etmv3(const struct td_unit *unit, const ocsd_etmv3_pkt *parsed,
                           struct td_packet *packet)
{
    static const char *const names[] = {
        [ETM3_PKT_BRANCH_ADDRESS] = "BRANCH",
        [ETM3_PKT_A_SYNC] = "ASYNC",
        [ETM3_PKT_CYCLE_COUNT] = "CYCLES",
        [ETM3_PKT_I_SYNC] = "ISYNC",
        [ETM3_PKT_I_SYNC_CYCLE] = "ISYNC",
        [ETM3_PKT_TRIGGER] = "TRIGGER",
        [ETM3_PKT_P_HDR] = "ATOMS",
        [ETM3_PKT_STORE_FAIL] = "STORE_FAILED",
        [ETM3_PKT_OOO_DATA] = "LATE_DATA",
        [ETM3_PKT_OOO_ADDR_PLC] = "DATA_PLACEHOLDER",
        [ETM3_PKT_NORM_DATA] = "DATA",
        [ETM3_PKT_DATA_SUPPRESSED] = "DATA_SUPPRESSED",
        [ETM3_PKT_VAL_NOT_TRACED] = "DATA_NOT_TRACED",
        [ETM3_PKT_IGNORE] = "IGNORE",
        [ETM3_PKT_CONTEXT_ID] = "CONTEXT_ID",
        [ETM3_PKT_VMID] = "VMID",
        [ETM3_PKT_EXCEPTION_ENTRY] = "EXCEPTION_ENTRY",
        [ETM3_PKT_EXCEPTION_EXIT] = "EXCEPTION_RETURN",
        [ETM3_PKT_TIMESTAMP] = "TIMESTAMP",
    };
    ocsd_etmv3_pkt_type type = parsed->type;
    bool is_isync = type == ETM3_PKT_I_SYNC || type == ETM3_PKT_I_SYNC_CYCLE;
    packet->name = type < td_count_of(names) ? names[type] : NULL;
    if (is_isync)
        add_reason(packet, parsed->isync_info.reason);
    if (type == ETM3_PKT_BRANCH_ADDRESS || (is_isync && !parsed->isync_info.no_address))
        add_address(packet, &parsed->addr, parsed->curr_isa);
    if (type == ETM3_PKT_P_HDR)
        td_packet_bits(packet, "atoms", "NE", parsed->atom.En_bits, parsed->atom.num);
    if (type == ETM3_PKT_TIMESTAMP)
        td_packet_hex(packet, "timestamp", parsed->timestamp);
    if (type == ETM3_PKT_CYCLE_COUNT || type == ETM3_PKT_I_SYNC_CYCLE ||
        (type == ETM3_PKT_P_HDR && (unit->arm.etmcr & CYCLE_ACCURATE)))
        td_packet_number(packet, "cycles", parsed->cycle_count);
    if (parsed->exception.bits.present && parsed->exception.number)
        td_packet_exception(packet, unit, parsed->exception.number);
    td_packet_flag(packet, "cancel",
                   parsed->exception.bits.present && parsed->exception.bits.cancel);
    ADD_CONTEXT(packet, parsed->context);
    add_data(packet, &parsed->data);
}

static void describe_ptm(const struct td_unit *unit, const ocsd_ptm_pkt *parsed,
                         struct td_packet *packet)
{
    static const char *const names[] = {
        [PTM_PKT_BRANCH_ADDRESS] = "BRANCH",
        [PTM_PKT_A_SYNC] = "ASYNC",
        [PTM_PKT_I_SYNC] = "ISYNC",
        [PTM_PKT_TRIGGER] = "TRIGGER",
        [PTM_PKT_WPOINT_UPDATE] = "WAYPOINT",
        [PTM_PKT_IGNORE] = "IGNORE",
        [PTM_PKT_CONTEXT_ID] = "CONTEXT_ID",
        [PTM_PKT_VMID] = "VMID",
        [PTM_PKT_ATOM] = "ATOMS",
        [PTM_PKT_TIMESTAMP] = "TIMESTAMP",
        [PTM_PKT_EXCEPTION_RET] = "EXCEPTION_RETURN",
    };
    ocsd_ptm_pkt_type type = parsed->type;
    packet->name = type < td_count_of(names) ? names[type] : NULL;
    if (type == PTM_PKT_I_SYNC)
        add_reason(packet, parsed->i_sync_reason);
    if (type == PTM_PKT_BRANCH_ADDRESS || type == PTM_PKT_I_SYNC || type == PTM_PKT_WPOINT_UPDATE)
        add_address(packet, &parsed->addr, parsed->curr_isa);
    if (type == PTM_PKT_ATOM)
        td_packet_bits(packet, "atoms", "NE", parsed->atom.En_bits, parsed->atom.num);
    if (type == PTM_PKT_TIMESTAMP)
        td_packet_hex(packet, "timestamp", parsed->timestamp);
    if (parsed->cc_valid)
        td_packet_number(packet, "cycles", parsed->cycle_count);
    if (parsed->exception.bits.present && parsed->exception.number)
        td_packet_exception(packet, unit, parsed->exception.number);
    ADD_CONTEXT(packet, parsed->context);
}

static void on_packet(const void *arg, const ocsd_datapath_op_t op, const ocsd_trc_index_t index,
                      const void *parsed, const uint32_t size, const uint8_t *bytes)
{
    (void)index, (void)bytes;
    const struct td_etm3_reader *self = arg;
    if (op != OCSD_OP_DATA || !size || self->packet->size)
        return;
    self->packet->size = size;
    if (self->unit->protocol == TD_PROTOCOL_ETMV3)
        describe_etmv3(self->unit, parsed, self->packet);
    else
        describe_ptm(self->unit, parsed, self->packet);
}

static td_error *create_reader(struct td_lister *lister)
{
    struct td_etm3_reader *self = lister->etm3 = calloc(1, sizeof(*self));
    if (!self)
        return td_no_memory();
    self->unit = lister->unit;
    if (td_opencsd_create(self->unit, OCSD_CREATE_FLG_PACKET_PROC, on_packet, self, &self->tree) ==
        OCSD_ERR_MEM)
        return td_no_memory();
    return self->tree ? NULL
                      : td_fail(TRACEDEC_ERROR_INPUT,
                                "OpenCSD refuses the configuration of this %s trace; check its "
                                "ETMCR, ETMCCER and ETMIDR",
                                td_protocol_name(self->unit->protocol));
}

/* OpenCSD gets a byte at a time, so that it never holds more than one packet. */
static td_error *read_etm3(struct td_lister *lister, const u8 *bytes, size_t size,
                           struct td_packet *packet)
{
    if (td_list_spare_zeros(bytes, size, ASYNC_ZEROS, packet))
        return NULL;
    td_error *error = lister->etm3 ? NULL : create_reader(lister);
    if (error)
        return error;
    struct td_etm3_reader *self = lister->etm3;
    self->packet = packet;
    bool failed = false;
    size_t fed = 0;
    while (fed < size && !packet->size && !failed) {
        enum td_opencsd_answer answer =
            td_opencsd_process(self->tree, OCSD_OP_DATA, 0, bytes + fed++, &(u32){1});
        if (answer == TD_OPENCSD_NO_MEMORY)
            return td_no_memory();
        failed = answer == TD_OPENCSD_REFUSED || fed > MAX_PACKET_SIZE;
    }
    if (failed || (packet->size && (packet->size != fed || !packet->name))) {
        packet->gap = TRACEDEC_GAP_BAD_PACKET;
        td_opencsd_process(self->tree, OCSD_OP_RESET, 0, NULL, NULL);
    }
    return NULL;
}

static void release(struct td_lister *lister)
{
    if (lister->etm3)
        td_opencsd_destroy(lister->etm3->tree);
    free(lister->etm3);
    lister->etm3 = NULL;
}

const struct td_grammar td_grammar_etm3 = {read_etm3, td_etm3_find_sync, 1, 0, release};
#else
static td_error *read_etm3(struct td_lister *lister, const u8 *bytes, size_t size,
                           struct td_packet *packet)
{
    (void)bytes, (void)size, (void)packet;
    return td_fail(TRACEDEC_ERROR_USAGE,
                   "listing %s packets needs OpenCSD, and this tracedec was built without it",
                   td_protocol_name(lister->unit->protocol));
}

const struct td_grammar td_grammar_etm3 = {read_etm3, NULL, 1};
#endif
