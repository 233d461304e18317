/* The cursor, the text buffer and the map. */
#include <inttypes.h>
#include <stdio.h>

#include "base/cursor.h"
#include "base/json.h"
#include "base/map.h"
#include "tests/unit/unit.h"

static const u8 bytes[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

TEST(cursor_reads_little_endian_numbers)
{
    struct td_cursor cursor = td_cursor(bytes, sizeof(bytes));
    assert_int_equal(td_take8(&cursor), 1);
    assert_int_equal(td_take16(&cursor), 0x0302);
    assert_int_equal(td_take32(&cursor), 0x07060504);
    assert_int_equal(td_take64(&cursor), 0x0f0e0d0c0b0a0908);
    assert_false(cursor.failed || td_cursor_left(&cursor));
}

TEST(cursor_gives_only_zeros_once_it_has_failed)
{
    struct td_cursor cursor = td_cursor(bytes, 7);
    assert_int_equal(td_take64(&cursor), 0);
    assert_int_equal(td_take8(&cursor), 0);
    assert_true(cursor.failed);
}

TEST(cursor_refuses_sizes_that_wrap)
{
    struct td_cursor cursor = td_cursor(bytes, sizeof(bytes));
    assert_null(td_take(&cursor, UINT64_MAX));
    cursor = td_cursor(bytes, sizeof(bytes));
    assert_null(td_take_array(&cursor, (u64)1 << 61, 8));
    assert_true(cursor.failed);
}

TEST(inner_cursor_keeps_to_its_bytes)
{
    struct td_cursor outer = td_cursor(bytes, sizeof(bytes));
    struct td_cursor inner = td_take_cursor(&outer, 3);
    assert_int_equal(td_take32(&inner), 0);
    assert_true(inner.failed && !outer.failed);
    assert_int_equal(td_take8(&outer), 4);
    inner = td_take_cursor(&outer, 12);
    assert_true(inner.failed && outer.failed && !td_cursor_left(&inner));
}

TEST(cursor_needs_a_strings_end)
{
    struct td_cursor cursor = td_cursor("one\0two", 7);
    assert_string_equal(td_take_string(&cursor), "one");
    assert_false(cursor.failed);
    assert_string_equal(td_take_string(&cursor), "");
    assert_true(cursor.failed);
}

static void expect_text(struct td_buffer *buffer, const char *expected)
{
    require(td_buffer_string(buffer));
    assert_string_equal(buffer->data, expected);
    td_buffer_deinit(buffer);
}

TEST(names_are_escaped)
{
    static const struct {
        const char *name, *text, *json;
    } cases[] = {
        {"", "", "\"\""},
        {"a\"b\\", "a\"b\\", "\"a\\\"b\\\\\""},
        {"\033[m\n\177", "\\x1b[m\\x0a\\x7f", "\"\\u001b[m\\u000a\\u007f\""},
        {"é€😀", "é€😀", "\"é€😀\""},
        {"\xc2\x9b", "\\xc2\\x9b", "\"\\u00c2\\u009b\""},                 /* a C1 control */
        {"\xc0\xaf", "\\xc0\\xaf", "\"\\u00c0\\u00af\""},                 /* too long a form */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80", "\"\\u00ed\\u00a0\\u0080\""}, /* a surrogate */
        {"x\xe2\x82", "x\\xe2\\x82", "\"x\\u00e2\\u0082\""},              /* cut short */
    };
    struct td_buffer buffer = {0};
    for (size_t i = 0; i < td_count_of(cases); i++) {
        td_put_name(&buffer, cases[i].name);
        expect_text(&buffer, cases[i].text);
        td_json_string(&buffer, NULL, cases[i].name);
        td_json_trim(&buffer);
        expect_text(&buffer, cases[i].json);
    }
    td_json_string(&buffer, "key", NULL);
    expect_text(&buffer, "\"key\":null,");
}

TEST(numbers_print_as_with_printf)
{
    static const i64 values[] = {0, 9, 10, -1, -100, 123456, INT64_MAX, INT64_MIN};
    struct td_buffer buffer = {0};
    for (size_t i = 0; i < td_count_of(values); i++) {
        for (int width = 0; width < 24; width++) {
            char expected[128];
            i64 value = values[i];
            snprintf(expected, sizeof(expected), "%*" PRIx64 "%0*" PRIu64 "%*" PRId64 "%0*" PRId64,
                     width, (u64)value, width, (u64)value, width, value, width, value);
            td_put_hex(&buffer, (u64)value, width);
            td_put_decimal(&buffer, (u64)value, width, '0');
            td_put_signed(&buffer, value, width, ' ');
            td_put_signed(&buffer, value, width, '0');
            expect_text(&buffer, expected);
        }
    }
}

TEST(counts_have_commas)
{
    struct td_buffer buffer = {0};
    td_put_count(&buffer, 999);
    expect_text(&buffer, "999");
    td_put_count(&buffer, 1000020);
    expect_text(&buffer, "1,000,020");
    td_put_count(&buffer, UINT64_MAX);
    expect_text(&buffer, "18,446,744,073,709,551,615");
}

TEST(buffer_remembers_a_failure)
{
    struct td_buffer buffer = {0};
    td_put(&buffer, "before");
    assert_null(td_buffer_reserve(&buffer, SIZE_MAX));
    td_put(&buffer, "after");
    assert_null(td_buffer_string(&buffer));
    td_buffer_deinit(&buffer);
}

static void count_visit(void *value)
{
    ++*(int *)value;
}

TEST(map_keeps_every_value_of_a_key_as_it_grows)
{
    static int visits[3000];
    struct td_map map = {0};
    assert_null(td_map_get(&map, 0));
    for (u64 i = 0; i < td_count_of(visits); i++)
        require(td_map_add(&map, i % 1000 << 40, &visits[i]));
    for (u64 key = 0; key < 1000; key++) {
        int *value;
        for (size_t probe = 0; (value = td_map_next(&map, key << 40, &probe)); ++*value)
            assert_int_equal((value - visits) % 1000, key);
        assert_null(td_map_get(&map, key + 1));
    }
    td_map_deinit(&map, count_visit);
    for (size_t i = 0; i < td_count_of(visits); i++)
        assert_int_equal(visits[i], 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cursor_reads_little_endian_numbers),
        cmocka_unit_test(cursor_gives_only_zeros_once_it_has_failed),
        cmocka_unit_test(cursor_refuses_sizes_that_wrap),
        cmocka_unit_test(inner_cursor_keeps_to_its_bytes),
        cmocka_unit_test(cursor_needs_a_strings_end),
        cmocka_unit_test(names_are_escaped),
        cmocka_unit_test(numbers_print_as_with_printf),
        cmocka_unit_test(counts_have_commas),
        cmocka_unit_test(buffer_remembers_a_failure),
        cmocka_unit_test(map_keeps_every_value_of_a_key_as_it_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
