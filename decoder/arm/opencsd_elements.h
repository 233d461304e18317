/* What the parts of the OpenCSD engine share. Include it only where HAVE_OPENCSD is defined. */
#ifndef TD_OPENCSD_ELEMENTS_H
#define TD_OPENCSD_ELEMENTS_H

#include <opencsd/c_api/opencsd_c_api.h>

#include "decoder/arm/arm_flow.h"

enum {
    TD_OPENCSD_SLICE = 64, /* bytes of ETMv3 or PTM that are given at a time */
};

struct td_opencsd {
    struct td_flow_state state;
    struct td_flow *flow; /* during a call */
    dcd_tree_handle_t tree;
    bool in_step, started;
    bool misled;       /* its address came from code that is wrong or missing */
    bool owes_address; /* the next address packet is an exception's, or a Q element's */
    bool in_order;     /* the parser, not OpenCSD, gives time and context, which it would delay */
    bool has_spoken;   /* since it was reset, after which it first says that it has no sync */
    bool has_code;     /* in its cache, and read for the thread `code_tid` */
    i32 code_tid;
    u32 ranges;                 /* that the latest packet gave */
    u32 packets_end, bytes_end; /* ETMv3 and PTM: the low half of two positions */
    u64 interrupted_at; /* under speculation: the return address of an exception just before */
    u64 latest_atoms;   /* bit N: the Nth latest P0 element is an atom */
    u64 unanswered;     /* packets since it last followed the code */
    struct td_etm4_history history;
    struct td_etm4_context context;
    u64 block_address; /* of a block that ranges have begun and not finished, or 0 */
    u64 addresses[2];  /* [1]: the one before an exception; [0]: ETMv3's latest */
    unsigned mode;
};

/* opencsd_elements.c */

ocsd_err_t td_opencsd_lend_code(struct td_opencsd *self);
/* OpenCSD caches code by its address alone. Call this where other code may have come there. */
void td_opencsd_forget_code(struct td_opencsd *self);
unsigned td_opencsd_mode_of(const struct td_opencsd *self, ocsd_isa isa);
u64 td_opencsd_current_address(const struct td_opencsd *self);
ocsd_datapath_resp_t td_opencsd_on_element(const void *arg, ocsd_trc_index_t index, uint8_t id,
                                           const ocsd_generic_trace_elem *element);
/* For ETMv3 and PTM. */
void td_opencsd_on_packet(const void *arg, ocsd_datapath_op_t op, ocsd_trc_index_t index,
                          const void *parsed, uint32_t size, const uint8_t *bytes);

#endif
