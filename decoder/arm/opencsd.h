/* What the reference engine and the list of ETMv3's and PTM's packets share. */
#ifndef TD_OPENCSD_H
#define TD_OPENCSD_H

#include <opencsd/c_api/opencsd_c_api.h>

#include "base/trace.h"

/*
 * Makes a tree with one decoder for the unit, or NULL. `flags` says which of its layers to create.
 * `monitor`, which may be NULL, is shown each packet.
 */
ocsd_err_t td_opencsd_create(const struct td_unit *unit, int flags, FnDefPktDataMon monitor,
                             void *arg, dcd_tree_handle_t *tree);
/* OpenCSD aborts if an allocation fails, so ask this before it is given much work. */
bool td_opencsd_has_memory(void);
void td_opencsd_destroy(dcd_tree_handle_t tree);

/* The offset of the first A-sync packet of ETMv3 or PTM, or `size`. */
size_t td_etm3_find_sync(const u8 *bytes, size_t size);

#endif
