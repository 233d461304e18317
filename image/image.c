#include "image/image.h"

#include "image/search.h"

void td_images_init(struct td_images *images, const struct td_options *options)
{
    *images = (struct td_images){.options = options, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void td_images_deinit(struct td_images *images)
{
    td_each (item, &images->all) {
        struct td_image *image = *item;
        td_symbols_deinit(&image->symbols);
        td_elf_close(image->elf);
        td_buffer_deinit(&image->tried);
        free(image->extents.items);
        free(image->path);
    }
    free(images->all.items);
    td_map_deinit(&images->by_name, NULL);
    td_arena_deinit(&images->arena);
    pthread_mutex_destroy(&images->lock);
}

static struct td_image *create(struct td_images *images, enum td_image_kind kind, const char *name)
{
    struct td_image *image = td_arena_alloc(&images->arena, sizeof(*image));
    if (!image)
        return NULL;
    image->set = images;
    image->kind = kind;
    image->index = images->all.count;
    image->name = td_arena_copy(&images->arena, name, strlen(name));
    return image->name && td_push(&images->all, image) ? image : NULL;
}

struct td_image *td_images_add(struct td_images *images, enum td_image_kind kind, const char *name,
                               const struct td_build_id *build_id)
{
    struct td_build_id id = build_id ? *build_id : (struct td_build_id){0};
    u64 key = td_mix(td_hash_bytes(name, strlen(name)), td_hash_bytes(id.bytes, id.size));
    struct td_image *image;
    for (size_t probe = 0; (image = td_map_next(&images->by_name, key, &probe));)
        if (image->kind == kind && strcmp(image->name, name) == 0 &&
            td_build_id_equal(&image->build_id, &id))
            return image;

    image = create(images, kind, name);
    if (!image || !td_map_add(&images->by_name, key, image))
        return NULL;
    image->build_id = id;
    return image;
}

struct td_image *td_images_add_bytes(struct td_images *images, const char *name, const void *bytes,
                                     size_t size)
{
    struct td_image *image = create(images, TD_IMAGE_BYTES, name);
    const u8 *copy = (const u8 *)td_arena_copy(&images->arena, bytes, size);
    if (!image || !copy || !td_push(&image->extents, (struct td_extent){0, size, copy}))
        return NULL;
    image->searched = true;
    return image;
}

/* Runs a step for an image once, whichever thread asks first. */
static void once(struct td_image *image, atomic_bool *done, bool (*step)(struct td_image *))
{
    if (atomic_load_explicit(done, memory_order_acquire))
        return;
    pthread_mutex_lock(&image->set->lock);
    if (!*done && !step(image))
        image->set->out_of_memory = true;
    *done = true;
    pthread_mutex_unlock(&image->set->lock);
}

bool td_image_found(struct td_image *image)
{
    once(image, &image->searched, td_image_search);
    return image->extents.count > 0;
}

size_t td_image_bytes(struct td_image *image, u64 position, const u8 **bytes)
{
    size_t rank = td_image_found(image) ? td_rank(&image->extents, position) : 0;
    if (!rank)
        return 0;
    const struct td_extent *extent = &image->extents.items[rank - 1];
    u64 into = position - extent->position;
    if (into >= extent->size)
        return 0;
    *bytes = extent->bytes + into;
    return extent->size - into;
}

static bool read_symbols(struct td_image *image)
{
    bool ok = !image->elf || td_elf_symbols(image->elf, &image->symbols);
    td_symbols_seal(&image->symbols);
    return ok;
}

const char *td_image_symbol(struct td_image *image, u64 position, u64 *offset)
{
    td_image_found(image);
    once(image, &image->symbols_read, read_symbols);
    u64 address = position - image->slide;
    if (image->kind == TD_IMAGE_FILE &&
        !(image->elf && td_elf_address(image->elf, position, &address)))
        return NULL;
    const struct td_symbol *symbol = td_symbols_find(&image->symbols, address);
    if (!symbol)
        return NULL;
    *offset = address - symbol->start;
    return symbol->name;
}
