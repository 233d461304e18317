#include "image/search.h"

#include <elf.h>
#include <errno.h>

/* Starts an entry in the list of the files that were not taken. */
static struct td_buffer *refuse(struct td_image *image, const char *path)
{
    td_printf(&image->tried, "%s%s: ", image->tried.size ? "; " : "", path);
    return &image->tried;
}

static bool runs_on(enum td_architecture architecture, unsigned machine)
{
    if (architecture == TD_ARCH_X86)
        return machine == EM_X86_64 || machine == EM_386;
    if (architecture == TD_ARCH_ARM)
        return machine == EM_AARCH64 || machine == EM_ARM;
    return true;
}

static bool acceptable(struct td_image *image, const char *path, const struct td_elf *elf)
{
    if (!elf->is_elf && image->kind == TD_IMAGE_KERNEL) {
        td_put(refuse(image, path), "not an ELF file");
    } else if (image->build_id.size && !td_build_id_equal(&image->build_id, &elf->build_id)) {
        td_put(refuse(image, path), elf->build_id.size ? "has build ID " : "has no build ID");
        td_put_build_id(&image->tried, &elf->build_id);
        image->wrong_build = true;
    } else if (elf->is_elf && !runs_on(image->set->architecture, elf->machine)) {
        td_put(refuse(image, path), "built for another architecture");
    } else {
        return true;
    }
    return false;
}

static int by_position(const void *a, const void *b)
{
    return td_compare(((const struct td_extent *)a)->position,
                      ((const struct td_extent *)b)->position);
}

static bool add_kernel_extents(struct td_image *image)
{
    const struct td_elf *elf = image->elf;
    u64 linked;
    if (image->anchor && image->anchor_address && td_elf_find_symbol(elf, image->anchor, &linked))
        image->slide = image->anchor_address - linked;
    td_each (segment, &elf->segments)
        if (!td_push(&image->extents,
                     (struct td_extent){segment->address + image->slide, segment->file_size,
                                        elf->bytes + segment->offset}))
            return false;
    td_sort(&image->extents, by_position);
    return true;
}

/* Takes the file at folder + name if it is right. False if memory ran out. */
static bool try_file(struct td_image *image, const char *folder, const char *name)
{
    if (image->elf)
        return true;
    struct td_buffer path = {0};
    size_t length = folder ? strlen(folder) : 0;
    td_put_bytes(&path, folder, length - (length && folder[length - 1] == '/'));
    td_printf(&path, "%s%s", length && *name != '/' ? "/" : "", name);
    struct td_elf *elf = NULL;
    int problem = td_buffer_string(&path) ? td_elf_open(path.data, &elf) : ENOMEM;
    if (problem && problem != ENOMEM)
        td_put(refuse(image, path.data), td_elf_problem(problem));
    if (problem || !acceptable(image, path.data, elf)) {
        td_elf_close(elf);
        td_buffer_deinit(&path);
        return problem != ENOMEM;
    }
    image->elf = elf;
    image->path = path.data;
    if (image->kind == TD_IMAGE_KERNEL)
        return add_kernel_extents(image);
    return td_push(&image->extents, (struct td_extent){0, elf->size, elf->bytes});
}

bool td_image_search(struct td_image *image)
{
    const struct td_options *options = image->set->options;
    bool ok = true;
    if (image->kind == TD_IMAGE_FILE)
        ok = try_file(image, options->symfs, image->name);
    else if (image->kind == TD_IMAGE_KERNEL && options->vmlinux)
        ok = try_file(image, NULL, options->vmlinux);
    else if (image->kind == TD_IMAGE_KERNEL)
        ok = try_file(image, options->symfs, "vmlinux");
    return td_buffer_string(&image->tried) && ok;
}

const char *td_image_cure(const struct td_image *image)
{
    if (!image)
        return "the capture has no record of that mapping, so record from the program's start";
    if (image->kind == TD_IMAGE_KERNEL)
        return "give the kernel that ran with --vmlinux FILE";
    if (image->kind == TD_IMAGE_ANONYMOUS)
        return "that code was in no file";
    return "copy the file that ran to the same path under a folder, and give --symfs FOLDER";
}
