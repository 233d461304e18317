#include "arch/x86/layout.h"

#include "arch/x86/x86.h"

/* What follows an opcode. The low bits name the immediate. */
enum {
    IB = 1,
    IW,
    IWB,     /* a word and a byte */
    ID,      /* four bytes */
    IZ,      /* two or four, by the operand size */
    IV,      /* the same, or eight with REX.W */
    OFFSET,  /* as wide as an address */
    REL,     /* like IZ, but Intel's processors ignore the operand size in 64-bit mode */
    POINTER, /* IZ and a selector */
    IMMEDIATE = 15,

    M = 16,       /* a ModRM byte */
    NOT_64 = 32,  /* undefined in 64-bit mode, unless it is a prefix there */
    LOOK = 64,    /* not plain, or not with every ModRM byte: see classify.c */
    ODD = 128,    /* these bits do not give the length */
    PREFIX = 256, /* a legacy one */
    UNKNOWN = 512,
};

#define ARITHMETIC(at) [(at)...(at) + 3] = M, [(at) + 4] = IB, [(at) + 5] = IZ

// clang-format off
static const u16 one_byte[256] = {
    /* A row of zeros is no code. */
    [0x00] = M | LOOK, [0x01 ... 0x03] = M, [0x04] = IB, [0x05] = IZ,
    ARITHMETIC(0x08), ARITHMETIC(0x10), ARITHMETIC(0x18), ARITHMETIC(0x20),
    ARITHMETIC(0x28), ARITHMETIC(0x30), ARITHMETIC(0x38),
    [0x06 ... 0x07] = NOT_64, [0x0e] = NOT_64, [0x16 ... 0x17] = NOT_64, [0x1e ... 0x1f] = NOT_64,
    [0x27] = NOT_64, [0x2f] = NOT_64, [0x37] = NOT_64, [0x3f] = NOT_64, [0x60 ... 0x61] = NOT_64,
    [0x26] = PREFIX, [0x2e] = PREFIX, [0x36] = PREFIX, [0x3e] = PREFIX, [0x64 ... 0x67] = PREFIX,
    [0xf0] = PREFIX, [0xf2 ... 0xf3] = PREFIX,
    [0x0f] = ODD, [0x62] = M | ODD, [0x8f] = M | ODD, [0xc4 ... 0xc5] = M | ODD,
    [0x63] = M, [0x68] = IZ, [0x69] = M | IZ, [0x6a] = IB, [0x6b] = M | IB,
    [0x70 ... 0x7f] = IB | LOOK,
    [0x80] = M | IB, [0x81] = M | IZ, [0x82] = M | IB | NOT_64, [0x83] = M | IB,
    [0x84 ... 0x8e] = M, [0x9a] = POINTER | NOT_64 | LOOK,
    [0xa0 ... 0xa3] = OFFSET, [0xa8] = IB, [0xa9] = IZ, [0xb0 ... 0xb7] = IB, [0xb8 ... 0xbf] = IV,
    [0xc0 ... 0xc1] = M | IB, [0xc2] = IW | LOOK, [0xc3] = LOOK, [0xc6] = M | IB, [0xc7] = M | IZ,
    [0xc8] = IWB, [0xca] = IW | LOOK, [0xcb ... 0xcc] = LOOK, [0xcd] = IB | LOOK, [0xce] = NOT_64,
    [0xcf] = LOOK,
    [0xd0 ... 0xd3] = M, [0xd4] = IB | NOT_64, [0xd5] = IB | ODD, [0xd6] = NOT_64,
    [0xd8 ... 0xdf] = M,
    [0xe0 ... 0xe3] = IB | LOOK, [0xe4 ... 0xe7] = IB, [0xe8 ... 0xe9] = REL | LOOK,
    [0xea] = POINTER | NOT_64 | LOOK, [0xeb] = IB | LOOK,
    [0xf1] = LOOK, [0xf6] = M | IB | ODD, [0xf7] = M | IZ | ODD, [0xfe ... 0xff] = M | LOOK,
};

static const u16 after_0f[256] = {
    [0x00] = M, [0x01] = M | LOOK, [0x02 ... 0x03] = M, [0x04] = UNKNOWN, [0x05] = LOOK,
    [0x07] = LOOK, [0x0a] = UNKNOWN, [0x0b] = LOOK, [0x0c] = UNKNOWN, [0x0d] = M, [0x0f] = M | IB,
    [0x10 ... 0x1f] = M, [0x20 ... 0x27] = M | ODD,
    [0x28 ... 0x2f] = M,
    [0x34 ... 0x35] = LOOK, [0x36] = UNKNOWN, [0x38] = ODD, [0x39] = UNKNOWN, [0x3a] = ODD,
    [0x3b ... 0x3f] = UNKNOWN,
    [0x40 ... 0x6f] = M, [0x70 ... 0x73] = M | IB, [0x74 ... 0x76] = M, [0x78] = M | ODD,
    [0x79] = M, [0x7a ... 0x7b] = UNKNOWN, [0x7c ... 0x7f] = M,
    [0x80 ... 0x8f] = REL | LOOK, [0x90 ... 0x9f] = M,
    [0xa3] = M, [0xa4] = M | IB, [0xa5 ... 0xa7] = M, [0xab] = M, [0xac] = M | IB,
    [0xad ... 0xb8] = M, [0xb9] = M | LOOK, [0xba] = M | IB, [0xbb ... 0xc1] = M,
    [0xc2] = M | IB, [0xc3] = M, [0xc4 ... 0xc6] = M | IB, [0xc7] = M,
    [0xd0 ... 0xfe] = M, [0xff] = M | LOOK,
};
// clang-format on

struct reading {
    const u8 *at;
    struct td_x86_layout found;
    u8 operand_size; /* in bytes */
    u8 address_size;
    bool has_66;
    bool is_64;
};

TD_INLINE size_t immediate_size(unsigned form, unsigned operand_size, unsigned address_size,
                                bool is_64)
{
    unsigned z = td_min(operand_size, 4);
    switch (form & IMMEDIATE) {
    case IZ:
        return z;
    case IV:
        return operand_size;
    case OFFSET:
        return address_size;
    case REL:
        return is_64 ? 4 : z;
    case POINTER:
        return z + 2;
    default:
        return form & IMMEDIATE;
    }
}

/* Of the ModRM byte, with its SIB byte and displacement. */
TD_INLINE size_t modrm_size(const u8 *at, unsigned address_size)
{
    unsigned mod = *at >> 6;
    if (address_size == 2)
        return 1 + (mod == 2 || (*at & 0xc7) == 6 ? 2 : mod == 1);
    bool has_sib = mod != 3 && (*at & 7) == 4;
    bool lacks_base = mod == 0 && (at[has_sib] & 7) == 5;
    return 1U + has_sib + (mod == 2 || lacks_base ? 4 : mod == 1);
}

static void read_prefixes(struct reading *reading, enum td_isa isa)
{
    u8 rex = 0;
    bool has_67 = false;
    for (const u8 *end = reading->at + TD_X86_MAX_SIZE; reading->at < end; reading->at++) {
        u8 byte = *reading->at;
        bool is_rex = reading->is_64 && (byte & 0xf0) == 0x40;
        if (!is_rex && one_byte[byte] != PREFIX)
            break;
        rex = is_rex ? byte : 0; /* it counts only as the last prefix */
        reading->has_66 |= byte == 0x66;
        has_67 |= byte == 0x67;
        if (byte >= 0xf2)
            reading->found.repeat = byte;
    }
    bool is_16 = isa == TD_ISA_X86_16;
    reading->operand_size = rex & 8 ? 8 : is_16 != reading->has_66 ? 2 : 4;
    reading->address_size = (is_16 != has_67 ? 2 : 4) << reading->is_64;
    reading->found.extends_reg = rex & 4;
}

/* The first 0F map keeps its immediates under VEX and EVEX. */
static unsigned vector_form(unsigned map, u8 opcode)
{
    switch (map) {
    case 1:
        if (opcode == 0x77)
            return 0;
        return (opcode & 0xfc) == 0x70 || (opcode & 0xf8) == 0xc0 ? after_0f[opcode] | M : M;
    case 2:
    case 5:
    case 6:
        return M;
    case 3:
        return M | IB;
    case 7:
        return M | ID;
    default:
        return UNKNOWN;
    }
}

static unsigned test_form(u8 opcode, u8 modrm)
{
    return modrm & 0x30 ? M : one_byte[opcode] & (M | IMMEDIATE);
}

/* EVEX map 4 holds APX's forms of the integer instructions. */
static unsigned promoted_form(u8 opcode, u8 modrm)
{
    switch (opcode) {
    case 0x24:
    case 0x2c:
    case 0x6b:
    case 0x80:
    case 0x83:
    case 0xc0 ... 0xc1:
        return M | IB;
    case 0x69:
    case 0x81:
        return M | IZ;
    case 0xf6 ... 0xf7:
        return test_form(opcode, modrm);
    default:
        return M;
    }
}

/* `at` is past the first byte of a VEX, EVEX or XOP prefix, and moves past the opcode. */
static unsigned read_vector(struct reading *reading, u8 first)
{
    const u8 *payload = reading->at;
    reading->at += first == 0xc5 ? 2 : first == 0x62 ? 4 : 3;
    reading->found.map = TD_X86_OTHER_MAP;
    u8 opcode = reading->at[-1];
    unsigned map = first == 0xc5 ? 1 : payload[0] & (first == 0x62 ? 7 : 31);
    if (first == 0x8f)
        return map == 8 ? M | IB : map == 9 ? M : map == 10 ? M | ID : UNKNOWN;
    if (first != 0x62 || map != 4)
        return vector_form(map, opcode);
    reading->operand_size = (payload[1] & 0x83) == 1 ? 2 : 4;
    return promoted_form(opcode, *reading->at);
}

static unsigned read_0f(struct reading *reading)
{
    u8 opcode = reading->found.opcode = *reading->at++;
    reading->found.map = TD_X86_0F;
    if (opcode == 0x38 || opcode == 0x3a) {
        reading->found.map = TD_X86_OTHER_MAP;
        reading->at++;
        return opcode == 0x38 ? M : M | IB;
    }
    if ((opcode & 0xf8) == 0x20) { /* moves of control, debug and test registers ignore `mod` */
        reading->found.modrm = *reading->at++;
        return 0;
    }
    if (opcode == 0x78 && (reading->found.repeat || reading->has_66))
        return M | IW; /* AMD's insertq and extrq */
    return after_0f[opcode];
}

static unsigned read_rex2(struct reading *reading)
{
    u8 payload = *reading->at++;
    u8 opcode = *reading->at;
    reading->found.has_rex2 = true;
    reading->found.extends_reg = payload & 0x44;
    if (payload & 8)
        reading->operand_size = 8;
    /* The rows whose instructions name no register are reserved, but for jmpabs. */
    unsigned row = 1U << (opcode >> 4);
    if (payload & 0x80)
        return row & 0x0108 ? UNKNOWN : read_0f(reading);
    reading->found.opcode = *reading->at++;
    if (opcode == 0xa1 && !(payload & 8) && reading->address_size == 8)
        return OFFSET;
    if ((opcode & 0xfe) == 0xf6)
        return test_form(opcode, *reading->at);
    bool is_prefix = (one_byte[opcode] & (PREFIX | ODD)) && opcode != 0x8f;
    return (row & 0x4490) || is_prefix ? UNKNOWN : one_byte[opcode];
}

/* Moves past the opcode, and returns its form. */
static unsigned read_opcode(struct reading *reading)
{
    u8 opcode = reading->found.opcode = *reading->at++;
    u8 next = *reading->at;
    switch (opcode) {
    case 0x0f:
        return read_0f(reading);
    case 0x62:
    case 0xc4 ... 0xc5: /* outside 64-bit mode, these are also bound, les and lds */
        return reading->is_64 || next >= 0xc0 ? read_vector(reading, opcode) : M;
    case 0x8f:
        return next & 0x38 ? read_vector(reading, opcode) : M;
    case 0xd5:
        return reading->is_64 ? read_rex2(reading) : IB;
    case 0xf6 ... 0xf7:
        return test_form(opcode, next);
    default:
        return one_byte[opcode];
    }
}

struct td_x86_layout td_x86_layout(const u8 *bytes, enum td_isa isa)
{
    struct reading reading = {bytes, .is_64 = isa == TD_ISA_X86_64};
    struct td_x86_layout *found = &reading.found;
    read_prefixes(&reading, isa);
    unsigned form = read_opcode(&reading);
    if (form & M) {
        found->modrm = *reading.at;
        reading.at += modrm_size(reading.at, reading.address_size);
    }
    found->immediate =
        (u8)immediate_size(form, reading.operand_size, reading.address_size, reading.is_64);
    found->needs_32_bits = form & NOT_64;
    size_t size = (size_t)(reading.at - bytes) + found->immediate;
    found->size = (form & (UNKNOWN | PREFIX)) || size > TD_X86_MAX_SIZE ? 0 : (u8)size;
    return *found;
}

TD_INLINE size_t plain_size(const u8 *bytes)
{
    size_t size = (bytes[0] & 0xf0) == 0x40;
    unsigned operand_size = size && (bytes[0] & 8) ? 8 : 4;
    if ((bytes[size] & 0xf0) == 0x40)
        return 0;
    unsigned form = one_byte[bytes[size]];
    if (bytes[size++] == 0x0f)
        form = after_0f[bytes[size++]];
    if (form >= NOT_64)
        return 0;
    if (form & M)
        size += modrm_size(bytes + size, 8);
    return size + immediate_size(form, operand_size, 8, true);
}

struct td_plain_run td_x86_pass_plain(const u8 *bytes, size_t limit)
{
    return td_pass_plain(bytes, limit, plain_size);
}
