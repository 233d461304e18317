/* The quick paths for plain instructions agree with the full ones. */
#include "arch/arch.h"
#include "tests/unit/unit.h"

/* Passes what it can of some bytes, and returns how many instructions that was. */
static u32 check_pass(enum td_isa isa, const u8 bytes[2 * TD_MAX_INSN_SIZE])
{
    struct td_plain_run run = td_instruction_set(isa)->pass_plain(bytes, TD_MAX_INSN_SIZE);
    unsigned mode = isa | TD_MODE_WAITS_HAVE_ATOMS | TD_MODE_BARRIERS_HAVE_ATOMS;
    struct td_insn insn = {0};
    size_t at = 0;
    for (u32 i = 0; i < run.count; i++, at += insn.size) {
        insn = td_insn_in(bytes + at, TD_MAX_INSN_SIZE, 0x1000, mode);
        assert_int_equal(insn.type, TD_INSN_PLAIN);
        assert_false(insn.it_count || insn.writes_cr3);
    }
    assert_int_equal(run.size, at);
    assert_int_equal(run.last_size, insn.size);
    return run.count;
}

/* Every opcode and ModRM byte, with each kind of prefix, and a SIB byte with and without a base. */
TEST(x86_plain_sizes_are_right)
{
    static const char *const prefixes[] = {"",     "\x40",     "\x41",     "\x47",
                                           "\x48", "\x4f",     "\x0f",     "\x66",
                                           "\xf0", "\x41\x0f", "\x4c\x0f", "\x48\x48"};
    size_t known = 0;
    for (size_t i = 0; i < td_count_of(prefixes); i++) {
        for (u32 rest = 0; rest < 2 << 16; rest++) {
            u8 bytes[2 * TD_MAX_INSN_SIZE] = {0};
            u8 *at = mempcpy(bytes, prefixes[i], strlen(prefixes[i]));
            at[0] = (u8)rest;
            at[1] = (u8)(rest >> 8);
            at[2] = rest >> 16 ? 0x25 : 0x24;
            known += check_pass(TD_ISA_X86_64, bytes) > 0;
        }
    }
    assert_true(known > 100000);
}

/* Every half of a word, beside halves that complete the rarer branches and some that do not. */
TEST(arm_plain_words_are_plain)
{
    static const enum td_isa isas[] = {TD_ISA_A64, TD_ISA_A32, TD_ISA_T32};
    static const u16 others[] = {0,      0x006e, 0x00f0, 0x0a00, 0x0f10, 0x1234,
                                 0x7fff, 0x8000, 0xa000, 0xc000, 0xd503, 0xe12f,
                                 0xe320, 0xe8bd, 0xf000, 0xf3bf, 0xf57f};
    for (size_t i = 0; i < td_count_of(isas); i++) {
        size_t known = 0;
        for (u32 half = 0; half <= UINT16_MAX; half++) {
            for (size_t j = 0; j < 2 * td_count_of(others); j++) {
                u16 halves[TD_MAX_INSN_SIZE] = {0};
                halves[j % 2] = (u16)half;
                halves[1 - j % 2] = others[j / 2];
                known += check_pass(isas[i], (const u8 *)halves) > 0;
            }
        }
        assert_true(known > 1000000);
    }
}

TEST(an_unknown_set_has_no_instructions)
{
    static const u8 x86_return[TD_MAX_INSN_SIZE] = {0xc3};
    assert_int_equal(td_insn_in(x86_return, sizeof(x86_return), 0, TD_MODE_ISA).type,
                     TD_INSN_UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(x86_plain_sizes_are_right),
        cmocka_unit_test(arm_plain_words_are_plain),
        cmocka_unit_test(an_unknown_set_has_no_instructions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
