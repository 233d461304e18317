/*
 * The .ini files of a snapshot. Their keys can hold ':' and repeat, which the usual libraries
 * misread. Section names and keys are compared without regard to case.
 */
#ifndef TD_INI_H
#define TD_INI_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/vector.h"

struct td_ini_entry {
    const char *section; /* the same pointer for all entries under one heading */
    const char *key;
    const char *value;
    unsigned line;
};

/* A zeroed one is empty. */
struct td_ini {
    char *path;
    struct td_buffer text;
    TD_VECTOR(struct td_ini_entry) entries;
};

/* `*total` adds up the sizes of the files that belong together, which have one limit. */
td_error *td_ini_read(struct td_ini *ini, const char *path, u64 *total);
void td_ini_deinit(struct td_ini *ini);

bool td_ini_in(const struct td_ini_entry *entry, const char *section);
/* The last value of that key, or NULL. */
const char *td_ini_get(const struct td_ini *ini, const char *section, const char *key);
/* An error that names the file, the line and the value. */
td_error *td_ini_refuse(const struct td_ini *ini, const struct td_ini_entry *entry,
                        const char *wanted);
td_error *td_ini_number(const struct td_ini *ini, const struct td_ini_entry *entry, u64 *value);

#endif
