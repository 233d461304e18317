"""A capture that is cut at any byte gives a true prefix of what it holds, and says that it was cut.

Each buffer gives a prefix of its own: the file has them in turns, so one can reach further than
another. With TRACEDEC_SLOW every byte is tried, and otherwise a spread and the records' ends.
"""
import json
import os
import random
import struct

import pytest

from builder import ISAS, Scenario, stub_kernel
from builder.packing import AUXTRACE, FINISHED_ROUND, compressed, record_ends
from builder.stacks import USER, Sample, Samples
from builder.walks import random_program, random_scenario, wander
from command import run
from cores import Core, Crash

SLOW = bool(os.environ.get("TRACEDEC_SLOW"))
FORMS = ["file", "pipe", "file-zstd", "pipe-zstd"]
RECORDINGS = {
    "pt": ("pt", dict(record_bytes=96)),
    "pt-cpus": ("pt", dict(per_cpu=True, mtc=True, deferred_tips=True)),
    "bts": ("bts", {}),
    "etm4": ("etm4", dict(return_stack=True)),
    "etm4-cpus": ("etm4", dict(per_cpu=True, metadata_version=2)),
    "ete": ("ete", dict(per_cpu=True)),
    "ptm": ("ptm", {}),
}


def cuts(whole, count):
    """Where to cut, from the end down."""
    if SLOW:
        return range(len(whole) - 1, 0, -1)
    ends = [end for _, end in record_ends(whole) if end < len(whole)]
    spread = range(1, len(whole), len(whole) // count | 1)
    padding = [end - 1 for kind, end in record_ends(whole) if kind == AUXTRACE][:3]
    return sorted({*spread, *ends[::len(ends) // count + 1], *ends[-4:], *padding, len(whole) - 1},
                  reverse=True)


def tells(whole):
    """Whether a cut there can be known. A stream may well end after any round."""
    is_pipe = whole[8] == 16
    rounds = {end for kind, end in record_ends(whole) if kind == FINISHED_ROUND and is_pipe}
    return lambda size: size not in rounds


def by_first_word(text):
    lines = {}
    for line in text.splitlines():
        lines.setdefault(line.split()[0], []).append(line)
    return lines


def check_cuts(path, arguments, sizes, group=by_first_word):
    """Returns the lengths of the outputs."""
    can_tell, lengths = tells(path.read_bytes()), set()
    intact = run("-i", path, *arguments)
    if "built without" in intact.stderr:
        pytest.skip(intact.stderr)
    assert intact.returncode == 0 and "cut short" not in intact.stderr, intact.stderr
    truth = group(intact.stdout)
    for size in sizes:
        os.truncate(path, size)
        result = run("-i", path, *arguments)
        assert result.returncode in (0, 1, 2), (size, result.stderr)
        assert "cut short" in result.stderr or not can_tell(size), (size, result.stderr)
        for key, lines in group(result.stdout).items():
            if not can_tell(size) and "tr end" in lines[-1]:  # where CoreSight's data ends
                lines.pop()
            assert lines == truth.get(key, [])[:len(lines)], size
        lengths.add(len(result.stdout))
    return lengths


@pytest.mark.parametrize("form", FORMS if SLOW else ["file", "pipe-zstd"])
@pytest.mark.parametrize("name", RECORDINGS)
def test_trace(record, name, form):
    protocol, settings = RECORDINGS[name]
    scenario = random_scenario(1, ISAS[protocol], True, unambiguous=True)
    capture = record(scenario, protocol, sync_period=90, pipe="pipe" in form, **settings)
    whole = capture.perf_data.read_bytes()
    whole = compressed(whole) if "zstd" in form else whole
    capture.perf_data.write_bytes(whole)
    fields = "cpu,flags,ip,addr" if settings.get("per_cpu") else "tid,flags,ip,addr"
    arguments = "--symfs", capture.symfs, "-k", capture.vmlinux, "-F", fields, "-j", 1
    assert len(check_cuts(capture.perf_data, arguments, cuts(whole, 12))) > 2


@pytest.mark.parametrize("pipe", [False, True])
@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize("protocol", ["pt", "bts", "etm4", "ete"])
def test_several_rounds(record, protocol, snapshots, pipe):
    """A snapshot begins with much of the one before."""
    rng, scenario = random.Random(3), Scenario(stub_kernel(ISAS[protocol]))
    program = random_program(rng, ISAS[protocol])
    thread = scenario.spawn(program)
    for _ in range(5):
        wander(thread, rng, program, 200, unambiguous=True)
        if not snapshots:
            scenario.flush()
    capture = record(scenario, protocol, sync_period=90, pipe=pipe, snapshots=(.2, .4, .6, .8, 1),
                     ring_bytes=snapshots * (4800 if protocol == "bts" else 960))
    arguments = "--symfs", capture.symfs, "-k", capture.vmlinux, "-F", "tid,flags,ip,addr", "-j", 1
    whole = capture.perf_data.read_bytes()
    sizes = cuts(whole, 16)
    if (protocol, snapshots, SLOW) == ("etm4", True, False):  # less than a frame of new trace
        last = [end for kind, end in record_ends(whole) if kind == AUXTRACE][-1]
        sizes = sorted({*sizes, *range(last - 960 + 8, last, 16)}, reverse=True)
    assert len(check_cuts(capture.perf_data, arguments, sizes)) > 2


@pytest.mark.parametrize("form", FORMS)
def test_samples(tmp_path, form):
    samples = Samples("x86_64")
    for time in range(1, 13):
        samples.add(Sample(time, chain=(USER, *range(0x1000 * time, 0x1000 * time + time))))
        if time % 4 == 0:
            samples.finish_round()
    whole = samples.as_pipe() if "pipe" in form else samples.as_file()
    whole = compressed(whole) if "zstd" in form else whole
    (tmp_path / "perf.data").write_bytes(whole)
    lengths = check_cuts(tmp_path / "perf.data", ["--stacks", "--json"], cuts(whole, 20),
                         lambda text: {0: [json.loads(line)["user"] for line in text.splitlines()]}
                         if text else {})
    assert len(lengths) > 3


@pytest.mark.parametrize("case, fields", [
    ("made/etm-irq", "tid"), ("made/etm-smp", "cpu"), ("made/pt-real", "tid"),
    ("made/bts-real", "tid"), ("made/exceptions", "tid"), ("captures/pt-libxml2", "tid")])
def test_the_corpus(corpus, tmp_path, case, fields):
    folder, path = corpus / case, tmp_path / "perf.data"
    whole = (folder / "perf.data").read_bytes()
    path.write_bytes(whole)
    arguments = ["--symfs", folder / "symfs", "-F", fields + ",flags,ip,addr"]
    if (folder / "vmlinux").exists():
        arguments += "-k", folder / "vmlinux"
    sizes = range(len(whole) - 1, 0, -(len(whole) // (300 if SLOW else 8) | 1))
    assert len(check_cuts(path, arguments, sizes)) > 2


@pytest.mark.parametrize("arch, by", [("x86_64", "kernel"), ("aarch64", "qemu")])
def test_a_core(tmp_path, arch, by):
    crash = Crash(tmp_path, arch, "leaf", "-O2", "-g", by=by)
    truth = {stack["tid"]: stack["user"] for stack in crash.stacks()}
    core = Core(crash.core)
    path = core.write(tmp_path / "cut")
    whole = path.read_bytes()
    pointer = core.registers[31 if arch == "aarch64" else 19]
    stack = whole.index(core.memory(pointer))
    notes_end = sum(struct.unpack_from("<Q16xQ", whole, 72))
    sizes = {*range(18, notes_end, 1 if SLOW else 331),
             *range(stack, stack + 2048, 1 if SLOW else 67),
             *range(notes_end, len(whole), len(whole) // (200 if SLOW else 10)), len(whole) - 1}
    depths = set()
    for size in sorted((size for size in sizes if size < len(whole)), reverse=True):
        os.truncate(path, size)
        result = run("-i", path, "--stacks", "--json", *crash.options)
        assert result.returncode in (0, 1, 2), (size, result.stderr)
        assert f"ends at {size} of" in result.stderr or "cut short" in result.stderr, size
        for line in map(json.loads, result.stdout.splitlines()):
            assert line["user"] == truth[line["tid"]][:len(line["user"])], size
            depths.add(len(line["user"]))
    assert len(depths) > 2
