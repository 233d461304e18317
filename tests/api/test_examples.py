"""The programs of examples/, which use only the public header."""
import json
import subprocess

import pytest

from board_logs import board_log, loop
from calls import nested
from command import BRANCH_FIELDS, TIMEOUT, TRACEDEC, losses, parse


def example(name, *arguments, status=0):
    result = subprocess.run([TRACEDEC.parent / "examples" / name, *map(str, arguments)],
                            capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == status, result.stderr
    return result


def test_the_fuzzer_finds_the_planted_bug_only_with_feedback():
    assert example("fuzzer").stdout.endswith(": TRACE!\n")
    assert example("fuzzer", "--blind", status=1).stdout.startswith("no crash")


def test_the_sink_names_each_call(record):
    capture = record(nested("etm4"), "etm4")
    assert example("custom_sink", capture.perf_data, capture.symfs).stdout.splitlines() == [
        "main -> work", "work -> leaf", "main -> leaf"]


@pytest.mark.parametrize("protocol", ["pt", "etm4"])
def test_the_reader_gives_the_stack_at_each_instruction(record, protocol):
    capture = record(nested(protocol), protocol)
    stacks = ["main"] * 2 + ["work main"] * 3 + ["leaf work main"] * 2 + ["work main"] + \
        ["tail main"] * 5 + ["main"] + ["leaf main"] * 2 + ["main", ""]
    numbers = range(len(stacks))[::-1]
    assert example("backtrace", capture.perf_data, capture.symfs, *numbers).stdout.splitlines() == \
        [f"{number}: {stacks[number]}".strip() for number in numbers]


@pytest.mark.parametrize("protocol", ["pt", "etm4"])
def test_the_source_unwraps_code_and_each_cpus_trace(record, tmp_path, protocol):
    (code, first, of_first), (_, second, of_second) = (loop(record, protocol, n) for n in (30, 9))
    log = board_log(tmp_path / "log", code, ("T", 0, first[:41]), ("T", 3, second),
                    ("T", 0, first[41:]))
    for cpu, truth in ((0, of_first), (3, of_second)):
        output = example("custom_source", log, f"fields={BRANCH_FIELDS}", f"cpu={cpu}", "strict")
        assert [line.branch[1:] for line in parse(output.stdout)] == truth


def test_the_source_marks_a_loss(record, tmp_path):
    code, trace, _ = loop(record, "pt", 5)
    log = board_log(tmp_path / "log", code, ("T", 0, trace), ("L", 0, trace))
    totals = json.loads(example("custom_source", log, "summary", "json").stdout)
    assert (totals["inputs"][0]["format"], losses(totals)) == ("board log", {"lost data": 1})


@pytest.mark.parametrize("records, cut, words", [
    ([("X", 0, b"")], 0, "unknown kind"), ([("T", 0, b"abc")], 1, "too large"),
    ([("T", 0, b"")], 1, "cut short"), ([("C", 0, b"abc")], 0, "holds no trace"),
    ([("T", 1 << 20, b"abc")], 0, "CPU 1048576")])
def test_the_source_refuses_damage(tmp_path, records, cut, words):
    log = board_log(tmp_path / "log", *records)
    log.write_bytes(log.read_bytes()[:log.stat().st_size - cut])
    assert words in example("custom_source", log, status=2).stderr
