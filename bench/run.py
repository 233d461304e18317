"""Runs the benchmarks and prints each figure beside its target. Exits with 1 if one is missed."""
import argparse
import shutil
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from measure import Cost, Failure, in_turn
from rows import ROWS, Row, Target, Unavailable


def judge(target: Target, subject: Cost, baseline: Cost) -> tuple[str, bool]:
    figure = target.figure(subject, baseline)
    text = f"{figure:.1f} {target.label}"
    if target.at_least is not None:
        return f"{text} (at least {target.at_least:g})", figure >= target.at_least
    if target.at_most is not None:
        return f"{text} (at most {target.at_most:g})", figure <= target.at_most
    return text, True


def run_row(row: Row, runs: int) -> bool:
    print(f"{row.name:22}", end="", flush=True)
    try:
        with tempfile.TemporaryDirectory() as folder:
            subject, baseline = in_turn(row.commands(Path(folder)), runs, Path(folder))
    except (Unavailable, Failure) as problem:
        print("FAILED:" if isinstance(problem, Failure) else "skipped:", problem)
        return isinstance(problem, Unavailable)
    results = [judge(target, subject, baseline) for target in row.targets]
    print(*(f"{cost.seconds:8.3f} s {cost.mebibytes:6.1f} MiB" for cost in (subject, baseline)),
          " " + "; ".join(text if met else text + " MISSED" for text, met in results))
    return all(met for _, met in results)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="rows: " + " ".join(row.name for row in ROWS))
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a name or a pattern; default: all")
    parser.add_argument("-n", "--runs", type=int, default=3, help="take the best of this many (3)")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs needs at least 1")
    for pattern in args.rows:
        if not any(fnmatch(row.name, pattern) for row in ROWS):
            parser.error(f"no row is named {pattern}; --help lists them")
    if not shutil.which("time"):
        parser.error("GNU time is needed; run ./bootstrap install time")
    print(f"{'':22}{'measured':>21} {'compared with':>21}")
    return not all([run_row(row, args.runs) for row in ROWS
                    if any(fnmatch(row.name, pattern) for pattern in args.rows or ["*"])])


if __name__ == "__main__":
    sys.exit(main())
