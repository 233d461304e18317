/* The names of frames in folded stacks, flame graphs and timelines. They outlast the inputs. */
#ifndef TD_LABELS_H
#define TD_LABELS_H

#include "machine/capture.h"

/* A label is a number from 1 up. 0 means that memory ran out, and the table has `failed` set. */
typedef u32 td_label;

enum td_label_flag {
    TD_LABEL_KERNEL = 1,
    TD_LABEL_INFERRED = 2, /* its text ends in '?' */
    TD_LABEL_MARK = 4,     /* no function: [gap], [more] or [truncated] */
    TD_LABEL_THREAD = 8,
};

struct td_label_entry {
    td_label label;
    td_label inferred; /* the same as inferred, or 0 until that is asked for */
    u32 size;
    u8 flags;
    char text[]; /* safe for a terminal */
};

struct td_labelled_address {
    const struct td_view *view;
    u64 address;
    td_label label;
};

enum {
    TD_RECENT_ADDRESS_BITS = 16,
};

struct td_labels {
    bool for_folding; /* labels differ by their text alone, and that has no ';' */
    bool failed;

    /* Private. */
    u64 kernel_start;
    TD_VECTOR(struct td_label_entry *) entries;
    struct td_map by_text;
    struct td_arena arena;
    struct td_buffer text;
    struct td_labelled_address *recent;
};

/* Call it on a zeroed table, and again for each input. False if memory ran out. */
bool td_labels_begin_input(struct td_labels *labels, const struct td_capture *capture);
void td_labels_deinit(struct td_labels *labels);

td_label td_label_named(struct td_labels *labels, const char *name, u8 flags);
td_label td_label_inferred(struct td_labels *labels, td_label label);
td_label td_label_look_up(struct td_labels *labels, const struct td_view *view, u64 address);

/* The function at an address, or else its file in brackets. */
static inline td_label td_label_at(struct td_labels *labels, const struct td_view *view,
                                   u64 address)
{
    struct td_labelled_address *slot =
        &labels->recent[td_mix((uintptr_t)view, address) >> (64 - TD_RECENT_ADDRESS_BITS)];
    if (td_unlikely(slot->address != address || slot->view != view || !slot->label))
        *slot =
            (struct td_labelled_address){view, address, td_label_look_up(labels, view, address)};
    return slot->label;
}

/* How many labels show a call stack. If it lacks its outer frames, the first is [truncated]. */
size_t td_stack_labels(const struct td_call_stack *stack);
/* Counts from the outermost. */
td_label td_stack_label(struct td_labels *labels, const struct td_call_stack *stack, size_t index);

static inline const struct td_label_entry *td_label_entry(const struct td_labels *labels,
                                                          td_label label)
{
    return labels->entries.items[label - 1];
}

#endif
