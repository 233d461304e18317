/* What the user asked for. api/options/options.c fills this in; every layer reads it. */
#ifndef TD_OPTIONS_H
#define TD_OPTIONS_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/protected.h"
#include "base/vector.h"
#include "stream/trace.h"

/* The fields of -F. */
enum td_field {
    TD_FIELD_COMM = 1 << 0,
    TD_FIELD_PID = 1 << 1,
    TD_FIELD_TID = 1 << 2,
    TD_FIELD_CPU = 1 << 3,
    TD_FIELD_TIME = 1 << 4,
    TD_FIELD_PERIOD = 1 << 5,
    TD_FIELD_EVENT = 1 << 6,
    TD_FIELD_FLAGS = 1 << 7,
    TD_FIELD_IP = 1 << 8,
    TD_FIELD_SYM = 1 << 9,
    TD_FIELD_SYMOFF = 1 << 10,
    TD_FIELD_DSO = 1 << 11,
    TD_FIELD_ADDR = 1 << 12,
    TD_FIELD_INSN = 1 << 13,
    TD_FIELD_INSNLEN = 1 << 14,
    TD_FIELD_DISASM = 1 << 15,
    TD_FIELD_SRCLINE = 1 << 16,
    TD_FIELD_CALLINDENT = 1 << 17,
    TD_FIELD_BRSTACK = 1 << 18,
    TD_FIELD_BRSTACKSYM = 1 << 19,
    TD_FIELD_SYNTH = 1 << 20,
};

/* -F gives a whole list, or changes to the output's own. */
struct td_fields {
    bool replace;
    u32 added;
    u32 removed;
};

const char *td_field_name(enum td_field field);
td_error *td_fields_parse(struct td_fields *fields, const char *list);

static inline u32 td_fields_apply(const struct td_fields *fields, u32 usual)
{
    return ((fields->replace ? 0 : usual) | fields->added) & ~fields->removed;
}

/* The letters of --itrace that choose what is printed. */
enum td_letter {
    TD_LETTER_INSTRUCTIONS = 1 << 0,
    TD_LETTER_BRANCHES = 1 << 1,
    TD_LETTER_CALLS = 1 << 2,
    TD_LETTER_RETURNS = 1 << 3,
    TD_LETTER_ERRORS = 1 << 4,
    TD_LETTER_TRANSACTIONS = 1 << 5,
    TD_LETTER_PTWRITES = 1 << 6,
    TD_LETTER_POWER = 1 << 7,
    TD_EVENT_LETTERS = TD_LETTER_TRANSACTIONS | TD_LETTER_PTWRITES | TD_LETTER_POWER,
};

enum td_period_unit {
    TD_PERIOD_INSTRUCTIONS,
    TD_PERIOD_TICKS,
    TD_PERIOD_NANOSECONDS,
};

struct td_itrace {
    u32 letters; /* enum td_letter */
    enum td_period_unit unit;
    u64 period; /* 0: every instruction */
    u64 skip;
    u32 chain; /* the sizes of g and l, or 0 */
    u32 last_branches;
    bool timeless;
    bool implied; /* the user did not spell out the letters */
};

td_error *td_itrace_parse(struct td_itrace *itrace, const char *letters);

enum td_engine_choice {
    TD_ENGINE_BEST,
    TD_ENGINE_FAST,
    TD_ENGINE_REFERENCE,
};

enum td_stack_origin {
    TD_STACKS_FROM_EITHER,
    TD_STACKS_FROM_TRACE,
    TD_STACKS_FROM_SAMPLES,
};

enum td_weight {
    TD_WEIGHT_USUAL, /* instructions for trace, and else samples */
    TD_WEIGHT_INSTRUCTIONS,
    TD_WEIGHT_TIME,
    TD_WEIGHT_SAMPLES,
    TD_WEIGHT_PERIOD,
};

/* Golden traces store the values of these two. */
enum td_match {
    TD_MATCH_USUAL,
    TD_MATCH_BRANCHES,
    TD_MATCH_CALLS,
    TD_MATCH_COVERAGE,
};

enum td_also {
    TD_ALSO_ADDRESSES = 1,
    TD_ALSO_PIDS = 2,
    TD_ALSO_TIME = 4,
    TD_ALSO_INTERRUPTS = 8,
    TD_ALSO_ALL = 15,
};

/* How --match-also spells a bit of enum td_also. NULL past the last. */
static inline const char *td_also_name(unsigned bit)
{
    static const char *const names[] = {"addresses", "pids", "time", "interrupts"};
    return bit < td_count_of(names) ? names[bit] : NULL;
}

typedef TD_VECTOR(const char *) td_strings;

/* Numbers or times, with both ends included. */
struct td_range {
    u64 first;
    u64 last;
};

typedef TD_VECTOR(struct td_range) td_ranges;

/* Parts of --time that are given as shares of the capture count in these. */
#define TD_WHOLE_SHARE 1000000000

/* An empty list lets everything pass. */
struct td_filters {
    td_ranges cpus, pids, tids, times, time_shares;
    td_strings comms, dsos, symbols, within, outside, events;
    bool kernel_only; /* these two are for edges */
    u64 cut_off;      /* 0: none */
};

/* The code that an image is for. Bit N of a mask stands for exception level or security state N. */
struct td_scope {
    i32 core; /* -1: any, like the trace ID */
    i32 trace_id;
    u8 levels;
    u8 securities;
};

#define TD_EVERYWHERE ((struct td_scope){-1, -1, 15, 15})

/* --elf or --bin. */
struct td_given_image {
    const char *path;
    bool is_elf;
    bool has_address;
    u64 address;
    u64 offset;
    u64 size; /* UINT64_MAX: all the rest */
    struct td_scope scope;
};

/* What --protocol, --cpu-model or --reg says of a raw dump's trace units. */
struct td_setting {
    enum {
        TD_SETS_PROTOCOL,
        TD_SETS_MODEL,
        TD_SETS_REGISTER
    } kind;
    i32 trace_id;     /* -1: any */
    const char *name; /* of the model or the register */
    u32 value;        /* of the register, or an enum td_protocol */
};

enum td_framing {
    TD_FRAMING_UNKNOWN,
    TD_FRAMING_NONE,
    TD_FRAMING_FRAMES,
    TD_FRAMING_TPIU,
    TD_FRAMING_DSTREAM,
};

struct td_given {
    TD_VECTOR(struct td_setting) settings;
    enum td_framing framing;
    u64 slice_offset;
    u64 slice_size; /* 0: all the rest */
    u64 wrap;
    bool has_wrap;
    struct td_address_filter address_filter;
    TD_VECTOR(struct td_given_image) images;
    TD_VECTOR(u8) trace_ids; /* those of --trace-id; the last is in force */
    u8 excluded_levels;      /* for the images that follow */
    u8 excluded_securities;
};

struct td_custom_source {
    struct tracedec_source table;
    void *arg;
};

struct td_options {
    struct td_arena strings;
    td_strings names; /* of the options that have been set */
    td_strings inputs;
    td_strings list_files;          /* those that filters were read from */
    struct td_protected *protected; /* or NULL */
    TD_VECTOR(struct td_custom_source) sources;
    const char *record;  /* the event of a live recording, or NULL */
    unsigned mmap_pages; /* 0: the usual */

    const char *symfs;
    const char *vmlinux;
    const char *kallsyms;
    const char *buildid_dir;
    td_strings source_maps; /* each is OLD=NEW */
    bool debuginfod;
    bool no_demangle;

    struct td_given given;

    const char *output;       /* the name of a sink */
    const char *output_value; /* what its option was given, if it takes anything */
    struct td_fields fields;
    struct td_itrace itrace;
    unsigned max_stack; /* 0: no limit, like the next two */
    unsigned max_kernel_stack;
    unsigned max_user_stack;
    bool has_pac_mask;
    u64 pac_mask;
    tracedec_unwind_fn *unwinder; /* or NULL */
    void *unwinder_arg;
    enum td_stack_origin stacks_from;
    unsigned stack_period; /* in instructions; 0: the usual */
    bool inlines;
    bool ns;
    bool json;
    enum td_weight weight;
    u64 min_duration; /* in nanoseconds */

    enum td_match match;
    unsigned match_also; /* enum td_also */
    bool as_version_1;   /* the capture is compared with such a golden trace: see
                            td_names_may_differ() */

    struct td_filters filters;

    u32 shard, shards; /* from 1 to `shards`, which is 0 for the whole */
    unsigned jobs;     /* 0: one for each processor */
    enum td_engine_choice engine;
    bool strict;
};

#endif
