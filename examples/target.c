#include "target.h"

#include <string.h>

/* ldrb w1, [x0, #INDEX]; cmp w1, #BYTE; b.ne to the ret */
#define CHECK(index, byte)                                                                         \
    0x39400001 | (index) << 10, 0x7100003f | (byte) << 10, 0x54000001 | (17 - 3 * (index)) << 5

#define BRK 0xd4200000
#define RET 0xd65f03c0

const uint32_t target_code[20] = {
    CHECK(0, 'T'), CHECK(1, 'R'), CHECK(2, 'A'), CHECK(3, 'C'),
    CHECK(4, 'E'), CHECK(5, '!'), BRK, /* the planted bug */
    RET,
};

enum {
    NOT_TAKEN = 0xf6,
    TAKEN = 0xf7,
};

bool target_run(const uint8_t input[TARGET_INPUT_SIZE], struct trace *trace)
{
    /* A sync point, Trace Info, Trace On, and the code's address in a 64-bit context. */
    static const uint8_t start[] = {0, 0, 0,    0, 0, 0, 0, 0, 0, 0, 0, 0x80, 1,
                                    0, 4, 0x85, 0, 0, 1, 0, 0, 0, 0, 0, 0x30};
    memcpy(trace->bytes, start, sizeof(start));
    trace->size = sizeof(start);
    uint8_t loaded = 0;
    bool equal = false;
    for (const uint32_t *pc = target_code; *pc != BRK; pc++) {
        if (*pc == RET) {
            trace->bytes[trace->size++] = TAKEN;
            return false;
        }
        if (*pc >> 24 == 0x39) {
            loaded = input[*pc >> 10 & 0xfff];
        } else if (*pc >> 24 == 0x71) {
            equal = loaded == (*pc >> 10 & 0xfff);
        } else {
            trace->bytes[trace->size++] = equal ? NOT_TAKEN : TAKEN;
            pc += equal ? 0 : (*pc >> 5 & 0x7ffff) - 1;
        }
    }
    return true;
}
