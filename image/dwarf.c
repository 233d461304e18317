#include "image/dwarf.h"

#include <errno.h>
#include <setjmp.h>

#include "base/headroom.h"
#include "base/limits.h"
#include "image/search.h"

/* libdw's handler takes no argument. This is set only while td_dwarf_run() runs on the thread. */
static _Thread_local jmp_buf *way_out;

__attribute__((noreturn)) static void leave_libdw(void)
{
    longjmp(*way_out, 1);
}

bool td_dwarf_has_room(struct td_images *images)
{
    if (!td_has_headroom())
        images->out_of_memory = true;
    return !images->out_of_memory;
}

void td_dwarf_run(struct td_dwarf *dwarf, struct td_images *images, void (*function)(void *),
                  void *arg)
{
    if (images->out_of_memory || (dwarf->runs++ % 64 == 0 && !td_dwarf_has_room(images)))
        return;
    dwarf->has_other_users |= dwarf->handle && !pthread_equal(dwarf->first_user, pthread_self());
    jmp_buf here;
    jmp_buf *outer = way_out;
    way_out = &here;
    if (setjmp(here)) {
        dwarf->is_broken = true;
        images->out_of_memory = true;
    } else {
        errno = 0; /* where libdw returns from a failed allocation, it looks like bad DWARF */
        function(arg);
        if (errno == ENOMEM)
            images->out_of_memory = true;
    }
    way_out = outer;
}

static bool is_used(const char *name, enum td_dwarf_use use)
{
    static const char *const for_lines[] = {"info", "abbrev",      "addr",   "line",    "line_str",
                                            "str",  "str_offsets", "ranges", "rnglists"};
    if (!td_has_prefix(name, ".debug_") && !td_has_prefix(name, ".zdebug_"))
        return false;
    name = strchr(name, '_') + 1;
    for (size_t i = 0; use == TD_DWARF_LINES && i < td_count_of(for_lines); i++)
        if (strcmp(name, for_lines[i]) == 0)
            return true;
    return use == TD_DWARF_FRAMES && strcmp(name, "frame") == 0;
}

/* What a section of the older kind, .zdebug_*, unpacks to; 0 if it is not packed. */
static u64 gnu_size(const Elf_Data *data)
{
    bool is_packed = data && data->d_buf && data->d_size >= 12 && !memcmp(data->d_buf, "ZLIB", 4);
    return is_packed ? __builtin_bswap64(td_load64((const u8 *)data->d_buf + 4)) : 0;
}

/* Loads a section, and adds to `*unpacked` what libdw will make of it if it is packed. */
static bool load(struct td_section *section, u64 *unpacked)
{
    Elf_Data *data = td_section_data(section);
    GElf_Chdr header;
    if (!data)
        return false;
    if (section->header.sh_flags & SHF_COMPRESSED) {
        if (section->name[1] == 'z' || !gelf_getchdr(section->handle, &header))
            return false;
        *unpacked = td_add_clamped(*unpacked, header.ch_size);
    } else if (section->name[1] == 'z') {
        *unpacked = td_add_clamped(*unpacked, gnu_size(data));
    }
    return true;
}

/* libdw would do this too, but take a section that it has no memory for to be missing. */
static int unpack(struct td_images *images, const struct td_elf *elf, enum td_dwarf_use use)
{
    for (struct td_section section = {0}; td_elf_next_section(elf, &section);) {
        if (!is_used(section.name, use) || section.header.sh_type == SHT_NOBITS)
            continue;
        errno = 0;
        if (section.header.sh_flags & SHF_COMPRESSED)
            images->dwarf_stayed_packed |= elf_compress(section.handle, 0, 0) < 0;
        else if (section.name[1] == 'z' && elf_compress_gnu(section.handle, 0, 0) > 0 &&
                 gnu_size(td_section_data(&section)))
            return EFBIG; /* libdw would unpack this second layer, whatever its size */
        if (errno == ENOMEM)
            return ENOMEM;
    }
    return td_has_headroom() ? 0 : ENOMEM;
}

struct hidden {
    Elf_Scn *handle;
    GElf_Shdr header;
};

/* libdw passes over sections that have no bytes, so for the moment the others are given none. */
static Dwarf *begin(struct td_images *images, const struct td_elf *elf, enum td_dwarf_use use)
{
    TD_VECTOR(struct hidden) hidden = {0};
    u64 unpacked = 0;
    int problem = 0;
    for (struct td_section section = {0}; !problem && td_elf_next_section(elf, &section);) {
        if (!strstr(section.name, "debug") ||
            (is_used(section.name, use) && load(&section, &unpacked)))
            continue;
        if (!td_push(&hidden, (struct hidden){section.handle, section.header}))
            problem = ENOMEM;
        section.header.sh_type = SHT_NOBITS;
        if (!problem)
            gelf_update_shdr(section.handle, &section.header);
    }
    problem = problem ?: elf->contents->problem;
    problem = problem ?: unpacked > TD_MAX_UNPACKED_DWARF ? EFBIG : unpack(images, elf, use);
    errno = 0;
    Dwarf *handle = problem ? NULL : dwarf_begin_elf(elf->handle, DWARF_C_READ, NULL);
    if (problem || errno == ENOMEM)
        td_contents_fail(elf->contents, problem ?: ENOMEM);
    td_each (section, &hidden)
        gelf_update_shdr(section->handle, &section->header);
    free(hidden.items);
    if (handle)
        dwarf_new_oom_handler(handle, leave_libdw);
    return handle;
}

/* .gnu_debugaltlink holds a path and a build ID (DWARF 5 calls the file supplementary). */
static void open_shared(struct td_dwarf *dwarf, struct td_image *image, const struct td_elf *elf)
{
    struct td_section section;
    if (!td_elf_find_section(elf, ".gnu_debugaltlink", &section))
        return;
    struct td_cursor link = td_section_bytes(&section);
    const char *name = td_take_string(&link);
    struct td_build_id id = {(u8)td_min(td_cursor_left(&link), sizeof(id.bytes))};
    memcpy(id.bytes, link.at, id.size);
    if (!(dwarf->shared_file = td_search_shared_debug(image->set, elf->contents->path, name, &id)))
        return;
    dwarf->shared = begin(image->set, dwarf->shared_file, TD_DWARF_LINES);
    if (dwarf->shared)
        dwarf_setalt(dwarf->handle, dwarf->shared);
    if (dwarf->shared_file->contents->problem)
        td_contents_fail(elf->contents, dwarf->shared_file->contents->problem);
}

void td_dwarf_open(struct td_dwarf *dwarf, struct td_image *image, const struct td_elf *elf,
                   enum td_dwarf_use use)
{
    *dwarf = (struct td_dwarf){begin(image->set, elf, use), .first_user = pthread_self()};
    if (dwarf->handle && use == TD_DWARF_LINES)
        open_shared(dwarf, image, elf);
    if (elf->contents->problem == ENOMEM)
        image->set->out_of_memory = true;
}

void td_dwarf_close(struct td_dwarf *dwarf)
{
    /* If libdw fails to make room for a second thread, it loses a list that dwarf_end() reads. */
    if (!dwarf->is_broken || !dwarf->has_other_users) {
        dwarf_end(dwarf->handle);
        dwarf_end(dwarf->shared);
    }
    td_elf_close(dwarf->shared_file);
    *dwarf = (struct td_dwarf){0};
}

/* Without sections nothing says where the table ends, but it shares a segment with its index. */
static void load_around_index(const struct td_elf *elf)
{
    GElf_Phdr index = {0};
    for (int i = 0; index.p_type != PT_GNU_EH_FRAME; i++)
        if (!gelf_getphdr(elf->handle, i, &index))
            return;
    td_each (segment, &elf->segments)
        if (index.p_offset - segment->offset < segment->file_size)
            td_contents_part(elf->contents, segment->offset, segment->file_size);
}

Dwarf_CFI *td_dwarf_eh_frame(const struct td_elf *elf)
{
    bool has_section = false;
    for (struct td_section section = {0}; td_elf_next_section(elf, &section);) {
        if (td_has_prefix(section.name, ".eh_frame"))
            td_section_bytes(&section);
        has_section |= strcmp(section.name, ".eh_frame") == 0;
    }
    if (!has_section)
        load_around_index(elf);
    return elf->contents->problem ? NULL : dwarf_getcfi_elf(elf->handle);
}
