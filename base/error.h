/* Error objects. */
#ifndef TD_ERROR_H
#define TD_ERROR_H

#include "base/common.h"

typedef struct tracedec_error td_error;

/* Never returns NULL. The message may hold names from a capture; they are escaped here. */
__attribute__((returns_nonnull)) td_error *td_fail(enum tracedec_code code, const char *format, ...)
    TD_PRINTF(2, 3);

/* Needs no memory itself. */
__attribute__((returns_nonnull)) td_error *td_no_memory(void);

#endif
