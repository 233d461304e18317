/*
 * The reference engine for CoreSight, and the only one for ETMv3 and PTM: OpenCSD follows the code.
 *
 * ETMv4 and ETE packets pass through the project's own parser on their way in. That keeps from
 * OpenCSD what it would misread, and tells when it walks from an address that is out of date.
 */
#include "decoder/arm/arm_flow.h"
#include "decoder/engine.h"

#ifdef HAVE_OPENCSD
#include "base/headroom.h"
#include "decoder/arm/opencsd.h"
#include "decoder/arm/opencsd_elements.h"

enum {
    MAX_UNANSWERED = 1 << 16, /* packets, which OpenCSD keeps until an atom or a commit comes */
};

static void release(struct td_flow_state *state)
{
    struct td_opencsd *self = (struct td_opencsd *)state;
    td_opencsd_destroy(self->tree);
    self->tree = NULL;
}

/* Its own recovery from an error goes on to use what it has freed, so it must halt instead. */
static ocsd_err_t create_tree(struct td_opencsd *self)
{
    const struct td_unit *unit = self->flow->unit;
    ocsd_err_t status = td_opencsd_create(
        unit, OCSD_CREATE_FLG_FULL_DECODER | OCSD_OPFLG_PKTDEC_HALT_BAD_PKTS,
        unit->protocol < TD_PROTOCOL_ETMV4 ? td_opencsd_on_packet : NULL, self, &self->tree);
    if (status == OCSD_OK)
        status = td_opencsd_lend_code(self);
    if (status == OCSD_OK)
        status = ocsd_dt_set_gen_elem_outfn(self->tree, td_opencsd_on_element, self);
    if (status != OCSD_OK)
        release(&self->state);
    return status;
}

static bool process(struct td_opencsd *self, ocsd_datapath_op_t op, const u8 *bytes, u32 *size)
{
    enum td_opencsd_answer answer =
        td_opencsd_process(self->tree, op, self->state.position, bytes, size);
    self->flow->output->failed |= answer == TD_OPENCSD_NO_MEMORY;
    return answer != TD_OPENCSD_REFUSED;
}

static void fall_out_of_step(struct td_opencsd *self, u8 reason)
{
    td_flow_gap(self->flow, reason, NULL, 0);
    process(self, OCSD_OP_RESET, NULL, NULL);
    self->history = (struct td_etm4_history){0};
    self->in_step = self->owes_address = self->has_spoken = false;
    self->latest_atoms = self->unanswered = 0;
    self->misled = self->in_order;
}

/* Gives OpenCSD some bytes, and moves the position past those that it took. */
static void feed(struct td_opencsd *self, const u8 *bytes, u32 size)
{
    u32 taken = size;
    if (!process(self, OCSD_OP_DATA, bytes, &taken))
        fall_out_of_step(self, TRACEDEC_GAP_BAD_PACKET);
    self->state.position += td_max(td_min(taken, size), 1);
}

/* It would walk on and on towards an exception that returns behind the current address. */
static void notice_address(struct td_opencsd *self, u64 address, unsigned mode_before)
{
    u64 current = td_opencsd_current_address(self);
    bool is_behind = self->owes_address && address < current;
    if (is_behind && !self->misled && self->state.phase == TD_FLOW_BRANCHED)
        td_flow_enter(self->flow, current, mode_before);
    self->misled = is_behind || (self->owes_address && (self->misled || td_is_tail_chain(address)));
    self->addresses[1] = address;
}

static void notice_packet(struct td_opencsd *self, const struct td_etm4_packet *packet)
{
    struct td_flow *flow = self->flow;
    unsigned mode = self->mode;
    if (packet->has_context || packet->type == TD_ETM4_TIMESTAMP ||
        packet->type == TD_ETM4_TRACE_ON)
        td_opencsd_forget_code(self);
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
    } else if (packet->type == TD_ETM4_TRACE_ON || packet->type == TD_ETM4_DISCARD) {
        td_flow_leave(flow, 0);
        self->misled = true;
    } else if (packet->has_address) {
        notice_address(self, packet->value, mode);
    } else if (packet->type == TD_ETM4_EXCEPTION && packet->shares_address) {
        self->addresses[1] = 0;
    } else if (packet->type == TD_ETM4_ATOMS) {
        self->addresses[1] = self->unanswered = 0;
        if (self->misled && !self->state.in_gap)
            td_flow_gap(flow, TRACEDEC_GAP_NO_SYNC, NULL, 0);
    }
}

/*
 * A mispredict removes every address after the latest atom. OpenCSD crashes on an exception or a
 * Q element that has lost its own.
 */
static bool mispredicts_no_atom(struct td_opencsd *self, const struct td_etm4_packet *packet)
{
    u64 *atoms = &self->latest_atoms;
    if (packet->atom_count)
        *atoms = ~(~*atoms << packet->atom_count);
    else if (td_etm4_is_p0(self->flow->unit, packet->type))
        *atoms <<= 1;
    if (packet->type != TD_ETM4_CANCEL)
        return false;
    *atoms = packet->count < 64 ? *atoms >> packet->count : 0;
    return packet->mispredict && !(*atoms & 1);
}

/* It would refuse these, or keep them to no purpose. */
static bool is_withheld(const struct td_opencsd *self, u8 type)
{
    if (type == TD_ETM4_IGNORE || type == TD_ETM4_INSTRUMENTATION || type == TD_ETM4_EVENT)
        return true;
    return self->in_order &&
           (type == TD_ETM4_CYCLES || type == TD_ETM4_COMMIT || type == TD_ETM4_TIMESTAMP ||
            type == TD_ETM4_TIMESTAMP_MARKER || type == TD_ETM4_DISCARD);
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
    if ((self->in_order ? packet.type == TD_ETM4_CANCEL : mispredicts_no_atom(self, &packet)) ||
        self->unanswered > MAX_UNANSWERED)
        packet.type = TD_ETM4_BAD;
    if (!packet.size) {
        td_skip_cut_packet(flow, span);
    } else if (packet.type == TD_ETM4_BAD || packet.type == TD_ETM4_OVERFLOW) {
        fall_out_of_step(self, packet.type ? TRACEDEC_GAP_OVERFLOW : TRACEDEC_GAP_BAD_PACKET);
        *position += packet.type ? packet.size : 1;
    } else {
        if (self->in_order)
            notice_packet(self, &packet);
        if (is_withheld(self, packet.type)) {
            *position += packet.size;
            return;
        }
        self->unanswered++;
        if (packet.type != TD_ETM4_CONTEXT)
            self->owes_address = packet.type == TD_ETM4_EXCEPTION ||
                                 (packet.type == TD_ETM4_Q && !packet.has_address);
        self->ranges = 0;
        feed(self, bytes, packet.size);
        /* It passes over the atoms that come while it waits for an address. */
        if (self->in_order && self->ranges < packet.atom_count && !self->state.in_gap) {
            td_flow_gap(flow, TRACEDEC_GAP_IMAGE_MISMATCH, "an indirect branch has no target",
                        self->state.branch.from);
            self->misled = true;
        }
    }
}

/* ETMv3 and PTM synchronise with five zeros and 0x80. */
size_t td_etm3_find_sync(const u8 *bytes, size_t size)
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
        self->in_step = td_skip_to_sync(flow, span, is_etm4 ? td_etm4_find_sync : td_etm3_find_sync,
                                        is_etm4 ? TD_ETM4_PADDING : 0);
        if (self->in_step && is_etm4 && !self->started)
            td_flow_time(flow,
                         td_etm4_first_timestamp(flow->unit, td_span_at(span, *position),
                                                 td_min(span->readable - *position, TD_LOOKAHEAD)));
        self->started |= self->in_step;
    } else if (is_etm4) {
        feed_etm4_packet(self, span);
    } else {
        const u8 *bytes = td_span_at(span, *position);
        u32 size = (u32)td_min(span->readable - *position, TD_OPENCSD_SLICE);
        for (u32 i = 0; i < size; i++)
            if (bytes[i]) /* zeros at the end may be padding */
                self->bytes_end = (u32)*position + i + 1;
        feed(self, bytes, size);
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
    ocsd_err_t status = self->tree ? OCSD_OK : create_tree(self);
    if (status == OCSD_ERR_MEM || !td_has_headroom()) {
        flow->output->failed = true;
        return true;
    }
    if (status != OCSD_OK) {
        td_flow_gap(flow, TRACEDEC_GAP_UNSUPPORTED, "a configuration that OpenCSD refuses", 0);
        self->state.position = span->end;
        return true;
    }
    td_opencsd_forget_code(self);
    while (self->state.position < span->end && !td_output_is_full(flow->output))
        step(self, span);
    if (self->state.position < span->end)
        return false;
    if (!span->last || !self->in_step)
        return true;
    /* If it is told of the end, it decodes half a packet of ETMv3 as a whole one. */
    if ((i32)(self->bytes_end - self->packets_end) <= 0)
        process(self, OCSD_OP_EOT, NULL, NULL);
    else if (!(flow->chunk->flags & TD_CHUNK_CUT))
        td_flow_gap(flow, TRACEDEC_GAP_LOST_DATA, TD_CUT_PACKET, 0);
    return true;
}

const struct td_engine td_engine_opencsd = {sizeof(struct td_opencsd), decode, NULL, release};
#endif
