/*
 * Finds where functions begin in code that has neither symbols nor call-frame information, as in a
 * stripped musl.
 */
#include "stack/unwind/rule.h"

enum {
    MOST_CODE = 16 << 20, /* of one file, to bound the time */
};

static void destroy(void *entries)
{
    free(((td_entry_list *)entries)->items);
    free(entries);
}

void td_entries_deinit(struct td_map *all)
{
    td_map_deinit(all, destroy);
}

/* NULL if memory ran out. */
static const td_entry_list *entries_of(struct td_map *all, const struct td_spot *spot)
{
    struct td_image *image = spot->image;
    td_entry_list *entries = td_map_get(all, image->index);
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
        if (!spot->arch->find_entries(spot->arch, code, size, segment->offset, entries))
            return NULL;
    }
    td_sort(entries, td_by_first_word);
    return entries;
}

bool td_guess_function(struct td_map *all, const struct td_spot *spot, u64 *start, u64 *end)
{
    struct td_image *image = spot->image;
    if (!spot->arch->find_entries || image->kind != TD_IMAGE_FILE || !image->elf)
        return false;
    const td_entry_list *entries = entries_of(all, spot);
    if (!entries)
        image->set->out_of_memory = true;
    size_t rank = entries ? td_rank(entries, spot->position - !spot->exact) : 0;
    if (!rank)
        return false;
    *start = entries->items[rank - 1];
    *end = rank < entries->count ? entries->items[rank] : UINT64_MAX;
    return spot->position - *start < TD_PROLOGUE_REACH;
}
