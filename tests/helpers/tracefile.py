"""Reads lcov's tracefiles, strictly."""
import re
from pathlib import Path
from typing import NamedTuple

from command import tracedec


class Source(NamedTuple):
    lines: dict  # number: count
    functions: dict  # name: (line, count)
    branches: dict  # line: [count or None, ...], the way on and then the way taken for each


def _source(record):
    def rows(pattern):
        return re.findall(f"^{pattern}$", record, re.M)
    starts, calls = rows(r"FN:(\d+),([^,\n]+)"), rows(r"FNDA:(\d+),([^,\n]+)")
    lines, ways = rows(r"DA:(\d+),(\d+)"), rows(r"BRDA:(\d+),(\d+),(\d+),(\d+|-)")
    counts = {name: int(count) for count, name in calls}
    source = Source({int(line): int(count) for line, count in lines},
                    {name: (int(line), counts[name]) for line, name in starts}, {})
    for line, block, number, count in sorted(ways, key=lambda way: int(way[1])):
        listed = source.branches.setdefault(int(line), [])
        assert int(number) == len(listed) or block != "0"
        listed.append(None if count == "-" else int(count))
    assert len(source.lines) == len(lines) and len(source.functions) == len(starts) == len(calls)
    totals = dict(rows(r"(\w+[FH]):(\d+)"))
    for tag, found in ("L", [row[1] for row in lines]), ("FN", [row[0] for row in calls]), \
            ("BR", [row[3] for row in ways]):
        assert int(totals.get(tag + "F", 0)) == len(found)
        assert int(totals.get(tag + "H", 0)) == sum(count not in ("0", "-") for count in found)
    assert record.count("\n") == 2 + len(totals) + 2 * len(starts) + len(lines) + len(ways)
    return source


def parse(text):
    """{path: Source}"""
    *records, rest = text.split("end_of_record\n")
    sources = {re.match("TN:\nSF:(.*)", record)[1]: _source(record) for record in records}
    assert not rest and len(sources) == len(records)
    return sources


def lcov(capture, *arguments, **settings):
    """{a file's own name: Source}"""
    sources = parse(tracedec(capture, "--coverage=lcov", *arguments, **settings).stdout)
    by_name = {Path(path).name: source for path, source in sources.items()}
    assert len(by_name) == len(sources)
    return by_name
