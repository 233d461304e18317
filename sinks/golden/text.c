#include "sinks/golden/text.h"

#include <inttypes.h>

#include "base/json.h"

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

static void put_place_json(struct td_buffer *out, const char *key, const struct td_path *path,
                           u64 number)
{
    const struct td_golden_place *place = &path->places[number];
    if (!number) {
        td_json_string(out, key, NULL);
        return;
    }
    td_json_object(out, key);
    td_json_string(out, "dso", path->names[place->image]);
    td_json_string(out, "sym", path->names[place->label]);
    if (place->offset && !place->in_function)
        td_json_hex(out, "offset", place->offset);
    if (place->label_offset)
        td_json_hex(out, "symoff", place->label_offset);
    if (place->address)
        td_json_hex(out, "ip", place->address);
    td_json_string(out, "srcfile", path->names[place->file]);
    td_json_nonzero(out, "srcline", place->line);
    td_json_end_object(out);
}

void td_put_golden_place(struct td_buffer *out, const struct td_path *path, u64 number, bool json)
{
    const struct td_golden_place *place = &path->places[number];
    if (json) {
        put_place_json(out, NULL, path, number);
        return;
    }
    if (!number) {
        td_put(out, "[untraced]");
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

static bool has_from(const struct td_golden_step *step)
{
    return step->kind != TRACEDEC_KIND_TRACE_START;
}

static bool has_to(const struct td_golden_step *step)
{
    return step->kind != TRACEDEC_KIND_TRACE_END && step->kind != TD_STEP_LINE;
}

static void put_step_members(struct td_buffer *out, const struct td_path *path, u32 number)
{
    const struct td_golden_step *step = &path->steps[number];
    td_json_string(out, "kind", kind_name(step->kind));
    if (step->kind == TD_STEP_THREAD) {
        td_json_signed(out, "pid", (i32)(step->value >> 32));
        td_json_signed(out, "tid", (i32)step->value);
    } else if (step->kind == TD_STEP_TIME) {
        td_json_number(out, "time", step->value);
    } else {
        if (has_from(step))
            put_place_json(out, "from", path, step->from);
        if (has_to(step))
            put_place_json(out, "to", path, step->to);
    }
}

void td_put_golden_step(struct td_buffer *out, const struct td_path *path, u32 number, bool json)
{
    if (json) {
        td_json_object(out, NULL);
        put_step_members(out, path, number);
        td_json_end_object(out);
        return;
    }
    const struct td_golden_step *step = &path->steps[number];
    td_printf(out, "%-*s", KIND_WIDTH, kind_name(step->kind));
    if (step->kind == TD_STEP_THREAD) {
        td_printf(out, "%d/%d", (i32)(step->value >> 32), (i32)step->value);
    } else if (step->kind == TD_STEP_TIME) {
        td_printf(out, "+%" PRIu64 " ns", step->value);
    } else {
        if (has_from(step))
            td_put_golden_place(out, path, step->from, false);
        td_put(out, has_from(step) && has_to(step) ? " => " : "");
        if (has_to(step))
            td_put_golden_place(out, path, step->to, false);
    }
}

static void put_filter_json(struct td_buffer *out, const struct td_golden_filter *filter,
                            const void *list)
{
    const td_strings *names = list;
    const td_ranges *ranges = list;
    if (!(filter->has_names ? names->count : ranges->count))
        return;
    td_json_array(out, filter->name);
    for (size_t i = 0; filter->has_names && i < names->count; i++)
        td_json_string(out, NULL, names->items[i]);
    for (size_t i = 0; !filter->has_names && i < ranges->count; i++) {
        td_json_array(out, NULL);
        td_json_number(out, NULL, ranges->items[i].first);
        td_json_number(out, NULL, ranges->items[i].last);
        td_json_end_array(out);
    }
    td_json_end_array(out);
}

static void put_head_json(struct td_buffer *out, const struct td_golden *golden)
{
    const struct td_golden_settings *settings = &golden->settings;
    td_json_object(out, NULL);
    td_json_number(out, "version", settings->version);
    td_json_string(out, "match", td_match_name(settings->match));
    td_json_array(out, "match_also");
    for (unsigned i = 0; td_also_name(i); i++)
        if (settings->also >> i & 1)
            td_json_string(out, NULL, td_also_name(i));
    td_json_end_array(out);
    td_json_object(out, "filters");
    const struct td_golden_filter *filter;
    for (size_t i = 0; (filter = td_golden_filter_at(i)); i++)
        put_filter_json(out, filter, td_golden_list(&settings->filters, filter));
    td_json_end_object(out);
    td_json_array(out, "images");
    td_each (image, &golden->images) {
        td_json_object(out, NULL);
        td_json_string(out, "dso", image->name);
        td_json_string(out, "build_id", image->build);
        td_json_end_object(out);
    }
    td_json_end_array(out);
    td_json_number(out, "paths", golden->paths.count);
    td_json_number(out, "gaps", golden->gaps);
    td_json_end_line(out);
}

static void put_filter(struct td_buffer *out, const struct td_golden_filter *filter,
                       const void *list)
{
    const td_strings *names = list;
    const td_ranges *ranges = list;
    size_t count = filter->has_names ? names->count : ranges->count;
    if (count)
        td_printf(out, "# %s: ", filter->name);
    for (size_t i = 0; i < count; i++) {
        if (filter->has_names)
            td_put_name(out, names->items[i]);
        else
            td_printf(out, "%" PRIu64 "-%" PRIu64, ranges->items[i].first, ranges->items[i].last);
        td_put_char(out, i + 1 < count ? ',' : '\n');
    }
}

static void put_head(struct td_buffer *out, const struct td_golden *golden)
{
    const struct td_golden_settings *settings = &golden->settings;
    td_printf(out, "# golden trace, version %d\n# match: %s\n", (int)settings->version,
              td_match_name(settings->match));
    for (unsigned i = 0; td_also_name(i); i++)
        if (settings->also >> i & 1)
            td_printf(out, "# match-also: %s\n", td_also_name(i));
    const struct td_golden_filter *filter;
    for (size_t i = 0; (filter = td_golden_filter_at(i)); i++)
        put_filter(out, filter, td_golden_list(&settings->filters, filter));
    td_each (image, &golden->images) {
        td_put(out, "# image: ");
        td_put_name(out, image->name);
        td_put_char(out, ' ');
        td_put_name(out, image->build);
        td_put_char(out, '\n');
    }
    if (golden->gaps) {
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
        if (reader->done == path->certain && json) {
            td_json_object(out, NULL);
            td_json_number(out, "path", number);
            td_json_string(out, "kind", "gap");
            td_json_end_line(out);
        } else if (reader->done == path->certain) {
            td_printf(out, "gap     in path %zu\n", number);
        }
        u32 step = td_path_next(reader);
        if (!step)
            break;
        depth -= td_min(depth, path->steps[step].dropped);
        depth += path->depths[path->steps[step].chain];
        if (json) {
            td_json_object(out, NULL);
            td_json_number(out, "path", number);
            td_json_number(out, "depth", depth);
            put_step_members(out, path, step);
            td_json_end_line(out);
        } else {
            td_put_repeated(out, ' ', 2 * td_min(depth, MAX_INDENT));
            td_put_golden_step(out, path, step, false);
            td_put_char(out, '\n');
        }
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
        (sink->options->json ? put_head_json : put_head)(out, &golden);
    for (size_t i = 0; i < golden.paths.count && !error; i++)
        error = put_path(sink, &reader, &golden.paths.items[i], i + 1, out);
    td_path_close(&reader);
    td_golden_deinit(&golden);
    return error;
}
