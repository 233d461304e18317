/* The hot loop of the fast ETMv4 and ETE engine. Its output is that of etm4_walk.c. */
#include "decoder/arm/etm4_walk.h"

/* Reads an A64 address packet that has no context, and returns its size, or 0 for any other. */
TD_INLINE size_t read_address(const u8 *at, const u64 history[3], u64 *address)
{
    u64 word = td_load64(at + 1);
    u64 low = (word & 0x7f) << 2;
    if (td_likely(*at == 0x95)) {
        u64 has_second = word >> 7 & 1;
        u64 mask = 0x1ff | (0x1fe00 & -has_second);
        *address = (history[0] & ~mask) | ((low | (word & 0xff00) << 1) & mask);
        return 2 + has_second;
    }
    if (*at >= 0x90 && *at <= 0x92) {
        *address = history[*at & 3];
        return !(*address & 1);
    }
    if (*at != 0x9d && *at != 0x9a)
        return 0;
    u64 mask = *at == 0x9d ? UINT64_MAX : UINT32_MAX;
    *address = (history[0] & ~mask) | ((low | (word & 0x7f00) << 1 | word >> 16 << 16) & mask);
    return *at == 0x9d ? 9 : 5;
}

struct sprint {
    struct td_block *block;
    const struct td_edge **out;
    const u8 *at;
    u32 atoms; /* those that are left, under a 1 that marks their end */
};

TD_INLINE void run(struct sprint *sprint, struct td_table *table, struct td_etm4_walk *walk,
                   u64 history[3], const u8 *end, const struct td_edge **limit, bool has_stack)
{
    struct td_block *block = sprint->block;
    const struct td_edge **out = sprint->out;
    const u8 *at = sprint->at;
    const bool is_64_bit = walk->is_64_bit;
    u32 atoms = 1;
    for (;;) {
        if (atoms == 1) {
            u32 entry = td_etm4_atoms[*at];
            if (td_unlikely(!entry || at >= end || out >= limit))
                break;
            atoms = entry >> 8 | 1U << (entry & 31);
            at++;
        }
        bool taken = atoms & 1;
        const struct td_insn *insn = &block->code.insn;
        struct td_block *next = block->next[taken];
        if (td_likely(next)) {
            *out = block->edge;
            out += taken & (block->edge != NULL);
        } else if (insn->type != TD_INSN_INDIRECT || !taken) {
            if (!td_table_link(table, block, taken))
                break;
            continue;
        } else {
            u64 target = 0;
            size_t size = atoms == 3 && at < end ? read_address(at, history, &target) : 0;
            /* With a return stack, an atom that follows at once means a pop. */
            bool pops = has_stack && !insn->pushes && walk->stack.depth &&
                        (atoms != 3 || (at < end && td_etm4_atoms[*at] && out + 1 < limit));
            if (pops)
                target = td_return_stack_peek(&walk->stack);
            const struct td_link *link =
                (size || pops) && is_64_bit ? td_table_follow(table, block, target) : NULL;
            if (td_unlikely(!link))
                break;
            if (pops) {
                td_return_stack_pop_if(&walk->stack, true);
            } else {
                history[2] = history[1];
                history[1] = history[0];
                history[0] = target;
                at += size;
            }
            *out++ = link->edge;
            next = link->to;
        }
        if (has_stack)
            td_return_stack_push_if(&walk->stack, taken & insn->pushes,
                                    block->code.end |
                                        ((block->before.mode & TD_MODE_ISA) == TD_ISA_T32));
        block = next;
        atoms >>= 1;
    }
    *sprint = (struct sprint){block, out, at, atoms};
}

void td_etm4_sprint(struct td_flow *flow, struct td_etm4_walk *walk,
                    struct td_etm4_history *history, const struct td_span *span)
{
    const u8 *start = td_span_at(span, flow->state->position);
    u32 first = td_etm4_atoms[*start];
    if (flow->state->in_gap && !walk->has_address && !walk->wants_target && !walk->interrupted) {
        /* Until an address comes, atoms only make the gap longer. */
        for (; flow->state->position < span->end && td_etm4_atoms[*start]; start++)
            flow->state->position++;
        return;
    }
    if (!first || !walk->has_address || !walk->has_context || walk->stack_closed)
        return;
    u64 address = walk->address & ~(u64)1;
    struct td_block *block =
        td_flow_block(flow, address, td_etm4_mode(flow, walk, walk->address & 1));
    if (!td_block_is_whole(block) || !((first >> 8 & 1) || block->code.insn.conditional))
        return;
    td_flow_enter(flow, address, block->before.mode);

    struct td_room room = td_flow_lend(flow);
    if (!room.next)
        return;

    /* The last bytes are left to the parser, which checks that a packet is all there. */
    const u8 *end =
        td_span_at(span, td_min(span->end, td_max(span->readable, span->start + 9) - 9));
    struct sprint sprint = {td_flow_block(flow, address, block->before.mode), room.next, start, 1};
    if (td_etm4_has_return_stack(flow->unit))
        run(&sprint, flow->table, walk, history->addresses, end, room.limit, true);
    else
        run(&sprint, flow->table, walk, history->addresses, end, room.limit, false);

    const struct td_run *before = &sprint.block->before;
    walk->address = before->end | ((before->mode & TD_MODE_ISA) == TD_ISA_T32);
    td_flow_take_back(flow, sprint.out, sprint.block, true);
    flow->state->position += (u64)(sprint.at - start);
    if (sprint.atoms != 1) {
        struct td_etm4_packet rest = {.type = TD_ETM4_ATOMS, .atoms = sprint.atoms};
        rest.atom_count = (u8)(31 - __builtin_clz(sprint.atoms));
        flow->state->position--;
        td_etm4_execute(flow, walk, &rest);
        flow->state->position++;
    }
}
