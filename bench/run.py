"""Runs the benchmarks and prints each figure beside its target. Exits with 1 if one is missed."""
import argparse
import shutil
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Mapping

from measure import Cost, Failure, in_turn
from row import Row, Target, Unavailable
from rows import ROWS


def judge(target: Target, costs: Mapping[str, Cost]) -> tuple[str, bool]:
    figure = target.figure(costs)
    text = f"{figure:.{2 if figure < 10 else 1}f} {target.label}"
    if target.at_least is not None:
        return f"{text} (at least {target.at_least:g})", figure >= target.at_least
    if target.at_most is not None:
        return f"{text} (at most {target.at_most:g})", figure <= target.at_most
    return text, True


def run_row(row: Row, runs: int) -> bool:
    print(f"{row.name:24}", end="", flush=True)
    try:
        with tempfile.TemporaryDirectory() as folder:
            costs = in_turn(row.commands(Path(folder)), row.clock, runs, Path(folder))
    except (Unavailable, Failure) as problem:
        print("FAILED:" if isinstance(problem, Failure) else "skipped:", problem)
        return isinstance(problem, Unavailable)
    results = [judge(target, costs) for target in row.targets]
    print(", ".join(f"{name} {1000 * cost.seconds:,.2f} ms" for name, cost in costs.items()))
    print(" " * 24 + "; ".join(text if met else text + " MISSED" for text, met in results))
    return all(met for _, met in results)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="rows: " + " ".join(row.name for row in ROWS))
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a name or a pattern; default: all")
    parser.add_argument("-n", "--runs", type=int,
                        help="take the best of this many; default: 3, and more for short commands")
    args = parser.parse_args()
    if args.runs is not None and args.runs < 1:
        parser.error("--runs needs at least 1")
    for pattern in args.rows:
        if not any(fnmatch(row.name, pattern) for row in ROWS):
            parser.error(f"no row is named {pattern}; --help lists them")
    if not shutil.which("time"):
        parser.error("GNU time is needed; run ./bootstrap install time")
    return not all([run_row(row, args.runs or row.runs) for row in ROWS
                    if any(fnmatch(row.name, pattern) for pattern in args.rows or ["*"])])


if __name__ == "__main__":
    sys.exit(main())
