/* What comes out of a trace port: CoreSight frames, with sync words between and inside them. */
#ifndef TD_PORT_H
#define TD_PORT_H

#include "machine/capture.h"

/*
 * Leaves only the frames, in step with the first sync word, and returns their size. Where a sync
 * word breaks a frame, a barrier frame stands in its place.
 */
size_t td_port_frames(u8 *bytes, size_t size, size_t *skipped);
/* A DSTREAM probe ends each 512 bytes with 8 of its own. Removes those and returns the size. */
size_t td_port_strip_dstream(u8 *bytes, size_t size);

#endif
