#include "base/stream.h"

const char *td_edge_name(const struct td_edge *edge)
{
    static const char *const names[][2] = {
        [TRACEDEC_KIND_CALL] = {"call", "tr end  call"},
        [TRACEDEC_KIND_RETURN] = {"return", "tr end  return"},
        [TRACEDEC_KIND_JCC] = {"jcc", "tr end  jcc"},
        [TRACEDEC_KIND_JMP] = {"jmp", "tr end"},
        [TRACEDEC_KIND_INT] = {"int", "tr end  int"},
        [TRACEDEC_KIND_HW_INT] = {"hw int", "tr end  hw int"},
        [TRACEDEC_KIND_IRET] = {"iret", "tr end  iret"},
        [TRACEDEC_KIND_SYSCALL] = {"syscall", "tr end  syscall"},
        [TRACEDEC_KIND_SYSRET] = {"sysret", "tr end  sysret"},
        [TRACEDEC_KIND_ASYNC] = {"async", "tr end  async"},
        [TRACEDEC_KIND_TX_ABORT] = {"tx abrt", "tr end  tx abrt"},
        [TRACEDEC_KIND_VMENTRY] = {"vmentry", "tr end  vmentry"},
        [TRACEDEC_KIND_VMEXIT] = {"vmexit", "tr end  vmexit"},
        [TRACEDEC_KIND_TRACE_START] = {"tr strt", "tr strt"},
        [TRACEDEC_KIND_TRACE_END] = {"tr end", "tr end"},
        [TRACEDEC_KIND_UNKNOWN] = {"", ""},
        [TRACEDEC_KIND_RUN] = {"", ""},
    };
    return names[edge->kind][edge->flags & TD_EDGE_ENDS_TRACE];
}

const char *td_gap_reason_name(enum tracedec_gap_reason reason)
{
    static const char *const names[] = {
        [TRACEDEC_GAP_OVERFLOW] = "overflow",
        [TRACEDEC_GAP_LOST_DATA] = "lost data",
        [TRACEDEC_GAP_NO_IMAGE] = "no image",
        [TRACEDEC_GAP_IMAGE_MISMATCH] = "image mismatch",
        [TRACEDEC_GAP_BAD_PACKET] = "bad packet",
        [TRACEDEC_GAP_NO_SYNC] = "no sync point",
        [TRACEDEC_GAP_UNSUPPORTED] = "unsupported feature",
    };
    return names[reason];
}
