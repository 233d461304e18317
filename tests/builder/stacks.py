"""Writes a perf.data of samples: call chains, or registers and copies of the stack."""
import struct
from typing import NamedTuple, Optional

from .perfdata import PerfData, _name, _padded, _record

KERNEL, USER, GUEST_KERNEL = (2 ** 64 - mark for mark in (128, 512, 2176))
_PC_BITS = {"aarch64": 32, "armv7l": 15, "x86_64": 8}
_REGISTERS = {"aarch64": 2 ** 33 - 1, "armv7l": 2 ** 16 - 1, "x86_64": 0xff0fff}


class Sample(NamedTuple):
    time: int
    tid: int = 100
    chain: tuple = ()  # with its marks KERNEL and USER
    registers: Optional[dict] = None  # by perf's numbers: x0 to x30, SP and PC are 0 to 32
    stack: bytes = b""  # from SP up
    pac_mask: int = 0
    period: int = 1000
    cpu: int = 0
    event: int = 0
    branches: tuple = ()  # the words of a branch stack, from its count on


class Samples(PerfData):
    """One process's samples. With `pac`, each ends in the three words of PERF_SAMPLE_ARCH_1."""

    def __init__(self, arch, pid=100, comm="app", pac=False, stack_room=0, events=(0,),
                 max_stack=0, branch_types=()):
        """`events` are software events: 0 is cpu-clock, and 2 page-faults. With
        `branch_types`, one for each event, the samples have branch stacks."""
        super().__init__(0, True, True, True, False)
        self.arch, self.pid, self.pac, self.stack_room = arch, pid, pac, stack_room
        self.events, self.max_stack, self.branch_types = events, max_stack, branch_types
        self.describe_machine(arch, 2, None)
        self.thread(pid, comm)

    def _add(self, kind, body, time=0, misc=2):
        self.data += _record(kind, body + struct.pack("<iiQQQ", self.pid, self.pid, time, 0, 1),
                             misc)

    def execute(self, comm, time):
        self._add(3, struct.pack("<ii", self.pid, self.pid) + _name(comm), time, 1 << 13)

    def thread(self, tid, comm):
        self._add(3, struct.pack("<ii", self.pid, tid) + _name(comm))

    def map(self, path, start, size, offset=0, time=0):
        self._add(1, struct.pack("<ii3Q", self.pid, self.pid, start, size, offset) + _name(path),
                  time)

    def add(self, sample):
        registers = sample.registers or {}
        addresses = [word for word in sample.chain if word < 2 ** 64 - 4095]
        ip = addresses[0] if addresses else registers.get(_PC_BITS[self.arch], 0)
        body = struct.pack(f"<QQiiQQQQ{len(sample.chain)}Q", 1 + sample.event, ip, self.pid,
                           sample.tid, sample.time, sample.cpu, sample.period, len(sample.chain),
                           *sample.chain)
        body += struct.pack(f"<{len(sample.branches)}Q", *sample.branches)
        if self.stack_room:
            body += struct.pack("<Q", (1 if self.arch == "armv7l" else 2) if registers else 0)
            body += b"".join(struct.pack("<Q", registers.get(bit, 0)) for bit in range(64)
                             if registers and _REGISTERS[self.arch] >> bit & 1)
            stack = sample.stack[:self.stack_room]
            body += struct.pack(f"<Q{self.stack_room}sQ", self.stack_room, stack, len(stack))
        if self.pac:
            body += struct.pack("<3Q", 1, sample.pac_mask, sample.pac_mask)
        self.data += _record(9, body, 1 if sample.chain[:1] == (KERNEL,) else 2)
        return self

    def _attributes(self):
        sample_type = 0x101a7 | (0x3000 if self.stack_room else 0) | self.pac << 25
        sample_type |= 0x800 if self.branch_types else 0
        return [(_padded(struct.pack(
            "<II5Q24xQQI12xIH", 1, 128, config, 1000, sample_type, 0, 1 << 18,
            self.branch_types[index] if self.branch_types else 0,
            _REGISTERS[self.arch] if self.stack_room else 0, self.stack_room, 0, self.max_stack),
            128), 1 + index) for index, config in enumerate(self.events)]

    def write(self, path):
        path.write_bytes(self.as_file())
        return path
