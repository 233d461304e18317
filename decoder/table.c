#include "decoder/table.h"

enum {
    FIRST_LINKS = 256,
    MAX_JUMPS_AHEAD = 32,
    EDGE_KEY_SIZE = offsetof(struct td_edge, count),
};

struct td_table *td_table_create(struct td_describer describer, const struct td_machine *machine)
{
    struct td_table *table = calloc(1, sizeof(*table));
    if (!table)
        return NULL;
    struct td_arena *memory = &table->memory;
    memory->is_hot = true;
    table->blocks.arena = table->edges.arena = table->code.arena = memory;
    table->block_memory.parent = table->edge_memory.parent = memory;
    table->links = td_arena_alloc_lines(memory, FIRST_LINKS * sizeof(*table->links));
    if (!table->links || !td_hops_init(&table->hops, memory, describer.wants_totals)) {
        td_arena_deinit(memory);
        free(table);
        return NULL;
    }
    table->link_mask = FIRST_LINKS - 1;
    table->describer = describer;
    table->machine = machine;
    table->nothing.code.insn.type = TD_INSN_UNREADABLE;
    table->references = 1;
    return table;
}

struct td_table *td_table_retain(struct td_table *table)
{
    table->references++;
    return table;
}

void td_table_release(struct td_table *table)
{
    if (!table || --table->references)
        return;
    td_buffer_deinit(&table->text);
    td_arena_deinit(&table->memory);
    free(table);
}

size_t td_table_bytes(const struct td_table *table)
{
    return table->memory.total;
}

/* Blocks at one address differ only in the run before them, so the first is disassembled for all.
 */
static bool read_code(struct td_table *table, struct td_block *block)
{
    const struct td_run *run = &block->before;
    u64 key = td_mix((uintptr_t)block->view + run->mode, run->end);
    const struct td_block *first;
    for (size_t probe = 0; (first = td_map_next(&table->code, key, &probe));) {
        if (first->view == block->view && first->before.end == run->end &&
            first->before.mode == run->mode) {
            block->code = first->code;
            return true;
        }
    }
    block->code = td_scan(block->view, run->end, UINT64_MAX, run->mode);
    return td_map_add(&table->code, key, block);
}

static struct td_block *add_block(struct td_table *table, const struct td_view *view,
                                  const struct td_run *before)
{
    struct td_block *block = td_arena_alloc(&table->block_memory, sizeof(*block));
    if (!block) {
        table->failed = true;
        return &table->nothing;
    }
    block->view = view;
    block->place = td_hops_new_place(&table->hops);
    block->before = *before;
    if (td_instruction_set(before->mode)->alignment > 1) /* That is faster than a look-up. */
        block->code = td_scan(view, before->end, UINT64_MAX, before->mode);
    else if (!td_block_is_off(block))
        table->failed |= !read_code(table, block);
    if (block->code.insn.type == TD_INSN_PLAIN) /* it ran into the end of memory */
        block->code.insn.type = TD_INSN_UNREADABLE;
    return block;
}

struct td_block *td_table_block(struct td_table *table, const struct td_view *view,
                                const struct td_run *before)
{
    u64 key = td_mix(td_mix((uintptr_t)view + before->mode, before->start), before->end);
    struct td_block *block;
    for (size_t probe = 0; (block = td_map_next(&table->blocks, key, &probe));)
        if (block->view == view && memcmp(&block->before, before, sizeof(*before)) == 0)
            return block;
    block = add_block(table, view, before);
    table->failed |= block != &table->nothing && !td_map_add(&table->blocks, key, block);
    return block;
}

bool td_table_follows_svc(struct td_table *table, const struct td_view *view, u64 address,
                          unsigned mode)
{
    u8 isa = mode & TD_MODE_ISA;
    u64 key = address ^ (u64)isa << 61;
    struct td_svc_site *site =
        &table->svc_sites[td_mix((uintptr_t)view, key) >> 40 & (td_count_of(table->svc_sites) - 1)];
    if (site->view != view || site->key != key)
        *site = (struct td_svc_site){
            view, key, td_insn_at(view, address - (isa == TD_ISA_T32 ? 2 : 4), mode).is_svc};
    return site->follows_svc;
}

/* An edge that only its link will lead to, so that it costs no look-up. */
static const struct td_edge *add_edge(struct td_table *table, const struct td_edge *like)
{
    table->text.size = 0;
    u8 marks = table->describer.describe(table->describer.arg, like, &table->text);
    struct td_edge *edge = td_arena_alloc(&table->edge_memory, sizeof(*edge) + table->text.size);
    if (!edge || table->text.failed) {
        table->failed = true;
        return NULL;
    }
    memcpy(edge, like, EDGE_KEY_SIZE);
    edge->marks = marks;
    edge->text_size = (u32)table->text.size;
    if (edge->text_size)
        memcpy(edge->text, table->text.data, edge->text_size);
    return edge;
}

const struct td_edge *td_table_edge(struct td_table *table, const struct td_edge *like)
{
    u64 key = td_mix(td_mix(td_mix((uintptr_t)like->from_view, like->start), like->from),
                     like->to + like->kind);
    const struct td_edge *edge;
    for (size_t probe = 0; (edge = td_map_next(&table->edges, key, &probe));)
        if (memcmp(edge, like, EDGE_KEY_SIZE) == 0)
            return edge;
    edge = add_edge(table, like);
    table->failed |= edge && !td_map_add(&table->edges, key, (void *)edge);
    return edge;
}

static bool is_ordinary(const struct td_table *table, const struct td_block *block, u64 target)
{
    const struct td_machine *machine = table->machine;
    return block->code.insn.kind <= TRACEDEC_KIND_JMP &&
           !(target && target == machine->switch_address) &&
           (target >= machine->kernel_start) == (block->before.end >= machine->kernel_start);
}

/* The block at a branch's target, if the step there is an ordinary one. */
static struct td_block *block_at_target(struct td_table *table, const struct td_block *block,
                                        u64 target, unsigned mode)
{
    if (!is_ordinary(table, block, target))
        return NULL;
    struct td_run run = {.start = target, .end = target, .mode = mode};
    struct td_block *next = td_table_block(table, block->view, &run);
    return td_block_is_whole(next) ? next : NULL;
}

static const struct td_edge *edge_to(struct td_table *table, const struct td_block *block, u64 to,
                                     u8 flags)
{
    const struct td_insn *insn = &block->code.insn;
    struct td_edge edge = {
        .from_view = block->view,
        .to_view = block->view,
        .start = block->before.start,
        .from = block->code.last,
        .to = to,
        .instructions = block->before.count + block->code.count,
        .kind = insn->kind,
        .flags = flags,
        .isa = block->before.mode & TD_MODE_ISA,
        .size = insn->size,
    };
    if (insn->type == TD_INSN_INDIRECT)
        edge.flags |= TD_EDGE_INDIRECT;
    if (block->before.mode & TD_MODE_IN_TRANSACTION)
        edge.flags |= TD_EDGE_IN_TRANSACTION;
    return (flags & TD_EDGE_ENDS_TRACE ? td_table_edge : add_edge)(table, &edge);
}

/* PT says nothing of jumps, so a loop of them must never be linked. */
static bool jumps_end(struct td_table *table, const struct td_block *block)
{
    for (int i = 0; i < MAX_JUMPS_AHEAD; i++) {
        if (!td_block_jumps(block) || block->next[1])
            return true;
        u64 target = block->code.insn.target;
        struct td_run run = {.start = target, .end = target, .mode = block->before.mode};
        block = td_table_block(table, block->view, &run);
    }
    return false;
}

struct td_block *td_table_link(struct td_table *table, struct td_block *block, bool taken)
{
    const struct td_stretch *code = &block->code;
    unsigned mode = block->before.mode;
    if (code->insn.type == TD_INSN_WAYPOINT || (!taken && code->insn.conditional)) {
        struct td_run run = {block->before.start, code->last, code->end,
                             block->before.count + code->count, mode};
        struct td_block *next = td_table_block(table, block->view, &run);
        return td_block_is_whole(next) ? block->next[taken] = next : NULL;
    }
    if (!taken || code->insn.type != TD_INSN_DIRECT)
        return NULL;

    struct td_block *next = block_at_target(
        table, block, code->insn.target, (mode & ~(unsigned)TD_MODE_ISA) | code->insn.target_isa);
    bool is_x86 = td_instruction_set(mode)->family == TD_FAMILY_X86;
    if (!next || (is_x86 && td_block_jumps(block) && !jumps_end(table, next)))
        return NULL;
    block->edge = edge_to(table, block, code->insn.target, 0);
    return block->edge ? block->next[1] = next : NULL;
}

static const struct td_link *place(struct td_link *links, size_t mask, const struct td_link *link)
{
    size_t index = td_link_home(link->from, link->target);
    while (links[index & mask].from)
        index++;
    links[index & mask] = *link;
    return &links[index & mask];
}

/* Hops spare most look-ups here, so a small table matters more than a second probe. */
static bool make_room_for_link(struct td_table *table)
{
    if (table->link_count < table->link_mask / 2)
        return true;
    size_t mask = table->link_mask < 1 << 11 ? table->link_mask * 4 + 3 : table->link_mask * 2 + 1;
    struct td_link *links = td_arena_alloc_lines(&table->memory, (mask + 1) * sizeof(*links));
    if (!links) {
        table->failed = true;
        return false;
    }
    for (size_t i = 0; i <= table->link_mask; i++)
        if (table->links[i].from)
            place(links, mask, &table->links[i]);
    table->links = links;
    table->link_mask = mask;
    return true;
}

const struct td_link *td_table_add_link(struct td_table *table, const struct td_block *block,
                                        u64 target)
{
    struct td_link link = {block, target};
    unsigned mode = block->before.mode;
    if ((mode & TD_MODE_ISA) == TD_ISA_A32 || (mode & TD_MODE_ISA) == TD_ISA_T32) {
        mode = (mode & ~(unsigned)TD_MODE_ISA) | (target & 1 ? TD_ISA_T32 : TD_ISA_A32);
        target &= ~(u64)1;
    }
    link.to = block_at_target(table, block, target, mode);
    link.edge = link.to ? edge_to(table, block, target, 0) : NULL;
    if (!link.edge || !make_room_for_link(table))
        return NULL;
    table->link_count++;
    return place(table->links, table->link_mask, &link);
}

struct td_link td_table_leave(struct td_table *table, const struct td_block *block, u64 target)
{
    u64 kernel_start = table->machine->kernel_start;
    struct td_run outside = {.end = target >= kernel_start ? kernel_start : 0,
                             .mode = block->before.mode | TD_MODE_OFF};
    struct td_link link = {block, target, .to = td_table_block(table, block->view, &outside)};
    if (is_ordinary(table, block, target) && td_block_is_off(link.to))
        link.edge = edge_to(table, block, target, TD_EDGE_ENDS_TRACE);
    return link;
}

struct td_link td_table_resume(struct td_table *table, const struct td_block *off, u64 target)
{
    unsigned mode = off->before.mode & ~(unsigned)TD_MODE_OFF;
    struct td_link link = {off, target, .to = block_at_target(table, off, target, mode)};
    struct td_edge start = {
        .to_view = off->view,
        .to = target,
        .kind = TRACEDEC_KIND_TRACE_START,
        .flags = mode & TD_MODE_IN_TRANSACTION ? TD_EDGE_IN_TRANSACTION : 0,
    };
    link.edge = link.to ? td_table_edge(table, &start) : NULL;
    return link;
}
