/* The hot loop of the fast ETMv4 and ETE engine. Its output is that of etm4_walk.c. */
#include "decoder/arm/etm4_walk.h"

enum {
    KEY_BYTES = 4, /* of atoms, before an address */
    KEY_REACH = KEY_BYTES + 9,
    ADDRESS_FOLLOWS = 1,
    ATOMS_FOLLOW = 2,
};

/* How to read an A64 address packet that has no context. For another packet the size is 0. */
struct ending {
    u64 mask;        /* the bits of the address that it gives */
    u16 second_byte; /* which of the payload's bits lie there */
    u8 size;
    u8 entry; /* of the history, which gives the other bits */
    u8 type;
};

/* By the header, and the top bit of the byte after it: a short address's says that it has two. */
#define ENDING(header, ...) [header] = {__VA_ARGS__}, [0x100 | (header)] = {__VA_ARGS__}

static const struct ending endings[512] = {
    ENDING(0x90, 0, 0, 1, 0, ADDRESS_FOLLOWS),
    ENDING(0x91, 0, 0, 1, 1, ADDRESS_FOLLOWS),
    ENDING(0x92, 0, 0, 1, 2, ADDRESS_FOLLOWS),
    [0x095] = {0x1ff, 0, 2, 0, ADDRESS_FOLLOWS},
    [0x195] = {0x1ffff, 0xff00, 3, 0, ADDRESS_FOLLOWS},
    ENDING(0x9a, UINT32_MAX, 0x7f00, 5, 0, ADDRESS_FOLLOWS),
    ENDING(0x9d, UINT64_MAX, 0x7f00, 9, 0, ADDRESS_FOLLOWS),
    [0x0c0 ... 0x0ff] = {.type = ATOMS_FOLLOW},
    [0x1c0 ... 0x1ff] = {.type = ATOMS_FOLLOW},
};

struct packets {
    u64 bits;
    u64 target; /* the latest address, if they have none */
    size_t atom_bytes;
    size_t size;
    u8 type;
};

/* Takes no branch, since the packets' order is what a processor cannot predict. */
TD_INLINE struct packets read_key(const u8 *at, const u64 history[3])
{
    u64 word = td_load64(at);
    u64 stops = (~(word & word << 1) & 0x80808080) | (u64)0x80 << 8 * KEY_BYTES;
    size_t shift = (size_t)__builtin_ctzll(stops) - 7;
    u64 after = word >> shift;
    const struct ending *ending = &endings[(after & 0xff) | (after >> 7 & 0x100)];
    u64 payload = td_load64(at + shift / 8 + 1);
    u64 high = payload & ~(u64)0xffff & ~(u64)((ending->second_byte & 0x8000) << 1);
    u64 given = (payload & 0x7f) << 2 | (payload & ending->second_byte) << 1 | high;
    u64 base = history[ending->entry];
    return (struct packets){(word ^ after << shift) << 8 | ending->type,
                            base ^ ((base ^ given) & ending->mask), shift / 8,
                            shift / 8 + ending->size, ending->type};
}

/* The history slides down a buffer, so that adding to it needs no branch. */
enum {
    HISTORY_ROOM = 512,
};

struct sprint {
    struct td_table *table;
    struct td_etm4_walk *walk;
    u64 *history;
    struct td_block *block;
    const struct td_edge **out;
    const struct td_edge **limit;
    const u8 *at;
    u32 atoms; /* those that are left, under a 1 that marks their end */
    bool has_stack;
};

/* Hops for as long as the table knows the keys. */
TD_INLINE void hop_on(struct sprint *sprint, const u8 *end, bool has_stack, bool bundles)
{
    struct td_return_stack *stack = &sprint->walk->stack;
    struct td_hopper hopper =
        td_hopper(&sprint->table->hops, sprint->block->place, sprint->out, stack);
    const struct td_edge **limit = sprint->limit;
    const u8 *at = sprint->at;
    u64 room[HISTORY_ROOM + 4];
    u64 *history = memcpy(room + HISTORY_ROOM + 1, sprint->history, 3 * sizeof(u64));
    end = end - at > HISTORY_ROOM ? at + HISTORY_ROOM : end;
    while (at < end && hopper.out < limit) {
        struct packets packets = read_key(at, history);
        if (!td_hop(&hopper, packets.bits, packets.target, has_stack, bundles))
            break;
        at += packets.size;
        history[-1] = packets.target;
        history -= packets.type & ADDRESS_FOLLOWS;
    }
    memcpy(sprint->history, history, 3 * sizeof(u64));
    stack->top = hopper.top;
    stack->depth = (u32)hopper.depth;
    sprint->block = hopper.last ? hopper.last->block : sprint->block;
    sprint->at = at;
    sprint->out = hopper.out;
}

TD_VECTORIZED
static void hop(struct sprint *sprint, const u8 *end)
{
    bool bundles = sprint->table->hops.bundles;
    if (sprint->has_stack)
        hop_on(sprint, end, true, bundles);
    else if (bundles)
        hop_on(sprint, end, false, true);
    else
        hop_on(sprint, end, false, false);
}

/* The indirect branch at a block was taken. Returns its link, or NULL if that is not ordinary. */
TD_INLINE const struct td_link *follow(struct sprint *sprint, struct td_draft *draft,
                                       const struct td_block *block, const struct packets *packets,
                                       bool is_last)
{
    const struct td_return_stack *stack = &sprint->walk->stack;
    u8 type = is_last ? packets->type : ATOMS_FOLLOW;
    /* With a return stack, an atom that follows at once means a pop. */
    bool pops =
        type == ATOMS_FOLLOW && sprint->has_stack && !block->code.insn.pushes && stack->depth;
    if ((!pops && (type != ADDRESS_FOLLOWS || (packets->target & 1))) || !sprint->walk->is_64_bit)
        return NULL;
    const struct td_link *link =
        td_table_follow(sprint->table, block, pops ? td_return_stack_peek(stack) : packets->target);
    if (link && pops) {
        td_draft_pop_if(draft, true, true);
    } else if (link) {
        sprint->history[2] = sprint->history[1];
        sprint->history[1] = sprint->history[0];
        sprint->history[0] = packets->target;
        sprint->at += packets->size - packets->atom_bytes;
    }
    return link;
}

/* Steps through one key's packets, block by block, while they are ordinary. */
TD_INLINE void step(struct sprint *sprint, struct td_draft *draft, const struct packets *packets)
{
    struct td_block *block = sprint->block;
    const struct td_edge **out = sprint->out;
    const u8 *end = sprint->at + packets->atom_bytes;
    u32 atoms = 1;
    while (atoms != 1 || sprint->at < end) {
        if (atoms == 1) {
            u32 entry = td_etm4_atoms[*sprint->at++];
            atoms = entry >> 8 | 1U << (entry & 31);
        }
        bool taken = atoms & 1;
        const struct td_insn *insn = &block->code.insn;
        struct td_block *next = block->next[taken];
        if (td_likely(next)) {
            *out = block->edge;
            out += taken & (block->edge != NULL);
        } else if (insn->type != TD_INSN_INDIRECT || !taken) {
            if (!td_table_link(sprint->table, block, taken))
                break;
            continue;
        } else {
            const struct td_link *link =
                follow(sprint, draft, block, packets, atoms == 3 && sprint->at == end);
            if (td_unlikely(!link))
                break;
            *out++ = link->edge;
            next = link->to;
        }
        if (sprint->has_stack)
            td_draft_push_if(draft, taken & insn->pushes,
                             block->code.end | ((block->before.mode & TD_MODE_ISA) == TD_ISA_T32));
        block = next;
        atoms >>= 1;
    }
    sprint->block = block;
    sprint->out = out;
    sprint->atoms = atoms;
}

static void run(struct sprint *sprint, const u8 *end)
{
    bool hops = td_hops_serve(&sprint->table->hops, sprint->has_stack);
    while (sprint->at < end && sprint->out < sprint->limit) {
        const u8 *at = sprint->at;
        if (hops)
            hop(sprint, end);
        if (sprint->at - at >= HISTORY_ROOM || sprint->at >= end || sprint->out >= sprint->limit)
            continue;
        struct packets packets = read_key(sprint->at, sprint->history);
        struct td_hop_key key = {packets.bits, packets.target, sprint->block->place};
        const struct td_edge **first = sprint->out;
        const u8 *after = sprint->at + packets.size;
        struct td_draft draft;
        td_draft_begin(&draft, &sprint->walk->stack);
        step(sprint, &draft, &packets);
        if (!packets.atom_bytes || sprint->at != after || sprint->atoms != 1)
            return;
        if (hops)
            td_hops_learn(&sprint->table->hops, key, &draft,
                          &(struct td_hop_end){first, (size_t)(sprint->out - first), sprint->block,
                                               sprint->block->place});
    }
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
    /* The last bytes are left to the parser, so that a key lies wholly in the span. */
    if (!first || !walk->has_address || !walk->has_context || walk->stack_closed ||
        flow->state->position + KEY_REACH >= span->end)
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
    struct sprint sprint = {flow->table,
                            walk,
                            history->addresses,
                            td_flow_block(flow, address, block->before.mode),
                            room.next,
                            room.limit,
                            start,
                            1,
                            td_etm4_has_return_stack(flow->unit)};
    run(&sprint, td_span_at(span, span->end - KEY_REACH));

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
