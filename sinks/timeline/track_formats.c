/* A timeline's two forms: Perfetto's protobuf, and Chrome's JSON. */
#include "base/json.h"
#include "sinks/timeline/tracks.h"

/* Field numbers, from protos/perfetto/trace/ in Perfetto. */
enum {
    TRACE_PACKET = 1,
    PACKET_TIMESTAMP = 8,
    PACKET_SEQUENCE_ID = 10,
    PACKET_TRACK_EVENT = 11,
    PACKET_INTERNED_DATA = 12,
    PACKET_SEQUENCE_FLAGS = 13,
    PACKET_TRACK_DESCRIPTOR = 60,
    EVENT_CATEGORY_IIDS = 3,
    EVENT_TYPE = 9,
    EVENT_NAME_IID = 10,
    EVENT_TRACK_UUID = 11,
    INTERNED_CATEGORIES = 1,
    INTERNED_NAMES = 2,
    ENTRY_IID = 1,
    ENTRY_NAME = 2,
    TRACK_UUID = 1,
    TRACK_NAME = 2,
    TRACK_PROCESS = 3,
    TRACK_THREAD = 4,
    PROCESS_PID = 1,
    PROCESS_NAME = 6,
    THREAD_PID = 1,
    THREAD_TID = 2,
    THREAD_NAME = 5,
};

enum {
    STATE_CLEARED = 1,
    NEEDS_STATE = 2,
    WIRE_BYTES = 2,
    OTHER_IDS =
        1 << 30, /* JSON needs a pid and tid for every track, and no real one is this high */
};

static const char *const categories[] = {"user", "kernel", "inferred", "mark"};

static size_t category_of(const struct td_label_entry *name)
{
    if (name->flags & TD_LABEL_MARK)
        return 3;
    return name->flags & TD_LABEL_INFERRED ? 2 : (name->flags & TD_LABEL_KERNEL) != 0;
}

static void put_number(struct td_buffer *out, unsigned field, u64 value)
{
    td_put_varint(out, field << 3);
    td_put_varint(out, value);
}

static void put_string(struct td_buffer *out, unsigned field, const char *text)
{
    td_put_varint(out, field << 3 | WIRE_BYTES);
    td_put_varint(out, strlen(text));
    td_put(out, text);
}

/* Leaves one byte for the size, which is enough for most. Returns where the content starts. */
static size_t open_message(struct td_buffer *out, unsigned field)
{
    td_put_varint(out, field << 3 | WIRE_BYTES);
    td_put_char(out, 0);
    return out->size;
}

static void close_message(struct td_buffer *out, size_t start)
{
    if (!td_buffer_reserve(out, TD_MAX_VARINT) || out->failed)
        return;
    char bytes[TD_MAX_VARINT];
    size_t size = td_encode_varint(bytes, out->size - start);
    if (size > 1)
        memmove(out->data + start + size - 1, out->data + start, out->size - start);
    memcpy(out->data + start - 1, bytes, size);
    out->size += size - 1;
}

static size_t open_packet(struct td_buffer *out)
{
    size_t packet = open_message(out, TRACE_PACKET);
    put_number(out, PACKET_SEQUENCE_ID, 1);
    return packet;
}

static void put_entry(struct td_buffer *out, unsigned field, u64 iid, const char *text)
{
    size_t entry = open_message(out, field);
    put_number(out, ENTRY_IID, iid);
    put_string(out, ENTRY_NAME, text);
    close_message(out, entry);
}

/* What stands before each packet or object. */
static void put_lead(struct td_timeline *timeline)
{
    struct td_buffer *out = timeline->out;
    if (timeline->json && timeline->has_begun) {
        td_put(out, ",\n");
    } else if (timeline->json) {
        td_json_object(out, NULL);
        td_json_string(out, "displayTimeUnit", "ns");
        td_json_array(out, "traceEvents");
        td_put_char(out, '\n');
    } else if (!timeline->has_begun) {
        size_t packet = open_packet(out);
        put_number(out, PACKET_SEQUENCE_FLAGS, STATE_CLEARED);
        size_t data = open_message(out, PACKET_INTERNED_DATA);
        for (size_t i = 0; i < td_count_of(categories); i++)
            put_entry(out, INTERNED_CATEGORIES, i + 1, categories[i]);
        close_message(out, data);
        close_message(out, packet);
    }
    timeline->has_begun = true;
}

static void put_descriptor(struct td_buffer *out, const struct td_timeline_track *track,
                           const char *name, bool of_process)
{
    size_t packet = open_packet(out);
    size_t descriptor = open_message(out, PACKET_TRACK_DESCRIPTOR);
    put_number(out, TRACK_UUID, of_process ? (u64)1 << 32 | (u32)track->pid : track->number);
    if (track->tid) {
        size_t owner = open_message(out, of_process ? TRACK_PROCESS : TRACK_THREAD);
        put_number(out, of_process ? PROCESS_PID : THREAD_PID, (u32)track->pid);
        if (!of_process)
            put_number(out, THREAD_TID, (u32)track->tid);
        put_string(out, of_process ? PROCESS_NAME : THREAD_NAME, name);
        close_message(out, owner);
    } else {
        put_string(out, TRACK_NAME, name);
    }
    close_message(out, descriptor);
    close_message(out, packet);
}

static void open_object(struct td_buffer *out, const struct td_timeline_track *track, char phase)
{
    td_json_object(out, NULL);
    td_json_string(out, "ph", (char[]){phase, 0});
    td_json_number(out, "pid", track->tid ? (u32)track->pid : OTHER_IDS);
    td_json_number(out, "tid", track->tid ? (u32)track->tid : OTHER_IDS + track->number);
}

/* The comma is left to put_lead(), since the buffer may be written out before the array ends. */
static void close_object(struct td_buffer *out)
{
    td_json_end_object(out);
    td_json_trim(out);
}

void td_put_track(struct td_timeline *timeline, const struct td_timeline_track *track,
                  bool names_process)
{
    struct td_buffer *out = timeline->out;
    const char *name = td_label_entry(&timeline->labels, track->name)->text;
    for (int of_process = names_process; of_process >= 0; of_process--) {
        put_lead(timeline);
        if (!timeline->json) {
            put_descriptor(out, track, name, of_process);
            continue;
        }
        open_object(out, track, 'M');
        td_json_string(out, "name", of_process ? "process_name" : "thread_name");
        td_json_object(out, "args");
        td_json_string(out, "name", name);
        td_json_end_object(out);
        close_object(out);
    }
}

static void put_event_object(struct td_buffer *out, const struct td_timeline_track *track,
                             enum td_track_phase phase, u64 time, const struct td_label_entry *name)
{
    open_object(out, track, "BEi"[phase - TD_PHASE_BEGIN]);
    td_json_thousandths(out, "ts", time);
    if (name) {
        td_json_string(out, "cat", categories[category_of(name)]);
        td_json_string(out, "name", name->text);
    }
    if (phase == TD_PHASE_INSTANT)
        td_json_string(out, "s", "t");
    close_object(out);
}

/* A name's text goes into the first packet that uses it. */
static void intern(struct td_timeline *timeline, const struct td_label_entry *name)
{
    struct td_buffer *out = timeline->out;
    while (timeline->interned.count <= name->label && !out->failed)
        out->failed = !td_push(&timeline->interned, false);
    if (out->failed || timeline->interned.items[name->label])
        return;
    timeline->interned.items[name->label] = true;
    size_t data = open_message(out, PACKET_INTERNED_DATA);
    put_entry(out, INTERNED_NAMES, name->label, name->text);
    close_message(out, data);
}

void td_put_track_event(struct td_timeline *timeline, const struct td_timeline_track *track,
                        enum td_track_phase phase, struct td_timed_label mark)
{
    struct td_buffer *out = timeline->out;
    const struct td_label_entry *name =
        mark.label ? td_label_entry(&timeline->labels, mark.label) : NULL;
    put_lead(timeline);
    if (timeline->json) {
        put_event_object(out, track, phase, mark.time, name);
        return;
    }
    size_t packet = open_packet(out);
    put_number(out, PACKET_TIMESTAMP, mark.time);
    if (name) {
        put_number(out, PACKET_SEQUENCE_FLAGS, NEEDS_STATE);
        intern(timeline, name);
    }
    size_t event = open_message(out, PACKET_TRACK_EVENT);
    put_number(out, EVENT_TYPE, phase);
    put_number(out, EVENT_TRACK_UUID, track->number);
    if (name) {
        put_number(out, EVENT_NAME_IID, name->label);
        put_number(out, EVENT_CATEGORY_IIDS, category_of(name) + 1);
    }
    close_message(out, event);
    close_message(out, packet);
}

void td_timeline_finish(struct td_timeline *timeline)
{
    if (!timeline->has_begun)
        put_lead(timeline);
    if (timeline->json) {
        td_put_char(timeline->out, '\n');
        td_json_end_array(timeline->out);
        td_json_end_line(timeline->out);
    }
}
