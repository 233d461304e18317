/* Trial decoding, by which a source finds out what wrote a bare buffer. */
#ifndef TD_TRIAL_H
#define TD_TRIAL_H

#include "machine/capture.h"

extern const struct td_trials td_trials;

#endif
