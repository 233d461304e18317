/* The frame-pointer unwinder and the masks, on stacks whose frames and flaws are made to order. */
#include "stack/unwind/unwind.h"
#include "stack/unwind/options.h"
#include "tests/unit/unit.h"

enum {
    ROUNDS = 20000,
    MAX_FRAMES = 12,
    SIZE = 2048,
    MARGIN = 64, /* on each side of the stack */
    CODE = 0x10000,
    DECOY = 0x66660, /* a return address that is only outside the stack */
};

/* Offsets from the frame pointer. */
static const struct shape {
    enum td_abi abi;
    unsigned word, sp, fp;
    int next, link;
    u64 base;
} shapes[] = {
    {TD_ABI_ARM64, 8, 31, 29, 0, 8, 0x7ff3511000},  {TD_ABI_ARM64, 8, 31, 29, 0, 8, 0xffffe0001000},
    {TD_ABI_X86_64, 8, 7, 6, 0, 8, 0x7ffc00001000}, {TD_ABI_X86_32, 4, 4, 5, 0, 4, 0xbf801000},
    {TD_ABI_ARM32, 4, 13, 11, 0, 4, 0xbe801000},    /* clang */
    {TD_ABI_ARM32, 4, 13, 11, -4, 0, 0xbe801000},   /* GCC */
    {TD_ABI_ARM32, 4, 13, 11, -12, -4, 0xbe801000}, /* APCS */
};

enum flaw {
    NONE,
    LOOP,
    BELOW,
    ABOVE,
    WILD,
    MISALIGNED,
    CUT,
    LIMIT,
    THUMB,
    FLAWS,
};

struct trial {
    const struct shape *shape;
    u8 bytes[MARGIN + SIZE + MARGIN];
    u64 records[MAX_FRAMES];
    u64 returns[MAX_FRAMES];
    size_t count;
};

static void put(struct trial *trial, u64 fp, int offset, u64 value)
{
    memcpy(trial->bytes + (MARGIN + fp + (u64)offset - trial->shape->base), &value,
           trial->shape->word);
}

static void build_stack(struct trial *trial)
{
    const struct shape *shape = trial->shape;
    for (int at = -MARGIN; at < SIZE + MARGIN; at += (int)shape->word)
        put(trial, shape->base, at, at < 0 || at >= SIZE ? DECOY : 1 + random_below(1000));
    trial->count = 3 + random_below(MAX_FRAMES - 2);
    for (size_t i = 0; i < trial->count; i++) {
        trial->records[i] = (i ? trial->records[i - 1] : shape->base) + 32 + 16 * random_below(8);
        trial->returns[i] = CODE + 4 * random_below(1000);
    }
    for (size_t i = 0; i < trial->count; i++) {
        u64 fp = trial->records[i];
        u64 signature = shape->abi != TD_ABI_ARM64 ? 0
                        : shape->base >> 39        ? random_below(1 << 7) << 48
                                                   : random_below(1 << 16) << 39;
        put(trial, fp, shape->next, i + 1 < trial->count ? trial->records[i + 1] : 0);
        put(trial, fp, shape->link, trial->returns[i] | signature);
        if (shape->next == -12)
            put(trial, fp, -8, fp + 4);
    }
}

static u64 bad_pointer(const struct trial *trial, enum flaw flaw, size_t at)
{
    const struct shape *shape = trial->shape;
    switch (flaw) {
    case LOOP:
        return trial->records[random_below(at + 1)];
    case BELOW:
        return shape->base - 16;
    case ABOVE: /* at least the end of the record is outside */
        return shape->base + SIZE - (shape->link > 0 ? shape->word : 0) + 8 * random_below(4);
    case WILD:
        return 8 + 8 * random_below(1 << 28);
    default:
        return trial->records[at + 1] + 1 + random_below(shape->word - 1);
    }
}

static void run_trial(struct td_unwinding *unwinding, struct td_unwind_options *options,
                      const struct shape *shape, enum flaw flaw)
{
    struct trial trial = {shape};
    build_stack(&trial);
    const u8 *bytes = trial.bytes;
    struct td_extent memory[] = {{shape->base - MARGIN, MARGIN, bytes},
                                 {shape->base, SIZE, bytes + MARGIN},
                                 {shape->base + SIZE, MARGIN, bytes + MARGIN + SIZE}};
    struct td_sampled sample = {.abi = shape->abi, .memory = memory, .memory_count = 3};
    sample.registers = (struct td_registers){true, CODE, 1U << shape->sp | 1U << shape->fp};
    sample.registers.values[shape->sp] = shape->base;
    sample.registers.values[shape->fp] = trial.records[0];

    /* The flaw is in this record, whose return address is the last good one. */
    size_t at = 1 + random_below(trial.count - 2);
    options->limits.user = flaw == LIMIT ? (unsigned)at + 2 : 0;
    if (flaw == CUT) {
        memory[1].size = trial.records[at + 1] - shape->base + random_below(shape->word);
        sample.memory_is_cut = true;
    } else if (flaw == THUMB) {
        put(&trial, trial.records[at], shape->link, trial.returns[at] | 1);
    } else if (flaw != NONE && flaw != LIMIT) {
        put(&trial, trial.records[at], shape->next, bad_pointer(&trial, flaw, at));
    }
    assert_null(td_unwind(unwinding, &sample, NULL));

    const struct td_chain *chain = &sample.stack.user;
    require(chain->links.count == (flaw == NONE ? trial.count + 1 : at + 2));
    for (size_t i = 1; i < chain->links.count; i++)
        assert_int_equal(chain->links.items[i].address, trial.returns[i - 1]);
    assert_int_equal(td_last(&chain->links)->flags, flaw == THUMB ? TD_LINK_THUMB : 0);
    assert_int_equal(sample.stack.end, flaw == NONE    ? TRACEDEC_WALK_COMPLETED
                                       : flaw == THUMB ? TRACEDEC_WALK_UNRECOGNIZED
                                                       : TRACEDEC_WALK_ABORTED);
    assert_int_equal(td_call_stack_truncated(&sample.stack), flaw == CUT || flaw == LIMIT);
    td_call_stack_deinit(&sample.stack);
}

struct fixture {
    struct td_unwind_options options;
    struct td_capture capture;
    struct td_unwinding *unwinding;
};

static void begin(struct fixture *fixture)
{
    *fixture = (struct fixture){0};
    static const struct td_image_options images;
    static const struct td_filters filters;
    td_capture_init(&fixture->capture, &images);
    fixture->capture.filters = &filters;
    fixture->capture.unwinding = &fixture->options;
    require((fixture->unwinding = td_unwinding_create(&fixture->capture)));
}

static void end(struct fixture *fixture)
{
    td_unwinding_destroy(fixture->unwinding);
    td_capture_deinit(&fixture->capture);
}

TEST(a_walk_stays_in_the_stack_and_ends_for_the_right_reason)
{
    struct fixture fixture;
    begin(&fixture);
    for (unsigned round = 0; round < ROUNDS; round++) {
        const struct shape *shape = &shapes[random_below(td_count_of(shapes))];
        enum flaw flaw = random_below(shape->abi == TD_ABI_ARM32 ? FLAWS : THUMB);
        run_trial(fixture.unwinding, &fixture.options, shape, flaw);
    }
    end(&fixture);
}

TEST(after_an_overflow_the_stack_is_above_its_pointer)
{
    static const u8 guard[4096];
    struct fixture fixture;
    begin(&fixture);
    struct trial trial = {shapes};
    build_stack(&trial);
    struct td_extent memory[] = {{shapes->base - sizeof(guard), sizeof(guard), guard},
                                 {shapes->base, SIZE, trial.bytes + MARGIN}};
    for (size_t skip = 0; skip < 2; skip++) {
        struct td_sampled sample = {
            .abi = shapes->abi, .memory = memory + skip, .memory_count = 2 - skip};
        sample.registers = (struct td_registers){
            true, CODE, 5U << 29, {[29] = trial.records[0], [31] = shapes->base - 160}};
        assert_null(td_unwind(fixture.unwinding, &sample, NULL));
        assert_int_equal(sample.stack.user.links.count, trial.count + 1);
        assert_int_equal(sample.stack.end, TRACEDEC_WALK_COMPLETED);
        td_call_stack_deinit(&sample.stack);
    }
    end(&fixture);
}

TEST(a_recorded_chain_changes_only_where_it_is_signed)
{
    /* Each address, and what it is under the option's mask. */
    static const u64 cases[][2] = {{0x0012345c390884a8, 0x0000005c390884a8},
                                   {0x12b4565008001000, 0xffffffd008001000},
                                   {0xffff800008001000, 0xffff800008001000}};
    struct fixture fixture;
    begin(&fixture);
    fixture.options.pac_mask = 0x007fff8000000000;
    for (unsigned given = 0; given < 2; given++) {
        fixture.options.has_pac_mask = given;
        struct td_sampled sample = {.abi = TD_ABI_ARM64};
        for (size_t i = 0; i < td_count_of(cases); i++)
            require(td_chain_add(i ? &sample.stack.kernel : &sample.stack.user, cases[i][0], 0));
        assert_null(td_unwind(fixture.unwinding, &sample, NULL));
        for (size_t i = 0; i < td_count_of(cases); i++)
            assert_int_equal(td_call_stack_link(&sample.stack, (i + 2) % 3)->address,
                             cases[i][given]);
        assert_int_equal(sample.stack.mask.origin, given ? TD_MASK_OPTION : TD_MASK_NONE);
        td_call_stack_deinit(&sample.stack);
    }
    end(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_walk_stays_in_the_stack_and_ends_for_the_right_reason),
        cmocka_unit_test(after_an_overflow_the_stack_is_above_its_pointer),
        cmocka_unit_test(a_recorded_chain_changes_only_where_it_is_signed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
