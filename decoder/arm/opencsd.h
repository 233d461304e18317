/* What the reference engine and the list of ETMv3's and PTM's packets share. */
#ifndef TD_OPENCSD_H
#define TD_OPENCSD_H

#include <opencsd/c_api/opencsd_c_api.h>

#include "base/trace.h"

/*
 * A tree with one decoder for the unit, or NULL. `flags` says which of its layers to create.
 * `monitor`, which may be NULL, is shown each packet.
 */
dcd_tree_handle_t td_opencsd_create(const struct td_unit *unit, int flags, FnDefPktDataMon monitor,
                                    void *arg);
void td_opencsd_destroy(dcd_tree_handle_t tree);

/* The offset of the first A-sync packet of ETMv3 or PTM, or `size`. */
size_t td_older_find_sync(const u8 *bytes, size_t size);

#endif
