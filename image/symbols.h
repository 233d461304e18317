/* A table of symbols, by address. A zeroed table is empty. */
#ifndef TD_SYMBOLS_H
#define TD_SYMBOLS_H

#include "base/vector.h"

/* In rising order of the claim to name an address. */
enum td_binding {
    TD_BINDING_WEAK,
    TD_BINDING_LOCAL,
    TD_BINDING_GLOBAL,
};

struct td_symbol {
    u64 start;
    u64 end;
    const char *name;
    u32 outer; /* once sealed: 1 + the index of a symbol around this one, or 0 */
    u8 binding;
    bool is_thumb;
    const char *_Atomic shown; /* the name as it is printed, once that was asked for */
};

struct td_symbols {
    TD_VECTOR(struct td_symbol) all;
};

/* The name is not copied. A symbol of size 0 reaches to the next. False if memory ran out. */
bool td_symbols_add(struct td_symbols *symbols, u64 start, u64 size, const char *name,
                    enum td_binding binding);
/* Sorts them, and keeps one name for each address: the one that perf shows. */
void td_symbols_seal(struct td_symbols *symbols);
/* Before sealing: where symbols overlap, drops the one that was added first. */
void td_symbols_keep_latest(struct td_symbols *symbols);
/* Before sealing: keeps symbols of size 0 out of other groups. `groups` is in the order of adding.
 */
void td_symbols_end_groups(struct td_symbols *symbols, const u64 *groups);
struct td_symbol *td_symbols_find(const struct td_symbols *symbols, u64 address);
void td_symbols_deinit(struct td_symbols *symbols);

#endif
