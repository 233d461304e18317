#include "stack/unwind/mask.h"

/* A signature never takes bit 55, which says whether the address is the kernel's. */
#define KERNEL_BIT ((u64)1 << 55)
#define TOP_BYTE ((u64)0xff << 56)
#define USER_LIMIT ((u64)1 << 52)

static u64 higher(u64 highest, u64 address)
{
    return address < USER_LIMIT ? td_max(highest, address) : highest;
}

static u64 highest_mapped(u64 highest, const struct td_space *space)
{
    return space && space->code.bounds.count ? higher(highest, *td_last(&space->code.bounds) - 1)
                                             : highest;
}

/*
 * The signature lies above the narrowest address space of Linux's that holds all that is known of
 * the process. If the real one is wider, the mask also covers bits that are zero anyway.
 */
static u64 infer(const struct td_sampled *sample, const struct td_view *view)
{
    static const u8 widths[] = {39, 42, 47, 48, 52};
    u64 highest = 0;
    if (sample->registers.known >> 31)
        highest = higher(0, sample->registers.values[31]);
    if (sample->memory_count)
        highest = higher(highest, sample->memory[sample->memory_count - 1].position);
    for (const struct td_space *space = view ? view->space : NULL; space; space = space->parent)
        highest = highest_mapped(highest_mapped(highest, space), space->given);
    const u8 *width = widths;
    while (highest >> *width)
        width++;
    return KERNEL_BIT - ((u64)1 << *width);
}

struct td_stripper td_stripper_for(const struct td_unwind_options *options,
                                   const struct td_sampled *sample, const struct td_view *view)
{
    struct td_stripper stripper = {sample->stack.mask, view};
    if (options->has_pac_mask && (sample->abi == TD_ABI_ARM64 || sample->abi == TD_ABI_UNKNOWN))
        stripper.mask = (struct td_pac_mask){options->pac_mask, TD_MASK_OPTION};
    else if (!stripper.mask.origin && sample->abi == TD_ABI_ARM64)
        stripper.mask = (struct td_pac_mask){infer(sample, view), TD_MASK_INFERRED};
    return stripper;
}

static u64 without_signature(u64 address, u64 mask)
{
    if (!(address & KERNEL_BIT))
        return address & ~mask;
    /* The kernel's address space may be wider than the one that the mask is for. */
    return !mask || address >> 48 == 0xffff ? address : address | mask | TOP_BYTE;
}

u64 td_strip(struct td_stripper *stripper, u64 address)
{
    u64 plain = without_signature(address, stripper->mask.bits);
    stripper->has_stripped |= plain != address;
    return plain;
}

u64 td_strip_recorded(struct td_stripper *stripper, u64 address)
{
    if (stripper->mask.origin != TD_MASK_INFERRED)
        return td_strip(stripper, address);
    /* Apple's signatures take the top byte too. */
    u64 plain = address & ~(stripper->mask.bits | TOP_BYTE);
    u64 position;
    if (plain == address || address & KERNEL_BIT || !stripper->view ||
        !td_view_image(stripper->view, plain, &position))
        return address;
    stripper->has_stripped = true;
    return plain;
}
