/*
 * The reference engine for CoreSight, and the only one for ETMv3 and PTM: OpenCSD follows the code.
 *
 * ETMv4 and ETE packets pass through the project's own parser on their way in. That keeps from
 * OpenCSD what it would misread, and tells when it walks from an address that is out of date.
 */
#include "decoder/arm/arm_flow.h"
#include "decoder/engine.h"

#ifdef HAVE_OPENCSD
#include "decoder/arm/opencsd.h"
#include "decoder/arm/opencsd_elements.h"

/* OpenCSD keeps its trees in one list. */
static pthread_mutex_t trees_lock = PTHREAD_MUTEX_INITIALIZER;

static bool add_decoder(dcd_tree_handle_t tree, const struct td_unit *unit, int flags,
                        FnDefPktDataMon monitor, void *arg)
{
    static const ocsd_core_profile_t profiles[] = {profile_CortexA, profile_CortexR,
                                                   profile_CortexM};
    const struct td_arm_config *arm = &unit->arm;
    ocsd_core_profile_t profile = profiles[arm->profile];
    ocsd_arch_version_t version = arm->profile == TD_PROFILE_M ? ARCH_V8 : ARCH_AA64;
    const u32 id = 0x10;
    ocsd_etmv3_cfg etmv3 = {arm->etmidr, arm->etmcr, arm->etmccer, id, ARCH_V7, profile};
    ocsd_ptm_cfg ptm = {arm->etmidr, arm->etmcr, arm->etmccer, id, ARCH_V7, profile};
    ocsd_etmv4_cfg etmv4 = {arm->idr0,
                            arm->idr1,
                            arm->idr2,
                            arm->idr8,
                            .reg_configr = arm->configr,
                            .reg_traceidr = id,
                            .arch_ver = version,
                            .core_prof = profile};
    ocsd_ete_cfg ete = {arm->idr0,    arm->idr1, arm->idr2, arm->idr8, arm->devarch,
                        arm->configr, id,        version,   profile};
    const struct {
        const char *name;
        const void *config;
        int flags;
    } decoders[] =
        {
            [TD_PROTOCOL_ETMV3] = {OCSD_BUILTIN_DCD_ETMV3, &etmv3, 0},
            [TD_PROTOCOL_PTM] = {OCSD_BUILTIN_DCD_PTM, &ptm, 0},
            [TD_PROTOCOL_ETMV4] = {OCSD_BUILTIN_DCD_ETMV4I, &etmv4, 0},
            [TD_PROTOCOL_ETE] = {OCSD_BUILTIN_DCD_ETE, &ete, ETE_OPFLG_PKTDEC_SRCADDR_N_ATOMS},
        },
      *decoder = &decoders[unit->protocol];
    unsigned char channel;
    if (ocsd_dt_create_decoder(tree, decoder->name, flags | decoder->flags, decoder->config,
                               &channel) != OCSD_OK)
        return false;
    return !monitor || ocsd_dt_attach_packet_callback(tree, channel, OCSD_C_API_CB_PKT_MON,
                                                      (void *)monitor, arg) == OCSD_OK;
}

dcd_tree_handle_t td_opencsd_create(const struct td_unit *unit, int flags, FnDefPktDataMon monitor,
                                    void *arg)
{
    pthread_mutex_lock(&trees_lock);
    dcd_tree_handle_t tree = ocsd_create_dcd_tree(OCSD_TRC_SRC_SINGLE, 0);
    if (tree && !add_decoder(tree, unit, flags, monitor, arg)) {
        ocsd_destroy_dcd_tree(tree);
        tree = NULL;
    }
    pthread_mutex_unlock(&trees_lock);
    return tree;
}

void td_opencsd_destroy(dcd_tree_handle_t tree)
{
    pthread_mutex_lock(&trees_lock);
    if (tree)
        ocsd_destroy_dcd_tree(tree);
    pthread_mutex_unlock(&trees_lock);
}

static void release(struct td_flow_state *state)
{
    struct td_opencsd *self = (struct td_opencsd *)state;
    td_opencsd_destroy(self->tree);
    self->tree = NULL;
}

static bool create_tree(struct td_opencsd *self)
{
    const struct td_unit *unit = self->flow->unit;
    self->tree = td_opencsd_create(
        unit, OCSD_CREATE_FLG_FULL_DECODER,
        unit->protocol == TD_PROTOCOL_ETMV3 ? td_opencsd_on_etmv3_packet : NULL, self);
    pthread_mutex_lock(&trees_lock);
    bool ok = self->tree &&
              ocsd_dt_add_callback_mem_acc(self->tree, 0, UINT64_MAX, OCSD_MEM_SPACE_ANY,
                                           td_opencsd_read_code, self) == OCSD_OK &&
              ocsd_dt_set_gen_elem_outfn(self->tree, td_opencsd_on_element, self) == OCSD_OK;
    pthread_mutex_unlock(&trees_lock);
    if (!ok)
        release(&self->state);
    return ok;
}

static void fall_out_of_step(struct td_opencsd *self, u8 reason)
{
    td_flow_gap(self->flow, reason, NULL, 0);
    ocsd_dt_process_data(self->tree, OCSD_OP_RESET, 0, 0, NULL, NULL);
    self->history = (struct td_etm4_history){0};
    self->in_step = self->owes_address = self->will_pop = false;
    self->misled = self->in_order;
}

/* Gives OpenCSD some bytes, and moves the position past those that it took. */
static void feed(struct td_opencsd *self, const u8 *bytes, u32 size)
{
    uint32_t taken = 0;
    ocsd_datapath_resp_t response = ocsd_dt_process_data(
        self->tree, OCSD_OP_DATA, (ocsd_trc_index_t)self->state.position, size, bytes, &taken);
    if (OCSD_DATA_RESP_IS_FATAL(response) || taken < size)
        fall_out_of_step(self, TRACEDEC_GAP_BAD_PACKET);
    self->state.position += td_max(td_min(taken, size), 1);
}

static void notice_packet(struct td_opencsd *self, const struct td_etm4_packet *packet)
{
    struct td_flow *flow = self->flow;
    if (packet->type == TD_ETM4_TRACE_INFO || packet->type == TD_ETM4_TRACE_ON)
        self->stack_depth = 0;
    if (packet->has_address && !self->owes_address)
        self->will_pop = false;
    if (packet->has_context)
        td_arm_context(flow, &packet->context);
    if (packet->has_address)
        self->mode = td_opencsd_mode_of(self, self->history.context.is_64_bit ? ocsd_isa_aarch64
                                              : packet->is_thumb              ? ocsd_isa_thumb2
                                                                              : ocsd_isa_arm);
    if (packet->type == TD_ETM4_TIMESTAMP) {
        td_flow_time(flow, packet->value);
    } else if (packet->type == TD_ETM4_TRACE_INFO) {
        td_flow_synced(flow);
    } else if (packet->type == TD_ETM4_EXCEPTION_RETURN) {
        td_flow_exception_return(flow);
    } else if (packet->type == TD_ETM4_TRACE_ON) {
        td_flow_leave(flow, 0);
        self->misled = true;
    } else if (packet->has_address) {
        /* It would walk on and on towards an exception that returns behind the current address. */
        self->misled = self->owes_address &&
                       (self->misled || packet->value < td_opencsd_current_address(self) ||
                        td_is_tail_chain(packet->value));
        self->addresses[1] = packet->value;
    } else if (packet->type == TD_ETM4_ATOMS) {
        self->addresses[1] = 0;
        if (self->misled && !self->state.in_gap)
            td_flow_gap(flow, TRACEDEC_GAP_NO_SYNC, NULL, 0);
    }
}

static void feed_etm4_packet(struct td_opencsd *self, const struct td_span *span)
{
    struct td_flow *flow = self->flow;
    u64 *position = &self->state.position;
    const u8 *bytes = td_span_at(span, *position);
    struct td_etm4_packet packet =
        td_etm4_parse(flow->unit, &self->history, bytes, span->readable - *position);
    if (self->owes_address && packet.type != TD_ETM4_ADDRESS && packet.type != TD_ETM4_CONTEXT &&
        packet.type != TD_ETM4_IGNORE && packet.type != TD_ETM4_OVERFLOW)
        packet.type = TD_ETM4_BAD; /* it would crash on an exception that has no address */
    bool underflows = packet.type == TD_ETM4_EXCEPTION && self->will_pop && !self->stack_depth &&
                      td_etm4_has_return_stack(flow->unit);
    if (self->in_order && (packet.type == TD_ETM4_CANCEL || underflows))
        packet.type = TD_ETM4_BAD;
    if (!packet.size) {
        td_skip_cut_packet(flow, span);
    } else if (packet.type == TD_ETM4_BAD || packet.type == TD_ETM4_OVERFLOW) {
        fall_out_of_step(self, packet.type ? TRACEDEC_GAP_OVERFLOW : TRACEDEC_GAP_BAD_PACKET);
        *position += packet.type ? packet.size : 1;
    } else if (packet.type == TD_ETM4_IGNORE || packet.type == TD_ETM4_INSTRUMENTATION ||
               (self->in_order &&
                (packet.type == TD_ETM4_CYCLES || packet.type == TD_ETM4_COMMIT))) {
        *position += packet.size;
    } else {
        if (self->in_order)
            notice_packet(self, &packet);
        if (packet.type != TD_ETM4_CONTEXT)
            self->owes_address = packet.type == TD_ETM4_EXCEPTION ||
                                 (packet.type == TD_ETM4_Q && !packet.has_address);
        feed(self, bytes, packet.size);
    }
}

/* ETMv3 and PTM synchronise with five zeros and 0x80. */
size_t td_older_find_sync(const u8 *bytes, size_t size)
{
    const u8 *sync = memmem(bytes, size, "\0\0\0\0\0\200", 6);
    return sync ? (size_t)(sync - bytes) : size;
}

static void step(struct td_opencsd *self, const struct td_span *span)
{
    struct td_flow *flow = self->flow;
    const u64 *position = &self->state.position;
    bool is_etm4 = flow->unit->protocol >= TD_PROTOCOL_ETMV4;
    if (!self->in_step) {
        self->in_step =
            td_skip_to_sync(flow, span, is_etm4 ? td_etm4_find_sync : td_older_find_sync,
                            is_etm4 ? TD_ETM4_PADDING : 0);
        if (self->in_step && is_etm4 && !self->started)
            td_flow_time(flow,
                         td_etm4_first_timestamp(flow->unit, td_span_at(span, *position),
                                                 td_min(span->readable - *position, TD_LOOKAHEAD)));
        self->started |= self->in_step;
    } else if (is_etm4) {
        feed_etm4_packet(self, span);
    } else {
        feed(self, td_span_at(span, *position),
             (u32)td_min(span->readable - *position, TD_OPENCSD_SLICE));
    }
}

static bool decode(struct td_flow *flow, const struct td_span *span)
{
    struct td_opencsd *self = (struct td_opencsd *)flow->state;
    self->flow = flow;
    if (!self->tree) {
        self->in_order = flow->unit->protocol >= TD_PROTOCOL_ETMV4 && !flow->unit->arm.idr8;
        self->misled = self->in_order;
        self->mode = flow->unit->arm.profile == TD_PROFILE_M ? TD_ISA_T32 : TD_ISA_A32;
    }
    if (!self->tree && !create_tree(self)) {
        td_flow_gap(flow, TRACEDEC_GAP_UNSUPPORTED, "a configuration that OpenCSD refuses", 0);
        self->state.position = span->end;
        return true;
    }
    while (self->state.position < span->end && !td_output_is_full(flow->output))
        step(self, span);
    if (self->state.position < span->end)
        return false;
    if (span->last && self->in_step)
        ocsd_dt_process_data(self->tree, OCSD_OP_EOT, 0, 0, NULL, NULL);
    return true;
}

const struct td_engine td_engine_opencsd = {sizeof(struct td_opencsd), decode, NULL, release};
#endif
