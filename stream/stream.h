/* The types of the branch stream. docs/branch-stream.md has its rules. */
#ifndef TD_STREAM_H
#define TD_STREAM_H

#include "base/buffer.h"
#include "stream/decoding.h"
#include "stream/trace.h"

struct td_image;
struct td_view;

enum td_isa {
    TD_ISA_A64,
    TD_ISA_A32,
    TD_ISA_T32,
    TD_ISA_X86_64,
    TD_ISA_X86_32,
    TD_ISA_X86_16,
};

enum td_edge_flag {
    TD_EDGE_ENDS_TRACE = TRACEDEC_RECORD_ENDS_TRACE,
    TD_EDGE_IN_TRANSACTION = TRACEDEC_RECORD_IN_TRANSACTION,
    TD_EDGE_INDIRECT = 4, /* a packet gave the target */
    TD_EDGE_EXCEPTION = 8,
    /* An exception was taken at a branch's target, and the trace does not say where that was. */
    TD_EDGE_NOWHERE = 16,
};

/*
 * A straight run of code and the branch that ended it. An edge is built once and never changes, and
 * a record of the stream is a pointer to one. Two may be equal, as from different workers.
 */
struct td_edge {
    const struct td_view *from_view; /* the address space that `start` and `from` are in */
    const struct td_view *to_view;
    u64 start;
    u64 from;
    u64 to;
    u32 instructions; /* those that completed, from `start` on */
    u16 cause;        /* of an Arm exception: enum td_cause */
    u8 kind;          /* enum tracedec_kind */
    u8 flags;         /* enum td_edge_flag */
    u8 isa;           /* of the run */
    u8 size;          /* of the instruction at `from`, or 0 if it did not complete */
    u16 unused;
    u64 count; /* belongs to the one thread that adds up totals */
    u32 text_size;
    u8 marks;    /* what the filters made of it */
    char text[]; /* what the sink's describe() made of this edge */
};

/*
 * On the way to edge totals, a record of this kind stands for several edges: `text_size` of them.
 * Its `instructions` says only whether any ran.
 */
#define TD_KIND_BUNDLE 0xff

static inline const struct td_edge *const *td_bundle_edges(const struct td_edge *bundle)
{
    return (const struct td_edge *const *)(bundle + 1);
}

/* Who ran some records, where and when. */
struct td_context {
    u64 ticks;        /* the trace's own clock, or 0 */
    u64 time;         /* nanoseconds, or 0 */
    const char *comm; /* NULL if the capture never names the thread */
    i32 pid;
    i32 tid;
    i32 cpu;
    u32 chunk;
    u8 level;
    u8 security;
};

/* Tells threads apart. Every CPU has its own idle thread, and its own unknown one. */
static inline u64 td_thread_key(const struct td_context *context)
{
    return context->tid > 0 ? (u64)context->tid : (u64)1 << 32 | (u32)context->cpu;
}

#define TD_GAP_REASONS (TRACEDEC_GAP_UNSUPPORTED + 1)

struct td_gap {
    u8 reason;          /* enum tracedec_gap_reason */
    const char *detail; /* a string constant that says more, or NULL */
    struct td_image *image;
    u64 address;      /* or 0 */
    u64 offset;       /* in the bytes that this trace unit wrote to the chunk */
    const char *cure; /* a string constant, or NULL for the usual one of the reason */
};

/* A kind of gap that has a cure of its own. */
struct td_trouble {
    u8 reason;
    const char *detail;
    const char *cure;
};

/* What an Intel PT trace says besides the path. Decoders report these only if --itrace asks. */
enum td_event_type {
    TD_EVENT_TRANSACTION,
    TD_EVENT_PTWRITE,
    TD_EVENT_EXSTOP,
    TD_EVENT_MWAIT,
    TD_EVENT_PWRE,
    TD_EVENT_PWRX,
    TD_EVENT_CBR,
    TD_EVENT_PSB,
    TD_EVENT_TYPES,
};

struct td_event {
    u64 payload; /* as in the packet; for a PSB, its position */
    u64 address; /* or 0 */
    const struct td_view *view;
    u8 type; /* enum td_event_type */
};

static inline enum td_letter td_event_letter(u8 type)
{
    if (type == TD_EVENT_TRANSACTION)
        return TD_LETTER_TRANSACTIONS;
    return type == TD_EVENT_PTWRITE ? TD_LETTER_PTWRITES : TD_LETTER_POWER;
}

enum td_batch_type {
    TD_BATCH_BRANCHES,
    TD_BATCH_EXCEPTION, /* one was taken; it has no record if that was in unreadable code */
    TD_BATCH_RETURN,    /* one record, which returns from an exception */
    TD_BATCH_RUN,       /* one record that is no branch: TRACEDEC_KIND_RUN */
    TD_BATCH_GAP,
    TD_BATCH_RESUME, /* the gap before it ends */
    TD_BATCH_SPIN,   /* no gap: the code spins at `gap.address`, and the trace counts no turns */
    TD_BATCH_EVENT,
    TD_BATCH_SYNC, /* a sync point, with --shard; no sink sees it */
};

struct td_batch {
    enum td_batch_type type;
    u32 count;
    bool hidden; /* by a filter; only a sink that tracks stacks sees such a batch */
    const struct td_edge **records;
    struct td_context context;
    u64 position; /* how many bytes the trace unit had written */
    union {
        struct td_gap gap;
        struct td_event event;
        struct {
            u8 kind;
            u16 cause;
        } exception;
        /* On Arm: the same return as sysret if it is iret, and the other way round. */
        const struct td_edge *other_return;
    };
};

/* Whether a batch's records are lines of --branches. */
static inline bool td_batch_has_branches(const struct td_batch *batch)
{
    return batch->type <= TD_BATCH_RETURN && batch->count;
}

/* Why an Arm processor took an exception. */
enum td_cause {
    TD_CAUSE_NONE,
    TD_CAUSE_OTHER,
    TD_CAUSE_RESET,
    TD_CAUSE_DEBUG_HALT,
    TD_CAUSE_CALL, /* svc, hvc or smc */
    TD_CAUSE_TRAP,
    TD_CAUSE_SYSTEM_ERROR,
    TD_CAUSE_INSTRUCTION_DEBUG,
    TD_CAUSE_DATA_DEBUG,
    TD_CAUSE_ALIGNMENT,
    TD_CAUSE_INSTRUCTION_FAULT,
    TD_CAUSE_DATA_FAULT,
    TD_CAUSE_IRQ,
    TD_CAUSE_FIQ,
    TD_CAUSE_UNDEFINED,
    TD_CAUSE_M = 0x100, /* plus the M profile's exception number: 3 is HardFault, 16 is IRQ 0 */
};

/*
 * On the M profile, an exception that is chained to the one before has no return address of its
 * own. The return goes to an EXC_RETURN value, and the exception comes from there.
 */
#define TD_TAIL_CHAIN 0xfffffffe

static inline bool td_is_tail_chain(u64 address)
{
    return address >> 8 == TD_TAIL_CHAIN >> 8;
}

/* perf's name for an edge's kind, "tr end  call" for instance. */
const char *td_edge_name(const struct td_edge *edge);
const char *td_gap_reason_name(enum tracedec_gap_reason reason);
/* "data fault", "HardFault" or "IRQ 5", for instance. TD_CAUSE_NONE is plain "exception". */
void td_put_cause(struct td_buffer *out, u16 cause);

#endif
