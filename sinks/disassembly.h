/* Steps through the instructions of a run, and lays them out as text. */
#ifndef TD_DISASSEMBLY_H
#define TD_DISASSEMBLY_H

#include "arch/arch.h"
#include "sinks/common/layout.h"

/* Any number of threads may use one. */
struct td_disassembler;

/*
 * Makes a disassembler for the capture's code. `*disassembler` is NULL, or one from an earlier
 * input. If a library is missing, the error names it.
 */
td_error *td_disassembler_open(struct td_disassembler **disassembler,
                               const struct td_capture *capture);
void td_disassembler_destroy(struct td_disassembler *disassembler);

/* Fills in the size and the bytes. */
void td_instruction_read(struct td_instruction *insn);
/* Moves on from an instruction that has been read to the one after it. */
void td_instruction_advance(struct td_instruction *insn);

/* The fields insnlen, insn and disasm. Only the last needs a disassembler. */
void td_layout_instruction(const struct td_layout *layout, struct td_disassembler *disassembler,
                           const struct td_instruction *insn, struct td_buffer *out);

#endif
