"""Writes long ETMv4 captures of real workloads' shapes. In tests/: python3 -m builder.heavy ...

Prints the number of branches, instructions and cycles that the capture holds. A Scenario keeps an
event for each instruction, which is too slow for these sizes, so this walks whole blocks and
writes their packets as it goes. No part of a walk is a copy of another.
"""
import argparse
import copy
import json
import random
import struct
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from pathlib import Path

from . import pmus
from .clocks import ARM_COUNTER
from .elf import elf_file
from .etm4 import UNKNOWN_CYCLES, atom_packets, cycle_packet, sync_packets, timestamp_packet
from .events import Event, Kind, Task
from .frames import frames_of_one
from .isa import FORMS
from .options import Options
from .perfdata import PerfData
from .program import PAGE, Program
from .scenario import START_TIME, TICK

_JCC, _JMP, _CALL, _ICALL, _RET = range(5)
_MNEMONICS = "jcc", "jmp", "call", "icall", "ret"
_PLAIN = {"a64": ("add", "ldr", "nop"), "t32": ("nop", "nop", "add.w")}
_BLOCKS = 12  # in a function
_CHANCES = (8, 64, 128, 128, 192, 248)  # in 256, that a forward branch is taken
_BLOCKS_PER_TIMESTAMP = 140  # about 100 taken branches
_RECORD_BYTES = 1 << 18
_FIRST_PID = 1000
_NO_ATOMS = 1  # Atoms are the bits of a number, the oldest first, after a leading 1.


class BlockProgram(Program):
    """`main` calls any function, for ever. Functions call only later ones, so they all return.

    Each of `blocks` is (instructions, kind, the target's index, its chance in 256).
    """

    def __init__(self, isa, functions, rng, pie=False):
        super().__init__(isa, "", build_id=rng.randbytes(20), pie=pie)
        self.blocks = [(3, _ICALL, 0, 0), (2, _JMP, 0, 0)]
        self.entries = range(2, 2 + functions * _BLOCKS, _BLOCKS)
        for number, first in enumerate(self.entries):
            last = first + _BLOCKS - 1
            for index in range(first, last):
                self.blocks.append((rng.randint(2, 11), *self._ending(rng, number, index)))
            self.blocks.append((rng.randint(2, 6), _RET, 0, 0))
        self._lay_out(rng)

    def _ending(self, rng, function, index):
        """Branches stay within three blocks, which a 16-bit Thumb branch can reach."""
        first, choice = self.entries[function], rng.random()
        ahead = min(index + rng.randint(2, 3), first + _BLOCKS - 1)
        if choice < 0.11 and function + 1 < len(self.entries):
            return _CALL, rng.choice(self.entries[function + 1:]), 0
        if choice < 0.2:
            return _JMP, ahead, 0
        if choice < 0.3:
            return _JCC, max(index - rng.randint(0, 2), first), 150
        return _JCC, ahead, rng.choice(_CHANCES)

    def _lay_out(self, rng):
        forms = FORMS[self.isa]
        plain = [forms[name].encode(0, 0) for name in _PLAIN[self.isa]]
        bodies = [[b"".join(rng.choices(plain, k=count)) for _ in range(16)] for count in range(11)]
        parts = [(rng.choice(bodies[count - 1]), forms[_MNEMONICS[kind]], target)
                 for count, kind, target, _ in self.blocks]
        self.offsets = [0]
        for body, branch, _ in parts:
            self.offsets.append(self.offsets[-1] + len(body) + branch.size)
        for body, branch, target in parts:
            self.code += body
            self.code += branch.encode(len(self.code), self.offsets[target])
        self.labels = {"main": self.base} | {f"function_{number}": self.base + self.offsets[index]
                                             for number, index in enumerate(self.entries)}
        # The symbol table takes each function's instruction set from here.
        self.instructions = dict.fromkeys(self.labels.values(), self.assemble(self.base, "nop"))


@cache
def _packed(atoms):
    if atoms == _NO_ATOMS:
        return b""
    count, header = max(atom_packets(bin(atoms)[3:27].replace("1", "E").replace("0", "N")))
    left = 1 << atoms.bit_length() - 1 - count
    return bytes([header]) + _packed(left | atoms & left - 1)


def _long_address(address, thumb, size):
    low = (address >> 1 & 0x7f, address >> 8 & 0xff) if thumb else \
        (address >> 2 & 0x7f, address >> 9 & 0x7f)
    return struct.pack("<BBQ", *low, address >> 16)[:size]


@dataclass
class _Thread:
    task: Task
    base: int
    block: int = 0  # the next to run
    calls: list = field(default_factory=list)


class _Machine:
    """Runs threads in time slices, and records user space as `perf record` does for each CPU."""

    def __init__(self, isa, functions, cpus, cycle_threshold=0, pie=False):
        self.rng, self.now, self.truth = random.Random(0), START_TIME, Counter()
        self.program, self.thumb = BlockProgram(isa, functions, self.rng, pie), isa == "t32"
        self.options = Options("etm4", False, per_cpu=True, cycle_threshold=cycle_threshold)
        self.delays = self.rng.choices((0, 1, 2, 12, 150), (60, 20, 14, 5, 1), k=256)
        self.counts = [cycle_packet(excess) for excess in range(256)]
        self.traces, self.offsets = [bytearray() for _ in range(cpus)], [0] * cpus
        self.started = set()
        # Of the time slice that is being traced: the last three addresses, the cycles since the
        # last count, and whether there has been a count.
        self.history, self.uncounted, self.counting = (), 0, False
        self.file = PerfData(pmus.event_config(self.options), False, True, True, True)
        self.file.describe_machine("aarch64", cpus, None)
        self.file.time_conv(ARM_COUNTER)
        self.file.auxtrace_info(*pmus.auxtrace_info(self.options, range(cpus)))
        self.file.add_build_id(self.program, kernel=False)

    def _next_event(self, task):
        self.now += TICK
        return Event(Kind.SIDEBAND, task, 0, self.now)

    def exec(self, pid, base=None):
        program, task = copy.copy(self.program), Task(pid, pid, "app")
        program.base = base or program.base
        self.file.exec(self._next_event(task))
        self.file.mmap(self._next_event(task), program, "mmap2")
        return _Thread(task, program.base)

    def fork(self, parent, tid, thread=False):
        task = Task(parent.task.pid if thread else tid, tid, "app")
        self.file.fork(self._next_event(parent.task), task)
        return _Thread(task, parent.base)

    def exit(self, thread):
        self.file.exit(self._next_event(thread.task))

    def run(self, threads, blocks):
        """Runs {CPU: thread} at once, each for so many blocks and then into an interrupt."""
        start, endings = self.now + TICK, []
        for cpu, thread in threads.items():
            at = Event(Kind.SIDEBAND, thread.task, cpu, start)
            self.file.switch(at, False, None, False)
            if (cpu, thread.task) not in self.started:
                self.started.add((cpu, thread.task))
                self.file.itrace_start(at)
        for cpu, thread in threads.items():
            trace, end = self._trace(thread, blocks, start + TICK + 200 * cpu)
            endings.append((end + TICK, cpu, frames_of_one(self.options.trace_id(cpu), trace)))
        for self.now, cpu, frames in sorted(endings, key=itemgetter(0)):
            at = Event(Kind.SIDEBAND, threads[cpu].task, cpu, self.now)
            self.file.switch(at, True, None, False)
            self.file.aux(at, self.offsets[cpu] + len(self.traces[cpu]), len(frames), 0)
            self.traces[cpu] += frames
        if max(map(len, self.traces)) >= _RECORD_BYTES:
            self._flush()

    def _flush(self):
        for cpu, trace in enumerate(self.traces):
            if trace:
                self.file.auxtrace(bytes(trace), self.offsets[cpu], ARM_COUNTER.ticks(self.now),
                                   cpu, _FIRST_PID, cpu)
                self.offsets[cpu] += len(trace)
                trace.clear()
        self.file.finish_round()

    def _trace(self, thread, blocks, time):
        """Returns the packets of one time slice, and the time at which it ends."""
        threshold, thumb = self.options.cycle_threshold, self.thumb
        out, next_sync, ticks = bytearray(), 0, None
        self.uncounted, self.counting = 0, False
        while True:
            address = thread.base + self.program.offsets[thread.block]
            if len(out) >= next_sync:
                out += sync_packets(threshold) + b"\x04" * (not out) + bytes([0x85 + thumb])
                out += _long_address(address, thumb, 8)
                out += struct.pack("<BI", 0xa0 if thumb else 0xb0, thread.task.tid)
                next_sync, ticks = len(out) + self.options.sync_period, None
                self.history = address, -1, -1
            if not blocks:
                out += bytes([0x06, 0x1d, 0x9d + thumb]) + _long_address(address, thumb, 8)
            last, ticks = ticks, ARM_COUNTER.ticks(time)
            out += timestamp_packet(ticks, last, self.uncounted if threshold else None)
            if not blocks:
                self.truth["branches"] += 2  # the start of the trace, and the interrupt
                return out, time
            count = min(blocks, _BLOCKS_PER_TIMESTAMP + self.rng.randint(-40, 40))
            time += 40 + self._walk(thread, count, out) // 2
            blocks -= count

    def _walk(self, thread, count, out):
        """Appends the packets of `count` blocks, and returns their instructions."""
        blocks, offsets, entries = self.program.blocks, self.program.offsets, self.program.entries
        threshold, thumb, shift = self.options.cycle_threshold, self.thumb, 2 - self.thumb
        index, calls, base, history = thread.block, thread.calls, thread.base, self.history
        uncounted, atoms, instructions, not_taken, cycles = self.uncounted, _NO_ATOMS, 0, 0, 0
        for dice in self.rng.randbytes(count):
            size, kind, target, chance = blocks[index]
            instructions += size
            atoms += atoms + 1
            if kind == _JCC:
                if dice < chance:
                    index = target
                else:
                    index, atoms, not_taken = index + 1, atoms - 1, not_taken + 1
            elif kind == _JMP:
                index = target
            elif kind == _CALL:
                calls.append(index + 1)
                index = target
            else:
                if kind == _RET:
                    index = calls.pop()
                else:
                    calls.append(index + 1)
                    index = self.rng.choice(entries)
                out += _packed(atoms)
                atoms, address = _NO_ATOMS, base + offsets[index]
                changed, low = (address ^ history[0]) >> shift, address >> shift
                if address in history:
                    out.append(0x90 | history.index(address))
                elif changed < 1 << 7:
                    out.extend((0x95 + thumb, low & 0x7f))
                elif changed < 1 << 15:
                    out.extend((0x95 + thumb, 0x80 | low & 0x7f, low >> 7 & 0xff))
                else:
                    out.append(0x9a + thumb)
                    out += _long_address(address, thumb, 4)
                history = address, history[0], history[1]
            if threshold:
                uncounted += size // 2 + self.delays[dice]
                if uncounted >= threshold:
                    out += _packed(atoms)
                    out += self.counts[uncounted - threshold] if self.counting else UNKNOWN_CYCLES
                    cycles += uncounted * self.counting
                    atoms, uncounted, self.counting = _NO_ATOMS, 0, True
        out += _packed(atoms)
        thread.block, self.history, self.uncounted = index, history, uncounted
        self.truth.update(instructions=instructions, branches=count - not_taken, cycles=cycles)
        return instructions

    def write(self, directory):
        self._flush()
        image = directory / "symfs" / self.program.path.lstrip("/")
        image.parent.mkdir(parents=True, exist_ok=True)
        image.write_bytes(elf_file(self.program))
        (directory / "perf.data").write_bytes(self.file.as_file())
        return dict(self.truth)


def _threads(isa, cpus, blocks, cycle_threshold=0):
    machine = _Machine(isa, 500, cpus, cycle_threshold)
    threads = [machine.exec(_FIRST_PID)]
    threads += [machine.fork(threads[0], _FIRST_PID + cpu, thread=True) for cpu in range(1, cpus)]
    for _ in range(12):
        machine.run(dict(enumerate(threads)), int(blocks / 12 / cpus))
    return machine


def _take_turns(machine, threads, blocks):
    """Gives each thread ten time slices, on any CPU."""
    cpus = len(machine.traces)
    for _ in range(10):
        machine.rng.shuffle(threads)
        for first in range(0, len(threads), cpus):
            machine.run(dict(enumerate(threads[first:first + cpus])),
                        int(blocks / 10 / len(threads)))
    return machine


def times(isa, scale):
    """Four threads that run at once, in 6,000 blocks."""
    return _threads(isa, 4, 14e6 * scale)


def cycles(isa, scale):
    """Two threads, with a cycle count on most branches."""
    return _threads(isa, 2, 4.2e6 * scale, cycle_threshold=4)


def processes(isa, scale):
    """200 forked processes of one program, on 8 CPUs."""
    machine = _Machine(isa, 500, 8)
    parent = machine.exec(_FIRST_PID)
    children = [machine.fork(parent, _FIRST_PID + number) for number in range(1, 200)]
    return _take_turns(machine, [parent, *children], 14e6 * scale)


def execs(isa, scale):
    """The same, but each process has called exec, and has the program at another address."""
    machine = _Machine(isa, 500, 8, pie=True)
    lowest = 0x10000000 if isa == "t32" else 0xaaaa00000000
    return _take_turns(machine, [machine.exec(_FIRST_PID + number, lowest + 1021 * PAGE * number)
                                 for number in range(200)], 14e6 * scale)


def wide(isa, scale):
    """One thread that moves over 16 CPUs, in 250,000 blocks."""
    machine = _Machine(isa, max(1, int(21_000 * scale)), 16)
    thread = machine.exec(_FIRST_PID)
    for turn in range(32):
        machine.run({turn % 16: thread}, int(9e6 * scale / 32))
    return machine


def forks(isa, scale):
    """50,000 children of a fork server, which each run one block."""
    machine = _Machine(isa, 10, 1)
    parent = machine.exec(_FIRST_PID)
    for number in range(int(50_000 * scale)):
        child = machine.fork(parent, _FIRST_PID + 1 + number)
        machine.run({0: child}, 1)
        machine.exit(child)
    return machine


SHAPES = {shape.__name__: shape for shape in (times, cycles, processes, execs, wide, forks)}


def build(shape, isa, directory, scale=1.0):
    """Writes perf.data and symfs/, and returns the true totals."""
    return SHAPES[shape](isa, scale).write(Path(directory))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("isa", choices=_PLAIN)
    parser.add_argument("directory")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the usual size")
    print(json.dumps(build(**vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
