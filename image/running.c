#include "image/running.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <sys/auxv.h>

struct td_build_id td_running_kernel_id(void)
{
    u8 notes[4096];
    struct td_build_id id = {0};
    FILE *file = fopen("/sys/kernel/notes", "re");
    if (!file)
        return id;
    td_build_id_from_notes(&id, td_cursor(notes, fread(notes, 1, sizeof(notes), file)), 4);
    fclose(file);
    return id;
}

bool td_kernel_is_running(const struct td_image *kernel)
{
    errno = 0;
    struct td_build_id id = td_running_kernel_id();
    if (!id.size && errno == ENOMEM)
        kernel->set->out_of_memory = true;
    return id.size && td_build_id_equal(&id, &kernel->build_id);
}

bool td_kernel_still_runs(const struct td_images *images)
{
    const struct td_image *kernel = images->kernel.image;
    return kernel && kernel->build_id.size ? td_kernel_is_running(kernel) : images->is_from_here;
}

int td_open_running_vdso(struct td_elf **elf)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
    *elf = NULL;
    if (!header)
        return ENOENT;
    return td_elf_copy("[vdso]", header,
                       header->e_shoff + (size_t)header->e_shnum * header->e_shentsize, elf);
}
