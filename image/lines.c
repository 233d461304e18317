#include "image/lines.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "image/search.h"

enum {
    MAX_DEPTH = 256,
    AT_GNU_DISCRIMINATOR = 0x2136, /* dwarf.h lacks it */
};

/* Some addresses of a compilation unit or of a function. */
struct span {
    u64 start;
    u64 end;
    Dwarf_Die die;
    struct unit *unit;
};

typedef TD_VECTOR(struct span) spans;

struct unit {
    bool indexed;
    spans functions;
};

struct td_lines {
    struct td_images *images;
    Dwarf *dwarf;
    bool code_at_zero; /* if not, address 0 marks what the linker dropped */
    spans unit_spans;  /* from the units themselves, since clang writes no .debug_aranges */
    TD_VECTOR(struct unit *) units;
    struct td_map strings; /* from libdw's string to the form that callers get */
};

void td_lines_destroy(struct td_lines *lines)
{
    if (!lines)
        return;
    td_each (unit, &lines->units)
        free((*unit)->functions.items);
    free(lines->units.items);
    free(lines->unit_spans.items);
    td_map_deinit(&lines->strings, NULL);
    dwarf_end(lines->dwarf);
    free(lines);
}

static void add_spans(struct td_lines *lines, spans *all, Dwarf_Die *die, struct unit *unit)
{
    Dwarf_Addr base;
    Dwarf_Addr start;
    Dwarf_Addr end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
        if (start < end && (start || lines->code_at_zero) &&
            !td_push(all, (struct span){start, end, *die, unit}))
            lines->images->out_of_memory = true;
}

static int by_start(const void *left, const void *right)
{
    const struct span *a = left;
    const struct span *b = right;
    /* Of several copies of an inline function, the linker kept the first. */
    return a->start != b->start ? td_compare(a->start, b->start)
                                : td_compare((uintptr_t)b->die.addr, (uintptr_t)a->die.addr);
}

static struct span *find_span(const spans *all, u64 address)
{
    size_t rank = td_rank(all, address);
    return rank && address < all->items[rank - 1].end ? &all->items[rank - 1] : NULL;
}

static bool open_lines(struct td_image *image)
{
    struct td_lines *lines = image->lines = calloc(1, sizeof(*lines));
    if (!lines)
        return false;
    lines->images = image->set;
    const struct td_elf *elf = image->elf;
    if (!elf || !elf->has_dwarf) {
        if (!td_image_search_debug(image))
            return false;
        elf = image->debug;
    }
    /* A module's DWARF would need relocating. */
    if (!elf || elf->type == ET_REL ||
        !(lines->dwarf = dwarf_begin_elf(elf->handle, DWARF_C_READ, NULL)))
        return true;
    for (struct td_section section = {0}; td_elf_next_section(elf, &section);)
        lines->code_at_zero |= (section.header.sh_flags & SHF_EXECINSTR) && !section.header.sh_addr;

    Dwarf_Die die;
    for (Dwarf_CU *at = NULL; !dwarf_get_units(lines->dwarf, at, &at, NULL, NULL, &die, NULL);) {
        struct unit *unit = td_arena_alloc(&image->set->arena, sizeof(*unit));
        if (!unit || !td_push(&lines->units, unit))
            return false;
        if (die.addr)
            add_spans(lines, &lines->unit_spans, &die, unit);
    }
    td_sort(&lines->unit_spans, by_start);
    return true;
}

/* Functions lie at any depth: in namespaces, types and other functions. */
static void index_functions(struct td_lines *lines, struct unit *unit, Dwarf_Die *root)
{
    Dwarf_Die path[MAX_DEPTH];
    size_t depth = dwarf_child(root, &path[0]) == 0;
    const char *seen = root->addr; /* a damaged sibling link must not lead back */
    while (depth && (const char *)path[depth - 1].addr > seen) {
        Dwarf_Die *die = &path[depth - 1];
        seen = die->addr;
        if (dwarf_tag(die) == DW_TAG_subprogram)
            add_spans(lines, &unit->functions, die, unit);
        if (depth < MAX_DEPTH && dwarf_child(die, &path[depth]) == 0)
            depth++;
        else
            while (depth && dwarf_siblingof(&path[depth - 1], &path[depth - 1]) != 0)
                depth--;
    }
    td_sort(&unit->functions, by_start);
    unit->indexed = true;
}

/* The function around an address and the calls inlined there, outermost first. */
static size_t find_scopes(struct td_lines *lines, struct span *home, u64 address, Dwarf_Die *scopes)
{
    if (!home->unit->indexed)
        index_functions(lines, home->unit, &home->die);
    const struct span *function = find_span(&home->unit->functions, address);
    if (!function)
        return 0;
    size_t count = 0;
    Dwarf_Die die = scopes[count++] = function->die;
    for (int status = dwarf_child(&die, &die); status == 0 && count < MAX_DEPTH;) {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_subprogram || dwarf_haspc(&die, address) <= 0) {
            status = dwarf_siblingof(&die, &die);
            continue;
        }
        if (tag == DW_TAG_inlined_subroutine)
            scopes[count++] = die;
        status = dwarf_child(&die, &die);
    }
    return count;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static unsigned number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;
    return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &value) ? 0
                                                                                : (unsigned)value;
}

static const char *remember(struct td_lines *lines, u64 key, const char *string)
{
    if (!string || !td_map_add(&lines->strings, key, (void *)string))
        lines->images->out_of_memory = true;
    return string;
}

/* The last --source-map whose OLD is a whole leading part of the path applies. */
static void put_mapped(struct td_buffer *out, const td_strings *maps, const char *path)
{
    for (size_t i = maps->count; i--;) {
        const char *map = maps->items[i];
        const char *replacement = strchr(map, '=') + 1;
        size_t length = (size_t)(replacement - map) - 1;
        length -= map[length - 1] == '/';
        if (strncmp(path, map, length) != 0 || (path[length] && path[length] != '/'))
            continue;
        td_put(out, replacement);
        path += length;
        path += *path && (!out->size || out->data[out->size - 1] == '/');
        break;
    }
    td_put(out, path);
}

static const char *full_path(struct td_lines *lines, Dwarf_Die *unit, const char *name)
{
    if (!name)
        return NULL;
    const char *folder = *name == '/' ? NULL : text_of(unit, DW_AT_comp_dir);
    u64 key = td_mix(td_mix(1, (uintptr_t)name), (uintptr_t)folder);
    const char *known = td_map_get(&lines->strings, key);
    if (known)
        return known;
    struct td_buffer path = {0};
    struct td_buffer mapped = {0};
    /* libdw has already put a relative compilation folder before the files that lie in it. */
    if (folder && *folder && !(td_has_prefix(name, folder) && name[strlen(folder)] == '/'))
        td_printf(&path, "%s/", folder);
    td_put(&path, name);
    if (td_buffer_string(&path))
        put_mapped(&mapped, &lines->images->options->source_maps, path.data);
    if (!path.failed && !mapped.failed)
        known = td_arena_copy(&lines->images->arena, mapped.data, mapped.size);
    td_buffer_deinit(&path);
    td_buffer_deinit(&mapped);
    return remember(lines, key, known);
}

static void name_frame(struct td_lines *lines, Dwarf_Die *scope, struct td_source_frame *frame)
{
    const char *name = text_of(scope, DW_AT_linkage_name);
    if (!name && !(name = text_of(scope, DW_AT_MIPS_linkage_name)))
        name = text_of(scope, DW_AT_name);
    frame->first_line = number_of(scope, DW_AT_decl_line);
    frame->linker_name = name;
    if (name && !(frame->function = td_map_get(&lines->strings, (uintptr_t)name)))
        frame->function = remember(lines, (uintptr_t)name, td_images_demangle(lines->images, name));
}

static struct td_source_frame call_site(struct td_lines *lines, Dwarf_Die *unit, Dwarf_Die *call)
{
    struct td_source_frame frame = {.line = number_of(call, DW_AT_call_line),
                                    .discriminator = number_of(call, AT_GNU_DISCRIMINATOR)};
    Dwarf_Files *files;
    if (dwarf_hasattr(call, DW_AT_call_file) && dwarf_getsrcfiles(unit, &files, NULL) == 0)
        frame.file = full_path(lines, unit,
                               dwarf_filesrc(files, number_of(call, DW_AT_call_file), NULL, NULL));
    return frame;
}

static size_t find_frames(struct td_lines *lines, u64 address, struct td_source_frame *frames,
                          size_t max)
{
    struct span *home = find_span(&lines->unit_spans, address);
    if (!home)
        return 0;
    Dwarf_Die scopes[MAX_DEPTH];
    size_t depth = find_scopes(lines, home, address, scopes);
    Dwarf_Line *row = dwarf_getsrc_die(&home->die, address);
    if (!row && !depth)
        return 0;
    frames[0] = (struct td_source_frame){0};
    int line;
    if (row && dwarf_lineno(row, &line) == 0) {
        frames[0].line = (unsigned)line;
        frames[0].file = full_path(lines, &home->die, dwarf_linesrc(row, NULL, NULL));
        dwarf_linediscriminator(row, &frames[0].discriminator);
    }
    size_t count = td_min(depth, max);
    for (size_t i = 0; i < count; i++) {
        if (i)
            frames[i] = call_site(lines, &home->die, &scopes[depth - i]);
        name_frame(lines, &scopes[depth - 1 - i], &frames[i]);
    }
    return td_max(count, 1);
}

size_t td_image_frames(struct td_image *image, u64 position, struct td_source_frame *frames,
                       size_t max)
{
    u64 address;
    if (!max || !td_image_address(image, position, &address))
        return 0;
    pthread_mutex_lock(&image->set->lock);
    if (!image->lines && !open_lines(image))
        image->set->out_of_memory = true;
    size_t count = image->set->out_of_memory ? 0 : find_frames(image->lines, address, frames, max);
    pthread_mutex_unlock(&image->set->lock);
    u64 offset;
    if (count == 1 && !frames->function) { /* assembly has lines, but often no functions */
        frames->function = td_image_symbol(image, position, &offset);
        frames->linker_name = td_image_linker_symbol(image, position, &offset);
    }
    return count;
}
