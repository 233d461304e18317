/* A record of the Branch Trace Store: from, to, flags (Intel SDM, volume 3B, 18.4.9). */
#ifndef TD_BTS_H
#define TD_BTS_H

#include "base/common.h"

enum {
    TD_BTS_WORD = 8,
    TD_BTS_RECORD_SIZE = 3 * TD_BTS_WORD,
};

static inline u64 td_bts_flags(const u8 *record)
{
    return td_load64(record + TD_BTS_RECORD_SIZE - TD_BTS_WORD);
}

/* Whether three words, of which the first is not padding, can be a record. */
static inline bool td_bts_is_record(const u8 *record)
{
    return td_load64(record + TD_BTS_WORD) && td_bts_flags(record) <= 0xfff;
}

#endif
