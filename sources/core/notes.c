/* A core's notes: threads, the process and its mask. The layouts are those of linux/elfcore.h. */
#include "sources/core/core.h"

enum {
    PC = 0xfd,
    CPSR = 0xfe,
    NO = 0xff,
    CPSR_THUMB = 1 << 5,
    NOTE_PAC_MASK = 0x406,
};

/* How many words of elf_gregset_t matter. */
static unsigned register_count(enum td_abi abi)
{
    return abi == TD_ABI_ARM64 ? 33 : abi == TD_ABI_ARM32 ? 17 : abi == TD_ABI_X86_64 ? 20 : 16;
}

static unsigned dwarf_number(enum td_abi abi, unsigned index)
{
    static const u8 x86_64[] = {15, 14, 13, 12, 6, 3,  11, 10, 9,  8,
                                0,  2,  1,  4,  5, NO, PC, NO, NO, 7};
    static const u8 x86_32[] = {3, 1, 2, 6, 7, 5, 0, NO, NO, NO, NO, NO, PC, NO, NO, 4};
    if (abi == TD_ABI_ARM64)
        return index == 32 ? PC : index;
    if (abi == TD_ABI_ARM32)
        return index == 15 ? PC : index == 16 ? CPSR : index;
    return abi == TD_ABI_X86_64 ? x86_64[index] : x86_32[index];
}

static bool read_thread(struct td_core *core, struct td_cursor note)
{
    size_t word = core->word;
    struct td_core_thread thread = {.registers.has_pc = true};
    struct td_registers *registers = &thread.registers;
    td_take(&note, 12);
    u16 signal = td_take16(&note);
    td_take(&note, 2 + 2 * word); /* the pending and the held signals */
    thread.tid = (i32)td_take32(&note);
    td_take(&note, 12 + 8 * word); /* three more IDs, and four times */
    for (unsigned i = 0; i < register_count(core->abi); i++) {
        u64 value = td_take_number(&note, word);
        unsigned number = dwarf_number(core->abi, i);
        if (number == PC) {
            registers->pc = value;
        } else if (number == CPSR) {
            registers->pc |= (value & CPSR_THUMB) != 0;
        } else if (number != NO) {
            registers->known |= 1U << number;
            registers->values[number] = value;
        }
    }
    thread.stack_pointer = registers->values[td_arch(core->abi)->sp];
    core->notes_damaged |= note.failed;
    if (!core->threads.count)
        core->signal = signal;
    return note.failed || td_push(&core->threads, thread);
}

/* The fields before these differ in size between architectures, so they are found from the end. */
static void read_process(struct td_core *core, struct td_cursor note)
{
    const size_t tail = 4 * 4 + 16 + 80;
    td_take(&note, td_cursor_left(&note) - tail);
    i32 pid = (i32)td_take32(&note);
    td_take(&note, 12);
    const u8 *name = td_take(&note, sizeof(core->comm) - 1);
    core->notes_damaged |= !name;
    if (!name)
        return;
    core->pid = pid;
    memcpy(core->comm, name, sizeof(core->comm) - 1);
}

static void read_mask(struct td_core *core, struct td_cursor note)
{
    td_take64(&note); /* the mask for data */
    u64 bits = td_take64(&note);
    core->notes_damaged |= note.failed;
    if (!note.failed)
        core->mask = (struct td_pac_mask){bits, TD_MASK_CORE};
}

static void read_files(struct td_core *core, struct td_cursor note)
{
    core->files = note;
    u64 count = td_take_number(&note, core->word);
    td_take(&note, core->word);
    td_take_array(&note, count, (size_t)3 * core->word);
    while (count-- && !note.failed)
        td_take_string(&note);
    core->notes_damaged |= note.failed;
}

static bool is_owner(struct td_cursor name, const char *owner)
{
    size_t size = strlen(owner);
    const u8 *bytes = td_take(&name, size);
    return bytes && memcmp(bytes, owner, size) == 0 && !td_take8(&name);
}

bool td_core_read_notes(struct td_core *core, struct td_cursor notes)
{
    while (td_cursor_left(&notes)) {
        u64 name_size = td_take32(&notes);
        u64 size = td_take32(&notes);
        u32 type = td_take32(&notes);
        struct td_cursor name = td_take_cursor(&notes, (name_size + 3) & ~(u64)3);
        struct td_cursor note = td_take_cursor(&notes, size);
        core->notes_damaged |= notes.failed;
        if (notes.failed)
            break;
        td_take(&notes, -size & 3);
        core->is_kernels |= is_owner(name, "VMCOREINFO");
        if (is_owner(name, "LINUX") && type == NOTE_PAC_MASK && core->abi == TD_ABI_ARM64)
            read_mask(core, note);
        if (!is_owner(name, "CORE"))
            continue;
        if (type == NT_PRSTATUS && !read_thread(core, note))
            return false;
        if (type == NT_PRPSINFO)
            read_process(core, note);
        if (type == NT_FILE)
            read_files(core, note);
        if (type == NT_AUXV)
            core->auxv = note;
    }
    return true;
}

u64 td_core_aux(const struct td_core *core, u64 type)
{
    const size_t most = 4096; /* far more than any kernel has */
    for (struct td_cursor at = td_core_part(core->auxv, 0, most); !at.failed;) {
        u64 key = td_take_number(&at, core->word);
        u64 value = td_take_number(&at, core->word);
        if (key == type)
            return value;
    }
    return 0;
}
