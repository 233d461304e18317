/* Reads the options whose order matters: images, and what limits those that follow. */
#ifndef TD_given_H
#define TD_given_H

#include "api/options/options.h"

/* `option` is one that gives code, limits such code, or describes a raw dump. */
td_error *td_parse_given(const char *option, const char *value, struct td_options *options);

#endif
