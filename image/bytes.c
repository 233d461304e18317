/* An image's bytes, for which its files are looked for when they are first needed. */
#include "image/kernel.h"
#include "image/search.h"

/* Fills in the image's path, extents and list of files tried. False if memory ran out. */
static bool search(struct td_image *image)
{
    bool ok = true;
    if (image->kind == TD_IMAGE_FILE || image->kind == TD_IMAGE_MODULE)
        td_image_search_file(image);
    if (image->kind == TD_IMAGE_FILE && image->elf)
        ok = td_extents_add_file(&image->extents, image->elf);
    if (image->kind == TD_IMAGE_MODULE && image->elf)
        ok = td_module_lay_out(image);
    if (image->kind == TD_IMAGE_KERNEL)
        ok = td_kernel_search(image);
    if (image->kind == TD_IMAGE_KERNEL || image->kind == TD_IMAGE_MODULE ||
        image->kind == TD_IMAGE_KERNEL_MADE)
        ok = ok && td_kernel_use_kcore(image);
    return td_buffer_string(&image->tried) && ok;
}

bool td_image_found(struct td_image *image)
{
    td_image_once(image, &image->searched, search);
    if (!atomic_load_explicit(&image->was_needed, memory_order_relaxed))
        image->was_needed = true;
    return image->extents.count > 0 || image->in_kcore;
}

size_t td_image_range(struct td_image *image, u64 position, u64 wanted, const u8 **bytes)
{
    if (!td_image_found(image))
        return 0;
    if (!image->in_kcore)
        return td_extents_bytes(&image->extents, position, wanted, bytes);
    const td_extents *memory = &image->set->kernel.memory;
    size_t size = td_extents_bytes(memory, position, wanted, bytes);
    if (size)
        return size;
    size = td_extents_bytes(&image->extents, position, wanted, bytes);
    size_t next = td_rank(memory, position);
    return next < memory->count ? td_min(size, memory->items[next].position - position) : size;
}

size_t td_image_bytes(struct td_image *image, u64 position, const u8 **bytes)
{
    const u64 enough = 1024;
    return td_image_range(image, position, enough, bytes);
}

bool td_image_address(struct td_image *image, u64 position, u64 *address)
{
    td_image_found(image);
    *address = position - image->slide;
    return image->kind != TD_IMAGE_FILE ||
           (image->elf && td_elf_address(image->elf, position, address));
}
