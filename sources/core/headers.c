/* ELF headers that may be cut short, which libelf refuses, and the memory that they describe. */
#include "sources/core/core.h"

struct td_cursor td_core_part(struct td_cursor file, u64 offset, u64 size)
{
    td_take(&file, td_min(offset, td_cursor_left(&file)));
    return td_take_cursor(&file, td_min(size, td_cursor_left(&file)));
}

static size_t entry_size(const struct td_core_headers *headers)
{
    return headers->word == 8 ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
}

static struct td_cursor load(struct td_contents *contents, struct td_cursor file, u64 offset,
                             u64 size)
{
    return contents ? td_contents_part(contents, offset, size) : td_core_part(file, offset, size);
}

/* The bytes are in `contents` or, if that is NULL, in `file`. */
static bool read_headers(struct td_core_headers *headers, struct td_contents *contents,
                         struct td_cursor file)
{
    struct td_cursor at = load(contents, file, 0, sizeof(Elf64_Ehdr));
    const u8 *ident = td_take(&at, EI_NIDENT);
    if (!ident || memcmp(ident, ELFMAG, SELFMAG) != 0 || ident[EI_DATA] != ELFDATA2LSB ||
        (ident[EI_CLASS] != ELFCLASS32 && ident[EI_CLASS] != ELFCLASS64))
        return false;
    unsigned word = headers->word = ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
    headers->type = td_take16(&at);
    headers->machine = td_take16(&at);
    td_take32(&at);
    headers->entry = td_take_number(&at, word);
    headers->table_offset = td_take_number(&at, word);
    u64 sections = td_take_number(&at, word);
    td_take(&at, 6); /* e_flags and e_ehsize */
    size_t size = td_take16(&at);
    headers->count = td_take16(&at);
    if (headers->count == PN_XNUM) {
        /* The first section's sh_info has the count. Linux writes it last, so it may be lost. */
        struct td_cursor first = load(contents, file, sections, sizeof(Elf64_Shdr));
        td_take(&first, word == 8 ? offsetof(Elf64_Shdr, sh_info) : offsetof(Elf32_Shdr, sh_info));
        u32 count = td_take32(&first);
        struct td_cursor notes = load(contents, file, headers->table_offset, sizeof(Elf64_Phdr));
        td_take(&notes, word);
        u64 end = td_take_number(&notes, word); /* the notes follow the table */
        if (sections && !first.failed)
            headers->count = count;
        else if (end > headers->table_offset)
            headers->count = td_min((end - headers->table_offset) / entry_size(headers), INT32_MAX);
    }
    if (at.failed || (headers->count && size != entry_size(headers)))
        return false;
    headers->table =
        load(contents, file, headers->table_offset, td_min(headers->count, TD_MAX_MAPPINGS) * size);
    return true;
}

bool td_core_headers(struct td_core_headers *headers, struct td_cursor file)
{
    return read_headers(headers, NULL, file);
}

bool td_core_file_headers(struct td_core_headers *headers, struct td_contents *file)
{
    return read_headers(headers, file, td_cursor("", 0));
}

bool td_core_next_segment(struct td_core_headers *headers, struct td_core_segment *segment)
{
    struct td_cursor *at = &headers->table;
    unsigned word = headers->word;
    segment->type = td_take32(at);
    if (word == 8)
        segment->flags = td_take32(at);
    segment->offset = td_take_number(at, word);
    segment->address = td_take_number(at, word);
    td_take(at, word);
    segment->file_size = td_take_number(at, word);
    segment->size = td_min(td_take_number(at, word), UINT64_MAX - segment->address);
    if (word == 4)
        segment->flags = td_take32(at);
    segment->alignment = td_take_number(at, word);
    return !at->failed;
}

struct td_cursor td_core_memory(const struct td_core *core, u64 address, u64 size)
{
    const u8 *bytes = core->contents->bytes;
    size = td_extents_bytes(&core->memory, address, size, &bytes);
    return td_cursor(bytes, size);
}

struct td_extent td_core_held(const struct td_core *core, u64 address)
{
    size_t rank = td_rank(&core->memory, address);
    const struct td_extent *all = rank ? &core->memory.items[rank - 1] : NULL;
    if (!all || address - all->position >= all->size)
        return (struct td_extent){address};
    u64 into = address - all->position;
    return (struct td_extent){address, all->size - into, all->bytes + into, all->contents};
}

const struct td_core_segment *td_core_segment_at(const struct td_core *core, u64 address)
{
    size_t rank = td_rank(&core->segments, address);
    const struct td_core_segment *segment = rank ? &core->segments.items[rank - 1] : NULL;
    return segment && address - segment->address < segment->size ? segment : NULL;
}

struct td_build_id td_core_build_id(const struct td_core *core, u64 address)
{
    const size_t page = 4096; /* what Linux dumps of a file, at least */
    struct td_build_id id = {0};
    struct td_cursor file = td_core_memory(core, address, page);
    struct td_core_headers headers;
    struct td_core_segment segment;
    if (!td_core_headers(&headers, file))
        return id;
    while (td_core_next_segment(&headers, &segment))
        if (segment.type == PT_NOTE)
            td_build_id_from_notes(&id, td_core_part(file, segment.offset, segment.file_size),
                                   segment.alignment);
    return id;
}
