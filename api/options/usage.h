/* Whether options go together. None is ignored in silence. */
#ifndef TD_USAGE_H
#define TD_USAGE_H

#include "api/options/options.h"

/* Refuses the options that have no effect on the chosen output. */
td_error *td_usage_check(const struct td_options *options);

/* Tells the protected file of each file that an option names. */
void td_usage_notice_files(const struct td_options *options);

#endif
