/* Lines for branches that the letters b, c and r choose, indented by the depth of the stack. */
#ifndef TD_CALL_LINES_H
#define TD_CALL_LINES_H

#include "sinks/disassembly.h"

struct td_call_lines {
    struct td_layout layout;
    u32 letters;        /* enum td_letter */
    unsigned dso_width; /* to which the file before the indent is filled */
    size_t column;      /* the width of the `callindent` field on the line before */
};

/* The fields of a branch from its source on. */
void td_layout_branch(const struct td_layout *layout, struct td_disassembler *disassembler,
                      const struct td_edge *edge, struct td_buffer *text);

/* Makes an edge's text, which stays empty if the letters do not choose it. */
void td_call_lines_describe(const struct td_call_lines *lines, struct td_disassembler *disassembler,
                            const struct td_edge *edge, struct td_buffer *text);
/* `start` is from td_layout_start(), and `frames` is how many the stack has after the branch. */
void td_call_lines_put(struct td_call_lines *lines, const struct td_buffer *start,
                       const struct td_edge *edge, size_t frames, struct td_buffer *out);

#endif
