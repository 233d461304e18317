#include "image/elf.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"

#ifdef HAVE_LZMA
#include <lzma.h>
#endif

bool td_build_id_equal(const struct td_build_id *a, const struct td_build_id *b)
{
    return !a->size == !b->size && memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

unsigned td_build_id_size(const struct td_build_id *id)
{
    static const u8 zeros[sizeof(id->bytes)];
    for (unsigned size = 8; size < id->size; size += 8) /* linkers make 8, 16 or 20 bytes */
        if (id->size == sizeof(zeros) && memcmp(id->bytes + size, zeros, id->size - size) == 0)
            return size;
    return id->size;
}

void td_put_build_id(struct td_buffer *buffer, const struct td_build_id *id)
{
    for (unsigned i = 0; i < td_build_id_size(id); i++)
        td_printf(buffer, "%02x", id->bytes[i]);
}

static struct td_cursor part_of(const struct td_elf *elf, u64 offset, u64 size)
{
    struct td_cursor file = td_cursor(elf->bytes, elf->size);
    td_take(&file, offset);
    return td_take_cursor(&file, size);
}

void td_build_id_from_notes(struct td_build_id *id, struct td_cursor notes, u64 alignment)
{
    u64 mask = alignment == 8 ? 7 : 3;
    while (!notes.failed && !id->size) {
        u64 name_size = td_take32(&notes);
        u64 id_size = td_take32(&notes);
        u32 type = td_take32(&notes);
        const u8 *name = td_take(&notes, ((12 + name_size + mask) & ~mask) - 12);
        const u8 *bytes = td_take(&notes, id_size);
        if (!notes.failed && type == NT_GNU_BUILD_ID && name_size == 4 &&
            memcmp(name, "GNU", 4) == 0) {
            id->size = (u8)td_min(id_size, sizeof(id->bytes));
            memcpy(id->bytes, bytes, id->size);
        }
        td_take(&notes, -id_size & mask);
    }
}

bool td_elf_next_section(const struct td_elf *elf, struct td_section *section)
{
    size_t names;
    GElf_Shdr *header = &section->header;
    if (!elf->handle || !(section->handle = elf_nextscn(elf->handle, section->handle)) ||
        !gelf_getshdr(section->handle, header))
        return false;
    const char *name = elf_getshdrstrndx(elf->handle, &names)
                           ? NULL
                           : elf_strptr(elf->handle, names, header->sh_name);
    section->name = name ? name : "";
    section->bytes =
        part_of(elf, header->sh_offset, header->sh_type == SHT_NOBITS ? 0 : header->sh_size);
    return true;
}

bool td_elf_find_section(const struct td_elf *elf, const char *name, struct td_section *section)
{
    for (*section = (struct td_section){0}; td_elf_next_section(elf, section);)
        if (strcmp(section->name, name) == 0)
            return true;
    return false;
}

bool td_elf_relocation(const struct td_section *section, size_t index, GElf_Rela *relocation)
{
    unsigned type = section->header.sh_type;
    Elf_Data *data =
        type == SHT_RELA || type == SHT_REL ? elf_getdata(section->handle, NULL) : NULL;
    GElf_Rel plain;
    if (!data || index > INT32_MAX)
        return false;
    if (type == SHT_RELA)
        return gelf_getrela(data, (int)index, relocation);
    if (!gelf_getrel(data, (int)index, &plain))
        return false;
    *relocation = (GElf_Rela){plain.r_offset, plain.r_info, 0};
    return true;
}

static int read_sections(struct td_elf *elf)
{
    /* Older versions of perf inject write files that have sections but no segments. */
    bool needs_segments = !elf->segments.count && elf->type != ET_REL;
    bool has_code = false;
    for (struct td_section section = {0}; td_elf_next_section(elf, &section);) {
        const GElf_Shdr *header = &section.header;
        size_t size = td_cursor_left(&section.bytes);
        if (header->sh_type == SHT_NOTE)
            td_build_id_from_notes(&elf->build_id, section.bytes, header->sh_addralign);
        elf->has_symtab |= header->sh_type == SHT_SYMTAB;
        elf->has_dwarf |= size && (strcmp(section.name, ".debug_info") == 0 ||
                                   strcmp(section.name, ".zdebug_info") == 0);
        if (!(header->sh_flags & SHF_EXECINSTR))
            continue;
        has_code |= size > 0;
        elf->debug_only |= header->sh_type == SHT_NOBITS;
        if (needs_segments && size &&
            !td_push(&elf->segments, (struct td_segment){header->sh_addr, header->sh_offset, size}))
            return ENOMEM;
    }
    elf->debug_only &= !has_code;
    return 0;
}

static int read_headers(struct td_elf *elf)
{
    if (!elf->bytes || elf->size < SELFMAG || memcmp(elf->bytes, ELFMAG, SELFMAG) != 0)
        return 0;
    elf_version(EV_CURRENT);
    errno = 0;
    elf->handle = elf_memory((char *)elf->bytes, elf->size);
    GElf_Ehdr header;
    if (!elf->handle || !gelf_getehdr(elf->handle, &header))
        return errno == ENOMEM ? ENOMEM : ENOEXEC;
    elf->is_elf = true;
    elf->machine = header.e_machine;
    elf->entry = header.e_entry;
    elf->type = header.e_type;

    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf->handle, i, &segment); i++) {
        if (segment.p_type == PT_NOTE)
            td_build_id_from_notes(&elf->build_id, part_of(elf, segment.p_offset, segment.p_filesz),
                                   segment.p_align);
        if (segment.p_type != PT_LOAD || segment.p_offset >= elf->size || !segment.p_filesz)
            continue;
        u64 size = td_min(segment.p_filesz, elf->size - segment.p_offset);
        if (!td_push(&elf->segments, (struct td_segment){segment.p_vaddr, segment.p_offset, size,
                                                         segment.p_flags & PF_X}))
            return ENOMEM;
    }
    return read_sections(elf);
}

static int map_file(int fd, struct td_elf *elf)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return errno;
    if (!S_ISREG(status.st_mode))
        return ENODEV;
    if (!status.st_size)
        return ENODATA;
    /* libelf may write to memory that it is given. */
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    if (bytes == MAP_FAILED)
        return errno;
    elf->bytes = bytes;
    elf->size = (size_t)status.st_size;
    return 0;
}

static bool is_xz(const void *bytes, size_t size)
{
    return size >= 6 && memcmp(bytes, "\3757zXZ", 6) == 0;
}

static int unpack(const void *bytes, size_t size, struct td_buffer *out)
{
#ifdef HAVE_LZMA
    enum {
        STEP = 1 << 16,
        LIMIT = 1 << 29
    };
    lzma_stream stream = {.next_in = bytes, .avail_in = size};
    lzma_ret status = lzma_stream_decoder(&stream, LIMIT, 0);
    while (status == LZMA_OK && out->size < LIMIT &&
           (stream.next_out = (u8 *)td_buffer_reserve(out, STEP))) {
        stream.avail_out = STEP;
        status = lzma_code(&stream, LZMA_FINISH);
        out->size += STEP - stream.avail_out;
    }
    lzma_end(&stream);
    if (status == LZMA_MEM_ERROR)
        return ENOMEM;
    return status == LZMA_STREAM_END ? 0 : EILSEQ;
#else
    (void)bytes, (void)size, (void)out;
    return ELIBACC;
#endif
}

static int finish(struct td_elf **elf, int problem)
{
    if (!problem)
        problem = read_headers(*elf);
    if (problem) {
        td_elf_close(*elf);
        *elf = NULL;
    }
    return problem;
}

int td_elf_copy(const void *bytes, size_t size, struct td_elf **elf)
{
    struct td_buffer copy = {0};
    int problem = 0;
    if (!(*elf = calloc(1, sizeof(**elf))))
        return ENOMEM;
    if (is_xz(bytes, size))
        problem = unpack(bytes, size, &copy);
    else
        td_put_bytes(&copy, bytes, size);
    **elf = (struct td_elf){.bytes = (u8 *)copy.data, .size = copy.size, .in_heap = true};
    return finish(elf, copy.failed ? ENOMEM : problem);
}

int td_elf_open(const char *path, struct td_elf **elf)
{
    /* The path comes from a capture, and merely opening a device can block or act. */
    struct stat status;
    *elf = NULL;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return ENODEV;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno ? errno : EIO;
    *elf = calloc(1, sizeof(**elf));
    int problem = *elf ? map_file(fd, *elf) : ENOMEM;
    close(fd);
    if (problem || !is_xz((*elf)->bytes, (*elf)->size))
        return finish(elf, problem);
    struct td_elf *packed = *elf;
    problem = td_elf_copy(packed->bytes, packed->size, elf);
    td_elf_close(packed);
    return problem;
}

const char *td_elf_problem(int problem)
{
    switch (problem) {
    case ENOENT:
        return "not found";
    case ENODEV:
        return "not a regular file";
    case ENODATA:
        return "empty";
    case ENOEXEC:
        return "its ELF header is damaged";
    case ELIBACC:
        return "packed with xz, and this build lacks liblzma";
    case EILSEQ:
        return "cannot be unpacked";
    default:
        return strerror(problem);
    }
}

void td_elf_close(struct td_elf *elf)
{
    if (!elf || elf->shares--)
        return;
    elf_end(elf->handle);
    if (elf->in_heap)
        free((void *)elf->bytes);
    else if (elf->bytes)
        munmap((void *)elf->bytes, elf->size);
    free(elf->segments.items);
    free(elf);
}

bool td_elf_address(const struct td_elf *elf, u64 offset, u64 *address)
{
    td_each (segment, &elf->segments) {
        if (offset - segment->offset < segment->file_size) {
            *address = segment->address + (offset - segment->offset);
            return true;
        }
    }
    return false;
}

/* A walk through the full and the dynamic symbol table. */
struct symbol_walk {
    Elf *handle;
    Elf_Scn *section;
    Elf_Data *data;
    size_t strings;
    int index;
    GElf_Sym symbol;
    const char *name;
};

static bool next_symbol(struct symbol_walk *walk)
{
    while (walk->handle) {
        while (walk->data && gelf_getsym(walk->data, walk->index++, &walk->symbol)) {
            walk->name = elf_strptr(walk->handle, walk->strings, walk->symbol.st_name);
            if (walk->name && *walk->name && walk->symbol.st_shndx != SHN_UNDEF)
                return true;
        }
        GElf_Shdr header;
        walk->section = elf_nextscn(walk->handle, walk->section);
        if (!walk->section || !gelf_getshdr(walk->section, &header))
            break;
        bool is_table = header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM;
        walk->data = is_table ? elf_getdata(walk->section, NULL) : NULL;
        walk->strings = header.sh_link;
        walk->index = 0;
    }
    return false;
}

bool td_elf_find_symbol(const struct td_elf *elf, const char *name, u64 *address)
{
    for (struct symbol_walk walk = {.handle = elf->handle}; next_symbol(&walk);) {
        if (strcmp(walk.name, name) == 0) {
            *address = walk.symbol.st_value;
            return true;
        }
    }
    return false;
}

/*
 * Functions, objects, and labels in code. As in perf, a label counts only in a section with "text"
 * in its name. Arm's $x, $a, $t and $d only mark instruction sets.
 */
static bool names_a_place(const struct symbol_walk *walk)
{
    const GElf_Sym *symbol = &walk->symbol;
    GElf_Shdr section;
    if (symbol->st_shndx >= SHN_LORESERVE ||
        !gelf_getshdr(elf_getscn(walk->handle, symbol->st_shndx), &section) ||
        !(section.sh_flags & SHF_ALLOC))
        return false;
    unsigned type = GELF_ST_TYPE(symbol->st_info);
    if (type != STT_NOTYPE)
        return type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_OBJECT;
    unsigned visibility = GELF_ST_VISIBILITY(symbol->st_other);
    size_t names;
    const char *home = elf_getshdrstrndx(walk->handle, &names)
                           ? NULL
                           : elf_strptr(walk->handle, names, section.sh_name);
    return home && strstr(home, "text") && (section.sh_flags & SHF_EXECINSTR) &&
           *walk->name != '$' && visibility != STV_HIDDEN && visibility != STV_INTERNAL;
}

static bool add_symbols(const struct td_elf *elf, const u64 *bases, bool only_resolvers,
                        struct td_symbols *symbols)
{
    for (struct symbol_walk walk = {.handle = elf->handle}; next_symbol(&walk);) {
        if ((only_resolvers && GELF_ST_TYPE(walk.symbol.st_info) != STT_GNU_IFUNC) ||
            !names_a_place(&walk) || (bases && !bases[walk.symbol.st_shndx]))
            continue;
        u64 start = walk.symbol.st_value + (bases ? bases[walk.symbol.st_shndx] : 0);
        bool is_thumb =
            elf->machine == EM_ARM && GELF_ST_TYPE(walk.symbol.st_info) != STT_OBJECT && start & 1;
        start -= is_thumb;
        unsigned binding = GELF_ST_BIND(walk.symbol.st_info);
        enum td_binding rank = binding == STB_WEAK ? TD_BINDING_WEAK : TD_BINDING_LOCAL;
        if (!td_symbols_add(symbols, start, walk.symbol.st_size, walk.name,
                            binding == STB_GLOBAL ? TD_BINDING_GLOBAL : rank))
            return false;
        if (is_thumb && symbols->all.count)
            td_last(&symbols->all)->is_thumb = true;
    }
    return true;
}

bool td_elf_symbols(const struct td_elf *elf, const u64 *bases, struct td_symbols *symbols)
{
    return add_symbols(elf, bases, false, symbols);
}

bool td_elf_resolvers(const struct td_elf *elf, struct td_symbols *symbols)
{
    return add_symbols(elf, NULL, true, symbols);
}

bool td_elf_mapping_symbols(const struct td_elf *elf, struct td_symbols *symbols)
{
    for (struct symbol_walk walk = {.handle = elf->handle}; next_symbol(&walk);) {
        const char *name = walk.name;
        GElf_Shdr section;
        if (name[0] == '$' && name[1] && strchr("atxd", name[1]) && strchr(".", name[2]) &&
            gelf_getshdr(elf_getscn(walk.handle, walk.symbol.st_shndx), &section) &&
            (section.sh_flags & SHF_EXECINSTR) &&
            !td_symbols_add(symbols, walk.symbol.st_value, 0, name,
                            name[1] == 'd' ? TD_BINDING_LOCAL : TD_BINDING_GLOBAL))
            return false;
    }
    return true;
}

/* Tag_CPU_arch_profile, among the attributes of the whole file (Arm IHI 0045, "Build attributes").
 */
static int profile_among(const u8 *bytes, size_t size)
{
    enum {
        HEADER_SIZE = 16,
        TAG_PROFILE = 7,
        TAG_COMPATIBILITY = 32
    };
    if (size < HEADER_SIZE || memcmp(bytes + 5, "aeabi\0\1", 7) != 0)
        return 0;
    struct td_cursor cursor = td_cursor(bytes + HEADER_SIZE, size - HEADER_SIZE);
    while (!cursor.failed) {
        u64 tag = td_take_uleb(&cursor);
        bool is_string = tag == 4 || tag == 5 || (tag > TAG_COMPATIBILITY && tag & 1);
        u64 value = is_string ? 0 : td_take_uleb(&cursor);
        if (tag == TAG_PROFILE)
            return value == 'A' || value == 'R' || value == 'M' ? (int)value
                   : value == 'S'                               ? 'A'
                                                                : 0;
        while ((is_string || tag == TAG_COMPATIBILITY) && td_take8(&cursor))
            continue;
    }
    return 0;
}

int td_elf_arm_profile(const struct td_elf *elf)
{
    if (!elf->is_elf || elf->machine != EM_ARM)
        return elf->is_elf && elf->machine == EM_AARCH64 ? 'A' : 0;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf->handle, section));) {
        GElf_Shdr header;
        Elf_Data *data = gelf_getshdr(section, &header) && header.sh_type == SHT_ARM_ATTRIBUTES
                             ? elf_rawdata(section, NULL)
                             : NULL;
        if (data && data->d_buf)
            return profile_among(data->d_buf, data->d_size);
    }
    return 0;
}
