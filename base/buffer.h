/*
 * Growable text. A zeroed buffer is empty. If memory runs out, appends do nothing and `failed` is
 * set, so a writer checks once at the end.
 */
#ifndef TD_BUFFER_H
#define TD_BUFFER_H

#include <stdarg.h>

#include "base/common.h"

struct td_buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

bool td_buffer_grow(struct td_buffer *buffer, size_t more);

/* Returns room for `more` bytes past the size, or NULL. The caller then adds to the size. */
static inline char *td_buffer_reserve(struct td_buffer *buffer, size_t more)
{
    if (td_unlikely(buffer->capacity - buffer->size <= more) && !td_buffer_grow(buffer, more))
        return NULL;
    return buffer->data + buffer->size;
}

static inline void td_put_bytes(struct td_buffer *buffer, const void *bytes, size_t size)
{
    char *room = size ? td_buffer_reserve(buffer, size) : NULL;
    if (room) {
        memcpy(room, bytes, size);
        buffer->size += size;
    }
}

static inline void td_put(struct td_buffer *buffer, const char *string)
{
    td_put_bytes(buffer, string, strlen(string));
}

static inline void td_put_char(struct td_buffer *buffer, char c)
{
    td_put_bytes(buffer, &c, 1);
}

/* Unsigned LEB128, which takes up to this many bytes. */
#define TD_MAX_VARINT 10

static inline size_t td_encode_varint(char *bytes, u64 value)
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (char)(value | 0x80);
    bytes[size++] = (char)value;
    return size;
}

static inline void td_put_varint(struct td_buffer *buffer, u64 value)
{
    char *room = td_buffer_reserve(buffer, TD_MAX_VARINT);
    if (room)
        buffer->size += td_encode_varint(room, value);
}

void td_printf(struct td_buffer *buffer, const char *format, ...) TD_PRINTF(2, 3);
void td_put_repeated(struct td_buffer *buffer, char c, size_t count);

/* Numbers, filled on the left to `width`. These are several times as fast as td_printf(). */
void td_put_hex(struct td_buffer *buffer, u64 value, unsigned width);
void td_put_decimal(struct td_buffer *buffer, u64 value, unsigned width, char fill);
void td_put_signed(struct td_buffer *buffer, i64 value, unsigned width, char fill);
/* Two digits a byte, with spaces between the bytes. */
void td_put_hex_bytes(struct td_buffer *buffer, const u8 *bytes, size_t size);
/* With commas between the thousands. */
void td_put_count(struct td_buffer *buffer, u64 value);

/* Escapes control characters and bytes that are not UTF-8: as \xNN, or as in a JSON string. */
void td_put_escaped(struct td_buffer *buffer, const char *name, bool json);

/* A name from a capture. */
static inline void td_put_name(struct td_buffer *buffer, const char *name)
{
    td_put_escaped(buffer, name, false);
}

/* The text with a zero byte after it, or NULL if an append failed. The buffer still owns it. */
char *td_buffer_string(struct td_buffer *buffer);
void td_buffer_deinit(struct td_buffer *buffer);

/* Formats one line that is safe for a terminal. The caller frees it. NULL if memory ran out. */
char *td_message(const char *format, va_list args) TD_PRINTF(1, 0);

#endif
