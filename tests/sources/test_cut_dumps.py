"""A dump, a snapshot or a kdebug file that is cut at any byte gives a true prefix, and says so.

With TRACEDEC_SLOW every byte of trace and of events is tried.
"""
import json
import os

import pytest

from builder import ISAS, kdebug
from builder.mtb import Core, firmware
from builder.walks import random_scenario
from command import parse, run
from dumps import framed, of_core, walk
from fuzz.seeds import describe, snapshot
from scenarios import FIRMWARE, busy

SIGNS = ("ends inside", "at the end of a buffer", "stop inside a sample")


def sizes(first, end, count=24):
    return range(first, end, 1 if os.environ.get("TRACEDEC_SLOW") else (end - first) // count | 1)


def check_prefix(result, truth, is_visible):
    """The last record may be the end of the trace, which stands where the data stops."""
    assert result.returncode in (0, 1), result.stderr
    found = [line.branch[1:] for line in parse(result.stdout)]
    if found and found[-1][0].startswith("tr end"):
        found.pop()
    assert found == truth[:len(found)]
    assert any(sign in result.stderr for sign in SIGNS) or not is_visible
    return len(found)


def packet_starts(path, *options):
    return [json.loads(line)["offset"]
            for line in run("-i", path, *options, "--packets", "--json").stdout.splitlines()]


@pytest.mark.parametrize("protocol, engine, framing", [
    *((protocol, "reference", "none") for protocol in ISAS), ("pt", "fast", "none"),
    ("etm4", "fast", "none"), ("ete", "fast", "frames"), ("ptm", "reference", "frames")])
def test_a_raw_dump(record, protocol, engine, framing):
    dump = walk(record, protocol, ISAS[protocol])
    options = [f"--{option}" for option in describe(protocol)] + ["--framing", framing]
    data = (dump.data if framing == "none" else framed(dump.data))[:480]
    dump.path.write_bytes(data)
    starts = range(0, len(data), 16) if framing == "frames" else packet_starts(dump.path, *options)
    lengths = set()
    for size in sizes(48, len(data) - 24):
        dump.path.write_bytes(data[:size])
        result = run("-i", dump.path, *dump.images, *options, "-F", "tid,flags,ip,addr",
                     "--engine", engine)
        rest = data[max(start for start in starts if start <= size):size]
        lengths.add(check_prefix(result, dump.truth, any(rest)))  # zeros may be padding
    assert len(lengths) > 10


def test_a_micro_trace_buffer(tmp_path):
    core = Core(firmware(FIRMWARE)).take().take().interrupt("systick").leave().take().take()
    dump = of_core(tmp_path, core)
    for size in sizes(8, len(dump.data)):
        dump.path.write_bytes(dump.data[:size])
        check_prefix(run("-i", dump.path, *dump.images, "--protocol=mtb", "-Ftid,flags,ip,addr"),
                     dump.truth, size % 8)


@pytest.mark.parametrize("part", ["a.bin", "b.bin"])
def test_a_snapshots_buffer(record, tmp_path, part):
    scenario = random_scenario(1, "a64", True, steps=600)
    capture = record(scenario, "etm4", sync_period=200)
    [data] = capture.streams.values()
    files = snapshot("etm4", framed(data), [scenario.programs[0], scenario.kernel])
    (tmp_path / "in").mkdir()
    for name, body in files.items():
        (tmp_path / name).write_bytes(body.encode() if isinstance(body, str) else body)
    truth, whole = [branch[1:] for branch in capture.branches], files[f"in/{part}"]
    if part == "a.bin":
        (tmp_path / "in/b.bin").write_bytes(b"")
    lengths = set()
    for size in sizes(1, len(whole)):
        (tmp_path / "in" / part).write_bytes(whole[:size])
        lengths.add(check_prefix(run("-i", tmp_path / "in", "-F", "tid,flags,ip,addr"), truth,
                                 size % 16))
    assert len(lengths) > 10


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_kdebug_file(tmp_path, version, bits):
    def stacks(data):
        (tmp_path / "cut").write_bytes(data)
        result = run("-i", tmp_path / "cut", "--stacks", "--json")
        return result, {each["tid"]: each for each in map(json.loads, result.stdout.splitlines())}

    events = busy(bits)
    data = kdebug.file(events, version=version, bits=bits)
    truth = stacks(data)[1]
    places = [data.index(event.pack(bits)) for event in events]
    for size in [*range(4, places[0], places[0] // 6), *sizes(places[0], len(data), 16)]:
        result, found = stacks(data[:size])
        for tid, each in found.items():
            for side in "kernel", "user":
                assert each[side] == truth[tid][side][:len(each[side])]
        # A version 3 file has no count of chunks, and the others none of events.
        if places[3] < size <= places[-1] or any(0 < size - at < bits for at in places) or \
                version < 3 and size < places[0]:
            assert any(sign in result.stderr for sign in SIGNS), size
