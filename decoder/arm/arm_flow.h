/* What both CoreSight engines know of Arm processors: contexts, exceptions, impossible atoms. */
#ifndef TD_ARM_FLOW_H
#define TD_ARM_FLOW_H

#include "decoder/arm/etm3_packet.h"
#include "decoder/arm/etm4_packet.h"
#include "decoder/flow.h"

/* How the unit's processor runs code of an instruction set: an enum td_mode. */
static inline unsigned td_arm_mode(const struct td_unit *unit, enum td_isa isa)
{
    bool has_barriers =
        unit->protocol == TD_PROTOCOL_PTM && (unit->arm.etmccer & TD_ETMCCER_BARRIERS_HAVE_ATOMS);
    return isa | (unit->arm.idr2 >> 31 ? TD_MODE_WAITS_HAVE_ATOMS : 0) |
           (has_barriers ? TD_MODE_BARRIERS_HAVE_ATOMS : 0);
}

/* Atoms follow a debug halt, with no sync packet between. */
extern const struct td_trouble td_arm_stale_trace;

#define TD_ARM_NOT_TAKEN "an unconditional branch was not taken"
#define TD_ARM_Q_ELEMENT "a Q element, which does not give the path"

void td_arm_set_context(struct td_flow *flow, const struct td_arm_context *context);

/* The enum tracedec_cause of an exception packet's type. */
u16 td_arm_cause(const struct td_unit *unit, unsigned type);
/* An exception returns to `address`. Whatever ran before it has been given to the flow. */
void td_arm_exception(struct td_flow *flow, u16 cause, u64 address, unsigned mode);
/* The same where the trace gives no return address. */
void td_arm_exception_without_address(struct td_flow *flow, u16 cause);
/*
 * An indirect branch has no target. With `may_be_lost`, a return stack may have lost it in a gap.
 */
void td_arm_lack_target(struct td_flow *flow, bool may_be_lost);
/* A transaction failed, somewhere from `address` on. */
void td_arm_transaction_failed(struct td_flow *flow, u64 address, unsigned mode);

/* Whether the block's last instruction can have an N atom. */
bool td_arm_may_fall_through(const struct td_block *block);
/* It had one all the same: completes the instructions before it, and reports the mismatch. */
void td_arm_not_taken(struct td_flow *flow, const struct td_block *block);

#endif
