/* The bitmap of the fuzzing API. */
#include "sinks/coverage/edge_maps.h"

struct bitmap {
    struct td_sink sink;
    u8 *bytes;
    u64 bits;
    u64 *new_edges;
};

/* The same in every process that runs the file, wherever it is loaded. */
static u64 hash_place(u64 hash, const struct td_view *view, u64 address)
{
    const struct td_image *image = td_view_image(view, address, &address);
    if (image && image->kind == TD_IMAGE_FILE) {
        const char *name = td_base_name(image->name);
        hash = td_mix(hash, td_hash_bytes(name, strlen(name)));
    } else if (image) {
        address -= image->kind == TD_IMAGE_MODULE ? image->instance : image->anchor_address;
    }
    return td_mix(hash, address);
}

/* An edge's text is the number of its bit, if it has one. */
static void describe(const struct td_sink *sink, const struct td_edge *edge, struct td_buffer *text)
{
    if (!td_edge_is_mapped(sink, edge))
        return;
    u64 hash = hash_place(hash_place(0, edge->from_view, edge->from), edge->to_view, edge->to);
    hash = td_mix(hash, 0);
    u64 bit = (hash ^ hash >> 32) % ((const struct bitmap *)sink)->bits;
    td_put_bytes(text, &bit, sizeof(bit));
}

static td_error *put_total(struct td_sink *sink, const struct td_edge *edge, u64 count)
{
    (void)count;
    const struct bitmap *self = (struct bitmap *)sink;
    const struct td_text *text = td_text_of(sink->texts, edge);
    if (!text->size)
        return NULL;
    u64 bit = td_load64(text->bytes);
    u8 *byte = self->bytes + bit / 8;
    u8 mask = (u8)(1 << bit % 8);
    if (!(__atomic_load_n(byte, __ATOMIC_RELAXED) & mask))
        *self->new_edges += !(__atomic_fetch_or(byte, mask, __ATOMIC_RELAXED) & mask);
    return NULL;
}

struct td_sink *td_sink_create_bitmap(const struct td_sink_options *options, void *bitmap,
                                      size_t size, u64 *new_edges)
{
    static const struct td_sink_type type = {
        .size = sizeof(struct bitmap), .describe = describe, .put_total = put_total};
    struct bitmap *self = (struct bitmap *)td_sink_create(&type, options);
    if (!self)
        return NULL;
    self->bytes = bitmap;
    self->bits = (u64)size * 8;
    self->new_edges = new_edges;
    return &self->sink;
}
