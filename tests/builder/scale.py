"""Writes large captures for benchmarks. In tests/: python3 -m builder.scale pt DIR --repeat 1000

Prints the number of branches and instructions that the capture holds.
"""
import argparse
import json
import random

from .capture import record
from .options import ISAS
from .program import PAGE, Program, stub_kernel
from .scenario import Scenario
from .systems import lap, park, settle, worker
from .walks import random_program, wander


def _scenario(protocol):
    needs_kernel = protocol in ("bts", "etm3", "ptm")
    return Scenario(stub_kernel(ISAS[protocol]) if needs_kernel else None)


def long_trace(protocol, directory, repeat, steps=20_000):
    """One random walk, `repeat` times. The capture's truth is that of one."""
    rng, scenario = random.Random(0), _scenario(protocol)
    program = random_program(rng, ISAS[protocol], functions=20)
    thread = wander(scenario.spawn(program).take(), rng, program, steps, exceptions=0.001,
                    unambiguous=True)
    if not scenario.kernel:
        thread.interrupt()
    return record(scenario, protocol, directory, repeat=repeat)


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
    for option in ("--repeat", "--threads", "--mappings"):
        size.add_argument(option, type=int, metavar="N")
    args = parser.parse_args()
    if args.threads and args.protocol == "bts":
        parser.error("BTS cannot tell the threads of one CPU apart")
    build = long_trace if args.repeat else many_threads if args.threads else many_mappings
    capture = build(args.protocol, args.directory, args.repeat or args.threads or args.mappings)
    times = capture.options.repeat
    print(json.dumps({"branches": times * len(capture.records),
                      "instructions": times * capture.instructions}))


if __name__ == "__main__":
    main()
