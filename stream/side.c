#include "stream/side.h"

void td_side_reset(struct td_side *side, struct td_arena *memory)
{
    if (side->memory)
        memset((void *)side->pages, 0, sizeof(side->pages));
    side->memory = memory;
}

u64 td_side_set(struct td_side *side, const struct td_edge *edge, u64 value)
{
    _Atomic u64 *_Atomic *home = &side->pages[edge->number / TD_SIDE_PAGE];
    _Atomic u64 *page = *home;
    if (!page) {
        _Atomic u64 *fresh = td_arena_alloc_lines(side->memory, TD_SIDE_PAGE * sizeof(*fresh));
        if (!fresh) {
            side->failed = true;
            return value;
        }
        if (atomic_compare_exchange_strong(home, &page, fresh))
            page = fresh;
    }
    atomic_store_explicit(&page[edge->number % TD_SIDE_PAGE], value, memory_order_release);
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
