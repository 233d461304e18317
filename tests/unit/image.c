/* Address spaces and symbol tables, against models that search a list; and files that change. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "image/symbols.h"
#include "machine/space.h"
#include "tests/unit/unit.h"

enum {
    ROUNDS = 300,
    ITEMS = 24,
    ADDRESSES = 100,
    END_OF_TIME = 3 * ITEMS,
};

struct history {
    struct td_space space;
    struct td_mapping mappings[ITEMS];
    struct td_image images[ITEMS]; /* only their addresses matter */
    size_t count;
};

static void make_history(struct history *history, u64 time)
{
    history->count = random_below(ITEMS + 1);
    for (size_t i = 0; i < history->count; i++) {
        u64 start = random_below(ADDRESSES - 20);
        time += random_below(3);
        history->mappings[i] = (struct td_mapping){time, start, start + random_below(20),
                                                   random_below(1000), &history->images[i]};
        require(td_space_map(&history->space, &history->mappings[i]));
    }
    require(td_space_seal(&history->space));
}

/* The last mapping of an address by `time`; or, with `ahead`, the first one ever. */
static const struct td_mapping *model_find(const struct history *history, u64 address, u64 time,
                                           bool ahead)
{
    const struct td_mapping *found = NULL;
    for (const struct td_mapping *m = history->mappings; m < history->mappings + history->count;
         m++)
        if (m->start <= address && address < m->end && (ahead ? !found : m->time <= time))
            found = m;
    return found;
}

static void compare_at(const struct history *own, const struct history *parent, u64 time)
{
    struct td_period period = {0, UINT64_MAX};
    const struct td_view *view = td_space_view(&own->space, time, &period);
    struct td_period ignored = period;
    assert_true(period.from <= time && time < period.until);
    assert_ptr_equal(td_space_view(&own->space, period.from, &ignored), view);
    assert_ptr_equal(td_space_view(&own->space, period.until - 1, &ignored), view);

    for (u64 address = 0; address < ADDRESSES; address++) {
        const struct td_mapping *expected = model_find(own, address, time, false);
        if (!expected && parent)
            expected = model_find(parent, address, own->space.fork_time, false);
        if (!expected)
            expected = model_find(own, address, time, true);
        u64 position = 0;
        assert_ptr_equal(td_view_image(view, address, &position),
                         expected ? expected->image : NULL);
        if (expected)
            assert_int_equal(position, expected->position + address - expected->start);
    }
}

TEST(space_shows_what_was_mapped_at_each_time)
{
    for (int round = 0; round < ROUNDS; round++) {
        struct history history = {0};
        make_history(&history, 0);
        for (u64 time = 0; time < END_OF_TIME; time++)
            compare_at(&history, NULL, time);
        td_space_deinit(&history.space);
    }
}

TEST(forked_space_inherits_only_what_came_before_the_fork)
{
    for (int round = 0; round < ROUNDS; round++) {
        struct history parent = {0};
        struct history child = {
            .space = {.parent = &parent.space, .fork_time = random_below(ITEMS)}};
        make_history(&parent, 0);
        make_history(&child, child.space.fork_time);
        for (u64 time = child.space.fork_time; time < END_OF_TIME; time++)
            compare_at(&child, &parent, time);
        td_space_deinit(&child.space);
        td_space_deinit(&parent.space);
    }
}

TEST(innermost_symbol_names_an_address)
{
    for (int round = 0; round < ROUNDS; round++) {
        struct td_symbols symbols = {0};
        u64 sizes[ADDRESSES] = {0}; /* by start */
        for (u64 count = random_below(ITEMS); count--;) {
            u64 start = random_below(ADDRESSES);
            if (sizes[start])
                continue;
            sizes[start] = 1 + random_below(30);
            require(td_symbols_add(&symbols, start, sizes[start], "f", TD_BINDING_GLOBAL));
        }
        td_symbols_seal(&symbols);
        for (u64 address = 0; address < ADDRESSES; address++) {
            u64 expected = UINT64_MAX;
            for (u64 start = 0; start <= address; start++)
                expected = address < start + sizes[start] ? start : expected;
            const struct td_symbol *found = td_symbols_find(&symbols, address);
            assert_int_equal(found ? found->start : UINT64_MAX, expected);
        }
        td_symbols_deinit(&symbols);
    }
}

static void expect_name(const struct td_symbols *symbols, u64 address, const char *name)
{
    const struct td_symbol *found = td_symbols_find(symbols, address);
    assert_string_equal(found ? found->name : "", name);
}

TEST(best_alias_wins_and_a_label_reaches_the_next_symbol)
{
    struct td_symbols symbols = {0};
    require(td_symbols_add(&symbols, 0x10, 8, "weak_alias", TD_BINDING_WEAK));
    require(td_symbols_add(&symbols, 0x10, 8, "__internal", TD_BINDING_GLOBAL));
    require(td_symbols_add(&symbols, 0x10, 8, "read", TD_BINDING_GLOBAL));
    require(td_symbols_add(&symbols, 0x10, 8, "local_alias", TD_BINDING_LOCAL));
    require(td_symbols_add(&symbols, 0x20, 0, "label", TD_BINDING_LOCAL));
    require(td_symbols_add(&symbols, 0x80, UINT64_MAX, "rest", TD_BINDING_LOCAL));
    td_symbols_seal(&symbols);
    expect_name(&symbols, 0x17, "read");
    expect_name(&symbols, 0x18, "");
    expect_name(&symbols, 0x7f, "label");
    expect_name(&symbols, UINT64_MAX - 1, "rest");
    td_symbols_deinit(&symbols);
}

enum {
    FILE_BLOCKS = 16,
};

/* Each byte of the file holds the number of its block, from 1. */
static struct td_contents *open_blocks(char *path, int *fd)
{
    assert_true((*fd = mkstemp(path)) >= 0);
    for (int block = 1; block <= FILE_BLOCKS; block++) {
        u8 bytes[TD_CONTENTS_BLOCK];
        memset(bytes, block, sizeof(bytes));
        assert_int_equal(td_write_all(*fd, bytes, sizeof(bytes)), 0);
    }
    assert_int_equal(futimens(*fd, (struct timespec[]){{1, 0}, {1, 0}}), 0);
    struct td_contents *contents;
    assert_int_equal(td_contents_open(path, false, &contents), 0);
    return contents;
}

/* The two bytes on either side of a block's end, or 0. */
static u16 seam(struct td_contents *contents, u64 block)
{
    struct td_cursor bytes = td_contents_part(contents, block * TD_CONTENTS_BLOCK - 1, 2);
    return td_take16(&bytes);
}

static void file_that_changes_keeps_what_was_read_and_gives_no_more(void **state)
{
    (void)state;
    for (int shrinks = 0; shrinks < 2; shrinks++) {
        char path[] = "/tmp/tracedec-XXXXXX";
        int fd;
        struct td_contents *contents = open_blocks(path, &fd);
        assert_int_equal(seam(contents, 3), 0x0403);
        unlink(path);
        assert_int_equal(seam(contents, 4), 0x0504);
        assert_null(td_contents_error(contents));

        assert_int_equal(shrinks ? ftruncate(fd, 0) : pwrite(fd, "x", 1, 0) - 1, 0);
        assert_int_equal(seam(contents, 9), 0);
        assert_int_equal(contents->problem, ESTALE);
        assert_int_equal(seam(contents, 3), 0x0403);
        td_contents_close(contents);
        close(fd);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(space_shows_what_was_mapped_at_each_time),
        cmocka_unit_test(forked_space_inherits_only_what_came_before_the_fork),
        cmocka_unit_test(file_that_changes_keeps_what_was_read_and_gives_no_more),
        cmocka_unit_test(innermost_symbol_names_an_address),
        cmocka_unit_test(best_alias_wins_and_a_label_reaches_the_next_symbol),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
