/* --packets: a line for each packet, whatever its protocol. */
#include "sinks/sink.h"

enum {
    BYTES_WIDTH = 3 * 12, /* few packets are longer */
};

static void put_hex(struct td_buffer *out, u64 value, unsigned digits)
{
    unsigned needed = (67 - (unsigned)__builtin_clzll(value | 1)) / 4;
    td_put_repeated(out, '0', digits - td_min(needed, digits));
    td_put_hex(out, value, 0);
}

static void put_value(const struct td_value *value, bool json, struct td_buffer *out)
{
    bool has_spaces = value->type == TD_VALUE_TEXT || value->type == TD_VALUE_CAUSE;
    bool is_string = value->type != TD_VALUE_NUMBER && value->type != TD_VALUE_FLAG;
    const char *quote = has_spaces || (json && is_string) ? "\"" : "";
    td_put(out, json ? ",\"" : " ");
    td_put(out, value->key);
    if (value->type == TD_VALUE_FLAG) {
        td_put(out, json ? "\":true" : "");
        return;
    }
    td_put(out, json ? "\":" : "=");
    td_put(out, quote);
    if (value->type == TD_VALUE_HEX) {
        td_put(out, "0x");
        td_put_hex(out, value->number, 0);
    } else if (value->type == TD_VALUE_NUMBER) {
        td_put_decimal(out, value->number, 0, ' ');
    } else if (value->type == TD_VALUE_TEXT) {
        td_put(out, value->text);
    } else if (value->type == TD_VALUE_CAUSE) {
        td_put_cause(out, (u16)value->number);
    } else {
        for (unsigned i = 0; i < td_min(value->count, 64); i++)
            td_put_char(out, value->text[value->number >> i & 1]);
    }
    td_put(out, quote);
}

static void start_json(const struct td_packet *packet, struct td_buffer *out)
{
    td_put(out, "{\"buffer\":");
    td_put_decimal(out, packet->chunk, 0, ' ');
    td_put(out, ",\"cpu\":");
    td_put_signed(out, packet->cpu, 0, ' ');
    if (packet->trace_id)
        put_value(&(struct td_value){"trace_id", NULL, packet->trace_id, TD_VALUE_NUMBER}, true,
                  out);
    td_put(out, ",\"offset\":");
    td_put_decimal(out, packet->offset, 0, ' ');
    td_put(out, ",\"bytes\":\"");
    td_put_hex_bytes(out, packet->bytes, packet->size);
    td_put(out, "\",\"packet\":\"");
    td_put(out, packet->name);
    td_put_char(out, '"');
}

static void start_text(const struct td_packet *packet, struct td_buffer *out)
{
    td_put_decimal(out, packet->chunk, 3, ' ');
    if (packet->cpu >= 0) {
        td_put(out, " [");
        td_put_signed(out, packet->cpu, 3, '0');
        td_put_char(out, ']');
    }
    if (packet->trace_id) {
        td_put(out, " 0x");
        put_hex(out, packet->trace_id, 2);
    }
    td_put_char(out, ' ');
    put_hex(out, packet->offset, 8);
    td_put(out, ":  ");
    size_t start = out->size;
    td_put_hex_bytes(out, packet->bytes, packet->size);
    td_put_repeated(out, ' ', 1 + BYTES_WIDTH - td_min(out->size - start, BYTES_WIDTH - 1));
    td_put(out, packet->name);
}

static void put_packet(const struct td_sink *sink, const struct td_packet *packet,
                       struct td_buffer *out)
{
    bool json = sink->options->json;
    (json ? start_json : start_text)(packet, out);
    for (unsigned i = 0; i < packet->count; i++)
        put_value(&packet->values[i], json, out);
    if (packet->gap)
        put_value(&(struct td_value){"gap", td_gap_reason_name(packet->gap), 0, TD_VALUE_TEXT},
                  json, out);
    td_put(out, json ? "}\n" : "\n");
}

const struct td_sink_type td_sink_packets = {
    .option = {"packets", NULL, TD_OUTPUTS, "print each packet of the trace; needs no code", 0},
    .size = sizeof(struct td_sink),
    .always_has_result = true,
    .put_packet = put_packet,
};
