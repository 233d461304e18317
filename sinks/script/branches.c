/* --branches: a line for each record, as perf script prints it. */
#include "sinks/script/call_lines.h"
#include "sinks/sink.h"

enum {
    SHORT_PREFIX = 2 * TD_PIECE,
    SHORT_TEXT = 5 * TD_PIECE,
};

struct branches {
    struct td_sink sink;
    struct td_layout layout;
    struct td_disassembler *disassembler;
};

/* Indenting needs each thread's stack. */
static const struct td_sink_type *choose(const struct td_sink_options *options)
{
    return options->fields.added & TD_FIELD_CALLINDENT ? &td_sink_itrace : &td_sink_branches;
}

static td_error *begin_input(struct td_sink *sink)
{
    struct branches *self = (struct branches *)sink;
    self->layout = td_layout(sink->capture, "branches", TD_FIELD_FLAGS | TD_FIELD_ADDR);
    return self->layout.fields & TD_FIELD_DISASM
               ? td_disassembler_open(&self->disassembler, sink->capture)
               : NULL;
}

static void deinit(struct td_sink *sink)
{
    td_disassembler_destroy(((struct branches *)sink)->disassembler);
}

/* All of a line that depends only on the edge. */
static void describe(const struct td_sink *sink, const struct td_edge *edge, struct td_buffer *text)
{
    const struct td_layout *layout = &((const struct branches *)sink)->layout;
    td_layout_flags(layout, edge, text);
    td_layout_branch(layout, ((const struct branches *)sink)->disassembler, edge, text);
    td_layout_end(layout, text);
}

TD_VECTORIZED
static void put_lines(struct td_buffer *out, const struct td_buffer *prefix,
                      const struct td_edge *const *records, size_t count)
{
    const char *start = prefix->data;
    const size_t start_size = prefix->size;
    for (const struct td_edge *const *end = records + count; records < end;) {
        size_t most = start_size + SHORT_PREFIX + SHORT_TEXT;
        char *at = td_buffer_reserve(out, most + (*records)->text_size);
        if (!at)
            return;
        const char *limit = out->data + out->capacity - most;
        for (; records < end && (*records)->text_size < limit - at; records++) {
            size_t size = (*records)->text_size;
            td_copy_pieces(at, start, start_size, SHORT_PREFIX);
            td_copy_pieces(at + start_size, (*records)->text, size, SHORT_TEXT);
            at += start_size + size;
        }
        out->size = (size_t)(at - out->data);
    }
}

static void render(const struct td_sink *sink, const struct td_batch *batch, struct td_buffer *out)
{
    const struct td_layout *layout = &((const struct branches *)sink)->layout;
    /* The start of a line cannot outgrow this: a thread's name has at most 255 bytes. */
    char memory[4096];
    struct td_buffer prefix = {memory, 0, sizeof(memory) - SHORT_PREFIX, false};
    td_layout_start(layout, &batch->context, 1, &prefix);
    if (layout->json && batch->records[0]->text[0] == '}')
        td_json_trim(&prefix);
    put_lines(out, &prefix, batch->records, batch->count);
}

const struct td_sink_type td_sink_branches = {
    .option = {"branches", NULL, TD_OUTPUTS, "print each branch, as perf script does (the default)",
               0},
    .size = sizeof(struct branches),
    .choose = choose,
    .begin_input = begin_input,
    .describe = describe,
    .render = render,
    .deinit = deinit,
};
