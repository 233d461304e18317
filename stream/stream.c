#include "stream/stream.h"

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

static void put_m_profile_cause(struct td_buffer *out, unsigned number)
{
    enum {
        FIRST_IRQ = 16
    };
    static const char *const names[FIRST_IRQ] = {
        [1] = "Reset",         [2] = "NMI",        [3] = "HardFault",   [4] = "MemManage",
        [5] = "BusFault",      [6] = "UsageFault", [7] = "SecureFault", [11] = "SVCall",
        [12] = "DebugMonitor", [14] = "PendSV",    [15] = "SysTick",
    };
    if (number >= FIRST_IRQ)
        td_printf(out, "IRQ %u", number - FIRST_IRQ);
    else if (names[number])
        td_put(out, names[number]);
    else
        td_printf(out, "exception %u", number);
}

void td_put_cause(struct td_buffer *out, u16 cause)
{
    static const char *const names[] = {
        [TD_CAUSE_NONE] = "exception",
        [TD_CAUSE_OTHER] = "other exception",
        [TD_CAUSE_RESET] = "reset",
        [TD_CAUSE_DEBUG_HALT] = "debug halt",
        [TD_CAUSE_CALL] = "system call",
        [TD_CAUSE_TRAP] = "trap",
        [TD_CAUSE_SYSTEM_ERROR] = "system error",
        [TD_CAUSE_INSTRUCTION_DEBUG] = "instruction debug",
        [TD_CAUSE_DATA_DEBUG] = "data debug",
        [TD_CAUSE_ALIGNMENT] = "alignment fault",
        [TD_CAUSE_INSTRUCTION_FAULT] = "instruction fault",
        [TD_CAUSE_DATA_FAULT] = "data fault",
        [TD_CAUSE_IRQ] = "IRQ",
        [TD_CAUSE_FIQ] = "FIQ",
        [TD_CAUSE_UNDEFINED] = "undefined instruction",
    };
    if (cause >= TD_CAUSE_M)
        put_m_profile_cause(out, cause - TD_CAUSE_M);
    else
        td_put(out, names[cause < td_count_of(names) ? cause : TD_CAUSE_OTHER]);
}
