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

enum {
    SLICE = 64,     /* bytes of ETMv3 or PTM that are given at a time */
    MAX_READ = 256, /* bytes of code that are given at a time */
    RETURN_STACK = 16,
    ZERO_ROW = 16, /* OpenCSD would walk through any number of zeros */
};

struct opencsd {
    struct td_flow_state state;
    struct td_flow *flow; /* during a call */
    dcd_tree_handle_t tree;
    bool in_step, started;
    bool misled;       /* its address came from code that is wrong or missing */
    bool owes_address; /* the next address packet is an exception's, or a Q element's */
    bool in_order;     /* the parser, not OpenCSD, gives time and context, which it would delay */
    bool will_pop;     /* its return stack, unless an address comes first */
    unsigned stack_depth;
    struct td_etm4_history history;
    struct td_etm4_context context;
    u64 block_address; /* of a block that ranges have begun and not finished, or 0 */
    u64 addresses[2];  /* [1]: the one before an exception; [0]: ETMv3's latest */
    unsigned mode;
};

/* OpenCSD keeps its trees in one list. */
static pthread_mutex_t trees_lock = PTHREAD_MUTEX_INITIALIZER;

static uint32_t read_code(const void *arg, const ocsd_vaddr_t address,
                          const ocsd_mem_space_acc_t space, const uint32_t wanted, uint8_t *out)
{
    (void)space;
    const struct opencsd *self = arg;
    if (self->misled && self->in_order)
        return 0;
    const struct td_view *view = td_flow_view(self->flow, address);
    /* It caches what it reads, and cannot be told that the code has changed. */
    bool may_change = view && view->space->views.count > 1;
    size_t limit = td_min(wanted, may_change ? 4 : MAX_READ);
    u8 bytes[MAX_READ + ZERO_ROW] = {0};
    size_t readable = td_view_read(view, address, bytes, limit + ZERO_ROW);
    size_t size = 0;
    while (size < td_min(readable, limit) &&
           (size + ZERO_ROW > readable || td_load64(bytes + size) || td_load64(bytes + size + 8)))
        size += 2;
    size = size == 2 ? td_min(4, limit) : td_min(size, limit); /* it reads T32 by words too */
    memcpy(out, bytes, size);
    return (uint32_t)size;
}

static unsigned mode_of(const struct opencsd *self, ocsd_isa isa)
{
    enum td_isa ours = isa == ocsd_isa_arm ? TD_ISA_A32 : TD_ISA_T32;
    return td_arm_mode(self->flow->unit, isa == ocsd_isa_aarch64 ? TD_ISA_A64 : ours);
}

/* OpenCSD does not tell an AArch32 exception return or a branch in an IT block from others. */
static struct td_insn branch_of(const ocsd_generic_trace_elem *range, const struct td_block *block)
{
    struct td_insn insn = block->code.insn;
    if (range->isa != ocsd_isa_aarch64 && insn.type <= TD_INSN_INDIRECT)
        return insn;
    insn.type = range->last_i_type == OCSD_INSTR_BR ? TD_INSN_DIRECT : TD_INSN_INDIRECT;
    insn.size = range->last_instr_sz;
    if (range->last_i_subtype == OCSD_S_INSTR_BR_LINK)
        insn.kind = TRACEDEC_KIND_CALL;
    else if (range->last_i_subtype == OCSD_S_INSTR_V8_ERET)
        insn.kind = TRACEDEC_KIND_IRET;
    else if (range->last_i_subtype != OCSD_S_INSTR_NONE)
        insn.kind = TRACEDEC_KIND_RETURN;
    else
        insn.kind = range->last_instr_cond ? TRACEDEC_KIND_JCC : TRACEDEC_KIND_JMP;
    return insn;
}

/* The block that holds a range's last instruction, or NULL after a gap. */
static const struct td_block *check_range(struct opencsd *self,
                                          const ocsd_generic_trace_elem *range, bool is_branch)
{
    struct td_flow *flow = self->flow;
    u64 last = range->en_addr - range->last_instr_sz;
    bool goes_on = self->block_address && self->state.phase == TD_FLOW_RUNNING &&
                   self->state.run.end == range->st_addr;
    for (u64 address = goes_on ? self->block_address : range->st_addr;;) {
        struct td_run run = {.start = address, .end = address, .mode = self->mode};
        const struct td_block *block =
            td_table_block(flow->table, td_flow_view(flow, address), &run);
        const struct td_stretch *code = &block->code;
        self->block_address = code->end > range->en_addr ? address : 0;
        if (code->end > last) {
            if (!is_branch || range->last_instr_exec || code->last != last ||
                td_arm_may_fall_through(block))
                return block;
            if (address == range->st_addr)
                td_arm_not_taken(flow, block);
            else
                td_flow_gap(flow, TRACEDEC_GAP_IMAGE_MISMATCH, TD_ARM_NOT_TAKEN, code->last);
        } else if (code->insn.type == TD_INSN_WAYPOINT) {
            address = code->end;
            continue;
        } else if (td_block_is_whole(block)) {
            td_flow_gap(flow, TRACEDEC_GAP_UNSUPPORTED, "a branch that OpenCSD does not know",
                        code->last);
        } else if (code->end == last && flow->unit->protocol < TD_PROTOCOL_ETMV4) {
            return block; /* these trace the instruction that raises an exception */
        } else {
            td_flow_blocked(flow, address, code, self->mode);
        }
        return NULL;
    }
}

static void on_range(struct opencsd *self, const ocsd_generic_trace_elem *range)
{
    struct td_flow *flow = self->flow;
    bool is_indirect = range->last_i_type == OCSD_INSTR_BR_INDIRECT;
    bool is_branch = is_indirect || range->last_i_type == OCSD_INSTR_BR;
    if (!range->num_instr_range)
        return;
    self->mode = mode_of(self, range->isa);
    const struct td_block *block = self->misled ? NULL : check_range(self, range, is_branch);
    if (!block) {
        self->misled = self->in_order || !is_indirect || !range->last_instr_exec;
        return;
    }
    td_flow_enter(flow, range->st_addr, self->mode);
    td_flow_range(flow, &(struct td_stretch){.last = range->en_addr - range->last_instr_sz,
                                             .end = range->en_addr,
                                             .count = range->num_instr_range});
    if (is_branch && range->last_instr_exec) {
        struct td_insn insn = branch_of(range, block);
        td_flow_branch(flow, &insn);
    }
}

static u64 current_address(const struct opencsd *self)
{
    const struct td_flow_state *state = &self->state;
    if (state->phase == TD_FLOW_RUNNING)
        return state->run.end;
    bool direct = state->phase == TD_FLOW_BRANCHED && !(state->branch.flags & TD_EDGE_INDIRECT);
    return direct ? state->branch.to : self->addresses[1];
}

static void on_exception(struct opencsd *self, const ocsd_generic_trace_elem *exception)
{
    u64 address = exception->excep_ret_addr ? exception->en_addr : current_address(self);
    if (!exception->excep_ret_addr && address == TD_TAIL_CHAIN &&
        self->flow->unit->arm.profile != TD_PROFILE_M)
        td_flow_leave(self->flow, 0); /* the branch before it has no target */

    td_arm_exception(self->flow, td_arm_cause(self->flow->unit, exception->exception_number),
                     address, self->mode);
    self->misled = self->in_order;
}

static void on_context(struct opencsd *self, const ocsd_generic_trace_elem *element)
{
    static const u8 security[] = {
        [ocsd_sec_secure] = 1, [ocsd_sec_nonsecure] = 0, [ocsd_sec_root] = 3, [ocsd_sec_realm] = 2};
    const ocsd_pe_context *context = &element->context;
    if (context->ctxt_id_valid)
        self->context.context_id = context->context_id;
    if (context->vmid_valid)
        self->context.vmid = context->vmid;
    self->context.level = context->el_valid ? context->exception_level & 3 : 0;
    self->context.security = security[context->security_level & 3];
    td_arm_context(self->flow, &self->context);
}

static void on_unreadable(struct opencsd *self, u64 address)
{
    struct td_stretch code =
        td_scan(td_flow_view(self->flow, address), address, address + 1, self->mode);
    if (code.insn.type <= TD_INSN_PLAIN)
        code = (struct td_stretch){.insn.type = TD_INSN_UNREADABLE, .end = address};
    if (!self->misled)
        td_flow_blocked(self->flow, address, &code, self->mode);
    self->misled = self->in_order;
}

/* The elements that say nothing of instructions. */
static void on_notice(struct opencsd *self, const ocsd_generic_trace_elem *element)
{
    struct td_flow *flow = self->flow;
    if (element->elem_type == OCSD_GEN_TRC_ELEM_PE_CONTEXT) {
        on_context(self, element);
    } else if (element->elem_type == OCSD_GEN_TRC_ELEM_TIMESTAMP) {
        td_flow_time(flow, element->timestamp);
    } else if (element->elem_type == OCSD_GEN_TRC_ELEM_EXCEPTION_RET) {
        td_flow_exception_return(flow);
    } else if (element->elem_type == OCSD_GEN_TRC_ELEM_TRACE_ON) {
        if (element->trace_on_reason == TRACE_ON_OVERFLOW)
            td_flow_gap(flow, TRACEDEC_GAP_OVERFLOW, NULL, 0);
        td_flow_leave(flow, 0);
        self->misled = false;
    }
}

/* OpenCSD crashes if an exception makes it pop an empty return stack, so keep count. */
static void count_return_stack(struct opencsd *self, const ocsd_generic_trace_elem *element)
{
    bool is_range = element->elem_type == OCSD_GEN_TRC_ELEM_INSTR_RANGE;
    if (!is_range && element->elem_type != OCSD_GEN_TRC_ELEM_ADDR_NACC &&
        element->elem_type != OCSD_GEN_TRC_ELEM_EXCEPTION)
        return;
    bool taken = is_range && element->last_instr_exec;
    self->stack_depth -= self->will_pop && self->stack_depth;
    self->stack_depth += taken && element->last_i_subtype == OCSD_S_INSTR_BR_LINK &&
                         self->stack_depth < RETURN_STACK;
    self->will_pop = taken && element->last_i_type == OCSD_INSTR_BR_INDIRECT;
}

static ocsd_datapath_resp_t on_element(const void *arg, const ocsd_trc_index_t index,
                                       const uint8_t id, const ocsd_generic_trace_elem *element)
{
    (void)id;
    struct opencsd *self = (struct opencsd *)arg;
    u64 position = self->state.position;
    if ((u32)(index - position) < SLICE) /* so that a gap has its packet's offset */
        self->state.position += (u32)(index - position);
    count_return_stack(self, element);
    switch (element->elem_type) {
    case OCSD_GEN_TRC_ELEM_INSTR_RANGE:
        on_range(self, element);
        break;
    case OCSD_GEN_TRC_ELEM_EXCEPTION:
        on_exception(self, element);
        break;
    case OCSD_GEN_TRC_ELEM_ADDR_NACC:
        on_unreadable(self, element->st_addr);
        break;
    case OCSD_GEN_TRC_ELEM_I_RANGE_NOPATH:
        td_flow_gap(self->flow, TRACEDEC_GAP_UNSUPPORTED, TD_ARM_Q_ELEMENT, 0);
        break;
    case OCSD_GEN_TRC_ELEM_MEMTRANS:
        if (element->mem_trans == OCSD_MEM_TRANS_FAIL)
            td_arm_transaction_failed(self->flow, 0, self->mode);
        break;
    case OCSD_GEN_TRC_ELEM_NO_SYNC:
        if (element->unsync_eot_info == UNSYNC_DISCARD) {
            td_flow_leave(self->flow, 0);
            self->in_step = false;
        } else if (element->unsync_eot_info > UNSYNC_RESET_DECODER)
            td_flow_gap(self->flow, TRACEDEC_GAP_BAD_PACKET, "OpenCSD lost step", 0);
        break;
    default:
        if (!self->in_order)
            on_notice(self, element);
    }
    self->state.position = position;
    return OCSD_RESP_CONT;
}

/* ETMv3's exception has no return address: after an indirect branch it is the packet's before. */
static void on_etmv3_packet(const void *arg, const ocsd_datapath_op_t op,
                            const ocsd_trc_index_t index, const void *parsed, const uint32_t size,
                            const uint8_t *bytes)
{
    (void)index, (void)size, (void)bytes;
    struct opencsd *self = (struct opencsd *)arg;
    const ocsd_etmv3_pkt *packet = parsed;
    if (op == OCSD_OP_DATA && packet->type == ETM3_PKT_P_HDR)
        self->addresses[0] = TD_TAIL_CHAIN; /* unless an address follows */
    if (op == OCSD_OP_DATA &&
        (packet->type == ETM3_PKT_BRANCH_ADDRESS || packet->type == ETM3_PKT_I_SYNC ||
         packet->type == ETM3_PKT_I_SYNC_CYCLE)) {
        self->addresses[1] = self->addresses[0];
        self->addresses[0] = packet->addr.val;
    }
}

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
    struct opencsd *self = (struct opencsd *)state;
    td_opencsd_destroy(self->tree);
    self->tree = NULL;
}

static bool create_tree(struct opencsd *self)
{
    const struct td_unit *unit = self->flow->unit;
    self->tree =
        td_opencsd_create(unit, OCSD_CREATE_FLG_FULL_DECODER,
                          unit->protocol == TD_PROTOCOL_ETMV3 ? on_etmv3_packet : NULL, self);
    pthread_mutex_lock(&trees_lock);
    bool ok = self->tree &&
              ocsd_dt_add_callback_mem_acc(self->tree, 0, UINT64_MAX, OCSD_MEM_SPACE_ANY, read_code,
                                           self) == OCSD_OK &&
              ocsd_dt_set_gen_elem_outfn(self->tree, on_element, self) == OCSD_OK;
    pthread_mutex_unlock(&trees_lock);
    if (!ok)
        release(&self->state);
    return ok;
}

static void fall_out_of_step(struct opencsd *self, u8 reason)
{
    td_flow_gap(self->flow, reason, NULL, 0);
    ocsd_dt_process_data(self->tree, OCSD_OP_RESET, 0, 0, NULL, NULL);
    self->history = (struct td_etm4_history){0};
    self->in_step = self->owes_address = self->will_pop = false;
    self->misled = self->in_order;
}

/* Gives OpenCSD some bytes, and moves the position past those that it took. */
static void feed(struct opencsd *self, const u8 *bytes, u32 size)
{
    uint32_t taken = 0;
    ocsd_datapath_resp_t response = ocsd_dt_process_data(
        self->tree, OCSD_OP_DATA, (ocsd_trc_index_t)self->state.position, size, bytes, &taken);
    if (OCSD_DATA_RESP_IS_FATAL(response) || taken < size)
        fall_out_of_step(self, TRACEDEC_GAP_BAD_PACKET);
    self->state.position += td_max(td_min(taken, size), 1);
}

static void notice_packet(struct opencsd *self, const struct td_etm4_packet *packet)
{
    struct td_flow *flow = self->flow;
    if (packet->type == TD_ETM4_TRACE_INFO || packet->type == TD_ETM4_TRACE_ON)
        self->stack_depth = 0;
    if (packet->has_address && !self->owes_address)
        self->will_pop = false;
    if (packet->has_context)
        td_arm_context(flow, &packet->context);
    if (packet->has_address)
        self->mode = mode_of(self, self->history.context.is_64_bit ? ocsd_isa_aarch64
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
        self->misled =
            self->owes_address && (self->misled || packet->value < current_address(self) ||
                                   td_is_tail_chain(packet->value));
        self->addresses[1] = packet->value;
    } else if (packet->type == TD_ETM4_ATOMS) {
        self->addresses[1] = 0;
        if (self->misled && !self->state.in_gap)
            td_flow_gap(flow, TRACEDEC_GAP_NO_SYNC, NULL, 0);
    }
}

static void feed_etm4_packet(struct opencsd *self, const struct td_span *span)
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

static void step(struct opencsd *self, const struct td_span *span)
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
        feed(self, td_span_at(span, *position), (u32)td_min(span->readable - *position, SLICE));
    }
}

static bool decode(struct td_flow *flow, const struct td_span *span)
{
    struct opencsd *self = (struct opencsd *)flow->state;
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

const struct td_engine td_engine_opencsd = {sizeof(struct opencsd), decode, NULL, release};
#endif
