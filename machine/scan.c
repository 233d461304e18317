#include "arch/insn.h"

#include "machine/space.h"

TD_INLINE struct td_insn classify(const u8 *bytes, size_t size, u64 address, unsigned mode)
{
    /* Zeros are a valid instruction in most sets, but no program runs a row of them. */
    if (size >= 16 && !td_load64(bytes) && !td_load64(bytes + 8))
        return (struct td_insn){.type = TD_INSN_ZEROS};
    switch (mode & TD_MODE_ISA) {
    case TD_ISA_A64:
        return td_a64_insn(bytes, size, address, mode);
    case TD_ISA_A32:
        return td_a32_insn(bytes, size, address, mode);
    case TD_ISA_T32:
        return td_t32_insn(bytes, size, address, mode);
    default:
        return td_x86_insn(bytes, size, address, mode);
    }
}

struct td_insn td_insn_in(const u8 *bytes, size_t size, u64 address, unsigned mode)
{
    return classify(bytes, size, address, mode);
}

struct td_insn td_insn_at(const struct td_view *view, u64 address, unsigned mode)
{
    u8 bytes[TD_MAX_INSN_SIZE];
    return classify(bytes, td_view_read(view, address, bytes, sizeof(bytes)), address, mode);
}

/* Passes common instructions that end within `limit` bytes, and returns their size. */
TD_INLINE size_t pass_plain(struct td_stretch *stretch, const u8 *bytes, size_t limit,
                            size_t (*plain_size)(const u8 *))
{
    size_t at = 0;
    for (size_t size; (size = plain_size(bytes + at)) && at + size <= limit; at += size) {
        stretch->count++;
        stretch->last = stretch->end;
        stretch->end += size;
    }
    return at;
}

struct td_stretch td_scan(const struct td_view *view, u64 address, u64 until, unsigned mode)
{
    struct td_stretch stretch = {.insn.type = TD_INSN_PLAIN, .end = address};
    const u8 *bytes = NULL;
    size_t size = 0;
    unsigned in_it_block = 0;
    while (stretch.insn.type == TD_INSN_PLAIN && stretch.end < until) {
        if (size < TD_MAX_INSN_SIZE)
            size = td_view_bytes(view, stretch.end, &bytes);
        if (size >= TD_MAX_INSN_SIZE) {
            size_t limit = td_min(size - TD_MAX_INSN_SIZE, until - stretch.end - 1);
            size_t passed = 0;
            if ((mode & TD_MODE_ISA) == TD_ISA_A64)
                passed = pass_plain(&stretch, bytes, limit, td_a64_plain_size);
            else if ((mode & TD_MODE_ISA) == TD_ISA_X86_64)
                passed = pass_plain(&stretch, bytes, limit, td_x86_plain_size);
            bytes += passed;
            size -= passed;
        }
        /* Near the end of a mapping or a patch, an instruction may go on in the next. */
        stretch.insn = size < TD_MAX_INSN_SIZE ? td_insn_at(view, stretch.end, mode)
                                               : classify(bytes, size, stretch.end, mode);
        struct td_insn *insn = &stretch.insn;
        if (insn->type == TD_INSN_DIRECT &&
            td_view_is_stale_branch(view, stretch.end, insn->target))
            insn->type = TD_INSN_UNREADABLE;
        if (insn->type > TD_INSN_PLAIN)
            break;
        if (in_it_block && insn->type <= TD_INSN_INDIRECT) {
            insn->conditional = true;
            if (insn->type == TD_INSN_DIRECT && insn->kind == TRACEDEC_KIND_JMP)
                insn->kind = TRACEDEC_KIND_JCC;
        }
        in_it_block = insn->it_count ? insn->it_count : in_it_block - (in_it_block > 0);
        stretch.writes_cr3 |= insn->writes_cr3;
        stretch.count++;
        stretch.last = stretch.end;
        stretch.end += insn->size;
        if (size >= TD_MAX_INSN_SIZE) {
            bytes += insn->size;
            size -= insn->size;
        }
    }
    return stretch;
}

struct td_stretch td_scan_plain(const struct td_view *view, u64 address, u32 count, unsigned mode)
{
    struct td_stretch stretch = {.insn.type = TD_INSN_PLAIN, .end = address};
    for (; stretch.count < count; stretch.count++) {
        stretch.insn = td_insn_at(view, stretch.end, mode);
        if (stretch.insn.type != TD_INSN_PLAIN)
            break;
        stretch.last = stretch.end;
        stretch.end += stretch.insn.size;
    }
    return stretch;
}

bool td_t32_may_follow_it(const struct td_view *view, u64 address)
{
    for (unsigned back = 2; back <= 14; back += 2)
        if (td_insn_at(view, address - back, TD_ISA_T32).it_count)
            return true;
    return false;
}
