"""Rows for the share of the processor time that more processors could not shorten.

perf samples the stacks of a run with -j 2, in the kernel too if it may. A sample is parallel within
run_task, through which the pool runs every task, or within render: only a task calls that, and perf
cannot unwind its realigned frame. Otherwise it is idle, and left out, within td_pool_wait or a
worker's loop. Everything else is serial: start-up, exit, and any other stack that perf cannot
unwind.
"""
import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import Mapping

from measure import Command, Cost, Failure, to_null
from row import TRACEDEC, Goal, Row, Target, Unavailable, corpus, inputs, perf

PERIOD = 200_000  # nanoseconds of processor time for each sample


def _kind(sample: str) -> str:
    # The compiler may add a suffix to a name, as in run_task.isra.0.
    functions = set(re.findall(r"^\s+[0-9a-f]+ (\w+)", sample, re.M))
    if functions & {"run_task", "render"}:
        return "parallel"
    return "idle" if functions & {"td_pool_wait", "work"} else "serial"


def _sampled(commands: Mapping[str, Command], runs: int, scratch: Path) -> Mapping[str, Cost]:
    """The processor time of each kind in an average run."""
    data = scratch / "perf.data"
    # Only root may lock a buffer that is large enough never to lose a sample.
    record = perf("record", "-q", "-N", "-e", "cpu-clock", "-c", str(PERIOD), "--call-graph",
                  "dwarf,32768", *["-m", "64M"] * (os.geteuid() == 0), "-o", data, "--")
    try:
        to_null([*record, "true"], scratch)
    except Failure:
        raise Unavailable("perf cannot record here") from None
    counts: Counter[str] = Counter()
    for _ in range(runs):
        data.unlink()
        to_null([*record, *commands["tracedec"]], scratch)
        text = subprocess.check_output(
            perf("script", "-i", data, "--no-inline", "-F", "tid,ip,sym"), text=True,
            stderr=subprocess.DEVNULL, env=os.environ | {"HOME": str(scratch)})
        counts.update(_kind(sample) for sample in text.split("\n\n") if sample.strip())
    if not counts["parallel"]:
        raise Failure("no sample is within run_task; is tracedec stripped?")
    return {kind: Cost(counts[kind] * PERIOD / 1e9 / runs, 0)
            for kind in ("serial", "parallel", "idle")}


def serial_share(case: str, view: str, percent: Goal) -> Row:
    def commands(_: Path) -> Mapping[str, Command]:
        return {"tracedec": [TRACEDEC, *inputs(corpus(case)), f"--{view}", "-j2"]}

    share = Target("% serial", lambda costs: 100 * costs["serial"].seconds
                   / (costs["serial"].seconds + costs["parallel"].seconds), at_most=percent)
    return Row(f"serial/{Path(case).name}-{view.split('=')[-1]}", commands, (share,), _sampled)
