"""Writes the folder for mock_kernel.c: a machine with trace hardware, and what runs on it."""
import mmap
import os
import struct
import subprocess
from typing import NamedTuple

from builder import ISAS, Scenario, pmus, stub_kernel
from builder.clocks import ARM_COUNTER, TSC
from builder.options import Options
from command import TIMEOUT, TRACEDEC

PAGE = mmap.PAGESIZE
PAUSE, RECORD, TRACE, DISABLE, COUNT = range(5)
MMAP, EXIT, MMAP2, AUX, AUXTRACE = 1, 4, 10, 11, 71
TRUNCATED, OVERWRITE, COLLISION = 1, 2, 8
PMUS = {"pt": "intel_pt", "bts": "intel_bts", "etm4": "cs_etm", "ete": "cs_etm", "etm3": "cs_etm"}

_TYPES = {"intel_pt": 8, "intel_bts": 9, "cs_etm": 10}
_FORMATS = {
    "intel_pt": dict(pt="config:0", cyc="config:1", mtc="config:9", tsc="config:10",
                     noretcomp="config:11", branch="config:13", mtc_period="config:14-17",
                     psb_period="config:24-27", split="config2:0-1,8"),
    "intel_bts": {},
    "cs_etm": dict(contextid="config:14", contextid1="config:14", contextid2="config:15",
                   timestamp="config:28", retstack="config:29", sinkid="config2:0-31")}
_ETM4_FILES = [f"trcidr/trcidr{n}" for n in (0, 1, 2, 8)] + ["mgmt/trcauthstatus"]


class Step(NamedTuple):
    action: int
    cpu: int = 0
    pid: int = 100
    tid: int = 100
    time: int = 0
    type: int = 1  # a record's; for trace, the size of the units that the hardware writes
    flags: int = 0
    data: bytes = b""


class Opened(NamedTuple):
    cpu: int
    config: int
    config2: int = 0
    user: int = 1
    kernel: int = 0


def counted(instructions, branches, running=10):
    """The counters are enabled for 10 nanoseconds."""
    return Step(COUNT, data=struct.pack("<4Q", 10, running, instructions, branches))


def user_scenario(protocol):
    """Some protocols need a kernel to be built, even for a path that keeps out of it."""
    return Scenario(stub_kernel(ISAS[protocol]) if protocol in ("bts", "etm3") else None)


def steps(capture):
    """What the kernel did, from a capture that was built as a pipe."""
    options, stream, at = capture.options, capture.perf_data.read_bytes(), 16
    layout = "<ii" + "Q" * (options.per_cpu or options.timestamps) + \
        "Q" * (options.per_cpu or options.metadata_version == 2)
    found, buffers = [], {}
    while at < len(stream):
        kind, misc, size = struct.unpack_from("<IHH", stream, at)
        body, at = stream[at + 8:at + size], at + size
        if kind == AUXTRACE:
            size, offset, _, _, _, cpu = struct.unpack_from("<3QIii", body)
            buffers[cpu] = buffers.get(cpu, b"")[:offset] + stream[at:at + size]
            at += size
        elif MMAP < kind < 64:
            end = len(body) - struct.calcsize(layout) - 8
            pid, tid, *rest = struct.unpack_from(layout, body, end)
            time = rest.pop(0) if options.per_cpu or options.timestamps else at
            found.append(Step(RECORD, rest[0] if rest else 0, pid, tid, time, kind, misc,
                              body[:end]))
    unit = 24 if options.protocol == "bts" else 16 if options.coresight and options.formatted else 1
    for index, step in enumerate(found):
        if step.type == AUX:
            offset, size, flags = struct.unpack("<3Q", step.data)
            data = buffers[step.cpu if options.per_cpu else -1][offset:offset + size]
            found[index] = step._replace(action=TRACE, type=unit, flags=flags, data=data)
    return found


def paced(script, sliced):
    """Pauses often enough for a ring of one page. Intel's trace can be `sliced` at any byte."""
    waiting = 0
    for step in script:
        parts = [step._replace(data=step.data[at:at + 48]) for at in range(0, len(step.data), 48)]
        for part in parts if sliced and step.action == TRACE else [step]:
            waiting += len(part.data)
            if waiting > 2048:
                waiting = len(part.data)
                yield Step(PAUSE)
            yield part


class Machine:
    """`settings` are the files that mock_kernel.c reads."""

    def __init__(self, folder, protocol=None, cpus=4, **settings):
        self.folder = folder
        clock = ARM_COUNTER if PMUS.get(protocol) == "cs_etm" else TSC
        for name, value in (dict(
                cpus=cpus, threads=1, counters=0, old=0, open_errno=0, aux_errno=0,
                lockable=1 << 40, time_shift=clock.shift, time_mult=clock.multiplier,
                time_zero=clock.zero) | settings).items():
            self.write(name, value)
        self.paranoia(2)
        if protocol:
            self._add_pmu(protocol, cpus)

    def write(self, name, value):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
        return path

    def paranoia(self, level):
        self.write("proc/sys/kernel/perf_event_paranoid", level)

    def _add_pmu(self, protocol, cpus):
        name = PMUS[protocol]
        self.pmu = f"sys/bus/event_source/devices/{name}"
        self.write(f"{self.pmu}/type", _TYPES[name])
        for term, bits in _FORMATS[name].items():
            self.write(f"{self.pmu}/format/{term}", bits)
        if name == "intel_pt":
            self.write(f"{self.pmu}/caps/mtc", 1)
            self.write(f"{self.pmu}/caps/mtc_periods", "249")
        if name != "cs_etm":
            return
        self.write(f"{self.pmu}/sinks/tmc_etr0", "0x5e7a11")
        files = ["mgmt/etmccer", "mgmt/etmidr"] if protocol == "etm3" else \
            _ETM4_FILES + ["mgmt/trcdevarch"] * (protocol == "ete") + ["ts_source"]
        for cpu in range(cpus):
            _, registers = pmus.coresight_registers(Options(protocol, False, timestamps=True), cpu)
            for file, value in zip(files, registers[2:]):
                self.write(f"{self.pmu}/cpu{cpu}/{file}", hex(value))

    def boot(self, kernel):
        end = kernel.base + len(kernel.code)
        self.write("proc/kallsyms", f"{kernel.base:x} T _text\n{end:x} T _etext")

    def map(self, *programs, name="proc/100/maps"):
        lines = ["1000-2000 rw-p 00000000 00:00 0 "]
        for program in programs:
            start, size, offset = program.mapping
            lines.append(f"{start:x}-{start + size:x} r-xp {offset:08x} 08:01 "
                         f"{sum(program.path.encode())}    {program.path}")
        return self.write(name, "\n".join(lines))

    @property
    def opened(self):
        """The trace events."""
        return [Opened(*map(int, line.split()))
                for line in (self.folder / "opened").read_text().splitlines()]

    def run(self, program, script, *arguments, status=0):
        (self.folder / "script").write_bytes(b"".join(
            struct.pack("<4iQ2IQ", *step[:-1], len(step.data)) + step.data for step in script))
        (self.folder / "opened").write_text("")
        result = subprocess.run([TRACEDEC.parent / "tests" / program, *map(str, arguments)],
                                env=os.environ | {"TRACEDEC_MOCK": str(self.folder)},
                                capture_output=True, text=True, timeout=TIMEOUT)
        assert result.returncode == status, result.stderr
        return result
