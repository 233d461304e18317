/*
 * In a frame, each odd byte is data. An even byte is a new ID if its bit 0 is set, and otherwise
 * data whose true bit 0 is in the last byte. For an ID, that bit says whether it takes effect one
 * byte late.
 */
#include "decoder/arm/frames.h"

static const u64 even_bits = 0x0001000100010001;

static inline bool changes_id(const u8 *frame)
{
    return (td_load64(frame) | td_load64(frame + 8)) & even_bits;
}

/* Moves four bits to bit 0 of the even bytes of a word. */
static inline u64 spread(unsigned bits)
{
    return (bits & 15) * 0x0000200040008001 & even_bits;
}

void td_frames_count(const u8 *frames, size_t count, u8 *id, u32 sizes[TD_TRACE_IDS])
{
    u8 current = *id;
    u32 size = 0;
    for (const u8 *frame = frames; count--; frame += TD_FRAME_SIZE) {
        if (!changes_id(frame)) {
            size += 15;
            continue;
        }
        for (size_t i = 0; i < 15; i += 2) {
            u32 has_odd = i < 14;
            if (!(frame[i] & 1)) {
                size += 1 + has_odd;
                continue;
            }
            u32 late = frame[15] >> i / 2 & has_odd;
            sizes[current] += size + late;
            current = frame[i] >> 1;
            size = has_odd - late;
        }
    }
    sizes[current] += size;
    *id = current;
}

size_t td_frames_extract(const u8 *frames, size_t count, u8 *id, u8 wanted, u8 *out)
{
    u8 *at = out;
    u8 current = *id;
    for (const u8 *frame = frames; count--; frame += TD_FRAME_SIZE) {
        unsigned extra = frame[15];
        if (!changes_id(frame)) {
            u64 words[2] = {td_load64(frame) | spread(extra),
                            td_load64(frame + 8) | spread(extra >> 4)};
            memcpy(at, words, sizeof(words));
            at += current == wanted ? 15 : 0;
            continue;
        }
        for (size_t i = 0; i < 15; i += 2, extra >>= 1) {
            bool is_id = frame[i] & 1;
            u8 before = current;
            *at = frame[i] | (extra & 1);
            at += !is_id & (current == wanted);
            current = is_id ? frame[i] >> 1 : current;
            *at = frame[i + 1];
            at += (i < 14) & ((extra & 1 ? before : current) == wanted);
        }
    }
    *id = current;
    return (size_t)(at - out);
}
