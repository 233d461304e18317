/* Capstone, loaded at run time: linking it would slow every start. For disassembly.c. */
#ifndef TD_CAPSTONE_H
#define TD_CAPSTONE_H

#include "arch/insn.h"

struct td_capstone;

td_error *td_capstone_load(void **capstone);
void td_capstone_destroy(void *capstone);

/* Appends an Arm instruction's text, or returns false if it is unknown. Any thread may call it. */
bool td_capstone_put(struct td_capstone *capstone, const struct td_instruction *insn,
                     struct td_buffer *out);

#endif
