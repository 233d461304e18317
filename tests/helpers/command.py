"""Runs tracedec, or perf, on a built capture and parses what it prints."""
import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple, Optional

from libraries import skip_if_missed

ROOT = Path(__file__).resolve().parents[2]
TRACEDEC = Path(os.environ.get("TRACEDEC", ROOT / "build" / "tracedec")).resolve()
ENGINES = ("fast", "reference")
TIMEOUT = 120  # only catches a hang

BRANCH_FIELDS = "tid,flags,ip,addr"
TIMED_FIELDS = "comm,pid,tid,cpu,time,flags,ip,addr"

_LINE = re.compile(r"""\s*(?:(?P<comm>\S+)\s+(?P<pid>-?\d+)/)?(?P<tid>-?\d+)\s+
                       (?:\[(?P<cpu>-?\d+)\]\s+)?
                       (?:(?P<seconds>\d+)\.(?P<nanoseconds>\d{9}):\s+)?
                       (?P<kind>[a-z ]*?)\s*(?:\((?P<marks>\w+)\))?\s+
                       (?P<source>[0-9a-f]+)\s+=>\s+(?P<target>[0-9a-f]+)\s*""", re.VERBOSE)


class Line(NamedTuple):
    tid: int
    kind: str  # with single spaces
    source: int
    target: int
    marks: str  # perf's letters in brackets, such as x in a transaction
    comm: Optional[str]
    pid: Optional[int]
    cpu: Optional[int]
    time: Optional[int]

    @property
    def branch(self):
        return self[:4]


def parse(text):
    lines = []
    for line in text.splitlines():
        match = _LINE.fullmatch(line)
        assert match, f"not a branch record: {line!r}"
        lines.append(Line(
            int(match["tid"]), " ".join(match["kind"].split()), int(match["source"], 16),
            int(match["target"], 16), match["marks"] or "", match["comm"],
            match["pid"] and int(match["pid"]), match["cpu"] and int(match["cpu"]),
            match["seconds"] and int(match["seconds"] + match["nanoseconds"])))
    return lines


def readable(branches):
    """Branches as text, so that a failed comparison shows addresses in hex."""
    return [f"{tid} {kind} {source:x} => {target:x}" for tid, kind, source, target in branches]


def run(*arguments, piece_bytes=None, cache_bytes=None, stdin=None):
    environment = dict(os.environ)
    if piece_bytes:
        environment["TRACEDEC_PIECE_BYTES"] = str(piece_bytes)
    if cache_bytes:
        environment["TRACEDEC_CACHE_BYTES"] = str(cache_bytes)
    result = subprocess.run([TRACEDEC, *map(str, arguments)], stdin=stdin or subprocess.DEVNULL,
                            env=environment, capture_output=True, text=True, timeout=TIMEOUT)
    skip_if_missed(TRACEDEC.parent, result.stderr)
    return result


def tracedec(capture, *arguments, engine=None, status=0, **sizes):
    """Runs the command on a capture and checks its exit status. A pipe goes to standard input."""
    arguments += ("--symfs", capture.symfs)
    if capture.vmlinux:
        arguments += ("-k", capture.vmlinux)
    if engine:
        arguments += ("--engine", engine)
    with open(capture.perf_data if capture.options.pipe else os.devnull, "rb") as file:
        result = run("-i", "-" if capture.options.pipe else capture.perf_data, *arguments,
                     stdin=file if capture.options.pipe else None, **sizes)
    assert result.returncode == status, result.stderr
    return result


def decode(capture, *arguments, fields=BRANCH_FIELDS, **settings):
    return parse(tracedec(capture, "-F", fields, "--ns", *arguments, **settings).stdout)


def branches(capture, *arguments, **settings):
    return [line.branch for line in decode(capture, *arguments, **settings)]


def summary(capture, *arguments, **settings):
    return json.loads(tracedec(capture, "--summary", "--json", *arguments, **settings).stdout)


def losses(totals):
    """A summary's count of gaps for each reason."""
    counts = {}
    for loss in totals["losses"]:
        counts[loss["reason"]] = counts.get(loss["reason"], 0) + loss["count"]
    return counts


def check(capture, *arguments, gaps=None, **settings):
    """Requires the true records and totals, and only the `gaps` given as {reason: count}."""
    assert readable(branches(capture, *arguments, **settings)) == readable(capture.branches)
    totals = summary(capture, *arguments, **settings)
    assert losses(totals) == (gaps or {})
    assert (totals["instructions"], totals["branches"], totals["gaps"]) == \
        (capture.instructions, len(capture.records), sum((gaps or {}).values()))


def shows(capture, thread, *expected, **settings):
    """Checks the capture, and that the records `expected` follow one another in it.

    Each is (kind, from, to), with labels that `thread` knows, or addresses.
    """
    check(capture, **settings)
    wanted = [(thread.task.tid, kind, thread.address(source), thread.address(target))
              for kind, source, target in expected]
    assert "\n".join(readable(wanted)) + "\n" in "\n".join(readable(capture.branches)) + "\n"


def perf_script(capture, fields=BRANCH_FIELDS):
    """perf's branch records for a capture. Its home is the capture, to keep caches out."""
    arguments = ["perf", "script", "-i", "-" if capture.options.pipe else "perf.data", "--symfs",
                 "symfs", "--itrace=b", "--ns", "-F", fields]
    if capture.vmlinux:
        # Some versions look for vmlinux under symfs.
        (capture.symfs / "vmlinux").write_bytes(capture.vmlinux.read_bytes())
        arguments += ["--vmlinux", "vmlinux"]
    result = subprocess.run(
        arguments, cwd=capture.directory, env=os.environ | {"HOME": str(capture.directory)},
        input=capture.perf_data.read_bytes() if capture.options.pipe else b"",
        capture_output=True, timeout=TIMEOUT)
    assert result.returncode == 0, result.stderr.decode()
    return parse(result.stdout.decode())
