/* Builds the paths at which files are looked for. */
#ifndef TD_PATHS_H
#define TD_PATHS_H

#include <limits.h>

#include "image/image.h"

struct td_file_path {
    char text[PATH_MAX];
};

/* A path under `root`, which may be NULL, and which no ".." leads out of. Empty if too long. */
struct td_file_path td_file_path(const char *root, const char *format, ...) TD_PRINTF(2, 3);
/* Applies the last --source-map whose OLD is a whole leading part of the path. */
void td_put_mapped_path(struct td_buffer *out, const td_strings *maps, const char *path);
bool td_file_exists(const struct td_file_path *path);

#endif
