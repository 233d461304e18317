#include "sinks/samples.h"

#include "image/lines.h"

enum {
    MAX_INLINED = 64,
};

/* An entry of a call chain. */
struct link {
    const struct td_view *view;
    u64 address; /* as it is shown: the return address of a call */
    u64 site;    /* the instruction that it stands for */
    bool inferred;
};

/* With `inlined`, the line is that of a function which was inlined at the link's place. */
static void put_frame(const struct td_layout *layout, const struct td_capture *capture,
                      const struct link *link, const struct td_source_frame *source, bool inlined,
                      struct td_buffer *out)
{
    struct td_place place = td_view_place(link->view, link->address);
    if (inlined)
        place.symbol = source->function;
    if (layout->json) {
        td_put_char(out, '{');
        td_layout_named(layout, &place, link->address, false, out);
    } else {
        bool in_file = place.image && place.image->kind == TD_IMAGE_FILE && !capture->is_bare;
        struct td_layout shown = *layout;
        shown.fields &= inlined ? ~(u32)TD_FIELD_DSO : UINT32_MAX;
        shown.fields |= TD_FIELD_SYM; /* perf names the functions of a chain whatever -F says */
        td_put_char(out, '\t');
        td_layout_named(&shown, &place, in_file ? place.position : link->address, false, out);
    }
    if (source)
        td_layout_source(layout, source, out);
    else
        td_layout_srcline(layout, link->view, link->site, out);
    if (inlined)
        td_put(out, layout->json ? "\"inlined\":true," : " (inlined)");
    if (link->inferred)
        td_put(out, layout->json ? "\"inferred\":true," : " (inferred)");
    if (layout->json)
        td_layout_close(out, "},");
    else
        td_put_char(out, '\n');
}

static void put_link(const struct td_layout *layout, const struct td_capture *capture,
                     const struct link *link, struct td_buffer *out)
{
    struct td_source_frame frames[MAX_INLINED];
    u64 position;
    struct td_image *image =
        capture->options->inlines ? td_view_image(link->view, link->site, &position) : NULL;
    size_t count = image ? td_image_frames(image, position, frames, MAX_INLINED) : 0;
    for (size_t i = 0; i + 1 < count; i++)
        put_frame(layout, capture, link, &frames[i], true, out);
    put_frame(layout, capture, link, count ? &frames[count - 1] : NULL, false, out);
}

static void put_chain(const struct td_layout *layout, const struct td_sample *sample,
                      struct td_buffer *out)
{
    const struct td_options *options = sample->capture->options;
    const td_frames *frames = &sample->stack->frames;
    size_t most = td_min(options->itrace.chain, options->max_stack ?: UINT32_MAX);
    size_t inferred = td_stack_inferred(sample->stack);
    td_put(out, layout->json ? "\"callchain\":[" : "\n");
    struct link link = {sample->insn.view, sample->insn.address, sample->insn.address, false};
    put_link(layout, sample->capture, &link, out);
    for (size_t i = frames->count; i-- && --most;) {
        const struct td_frame *frame = &frames->items[i];
        link = (struct link){frame->view, frame->return_address ?: frame->site, frame->site,
                             i < inferred};
        put_link(layout, sample->capture, &link, out);
    }
    if (layout->json)
        td_layout_close(out, "],");
}

static void put_branch_end(u32 fields, const struct td_view *view, u64 address,
                           struct td_buffer *out)
{
    struct td_place place = {0};
    if (fields & TD_FIELD_BRSTACK) {
        td_put(out, "0x");
        td_put_hex(out, address, 0);
        if (fields & TD_FIELD_DSO)
            place.image = td_view_image(view, address, &place.position);
    } else {
        place = td_view_place(view, address);
        td_put_symbol(out, &place, true);
    }
    if (fields & TD_FIELD_DSO)
        td_put_dso(out, place.image, 0);
}

static void put_taken(const struct td_layout *layout, const struct td_taken *taken,
                      struct td_buffer *out)
{
    if (layout->json) {
        struct td_layout ends = *layout;
        ends.fields = TD_FIELD_IP | TD_FIELD_ADDR | (layout->fields & TD_FIELD_DSO);
        ends.fields |= layout->fields & TD_FIELD_BRSTACKSYM ? TD_FIELD_SYM | TD_FIELD_SYMOFF : 0;
        td_put_char(out, '{');
        td_layout_place(&ends, taken->from_view, taken->from, false, out);
        td_layout_place(&ends, taken->to_view, taken->to, true, out);
        td_put(out, taken->in_transaction ? "\"in_transaction\":true," : "");
        td_put(out, taken->aborts ? "\"abort\":true," : "");
        td_layout_close(out, "},");
        return;
    }
    td_put(out, layout->fields & TD_FIELD_BRSTACK ? " " : "");
    put_branch_end(layout->fields, taken->from_view, taken->from, out);
    td_put_char(out, '/');
    put_branch_end(layout->fields, taken->to_view, taken->to, out);
    /* No trace says whether a branch was predicted, or how many cycles it took. */
    td_put(out, taken->in_transaction ? "/-/X" : "/-/-");
    td_put(out, taken->aborts ? "/A/0/ " : "/-/0/ ");
}

static void put_last_branches(const struct td_layout *layout, const struct td_sample *sample,
                              struct td_buffer *out)
{
    const struct td_last_branches *last = sample->stack->user;
    u32 room = sample->capture->options->itrace.last_branches;
    td_put(out, layout->json ? "\"brstack\":[" : "");
    for (u32 age = 1; age <= last->count; age++)
        put_taken(layout, &last->ring[(last->next + room - age) % room], out);
    if (layout->json)
        td_layout_close(out, "],");
}

void td_put_sample(const struct td_layout *layout, struct td_disassembler *disassembler,
                   const struct td_sample *sample, struct td_buffer *out)
{
    const struct td_instruction *insn = &sample->insn;
    const struct td_edge *branch = sample->branch;
    td_layout_start(layout, &sample->batch->context, sample->period, out);
    td_layout_flags(layout, branch, out);
    if (sample->batch->type == TD_BATCH_EVENT && (layout->fields & TD_FIELD_SYNTH))
        td_layout_synth(layout, sample->capture, sample->batch, out);
    if (layout->json)
        td_layout_place(layout, branch->to_view, branch->to, true, out);
    else if (layout->fields & TD_FIELD_ADDR)
        td_put_hex(out, branch->to, 16);
    if (layout->json || !layout->has_chain) {
        td_layout_place(layout, insn->view, insn->address, false, out);
        td_layout_srcline(layout, insn->view, insn->address, out);
    }
    if (layout->has_chain)
        put_chain(layout, sample, out);
    if (layout->fields & (TD_FIELD_BRSTACK | TD_FIELD_BRSTACKSYM))
        put_last_branches(layout, sample, out);
    if (insn->size)
        td_layout_instruction(layout, disassembler, insn, out);
    td_layout_end(layout, out);
}
