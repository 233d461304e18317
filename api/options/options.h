/* Reads options by name into a struct td_options. */
#ifndef TD_PIPELINE_OPTIONS_H
#define TD_PIPELINE_OPTIONS_H

#include "base/error.h"
#include "stream/options.h"

td_error *td_options_set(struct td_options *options, const char *name, const char *value);
/* Whether an option has been set. */
bool td_options_has(const struct td_options *options, const char *name);
/* Whether the output is that of the option with this name. With none, it is "branches". */
bool td_output_is(const struct td_options *options, const char *name);
void td_options_deinit(struct td_options *options);

#endif
