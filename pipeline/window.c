#include "pipeline/window.h"

bool td_window_keep(struct td_window *window, struct td_part *part)
{
    if (!td_push(&window->parts, part))
        return false;
    part->references++;
    return true;
}

TD_INLINE void sift_down(struct td_weaver **heap, size_t size)
{
    struct td_weaver *moving = heap[0];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        if (child + 1 < size)
            child += td_precedes(heap[child + 1]->order, heap[child]->order);
        bool sinks = td_precedes(heap[child]->order, moving->order);
        if (2 * child + 1 >= size) { /* the last level, with no branch to mispredict */
            struct td_weaver *pair[2] = {moving, heap[child]};
            heap[at] = pair[sinks];
            heap[child] = pair[!sinks];
            return;
        }
        if (!sinks)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void sift_up(struct td_weaver **heap, size_t at, struct td_weaver *weaver)
{
    for (; at && td_precedes(weaver->order, heap[(at - 1) / 2]->order); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = weaver;
}

bool td_window_weave(struct td_window *window)
{
    const struct td_batch *batches = window->batches.items;
    size_t count = window->batches.count;
    size_t turns = count;
    size_t weavers = 0;
    td_each (batch, &window->batches) {
        turns += batch->ticks.count;
        weavers += batch->ticks.count > 0;
    }
    window->turns.count = 0;
    if (!td_reserve(&window->turns, turns) || !td_reserve(&window->weavers, weavers) ||
        !td_reserve(&window->heap, weavers))
        return false;
    window->turns.count = turns;
    struct td_turn *turn = window->turns.items;
    struct td_weaver *unused = window->weavers.items;
    struct td_weaver **heap = window->heap.items;
    for (size_t next = 0, size = 0; next < count || size; next++) {
        struct td_order due =
            next < count ? td_order_of(&batches[next]) : (struct td_order){UINT64_MAX, UINT64_MAX};
        while (size && !td_precedes(due, heap[0]->order)) {
            struct td_weaver *top = heap[0];
            const struct td_stamp *stamp = top->stamp++;
            u32 first = (u32)stamp->record - top->base;
            u32 end = top->count;
            if (td_likely(top->stamp < top->end)) {
                end = (u32)top->stamp->record - top->base;
                top->order.ticks = td_max(top->order.ticks, top->stamp->value);
            } else {
                heap[0] = heap[--size];
            }
            *turn++ = (struct td_turn){top->batch, first, end - first, stamp->value};
            sift_down(heap, size);
        }
        if (next == count)
            break;
        const struct td_batch *batch = &batches[next];
        const struct td_stamp *stamp = batch->ticks.stamps;
        u32 first = batch->ticks.count ? (u32)stamp->record - batch->first : batch->count;
        *turn++ = (struct td_turn){(u32)next, 0, first, batch->context.ticks};
        if (!batch->ticks.count)
            continue;
        due.ticks = td_max(due.ticks, stamp->value);
        *unused = (struct td_weaver){due,       stamp,        stamp + batch->ticks.count,
                                     (u32)next, batch->first, batch->count};
        sift_up(heap, size++, unused++);
    }
    return true;
}

td_batches td_window_take(struct td_window *window)
{
    td_batches taken = window->batches;
    window->batches = window->spare;
    window->batches.count = 0;
    return window->spare = taken;
}

bool td_window_flatten(struct td_window *window)
{
    bool is_flat = true;
    td_each (batch, &window->batches)
        is_flat &= !batch->ticks.count;
    if (is_flat)
        return true;
    if (!td_window_weave(window))
        return false;
    td_batches whole = td_window_take(window);
    if (!td_reserve(&window->batches, window->turns.count))
        return false;
    td_each (turn, &window->turns)
        window->batches.items[window->batches.count++] =
            td_batch_take(&whole.items[turn->batch], turn->count);
    return true;
}

void td_window_clear(struct td_window *window)
{
    td_each (part, &window->parts)
        td_part_release(*part);
    window->batches.count = window->parts.count = 0;
}

void td_window_deinit(struct td_window *window)
{
    td_window_clear(window);
    free(window->batches.items);
    free(window->parts.items);
    free(window->turns.items);
    free(window->weavers.items);
    free(window->heap.items);
    free(window->spare.items);
}
