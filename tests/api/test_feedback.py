"""The fuzzing API on a caller's own buffers, through bench/feedback."""
import lzma
import subprocess
from typing import NamedTuple

import pytest

from builder import Program, Scenario
from command import TIMEOUT, TRACEDEC
from dumps import framed, walk
from edges import KERNEL
from fuzzing import FORK, LOST, NO_COUNTERS, edges

DRIVER = TRACEDEC.parent / "bench" / "feedback"


class Result(NamedTuple):
    new_edges: int
    gaps: int = 0
    flags: int = NO_COUNTERS


@pytest.fixture
def feed(tmp_path):
    """Each argument is an option, a plus, or the bytes of a run."""
    def call(*arguments, status=0):
        words = []
        for number, argument in enumerate(arguments):
            words.append(argument if isinstance(argument, str) else tmp_path / f"run{number}")
            if not isinstance(argument, str):
                words[-1].write_bytes(argument)
        result = subprocess.run([DRIVER, *words], capture_output=True, text=True, timeout=TIMEOUT)
        assert result.returncode == status, result.stderr
        call.stderr = result.stderr
        return [Result(*map(int, line.split()[:3])) for line in result.stdout.splitlines()]
    return call


def one_way(record, protocol, way, base=0x400000):
    """A run through one side of FORK: its capture, its trace, and the option for its code."""
    scenario = Scenario()
    program = Program("x86-64" if protocol == "pt" else "a64", FORK, base, pie=True)
    thread = scenario.spawn(program)
    (thread.skip() if way == "left" else thread.take()).take().take().take().interrupt()
    capture = record(scenario, protocol)
    [trace] = capture.streams.values()
    return capture, bytes(trace), f"--elf={capture.image(program)}@{base:#x}"


@pytest.mark.parametrize("protocol", ["pt", "etm4"])
def test_only_new_edges_count(record, feed, protocol):
    (left, first, code), (right, second, _) = (one_way(record, protocol, way)
                                               for way in ("left", "right"))
    both = edges(left.branches), edges(right.branches) - edges(left.branches)
    assert all(both)
    assert feed(code, first, first, second, b"", first) == \
        [Result(len(both[0])), Result(0), Result(len(both[1])), Result(0), Result(0)]


def test_decoders_share_a_bitmap_wherever_the_code_is_loaded(record, feed):
    capture, trace, code = one_way(record, "pt", "left")
    _, moved_trace, moved = one_way(record, "pt", "left", 0x7f0000000000)
    assert feed(code, trace, "+", moved, moved_trace) == \
        [Result(len(edges(capture.branches))), Result(0)]


def test_an_earlier_capture_describes_the_runs(record, feed):
    model, _, _ = one_way(record, "etm4", "left")
    capture, trace, _ = one_way(record, "etm4", "right")
    assert feed(f"--input={model.perf_data}", f"--symfs={model.symfs}", framed(trace)) == \
        [Result(len(edges(capture.branches)))]


@pytest.mark.parametrize("protocol, isa", [("etm4", "a64"), ("pt", "x86-64"), ("bts", "x86-64")])
def test_filters(record, feed, protocol, isa):
    dump = walk(record, protocol, isa)
    options = [*dump.images, f"--protocol={protocol.replace('etm', 'etmv')}"]
    user = sorted(edge for edge in edges(dump.truth) if max(edge) < KERNEL)
    kernel = [edge for edge in edges(dump.truth) if min(edge) >= KERNEL]
    middle = user[len(user) // 2][0]
    low = [edge for edge in user if max(edge) < middle]
    results = feed(*options, f"--cut-off={middle}", dump.data, "+", *options, dump.data, "+",
                   *options, "--kernel-only", dump.data)
    assert [result.new_edges for result in results] == [len(low), len(user) - len(low), len(kernel)]
    assert low and kernel


def test_lost_trace_is_reported_and_never_fatal(record, feed):
    dump = walk(record, "pt", "x86-64")
    overwritten = dump.data[len(dump.data) // 2 + 1:]
    junk, some, rest = feed(*dump.images, b"\x55\x99" * 40, overwritten, dump.data)
    assert junk == Result(0, 1, LOST | NO_COUNTERS) and "no sync point" in feed.stderr
    assert some.new_edges and some.gaps and some.flags & LOST
    assert (rest.gaps, rest.flags) == (0, NO_COUNTERS)
    assert some.new_edges + rest.new_edges == \
        len([edge for edge in edges(dump.truth) if max(edge) < KERNEL])


def test_a_missing_file_is_an_error(feed):
    assert feed("--elf=/nonexistent", b"", status=2) == [] and "/nonexistent" in feed.stderr


@pytest.mark.parametrize("name", ["pt-mruby", "pt-qemu"])
def test_real_trace_has_libipts_edges(corpus, feed, name):
    folder = corpus / "raw" / name
    images = [f"--bin={folder}/{'@'.join(line.rsplit(':', 1))}"
              for line in (folder / "images.txt").read_text().split()]
    with lzma.open(folder / "expected-branches.txt.xz", "rt") as file:
        true = len(set(file))
    first, again = feed(*images, *2 * [(folder / "trace.pt").read_bytes()])
    assert 0.98 * true <= first.new_edges <= true  # Not all are edges, and two may share a bit.
    assert again.new_edges == 0
