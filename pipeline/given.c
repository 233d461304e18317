#include "pipeline/given.h"

#include <strings.h>
#include <unistd.h>

#include "base/number.h"

static td_error *refuse(const char *option, const char *value, const char *wanted)
{
    return td_fail(TRACEDEC_ERROR_USAGE, "--%s %s: %s", option, value, wanted);
}

/* Cuts a number off the end of a path, unless a file has all of that for its name. */
static bool cut_number(char *path, char separator, u64 *number)
{
    char *at = strrchr(path, separator);
    if (!at || access(path, F_OK) == 0 || !td_parse_number(at + 1, strlen(at + 1), number))
        return false;
    *at = 0;
    return true;
}

static td_error *add_image(const char *option, const char *value, struct td_arena *arena,
                           struct td_given *given)
{
    char *path = td_arena_copy(arena, value, strlen(value));
    if (!path)
        return td_no_memory();
    struct td_given_image image = {path, strcmp(option, "elf") == 0, .size = UINT64_MAX};
    image.scope = (struct td_scope){-1, given->trace_ids.count ? *td_last(&given->trace_ids) : -1,
                                    15 & ~given->excluded_levels, 15 & ~given->excluded_securities};
    image.has_address = cut_number(path, '@', &image.address);
    if (!image.has_address && (!image.is_elf || (strchr(path, '@') && access(path, F_OK) != 0)))
        return refuse(option, value, "give the address after an @, as in code@0x8000000");
    u64 first;
    u64 second;
    if (!image.is_elf && cut_number(path, ':', &second)) {
        bool has_size = cut_number(path, ':', &first);
        image.offset = has_size ? first : second;
        image.size = has_size ? second : UINT64_MAX;
    }
    return td_push(&given->images, image) ? NULL : td_no_memory();
}

/* Leaves in `*excluded` the bits of the four names that the list does not have. */
static bool parse_mask(const char *list, const char *const names[4], u8 *excluded)
{
    *excluded = strcasecmp(list, "any") == 0 ? 0 : 15;
    for (const char *at = list; strcasecmp(list, "any") != 0; at++) {
        at += strspn(at, " ");
        at += strncasecmp(at, "el", 2) == 0 ? 2 : 0;
        size_t size = strcspn(at, ",");
        unsigned i = 0;
        while (i < 4 && (strlen(names[i]) != size || strncasecmp(at, names[i], size) != 0))
            i++;
        if (i == 4)
            return false;
        *excluded &= (u8) ~(1U << i);
        if (!*(at += size))
            break;
    }
    return true;
}

td_error *td_parse_given(const char *option, const char *value, struct td_arena *arena,
                         struct td_given *given)
{
    static const char *const levels[] = {"0", "1", "2", "3"};
    static const char *const securities[] = {"non-secure", "secure", "realm", "root"};
    if (strcmp(option, "level") == 0)
        return parse_mask(value, levels, &given->excluded_levels)
                   ? NULL
                   : refuse(option, value, "give exception levels from 0 to 3, or any");
    if (strcmp(option, "security") == 0)
        return parse_mask(value, securities, &given->excluded_securities)
                   ? NULL
                   : refuse(option, value, "give non-secure, secure, realm, root, or any");
    if (strcmp(option, "trace-id") != 0)
        return add_image(option, value, arena, given);
    u64 id;
    if (!td_parse_number(value, strlen(value), &id) || id < 1 || id >= 0x70)
        return refuse(option, value, "give a trace ID from 1 to 0x6f");
    given->excluded_levels = given->excluded_securities = 0;
    return td_push(&given->trace_ids, (u8)id) ? NULL : td_no_memory();
}
