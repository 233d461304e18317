/* Reads an address filter as perf record --filter writes it, but with numbers for all addresses. */
#ifndef TD_ADDRESS_FILTER_H
#define TD_ADDRESS_FILTER_H

#include "base/arena.h"
#include "stream/trace.h"

/* The ranges and their names go into the arena. The error does not say whose text it was. */
td_error *td_address_filter_parse(const char *text, struct td_arena *arena,
                                  struct td_address_filter *filter);

#endif
