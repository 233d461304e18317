"""The hot loops remember what packets did at a block. Paths that come again must come back exactly.

Each is long enough for most keys to be replayed, and is checked as records and as edge totals,
which are replayed in another form.
"""
import random

import pytest

from builder import Program, Scenario
from builder.options import ISAS
from builder.walks import random_program, wander
from command import check, tracedec
from edges import parse, true_edges

ENCODINGS = pytest.mark.parametrize("protocol, settings", [
    ("pt", {}), ("pt", {"return_compression": False}), ("pt", {"deferred_tips": True}),
    ("pt", {"long_tnt": True}), ("etm4", {}), ("etm4", {"return_stack": True}),
    ("ete", {"return_stack": True})], ids=str)


def check_both_forms(capture):
    for jobs in "-j1", "-j3":
        check(capture, jobs, piece_bytes=3000)
        edges = tracedec(capture, "--coverage=edges", jobs, piece_bytes=3000).stdout
        assert parse(edges) == true_edges(capture.branches)


@ENCODINGS
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_long_walk_through_little_code(record, protocol, settings, seed):
    rng, scenario = random.Random(seed), Scenario()
    program = random_program(rng, ISAS[protocol], functions=3, blocks=3)
    wander(scenario.spawn(program), rng, program, 40_000, exceptions=0.0005).interrupt()
    check_both_forms(record(scenario, protocol, seed=seed, **settings))


@ENCODINGS
@pytest.mark.slow
def test_recursion_to_any_depth_from_two_callers(record, protocol, settings):
    """The same packets return to different places, and from a stack that has overflowed."""
    rng, scenario = random.Random(0), Scenario()
    thread = scenario.spawn(Program(ISAS[protocol], """
        main:  call down; jcc main; syscall
        down:  jcc .out; jcc .other; call down; ret
        .other: call down; add
        .out:  ret""".replace("jcc", "jcc" if protocol == "pt" else "b.ne")))
    for _ in range(300):
        thread.take()
        depth = rng.choice((0, 1, 2, 3, 9, 15, 16, 17, 63, 64, 65, 100))
        for _ in range(depth):
            thread.skip()
            (thread.take() if rng.random() < 0.1 else thread.skip()).take()
        thread.take()
        for _ in range(depth + 1):
            thread.take()
        thread.take()
    thread.interrupt()
    check_both_forms(record(scenario, protocol, sync_period=20_000, **settings))


@ENCODINGS
def test_a_row_of_calls_that_needs_no_packet(record, protocol, settings):
    """One key pushes more return addresses than a hop's slot holds."""
    scenario = Scenario()
    chain = "\n".join(f"f{i}: call f{i + 1}; ret" for i in range(12))
    thread = scenario.spawn(Program(ISAS[protocol], f"main: icall; jmp main\n{chain}\nf12: ret"))
    for lap in range(400):
        first = lap * 5 % 13
        thread.take(f"f{first}")
        for _ in range(2 * (12 - first) + 2):
            thread.take()
    thread.take("f12").take().interrupt()
    check_both_forms(record(scenario, protocol, **settings))
