"""A capture of code that a JIT made, with its jitdump file."""
import struct

from builder import ISAS, Program
from builder.clocks import ARM_COUNTER, TSC
from builder.simple import begin

ARENA = 0x7f0000001000
DUMP = "/var/jit/jit-100.dump"


def region(isa, path, base):
    return Program(isa, "nop * 256", base, path)


def jit(record, protocol, ticks=True, path=DUMP, move=True,
        second="second: jmp .out; udf; .out: ret", **settings):
    """Runs `first`, then `second` in its place, then `second` where it was moved to."""
    isa, clock = ISAS[protocol], TSC if protocol == "pt" else ARM_COUNTER
    memory, marker = region(isa, "//anon", ARENA), region(isa, path, ARENA + 0x10000)
    scenario, thread = begin(protocol, "main: nop; site: icall; syscall; jmp main", False,
                             [marker, memory])
    dump = struct.pack("<6I2Q", 0x4a695444, 1, 40, 62 if protocol == "pt" else 183, 0, 100, 0,
                       ticks)
    for listing, base, index in [("first: nop; nop; ret", ARENA, 1), (second, ARENA, 2),
                                 (second, ARENA + 0x80, 2)][:2 + move]:
        code = Program(isa, listing, base)
        if base == ARENA:
            body = struct.pack("<4Q", base, base, len(code.code), index) + \
                listing.split(":")[0].encode() + b"\0" + code.code
        else:
            body = struct.pack("<5Q", base, ARENA, base, len(code.code), index)
        now = scenario.tick()
        dump += struct.pack("<IIQII", base != ARENA, 24 + len(body),
                            clock.ticks(now) if ticks else now, 100, 100) + body
        thread.load(memory).space.add(code)  # as mprotect reports it
        thread.to("site").take(base).syscall()
    capture = record(scenario, protocol, **{"per_cpu": True, "return_compression": False}
                     | settings)
    capture.image(marker).write_bytes(dump)
    return capture, capture.image(marker)
