"""Many processes on many CPUs: every record has the right code, thread, CPU and time."""
import re

import pytest

from builder import ISAS, Program, Scenario, stub_kernel
from builder.program import kernel as build_kernel
from builder.simple import PACKETS, begin
from builder.systems import busy_machine, lap, park, settle, worker
from command import TIMED_FIELDS, branches, check, decode, losses, readable, summary, tracedec

# CoreSight's timestamps follow the instructions that they date, so a decoder may count back.
SLACK = 1000


def check_by_thread(capture, *arguments, **settings):
    lines = decode(capture, *arguments, fields=TIMED_FIELDS, **settings)
    times = [line.time for line in lines]
    assert times == sorted(times)
    lines.sort(key=lambda line: line.tid)
    truth = sorted(capture.records, key=lambda true: true.tid)
    assert readable(line.branch for line in lines) == readable(true.branch for true in truth)
    for line, true in zip(lines, truth):
        assert (line.comm, line.pid, line.cpu) == (true.comm, true.pid, true.cpu), true
        assert true.time - SLACK <= line.time <= true.until, true
    totals = summary(capture, *arguments, **settings)
    assert (totals["instructions"], losses(totals)) == (capture.instructions, {})


@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("protocol, settings", [
    ("etm4", {}), ("etm4", dict(sinks=dict.fromkeys(range(4), 1))),
    ("ete", dict(context="vmid", metadata_version=2)), ("pt", {}), ("pt", dict(mtc=False)),
    ("pt", dict(pipe=True))], ids=str)
def test_a_busy_machine(record, protocol, engine, kernel, settings):
    capture = record(busy_machine(ISAS[protocol], kernel), protocol, per_cpu=True, cpu_wide=kernel,
                     sync_period=80, **settings)
    check_by_thread(capture, "-j", 1, engine=engine)
    check_by_thread(capture, "-j", 4, engine=engine, piece_bytes=64)


@pytest.mark.parametrize("option, value, wanted", [
    ("--tid", "201", lambda line: line.tid == 201), ("--pid", "200", lambda line: line.pid == 200),
    ("-C", "2,3", lambda line: line.cpu in (2, 3)),
    ("--comms", "compiler,viewer", lambda line: line.comm in ("compiler", "viewer"))],
    ids=["tid", "pid", "cpu", "comms"])
@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_a_filter_keeps_its_part_of_the_whole(record, protocol, option, value, wanted):
    capture = record(busy_machine(ISAS[protocol], True), protocol, cpu_wide=True)
    part = list(filter(wanted, decode(capture, fields=TIMED_FIELDS)))
    assert part and decode(capture, option, value, fields=TIMED_FIELDS) == part


@pytest.mark.parametrize("protocol", PACKETS)
def test_two_programs_at_one_address_take_turns_on_one_cpu(record, protocol, engine):
    isa = ISAS[protocol]
    scenario = Scenario(stub_kernel(isa))
    running = park(lap(scenario.spawn(worker(isa, "first", 1))))
    waiting = running.fork(200)
    running, waiting = running.switch_to(waiting), running
    running.exec(worker(isa, "second", 4))
    for _ in range(4):
        running, waiting = park(lap(running)).switch_to(waiting), running
    settle(running)
    capture = record(scenario, protocol, cpu_wide=True)
    check_by_thread(capture, engine=engine)

    lines = tracedec(capture, "-F", "tid,ip,sym,dso", engine=engine).stdout.splitlines()
    assert len(lines) == len(capture.records)
    for line, true in zip(lines[1:], capture.records[1:]):
        symbol, image = re.search(r"(\S+) \((.*)\)", line).groups()
        if true.source in scenario.kernel.instructions:
            assert symbol in scenario.kernel.labels, line
        else:
            assert image.endswith("/usr/bin/" + true.comm), line


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_static_key_has_its_old_bytes_before_the_patch_and_its_new_after(record, protocol,
                                                                           engine):
    scenario, thread = begin(protocol, "main: nop; syscall; jcc main")
    for statement in "jmp .key_on", "wide_nop", "jmp .key_on":
        thread.interrupt().resume().syscall().patch(".key", statement).resume().take()
    thread.interrupt().resume().syscall().resume().take()
    capture = record(scenario, protocol, per_cpu=True)
    check(capture, engine=engine)
    assert [source for _, _, source, _ in capture.branches].count(thread.address(".key")) == 2


def test_files_and_functions_are_filtered_by_where_a_branch_comes_from(record, tmp_path):
    capture = record(busy_machine("x86-64", True), "pt", cpu_wide=True)
    fields = "-F", "ip,sym,dso"
    whole = tracedec(capture, *fields).stdout.splitlines()
    symbol, path = re.search(r"(\S+) \((/.*)\)", next(x for x in whole if "/usr/" in x)).groups()
    (tmp_path / "list").write_bytes(f"\ufeffunknown\r\n{symbol}\r\n".encode())
    for arguments, text in [(("--dsos", path), f"({path})"),
                            (("--dsos", "other, " + path.split("/")[-1]), f"({path})"),
                            (("-S", symbol), f" {symbol} "),
                            (("-S", f"file://{tmp_path}/list"), f" {symbol} ")]:
        part = [line for line in whole if text in line]
        assert 0 < len(part) < len(whole)
        assert tracedec(capture, *fields, *arguments).stdout.splitlines() == part


def test_time_is_filtered_by_seconds_and_by_shares(record):
    capture = record(busy_machine("x86-64", True), "pt", cpu_wide=True)
    whole = decode(capture, fields=TIMED_FIELDS)
    start, stop = whole[len(whole) // 3].time, whole[len(whole) // 2].time

    def seconds(time):
        return f"{time // 10**9}.{time % 10**9:09}"

    def part(times):
        return decode(capture, "--time", times, fields=TIMED_FIELDS)

    assert part(f"{seconds(start)},{seconds(stop)}") == \
        [line for line in whole if start <= line.time <= stop]
    assert part(f",{seconds(start)} {seconds(stop)},") == \
        [line for line in whole if not start < line.time < stop]
    quarters = [part("25%"), part("25%/2"), part("50%-75%,75%-100%")]
    assert all(quarters) and sum(quarters, []) == whole


@pytest.mark.parametrize("arguments", [("-C", "3-1"), ("--tid", "x"), ("--comms", ","),
                                       ("--time", "2,1"), ("--time", "60%/2"), ("--time", "1;2")])
def test_a_bad_filter_is_refused(record, arguments):
    capture = record(busy_machine("x86-64", False), "pt", per_cpu=True)
    assert len(tracedec(capture, *arguments, status=2).stderr.splitlines()) == 1


def test_a_pt_thread_changes_at_switch_to_not_at_the_record(record, engine):
    """The kernel writes the record first, and goes on for a while on the old thread's stack."""
    scenario = Scenario(build_kernel("x86-64", """
        syscall_entry: nop; .reported: call account; icall; sysret
        __switch_to:   nop; ret
        account:       add; ret"""))
    running = scenario.spawn(Program("x86-64", "main: syscall; jcc main")).syscall()
    waiting = running.to(".reported").fork(200)
    for _ in range(5):
        running, waiting = running.switch_to(waiting), running
        running.take().take().take("__switch_to").take().take().take().syscall().to(".reported")
    capture = record(scenario, "pt", per_cpu=True, cpu_wide=True)
    expected, tid = [], 100
    for true in capture.records:
        expected.append((tid, *true.branch[1:]))
        tid = true.tid if true.target == running.address("__switch_to") else tid
    assert expected != capture.branches
    assert readable(branches(capture, engine=engine)) == readable(expected)


def test_filters_that_leave_nothing_say_so(record):
    result = tracedec(record(busy_machine("x86-64", False), "pt", per_cpu=True), "--comms", "none")
    assert result.stdout == "" and "no branch passes the filters" in result.stderr
