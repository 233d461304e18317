"""A session's problems as data, and one run after another."""
import json

import pytest

from builder import Program
from builder.simple import LOOP, begin, laps
from calls import NESTED_WEIGHTS, nested
from command import BRANCH_FIELDS, parse
from library import branches, given, problems, records, use

# Ways to go through all of the stream.
WAYS = {"write": ["write"], "read": ["read"], "reader": ["open=0", "next", "close"],
        "reader, thrice": ["open=1", "next=4", "instruction=0", "next", "time=0", "next", "close"]}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)

OUTPUTS = ["--branches --fields=+srcline --ns", "--summary --json", "--summary", "--branches",
           "--folded --weight=time --fields=comm --max-stack=1", "--folded", "--last=2",
           "--coverage=edges --cut-off=0x400010", "--coverage=afl", "--itrace=i3ig --inline",
           "--itrace=b", "--call-trace", "--stacks --stack-period=5 --no-inline", "--stacks",
           "--timeline --json --min-duration=1ms", "--timeline --json", "--insn-trace",
           "--golden --match=calls --match-also=time", "--golden", "--itrace",
           "--packets", "--call-ret-trace",
           "--itrace=i3il4 --fields=+brstack", "--flamegraph", "--last=3 --json"]


@each_way
@pytest.mark.parametrize("protocol", ["pt", "etm4"])
def test_problems_are_data(record, protocol, way):
    isa = {"pt": "x86-64", "etm4": "a64"}[protocol]
    library = Program(isa, "lost: nop; jcc .a; .a: ret", 0x7f0000000000, path="/usr/lib/lost.so")
    scenario, thread = begin(protocol, "main: nop; test: jcc main; icall; jcc main",
                             libraries=[library])
    for _ in range(3):
        laps(thread, 2).overflow()
    laps(laps(thread, 1).skip().take("lost").take().take().take().sync(), 2)
    capture = record(scenario, protocol)
    capture.image(library).unlink()
    outcome, found = problems(use(*given(capture), *way, "problems")[-1])
    assert outcome == "result" and all(p.cure and p.message.endswith(p.cure) for p in found)
    assert {(problem.reason, problem.count, problem.file) for problem in found} == \
        {("overflow", 3, ""), ("no image", 1, library.path)}
    missing, = (problem for problem in found if problem.file)
    assert missing.address == library.labels["lost"]
    assert 0 < missing.bytes < len(*capture.streams.values())
    assert problems(use(*given(capture), "--strict", *way, "problems")[-1]) == ("open", found)


@each_way
@pytest.mark.parametrize("option, words", [
    ("--within=mian", "mian"), ("--tid=7", "no branch passes"), ("--protocol=pt", "--protocol"),
    ("--bin=/bin/sh@0x1000", "/bin/sh")])
def test_an_option_that_does_nothing_is_a_problem(record, way, option, words):
    capture = record(laps(begin("pt", LOOP)[1], 3).scenario, "pt")
    _, found = problems(use(*given(capture), option, *way, "problems")[-1])
    assert [problem.reason for problem in found if words in problem.message] == [None]


def test_outputs_and_readers_take_turns(record):
    capture = record(nested("pt"), "pt")
    lines, totals, _, pulled, _, folded, called_back = use(
        *given(capture), "--branches", f"--fields={BRANCH_FIELDS}", "write", "--json", "--summary",
        "write", "open=0", "next", "close", "--folded", "write", "read")
    assert [line.branch for line in parse(lines)] == capture.branches
    assert json.loads(totals)["instructions"] == capture.instructions
    assert branches(records(pulled)) == branches(records(called_back)) == capture.branches
    assert dict(map(str.split, folded.splitlines())) == \
        {stack: str(weight) for stack, weight in NESTED_WEIGHTS.items()}


@pytest.mark.slow
@pytest.mark.parametrize("outputs_first", [True, False])
def test_an_output_is_the_same_after_any_other(record, outputs_first):
    options = given(record(nested("pt"), "pt", per_cpu=True))
    steps = {output: [*output.split()[::1 if outputs_first else -1], "write"] for output in OUTPUTS}
    alone = {output: use(*options, *steps[output])[0] for output in OUTPUTS}
    for first in OUTPUTS:
        others = [output for output in OUTPUTS if output.split()[0] != first.split()[0]]
        texts = use(*options, *(step for other in others for step in steps[first] + steps[other]))
        assert dict(zip(others, texts[1::2])) == {other: alone[other] for other in others}, first


def test_options_stay_unless_a_named_output_is_replaced(record):
    capture = record(nested("pt"), "pt")
    _, totals, again = use(*given(capture), "--json", "write", "--summary", "write", "--summary",
                           "write")
    assert json.loads(totals)["instructions"] == capture.instructions and again == totals


def test_two_outputs_before_a_run_are_refused(record):
    capture = record(nested("pt"), "pt")
    refusal = use(*given(capture), "--summary", "write", "--folded", "?--timeline")[-1]
    assert refusal.startswith("error 1: --folded and --timeline are both outputs")
