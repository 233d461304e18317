"""Recording a command, against the real kernel with a software event."""
import json
import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from command import ROOT, TIMEOUT, TRACEDEC, run
from compiled import tool

CLOCK = ("--record", "cpu-clock", "--stacks")
NOBODY = 65534


def probe(event):
    message = run("--record", event, "--summary", "--", "true").stderr
    if "no permission" in message or "CONFIG_PERF_EVENTS" in message:
        pytest.skip(message)


@pytest.fixture
def events():
    probe("cpu-clock")


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    program = tmp_path_factory.mktemp("live") / "family"
    tool("cc", "-O1", "-pthread", "-o", program, ROOT / "tests/programs/family.c")
    return program


def test_threads_and_children_are_followed(events, family):
    result = run(*CLOCK, "--", "sh", "-c", f"{family}; exit 7")
    assert result.returncode == 0 and "exited with status 7" in result.stderr
    threads = {}
    for sample in result.stdout.split("\n\n"):
        for name in re.findall(r"\bspin\b.*\n.*\b(main|in_thread|in_child)\b", sample):
            threads.setdefault(name, set()).add(tuple(sample.split()[:2]))
    assert {name: [comm for comm, _ in found] for name, found in threads.items()} == \
        {"main": ["family"], "in_thread": ["family"], "in_child": ["family"]}
    assert len(set.union(*threads.values())) == 3


def test_the_vdso_is_found(events, family):
    result = run(*CLOCK, "--", family)
    samples = [sample for sample in result.stdout.split("\n\n") if "[vdso]" in sample]
    assert any("in_child" in sample for sample in samples) and "[vdso]" not in result.stderr


def test_the_kernel_is_named():
    probe("cpu-clock//k")
    result = run("--record", "cpu-clock//k", "--stacks", "--", "dd", "if=/dev/urandom",
                 "of=/dev/null", "bs=1M", "count=100")
    assert re.search(r"sys_read\S* \(\[kernel.kallsyms\]\)", result.stdout)


def test_a_ring_that_goes_round_has_only_whole_records(events, family):
    totals = json.loads(run("--record", "cpu-clock", "--mmap-pages", 8, "--summary", "--json", "--",
                            family).stdout)
    assert totals["samples"] and "malformed" not in str(totals)


@pytest.mark.parametrize("moves", [0, 1], ids=["the ring goes on", "the ring is left"])
def test_dropped_samples_are_reported(events, tmp_path, moves):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2 or int(os.uname().release.split(".")[0]) < 6:
        pytest.skip("needs two CPUs, and Linux 6.0 to count what it drops")
    program = tmp_path / "overflow"
    tool("cc", "-D_GNU_SOURCE", "-o", program, ROOT / "tests/programs/overflow.c")
    result = run(*CLOCK, "--mmap-pages", 8, "--strict", "--", program, cpus[0], cpus[moves])
    dropped = re.search(r"the kernel dropped (\d+) records", result.stderr)
    # 200 ms of CPU time have about 200 samples, and the ring has room for 3.
    assert dropped and result.returncode == 3, result.stderr
    assert int(dropped[1]) > 3


def test_ctrl_c_decodes_what_was_recorded(events, family):
    with subprocess.Popen([TRACEDEC, *CLOCK, "--", "sh", "-c", f"{family}; echo; exec cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                          text=True, start_new_session=True) as process:
        process.stdout.readline()
        process.stdin.write("it is cat by now\n")
        process.stdin.flush()
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0 and "in_thread" in out and "signal 2" in err


def test_a_command_that_is_killed_is_decoded(events, family):
    result = run(*CLOCK, "--", "sh", "-c", f"{family}; kill -KILL $$")
    assert result.returncode == 0 and "in_thread" in result.stdout and "signal 9" in result.stderr


def test_the_command_inherits_nothing_of_the_recorders(events, tmp_path):
    command = ["sh", "-c", "grep '^Sig[IB]' /proc/self/status; ls /proc/self/fd"]
    result = run("--record", "cpu-clock", "--summary", "-o", tmp_path / "out", "--", *command)
    assert result.stdout == tool(*command, stdin=subprocess.DEVNULL)


def test_a_child_that_outlives_the_command_is_not_waited_for(events):
    reader, writer = os.pipe()
    try:
        result = run("--record", "cpu-clock", "--summary", "--", "sh", "-c",
                     "exec 3<&0; cat <&3 >/dev/null 2>&1 &", stdin=reader)
    finally:
        os.close(reader)
        os.close(writer)
    assert result.returncode == 0


@pytest.mark.parametrize("name, words", [("absent", "No such file"), (".", "Permission denied")])
def test_a_command_that_cannot_run(events, tmp_path, name, words):
    result = run(*CLOCK, "--", tmp_path / name)
    assert result.returncode == 2 and "cannot run" in result.stderr and words in result.stderr


@pytest.mark.parametrize("options, words", [
    (("--record", "cpu-clock"), None),
    (("--record", "cpu-clock//k"), "is 2; run sysctl kernel.perf_event_paranoid=1"),
    (("--record", "cpu-clock", "--mmap-pages", "65536"), "limit of locked memory")])
def test_an_ordinary_user_who_may_lock_no_memory(events, options, words):
    if Path("/proc/sys/kernel/perf_event_paranoid").read_text() != "2\n" or os.getuid() != 0:
        pytest.skip("this needs root, and kernel.perf_event_paranoid=2")
    try:
        result = subprocess.run(
            [TRACEDEC, *options, "--summary", "--", shutil.which("true")], user=NOBODY, cwd="/",
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0)),
            capture_output=True, text=True, timeout=TIMEOUT)
    except OSError:
        pytest.skip("no other user can run the command")
    assert result.returncode == (2 if words else 0) and (words or "") in result.stderr


@pytest.mark.parametrize("options, words", [
    (("--record", "cs_etm"), "no trace hardware"),
    (("--record", "cycles"), "give intel_pt"),
    (("--record", "cpu-clock/odd/"), "not a term"),
    (("--record", "cpu-clock//x"), "modifiers"),
    ((*CLOCK, "--mmap-pages", "3"), "power of two"),
    ((*CLOCK, "-i", "perf.data"), "not both"),
])
def test_a_refusal_runs_nothing(tmp_path, options, words):
    if "cs_etm" in options and os.path.exists("/sys/bus/event_source/devices/cs_etm"):
        pytest.skip("this machine has CoreSight")
    result = run(*options, "--", "touch", tmp_path / "ran")
    assert result.returncode == 2 and words in result.stderr
    assert not (tmp_path / "ran").exists()
