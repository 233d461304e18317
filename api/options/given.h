/* Reads the options whose order matters: images, and what limits those that follow. */
#ifndef TD_GIVEN_H
#define TD_GIVEN_H

#include "stream/options.h"

/* `option` is one that gives code, limits such code, or describes a raw dump. */
td_error *td_parse_given(const char *option, const char *value, struct td_arena *arena,
                         struct td_given *given);

#endif
