#include "sinks/golden/text.h"

#include <inttypes.h>

#include "sinks/common/layout.h"

enum {
    MAX_INDENT = 40,
    KIND_WIDTH = 8,
};

const char *td_match_name(enum td_match match)
{
    return match == TD_MATCH_CALLS ? "calls" : match == TD_MATCH_COVERAGE ? "coverage" : "branches";
}

static const char *kind_name(u64 kind)
{
    static const char *const names[TD_STEP_KINDS] = {
        [TRACEDEC_KIND_TRACE_START] = "start",
        [TRACEDEC_KIND_TRACE_END] = "end",
        [TRACEDEC_KIND_UNKNOWN] = "branch",
        [TD_STEP_THREAD] = "thread",
        [TD_STEP_TIME] = "time",
        [TD_STEP_LINE] = "line",
    };
    return names[kind] ?: td_edge_name(&(struct td_edge){.kind = (u8)kind});
}

static void put_member(struct td_buffer *out, const char *key, const char *value)
{
    td_printf(out, "\"%s\":", key);
    td_put_json(out, value);
    td_put_char(out, ',');
}

static void put_place_json(struct td_buffer *out, const struct td_path *path,
                           const struct td_golden_place *place)
{
    td_put_char(out, '{');
    put_member(out, "dso", path->names[place->image]);
    put_member(out, "sym", path->names[place->label]);
    if (place->offset && !place->in_function)
        td_printf(out, "\"offset\":\"0x%" PRIx64 "\",", place->offset);
    if (place->label_offset)
        td_printf(out, "\"symoff\":\"0x%" PRIx64 "\",", place->label_offset);
    if (place->address)
        td_printf(out, "\"ip\":\"0x%" PRIx64 "\",", place->address);
    put_member(out, "srcfile", path->names[place->file]);
    if (place->line)
        td_printf(out, "\"srcline\":%" PRIu64 "}", place->line);
    else
        td_put(out, "\"srcline\":null}");
}

void td_put_golden_place(struct td_buffer *out, const struct td_path *path, u64 number, bool json)
{
    const struct td_golden_place *place = &path->places[number];
    if (!number) {
        td_put(out, json ? "null" : "[untraced]");
        return;
    }
    if (json) {
        put_place_json(out, path, place);
        return;
    }
    if (place->address)
        td_printf(out, "%" PRIx64 " ", place->address);
    u64 offset = place->label ? place->label_offset : place->offset;
    td_put(out, place->label ? "" : "[");
    td_put_name(out, path->names[place->label ?: place->image] ?: "unknown");
    if (offset) {
        td_put(out, "+0x");
        td_put_hex(out, offset, 0);
    }
    td_put(out, place->label ? "" : "]");
    if (place->file) {
        td_put(out, " (");
        td_put_name(out, path->names[place->file] ?: "");
        td_printf(out, ":%" PRIu64 ")", place->line);
    }
}

static void put_value(struct td_buffer *out, const struct td_golden_step *step, bool json)
{
    if (step->kind == TD_STEP_THREAD)
        td_printf(out, json ? "\"pid\":%d,\"tid\":%d" : "%d/%d", (i32)(step->value >> 32),
                  (i32)step->value);
    else
        td_printf(out, json ? "\"time\":%" PRIu64 : "+%" PRIu64 " ns", step->value);
}

/* In JSON, without the braces. */
static void put_step(struct td_buffer *out, const struct td_path *path, u32 number, bool json)
{
    const struct td_golden_step *step = &path->steps[number];
    bool has_from = step->kind != TRACEDEC_KIND_TRACE_START;
    bool has_to = step->kind != TRACEDEC_KIND_TRACE_END && step->kind != TD_STEP_LINE;
    if (json)
        put_member(out, "kind", kind_name(step->kind));
    else
        td_printf(out, "%-*s", KIND_WIDTH, kind_name(step->kind));
    if (step->kind == TD_STEP_THREAD || step->kind == TD_STEP_TIME) {
        put_value(out, step, json);
        return;
    }
    if (has_from) {
        td_put(out, json ? "\"from\":" : "");
        td_put_golden_place(out, path, step->from, json);
        td_put(out, !has_to ? "" : json ? "," : " => ");
    }
    if (has_to) {
        td_put(out, json ? "\"to\":" : "");
        td_put_golden_place(out, path, step->to, json);
    }
}

void td_put_golden_step(struct td_buffer *out, const struct td_path *path, u32 step, bool json)
{
    td_put(out, json ? "{" : "");
    put_step(out, path, step, json);
    td_put(out, json ? "}" : "");
}

static void put_filter(struct td_buffer *out, const struct td_golden_filter *filter,
                       const void *list, bool json)
{
    const td_strings *names = list;
    const td_ranges *ranges = list;
    size_t count = filter->has_names ? names->count : ranges->count;
    if (count)
        td_printf(out, json ? "\"%s\":[" : "# %s: ", filter->name);
    for (size_t i = 0; i < count; i++) {
        if (filter->has_names)
            (json ? td_put_json : td_put_name)(out, names->items[i]);
        else
            td_printf(out, json ? "[%" PRIu64 ",%" PRIu64 "]" : "%" PRIu64 "-%" PRIu64,
                      ranges->items[i].first, ranges->items[i].last);
        td_put(out, i + 1 < count ? "," : json ? "]," : "\n");
    }
}

static void put_head(struct td_buffer *out, const struct td_golden *golden, bool json)
{
    const struct td_golden_settings *settings = &golden->settings;
    td_printf(out,
              json ? "{\"version\":%d,\"match\":\"%s\",\"match_also\":["
                   : "# golden trace, version %d\n# match: %s\n",
              (int)settings->version, td_match_name(settings->match));
    for (unsigned i = 0; td_also_name(i); i++)
        if (settings->also >> i & 1)
            td_printf(out, json ? "\"%s\"," : "# match-also: %s\n", td_also_name(i));
    if (json)
        td_layout_close(out, "],\"filters\":{");
    const struct td_golden_filter *filter;
    for (size_t i = 0; (filter = td_golden_filter_at(i)); i++)
        put_filter(out, filter, td_golden_list(&settings->filters, filter), json);
    if (json)
        td_layout_close(out, "},\"images\":[");
    td_each (image, &golden->images) {
        td_put(out, json ? "{\"dso\":" : "# image: ");
        (json ? td_put_json : td_put_name)(out, image->name);
        td_put(out, json ? ",\"build_id\":" : " ");
        (json ? td_put_json : td_put_name)(out, image->build);
        td_put(out, json ? "}," : "\n");
    }
    if (json) {
        td_layout_close(out, "],");
        td_printf(out, "\"paths\":%zu,\"gaps\":%" PRIu64 "}\n", golden->paths.count, golden->gaps);
    } else if (golden->gaps) {
        td_printf(out, "# gaps: %" PRIu64 ", the first for %s\n", golden->gaps,
                  td_gap_reason_name(golden->gap_reason));
    }
}

static td_error *put_path(const struct td_sink *sink, struct td_path_reader *reader,
                          const struct td_path *path, size_t number, struct td_buffer *out)
{
    bool json = sink->options->json;
    td_error *error = td_path_open(reader, path) ? NULL : td_no_memory();
    if (!json)
        td_printf(out, "\npath %zu: %" PRIu64 " steps\n", number, path->count);
    for (u64 depth = 0; !error; error = sink->drain(sink, out)) {
        if (reader->done == path->certain)
            td_printf(out, json ? "{\"path\":%zu,\"kind\":\"gap\"}\n" : "gap     in path %zu\n",
                      number);
        u32 step = td_path_next(reader);
        if (!step)
            break;
        depth -= td_min(depth, path->steps[step].dropped);
        depth += path->depths[path->steps[step].chain];
        if (json)
            td_printf(out, "{\"path\":%zu,\"depth\":%" PRIu64 ",", number, depth);
        else
            td_put_repeated(out, ' ', 2 * td_min(depth, MAX_INDENT));
        put_step(out, path, step, json);
        td_put(out, json ? "}\n" : "\n");
    }
    return error;
}

td_error *td_golden_print(const struct td_sink *sink, const struct td_file *file,
                          struct td_buffer *out)
{
    if (sink->options->output || sink->fd < 0)
        return td_fail(TRACEDEC_ERROR_USAGE,
                       "%s: is a golden trace, not a capture; print it with -i and no output "
                       "option, or give it to --compare",
                       file->name);
    struct td_golden golden = {0};
    struct td_path_reader reader = {0};
    td_error *error = td_golden_read(&golden, file);
    if (!error)
        put_head(out, &golden, sink->options->json);
    for (size_t i = 0; i < golden.paths.count && !error; i++)
        error = put_path(sink, &reader, &golden.paths.items[i], i + 1, out);
    td_path_close(&reader);
    td_golden_deinit(&golden);
    return error;
}
