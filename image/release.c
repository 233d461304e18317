/* Frees a set of images, with all that the other files of this folder have added to it. */
#include "image/archive.h"
#include "image/debuginfod.h"
#include "image/lines.h"

void td_images_deinit(struct td_images *images)
{
    td_each (item, &images->all) {
        struct td_image *image = *item;
        td_symbols_deinit(&image->symbols);
        td_symbols_deinit(&image->stored);
        td_lines_release(image->lines);
        td_elf_close(image->elf);
        td_elf_close(image->debug);
        td_elf_close(image->names);
        free(image->section_bases);
        td_buffer_deinit(&image->tried);
        free(image->extents.items);
        free(image->path);
    }
    td_symbols_deinit(&images->kernel.kallsyms);
    td_elf_close(images->kernel.kcore);
    free(images->kernel.memory.items);
    free(images->kernel.kcore_path);
    td_debuginfod_destroy(images->debuginfod);
    free(images->all.items);
    td_map_deinit(&images->by_name, NULL);
    td_map_deinit(&images->archives, td_archive_destroy);
    td_arena_deinit(&images->arena);
    pthread_mutex_destroy(&images->lock);
}
