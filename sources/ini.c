#include "sources/ini.h"

#include <ctype.h>
#include <strings.h>

#include "base/file.h"
#include "base/number.h"
#include "stream/limits.h"

static char *trim(char *start, char *end)
{
    while (start < end && isspace((u8)*start))
        start++;
    while (start < end && isspace((u8)end[-1]))
        end--;
    *end = 0;
    return start;
}

/* A value may be in quotes. A comment after it begins with a space and ';' or '#'. */
static char *read_value(char *at)
{
    at += strspn(at, " \t");
    char *quote = *at == '"' || *at == '\'' ? strchr(at + 1, *at) : NULL;
    if (quote)
        return trim(at + 1, quote);
    char *end = at;
    while (*end && !((*end == ';' || *end == '#') && isspace((u8)end[-1])))
        end++;
    return trim(at, end);
}

td_error *td_ini_read(struct td_ini *ini, const char *path, u64 *total)
{
    if (!(ini->path = strdup(path)))
        return td_no_memory();
    struct td_file *file;
    td_error *error = td_file_open(path, &file);
    if (!error && (*total += file->size) > TD_MAX_INI_SIZE)
        error = td_fail(TRACEDEC_ERROR_INPUT,
                        "%s: a snapshot's .ini files may have %d MiB in all; check that it is one",
                        path, TD_MAX_INI_SIZE >> 20);
    if (!error)
        error = td_file_read_text(file, TD_MAX_INI_SIZE, &ini->text);
    td_file_close(file);
    struct td_ini_entry entry = {.section = ""};
    for (char *rest = ini->text.data, *line; !error && (line = strsep(&rest, "\n"));) {
        entry.line++;
        line += strspn(line, " \t\f\032");
        char *mark = strchr(line, *line == '[' ? ']' : '=');
        if (!*line || *line == ';' || *line == '#')
            continue;
        if (!mark)
            return td_fail(
                TRACEDEC_ERROR_INPUT,
                "%s:%u: \"%.60s\" is neither [SECTION] nor KEY=VALUE; begin a comment with ;", path,
                entry.line, line);
        if (*line == '[') {
            entry.section = trim(line + 1, mark);
            continue;
        }
        if (ini->entries.count == TD_MAX_INI_KEYS)
            return td_fail(TRACEDEC_ERROR_INPUT,
                           "%s:%u: a file may have %d keys; remove the registers of other units",
                           path, entry.line, TD_MAX_INI_KEYS);
        entry.value = read_value(mark + 1);
        entry.key = trim(line, mark);
        if (!td_push(&ini->entries, entry))
            error = td_no_memory();
    }
    return error;
}

void td_ini_deinit(struct td_ini *ini)
{
    free(ini->path);
    free(ini->entries.items);
    td_buffer_deinit(&ini->text);
    *ini = (struct td_ini){0};
}

bool td_ini_in(const struct td_ini_entry *entry, const char *section)
{
    return strcasecmp(entry->section, section) == 0;
}

const char *td_ini_get(const struct td_ini *ini, const char *section, const char *key)
{
    const char *value = NULL;
    td_each (entry, &ini->entries)
        if (td_ini_in(entry, section) && strcasecmp(entry->key, key) == 0)
            value = entry->value;
    return value;
}

td_error *td_ini_refuse(const struct td_ini *ini, const struct td_ini_entry *entry,
                        const char *wanted)
{
    return td_fail(TRACEDEC_ERROR_INPUT, "%s:%u: %s=%s: %s", ini->path, entry->line, entry->key,
                   entry->value, wanted);
}

td_error *td_ini_number(const struct td_ini *ini, const struct td_ini_entry *entry, u64 *value)
{
    if (td_parse_number(entry->value, strlen(entry->value), value))
        return NULL;
    return td_ini_refuse(ini, entry, "give a number, in decimal or with 0x before it");
}
