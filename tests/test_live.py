"""Recording a command, against the real kernel with a software event."""
import os
import signal
import subprocess

import pytest

from command import TIMEOUT, TRACEDEC, run

CLOCK = ("--record", "cpu-clock", "--stacks")
SPIN = "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done"


@pytest.fixture
def events():
    if "cannot open cpu-clock" in run(*CLOCK, "--", "true").stderr:
        pytest.skip("perf_event_open is refused")


def test_children_are_sampled_and_a_failure_is_told(events):
    result = run(*CLOCK, "--", "sh", "-c", f"bash -c '{SPIN}'; exit 7")
    assert result.returncode == 0
    assert "execute_command" in result.stdout
    assert "exited with status 7" in result.stderr


def test_ctrl_c_decodes_what_was_recorded(events):
    with subprocess.Popen([TRACEDEC, *CLOCK, "--", "bash", "-c", f"{SPIN}; echo; exec sleep 60"],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
                          preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                          start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0 and "execute_command" in out and "signal 2" in err


def test_a_command_that_cannot_run(events, tmp_path):
    result = run(*CLOCK, "--", tmp_path / "absent")
    assert result.returncode == 2 and "cannot run" in result.stderr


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
