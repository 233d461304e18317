"""Rows that set a large capture beside a small one."""
import os
import shutil
from pathlib import Path
from typing import Mapping, Optional

from measure import Command
from row import (TRACEDEC, Goal, Row, Target, Unavailable, as_long, build, check_totals, inputs,
                 memory)


def _built(protocol: str, option: str, count: int, folder: Path) -> Command:
    check_totals(folder, build("scale", protocol, folder, option, str(count)))
    return [TRACEDEC, *inputs(folder)]


def tenfold(protocol: str, what: str, option: str, count: int, time_growth: Goal,
            memory_growth: Optional[Goal] = None, view: str = "branches") -> Row:
    def commands(folder: Path) -> Mapping[str, Command]:
        return {name: [*_built(protocol, option, size, folder / name), f"--{view}"]
                for name, size in (("large", 10 * count), ("small", count))}

    return Row(f"growth/{protocol}-{what}-x10", commands, (
        as_long("large", "small", time_growth),
        Target("times the memory", lambda costs: costs["large"].mebibytes
               / costs["small"].mebibytes, at_most=memory_growth)))


def golden_of_threads(protocol: str, count: int, mebibytes: Goal) -> Row:
    def commands(folder: Path) -> Mapping[str, Command]:
        return {"tracedec": [*_built(protocol, "--threads", count, folder), "--golden", "-o",
                             folder / "golden"]}

    return Row(f"growth/{protocol}-threads-golden", commands, (memory(mebibytes),), runs=1)


def ten_gigabytes(protocol: str, time_growth: Goal, mebibytes: Goal) -> Row:
    def commands(folder: Path) -> Mapping[str, Command]:
        if shutil.disk_usage(folder).free < 12e9:
            raise Unavailable("it needs 12 GB free in $TMPDIR")
        large = _built(protocol, "--megabytes", 10_000, folder / "large")
        small = _built(protocol, "--megabytes", 100, folder / "small")
        os.sync()  # or the disk's work would fall into the times
        # As much trace in all, so that both take about as long and meet the same noise.
        return {"large": large,
                "small": ["sh", "-c", 'for _ in $(seq 100); do "$@" || exit; done', "-", *small]}

    return Row(f"{protocol}-10GB", commands,
               (as_long("large", "small", time_growth), memory(mebibytes, "large")), runs=1)
