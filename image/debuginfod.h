/* Downloads files by build ID. libdebuginfod is loaded on first use, as it slows every start. */
#ifndef TD_DEBUGINFOD_H
#define TD_DEBUGINFOD_H

#include "image/image.h"

/*
 * Returns the path of the downloaded program, or with `debug` of its debug file, which the caller
 * frees; or else NULL and a reason. Call it under the images' lock, and only with --debuginfod.
 */
char *td_debuginfod_fetch(struct td_images *images, const struct td_build_id *id, bool debug,
                          const char **reason);
void td_debuginfod_destroy(struct td_debuginfod *debuginfod);

#endif
