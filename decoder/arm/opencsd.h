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
void td_opencsd_destroy(dcd_tree_handle_t tree);

enum td_opencsd_answer {
    TD_OPENCSD_TAKEN,
    TD_OPENCSD_REFUSED,
    TD_OPENCSD_NO_MEMORY,
};

/* `*size` becomes the number of bytes that it took. Only OCSD_OP_DATA has bytes and a size. */
enum td_opencsd_answer td_opencsd_process(dcd_tree_handle_t tree, ocsd_datapath_op_t op, u64 index,
                                          const u8 *bytes, u32 *size);

/* The offset of the first A-sync packet of ETMv3 or PTM, or `size`. */
size_t td_etm3_find_sync(const u8 *bytes, size_t size);

#endif
