"""Writes large captures for benchmarks. In tests/: python3 -m builder.scale pt DIR --repeat 1000

Prints the number of branches and instructions that the capture holds.
"""
import argparse
import json
import random
import struct

from .capture import record
from .options import ISAS
from .perfdata import _AUX, _AUXTRACE, _FINISHED_ROUND, _record
from .program import PAGE, Program, stub_kernel
from .scenario import Scenario
from .systems import lap, park, settle, worker
from .walks import random_program, wander


def _scenario(protocol):
    needs_kernel = protocol in ("bts", "etm3", "ptm")
    return Scenario(stub_kernel(ISAS[protocol]) if needs_kernel else None)


def long_trace(protocol, directory, repeat, steps=20_000, without=(), **settings):
    """One random walk, `repeat` times. The capture's truth is that of one."""
    rng, scenario = random.Random(0), _scenario(protocol)
    program = random_program(rng, ISAS[protocol], functions=20, without=without)
    thread = wander(scenario.spawn(program).take(), rng, program, steps, exceptions=0.001,
                    unambiguous=True)
    if not scenario.kernel:
        thread.interrupt()
    return record(scenario, protocol, directory, repeat=repeat, **settings)


def huge_trace(protocol, directory, megabytes):
    """The same in a file larger than memory. Returns the capture and the number of walks."""
    capture = long_trace(protocol, directory, 64, steps=50_000, without=["syscall"], pipe=True)
    data, at, trace, offsets, trace_size = capture.perf_data.read_bytes(), 16, bytearray(), [], 0
    while at < len(data):
        kind, _, size = struct.unpack_from("<IHH", data, at)
        payload = struct.unpack_from("<Q", data, at + 8)[0] if kind == _AUXTRACE else 0
        if kind in (_AUX, _AUXTRACE):
            offsets.append(len(trace) + (8 if kind == _AUX else 16))
            trace += data[at:at + size + payload]
            trace_size += struct.unpack_from("<Q", data, at + 16)[0] if kind == _AUX else 0
        at += size + payload
    copies = -(-megabytes * 10**6 // len(trace))
    with capture.perf_data.open("ab") as file:
        for _ in range(1, copies):
            for at in offsets:
                offset, = struct.unpack_from("<Q", trace, at)
                struct.pack_into("<Q", trace, at, offset + trace_size)
            file.write(trace)
        file.write(_record(_FINISHED_ROUND, b""))
    return capture, copies * capture.options.repeat


def many_threads(protocol, directory, count):
    """`count` processes, each forked by the one before it, on one CPU."""
    scenario = _scenario(protocol)
    thread = lap(scenario.spawn(worker(ISAS[protocol], "app", 1)))
    for tid in range(1001, 1000 + count):
        thread = lap(park(thread).switch_to(thread.fork(tid)))
    settle(thread)
    return record(scenario, protocol, directory, per_cpu=True)


def many_mappings(protocol, directory, count, path="/usr/lib/lib.so"):
    """One process that maps `count` libraries and calls each. `path` may take their number."""
    scenario, isa = _scenario(protocol), ISAS[protocol]
    libraries = [Program(isa, "entry: add; ret", 0x10000000 + 2 * PAGE * i, path.format(i),
                         pie=True) for i in range(count)]
    thread = scenario.spawn(worker(isa, "app", 1), *libraries)
    for library in libraries:
        lap(thread, library.base)
    settle(thread)
    return record(scenario, protocol, directory)


def many_forks(protocol, directory, count):
    """A fork server: one parent, and `count` children that each run once and exit."""
    scenario = _scenario(protocol)
    parent = lap(scenario.spawn(worker(ISAS[protocol], "app", 1)))
    for tid in range(1001, 1001 + count):
        child = lap(park(parent).switch_to(parent.fork(tid)))
        lap(park(child.exit()).switch_to(parent))
    settle(parent)
    return record(scenario, protocol, directory, per_cpu=True)


def many_remappings(protocol, directory, count):
    """One process that loads two libraries in turn at one address, and calls each."""
    scenario, isa = _scenario(protocol), ISAS[protocol]
    libraries = [Program(isa, f"entry: add * {i}; ret", 0x10000000, f"/usr/lib/lib{i}.so", pie=True)
                 for i in (1, 2)]
    thread = lap(scenario.spawn(worker(isa, "app", 1)))
    for i in range(count):
        lap(thread.load(libraries[i % 2]), "entry")
    settle(thread)
    return record(scenario, protocol, directory, per_cpu=True)


def many_files(protocol, directory, count):
    return many_mappings(protocol, directory, count, "/usr/lib/lib{}.so")


_BUILDERS = {"repeat": long_trace, "threads": many_threads, "mappings": many_mappings,
             "forks": many_forks, "remappings": many_remappings, "files": many_files}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", choices=ISAS)
    parser.add_argument("directory")
    size = parser.add_mutually_exclusive_group(required=True)
    for option in (*_BUILDERS, "megabytes"):
        size.add_argument(f"--{option}", type=int, metavar="N")
    args = parser.parse_args()
    if (args.threads or args.forks) and args.protocol == "bts":
        parser.error("BTS cannot tell the threads of one CPU apart")
    if args.megabytes:
        capture, times = huge_trace(args.protocol, args.directory, args.megabytes)
    else:
        option, = (option for option in _BUILDERS if getattr(args, option))
        capture = _BUILDERS[option](args.protocol, args.directory, getattr(args, option))
        times = capture.options.repeat
    print(json.dumps({"branches": times * len(capture.records),
                      "instructions": times * capture.instructions}))


if __name__ == "__main__":
    main()
