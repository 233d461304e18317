"""Writes core files of any depth and number of threads."""
import struct

CODE, STACK = 0x400000, 0x7000000000


def write_core(path, depth, threads=1, notes_size=None):
    """An arm64 process whose threads all have one stack of so many frames."""
    registers = [0] * 29 + [STACK, CODE + 4, STACK, CODE]
    notes = b"".join(struct.pack("<III8s32xi76x33Q16x", 5, 392, 1, b"CORE", tid, *registers)
                     for tid in range(1, threads + 1))
    stack = b"".join(struct.pack("<QQ", STACK + 16 * frame, CODE + 4)
                     for frame in range(1, depth)) + bytes(16)
    start = 64 + 3 * 56
    path.write_bytes(
        struct.pack("<4sBBB9xHHI3QI6H", b"\x7fELF", 2, 1, 1, 4, 183, 1, 0, 64, 0, 0, 64, 56, 3,
                    0, 0, 0)
        + struct.pack("<II6Q", 4, 0, start + len(stack), 0, 0, notes_size or len(notes), 0, 1)
        + struct.pack("<II6Q", 1, 5, 0, CODE, 0, 0, 4096, 1)
        + struct.pack("<II6Q", 1, 6, start, STACK, 0, len(stack), len(stack), 1) + stack + notes)
    return path
