/* Reads the lists that filters take, as perf script does. `option` is for the messages. */
#ifndef TD_LISTS_H
#define TD_LISTS_H

#include "api/options/options.h"

/* "0,2-3" */
td_error *td_parse_numbers(const char *option, const char *list, td_ranges *ranges);
/* "a,b", where an entry "file://PATH" stands for the lines of that file. */
td_error *td_parse_names(const char *option, const char *list, struct td_options *options,
                         td_strings *names);
/* "1.5,2.5 4," in seconds, or "10%/2,30%-40%" in shares of the capture. */
td_error *td_parse_times(const char *list, struct td_filters *filters);

#endif
