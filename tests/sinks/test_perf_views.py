"""--call-trace, --call-ret-trace and --itrace, against each scenario's truth and against perf."""
import json
import os
import re
import shutil
import subprocess

import pytest

from builder import Program, Scenario, pt
from builder.simple import ALL, LOOP, PACKETS, begin, laps
from command import TIMEOUT, branches, readable, run, tracedec
from compiled import Linked, build, symbols, tool
from inlining import INLINED

NESTED = """
    main:  nop; call outer; back: nop; test: jcc main; udf
    outer: nop; call inner; again: ret
    inner: add; victim: add; ret"""
MAGIC_TRACE = ("--ns", "--itrace=bep", "-F",
               "pid,tid,time,flags,ip,addr,sym,symoff,synth,dso,event,period")


def objects(capture, *arguments, **settings):
    text = tracedec(capture, "--json", *arguments, **settings).stdout
    return [json.loads(line) for line in text.splitlines()]


def nested(record, protocol, count=2, **settings):
    scenario, thread = begin(protocol, NESTED)
    laps(thread, count)
    return record(scenario, protocol, **settings), thread


def both(folder, symfs, tmp_path, *arguments):
    """Our lines and perf's."""
    arguments = ("-f", "-i", folder / "perf.data", "--symfs", symfs, *arguments)
    perf = subprocess.run(["perf", "script", *arguments], capture_output=True, text=True,
                          env=os.environ | {"HOME": str(tmp_path)}, timeout=TIMEOUT, check=True)
    return run(*arguments).stdout.splitlines(), perf.stdout.splitlines()


@pytest.mark.parametrize("protocol", ALL)
def test_calls_and_returns_stand_at_their_depth(record, protocol):
    capture, _ = nested(record, protocol)
    found = [(line["flags"], line["depth"], line["function"])
             for line in objects(capture, "--call-ret-trace")
             if line["flags"] in ("call", "return")]
    assert [(kind, depth) for kind, depth, _ in found] == \
        2 * [("call", 1), ("call", 2), ("return", 2), ("return", 1)]
    assert [name for _, _, name in found[:2]] == ["outer", "inner"]
    text = tracedec(capture, "--call-trace").stdout
    assert re.findall(r"\t( *)(outer|inner) ", text) == 2 * [(4 * " ", "outer"), (8 * " ", "inner")]


@pytest.mark.parametrize("protocol", ALL)
def test_a_filter_hides_lines_and_leaves_the_depth(record, protocol):
    capture, _ = nested(record, protocol)
    lines = objects(capture, "--call-trace", "-S", "outer")
    assert [(line["depth"], line["function"]) for line in lines] == 2 * [(2, "inner")]


@pytest.mark.parametrize("protocol", ALL)
def test_the_letters_choose_branches(record, protocol):
    capture, _ = nested(record, protocol)
    for letters, kinds in ("c", ("call", "tr end")), ("r", ("return", "tr strt")), ("be", ("",)):
        assert readable(branches(capture, f"--itrace={letters}")) == \
            readable(branch for branch in capture.branches if branch[1].startswith(kinds))
    assert branches(capture, "--itrace=bs3") == branches(capture)[3:]
    for ours, same in ("--itrace=b", "--branches"), ("--itrace=i0nse", "--insn-trace"):
        assert tracedec(capture, ours, "-F", "ip").stdout == \
            tracedec(capture, same, "-F", "ip").stdout


@pytest.mark.parametrize("protocol", PACKETS)
@pytest.mark.parametrize("period", [1, 3, 7, 100])
def test_every_nth_instruction_is_sampled(record, protocol, period):
    capture, _ = nested(record, protocol, 40)
    samples = objects(capture, f"--itrace=i{period}i")
    assert [sample["period"] for sample in samples] == capture.instructions // period * [period]
    every = [line["ip"] for line in objects(capture, "--insn-trace", "-F", "ip")]
    assert [sample["ip"] for sample in samples] == every[period - 1::period]


@pytest.mark.parametrize("protocol", ALL)
def test_a_call_chain_holds_the_return_addresses(record, protocol):
    capture, thread = nested(record, protocol, 1)
    wanted = [hex(thread.address(label)) for label in ("victim", "again", "back")]
    for arguments, depth in (["--itrace=i1ig"], 3), (["--itrace=i1ig2"], 2), \
            (["--itrace=i1ig", "--max-stack", 1], 1):
        sample, = [line for line in objects(capture, *arguments) if line["ip"] == wanted[0]]
        assert [frame["ip"] for frame in sample["callchain"]] == wanted[:depth]


@pytest.mark.parametrize("protocol", ALL)
def test_the_branch_before_a_fault_is_in_the_last_branches_and_the_chain(record, protocol):
    scenario, thread = begin(protocol, NESTED)
    thread.take().fault().resume().take()
    handler = hex(thread.address("fault_entry"))
    sample = next(line for line in objects(record(scenario, protocol), "--itrace=i1igl2")
                  if line["ip"] == handler)
    outer = hex(thread.address("outer"))
    assert [branch["addr"] for branch in sample["brstack"]] == [handler, outer]
    assert sample["brstack"][0]["ip"] == outer
    assert [frame["ip"] for frame in sample["callchain"]] == \
        [handler, outer, hex(thread.address("back"))]


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_gap_is_an_error_line_and_ends_the_last_branches(record, protocol):
    scenario, thread = begin(protocol, LOOP, kernel=False)
    laps(thread, 3).overflow()
    laps(thread.start(), 1)
    capture = record(scenario, protocol)
    error = re.compile(r"^ instruction trace error type 1 time \d+\.\d{9} cpu -?\d+ pid -?\d+ "
                       r"tid -?\d+ ip 0x[0-9a-f]+ code 7: overflow", re.MULTILINE)
    for arguments in ["--call-trace"], ["--call-ret-trace"], ["--itrace"], MAGIC_TRACE:
        assert len(error.findall(tracedec(capture, *arguments).stdout)) == 1
    silent = tracedec(capture, "--itrace=c")
    assert "error" not in silent.stdout and "overflow" in silent.stderr
    lines = objects(capture, "--itrace=i1ile")
    after = lines[[line.get("gap") for line in lines].index("overflow") + 1]
    assert [branch["ip"] for branch in after["brstack"]] == ["0x0"]


@pytest.mark.parametrize("protocol", PACKETS)
def test_frames_from_before_a_gap_are_marked(record, protocol):
    scenario, thread = begin(protocol, "main: call f; udf; f: jcc g; udf; g: nop; nop; syscall",
                             kernel=False)
    thread.take().to("f").overflow().move("g")
    capture = record(thread.start().syscall().scenario, protocol)
    chain = objects(capture, "--itrace=i1ig")[-1]["callchain"]
    assert [frame.get("inferred", False) for frame in chain] == [False] + (len(chain) - 1) * [True]
    assert chain[-1]["sym"] == "main"
    assert tracedec(capture, "--itrace=i1ig").stdout.endswith(" (inferred)\n\n")


def test_a_period_of_time_has_one_sample(record):
    scenario, thread = begin("pt", LOOP, kernel=False)
    for _ in range(30):
        laps(thread, 2).wait(700).sync()
    capture = record(laps(thread, 1).scenario, "pt", per_cpu=True)
    times = {line["time"] // 2000 for line in objects(capture, "--insn-trace", "-F", "time")}
    samples = objects(capture, "--itrace=i2us")
    assert [sample["time"] // 2000 for sample in samples] == sorted(times) and len(times) > 8
    assert "time" not in objects(capture, "--itrace=i2usZ")[0]


def test_transactions(record, engine):
    scenario, thread = begin("pt", """
        main: xbegin fallback; inside: jcc a; udf
        a:    xend; test: jcc main; udf
        fallback: syscall""", kernel=False)
    thread.take().take().take().abort().syscall()
    events = objects(record(scenario, "pt"), "--itrace=x", engine=engine)
    assert [(event["transaction"], int(event["ip"], 16)) for event in events] == [
        (what, thread.address(label))
        for what, label in [("begin", "main"), ("commit", "a"), ("begin", "main"), ("abort", "a")]]


def busy(record):
    scenario, thread = begin("pt", "main: ptwrite; nop; ptwrite; test: jcc main", kernel=False)
    for _ in range(20):
        laps(thread, 3).raw(pt.POWER_EVENTS).wait(500)
    return record(laps(thread, 1).scenario, "pt", per_cpu=True, sync_period=200)


def test_events_say_what_perf_says(record, needs_perf, tmp_path):
    capture = busy(record)
    ours, perfs = both(capture.directory, capture.symfs, tmp_path, "--itrace=wp", "-F",
                       "event,synth")
    # perf names the others only if the capture was recorded with pwr_evt.
    named = re.compile(r" (ptwrite|psb|cbr): ")
    assert list(filter(named.search, ours)) == list(filter(named.search, perfs)) != []
    assert [" ".join(line.split()) for line in ours if not named.search(line)] == 20 * [
        "mwait: hints: 0x20 extensions: 0x1", "pwre: hw: 0 cstate: 2 sub-cstate: 0",
        "exstop: IP: 0", "pwrx: deepest cstate: 1 last cstate: 2 wake reason: 0x1"]


def test_inlined_functions_are_addr2lines(record, tmp_path):
    """A PTWRITE packet and its FUP put a sample at an address of a compiled file."""
    if not tool("gcc", "-dumpmachine").startswith("x86_64"):
        pytest.skip("gcc does not build for x86-64")
    file = build(tmp_path, "a.c", INLINED, "gcc", "-O1", "-g", "-shared", "-nostdlib", "-fPIC")
    linked, start = Linked(file), symbols(file)["hidden"]
    wanted = tool("addr2line", "-fie", file, hex(start)).splitlines()[::2]
    assert wanted == ["inner", "middle", "hidden"]
    scenario = Scenario()
    thread = scenario.spawn(Program("x86-64", "main: nop; icall", 0x20000000), linked)
    thread.take(linked.bias + start).raw(
        bytes.fromhex("0292 00000000 dd") + (linked.bias + start).to_bytes(8, "little"))
    capture = record(thread.interrupt().scenario, "pt")
    shutil.copy(file, capture.image(linked))
    sample, = objects(capture, "--itrace=wg", "--inline")
    assert [frame["sym"] for frame in sample["callchain"]][:3] == wanted
    assert re.findall(r" (\w+)\+0x0 \(inlined\)\n",
                      tracedec(capture, "--itrace=wg", "--inline").stdout) == wanted[:2]
    assert "inlined" not in tracedec(capture, "--itrace=wg").stdout


def test_events_depend_on_no_piece_or_engine_and_change_no_branch(record, engine):
    capture = busy(record)
    lines = objects(capture, "--itrace=bwp", "-j", 1)
    assert objects(capture, "--itrace=bwp", "-j", 3, piece_bytes=64, engine=engine) == lines
    assert [line for line in lines if "event" not in line] == objects(capture)
    assert sum(line.get("event") == "ptwrite" for line in lines) == 2 * 61


@pytest.mark.parametrize("protocol, letters, message", [
    ("etm4", "bw", "only from Intel PT"), ("bts", "bp", "only from Intel PT"),
    ("ete", "bx", "only from Intel PT"), ("bts", "i", "no timestamps"),
    ("pt", "bg", "not to branches"), ("pt", "i9il", "+brstack")])
def test_a_letter_that_cannot_be_served_gets_a_message(record, protocol, letters, message):
    capture, _ = nested(record, protocol)
    assert message in tracedec(capture, f"--itrace={letters}").stderr
    assert tracedec(capture, "--call-trace").stderr == ""


@pytest.mark.parametrize("argument", [
    "--itrace=", "--itrace=q", "--itrace=i5x", "--itrace=ig0", "--itrace=il1025", "--itrace=bs",
    "--itrace=g", "--itrace=i99999999999999999ms", "--max-stack=0", "-F+brstack"])
def test_wrong_usage(argument):
    result = run(argument)
    assert result.returncode == 2 and argument[:2] in result.stderr


@pytest.mark.parametrize("arguments", [
    ("--itrace=i1000il", "-F", "ip,brstack"),
    ("--itrace=i1000il3s20", "-F", "ip,dso,brstack")])
def test_last_branches_equal_perfs(corpus, needs_perf, tmp_path, arguments):
    folder = corpus / "made/pt-real"
    ours, perfs = both(folder, folder / "symfs", tmp_path, *arguments)
    assert ours == perfs != []


@pytest.mark.parametrize("case", ["pt-loopy", "pt-control-flow"])
@pytest.mark.parametrize("arguments", [
    ("--call-ret-trace",), ("--itrace=i7ig",), ("--itrace=i7il", "-F", "ip,sym,dso,brstacksym"),
    ("--itrace=cr", "-F", "+callindent,+flags,+addr"), MAGIC_TRACE])
def test_views_of_real_captures_equal_perfs(corpus, programs, needs_perf, tmp_path, case,
                                            arguments):
    # perf gives a change of frequency the flags and the address of the branch before it.
    ours, perfs = ([line for line in lines if "cbr: 35" not in line]
                   for lines in both(corpus / "captures" / case, programs, tmp_path, *arguments))
    assert ours == perfs != []


@pytest.mark.parametrize("case", ["pt-libxml2", "pt-mruby"])
def test_call_chains_equal_perfs(corpus, needs_perf, tmp_path, case):
    folder = corpus / "captures" / case
    ours, perfs = both(folder, folder / "symfs", tmp_path, "--itrace=i1000ig", "-F", "ip")
    assert [line.removesuffix(" (inferred)") for line in ours] == perfs != []
