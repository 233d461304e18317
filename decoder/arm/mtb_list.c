/* Describes the records of a Micro Trace Buffer (Arm DDI 0486). */
#include "decoder/lister.h"

enum {
    RECORD_SIZE = 8,
};

static void read_mtb(struct td_lister *lister, const u8 *bytes, size_t size,
                     struct td_packet *packet)
{
    (void)lister;
    if (td_list_zeros(bytes, size, RECORD_SIZE, packet) || size < RECORD_SIZE)
        return;
    u32 source = td_load32(bytes);
    u32 destination = td_load32(bytes + 4);
    packet->name = "BRANCH";
    packet->size = RECORD_SIZE;
    td_packet_hex(packet, "from", source & ~1U);
    td_packet_hex(packet, "to", destination & ~1U);
    td_packet_flag(packet, "exception", source & 1);
    td_packet_flag(packet, "start", destination & 1);
}

const struct td_grammar td_grammar_mtb = {read_mtb, RECORD_SIZE};
