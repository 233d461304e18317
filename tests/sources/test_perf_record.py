"""Files that this machine's perf records with a software event: their samples and stacks."""
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from command import ROOT, TIMEOUT, run
from compiled import tool
from recorded import RECORD, perf  # noqa: F401

pytestmark = pytest.mark.slow

WORK = [sys.executable, "-c", "sum(range(5_000_000))"]


def samples(path, stdin=None):
    result = run("-i", path, "--summary", "--json", stdin=stdin)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["samples"]


@pytest.mark.parametrize("options", [[], ["-z"], ["--threads"], ["-g"]], ids=str)
def test_a_file_or_directory(perf, tmp_path, options):  # noqa: F811
    perf(*RECORD, *options, "-o", "perf.data", *WORK)
    expected = len(perf("perf", "script", "-i", "perf.data", "-F", "tid").splitlines())
    assert samples(tmp_path / "perf.data") == expected > 0


@pytest.mark.parametrize("options", [[], ["-z"]], ids=str)
def test_a_pipe(perf, tmp_path, options):  # noqa: F811
    data = perf(*RECORD, *options, "-o", "-", *WORK)
    expected = len(perf("perf", "script", "-i", "-", "-F", "tid", input=data).splitlines())
    (tmp_path / "piped").write_bytes(data)
    with subprocess.Popen(["cat", tmp_path / "piped"], stdout=subprocess.PIPE) as cat:
        assert samples("-", stdin=cat.stdout) == expected > 0


def test_a_recording_that_was_killed(perf, tmp_path):  # noqa: F811
    path = tmp_path / "killed.data"
    with subprocess.Popen([*RECORD, "-N", "-m", "2", "-o", path,
                           sys.executable, "-c", "while 1: pass"],
                          start_new_session=True) as recorder:
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline and not (path.exists() and path.stat().st_size > 40_000):
            time.sleep(0.02)
        os.killpg(recorder.pid, signal.SIGKILL)

    # perf cannot read it, so count the records of type PERF_RECORD_SAMPLE here.
    data = path.read_bytes()
    at, size = (int.from_bytes(data[start:start + 8], "little") for start in (40, 48))
    assert size == 0, "the header was finished"
    expected = 0
    while at + 8 <= len(data):
        kind, size = data[at:at + 4], int.from_bytes(data[at + 6:at + 8], "little")
        at += max(size, 8)
        expected += kind == b"\x09\0\0\0" and at <= len(data)
    assert samples(path) == expected > 0


def chains(text):
    """Each sample's heading, and its frames as (address, file)."""
    blocks = [block.splitlines() for block in text.split("\n\n") if block.strip()]
    return [(lines[0], [(int(match[1], 16), match[2]) for line in lines
                        if (match := re.fullmatch(r"\t *(\w+) .* \((.*)\)", line))])
            for lines in blocks]


def both_chains(perf, folder, flags, *options):  # noqa: F811
    """Records the busy program, and pairs tracedec's frames with perf's."""
    tool("gcc", "-O2", "-g", *flags, "-pthread", ROOT / "tests" / "programs" / "busy.c", "-o",
         folder / "busy")
    perf(*RECORD, *options, "-o", "perf.data", "./busy", "10000")
    theirs = chains(perf("perf", "script", "-i", "perf.data", "--no-inline", "--ns").decode())
    result = run("-i", folder / "perf.data", "--stacks", "--ns")
    assert result.returncode == 0, result.stderr
    ours = chains(result.stdout)
    assert [heading for heading, _ in ours] == [heading for heading, _ in theirs]
    assert len(ours) > 100
    return [(mine, perfs) for (_, mine), (_, perfs) in zip(ours, theirs)]


@pytest.mark.parametrize("options", [[], ["-z"], ["--threads"]], ids=str)
def test_recorded_chains_equal_perfs(perf, tmp_path, options):  # noqa: F811
    pairs = both_chains(perf, tmp_path, ["-fno-omit-frame-pointer"], "--call-graph=fp", *options)
    assert all(ours == theirs for ours, theirs in pairs)
    assert max(len(ours) for ours, _ in pairs) > 12


@pytest.mark.parametrize("flag", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_unwound_stacks_equal_perfs(perf, tmp_path, flag):  # noqa: F811
    pairs = both_chains(perf, tmp_path, [flag], "--call-graph=dwarf")
    # perf takes one off each return address that it unwinds.
    pairs = [(ours[:1] + [(address - 1, file) for address, file in ours[1:]], theirs)
             for ours, theirs in pairs]
    equal = [theirs for ours, theirs in pairs if ours == theirs]
    assert len(equal) > 0.9 * len(pairs)
    # perf gives up in some epilogues. Going on must lead to where its own stacks end.
    roots = {theirs[-1] for theirs in equal}
    for ours, theirs in pairs:
        assert ours[:len(theirs)] == theirs
        assert ours[-1] in roots or "ld-linux" in ours[-1][1]
    assert max(len(ours) for ours, _ in pairs) > 12
