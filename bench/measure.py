"""Times commands, with their output thrown away, and finds their peak memory."""
import os
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

Command = Sequence[str | Path]


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float


def _seconds(command: Command, home: Path) -> float:
    """From start to exit. An empty home keeps caches of binaries out of it."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                 stderr=errors, env=os.environ | {"HOME": str(home)})
        seconds = time.perf_counter() - start
        if status:
            errors.seek(0)
            raise Failure(f"{shlex.join(map(str, command))} exited with {status}:\n"
                          + errors.read().decode(errors="replace"))
    return seconds


def in_turn(commands: Sequence[Command], runs: int, scratch: Path) -> list[Cost]:
    """Each command's best time and highest peak. Taking turns spreads any noise over all of them.

    GNU time reads the peak: a child of this process would start with Python's as its own.
    """
    peak = scratch / "peak"
    costs = [Cost(float("inf"), 0)] * len(commands)
    for _ in range(runs):
        for index, command in enumerate(commands):
            seconds = _seconds(["time", "-f", "%M", "-o", peak, *command], scratch)
            costs[index] = Cost(min(costs[index].seconds, seconds),
                                max(costs[index].mebibytes, int(peak.read_text()) / 1024))
    return costs
