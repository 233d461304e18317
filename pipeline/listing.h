/* Lists one capture's packets into a sink, buffer by buffer, in place of decoding it. */
#ifndef TD_LISTING_H
#define TD_LISTING_H

#include "pipeline/run.h"

td_error *td_list_packets(struct td_capture *capture, const struct td_run_setup *setup);

#endif
