/* A CoreSight trace unit's registers, by name. */
#ifndef TD_REGISTERS_H
#define TD_REGISTERS_H

#include "base/trace.h"

/* Whether decoding depends on the register that the first `size` characters name. */
bool td_register_matters(const char *name, size_t size);
/* Sets one that does. */
void td_register_set(struct td_unit *unit, const char *name, size_t size, u32 value);

/* The profile of a core with a name like "Cortex-M4" or "ARMv7-R". */
enum td_profile td_profile_of(const char *core);

#endif
