/* Unpacks a fuzzer's input into a scratch folder, and keeps the library inside that. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/fuzz/fuzz.h"

static char scratch[PATH_MAX];
static int home = -1;
static bool confined;

static bool leaves_folder(const char *path)
{
    return *path == '/' || strstr(path, "..");
}

/* These replace the C library's, for libdw too. An input can name any path. */
int confined_open(const char *path, int flags, ...) __asm__("open");
int confined_open64(const char *path, int flags, ...) __asm__("open64")
    __attribute__((alias("open")));

int confined_open(const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized) */
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (!confined || !leaves_folder(path))
        return openat(AT_FDCWD, path, flags, mode);
    errno = ENOENT;
    return -1;
}

void bundle_parse(struct bundle *bundle, const uint8_t *bytes, size_t size)
{
    const size_t mark = strlen(PART_MARK);
    const uint8_t *at = size ? memmem(bytes, size, PART_MARK, mark) : NULL;
    bundle->count = 0;
    while (at && bundle->count < MAX_PARTS) {
        const uint8_t *end = bytes + size;
        const uint8_t *name = at + mark;
        const uint8_t *name_end = memchr(name, '\n', (size_t)(end - name));
        if (!name_end)
            break;
        const uint8_t *body = name_end + 1;
        at = memmem(body, (size_t)(end - body), PART_MARK, mark);
        struct part *part = &bundle->parts[bundle->count];
        *part = (struct part){.bytes = body, .size = (size_t)((at ?: end) - body)};
        memcpy(part->name, name, td_min((size_t)(name_end - name), MAX_NAME - 1));
        bundle->count += !leaves_folder(part->name);
    }
}

const struct part *bundle_find(const struct bundle *bundle, const char *name)
{
    for (size_t i = 0; i < bundle->count; i++)
        if (strcmp(bundle->parts[i].name, name) == 0)
            return &bundle->parts[i];
    return NULL;
}

static void remove_scratch(void)
{
    rmdir(scratch);
}

static void make_scratch(void)
{
    const char *parent = getenv("TMPDIR") ?: access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    snprintf(scratch, sizeof(scratch), "%s/tracedec-fuzz-XXXXXX", parent);
    if ((home = open(".", O_PATH | O_CLOEXEC)) < 0 || !mkdtemp(scratch))
        fail("%s: %s", scratch, strerror(errno));
    atexit(remove_scratch);
}

static bool is_file(const struct part *part)
{
    return strcmp(part->name, "output") != 0 && strcmp(part->name, "options") != 0;
}

void bundle_unpack(const struct bundle *bundle)
{
    if (home < 0)
        make_scratch();
    if (chdir(scratch) != 0)
        fail("%s: %s", scratch, strerror(errno));
    confined = true;
    for (size_t i = 0; i < bundle->count; i++) {
        struct part part = bundle->parts[i];
        for (char *slash = part.name; (slash = strchr(slash, '/')); *slash++ = '/') {
            *slash = '\0';
            mkdir(part.name, 0700);
        }
        int fd = is_file(&part) ? open(part.name, O_WRONLY | O_CREAT | O_EXCL, 0600) : -1;
        if (fd >= 0 && (td_write_all(fd, part.bytes, part.size) || close(fd) != 0))
            fail("%s: cannot write %s", scratch, part.name);
    }
}

void bundle_remove(const struct bundle *bundle)
{
    for (size_t i = 0; i < bundle->count; i++) {
        struct part part = bundle->parts[i];
        if (is_file(&part))
            unlink(part.name);
        for (char *slash; (slash = strrchr(part.name, '/'));) {
            *slash = '\0';
            rmdir(part.name);
        }
    }
    confined = false;
    if (fchdir(home) != 0)
        fail("cannot leave %s: %s", scratch, strerror(errno));
}
