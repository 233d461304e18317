/* A packet of any protocol, described for --packets. */
#ifndef TD_PACKET_H
#define TD_PACKET_H

#include "base/common.h"

enum td_value_type {
    TD_VALUE_HEX,
    TD_VALUE_NUMBER,
    TD_VALUE_FLAG, /* listed only if it is set */
    TD_VALUE_TEXT, /* a string constant */
    TD_VALUE_CAUSE,
    TD_VALUE_BITS, /* `count` of them, the oldest at bit 0; `text` has the letters for 0 and 1 */
};

struct td_value {
    const char *key;
    const char *text;
    u64 number;
    u8 type; /* enum td_value_type */
    u8 count;
};

struct td_packet {
    const char *name;
    const u8 *bytes;
    size_t size;
    u64 offset; /* as in struct td_gap */
    u32 chunk;
    i32 cpu;
    u8 trace_id; /* or 0 */
    u8 gap;      /* enum tracedec_gap_reason, if trace is lost here; or 0 */
    u8 count;
    struct td_value values[12];
};

static inline void td_packet_add(struct td_packet *packet, struct td_value value)
{
    if (packet->count < td_count_of(packet->values))
        packet->values[packet->count++] = value;
}

static inline void td_packet_hex(struct td_packet *packet, const char *key, u64 number)
{
    td_packet_add(packet, (struct td_value){key, NULL, number, TD_VALUE_HEX});
}

static inline void td_packet_number(struct td_packet *packet, const char *key, u64 number)
{
    td_packet_add(packet, (struct td_value){key, NULL, number, TD_VALUE_NUMBER});
}

static inline void td_packet_flag(struct td_packet *packet, const char *key, bool set)
{
    if (set)
        td_packet_add(packet, (struct td_value){key, NULL, 1, TD_VALUE_FLAG});
}

static inline void td_packet_text(struct td_packet *packet, const char *key, const char *text)
{
    td_packet_add(packet, (struct td_value){key, text, 0, TD_VALUE_TEXT});
}

static inline void td_packet_bits(struct td_packet *packet, const char *key, const char *letters,
                                  u64 bits, unsigned count)
{
    if (count)
        td_packet_add(packet, (struct td_value){key, letters, bits, TD_VALUE_BITS, (u8)count});
}

#endif
