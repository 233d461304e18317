/*
 * Finds where functions begin in x86 code that has neither symbols nor call-frame information, as
 * in a stripped musl: at each address that some instruction calls, or takes.
 */
#include "arch/x86/x86_layout.h"
#include "stack/unwind/rule.h"

enum {
    MOST_CODE = 16 << 20, /* of one file, to bound the time */
};

typedef TD_VECTOR(u64) entry_list;

static void destroy(void *entries)
{
    free(((entry_list *)entries)->items);
    free(entries);
}

void td_x86_entries_deinit(struct td_map *all)
{
    td_map_deinit(all, destroy);
}

static bool sweep(entry_list *entries, const u8 *code, size_t size, u64 position, enum td_isa isa)
{
    for (size_t at = 0; at < size;) {
        u8 last[TD_X86_READ_SIZE] = {0};
        const u8 *bytes = size - at < sizeof(last) ? memcpy(last, code + at, size - at) : code + at;
        struct td_x86_layout insn = td_x86_layout(bytes, isa);
        at += td_max(insn.size, 1);
        bool takes = isa == TD_ISA_X86_64 && insn.opcode == 0x8d && (insn.modrm & 0xc7) == 5;
        if (insn.size < 5 || insn.map != TD_X86_ONE_BYTE || (insn.opcode != 0xe8 && !takes))
            continue;
        u64 target = at + td_sign_extend(td_load32(bytes + insn.size - 4), 32);
        if (target != at && target < size && !td_push(entries, position + target))
            return false;
    }
    return true;
}

/* NULL if memory ran out. */
static const entry_list *entries_of(struct td_map *all, const struct td_spot *spot)
{
    struct td_image *image = spot->image;
    entry_list *entries = td_map_get(all, image->index);
    if (entries)
        return entries;
    if (!(entries = calloc(1, sizeof(*entries))) || !td_map_add(all, image->index, entries)) {
        free(entries);
        return NULL;
    }
    u64 left = MOST_CODE;
    td_each (segment, &image->elf->segments) {
        const u8 *code;
        if (!segment->is_code || segment->file_size > left)
            continue;
        left -= segment->file_size;
        size_t size = td_image_range(image, segment->offset, segment->file_size, &code);
        if (!sweep(entries, code, size, segment->offset,
                   spot->convention->word == 8 ? TD_ISA_X86_64 : TD_ISA_X86_32))
            return NULL;
    }
    td_sort(entries, td_by_first_word);
    return entries;
}

bool td_x86_guess_function(struct td_map *all, const struct td_spot *spot, u64 *start, u64 *end)
{
    struct td_image *image = spot->image;
    if (spot->convention->lr || image->kind != TD_IMAGE_FILE || !image->elf)
        return false;
    const entry_list *entries = entries_of(all, spot);
    if (!entries)
        image->set->out_of_memory = true;
    size_t rank = entries ? td_rank(entries, spot->position - !spot->exact) : 0;
    if (!rank)
        return false;
    *start = entries->items[rank - 1];
    *end = rank < entries->count ? entries->items[rank] : UINT64_MAX;
    return spot->position - *start < TD_PROLOGUE_REACH;
}
