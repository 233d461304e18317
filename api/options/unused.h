/* Says what an input made no use of: options for another kind of input, files, and samples. */
#ifndef TD_UNUSED_H
#define TD_UNUSED_H

#include "api/options/options.h"

/* What the inputs so far have needed. */
struct td_file_uses {
    bool *were_needed; /* for each --elf and --bin */
    size_t inputs_left;
};

/* Once the input is open. */
td_error *td_note_unused_options(const struct td_options *options, struct td_capture *capture);
/* After it was decoded: each --elf or --bin that was of no use, and DWARF that was missing. */
td_error *td_note_unused_files(const struct td_options *options, struct td_capture *capture,
                               struct td_file_uses *uses);

#endif
