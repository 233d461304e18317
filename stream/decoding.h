/* How trace is to be decoded. */
#ifndef TD_DECODING_H
#define TD_DECODING_H

#include "base/error.h"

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

struct td_decode_options {
    u32 shard, shards; /* from 1 to `shards`, which is 0 for the whole */
    unsigned jobs;     /* 0: one for each processor */
    enum td_engine_choice engine;
    enum td_stack_origin stacks_from;
    bool strict;
};

#endif
