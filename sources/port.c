/* Arm IHI 0029, D4.2.2: a full sync word marks the start of a frame, and a half one is padding. */
#include "sources/port.h"

#include "stream/frame.h"

enum {
    DSTREAM_BLOCK = 512,
    DSTREAM_TRAILER = 8,
};

static const u8 full_sync[] = {0xff, 0xff, 0xff, 0x7f};

size_t td_port_frames(u8 *bytes, size_t size, size_t *skipped)
{
    const u8 *first = memmem(bytes, size, full_sync, sizeof(full_sync));
    size_t at = first ? (size_t)(first - bytes) : 0;
    /* Without padding, the frames before it are in step. */
    if (!memmem(bytes, at, full_sync + 2, 2))
        at %= TD_FRAME_SIZE;
    size_t kept = 0;
    *skipped = at;
    while (at < size) {
        size_t into = kept % TD_FRAME_SIZE;
        if (size - at >= 4 && memcmp(bytes + at, full_sync, 4) == 0) {
            at += 4;
            kept -= into;
            if (into && kept && kept + TD_FRAME_SIZE > at) /* the barrier needs the room */
                kept -= TD_FRAME_SIZE;
            bool marks = into && kept + TD_FRAME_SIZE <= at;
            for (size_t i = 0; marks && i < 4; i++, kept += 4)
                memcpy(bytes + kept, full_sync, 4);
        } else if (size - at >= 2 && !(into & 1) && td_load16(bytes + at) == 0x7fff) {
            at += 2;
        } else {
            bytes[kept++] = bytes[at++];
        }
    }
    return kept;
}

size_t td_port_strip_dstream(u8 *bytes, size_t size)
{
    size_t kept = 0;
    for (size_t at = 0; at < size; at += DSTREAM_BLOCK) {
        size_t some = td_min(size - at, DSTREAM_BLOCK - DSTREAM_TRAILER);
        memmove(bytes + kept, bytes + at, some);
        kept += some;
    }
    return kept;
}
