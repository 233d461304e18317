"""Times commands and finds their peak memory."""
import os
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable, Collection, Mapping, Sequence

Command = Sequence[str | Path]
Clock = Callable[[Command, Path], float]  # runs a command, with a folder for its home


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float


def _seconds(command: Command, home: Path, output: int | IO[bytes]) -> float:
    """From start to exit. An empty home keeps caches of binaries out of it."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors,
                                 env=os.environ | {"HOME": str(home)})
        seconds = time.perf_counter() - start
        if status:
            errors.seek(0)
            raise Failure(f"{shlex.join(map(str, command))} exited with {status}:\n"
                          + errors.read().decode(errors="replace"))
    return seconds


def to_null(command: Command, home: Path) -> float:
    return _seconds(command, home, subprocess.DEVNULL)


def to_pipe(command: Command, home: Path) -> float:
    """Into a new pipe, which cat empties."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as reader:
        assert reader.stdin
        return _seconds(command, home, reader.stdin)


def _reported(command: Command, home: Path) -> list[float]:
    """The command times itself: a line for each decoding, which ends in the seconds."""
    with tempfile.TemporaryFile() as output:
        _seconds(command, home, output)
        output.seek(0)
        try:
            times = [float(line.split()[-1]) for line in output]
        except (ValueError, IndexError):
            times = []
    if len(times) < 2 or min(times) <= 0:
        raise Failure(f"{shlex.join(map(str, command))} must print a line for each trace, "
                      "which ends in the seconds that it took")
    return times


def cold(command: Command, home: Path) -> float:
    return _reported(command, home)[0]


def warm(command: Command, home: Path) -> float:
    return min(_reported(command, home)[1:])


def in_turn(commands: Mapping[str, Command], runs: int, scratch: Path, clock: Clock = to_null,
            once: Collection[str] = ()) -> dict[str, Cost]:
    """Each command's best time and highest peak. Taking turns spreads any noise over all of them.

    The commands in `once` take so long that they get only one turn.

    GNU time reads the peak: a child of this process would start with Python's as its own.
    """
    peak = scratch / "peak"
    costs = dict.fromkeys(commands, Cost(float("inf"), 0))
    for run in range(runs):
        for name, command in commands.items():
            if run and name in once:
                continue
            seconds = clock(["time", "-f", "%M", "-o", peak, *command], scratch)
            costs[name] = Cost(min(costs[name].seconds, seconds),
                               max(costs[name].mebibytes, int(peak.read_text()) / 1024))
    return costs
