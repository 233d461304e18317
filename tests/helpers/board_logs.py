"""Writes the format that examples/custom_source.c reads."""
import struct

from builder import Program, Scenario
from builder.simple import LOOP, laps


def board_log(path, *records):
    path.write_bytes(b"BOARDLOG" + b"".join(struct.pack("<3Q", ord(kind), place, len(data)) + data
                                            for kind, place, data in records))
    return path


def loop(record, protocol, count):
    """The record of some code, a trace of it, and its true (kind, from, to)."""
    scenario = Scenario()
    program = Program("x86-64" if protocol == "pt" else "a64", LOOP)
    laps(scenario.spawn(program), count).interrupt()
    capture = record(scenario, protocol)
    [trace] = capture.streams.values()
    return ("C", program.base, bytes(program.code)), bytes(trace), \
        [branch[1:] for branch in capture.branches]
