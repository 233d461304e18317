/* A module's file is not linked: the kernel places its sections and fills in its references. */
#include "image/kernel.h"

typedef TD_VECTOR(u64) offsets;

/* Whether a relocation gives the target of a direct branch. No other kind changes the flow. */
static bool links_branch(unsigned machine, const GElf_Rela *entry, const struct td_cursor *code)
{
    u64 type = GELF_R_TYPE(entry->r_info);
    if (entry->r_offset >= td_cursor_left(code))
        return false;
    if (machine == EM_AARCH64)
        return type >= R_AARCH64_TSTBR14 && type <= R_AARCH64_CALL26;
    if (machine == EM_ARM)
        return type == R_ARM_PC24 || type == R_ARM_THM_PC22 ||
               (type >= R_ARM_PLT32 && type <= R_ARM_THM_JUMP24) || type == R_ARM_THM_JUMP19 ||
               type == R_ARM_THM_PC11 || type == R_ARM_THM_PC9;
    if (type != R_X86_64_PC32 && type != R_X86_64_PLT32) /* i386 has the same numbers */
        return false;
    /* Before a displacement that addresses data stands a ModRM byte, which is none of these. */
    u8 before = entry->r_offset ? code->at[entry->r_offset - 1] : 0;
    return before == 0xe8 || before == 0xe9 || before == 0xf8 || before >> 4 == 8;
}

static int by_offset(const void *a, const void *b)
{
    return td_compare(*(const u64 *)a, *(const u64 *)b);
}

static bool find_holes(const struct td_elf *elf, const struct td_section *code, offsets *holes)
{
    GElf_Rela entry;
    for (struct td_section table = {0}; td_elf_next_section(elf, &table);)
        for (size_t i = 0; table.header.sh_info == elf_ndxscn(code->handle) &&
                           td_elf_relocation(&table, i, &entry);
             i++)
            if (links_branch(elf->machine, &entry, &code->bytes) && !td_push(holes, entry.r_offset))
                return false;
    td_sort(holes, by_offset);
    return true;
}

static bool add_section(struct td_image *image, const struct td_section *section, u64 base)
{
    offsets holes = {0};
    bool ok =
        find_holes(image->elf, section, &holes) && td_push(&holes, td_cursor_left(&section->bytes));
    u64 at = 0;
    td_each (hole, &holes) {
        if (ok && *hole > at)
            ok = td_push(&image->extents,
                         (struct td_extent){base + at, *hole - at, section->bytes.at + at});
        at = *hole + 4;
    }
    free(holes.items);
    return ok;
}

/* The kernel puts the code first, in the file's order, but for what it frees after the start. */
bool td_module_lay_out(struct td_image *image)
{
    enum {
        MAX_CODE_SECTIONS = 4096
    };
    size_t count = 0;
    elf_getshdrnum(image->elf->handle, &count);
    if (!(image->section_bases = calloc(count + 1, sizeof(u64))))
        return false;
    u64 size = 0;
    unsigned placed = 0;
    for (struct td_section section = {0}; td_elf_next_section(image->elf, &section);) {
        const GElf_Shdr *header = &section.header;
        if (td_has_prefix(section.name, ".init"))
            continue;
        /* On Arm the kernel sizes these itself, so the place of what follows is unknown. */
        if (strcmp(section.name, ".plt") == 0 || strstr(section.name, "ftrace_trampoline"))
            break;
        if (~header->sh_flags & (SHF_ALLOC | SHF_EXECINSTR))
            continue;
        if (section.bytes.failed || header->sh_addralign > UINT32_MAX ||
            header->sh_size > UINT32_MAX || ++placed > MAX_CODE_SECTIONS)
            break;
        u64 alignment = td_max(header->sh_addralign, 1);
        size = (size + alignment - 1) / alignment * alignment;
        image->section_bases[elf_ndxscn(section.handle)] = image->instance + size;
        if (!add_section(image, &section, image->instance + size))
            return false;
        size += header->sh_size;
    }
    return true;
}
