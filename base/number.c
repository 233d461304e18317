#include "base/number.h"

#include <ctype.h>

bool td_parse_number(const char *text, size_t size, u64 *value)
{
    const char *end = text + size;
    while (text < end && isspace((u8)*text))
        text++;
    while (text < end && isspace((u8)end[-1]))
        end--;
    bool hex = end - text > 2 && text[0] == '0' && tolower((u8)text[1]) == 'x';
    bool has_digit = false;
    *value = 0;
    for (text += hex ? 2 : 0; text < end; text++) {
        int c = tolower((u8)*text);
        if (has_digit && (c == '_' || c == '`'))
            continue;
        if (!(hex ? isxdigit(c) : isdigit(c)) ||
            __builtin_mul_overflow(*value, hex ? 16 : 10, value) ||
            __builtin_add_overflow(*value, isdigit(c) ? c - '0' : c - 'a' + 10, value))
            return false;
        has_digit = true;
    }
    return has_digit;
}
