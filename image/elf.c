#include "image/elf.h"

#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"

bool td_build_id_equal(const struct td_build_id *a, const struct td_build_id *b)
{
    return !a->size == !b->size && memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

void td_put_build_id(struct td_buffer *buffer, const struct td_build_id *id)
{
    for (unsigned i = 0; i < id->size; i++)
        td_printf(buffer, "%02x", id->bytes[i]);
}

static void read_notes(struct td_elf *elf, u64 offset, u64 size, u64 alignment)
{
    struct td_cursor file = td_cursor(elf->bytes, elf->size);
    td_take(&file, offset);
    struct td_cursor notes = td_take_cursor(&file, size);
    u64 mask = alignment == 8 ? 7 : 3;
    while (!notes.failed && !elf->build_id.size) {
        u64 name_size = td_take32(&notes);
        u64 id_size = td_take32(&notes);
        u32 type = td_take32(&notes);
        const u8 *name = td_take(&notes, ((12 + name_size + mask) & ~mask) - 12);
        const u8 *id = td_take(&notes, id_size);
        if (!notes.failed && type == NT_GNU_BUILD_ID && name_size == 4 &&
            memcmp(name, "GNU", 4) == 0) {
            elf->build_id.size = (u8)td_min(id_size, sizeof(elf->build_id.bytes));
            memcpy(elf->build_id.bytes, id, elf->build_id.size);
        }
        td_take(&notes, -id_size & mask);
    }
}

static int read_headers(struct td_elf *elf)
{
    if (elf->size < SELFMAG || memcmp(elf->bytes, ELFMAG, SELFMAG) != 0)
        return 0;
    elf_version(EV_CURRENT);
    errno = 0;
    elf->handle = elf_memory((char *)elf->bytes, elf->size);
    GElf_Ehdr header;
    if (!elf->handle || !gelf_getehdr(elf->handle, &header))
        return errno == ENOMEM ? ENOMEM : ENOEXEC;
    elf->is_elf = true;
    elf->machine = header.e_machine;

    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf->handle, i, &segment); i++) {
        if (segment.p_type == PT_NOTE)
            read_notes(elf, segment.p_offset, segment.p_filesz, segment.p_align);
        if (segment.p_type != PT_LOAD || segment.p_offset >= elf->size || !segment.p_filesz)
            continue;
        u64 size = td_min(segment.p_filesz, elf->size - segment.p_offset);
        if (!td_push(&elf->segments, (struct td_segment){segment.p_vaddr, segment.p_offset, size}))
            return ENOMEM;
    }
    GElf_Shdr section;
    for (Elf_Scn *at = NULL; (at = elf_nextscn(elf->handle, at));)
        if (gelf_getshdr(at, &section) && section.sh_type == SHT_NOTE)
            read_notes(elf, section.sh_offset, section.sh_size, section.sh_addralign);
    return 0;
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
    return read_headers(elf);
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
    if (problem) {
        td_elf_close(*elf);
        *elf = NULL;
    }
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
    default:
        return strerror(problem);
    }
}

void td_elf_close(struct td_elf *elf)
{
    if (!elf)
        return;
    elf_end(elf->handle);
    if (elf->bytes)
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

/* Functions, objects, and labels in code. Arm's $x, $a, $t and $d only mark instruction sets. */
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
    return (section.sh_flags & SHF_EXECINSTR) && *walk->name != '$' && visibility != STV_HIDDEN &&
           visibility != STV_INTERNAL;
}

bool td_elf_symbols(const struct td_elf *elf, struct td_symbols *symbols)
{
    for (struct symbol_walk walk = {.handle = elf->handle}; next_symbol(&walk);) {
        if (!names_a_place(&walk))
            continue;
        u64 start = walk.symbol.st_value;
        if (elf->machine == EM_ARM && GELF_ST_TYPE(walk.symbol.st_info) != STT_OBJECT)
            start &= ~(u64)1; /* the Thumb bit */
        unsigned binding = GELF_ST_BIND(walk.symbol.st_info);
        enum td_binding rank = binding == STB_WEAK ? TD_BINDING_WEAK : TD_BINDING_LOCAL;
        if (!td_symbols_add(symbols, start, walk.symbol.st_size, walk.name,
                            binding == STB_GLOBAL ? TD_BINDING_GLOBAL : rank))
            return false;
    }
    return true;
}
