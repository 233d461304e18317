"""What a benchmark is made of."""
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Mapping, Optional

from measure import Command, Cost, Failure, in_turn

ROOT = Path(__file__).resolve().parent.parent
TRACEDEC = Path(os.environ.get("TRACEDEC", ROOT / "build" / "tracedec"))
CORPUS = Path(os.environ.get("TRACEDEC_CORPUS", ROOT.parent / "shared" / "corpus"))

Goal = tuple[float, float]  # the target, and the floor: the worst that a healthy build gives
Meter = Callable[[Mapping[str, Command], int, Path], Mapping[str, Cost]]  # as in_turn


class Unavailable(Exception):
    pass


@dataclass(frozen=True)
class Target:
    """A figure from the costs of a row's commands, and its goal if it has one."""
    label: str
    figure: Callable[[Mapping[str, Cost]], float]
    at_least: Optional[Goal] = None
    at_most: Optional[Goal] = None


@dataclass(frozen=True)
class Row:
    name: str
    commands: Callable[[Path], Mapping[str, Command]]  # by name, given a scratch folder
    targets: tuple[Target, ...]
    meter: Meter = in_turn
    runs: int = 3


def as_fast(peer: str, at_least: Optional[Goal] = None, subject: str = "tracedec") -> Target:
    return Target(f"times as fast as {peer}" + f" with {subject}" * (subject != "tracedec"),
                  lambda costs: costs[peer].seconds / costs[subject].seconds, at_least=at_least)


def as_long(subject: str, peer: str, at_most: Goal) -> Target:
    return Target("times the time", lambda costs: costs[subject].seconds / costs[peer].seconds,
                  at_most=at_most)


def memory(at_most: Optional[Goal] = None, subject: str = "tracedec", label: str = "MiB") -> Target:
    return Target(label, lambda costs: costs[subject].mebibytes, at_most=at_most)


def perf(*arguments: str | Path) -> Command:
    if not shutil.which("perf"):
        raise Unavailable("perf is not installed")
    return ["perf", *arguments]


def build(module: str, *arguments: str | Path) -> dict[str, int]:
    """Runs a command of tests/builder, and returns the true totals of the capture it wrote."""
    return dict(json.loads(subprocess.check_output(
        [sys.executable, "-m", f"builder.{module}", *arguments], cwd=ROOT / "tests")))


def check_totals(folder: Path, truth: Mapping[str, int]) -> None:
    """Makes sure that the commands to be timed decode all of a capture."""
    found = json.loads(subprocess.check_output([TRACEDEC, *inputs(folder), "--summary", "--json"]))
    for key in "branches", "instructions":
        if found[key] != truth[key]:
            raise Failure(f"{folder} holds {truth[key]} {key}, but tracedec found {found[key]}")


def corpus(case: str) -> Path:
    if not (CORPUS / case).is_dir():
        raise Unavailable("no corpus; set TRACEDEC_CORPUS")
    return CORPUS / case


def inputs(folder: Path) -> Command:
    return ["-i", folder / "perf.data", "--symfs", folder / "symfs"]
