/* Trial decoding, by which a source finds out what wrote a bare buffer. */
#ifndef TD_TRIAL_H
#define TD_TRIAL_H

#include "image/capture.h"

td_trial_fn td_trial;

#endif
