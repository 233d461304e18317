#include "stream/trace.h"

const char *td_protocol_name(enum td_protocol protocol)
{
    static const char *const names[] = {
        [TD_PROTOCOL_PT] = "pt",   [TD_PROTOCOL_BTS] = "bts",     [TD_PROTOCOL_ETMV3] = "etmv3",
        [TD_PROTOCOL_PTM] = "ptm", [TD_PROTOCOL_ETMV4] = "etmv4", [TD_PROTOCOL_ETE] = "ete",
        [TD_PROTOCOL_MTB] = "mtb", [TD_PROTOCOL_OTHER] = "other",
    };
    return names[protocol];
}

struct td_clock td_clock_of_frequency(u64 hertz)
{
    const u64 billion = 1000000000;
    u8 shift = 32;
    while ((billion << shift) / hertz > UINT32_MAX)
        shift--;
    return (struct td_clock){
        .valid = true, .shift = shift, .multiplier = (u32)((billion << shift) / hertz)};
}
