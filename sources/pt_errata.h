/* Which of Intel's processors have which errata of Processor Trace. */
#ifndef TD_PT_ERRATA_H
#define TD_PT_ERRATA_H

#include "stream/trace.h"

/* The enum td_pt_erratum bits of a CPU. A family of 0 is an unknown CPU. */
u8 td_pt_errata_of(unsigned family, unsigned model);

#endif
