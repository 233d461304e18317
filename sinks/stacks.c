/* --stacks: each call stack, laid out as perf script lays out a sample with its call chain. */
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

static void put_addresses(const char *key, const char *part_key, const struct td_chain *chain,
                          struct td_buffer *out)
{
    td_json_array(out, key);
    td_each (link, &chain->links)
        td_json_hex(out, NULL, td_link_word(link));
    td_json_end_array(out);
    if (!chain->flags)
        return;
    td_json_object(out, part_key);
    td_json_bool(out, "valid", chain->flags & TD_CHAIN_VALID);
    td_json_bool(out, "truncated", chain->flags & TD_CHAIN_TRUNCATED);
    td_json_bool(out, "is_64_bit", chain->flags & TD_CHAIN_64_BIT);
    td_json_bool(out, "continuation", chain->flags & TD_CHAIN_CONTINUATION);
    if (chain->flags & TD_CHAIN_HAS_HINT)
        td_json_hex(out, "hint", chain->hint);
    td_json_end_object(out);
}

static void put_json(const struct td_call_stack *stack, struct td_buffer *out)
{
    put_addresses("kernel", "kernel_part", &stack->kernel, out);
    put_addresses("user", "user_part", &stack->user, out);
    td_json_bool(out, "truncated", td_call_stack_truncated(stack));
    td_json_string(out, "end", td_call_stack_end_name(stack));
    if (stack->mask.origin) {
        td_json_hex(out, "pac_mask", stack->mask.bits);
        td_json_string(out, "pac_mask_from", td_mask_origin_name(stack->mask.origin));
    }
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
