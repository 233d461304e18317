/* What the packets of all CoreSight protocols have in common. */
#ifndef TD_ARM_LIST_H
#define TD_ARM_LIST_H

#include "decoder/arm/arm_flow.h"
#include "decoder/lister.h"

/* Zeros beyond those that an A-sync packet `needs` are padding. False if there are none. */
static inline bool td_list_spare_zeros(const u8 *bytes, size_t size, size_t needs,
                                       struct td_packet *packet)
{
    size_t zeros = 0;
    while (zeros < td_min(size, needs + TD_LISTER_ROW) && !bytes[zeros])
        zeros++;
    return zeros > needs && td_list_zeros(bytes, zeros - needs, 1, packet);
}

static inline void td_packet_exception(struct td_packet *packet, const struct td_unit *unit,
                                       unsigned type)
{
    td_packet_number(packet, "type", type);
    td_packet_add(packet,
                  (struct td_value){"cause", NULL, td_arm_cause(unit, type), TD_VALUE_CAUSE});
}

/* `security` is as in struct tracedec_batch. */
static inline void td_packet_security(struct td_packet *packet, unsigned security)
{
    static const char *const names[] = {"non-secure", "secure", "realm", "root"};
    td_packet_text(packet, "security", names[security & 3]);
}

#endif
