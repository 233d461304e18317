/* --coverage: chooses the format, and writes the list of edges. */
#include <inttypes.h>

#include "sinks/edge_maps.h"

struct total {
    u64 from;
    u64 to;
    u64 count;
};

struct coverage {
    struct td_sink sink;
    TD_VECTOR(struct total) totals;
    size_t merged; /* how many there were when they were last sorted */
};

static const struct {
    const char *name;
    const struct td_sink_type *type;
} formats[] = {
    {"edges", &td_sink_coverage},
    {"afl", &td_sink_afl},
    {"honggfuzz", &td_sink_honggfuzz},
};

static const struct td_sink_type *choose(const struct td_options *options)
{
    for (size_t i = 0; i < td_count_of(formats); i++)
        if (strcmp(formats[i].name, options->output_value) == 0)
            return formats[i].type;
    return NULL;
}

static td_error *configure(struct td_options *options, const char *value)
{
    return choose(options) ? NULL
                           : td_fail(TRACEDEC_ERROR_USAGE, "--coverage %s: give one of %s", value,
                                     td_sink_coverage.option.value);
}

static int by_addresses(const void *left, const void *right)
{
    const struct total *a = left;
    const struct total *b = right;
    return a->from != b->from ? td_compare(a->from, b->from) : td_compare(a->to, b->to);
}

static void merge(struct coverage *self)
{
    struct total *all = self->totals.items;
    size_t kept = 0;
    td_sort(&self->totals, by_addresses);
    td_each (total, &self->totals) {
        if (kept && by_addresses(&all[kept - 1], total) == 0)
            all[kept - 1].count += total->count;
        else
            all[kept++] = *total;
    }
    self->totals.count = self->merged = kept;
}

/* The list has the kernel's edges and the user's, unless an option says otherwise. */
static bool is_listed(const struct td_sink *sink, const struct td_edge *edge)
{
    const struct td_filters *filters = &sink->options->filters;
    if (filters->kernel_only)
        return td_edge_is_mapped(sink, edge);
    return td_edge_is_branch(edge) &&
           (!filters->cut_off || td_max(edge->from, edge->to) < filters->cut_off);
}

static td_error *put_total(struct td_sink *sink, const struct td_edge *edge, u64 count)
{
    struct coverage *self = (struct coverage *)sink;
    if (!is_listed(sink, edge))
        return NULL;
    if (self->totals.count > 2 * self->merged + (1 << 18))
        merge(self);
    return td_push(&self->totals, (struct total){edge->from, edge->to, count}) ? NULL
                                                                               : td_no_memory();
}

static td_error *finish(struct td_sink *sink, const struct td_report *report, struct td_buffer *out)
{
    (void)report;
    struct coverage *self = (struct coverage *)sink;
    bool json = sink->options->json;
    td_error *error = NULL;
    merge(self);
    for (size_t i = 0; i < self->totals.count && !error; i++) {
        const struct total *total = &self->totals.items[i];
        td_put(out, json ? "{\"from\":\"0x" : "");
        td_put_hex(out, total->from, 0);
        td_put(out, json ? "\",\"to\":\"0x" : " ");
        td_put_hex(out, total->to, 0);
        td_put(out, json ? "\",\"count\":" : " ");
        td_put_decimal(out, total->count, 0, ' ');
        td_put(out, json ? "}\n" : "\n");
        error = sink->drain(sink, out);
    }
    return error;
}

static void deinit(struct td_sink *sink)
{
    free(((struct coverage *)sink)->totals.items);
}

const struct td_sink_type td_sink_coverage = {
    .option = {"coverage", "edges|lcov|afl|honggfuzz", TD_OUTPUTS,
               "what ran, and how often; all inputs add up", 0},
    .size = sizeof(struct coverage),
    .configure = configure,
    .choose = choose,
    .put_total = put_total,
    .finish = finish,
    .deinit = deinit,
};
