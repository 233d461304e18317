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


def many_mappings(protocol, directory, count):
    """One process that maps a library at `count` addresses, and then calls each."""
    scenario, isa = _scenario(protocol), ISAS[protocol]
    libraries = [Program(isa, "entry: add; ret", 0x10000000 + 2 * PAGE * i, "/usr/lib/lib.so",
                         pie=True) for i in range(count)]
    thread = scenario.spawn(worker(isa, "app", 1), *libraries)
    for library in libraries:
        lap(thread, library.base)
    settle(thread)
    return record(scenario, protocol, directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", choices=ISAS)
    parser.add_argument("directory")
    size = parser.add_mutually_exclusive_group(required=True)
    for option in ("--repeat", "--threads", "--mappings", "--megabytes"):
        size.add_argument(option, type=int, metavar="N")
    args = parser.parse_args()
    if args.threads and args.protocol == "bts":
        parser.error("BTS cannot tell the threads of one CPU apart")
    if args.megabytes:
        capture, times = huge_trace(args.protocol, args.directory, args.megabytes)
    else:
        build = long_trace if args.repeat else many_threads if args.threads else many_mappings
        capture = build(args.protocol, args.directory, args.repeat or args.threads or args.mappings)
        times = capture.options.repeat
    print(json.dumps({"branches": times * len(capture.records),
                      "instructions": times * capture.instructions}))


if __name__ == "__main__":
    main()
