#include "base/protected.h"

#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

struct td_protected {
    dev_t device;
    ino_t inode;
    atomic_bool was_read;
    char path[];
};

td_error *td_protected_create(const char *path, struct td_protected **file)
{
    struct stat status;
    *file = NULL;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    size_t size = strlen(path) + 1;
    if (!(*file = calloc(1, sizeof(**file) + size)))
        return td_no_memory();
    (*file)->device = status.st_dev;
    (*file)->inode = status.st_ino;
    memcpy((*file)->path, path, size);
    return NULL;
}

void td_protected_notice(struct td_protected *file, const char *path)
{
    struct stat status;
    if (file && path &&
        (strcmp(path, "-") ? stat(path, &status) : fstat(STDIN_FILENO, &status)) == 0 &&
        status.st_dev == file->device && status.st_ino == file->inode)
        file->was_read = true;
}

td_error *td_protected_check(const struct td_protected *file)
{
    if (!file || !file->was_read)
        return NULL;
    return td_fail(TRACEDEC_ERROR_USAGE,
                   "%s: the output would overwrite this input; write it to another file",
                   file->path);
}
