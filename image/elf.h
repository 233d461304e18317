/* A file of code, mapped into memory, and what libelf reads from it. Not thread-safe. */
#ifndef TD_ELF_H
#define TD_ELF_H

#include "base/buffer.h"
#include "image/symbols.h"

struct td_build_id {
    u8 size; /* 0 if there is none */
    u8 bytes[20];
};

/* Old captures pad a short ID with zeros, so those do not count. */
bool td_build_id_equal(const struct td_build_id *a, const struct td_build_id *b);
void td_put_build_id(struct td_buffer *buffer, const struct td_build_id *id);

/* A loadable segment. The part in the file lies within the file. */
struct td_segment {
    u64 address;
    u64 offset;
    u64 file_size;
};

struct td_elf {
    const u8 *bytes;
    size_t size;
    bool is_elf; /* if not, it has only bytes */
    struct Elf *handle;
    unsigned machine;
    struct td_build_id build_id;
    TD_VECTOR(struct td_segment) segments;
};

/* Returns 0, or an errno value for td_elf_problem(). */
int td_elf_open(const char *path, struct td_elf **elf);
const char *td_elf_problem(int problem);
void td_elf_close(struct td_elf *elf);

/* The ELF address of a file offset. False if no segment holds it. */
bool td_elf_address(const struct td_elf *elf, u64 offset, u64 *address);
bool td_elf_find_symbol(const struct td_elf *elf, const char *name, u64 *address);
/* Adds the file's symbols, whose names live as long as it does. False if memory ran out. */
bool td_elf_symbols(const struct td_elf *elf, struct td_symbols *symbols);

#endif
