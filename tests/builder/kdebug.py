"""Apple's kdebug files of each version, and the events in which kperf logs a sample."""
import struct
from typing import NamedTuple

START, END, THREAD_INFO = 0x25000001, 0x25000002, 0x25010004
KERNEL_HEADER, KERNEL_DATA, USER_HEADER, USER_DATA = 0x25020014, 0x2502000c, 0x25020018, 0x25020010
NEW_THREAD, NEW_THREAD_NAME, EXEC, EXEC_NAME = 0x07000004, 0x07010004, 0x07000008, 0x07010008
LOST = 0x07020008
VALID, WIDE, IN_KERNEL, TRUNCATED, CONTINUATION = 1, 4, 8, 0x10, 0x20


class Event(NamedTuple):
    id: int
    args: tuple = ()
    thread: int = 7
    cpu: int = 0
    ticks: int = 3

    def pack(self, bits):
        args = (*self.args, 0, 0, 0, 0)[:4]
        if bits == 32:
            return struct.pack("<Q6I", self.ticks | self.cpu << 56, *args, self.thread, self.id)
        return struct.pack("<6Q2I8x", self.ticks, *args, self.thread, self.id, self.cpu)


def stack(words, flags=VALID | WIDE, awaiting=()):
    """A header and its frames. `words` ends with the hint, if there is one."""
    header, data = (KERNEL_HEADER, KERNEL_DATA) if flags & IN_KERNEL else (USER_HEADER, USER_DATA)
    every = [*words, *awaiting]
    return [Event(header, (flags, len(words), 0, len(awaiting)))] + \
        [Event(data, tuple(every[at:at + 4])) for at in range(0, len(every), 4)]


def sample(*parts, defers=False, **where):
    events = [Event(START, (13, 1, 0, int(defers))), *sum(parts, []), Event(END, (13,))]
    return [event._replace(**where) for event in events]


def name(event, text, bits=64):
    words = struct.unpack("<4Q" if bits == 64 else "<4I", text.ljust(bits // 2, b"\0"))
    return Event(event, words)


def _chunk(tag, payload):
    return struct.pack("<IHHQ", tag, 1, 0, len(payload)) + payload + bytes(-len(payload) % 8)


def file(events, threads=((7, 70, b"app"),), version=2, bits=64, frequency=24_000_000):
    entries = b"".join(struct.pack("<Qi20s" if bits == 64 else "<Ii20s", *entry)
                       for entry in threads)
    packed = [event.pack(bits) for event in events]
    if version == 3:
        header = struct.pack("<II28xI", 10 ** 9, frequency, bits == 64) + _chunk(0x8004, b"plist")
        return _chunk(0x55aa0300, header) + _chunk(0x8002, b"odd") + _chunk(0x1d00, entries) + \
            b"".join(_chunk(0x1e00, bytes(8) + b"".join(packed[at:at + 3])) + _chunk(0x2000, b"")
                     for at in range(0, len(packed), 3))
    if version == 1:
        cpus = struct.pack("<II", 0x55aa0101, 2) + 2 * struct.pack("<II8s", 0, 0, b"AP")
        head = struct.pack("<II16x", 0x55aa0101, len(threads)) + entries + cpus
    else:
        head = struct.pack("<II12xIQ256x", 0x55aa0200, len(threads), bits == 64, frequency)
        head += entries
    return head + bytes(-len(head) % 4096) + b"".join(packed)
