#include "base/trace.h"

const char *td_protocol_name(enum td_protocol protocol)
{
    static const char *const names[] = {
        [TD_PROTOCOL_PT] = "pt",   [TD_PROTOCOL_BTS] = "bts",     [TD_PROTOCOL_ETMV3] = "etmv3",
        [TD_PROTOCOL_PTM] = "ptm", [TD_PROTOCOL_ETMV4] = "etmv4", [TD_PROTOCOL_ETE] = "ete",
    };
    return names[protocol];
}
