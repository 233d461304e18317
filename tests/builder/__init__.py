"""Builds trace captures, and their true branch streams, from short scenarios.

    app = Program("a64", "main: nop; jmp far; nop; far: nop; call main")
    scenario = Scenario(stub_kernel("a64"))
    thread = scenario.spawn(app)
    thread.take().fault().resume().take()
    capture = record(scenario, "etm4", directory)

`capture.records` and `capture.instructions` come from the path and the rules of the branch
stream. Nothing here decodes trace.

    isa, program, elf      instructions, their layout, the files that hold them
    scenario, events       the path, as protocol-neutral events
    truth                  events to branch records
    etm4, etm3, pt, bts    events to packets; frames is CoreSight's formatter
    mtb                    a Cortex-M with its Micro Trace Buffer, apart from all the rest
    perfdata, pmus         the container, and what it says about each kind of trace unit
    stacks                 a perf.data of sampled stacks, with no trace
    packing                a perf.data cut into records, and compressed
    kdebug                 Apple's kdebug files, with kperf's events
    options, recorder      how a scenario is recorded; buffers and sideband
    capture                writes all of the above into a directory
    simple, walks, systems scenarios: with one thread, random, of a busy machine
    scale, samples         commands that write large captures, and testdata/
    heavy                  the command that writes long ETMv4 captures of real workloads' shapes
    picture                the command that writes the capture for the flame graph in docs/
"""
from .capture import Capture, record
from .options import ISAS
from .program import Program, kernel, stub_kernel
from .scenario import Scenario

__all__ = ["ISAS", "Capture", "Program", "Scenario", "kernel", "record", "stub_kernel"]
