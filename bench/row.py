"""What a benchmark is made of."""
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Mapping, Optional

from measure import Clock, Command, Cost, to_null

ROOT = Path(__file__).resolve().parent.parent
TRACEDEC = Path(os.environ.get("TRACEDEC", ROOT / "build" / "tracedec"))
CORPUS = Path(os.environ.get("TRACEDEC_CORPUS", ROOT.parent / "shared" / "corpus"))


class Unavailable(Exception):
    pass


@dataclass(frozen=True)
class Target:
    """A figure from the costs of a row's commands, and its bound if it has one."""
    label: str
    figure: Callable[[Mapping[str, Cost]], float]
    at_least: Optional[float] = None
    at_most: Optional[float] = None


@dataclass(frozen=True)
class Row:
    name: str
    commands: Callable[[Path], Mapping[str, Command]]  # by name, given a scratch folder
    targets: tuple[Target, ...]
    clock: Clock = to_null
    runs: int = 3


def as_fast(peer: str, at_least: Optional[float] = None, subject: str = "tracedec") -> Target:
    return Target(f"times as fast as {peer}" + f" with {subject}" * (subject != "tracedec"),
                  lambda costs: costs[peer].seconds / costs[subject].seconds, at_least=at_least)


def memory(at_most: Optional[float] = None, subject: str = "tracedec") -> Target:
    return Target("MiB", lambda costs: costs[subject].mebibytes, at_most=at_most)


def corpus(case: str) -> Path:
    if not (CORPUS / case).is_dir():
        raise Unavailable("no corpus; set TRACEDEC_CORPUS")
    return CORPUS / case


def inputs(folder: Path) -> Command:
    return ["-i", folder / "perf.data", "--symfs", folder / "symfs"]
