/* One pass over a dump that parts its sources, and keeps a sample of each. */
#include "sources/raw/raw.h"

enum {
    ETM4_ZEROS = 11,
    ETM3_ZEROS = 5,
    STM_ONES = 10,
};

static void count_sync(struct td_raw_stream *stream, u8 next)
{
    if (stream->sync_zeros >= ETM4_ZEROS && next == 0x01)
        stream->etm4_syncs++;
    else if (next == 0x08 || next == 0x70)
        stream->etm3_syncs++;
    else
        stream->lone_syncs++;
}

static bool is_known(const struct td_raw_stream *stream)
{
    return stream->sample.size >= TD_RAW_SAMPLE && td_raw_etm_syncs(stream);
}

static void add_byte(struct td_raw_stream *stream, u8 byte)
{
    stream->size++;
    if (stream->sync_zeros) {
        bool had_none = !td_raw_etm_syncs(stream);
        count_sync(stream, byte);
        if (!stream->sample.size || (had_none && td_raw_etm_syncs(stream))) {
            stream->sample.size = 0;
            td_put_repeated(&stream->sample, 0, td_min(stream->sync_zeros, ETM4_ZEROS));
            td_put_char(&stream->sample, (char)0x80);
        }
    }
    if (stream->sample.size && stream->sample.size < TD_RAW_SAMPLE)
        td_put_char(&stream->sample, (char)byte);
    stream->stm_syncs += stream->ones >= STM_ONES && (byte == 0x0f || !(byte & 0x0f));
    stream->sync_zeros = byte == 0x80 && stream->zeros >= ETM3_ZEROS ? stream->zeros : 0;
    stream->zeros = byte == 0 ? stream->zeros + 1 : 0;
    stream->ones = byte == 0xff ? stream->ones + 1 : 0;
}

void td_raw_add_bytes(struct td_raw_stream *stream, const u8 *bytes, size_t size)
{
    size_t at = 0;
    while (at < size && !is_known(stream))
        add_byte(stream, bytes[at++]);
    stream->size += size - at;
}

/* Arm IHI 0029, D4.2: the last byte has bit 0 of each even one, or says that an ID comes late. */
static void add_frame(struct td_raw_streams *streams, const u8 *frame)
{
    for (unsigned i = 0; i < TD_FRAME_SIZE - 1; i += 2) {
        u8 extra = frame[TD_FRAME_SIZE - 1] >> i / 2 & 1;
        u8 owner = streams->id;
        if (frame[i] & 1) {
            streams->id = frame[i] >> 1;
            streams->id_bytes++;
            owner = extra ? owner : streams->id;
        } else {
            add_byte(&streams->of[owner], frame[i] | extra);
        }
        if (i < TD_FRAME_SIZE - 2)
            add_byte(&streams->of[owner], frame[i + 1]);
    }
}

void td_raw_add_frames(struct td_raw_streams *streams, const u8 *bytes, size_t size)
{
    for (; size >= TD_FRAME_SIZE; size -= TD_FRAME_SIZE, bytes += TD_FRAME_SIZE) {
        u64 low = td_load64(bytes);
        u64 high = td_load64(bytes + 8);
        if (td_frame_is_barrier(bytes)) {
            streams->barriers++;
            streams->id = 0;
        } else if (!((low | high) & 0x0001000100010001) &&
                   (!streams->id || is_known(&streams->of[streams->id]))) {
            streams->of[streams->id].size += TD_FRAME_SIZE - 1;
        } else {
            add_frame(streams, bytes);
        }
    }
}

bool td_raw_clear(struct td_raw_streams *streams)
{
    bool ok = true;
    for (unsigned id = 0; id < TD_TRACE_IDS; id++) {
        ok &= !streams->of[id].sample.failed;
        td_buffer_deinit(&streams->of[id].sample);
    }
    memset(streams, 0, sizeof(*streams));
    return ok;
}
