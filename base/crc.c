#include "base/crc.h"

u32 td_crc32(const void *bytes, size_t size)
{
    u32 table[256];
    for (u32 i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320 : 0);
    }
    u32 sum = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        sum = sum >> 8 ^ table[(sum ^ ((const u8 *)bytes)[i]) & 0xff];
    return ~sum;
}
