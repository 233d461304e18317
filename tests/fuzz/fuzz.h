/*
 * What the fuzz targets share. An input is a bundle of parts, each of which is a line break, "@@ ",
 * a name, a line break and any bytes. "output" and "options" hold a NAME or NAME=VALUE a line, and
 * the other parts are files. The capture is the file or folder "in".
 */
#ifndef FUZZ_H
#define FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <tracedec.h>

#define PART_MARK "\n@@ "

enum {
    MAX_PARTS = 16,
    MAX_NAME = 96,
};

struct part {
    char name[MAX_NAME];
    const uint8_t *bytes;
    size_t size;
};

struct bundle {
    struct part parts[MAX_PARTS];
    size_t count;
};

struct target {
    const char *name;
    void (*run)(const struct bundle *bundle);
    const char *parts;          /* an fnmatch() pattern: the parts that the mutator prefers */
    const char *const *outputs; /* what it may put in "output"; ends with NULL */
};

/* bundle.c */

/* The parts point into `bytes`. Those with a name that would leave the folder are left out. */
void bundle_parse(struct bundle *bundle, const uint8_t *bytes, size_t size);
const struct part *bundle_find(const struct bundle *bundle, const char *name);
/* Writes the files to a new current folder, and keeps open() inside it until bundle_remove(). */
void bundle_unpack(const struct bundle *bundle);
void bundle_remove(const struct bundle *bundle);

/* session.c */

/* Reports a finding, and aborts. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Has the bundle's options, but not its output. NULL if one of them was refused. */
struct tracedec_session *open_session(const struct bundle *bundle);
bool set_option(struct tracedec_session *session, const char *name, const char *value);
/* Checks and destroys an error. Returns whether there was none. */
bool succeeded(struct tracedec_error *error);
void write_output(const struct bundle *bundle);

/* engines.c */

void compare_engines(const struct bundle *bundle);

/* targets.c */

/* Exits with a list of the targets if there is none of that name. */
const struct target *find_target(const char *name);
void run_target(const struct target *target, const uint8_t *bytes, size_t size);

#endif
