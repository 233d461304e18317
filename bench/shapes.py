"""Rows for the shapes of real workloads: the corpus's in Intel PT, and the builder's in ETMv4."""
import atexit
import csv
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Mapping, Optional

from measure import Command, Failure, in_turn
from peers import PERF_OPTIONS
from row import TRACEDEC, Goal, Row, as_fast, build, check_totals, corpus, inputs, memory, perf


def _digest(folder: Path) -> str:
    """The SHA-256 of the `tid from to` lines, sorted stably by thread."""
    script = """"$@" | tr -d '=>' | tr -s ' ' | sed 's/^ //' | LC_ALL=C sort -snk1,1 | sha256sum"""
    return subprocess.check_output(["sh", "-c", script, "-", TRACEDEC, *inputs(folder), "-F",
                                    "tid,ip,addr"], text=True).split()[0]


@cache
def _checked(case: str) -> Path:
    """A case's folder, once tracedec has given its right answers. Rows share the work."""
    if case.startswith("etm-"):
        folder = Path(tempfile.mkdtemp(prefix=case))
        atexit.register(shutil.rmtree, folder)
        check_totals(folder, build("heavy", *case.split("-")[1:], folder))
        return folder
    folder = corpus(f"heavy/{case}")
    with open(folder.parent / "expected.tsv") as file:
        expected, = (row for row in csv.DictReader(file, delimiter="\t") if row["case"] == case)
    check_totals(folder, {key: int(expected[key]) for key in ("branches", "instructions")})
    if _digest(folder) != expected["sha256"]:
        raise Failure(f"the branches of {case} are not those of expected.tsv")
    return folder


def heavy(case: str, view: str, times: Optional[Goal] = None,
          mebibytes: Optional[Goal] = None) -> Row:
    """`case` is one of the corpus's, or etm-SHAPE-ISA."""
    def commands(_: Path) -> Mapping[str, Command]:
        given = inputs(_checked(case))
        ours: Command = [TRACEDEC, *given, f"--{view}"]
        return {"tracedec": [*ours, "-j2"], "-j 16": [*ours, "-j16"],
                "perf": perf("script", "-f", *given, *PERF_OPTIONS[view])}

    return Row(f"heavy/{case}-{view.split('=')[-1]}", commands,
               (as_fast("perf", times), memory(mebibytes),
                memory(mebibytes, "-j 16", "MiB with -j 16")),
               partial(in_turn, once=["perf"]), runs=5)
