"""Stacks rebuilt from the paths of real programs, against those that the programs unwound."""
import functools

import pytest

from emulated import ARCHES, Run
from stacks import stacks_at

pytestmark = pytest.mark.slow

PROTOCOLS = {"a64": "etm4", "x86-64": "pt"}
STATIC = "-static-pie"
THUNKS = ("-mindirect-branch=thunk", "-mfunction-return=thunk", "-fcf-protection=none")
each_isa = pytest.mark.parametrize("isa", ARCHES)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return functools.cache(lambda *arguments: Run(tmp_path_factory.mktemp("run"), *arguments))


def text(addresses):
    return " ".join(f"{address:x}" for address in addresses)


def rebuilt(program, capture):
    """At each checkpoint, the return addresses under checkpoint() itself."""
    return [[frame.return_address for frame in stack.frames[:-1]]
            for stack in stacks_at(capture, program.mark)]


def compare(program, capture):
    assert len(program.stacks) > 5
    assert list(map(text, rebuilt(program, capture))) == list(map(text, program.stacks))


@each_isa
@pytest.mark.parametrize("source", ["calls.c", "jumps.c", "signals.c", "throws.cc", "coroutines.c"])
def test_every_checkpoint_has_the_programs_own_stack(run, record, isa, source):
    program = run(isa, source, STATIC)
    compare(program, program.record(record, PROTOCOLS[isa]))


@pytest.mark.parametrize("isa, protocol", [*PROTOCOLS.items(), ("x86-64", "bts")])
def test_signals_with_a_traced_kernel(run, record, isa, protocol):
    program = run(isa, "signals.c", STATIC)
    compare(program, program.record(record, protocol, kernel=True))


@pytest.mark.parametrize("kernel", [False, True])
def test_signals_without_the_vdso(run, record, kernel):
    program = run("a64", "signals.c", STATIC)
    compare(program, program.record(record, "etm4", kernel=kernel, missing=["vdso"]))


@each_isa
def test_lazy_binding_through_the_plt(run, record, isa):
    program = run(isa, "calls.c", "-Wl,-z,lazy")
    compare(program, program.record(record, PROTOCOLS[isa]))


@pytest.mark.parametrize("stripped", [False, True])
def test_retpolines_and_return_thunks(run, record, stripped):
    program = run("x86-64", "calls.c", STATIC, *THUNKS)
    compare(program, program.record(record, "pt", stripped=stripped))


@each_isa
@pytest.mark.parametrize("source", ["calls.c", "jumps.c", "signals.c"])
def test_stripped_programs(run, record, isa, source):
    # Without symbols, a return that a handler moves far looks like the start of another handler.
    program = run(isa, source, STATIC, *["-DDISTANCE=4"] * (source == "signals.c"))
    compare(program, program.record(record, PROTOCOLS[isa], stripped=True))


@pytest.mark.parametrize("isa, source",
                         [("a64", "calls.c"), ("a64", "signals.c"), ("x86-64", "throws.cc")])
def test_a_trace_that_starts_in_the_middle_has_the_inner_frames(run, record, isa, source):
    program = run(isa, source, STATIC)
    third = [i for i, address in enumerate(program.path) if address == program.mark][2]
    stacks = rebuilt(program, program.record(record, PROTOCOLS[isa], start=third + 1))
    assert len(stacks) == len(program.stacks) - 3 and max(map(len, stacks)) > 1
    assert list(map(text, stacks)) == [text(truth[len(truth) - len(stack):])
                                       for stack, truth in zip(stacks, program.stacks[3:])]
