/* The hot loop of the fast ETMv4 and ETE engine. Its output is that of etm4_walk.c. */
#include "decoder/arm/etm4_walk.h"

enum {
    KEY_BYTES = 4, /* of atoms, before an address */
    KEY_REACH = KEY_BYTES + 9,
    ADDRESS_FOLLOWS = 1,
    ATOMS_FOLLOW = 2,
};

/* The A64 address packets that have no context. */
enum ending {
    EXACT_0 = 1,
    EXACT_1,
    EXACT_2,
    SHORT_1,
    SHORT_2,
    LONG_32,
    LONG_64,
};

TD_INLINE u8 shape_of(u8 header, u8 second, bool unused)
{
    (void)unused;
    return td_if_equal(header & 0xc0, 0xc0, TD_SHAPE_LEAD) | td_if_equal(header, 0x90, EXACT_0) |
           td_if_equal(header, 0x91, EXACT_1) | td_if_equal(header, 0x92, EXACT_2) |
           td_if_equal(header, 0x95, SHORT_1 + (second >> 7)) | td_if_equal(header, 0x9a, LONG_32) |
           td_if_equal(header, 0x9d, LONG_64);
}

#define FORM(atoms, ending, bytes, given, left, which, follows)                                    \
    [(atoms)*TD_SHAPE_LEAD + (ending)] = {                                                         \
        TD_BYTES_MASK(atoms),        given, left, (atoms) + (bytes), atoms, follows, 0, which,     \
        (follows) == ADDRESS_FOLLOWS}
#define FORMS(atoms)                                                                               \
    FORM(atoms, 0, 0, 0, UINT64_MAX, 0, 0),                                                        \
        FORM(atoms, EXACT_0, 1, 0, UINT64_MAX, 0, ADDRESS_FOLLOWS),                                \
        FORM(atoms, EXACT_1, 1, 0, UINT64_MAX, 1, ADDRESS_FOLLOWS),                                \
        FORM(atoms, EXACT_2, 1, 0, UINT64_MAX, 2, ADDRESS_FOLLOWS),                                \
        FORM(atoms, SHORT_1, 2, 0x7f, ~(u64)0x1ff, 0, ADDRESS_FOLLOWS),                            \
        FORM(atoms, SHORT_2, 3, 0xff7f, ~(u64)0x1ffff, 0, ADDRESS_FOLLOWS),                        \
        FORM(atoms, LONG_32, 5, 0xffff7f7f, ~(u64)UINT32_MAX, 0, ADDRESS_FOLLOWS),                 \
        FORM(atoms, LONG_64, 9, ~(u64)0x8080, 0, 0, ADDRESS_FOLLOWS),                              \
        FORM(atoms, TD_SHAPE_GOES_ON, 0, 0, UINT64_MAX, 0, ATOMS_FOLLOW)

static const struct td_key_form forms[] = {FORMS(0), FORMS(1), FORMS(2), FORMS(3), FORMS(4)};

struct packets {
    u64 bits;
    u64 target; /* the latest address, if they have none */
    const struct td_key_form *form;
};

/* Takes no branch, since the packets' order is what a processor cannot predict. */
TD_INLINE struct packets read_key(const u8 *at, size_t shape, const u64 history[3])
{
    const struct td_key_form *form = &forms[shape];
    u64 payload = td_load64(at + form->lead + 1) & form->payload;
    /* The first byte goes up by two bits, and the second by one. */
    u64 given = payload + (u16)payload + 2 * (u64)(u8)payload;
    return (struct packets){(td_load64(at) & form->mask) << 8 | form->tag,
                            (history[form->entry] & form->kept) | given, form};
}

struct sprint {
    struct td_shapes *shapes;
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
    const u8 *shape = sprint->shapes->at + (at - sprint->shapes->start);
    /* The history slides down a buffer, so that adding to it needs no branch. */
    u64 room[TD_SHAPES_WINDOW + 4];
    u64 *history = memcpy(room + TD_SHAPES_WINDOW + 1, sprint->history, 3 * sizeof(u64));
    while (at < end && hopper.out < limit) {
        struct packets packets = read_key(at, *shape, history);
        if (!td_hop(&hopper, packets.bits, packets.target, has_stack, bundles))
            break;
        size_t size = packets.form->size;
        at += size;
        shape += size;
        history[-1] = packets.target;
        history -= packets.form->adds;
    }
    memcpy(sprint->history, history, 3 * sizeof(u64));
    stack->top = hopper.top;
    stack->depth = (u32)hopper.depth;
    sprint->block = hopper.last ? hopper.last->tail->block : sprint->block;
    sprint->at = at;
    sprint->out = hopper.out;
}

/* False at a key that is not known. */
TD_VECTORIZED
static bool hop(struct sprint *sprint, const u8 *end)
{
    const u8 *reach =
        td_shapes_reach(sprint->shapes, sprint->at, end + KEY_REACH, shape_of, KEY_BYTES, false);
    end = reach < end ? reach : end;
    bool bundles = sprint->table->hops.bundles;
    if (sprint->has_stack)
        hop_on(sprint, end, true, bundles);
    else if (bundles)
        hop_on(sprint, end, false, true);
    else
        hop_on(sprint, end, false, false);
    return sprint->at >= end || sprint->out >= sprint->limit;
}

/* The indirect branch at a block was taken. Returns its link, or NULL if that is not ordinary. */
TD_INLINE const struct td_link *follow(struct sprint *sprint, struct td_draft *draft,
                                       const struct td_block *block, const struct packets *packets,
                                       bool is_last)
{
    const struct td_return_stack *stack = &sprint->walk->stack;
    u8 type = is_last ? packets->form->tag : ATOMS_FOLLOW;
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
        sprint->at += packets->form->size - packets->form->lead;
    }
    return link;
}

/* Steps through one key's packets, block by block, while they are ordinary. */
TD_INLINE void step(struct sprint *sprint, struct td_draft *draft, const struct packets *packets)
{
    struct td_block *block = sprint->block;
    const struct td_edge **out = sprint->out;
    const u8 *end = sprint->at + packets->form->lead;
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
        if (hops && hop(sprint, end))
            continue;
        struct packets packets = read_key(
            sprint->at, td_shape_at(sprint->at, shape_of, KEY_BYTES, false), sprint->history);
        struct td_hop_key key = {packets.bits, packets.target, sprint->block->place};
        const struct td_edge **first = sprint->out;
        const u8 *after = sprint->at + packets.form->size;
        struct td_draft draft;
        td_draft_begin(&draft, &sprint->walk->stack);
        step(sprint, &draft, &packets);
        if (!packets.form->lead || sprint->at != after || sprint->atoms != 1)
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
    struct sprint sprint = {&flow->shapes,
                            flow->table,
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
