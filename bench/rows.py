"""The benchmarks. Each row compares two commands; add one to ROWS."""
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Optional

from measure import Command, Cost, Failure

ROOT = Path(__file__).resolve().parent.parent
TRACEDEC = Path(os.environ.get("TRACEDEC", ROOT / "build" / "tracedec"))
CORPUS = Path(os.environ.get("TRACEDEC_CORPUS", ROOT.parent / "shared" / "corpus"))


class Unavailable(Exception):
    pass


@dataclass(frozen=True)
class Target:
    """A figure from the costs of a row's subject and baseline, and its bound if it has one."""
    label: str
    figure: Callable[[Cost, Cost], float]
    at_least: Optional[float] = None
    at_most: Optional[float] = None


@dataclass(frozen=True)
class Row:
    name: str
    commands: Callable[[Path], tuple[Command, Command]]  # subject and baseline, given a folder
    targets: tuple[Target, ...]


def _as_fast(peer: str, at_least: float) -> Target:
    return Target(f"times as fast as {peer}", lambda ours, theirs: theirs.seconds / ours.seconds,
                  at_least=at_least)


def _inputs(folder: Path) -> Command:
    return ["-i", folder / "perf.data", "--symfs", folder / "symfs"]


def against_perf(case: str, times_as_fast: float, view: Optional[str] = None) -> Row:
    """Times --branches, or with a `view` that output against perf's --call-ret-trace."""
    def commands(_: Path) -> tuple[Command, Command]:
        if not (CORPUS / case).is_dir():
            raise Unavailable("no corpus; set TRACEDEC_CORPUS")
        if not shutil.which("perf"):
            raise Unavailable("perf is not installed")
        inputs = _inputs(CORPUS / case)
        perfs = ["--call-ret-trace"] if view else ["--itrace=b", "-F", "+flags,+addr"]
        return ([TRACEDEC, *inputs, f"--{view or 'branches'}"],
                ["perf", "script", "-f", *inputs, *perfs])

    return Row(Path(case).name + (f"-{view}" if view else ""), commands, (
        _as_fast("perf", times_as_fast),
        Target("MiB", lambda ours, _: ours.mebibytes, at_most=64)))


def sampled_stacks(times_as_fast: float) -> Row:
    """Records a busy program here. Neither command looks for inlined functions."""
    def commands(folder: Path) -> tuple[Command, Command]:
        if not shutil.which("perf"):
            raise Unavailable("perf is not installed")
        subprocess.check_call(["gcc", "-O2", "-g", "-pthread", "-o", folder / "busy",
                               ROOT / "tests" / "programs" / "busy.c"])
        data = folder / "perf.data"
        if subprocess.call(["perf", "record", "-q", "-e", "cpu-clock", "--call-graph", "dwarf",
                            "-o", data, folder / "busy", "500000"],
                           env=os.environ | {"HOME": str(folder)}):
            raise Unavailable("perf cannot record here")
        return [TRACEDEC, "-i", data, "--stacks"], ["perf", "script", "-i", data, "--no-inline"]

    return Row("dwarf-stacks", commands, (_as_fast("perf", times_as_fast),
                                          Target("MiB", lambda ours, _: ours.mebibytes)))


def _built(protocol: str, option: str, count: int, folder: Path) -> Command:
    """Builds a capture, and makes sure that the command to be timed decodes all of it."""
    truth = json.loads(subprocess.check_output(
        [sys.executable, "-m", "builder.scale", protocol, folder, option, str(count)],
        cwd=ROOT / "tests"))
    command: Command = [TRACEDEC, *_inputs(folder)]
    found = json.loads(subprocess.check_output([*command, "--summary", "--json"]))
    if any(found[key] != value for key, value in truth.items()):
        raise Failure(f"{protocol} {option} {count} holds {truth}, but tracedec found {found}")
    return command


def tenfold(protocol: str, what: str, option: str, count: int,
            memory_growth: Optional[float] = None, view: str = "branches") -> Row:
    def commands(folder: Path) -> tuple[Command, Command]:
        return ([*_built(protocol, option, 10 * count, folder / "large"), f"--{view}"],
                [*_built(protocol, option, count, folder / "small"), f"--{view}"])

    # The bounds are 10 and 1, with room for noise.
    return Row(f"{protocol}-{what}-x10", commands, (
        Target("times the time", lambda large, small: large.seconds / small.seconds, at_most=12),
        Target("times the memory", lambda large, small: large.mebibytes / small.mebibytes,
               at_most=memory_growth)))


ROWS = [
    against_perf("made/etm-big", 60),
    against_perf("made/etm-smp-big", 60),
    against_perf("made/pt-big", 60),
    against_perf("made/pt-big", 20, "call-ret-trace"),
    against_perf("made/pt-big", 30, "folded"),
    against_perf("captures/etm-cc1", 30),
    against_perf("captures/pt-qemu", 30),
    sampled_stacks(5),
    tenfold("etm4", "trace", "--repeat", 500, memory_growth=1.2),
    tenfold("pt", "trace", "--repeat", 500, memory_growth=1.2),
    tenfold("pt", "folded", "--repeat", 500, memory_growth=1.2, view="folded"),
    tenfold("pt", "call-ret-trace", "--repeat", 500, memory_growth=1.2, view="call-ret-trace"),
    tenfold("etm4", "threads", "--threads", 500),
    tenfold("pt", "threads", "--threads", 500),
    tenfold("etm4", "mappings", "--mappings", 500),
    tenfold("pt", "mappings", "--mappings", 500),
]
