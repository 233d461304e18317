#include "image/paths.h"

#include <stdio.h>
#include <unistd.h>

/* Drops each ".." that would lead above the start of a path, as the kernel does at the root. */
static void keep_inside(char *path)
{
    size_t depth = 0;
    for (char *at = path + strspn(path, "/"); *at; at += strspn(at, "/")) {
        size_t length = strcspn(at, "/");
        bool is_dots = length <= 2 && strspn(at, ".") == length;
        if (is_dots && length == 2 && !depth) {
            memmove(at, at + 2, strlen(at + 2) + 1);
            continue;
        }
        depth += is_dots ? 1 - length : 1;
        at += length;
    }
}

struct td_file_path td_file_path(const char *root, const char *format, ...)
{
    struct td_file_path rest;
    struct td_file_path path;
    va_list args;
    va_start(args, format);
    int size = vsnprintf(rest.text, sizeof(rest.text), format, args);
    va_end(args);
    int length = root ? (int)strnlen(root, PATH_MAX) : 0;
    if (length && size >= 0)
        keep_inside(rest.text);
    const char *slash = length && *rest.text != '/' ? "/" : "";
    length -= length && root[length - 1] == '/';
    if (size < 0 || size >= PATH_MAX ||
        snprintf(path.text, PATH_MAX, "%.*s%s%s", length, root ? root : "", slash, rest.text) >=
            PATH_MAX)
        *path.text = '\0';
    return path;
}

void td_put_mapped_path(struct td_buffer *out, const td_strings *maps, const char *path)
{
    for (size_t i = maps->count; i--;) {
        const char *map = maps->items[i];
        const char *replacement = strchr(map, '=') + 1;
        size_t length = (size_t)(replacement - map) - 1;
        length -= map[length - 1] == '/';
        if (strncmp(path, map, length) != 0 || (path[length] && path[length] != '/'))
            continue;
        td_put(out, replacement);
        path += length;
        path += *path && (!out->size || out->data[out->size - 1] == '/');
        break;
    }
    td_put(out, path);
}

bool td_file_exists(const struct td_file_path *path)
{
    return access(path->text, F_OK) == 0;
}
