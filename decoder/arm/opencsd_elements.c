/* OpenCSD's callbacks: it reads the code, and its elements are checked and become flow packets. */
#include "decoder/arm/arm_flow.h"

#ifdef HAVE_OPENCSD
#include <errno.h>

#include "decoder/arm/opencsd_elements.h"

enum {
    MAX_READ = 256, /* bytes of code that are given at a time */
    ZERO_ROW = 16,  /* OpenCSD would walk through any number of zeros */
};

/* Only errno shows that one of OpenCSD's allocations has failed, and a callback may change it. */
static struct td_opencsd *enter(const void *arg)
{
    struct td_opencsd *self = (struct td_opencsd *)arg;
    self->flow->output->failed |= errno == ENOMEM;
    return self;
}

static uint32_t read_code(const void *arg, ocsd_vaddr_t address, ocsd_mem_space_acc_t space,
                          uint32_t wanted, uint8_t *out)
{
    (void)space;
    struct td_opencsd *self = enter(arg);
    if (self->misled && self->in_order)
        return 0;
    const struct td_view *view = td_flow_view(self->flow, address);
    self->has_code = true;
    self->code_tid = self->state.next_who.tid;
    size_t limit = td_min(wanted, MAX_READ);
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

/* A read that reaches the end of the address space wraps round in its cache, and crashes. */
ocsd_err_t td_opencsd_lend_code(struct td_opencsd *self)
{
    return ocsd_dt_add_callback_mem_acc(self->tree, 0, UINT64_MAX - MAX_READ, OCSD_MEM_SPACE_ANY,
                                        read_code, self);
}

void td_opencsd_forget_code(struct td_opencsd *self)
{
    if (!self->has_code)
        return;
    self->has_code = false;
    ocsd_dt_remove_mem_acc(self->tree, 0, OCSD_MEM_SPACE_ANY);
    self->flow->output->failed |= td_opencsd_lend_code(self) != OCSD_OK;
}

unsigned td_opencsd_mode_of(const struct td_opencsd *self, ocsd_isa isa)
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
static const struct td_block *check_range(struct td_opencsd *self,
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

static void on_range(struct td_opencsd *self, const ocsd_generic_trace_elem *range)
{
    struct td_flow *flow = self->flow;
    bool is_indirect = range->last_i_type == OCSD_INSTR_BR_INDIRECT;
    bool is_branch = is_indirect || range->last_i_type == OCSD_INSTR_BR;
    if (!range->num_instr_range)
        return;
    self->mode = td_opencsd_mode_of(self, range->isa);
    const struct td_block *block = self->misled ? NULL : check_range(self, range, is_branch);
    if (!block) {
        self->misled = self->in_order || !is_indirect || !range->last_instr_exec;
        return;
    }
    /* With no address after an exception it walks on, so the handler was not traced. */
    if (self->interrupted_at && self->interrupted_at == range->st_addr)
        td_flow_leave(flow, 0);
    self->interrupted_at = 0;
    td_flow_enter(flow, range->st_addr, self->mode);
    td_flow_range(flow, &(struct td_stretch){.last = range->en_addr - range->last_instr_sz,
                                             .end = range->en_addr,
                                             .count = range->num_instr_range});
    if (is_branch && range->last_instr_exec) {
        struct td_insn insn = branch_of(range, block);
        td_flow_branch(flow, &insn);
    }
}

u64 td_opencsd_current_address(const struct td_opencsd *self)
{
    const struct td_flow_state *state = &self->state;
    if (state->phase == TD_FLOW_RUNNING)
        return state->run.end;
    bool direct = state->phase == TD_FLOW_BRANCHED && !(state->branch.flags & TD_EDGE_INDIRECT);
    return direct ? state->branch.to : self->addresses[1];
}

static void on_exception(struct td_opencsd *self, const ocsd_generic_trace_elem *exception)
{
    if (self->in_order && !self->history.context.known)
        return;
    u64 address = exception->excep_ret_addr ? exception->en_addr : td_opencsd_current_address(self);
    if (self->in_order && !self->history.context.is_64_bit)
        address = (u32)address;
    if (!self->in_order && self->flow->unit->protocol >= TD_PROTOCOL_ETMV4)
        self->interrupted_at = address;
    if (!exception->excep_ret_addr && address == TD_TAIL_CHAIN &&
        self->flow->unit->arm.profile != TD_PROFILE_M)
        td_flow_leave(self->flow, 0); /* the branch before it has no target */

    td_arm_exception(self->flow, td_arm_cause(self->flow->unit, exception->exception_number),
                     address, self->mode);
    self->misled = self->in_order;
}

static void on_context(struct td_opencsd *self, const ocsd_generic_trace_elem *element)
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

static void on_unreadable(struct td_opencsd *self, u64 address)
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
static void on_notice(struct td_opencsd *self, const ocsd_generic_trace_elem *element)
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

ocsd_datapath_resp_t td_opencsd_on_element(const void *arg, ocsd_trc_index_t index, uint8_t id,
                                           const ocsd_generic_trace_elem *element)
{
    (void)id;
    struct td_opencsd *self = enter(arg);
    u64 position = self->state.position;
    if ((u32)(index - position) < TD_OPENCSD_SLICE) /* so that a gap has its packet's offset */
        self->state.position += (u32)(index - position);
    switch (element->elem_type) {
    case OCSD_GEN_TRC_ELEM_INSTR_RANGE:
        self->ranges++;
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
        if (self->flow->unit->protocol >= TD_PROTOCOL_ETMV4 &&
            element->unsync_eot_info == UNSYNC_DISCARD) {
            td_flow_leave(self->flow, 0);
            self->in_step = false;
        } else if (self->has_spoken) { /* for PTM it gives no reason */
            td_flow_gap(self->flow, TRACEDEC_GAP_BAD_PACKET, "OpenCSD lost step", 0);
        }
        break;
    default:
        if (!self->in_order)
            on_notice(self, element);
    }
    if (element->elem_type != OCSD_GEN_TRC_ELEM_INSTR_RANGE ||
        self->code_tid != self->state.next_who.tid)
        td_opencsd_forget_code(self);
    self->has_spoken = true;
    self->unanswered = 0;
    self->state.position = position;
    return OCSD_RESP_CONT;
}

/* ETMv3's exception has no return address: after an indirect branch it is the packet's before. */
static void note_address(struct td_opencsd *self, const ocsd_etmv3_pkt *packet)
{
    if (packet->type == ETM3_PKT_P_HDR)
        self->addresses[0] = TD_TAIL_CHAIN; /* unless an address follows */
    if (packet->type == ETM3_PKT_BRANCH_ADDRESS || packet->type == ETM3_PKT_I_SYNC ||
        packet->type == ETM3_PKT_I_SYNC_CYCLE) {
        self->addresses[1] = self->addresses[0];
        self->addresses[0] = packet->addr.val;
    }
}

void td_opencsd_on_packet(const void *arg, ocsd_datapath_op_t op, ocsd_trc_index_t index,
                          const void *parsed, uint32_t size, const uint8_t *bytes)
{
    (void)bytes;
    struct td_opencsd *self = (struct td_opencsd *)arg;
    if (op != OCSD_OP_DATA)
        return;
    self->packets_end = (u32)index + size;
    if (self->flow->unit->protocol == TD_PROTOCOL_ETMV3)
        note_address(self, parsed);
}
#endif
