"""Rows that ask for a small part of a capture."""
import subprocess
from pathlib import Path
from typing import Mapping

from measure import Command, Failure
from peers import PERF_OPTIONS
from row import TRACEDEC, Goal, Row, as_fast, as_long, corpus, inputs, perf


def time_window(case: str, times: Goal) -> Row:
    """A thousandth of the time, from the middle. Both commands are given it in seconds."""
    def commands(_: Path) -> Mapping[str, Command]:
        given = inputs(corpus(case))
        lines = subprocess.check_output(
            [TRACEDEC, *given, "--time", "50%-50.1%", "--ns", "-F", "time,ip"], text=True)
        moments = sorted((line.split(":")[0].strip() for line in lines.splitlines()), key=float)
        if not moments:
            raise Failure(f"tracedec finds no branches in the middle of {case}")
        window: Command = [*given, "--time", f"{moments[0]},{moments[-1]}"]
        return {"tracedec": [TRACEDEC, *window, "--branches"],
                "perf": perf("script", "-f", *window, *PERF_OPTIONS["branches"])}

    return Row(f"seek/{Path(case).name}-window", commands, (as_fast("perf", times),), runs=10)


def last_branches(case: str, times: Goal) -> Row:
    def commands(_: Path) -> Mapping[str, Command]:
        ours: Command = [TRACEDEC, *inputs(corpus(case))]
        return {"--last 20": [*ours, "--last", "20"], "--folded": [*ours, "--folded"]}

    return Row(f"seek/{Path(case).name}-last", commands,
               (as_long("--last 20", "--folded", times),), runs=7)
