"""One path gives one answer, in whatever form it was recorded."""
import struct

import pytest

from builder import ISAS, Program, Scenario, scale
from builder.simple import ALL, ARM, LOOP, PACKETS, begin, laps
from builder.systems import lap, worker
from builder.walks import random_scenario
from command import (BRANCH_FIELDS, TIMED_FIELDS, branches, check, decode, parse,
                     readable, run, summary, tracedec)


def walk(protocol, steps=400):
    return random_scenario(5, ISAS[protocol], True, steps, unambiguous=protocol == "bts")


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("per_cpu", [False, True])
@pytest.mark.parametrize("protocol", PACKETS)
def test_per_thread_and_per_cpu_as_a_file_and_a_pipe(record, protocol, engine, per_cpu, pipe):
    check(record(walk(protocol), protocol, per_cpu=per_cpu, pipe=pipe), engine=engine)


@pytest.mark.parametrize("protocol, settings", [
    ("etm4", dict(formatted=False)), ("ete", dict(formatted=True)),
    ("etm4", dict(metadata_version=0)), ("etm4", dict(metadata_version=0, per_cpu=True)),
    ("etm4", dict(metadata_version=2)), ("ete", dict(metadata_version=2, per_cpu=True)),
    ("etm4", dict(context=None)), ("ete", dict(context="vmid", per_cpu=True)),
    ("etm4", dict(per_cpu=True, zero_timestamps=True)), ("etm4", dict(mmap_form="mmap")),
    ("pt", dict(cpuid=None)), ("pt", dict(cpuid="GenuineIntel,6,250,0")),
    ("pt", dict(cpuid="GenuineIntel,6,94,3")), ("pt", dict(record_bytes=8)),
    ("bts", dict(pipe=True)), ("bts", dict(record_bytes=24)),
], ids=str)
def test_other_settings(record, protocol, engine, settings):
    check(record(walk(protocol), protocol, **settings), engine=engine)


@pytest.mark.parametrize("layout", [
    dict(pie=True, base=0x555555555000), dict(pie=True, base=0x555555555a40),
    dict(base=0x400044), dict(execute_only=True), dict(build_id=bytes(range(1, 21))),
    dict(build_id=bytes(range(1, 9)))], ids=str)
@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_code_and_names_are_found_in_any_layout(record, protocol, layout):
    scenario, thread = begin(protocol, LOOP, **layout)
    laps(thread, 2)
    for form in "mmap2", "mmap2-build-id":
        capture = record(scenario, protocol, mmap_form=form)
        check(capture)
        assert "leaf+0x0 (/usr/bin/app)" in tracedec(capture).stdout.replace(str(capture.symfs), "")


@pytest.mark.parametrize("per_cpu", [False, True])
@pytest.mark.parametrize("protocol", PACKETS)
def test_overlapping_snapshots_are_decoded_once(record, protocol, engine, per_cpu):
    scenario = walk(protocol, steps=1500)
    size = len(*record(scenario, protocol, per_cpu=per_cpu, sync_period=100).streams.values())
    capture = record(scenario, protocol, per_cpu=per_cpu, sync_period=100,
                     ring_bytes=size // 32 * 16, snapshots=(0.2, 0.4, 0.6, 0.6, 0.8, 1))
    check(capture, engine=engine)


def test_overlapping_bts_snapshots_are_decoded_once_as_the_ring_wraps(record):
    scenario = walk("bts")
    size = len(*record(scenario, "bts").streams.values())
    check(record(scenario, "bts", ring_bytes=size // 72 * 24, snapshots=(0.2, 0.4, 0.6, 0.8, 1)))


@pytest.mark.parametrize("protocol", ["pt", "bts"])
def test_aux_records_of_overwritten_trace_do_not_date_a_snapshot(record, protocol):
    scenario, thread = begin(protocol, LOOP)
    for count in range(20):
        laps(thread, 20 + count)
        scenario.flush()
    thread.exec(Program("x86-64", "main: add; call leaf; test: jcc main; leaf: ret", path="/next"))
    laps(thread, 2000)
    for ring_bytes in range(480, 600, 24):
        capture = record(scenario, protocol, sync_period=100, ring_bytes=ring_bytes)
        assert set(tracedec(capture, "-F", "comm").stdout.split()) == {"next"}


@pytest.mark.parametrize("protocol", ALL)
def test_a_wrapped_snapshot_gives_its_tail(record, protocol, engine):
    """For CoreSight, the AUX record is larger than the buffer."""
    scenario = random_scenario(5, ISAS[protocol], protocol == "bts", unambiguous=True)
    capture = record(scenario, protocol, sync_period=100, ring_bytes=960)
    got = branches(capture, engine=engine)
    assert (got[0][1] == "tr strt") == (protocol != "bts")
    assert 30 < len(got) < len(capture.records)
    assert readable(got[1:]) == readable(capture.branches[1 - len(got):])


@pytest.mark.parametrize("protocol", PACKETS)
def test_several_buffers_of_one_thread(record, protocol, engine):
    scenario = Scenario()
    thread = scenario.spawn(worker(ISAS[protocol], "app", 2))
    for number in range(6):
        lap(thread).sleep().wake(0)
        if number % 2:
            scenario.flush()
    check(record(scenario, protocol), engine=engine)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("protocol", ARM)
def test_a_per_thread_capture_follows_its_thread_across_cpus(record, protocol, engine, version):
    scenario = Scenario()
    thread = scenario.spawn(worker("a64", "app", 2))
    for cpu in 3, 1, 3, 0:
        lap(thread).sleep().wake(cpu)
    check(record(scenario, protocol, metadata_version=version), engine=engine)


@pytest.mark.parametrize("protocol, cpus, settings", [
    ("etm4", (2, 3), {}), ("ete", (2, 3), {}), ("pt", (2, 3), {}), ("pt", (1, 70), {}),
    ("etm4", (1, 5), dict(cpus=(0, 7))), ("etm4", (2, 3), dict(metadata_version=0)),
    ("etm4", (0, 1, 2, 3), dict(sinks={0: 1, 1: 1, 2: 1, 3: 1})),
    ("etm4", (2, 3), dict(metadata_version=2, trace_ids={2: 0x16, 3: 0x14})),
    ("ete", (2, 70), dict(metadata_version=2)),
    ("etm4", (0, 1, 2, 3), dict(metadata_version=2, sinks={0: 1, 1: 1, 2: 2, 3: 2},
                                trace_ids={0: 1, 1: 2, 2: 2, 3: 1})),
], ids=str)
def test_each_record_has_the_right_cpu(record, protocol, engine, cpus, settings):
    scenario = Scenario()
    threads = [scenario.spawn(worker(ISAS[protocol], f"app{i}", i + 1), pid=100 + i, cpu=cpu)
               for i, cpu in enumerate(cpus)]
    for thread in threads * 3:
        lap(thread).wait()
    capture = record(scenario, protocol, per_cpu=True, **settings)
    truth = [(true.cpu, *true.branch) for true in capture.records]
    for arguments, wanted in ((), cpus), (("-C", cpus[-1]), cpus[-1:]):
        lines = decode(capture, *arguments, fields=TIMED_FIELDS, engine=engine)
        assert [(line.cpu, *line.branch) for line in lines] == \
            [entry for entry in truth if entry[0] in wanted]


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_a_kernel_symbol_record_does_not_disturb_decoding(record, protocol):
    scenario, thread = begin(protocol, "main: syscall; jcc main")
    thread.syscall()
    thread.name_kernel_code(0xffffffffc0001000, 0x100, "bpf_prog_filter").resume().take()
    check(record(scenario, protocol, per_cpu=True))


@pytest.mark.parametrize("build", [scale.many_threads, scale.many_mappings])
@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_many_threads_and_many_mappings(tmp_path, protocol, build):
    check(build(protocol, tmp_path, 150))


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_a_long_trace_adds_up(tmp_path, protocol):
    capture = scale.long_trace(protocol, tmp_path, repeat=400, steps=4000)
    totals = summary(capture, "-j", 4)
    assert (totals["branches"], totals["instructions"], totals["gaps"]) == \
        (400 * len(capture.records), 400 * capture.instructions, 0)


@pytest.mark.slow
def test_a_block_of_more_than_2_gib(record):
    """The trace lies on both sides of a hole in the file, which is padding while it is off."""
    scenario = Scenario()
    lap(lap(scenario.spawn(worker("x86-64", "app", 2))).stop())
    capture = record(scenario, "pt", pipe=True)
    whole, stream, hole = capture.perf_data.read_bytes(), bytes(capture.streams[100]), 2**31 + 2**20
    start = whole.index(stream)
    middle = start + stream.index(b"\x02\x82" * 8, 1)
    head = bytearray(whole[:middle])
    head[start - 40:start - 32] = (int.from_bytes(head[start - 40:start - 32], "little")
                                   + hole).to_bytes(8, "little")
    with open(capture.perf_data, "wb") as file:
        file.write(head)
        file.seek(hole, 1)
        file.write(whole[middle:])
    result = run("-i", capture.perf_data, "--symfs", capture.symfs, "-F", BRANCH_FIELDS)
    assert (result.stderr, [line.branch for line in parse(result.stdout)]) == ("", capture.branches)


def test_trace_that_simpleperf_compressed_is_refused_with_its_cure(record):
    capture = record(walk("etm4"), "etm4", pipe=True)
    whole = capture.perf_data.read_bytes()
    records = whole[16:]
    stored = bytes.fromhex("28b52ffd0058") + (len(records) << 3 | 1).to_bytes(3, "little") + records
    capture.perf_data.write_bytes(whole[:16] + struct.pack("<IHH", 81, 0, 8 + len(stored)) + stored)
    message = tracedec(capture, status=2).stderr
    assert "without -z" in message
