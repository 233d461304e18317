"""--last: the way to where a trace ends."""
import json
import shutil
import subprocess

import pytest

from builder import Program, Scenario
from builder.program import kernel
from builder.simple import ALL, ARM, PACKETS, begin
from command import run, tracedec
from views import unfolded

CRASH = """
    main:     nop; call dispatch; udf
    dispatch: nop; call leaf; site: icall; udf
    leaf:     ret"""


def report(capture, count=50):
    return [json.loads(line) for line in
            tracedec(capture, "--last", count, "--json").stdout.splitlines()]


def symbols(frames):
    return [frame["sym"] for frame in frames]


@pytest.mark.parametrize("protocol", ALL)
def test_the_last_branches_are_the_end_of_the_truth(record, protocol):
    listing = "".join(f"f{i}: nop; call f{i + 1};" for i in range(30)) + "f30: icall; f31: udf"
    scenario, thread = begin(protocol, listing)
    capture = record(thread.to("f30").take("f31").scenario, protocol)
    only, = report(capture, 7)
    assert unfolded(only["last"]) == [branch[1:] for branch in capture.branches[-7:]]
    assert (only["tid"], only["branches"]) == (100, len(capture.branches))
    assert symbols(only["stack"])[-31:] == [f"f{i}" for i in range(30, -1, -1)]


@pytest.mark.parametrize("protocol", ARM)
def test_a_call_through_a_null_pointer_shows_the_call_the_fault_and_the_stack(record, protocol):
    scenario, thread = begin(protocol, CRASH)
    thread.to("site").take(0).fault().take()
    capture = record(scenario, protocol)
    only, = report(capture)
    assert ("call", thread.address("site"), 0) in unfolded(only["last"])
    assert ("int", 0, thread.address("fault_entry")) in unfolded(only["last"])
    assert only["exception"]["ip"] == "0x0" and "fault" in only["exception"]["cause"]
    assert symbols(only["stack"])[-3:] == [None, "site", "main"]
    text = tracedec(capture, "--last", 50).stdout
    assert "The trace ends in an exception" in text and "=> 0\n" in text


@pytest.mark.parametrize("protocol", PACKETS)
def test_an_exception_that_returned_did_not_end_the_trace(record, protocol):
    scenario, thread = begin(protocol, "main: call work; work: nop; test: jcc work; udf")
    thread.take().step().fault().resume().take()
    only, = report(record(scenario, protocol))
    assert only["exception"] is None and symbols(only["stack"])[1:] == ["main"]


def test_a_handler_that_spins_is_one_line_and_hides_nothing(record):
    scenario = Scenario(kernel("a64", "fault_entry: nop; b spin; spin: b spin"))
    thread = scenario.spawn(Program("a64", CRASH))
    thread.to("site").take(0).fault().take()
    for _ in range(5000):
        thread.take()
    lines = tracedec(record(scenario, "etm4"), "--last", 8).stdout.splitlines()
    spins = [line for line in lines if line.count("spin+0x0") == 2]
    assert len(spins) == 1 and spins[0].endswith("(4,999 times)")  # the last is the "tr end"
    assert any(line.split()[0] == "call" and line.endswith("=> 0") for line in lines)


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_loops_within_loops_are_folded_whatever_their_counts(record, protocol):
    scenario, thread = begin(protocol, """
        main:  call blink; udf
        blink: call delay; jmp blink
        delay: nop; test: jcc delay; ret""", kernel=False)
    thread.take()
    turns = [3 + number % 5 for number in range(200)]
    for count in turns:
        thread.take()
        for _ in range(count):
            thread.to("test").take()
        thread.skip().take().take()
    thread.take().skip().take()
    only, = report(record(scenario, protocol), 12)
    assert unfolded(only["last"][:2])[1][:2] == ("call", thread.address("main"))
    assert [moment["times"] for moment in only["last"] if "loop" in moment] == [sum(turns), 200]


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_gap_is_shown_and_the_frames_beyond_it_are_marked(record, protocol):
    scenario, thread = begin(protocol, """
        main: call outer; udf
        outer: nop; jcc .on; .on: call inner; udf
        inner: nop; here: nop; jcc last; udf
        last: syscall""", kernel=False)
    thread.take().skip().overflow().unseen(lambda t: t.to("here")).take().syscall()
    only, = report(record(scenario, protocol))
    assert [moment["gap"] for moment in only["last"] if "gap" in moment] == ["overflow"]
    assert [(frame["sym"], "inferred" in frame) for frame in only["stack"]] == \
        [("last", False), ("outer", True), ("main", True)]


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a cross compiler")
def test_inlined_functions_have_their_names_and_lines(record, tmp_path):
    (tmp_path / "board.c").write_text(
        "void (*volatile hook)(void);\n"
        "static inline __attribute__((always_inline)) void notify(void)\n"
        "{ hook(); }\n"
        "void _start(void)\n"
        "{ for (;;) notify(); }\n")
    subprocess.run(["aarch64-linux-gnu-gcc", "-O2", "-g", "-nostdlib", "-static", "-no-pie",
                    "-Wl,-Ttext=0x400000", "-o", "board.elf", "board.c"], cwd=tmp_path, check=True)
    listing = subprocess.run(["aarch64-linux-gnu-objdump", "-d", "board.elf"], cwd=tmp_path,
                             check=True, capture_output=True, text=True).stdout
    call = next(int(line.split(":")[0], 16) for line in listing.splitlines() if "\tblr" in line)
    scenario, thread = begin("etm4", f"main: nop * {(call - 0x400000) // 4}; icall", kernel=False)
    capture = record(thread.take(0).fault().scenario, "etm4")
    arguments = "-i", capture.perf_data, "--elf", tmp_path / "board.elf", "--last", 5
    caller = json.loads(run(*arguments, "--json").stdout)["stack"][-1]
    assert [(at["function"], at["srcfile"], at["srcline"]) for at in caller["source"]] == \
        [("notify", str(tmp_path / "board.c"), 3), ("_start", str(tmp_path / "board.c"), 5)]
    assert "(notify at board.c:3, inlined in _start at board.c:5)" in run(*arguments).stdout


@pytest.mark.parametrize("count", ["many", "-1", "10000001"])
def test_a_bad_count_is_refused_before_the_input_is_read(count):
    result = run("-i", "absent", "--last", count)
    assert result.returncode == 2 and "--last" in result.stderr


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_within_and_outside_split_the_stream_by_the_stack(record, protocol):
    scenario, thread = begin(protocol, """
        main: call work; call leaf; syscall
        work: call leaf; jcc .out; udf; .out: ret
        leaf: ret""", kernel=False)
    for _ in range(7):
        thread.take()
    capture = record(thread.syscall().scenario, protocol)
    whole = tracedec(capture).stdout.splitlines()
    assert tracedec(capture, "--within", "work").stdout.splitlines() == whole[2:6]
    assert tracedec(capture, "--outside", "work").stdout.splitlines() == whole[:2] + whole[6:]
    assert tracedec(capture, "--within", "leaf", "--outside", "work").stdout.splitlines() == \
        [whole[7]]
