#include "sources/registers.h"

#include <ctype.h>
#include <strings.h>

#define MEMBER(name) offsetof(struct td_unit, name)

static const struct named {
    const char *name;
    size_t offset;
} registers[] = {
    {"TRCCONFIGR", MEMBER(arm.configr)}, {"TRCIDR0", MEMBER(arm.idr0)},
    {"TRCIDR1", MEMBER(arm.idr1)},       {"TRCIDR2", MEMBER(arm.idr2)},
    {"TRCIDR8", MEMBER(arm.idr8)},       {"TRCDEVARCH", MEMBER(arm.devarch)},
    {"ETMCR", MEMBER(arm.etmcr)},        {"ETMCCER", MEMBER(arm.etmccer)},
    {"ETMIDR", MEMBER(arm.etmidr)},      {"TRCTRACEIDR", MEMBER(trace_id)},
    {"ETMTRACEIDR", MEMBER(trace_id)},
};

static const struct named *find(const char *name, size_t size)
{
    for (size_t i = 0; i < td_count_of(registers); i++)
        if (strlen(registers[i].name) == size && strncasecmp(registers[i].name, name, size) == 0)
            return &registers[i];
    return NULL;
}

bool td_register_matters(const char *name, size_t size)
{
    return find(name, size);
}

void td_register_set(struct td_unit *unit, const char *name, size_t size, u32 value)
{
    size_t offset = find(name, size)->offset;
    if (offset == MEMBER(trace_id))
        unit->trace_id = value & 0x7f;
    else
        memcpy((char *)unit + offset, &value, sizeof(value));
}

enum td_profile td_profile_of(const char *core)
{
    const char *dash = strchr(core, '-');
    int letter = dash ? toupper((u8)dash[1]) : 0;
    if (letter == 'M' || strncasecmp(core, "SC", 2) == 0)
        return TD_PROFILE_M;
    return letter == 'R' ? TD_PROFILE_R : TD_PROFILE_A;
}
