/*
 * Finds the files of a core that does not list them, as a debugger does: the program by the
 * auxiliary vector, and its libraries by the loader's list (struct r_debug in link.h).
 */
#include "image/search.h"
#include "sources/core/core.h"

enum {
    PAGE = 4096,
    MAX_DYNAMIC = 1 << 20,
    MAX_LIBRARIES = 4096, /* the list may be a loop */
};

static bool find_segment(const struct td_elf *elf, u32 type, struct td_core_segment *segment)
{
    struct td_core_headers headers;
    if (!td_core_file_headers(&headers, elf->contents))
        return false;
    while (td_core_next_segment(&headers, segment))
        if (segment->type == type)
            return true;
    return false;
}

bool td_core_fits_program(const struct td_core *core, const struct td_elf *elf, u64 *bias)
{
    struct td_core_headers headers;
    if (!elf || !td_core_file_headers(&headers, elf->contents))
        return false;
    *bias = td_core_aux(core, AT_ENTRY) - headers.entry;
    u64 table;
    return headers.machine == core->machine && headers.count == td_core_aux(core, AT_PHNUM) &&
           (headers.type == ET_DYN ? *bias % PAGE == 0 : !*bias) &&
           (!td_elf_address(elf, headers.table_offset, &table) ||
            table + *bias == td_core_aux(core, AT_PHDR));
}

static const char *string_in(struct td_cursor memory)
{
    return td_take_string(&memory);
}

/* Where the loader's list begins, or 0. */
static u64 first_link(const struct td_core *core, u64 bias)
{
    struct td_core_segment dynamic;
    if (!find_segment(core->program->elf, PT_DYNAMIC, &dynamic))
        return 0;
    struct td_cursor at =
        td_core_memory(core, dynamic.address + bias, td_min(dynamic.size, MAX_DYNAMIC));
    for (u64 tag; (tag = td_take_number(&at, core->word));) {
        u64 value = td_take_number(&at, core->word);
        if (tag != DT_DEBUG)
            continue;
        struct td_cursor debug = td_core_memory(core, value, (u64)2 * core->word);
        td_take(&debug, core->word); /* r_version */
        return td_take_number(&debug, core->word);
    }
    return 0;
}

/* Without the file, its code is taken to lie at the offsets that equal its addresses. */
static bool map_missing(struct td_core *core, struct td_image *image, u64 bias, u64 dynamic)
{
    const size_t most = 4; /* segments between its start and its data */
    size_t first = td_max(td_rank(&core->segments, bias), 1) - 1;
    for (size_t i = first; i < td_min(core->segments.count, first + most); i++) {
        const struct td_core_segment *segment = &core->segments.items[i];
        if ((segment->flags & PF_X) && segment->address >= bias && segment->address < dynamic &&
            !td_core_map(core, image, segment->address, segment->size, segment->address - bias))
            return false;
    }
    return true;
}

static bool map_library(struct td_core *core, const char *name, u64 bias, u64 dynamic)
{
    struct td_images *images = &core->capture->machine.images;
    struct td_build_id id = td_core_build_id(core, bias);
    struct td_image *image = td_core_take_given(core, name, &id, false)
                                 ?: td_images_add(images, TD_IMAGE_FILE, name, &id);
    if (!image || !td_image_found(image))
        return image && map_missing(core, image, bias, dynamic);
    struct td_core_segment segment;
    if (find_segment(image->elf, PT_DYNAMIC, &segment) && segment.address + bias == dynamic)
        return td_core_map_file(core, image, bias);

    struct td_image *missing = td_images_add_instance(images, TD_IMAGE_FILE, name, &id, 1);
    if (!missing)
        return false;
    if (!missing->searched)
        td_put(td_image_refuse(missing, image->path), "its dynamic section lies elsewhere");
    missing->searched = missing->wrong_build = true;
    return td_buffer_string(&missing->tried) && map_missing(core, missing, bias, dynamic);
}

static bool map_libraries(struct td_core *core, u64 program_bias)
{
    const struct td_elf *program = core->program->elf;
    u64 link = first_link(core, program_bias);
    for (unsigned i = 0; link && i < MAX_LIBRARIES; i++) {
        struct td_cursor at = td_core_memory(core, link, (u64)4 * core->word);
        u64 bias = td_take_number(&at, core->word);
        const char *name =
            string_in(td_core_memory(core, td_take_number(&at, core->word), PATH_MAX));
        u64 dynamic = td_take_number(&at, core->word);
        link = td_take_number(&at, core->word);
        /* The loader's own name lies among the program's code, which is not dumped. */
        struct td_core_segment interpreter;
        if (!*name && bias && bias == td_core_aux(core, AT_BASE) &&
            find_segment(program, PT_INTERP, &interpreter))
            name = string_in(td_contents_part(program->contents, interpreter.offset,
                                              td_min(interpreter.file_size, PATH_MAX)));
        if (i && !at.failed && *name && !map_library(core, name, bias, dynamic))
            return false;
    }
    return true;
}

bool td_core_map_loaded(struct td_core *core)
{
    const char *name = string_in(td_core_memory(core, td_core_aux(core, AT_EXECFN), PATH_MAX));
    struct td_build_id id = td_core_build_id(core, td_core_aux(core, AT_PHDR) & ~(u64)(PAGE - 1));
    struct td_image *image = td_core_take_given(core, name, &id, true);
    if (!image && *name &&
        !(image = td_images_add(&core->capture->machine.images, TD_IMAGE_FILE, name, &id)))
        return false;
    u64 bias;
    if (!image || !td_image_found(image) || !td_core_fits_program(core, image->elf, &bias))
        return true;
    core->program = image;
    return td_core_map_file(core, image, bias) && map_libraries(core, bias);
}
