"""Each output is true and the same on any number of threads. CI also runs this under TSan."""
import json
from collections import Counter

import pytest

import builder
import edges
import views
from command import TIMED_FIELDS, losses, parse, readable, tracedec
from processes import busy_processes

WITHIN = "f7"


@pytest.fixture(scope="module", params=["pt", "etm4"])
def machine(request, tmp_path_factory):
    scenario, processes = busy_processes(request.param)
    return builder.record(scenario, request.param, tmp_path_factory.mktemp("threads"),
                          per_cpu=True, sync_period=80), processes


@pytest.fixture
def capture(machine):
    return machine[0]


@pytest.fixture
def processes(machine):
    return {process.thread.task.tid: process for process in machine[1]}


@pytest.fixture(params=[None, "20000"], ids=["roomy cache", "tiny cache"])
def output(request, capture, monkeypatch):
    """What the command prints, which must not depend on the threads or the pieces."""
    if request.param:
        monkeypatch.setenv("TRACEDEC_CACHE_BYTES", request.param)

    def text(*arguments):
        first, *others = (tracedec(capture, *arguments, f"-j{jobs}", piece_bytes=64).stdout
                          for jobs in (1, 2, 7))
        assert others == [first, first]
        return first
    return text


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def by_thread(branches):
    return readable(sorted(branches, key=lambda branch: branch[0]))


def weights(processes):
    return sum((process.weights for process in processes.values()), Counter())


def test_branches(output, capture):
    lines = parse(output("--branches", "--ns", "-F", TIMED_FIELDS))
    assert by_thread(line.branch for line in lines) == by_thread(capture.branches)
    assert [line.time for line in lines] == sorted(line.time for line in lines)
    assert {line.cpu for line in lines} == {0, 1, 2, 3}


def test_edges(output, capture):
    assert edges.parse(output("--coverage=edges")) == edges.true_edges(capture.branches)


def test_folded(output, processes):
    assert views.parse(output("--folded")) == weights(processes)


def test_summary(output, capture):
    totals = json.loads(output("--summary", "--json"))
    assert (totals["instructions"], totals["branches"], losses(totals)) == \
        (capture.instructions, len(capture.records), {})


def test_within(output, capture, processes):
    inside = {stack: weight for stack, weight in weights(processes).items()
              if WITHIN in stack.split(";")}
    assert views.parse(output("--folded", "--within", WITHIN)) == inside != {}
    found = [line.branch for line in parse(output("--within", WITHIN, "-F", "tid,flags,ip,addr"))]
    for tid, process in processes.items():
        true = [branch for branch in capture.branches
                if branch[0] == tid and branch[1] in ("call", "return")]
        assert [branch for branch in found if branch[0] == tid and branch in true] == \
            [branch for branch, (_, before, _) in zip(true, process.transfers)
             if WITHIN in before]


def test_call_ret_trace(output, processes):
    lines = objects(output("--call-ret-trace", "--json"))
    for tid, process in processes.items():
        deeper = [(kind, max(stacks, key=len)) for kind, *stacks in process.transfers]
        assert [(line["flags"], line["depth"], line["function"]) for line in lines
                if line["tid"] == tid and line["flags"] in ("call", "return")] == \
            [(kind, len(stack) - 1, stack[-1]) for kind, stack in deeper]


def test_last(output, capture, processes):
    reports = {report["tid"]: report for report in objects(output("--last=5", "--json"))}
    assert set(reports) == set(processes)
    for tid, report in reports.items():
        true = [branch[1:] for branch in capture.branches if branch[0] == tid]
        assert report["branches"] == len(true)
        found = views.unfolded(report["last"])
        assert len(found) >= 5 and found == true[-len(found):]
        assert [frame["sym"] for frame in report["stack"]] == processes[tid].stack[::-1]
