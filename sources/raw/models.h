/* The presets of --cpu-model. docs/raw-dumps.md says where each value comes from. */
#ifndef TD_MODELS_H
#define TD_MODELS_H

#include "stream/trace.h"

/* Fills in the protocol and what identifies the processor. False if there is no such model. */
bool td_model_apply(const char *name, struct td_unit *unit);
/* The registers of a typical unit of the protocol and profile that `unit` has. */
void td_model_assume(struct td_unit *unit);
void td_put_models(struct td_buffer *text);

#endif
