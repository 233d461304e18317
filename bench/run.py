"""Runs the benchmarks and prints each figure beside its target and its floor.

A figure that misses its target is marked. Exits with 1 only if one is worse than its floor.
"""
import argparse
import shutil
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Mapping

from measure import Cost, Failure
from row import Row, Target, Unavailable
from rows import ROWS

NAME_WIDTH = 2 + max(len(row.name) for row in ROWS)


def judge(target: Target, costs: Mapping[str, Cost]) -> tuple[str, bool]:
    """The figure as text, and whether it is within its floor."""
    figure = target.figure(costs)
    text = f"{figure:.{2 if figure < 10 else 1}f} {target.label}"
    goal = target.at_least or target.at_most
    if not goal:
        return text, True
    met, healthy = (figure >= bound if target.at_least else figure <= bound for bound in goal)
    text += f" (target at {'least' if target.at_least else 'most'} {goal[0]:g}, floor {goal[1]:g})"
    return text + (" FAILED" if not healthy else "" if met else " MISSED"), healthy


def run_row(row: Row, runs: int) -> bool:
    print(f"{row.name:{NAME_WIDTH}}", end="", flush=True)
    try:
        with tempfile.TemporaryDirectory() as folder:
            costs = row.meter(row.commands(Path(folder)), runs, Path(folder))
    except (Unavailable, Failure) as problem:
        print("FAILED:" if isinstance(problem, Failure) else "skipped:", problem)
        return isinstance(problem, Unavailable)
    results = [judge(target, costs) for target in row.targets]
    print(", ".join(f"{name} {1000 * cost.seconds:,.2f} ms" for name, cost in costs.items()))
    print(" " * NAME_WIDTH + "; ".join(text for text, _ in results))
    return all(healthy for _, healthy in results)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="rows: " + " ".join(row.name for row in ROWS))
    parser.add_argument("rows", nargs="*", metavar="ROW",
                        help="a name or a pattern, such as 'heavy/pt-*'; default: all")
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
