"""The few instructions that scenarios need, for A64, A32, T32 and x86.

Besides its own mnemonics, every set has the portable ones, so that one scenario serves every
protocol: nop, wide_nop (as long as jmp), jmp, jcc, call, icall, ret, syscall, sysret, iret,
barrier, udf, and, except in AArch32, ijmp.
"""
import struct
from enum import Enum
from typing import Callable, NamedTuple

Op = Enum("Op", "PLAIN BARRIER JMP JCC CALL IJMP ICALL RET SYSCALL INT SYSRET IRET UDF "
                "XBEGIN XEND XABORT PTWRITE")

DIRECT = {Op.JMP, Op.JCC, Op.CALL}
CALLS = {Op.CALL, Op.ICALL}
EXCEPTION_CALLS = {Op.SYSCALL, Op.INT}
EXCEPTION_RETURNS = {Op.SYSRET, Op.IRET}
INDIRECT = {Op.IJMP, Op.ICALL, Op.RET} | EXCEPTION_RETURNS
BRANCHES = DIRECT | INDIRECT | EXCEPTION_CALLS


class Form(NamedTuple):
    op: Op
    size: int
    encode: Callable[[int, int], bytes]  # from its own address and its target


def _fixed(op, code):
    return Form(op, len(code), lambda address, target: code)


def _field(distance, shift, bits):
    """A signed displacement in units of 2**shift bytes, as `bits` bits."""
    units = distance >> shift
    if distance & ((1 << shift) - 1) or not -(1 << bits - 1) <= units < 1 << bits - 1:
        raise ValueError(f"a branch cannot reach {distance:+#x}")
    return units & ((1 << bits) - 1)


def _word(op, value):
    return _fixed(op, struct.pack("<I", value))


def _halves(op, *values):
    return _fixed(op, struct.pack(f"<{len(values)}H", *values))


def _word_branch(op, opcode, bits, position=0, pipeline=0):
    return Form(op, 4, lambda address, target: struct.pack(
        "<I", opcode | _field(target - address - pipeline, 2, bits) << position))


def _a32_blx(address, target):
    halves = _field(target - address - 8, 1, 25)
    return struct.pack("<I", 0xfa000000 | (halves & 1) << 24 | halves >> 1)


def _t16_branch(op, opcode, bits):
    return Form(op, 2, lambda address, target: struct.pack(
        "<H", opcode | _field(target - address - 4, 1, bits)))


def _t32_branch(op, opcode, alignment=2):
    def encode(address, target):
        halves = _field(target - ((address + 4) & -alignment), 1, 24)
        sign = halves >> 23
        j1, j2 = (halves >> 22 & 1) ^ sign ^ 1, (halves >> 21 & 1) ^ sign ^ 1
        return struct.pack("<HH", 0xf000 | sign << 10 | halves >> 11 & 0x3ff,
                           opcode | j1 << 13 | j2 << 11 | halves & 0x7ff)
    return Form(op, 4, encode)


def _x86(op, text):
    return _fixed(op, bytes.fromhex(text))


def _x86_branch(op, text, width):
    opcode = bytes.fromhex(text)
    size = len(opcode) + width
    return Form(op, size, lambda address, target: opcode + _field(
        target - address - size, 0, 8 * width).to_bytes(width, "little"))


def _with_aliases(forms, **aliases):
    return forms | {alias: forms[name] for alias, name in aliases.items()}


_A64 = _with_aliases({
    "nop": _word(Op.PLAIN, 0xd503201f),
    "add": _word(Op.PLAIN, 0x91000400),
    "ldr": _word(Op.PLAIN, 0xf9400020),
    "ldadd": _word(Op.PLAIN, 0xf8200041),
    "paciasp": _word(Op.PLAIN, 0xd503233f),
    "dsb": _word(Op.PLAIN, 0xd5033f9f),
    "b": _word_branch(Op.JMP, 0x14000000, 26),
    "bl": _word_branch(Op.CALL, 0x94000000, 26),
    "b.ne": _word_branch(Op.JCC, 0x54000001, 19, 5),
    "cbz": _word_branch(Op.JCC, 0xb4000000, 19, 5),
    "tbz": _word_branch(Op.JCC, 0x36000000, 14, 5),
    "br": _word(Op.IJMP, 0xd61f0200),
    "blr": _word(Op.ICALL, 0xd63f0100),
    "ret": _word(Op.RET, 0xd65f03c0),
    "retaa": _word(Op.RET, 0xd65f0bff),
    "eret": _word(Op.IRET, 0xd69f03e0),
    "svc": _word(Op.SYSCALL, 0xd4000001),
    "isb": _word(Op.BARRIER, 0xd5033fdf),
    "udf": _word(Op.UDF, 0),
}, wide_nop="nop", jmp="b", jcc="b.ne", call="bl", ijmp="br", icall="blr", syscall="svc",
    sysret="eret", iret="eret", barrier="isb")

_AARCH32_ALIASES = dict(jmp="b", jcc="bne", call="bl", icall="blx_r3", ret="bx_lr", syscall="svc",
                        sysret="subs_pc_lr", iret="subs_pc_lr", barrier="isb")

_A32 = _with_aliases({
    "nop": _word(Op.PLAIN, 0xe320f000),
    "add": _word(Op.PLAIN, 0xe2800001),
    "b": _word_branch(Op.JMP, 0xea000000, 24, pipeline=8),
    "bne": _word_branch(Op.JCC, 0x1a000000, 24, pipeline=8),
    "bl": _word_branch(Op.CALL, 0xeb000000, 24, pipeline=8),
    "blx": Form(Op.CALL, 4, _a32_blx),
    "blx_r3": _word(Op.ICALL, 0xe12fff33),
    "bx_lr": _word(Op.RET, 0xe12fff1e),
    "pop_pc": _word(Op.RET, 0xe8bd8010),
    "subs_pc_lr": _word(Op.IRET, 0xe25ef000),
    "svc": _word(Op.SYSCALL, 0xef000000),
    "isb": _word(Op.BARRIER, 0xf57ff06f),
    "udf": _word(Op.UDF, 0xe7f000f0),
}, wide_nop="nop", **_AARCH32_ALIASES)

_T32 = _with_aliases({
    "nop": _halves(Op.PLAIN, 0xbf00),
    "add.w": _halves(Op.PLAIN, 0xf100, 0x0001),
    "it": _halves(Op.PLAIN, 0xbf18),
    "b.it": _t16_branch(Op.JCC, 0xe000, 11),  # the unconditional encoding; must follow `it`
    "b.n": _t16_branch(Op.JMP, 0xe000, 11),
    "b": _t32_branch(Op.JMP, 0x9000),
    "bne": _t16_branch(Op.JCC, 0xd100, 8),
    "bl": _t32_branch(Op.CALL, 0xd000),
    "blx": _t32_branch(Op.CALL, 0xc000, alignment=4),
    "blx_r3": _halves(Op.ICALL, 0x4798),
    "bx_lr": _halves(Op.RET, 0x4770),
    "pop_pc": _halves(Op.RET, 0xbd10),
    "subs_pc_lr": _halves(Op.IRET, 0xf3de, 0x8f00),
    "svc": _halves(Op.SYSCALL, 0xdf00),
    "isb": _halves(Op.BARRIER, 0xf3bf, 0x8f6f),
    "udf": _halves(Op.UDF, 0xde00),
}, wide_nop="add.w", **_AARCH32_ALIASES)

_X86 = {
    "nop": _x86(Op.PLAIN, "90"),
    "add": _x86(Op.PLAIN, "83c001"),
    "wide_nop": _x86(Op.PLAIN, "0f1f440000"),
    "rep": _x86(Op.PLAIN, "f3a4"),
    "barrier": _x86(Op.PLAIN, "0faee8"),
    "jmp": _x86_branch(Op.JMP, "e9", 4),
    "jmp8": _x86_branch(Op.JMP, "eb", 1),
    "jcc": _x86_branch(Op.JCC, "0f85", 4),
    "jcc8": _x86_branch(Op.JCC, "75", 1),
    "loop": _x86_branch(Op.JCC, "e2", 1),
    "call": _x86_branch(Op.CALL, "e8", 4),
    "ijmp": _x86(Op.IJMP, "ffe0"),
    "ijmp_mem": _x86(Op.IJMP, "ff2500200000"),
    "icall": _x86(Op.ICALL, "ffd0"),
    "icall_mem": _x86(Op.ICALL, "ff5308"),
    "ret": _x86(Op.RET, "c3"),
    "ret_imm": _x86(Op.RET, "c20800"),
    "syscall": _x86(Op.SYSCALL, "0f05"),
    "int": _x86(Op.INT, "cd80"),
    "int3": _x86(Op.INT, "cc"),
    "udf": _x86(Op.UDF, "0f0b"),
    "xbegin": _x86_branch(Op.XBEGIN, "c7f8", 4),
    "xend": _x86(Op.XEND, "0f01d5"),
    "xabort": _x86(Op.XABORT, "c6f8ff"),
    "ptwrite": _x86(Op.PTWRITE, "f30faee0"),
}

# `inc` and `mov` have other lengths in the other mode, so a decoder in the wrong one goes astray.
FORMS = {
    "a64": _A64,
    "a32": _A32,
    "t32": _T32,
    "x86-64": _X86 | {
        "mov": _x86(Op.PLAIN, "48b8c3c3c3c3c3c3c3c3"),
        "sysret": _x86(Op.SYSRET, "480f07"),
        "iret": _x86(Op.IRET, "48cf"),
    },
    "x86-32": _X86 | {
        "inc": _x86(Op.PLAIN, "40"),
        "mov": _x86(Op.PLAIN, "a100100000"),
        "sysret": _x86(Op.SYSRET, "0f07"),
        "iret": _x86(Op.IRET, "cf"),
    },
}
