/* Trial decoding, by which a source finds out what wrote a bare buffer. */
#ifndef TD_TRIAL_H
#define TD_TRIAL_H

#include "machine/capture.h"

extern const struct td_trials td_trials;

/* trial_packets.c: two of its members. */
struct td_fit td_trial_packets(const struct td_unit *unit, const u8 *bytes, size_t size);
size_t td_trial_flaws(const struct td_unit *unit, const u8 *bytes, size_t size);

#endif
