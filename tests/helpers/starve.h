/* What tests/helpers/starve.c offers the other parts of a test program. */
#ifndef TD_STARVE_H
#define TD_STARVE_H

/* While this is above 0, the thread's allocations neither count nor fail. */
extern _Thread_local int starve_exempt;

#endif
