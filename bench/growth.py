"""Rows that set a large capture beside a small one."""
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Mapping, Optional

from measure import Command, Failure
from row import ROOT, TRACEDEC, Row, Target, Unavailable, inputs, memory


def _built(protocol: str, option: str, count: int, folder: Path) -> Command:
    """Builds a capture, and makes sure that the command to be timed decodes all of it."""
    truth = json.loads(subprocess.check_output(
        [sys.executable, "-m", "builder.scale", protocol, folder, option, str(count)],
        cwd=ROOT / "tests"))
    command: Command = [TRACEDEC, *inputs(folder)]
    found = json.loads(subprocess.check_output([*command, "--summary", "--json"]))
    if any(found[key] != value for key, value in truth.items()):
        raise Failure(f"{protocol} {option} {count} holds {truth}, but tracedec found {found}")
    return command


def _time(factor: int) -> Target:
    """The bound leaves a fifth for noise."""
    return Target("times the time", lambda costs: costs["large"].seconds / costs["small"].seconds,
                  at_most=1.2 * factor)


def tenfold(protocol: str, what: str, option: str, count: int,
            memory_growth: Optional[float] = None, view: str = "branches") -> Row:
    def commands(folder: Path) -> Mapping[str, Command]:
        return {name: [*_built(protocol, option, size, folder / name), f"--{view}"]
                for name, size in (("large", 10 * count), ("small", count))}

    return Row(f"{protocol}-{what}-x10", commands, (_time(10), Target(
        "times the memory", lambda costs: costs["large"].mebibytes / costs["small"].mebibytes,
        at_most=memory_growth)))


def ten_gigabytes(protocol: str, mebibytes: float) -> Row:
    def commands(folder: Path) -> Mapping[str, Command]:
        if shutil.disk_usage(folder).free < 12e9:
            raise Unavailable("it needs 12 GB free in $TMPDIR")
        large = _built(protocol, "--megabytes", 10_000, folder / "large")
        small = _built(protocol, "--megabytes", 100, folder / "small")
        os.sync()  # or the disk's work would fall into the times
        # As much trace in all, so that both take about as long and meet the same noise.
        return {"large": large,
                "small": ["sh", "-c", 'for _ in $(seq 100); do "$@" || exit; done', "-", *small]}

    return Row(f"{protocol}-10GB", commands, (_time(1), memory(mebibytes, "large")), runs=1)
