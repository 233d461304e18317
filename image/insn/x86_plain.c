/*
 * The sizes of the commonest x86-64 instructions that do not branch (Intel SDM volume 2, A.3). They
 * are nine tenths of compiled code, and Zydis was a quarter of a fuzzer's first run.
 */
#include "image/insn/insn.h"

enum {
    /* The low bits give the size of the immediate. */
    IMMEDIATE = 7,
    BARE = 8,
    MODRM = 16,
    MEMORY_ONLY = 32,
    FIRST_OF_GROUP = 64,
    WIDENS = 128, /* with REX.W, the immediate has eight bytes */
};

#define ARITHMETIC(first)                                                                          \
    [(first) + 1 ...(first) + 3] = MODRM, [(first) + 4] = BARE | 1, [(first) + 5] = BARE | 4

/* Opcode 0 is left out, so that a row of zeros is still noticed. */
static const u8 one_byte[256] = {
    ARITHMETIC(0x00),
    ARITHMETIC(0x08),
    ARITHMETIC(0x20),
    ARITHMETIC(0x28),
    ARITHMETIC(0x30),
    ARITHMETIC(0x38),
    [0x38] = MODRM,
    [0x50 ... 0x5f] = BARE,
    [0x63] = MODRM,
    [0x80] = MODRM | 1,
    [0x81] = MODRM | 4,
    [0x83] = MODRM | 1,
    [0x84 ... 0x8b] = MODRM,
    [0x8d] = MODRM | MEMORY_ONLY,
    [0x90 ... 0x99] = BARE,
    [0xa8] = BARE | 1,
    [0xb8 ... 0xbf] = BARE | WIDENS | 4,
    [0xc0 ... 0xc1] = MODRM | 1,
    [0xc6] = MODRM | FIRST_OF_GROUP | 1,
    [0xc7] = MODRM | FIRST_OF_GROUP | 4,
    [0xc9] = BARE,
    [0xd0 ... 0xd3] = MODRM,
    [0xf6] = MODRM | FIRST_OF_GROUP | 1,
};

static const u8 two_bytes[256] = {
    [0x10 ... 0x11] = MODRM, [0x1f] = MODRM, [0x28 ... 0x29] = MODRM, [0x40 ... 0x4f] = MODRM,
    [0x90 ... 0x9f] = MODRM, [0xaf] = MODRM, [0xb6 ... 0xb7] = MODRM, [0xbe ... 0xbf] = MODRM,
};

size_t td_x86_plain_size(const u8 *bytes)
{
    size_t size = (bytes[0] & 0xf0) == 0x40;
    bool is_wide = size && (bytes[0] & 8);
    u8 form = one_byte[bytes[size]];
    if (bytes[size++] == 0x0f)
        form = two_bytes[bytes[size++]];
    size_t immediate = is_wide && (form & WIDENS) ? 8 : form & IMMEDIATE;
    if (!(form & MODRM))
        return form ? size + immediate : 0;

    u8 modrm = bytes[size++];
    unsigned mod = modrm >> 6;
    if (((form & MEMORY_ONLY) && mod == 3) || ((form & FIRST_OF_GROUP) && (modrm & 0x38)))
        return 0;
    bool has_sib = mod != 3 && (modrm & 7) == 4;
    bool lacks_base = mod == 0 && ((has_sib ? bytes[size] : modrm) & 7) == 5;
    size_t displacement = mod == 2 || lacks_base ? 4 : mod == 1;
    return size + has_sib + displacement + immediate;
}
