#include "stream/side.h"

static const u64 zeros[TD_SIDE_PAGE];

static uintptr_t as_page(const void *slots, size_t index)
{
    return (uintptr_t)slots - index * sizeof(zeros);
}

void td_side_reset(struct td_side *side, struct td_arena *memory)
{
    for (size_t i = 0; i < td_count_of(side->pages); i++)
        atomic_store_explicit(&side->pages[i], as_page(zeros, i), memory_order_relaxed);
    side->is_wide = false;
    side->memory = memory;
}

u64 td_side_set(struct td_side *side, const struct td_edge *edge, u64 value)
{
    size_t index = edge->number / TD_SIDE_PAGE;
    uintptr_t page = side->pages[index];
    if (page == as_page(zeros, index)) {
        const void *fresh = td_arena_alloc_lines(side->memory, sizeof(zeros));
        if (!fresh) {
            side->failed = true;
            return value;
        }
        if (atomic_compare_exchange_strong(&side->pages[index], &page, as_page(fresh, index)))
            page = as_page(fresh, index);
        if (edge->number >= TD_FEW_EDGES)
            side->is_wide = true;
    }
    atomic_store_explicit(td_side_slot(page, edge->number), value, memory_order_release);
    return value;
}

const struct td_text *td_texts_make(struct td_texts *texts, const struct td_edge *edge)
{
    static const u32 nothing[1 + TD_ARENA_SLACK / sizeof(u32)];
    struct td_buffer *scratch = &texts->scratch;
    scratch->size = 0;
    texts->describe(texts->arg, edge, scratch);
    struct td_text *text = td_arena_alloc(&texts->memory, sizeof(*text) + scratch->size);
    if (!text || scratch->failed) {
        texts->side->failed = true;
        return (const struct td_text *)nothing;
    }
    text->size = (u32)scratch->size;
    if (text->size)
        memcpy(text->bytes, scratch->data, text->size);
    td_side_set(texts->side, edge, (uintptr_t)text);
    return text;
}
