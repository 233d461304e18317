/*
 * The bounds-checked reader of untrusted bytes. A read past the end gives zeros and sets `failed`,
 * so a parser reads all of its fields and checks once.
 */
#ifndef TD_CURSOR_H
#define TD_CURSOR_H

#include "base/common.h"

struct td_cursor {
    const u8 *at;
    const u8 *end;
    bool failed;
};

static inline struct td_cursor td_cursor(const void *bytes, size_t size)
{
    return (struct td_cursor){bytes, (const u8 *)bytes + size, false};
}

static inline size_t td_cursor_left(const struct td_cursor *cursor)
{
    return (size_t)(cursor->end - cursor->at);
}

/* Steps over `size` bytes and returns them, or NULL. */
static inline const u8 *td_take(struct td_cursor *cursor, u64 size)
{
    const u8 *bytes = cursor->at;
    if (size > td_cursor_left(cursor)) {
        cursor->at = cursor->end;
        cursor->failed = true;
        return NULL;
    }
    cursor->at += size;
    return bytes;
}

/* Steps over an array, whatever its count. */
static inline const u8 *td_take_array(struct td_cursor *cursor, u64 count, size_t item_size)
{
    return td_take(cursor, count > UINT32_MAX ? UINT64_MAX : count * item_size);
}

/* A cursor for the next `size` bytes. */
static inline struct td_cursor td_take_cursor(struct td_cursor *cursor, u64 size)
{
    const u8 *bytes = td_take(cursor, size);
    return bytes ? td_cursor(bytes, size) : *cursor;
}

/* A little-endian number of up to 8 bytes. */
static inline u64 td_take_number(struct td_cursor *cursor, size_t size)
{
    const u8 *bytes = td_take(cursor, size);
    u64 value = 0;
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

static inline u8 td_take8(struct td_cursor *cursor)
{
    return (u8)td_take_number(cursor, 1);
}

static inline u16 td_take16(struct td_cursor *cursor)
{
    return (u16)td_take_number(cursor, 2);
}

static inline u32 td_take32(struct td_cursor *cursor)
{
    return (u32)td_take_number(cursor, 4);
}

static inline u64 td_take64(struct td_cursor *cursor)
{
    return td_take_number(cursor, 8);
}

/* A LEB128 number, modulo 2^64. */
static inline u64 td_take_uleb(struct td_cursor *cursor)
{
    u64 value = 0;
    for (u64 shift = 0;; shift += 7) {
        u8 byte = td_take8(cursor);
        value |= shift < 64 ? (u64)(byte & 0x7f) << shift : 0;
        if (!(byte & 0x80))
            return value;
    }
}

static inline u64 td_take_sleb(struct td_cursor *cursor)
{
    const u8 *start = cursor->at;
    u64 value = td_take_uleb(cursor);
    u64 bits = 7 * (u64)(cursor->at - start);
    return bits && bits < 64 ? td_sign_extend(value, (unsigned)bits) : value;
}

/* A string that ends in a zero byte, which is stepped over too; "" if it has no end. */
static inline const char *td_take_string(struct td_cursor *cursor)
{
    const u8 *zero = cursor->at < cursor->end ? memchr(cursor->at, 0, td_cursor_left(cursor)) : 0;
    const u8 *bytes = td_take(cursor, zero ? (u64)(zero - cursor->at) + 1 : UINT64_MAX);
    return bytes ? (const char *)bytes : "";
}

/* Takes these very bytes if they come next. Otherwise it is false, and the cursor is as it was. */
static inline bool td_take_if(struct td_cursor *cursor, const char *bytes, size_t size)
{
    return td_cursor_left(cursor) >= size && memcmp(cursor->at, bytes, size) == 0 &&
           td_take(cursor, size);
}

#endif
