/* --stacks: each call stack, laid out as perf script lays out a sample with its call chain. */
#include <inttypes.h>
#include <stdio.h>

#include "sinks/common/chains.h"
#include "sinks/sink.h"

struct stacks {
    struct td_sink sink;
    struct td_layout layout;
    struct td_frame_texts texts;
    const char *event; /* the one that the layout names */
};

static void deinit(struct td_sink *sink)
{
    td_frame_texts_deinit(&((struct stacks *)sink)->texts);
}

static td_error *begin_input(struct td_sink *sink)
{
    struct stacks *self = (struct stacks *)sink;
    deinit(sink);
    self->event = NULL;
    self->layout = td_layout(sink->capture, "", TD_FIELD_PERIOD | TD_FIELD_EVENT);
    self->layout.has_chain = self->layout.names_calls = true;
    self->layout.event_width = sink->capture->uses_samples ? sink->capture->event_width : 0;
    return NULL;
}

static void put_flag(struct td_buffer *out, const char *key, bool value)
{
    td_put_char(out, '"');
    td_put(out, key);
    td_put(out, value ? "\":true," : "\":false,");
}

static void put_addresses(const char *key, const struct td_chain *chain, struct td_buffer *out)
{
    td_printf(out, "\"%s\":[", key);
    td_each (link, &chain->links) {
        td_put(out, "\"0x");
        td_put_hex(out, td_link_word(link), 0);
        td_put(out, "\",");
    }
    td_layout_close(out, "],");
    if (!chain->flags)
        return;
    td_printf(out, "\"%s_part\":{", key);
    put_flag(out, "valid", chain->flags & TD_CHAIN_VALID);
    put_flag(out, "truncated", chain->flags & TD_CHAIN_TRUNCATED);
    put_flag(out, "is_64_bit", chain->flags & TD_CHAIN_64_BIT);
    put_flag(out, "continuation", chain->flags & TD_CHAIN_CONTINUATION);
    if (chain->flags & TD_CHAIN_HAS_HINT)
        td_printf(out, "\"hint\":\"0x%" PRIx64 "\",", chain->hint);
    td_layout_close(out, "},");
}

static void put_json(const struct td_call_stack *stack, struct td_buffer *out)
{
    put_addresses("kernel", &stack->kernel, out);
    put_addresses("user", &stack->user, out);
    put_flag(out, "truncated", td_call_stack_truncated(stack));
    td_printf(out, "\"end\":\"%s\",", td_call_stack_end_name(stack));
    if (stack->mask.origin)
        td_printf(out, "\"pac_mask\":\"0x%" PRIx64 "\",\"pac_mask_from\":\"%s\",", stack->mask.bits,
                  td_mask_origin_name(stack->mask.origin));
}

/* Tools that read perf's text skip a line that begins with '#'. */
static void put_end(const struct td_call_stack *stack, struct td_buffer *out)
{
    if (td_call_stack_truncated(stack))
        td_put(out, "# truncated\n");
    else if (stack->end != TRACEDEC_WALK_COMPLETED)
        td_printf(out, "# %s\n", td_call_stack_end_name(stack));
}

static td_error *put_stack(struct td_sink *sink, const struct td_call_stack *stack,
                           struct td_buffer *out)
{
    struct stacks *self = (struct stacks *)sink;
    struct td_layout *layout = &self->layout;
    if (stack->event && stack->event != self->event)
        snprintf(layout->event, sizeof(layout->event), "%s", stack->event);
    self->event = stack->event;
    u32 fields = layout->fields;
    layout->fields &=
        ~((stack->event ? 0U : TD_FIELD_EVENT) | (stack->period ? 0U : TD_FIELD_PERIOD));
    td_layout_start(layout, &stack->context, stack->period, out);
    layout->fields = fields;
    if (layout->json)
        put_json(stack, out);
    if (fields & TD_FIELD_IP)
        td_put_chain(layout, sink->capture, &self->texts, stack, out);
    if ((fields & TD_FIELD_IP) && !layout->json)
        put_end(stack, out);
    td_layout_end(layout, out);
    return NULL;
}

const struct td_sink_type td_sink_stacks = {
    .option = {"stacks", NULL, TD_OUTPUTS, "each sampled call stack", 0},
    .size = sizeof(struct stacks),
    .begin_input = begin_input,
    .put_stack = put_stack,
    .deinit = deinit,
};
