/* Instructions as text: x86 by Zydis in AT&T syntax, Arm by Capstone, which is loaded on demand. */
#ifndef TD_DISASSEMBLY_H
#define TD_DISASSEMBLY_H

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

/* A place in a run of code. Set the first three members, and zero the rest. */
struct td_instruction {
    const struct td_view *view;
    u64 address;
    u8 isa;      /* enum td_isa */
    u8 it_state; /* T32's ITSTATE, as far as the run shows it */
    u8 size;     /* 0 if it cannot be read */
    u8 bytes[16];
};

/* Fills in the size and the bytes. */
void td_instruction_read(struct td_instruction *insn);
/* Moves on from an instruction that has been read to the one after it. */
void td_instruction_advance(struct td_instruction *insn);

/* The fields insnlen, insn and disasm. Only the last needs a disassembler. */
void td_layout_instruction(const struct td_layout *layout, struct td_disassembler *disassembler,
                           const struct td_instruction *insn, struct td_buffer *out);

#endif
