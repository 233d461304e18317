/* The quick paths for plain instructions agree with the full ones. */
#include "arch/insn.h"
#include "tests/unit/unit.h"

/* Every opcode and ModRM byte, with each kind of prefix, and a SIB byte with and without a base. */
TEST(x86_plain_sizes_are_right)
{
    static const char *const prefixes[] = {"",     "\x40",     "\x41",     "\x47",
                                           "\x48", "\x4f",     "\x0f",     "\x66",
                                           "\xf0", "\x41\x0f", "\x4c\x0f", "\x48\x48"};
    size_t known = 0;
    for (size_t i = 0; i < td_count_of(prefixes); i++) {
        for (u32 rest = 0; rest < 2 << 16; rest++) {
            u8 bytes[TD_MAX_INSN_SIZE] = {0};
            u8 *at = mempcpy(bytes, prefixes[i], strlen(prefixes[i]));
            at[0] = (u8)rest;
            at[1] = (u8)(rest >> 8);
            at[2] = rest >> 16 ? 0x25 : 0x24;
            size_t size = td_x86_plain_size(bytes);
            if (!size)
                continue;
            struct td_insn insn = td_x86_insn(bytes, sizeof(bytes), 0x1000, TD_ISA_X86_64);
            assert_int_equal(insn.type, TD_INSN_PLAIN);
            assert_int_equal(insn.size, size);
            known++;
        }
    }
    assert_true(known > 100000);
}

TEST(a64_plain_words_are_plain)
{
    size_t known = 0;
    for (u64 number = 0; number <= UINT32_MAX; number += 4099) {
        u32 word = (u32)number;
        if (!td_a64_plain_size((u8 *)&word))
            continue;
        struct td_insn insn = td_a64_insn((u8 *)&word, 4, 0x1000, TD_MODE_WAITS_HAVE_ATOMS);
        assert_int_equal(insn.type, TD_INSN_PLAIN);
        known++;
    }
    assert_true(known > 100000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(x86_plain_sizes_are_right),
        cmocka_unit_test(a64_plain_words_are_plain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
