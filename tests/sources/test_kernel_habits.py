"""What Linux's drivers and perf do to trace on its way into a perf.data."""
import json

import pytest

from builder import ISAS, Program, Scenario, stub_kernel
from builder.packing import FINISHED_ROUND, record_ends
from builder.simple import LOOP, begin, laps
from builder.systems import lap, worker
from builder.walks import random_scenario
from command import branches, check, losses, readable, run, summary, tracedec


def test_samples_that_overlap_are_decoded_once(record, engine):
    scenario = random_scenario(5, "x86-64", False)
    size = len(*record(scenario, "pt", per_cpu=True, sync_period=100).streams.values())
    check(record(scenario, "pt", per_cpu=True, sync_period=100, aux_sample=True,
                 ring_bytes=size // 16 * 8, snapshots=(0.2, 0.4, 0.45, 0.6, 0.8, 1)), engine=engine)


def test_samples_that_are_apart_ask_for_larger_ones(record):
    capture = record(random_scenario(5, "x86-64", False), "pt", per_cpu=True, sync_period=100,
                     aux_sample=True, ring_bytes=400, snapshots=(0.1, 1))
    messages = tracedec(capture).stderr
    assert "--aux-sample" in messages and "record again" not in messages


@pytest.mark.parametrize("record_bytes", [24, 240, 4080, 2400])
def test_a_bts_ring_wraps_without_loss(record, record_bytes):
    scenario, thread = begin("bts", LOOP)
    check(record(laps(thread, 400).scenario, "bts", wrap_bytes=4096, record_bytes=record_bytes))


def test_bts_of_code_at_address_0(record):
    scenario, thread = begin("bts", "main: call leaf; test: jcc main; udf; leaf: ret", base=0)
    check(record(laps(thread, 5).scenario, "bts"))


def test_trbes_padding_does_not_date_the_trace(record, engine):
    scenario = Scenario()
    thread = scenario.spawn(worker("a64", "wrapper", 1))
    for _ in range(3):
        lap(thread).sleep().wake(0)
    lap(lap(thread.exec(worker("a64", "app", 5))).sleep().wake(0))
    check(record(scenario, "ete"), engine=engine)


def test_a_truncated_etr_lost_its_trace_before_the_fragment(record):
    scenario, thread = begin("etm4", LOOP, kernel=False)
    laps(laps(thread, 3).truncate(), 2).fault()
    capture = record(scenario, "etm4")
    check(capture, gaps={"lost data": 1})
    report = json.loads(tracedec(capture, "--last", 50, "--json").stdout.splitlines()[0])
    assert report["last"][-1]["flags"].split() == ["tr", "end", "int"]


def test_a_kernel_without_context_ids_is_not_the_idle_task(record, engine):
    check(record(random_scenario(2, "a64", True, 300), "etm4", per_cpu=True, in_pid_namespace=True),
          engine=engine)


def test_notnt_is_named(record, engine):
    capture = record(random_scenario(2, "x86-64", False, 300), "pt", notnt=True)
    result = tracedec(capture, engine=engine, status=1)
    assert not result.stdout and "notnt" in result.stderr and "mismatch" not in result.stderr


def taking_turns(same_process):
    scenario = Scenario()
    running = lap(scenario.spawn(worker("x86-64", "alpha", 1)))
    waiting = running.fork(101, thread=True) if same_process else \
        scenario.spawn(worker("x86-64", "beta", 3), pid=200, cpu=None)
    for _ in range(6):
        running, waiting = lap(running.switch_to(waiting)), running
    return scenario


@pytest.mark.parametrize("same_process", [False, True])
def test_mtc_times_a_switch_that_leaves_the_trace_on(record, engine, same_process):
    check(record(taking_turns(same_process), "pt", per_cpu=True), engine=engine)


@pytest.mark.parametrize("same_process", [False, True])
def test_without_mtc_such_threads_are_not_told_apart(record, engine, same_process):
    capture = record(taking_turns(same_process), "pt", per_cpu=True, mtc=False, timed_starts=False)
    assert "threads cannot be told apart" in tracedec(capture, engine=engine).stderr
    assert set(losses(summary(capture, engine=engine))) == {"unsupported feature"}
    got = branches(capture, engine=engine)
    assert len(got) == len(capture.records) if same_process else 0 < len(got) < 5
    assert all(ours[1:] == true[1:] and ours[0] in (true[0], -1)
               for ours, true in zip(got, capture.branches))


def plugin(isa, name, padding):
    return Program(isa, f"plugin: nop * {padding}; jmp .out; udf; .out: ret", 0x7f0000001000,
                   f"/lib/{name}.so", pie=True)


@pytest.mark.parametrize("protocol", ["pt", "etm4"])
def test_code_that_was_replaced_at_an_unknown_time_is_a_gap(record, protocol):
    isa, scenario = ISAS[protocol], Scenario()
    thread = scenario.spawn(worker(isa, "app", 1), plugin(isa, "old", 1))
    lap(lap(thread, "plugin").load(plugin(isa, "new", 3)), "plugin").sleep()
    scenario.flush()
    known = len(record(scenario, protocol).records)
    lap(thread.wake(0), "plugin")
    capture = record(scenario, protocol)
    got = branches(capture)
    assert got[known - len(capture.records):] == capture.branches[known:]
    assert sum(source >> 32 > 0 for _, _, source, _ in got) == 2
    assert set(losses(summary(capture))) == {"unsupported feature"}
    tracedec(capture, "--strict", status=3)


def test_a_program_is_not_read_in_the_one_that_it_execs(record):
    scenario = Scenario()
    thread = lap(lap(scenario.spawn(worker("x86-64", "wrapper", 1), start="main").sleep().wake(0)))
    scenario.flush()
    before = record(scenario, "pt").branches
    lap(thread)
    between = len(record(scenario, "pt").records)
    capture = record(lap(thread.exec(worker("x86-64", "app", 5))).scenario, "pt")
    assert readable(branches(capture)) == readable(before + capture.branches[between:])
    assert set(losses(summary(capture))) == {"unsupported feature"}


def test_a_pipe_that_ends_before_its_command_does_is_a_gap(record):
    scenario = Scenario()
    thread = lap(scenario.spawn(worker("x86-64", "app", 1)))
    scenario.flush()
    capture = record(lap(thread).exit().scenario, "pt", pipe=True, of_command=True)
    check(capture)
    whole = capture.perf_data.read_bytes()
    capture.perf_data.write_bytes(
        whole[:min(end for kind, end in record_ends(whole) if kind == FINISHED_ROUND)])
    assert "has not exited" in tracedec(capture, "--strict", status=3).stderr


@pytest.mark.parametrize("secret", [b"password: hunter2\n" * 400, b"\x90\x01" * 4000],
                         ids=["text", "binary"])
@pytest.mark.parametrize("way", ["named", "linked", "root"])
def test_a_capture_cannot_show_a_file_that_is_no_code(record, tmp_path, secret, way):
    (tmp_path / "secret").write_bytes(secret)
    scenario = Scenario(stub_kernel("x86-64"))
    program = Program("x86-64", "main: nop * 9; udf", path=str(tmp_path / "secret"))
    capture = record(scenario.spawn(program).step().step().interrupt().scenario, "pt")
    capture.image(program).unlink()
    capture.image(program).symlink_to(tmp_path / "secret")
    symfs = {"named": [], "linked": ["--symfs", capture.symfs], "root": ["--symfs=/"]}[way]
    result = run("-i", capture.perf_data, "--insn-trace", *symfs)
    assert "\t" not in result.stdout and "not an ELF file" in result.stderr
