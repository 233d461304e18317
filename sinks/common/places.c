#include "sinks/common/places.h"

#include <inttypes.h>

#include "base/json.h"
#include "image/lines.h"
#include "stream/stream.h"

enum {
    MAX_INLINED = 64,
};

struct source {
    struct td_place place;
    struct td_source_frame frames[MAX_INLINED];
    size_t count;
};

static void look_up(struct source *source, const struct td_view *view, u64 address)
{
    source->place = td_view_place(view, address);
    source->count = source->place.image
                        ? td_image_frames(source->place.image, source->place.position,
                                          source->frames, MAX_INLINED)
                        : 0;
}

/* A return address is named for the call before it. */
static void look_up_link(struct source *source, const struct td_chain_link *link)
{
    u64 back = link->address - td_link_site(link);
    look_up(source, link->view, link->address - back);
    source->place.offset += back;
    source->place.position += back;
}

static void put_symbol(struct td_buffer *out, const struct td_place *place)
{
    if (place->symbol) {
        td_put_name(out, place->symbol);
        td_printf(out, "+0x%" PRIx64, place->offset);
    } else if (place->image) {
        td_put_char(out, '[');
        td_put_name(out, td_base_name(place->image->name));
        td_printf(out, "+0x%" PRIx64 "]", place->position);
    } else {
        td_put(out, "[unknown]");
    }
}

static void put_line(struct td_buffer *out, const char *file, unsigned line)
{
    td_put_name(out, file ? file : "?");
    if (line)
        td_printf(out, ":%u", line);
}

void td_put_place(struct td_buffer *out, const struct td_view *view, u64 address)
{
    td_put_hex(out, address, 0);
    if (!view && !address)
        return;
    struct source source;
    look_up(&source, view, address);
    td_put_char(out, ' ');
    put_symbol(out, &source.place);
    for (size_t i = 0; i < source.count; i++) {
        const struct td_source_frame *frame = &source.frames[i];
        td_put(out, i ? ", inlined in " : " (");
        if (source.count > 1) {
            td_put_name(out, frame->function ? frame->function : "?");
            td_put(out, " at ");
        }
        put_line(out, frame->file ? td_base_name(frame->file) : NULL, frame->line);
    }
    td_put(out, source.count ? ")" : "");
}

void td_put_stack_frame(struct td_buffer *out, const struct td_view *view, u64 address,
                        const char *mark, size_t *number)
{
    td_put_link_frame(out, &(struct td_chain_link){address, view, TD_LINK_EXACT}, mark, number);
}

void td_put_link_frame(struct td_buffer *out, const struct td_chain_link *link, const char *mark,
                       size_t *number)
{
    struct source source;
    look_up_link(&source, link);
    for (size_t i = 0; i < td_max(source.count, 1); i++) {
        const struct td_source_frame *frame = &source.frames[i];
        bool inlined = i + 1 < source.count;
        td_printf(out, "  #%-2zu %" PRIx64 " ", (*number)++, link->address);
        if (inlined)
            td_put_name(out, frame->function ? frame->function : "?");
        else
            put_symbol(out, &source.place);
        if (source.count && frame->file) {
            td_put(out, " at ");
            put_line(out, frame->file, frame->line);
        }
        td_printf(out, "%s%s\n", inlined ? " (inlined)" : "", mark);
    }
}

void td_put_place_json(struct td_buffer *out, const struct td_view *view, u64 address)
{
    td_put_link_json(out, &(struct td_chain_link){address, view, TD_LINK_EXACT});
}

void td_put_link_json(struct td_buffer *out, const struct td_chain_link *link)
{
    struct source source;
    look_up_link(&source, link);
    td_json_hex(out, "ip", link->address);
    td_json_string(out, "sym", source.place.symbol);
    if (source.place.symbol)
        td_json_hex(out, "symoff", source.place.offset);
    td_json_string(out, "dso", source.place.image ? source.place.image->name : NULL);
    td_json_array(out, "source");
    for (size_t i = 0; i < source.count; i++) {
        td_json_object(out, NULL);
        td_json_string(out, "function", source.frames[i].function);
        td_json_string(out, "srcfile", source.frames[i].file);
        td_json_nonzero(out, "srcline", source.frames[i].line);
        td_json_end_object(out);
    }
    td_json_end_array(out);
}

void td_put_exception(struct td_buffer *out, u8 kind, u16 cause)
{
    if (kind == TRACEDEC_KIND_SYSCALL)
        td_put(out, "system call");
    else if (cause || kind == TRACEDEC_KIND_INT)
        td_put_cause(out, cause);
    else
        td_put(out, "interrupt or fault");
}
