"""The names of the corpus's cases, and ways to run the command on them."""
import itertools
import json

from command import run

SMALL = ["branch-fault", "exceptions", "etm-real", "etm-irq", "etm-smp", "pt-real", "bts-real"]
BIG = ["etm-big", "etm-smp-big", "pt-big"]
# The instructions in each, by OpenCSD and libipt.
REAL = {"etm-cc1": 7_581_461, "etm-fib": 77_438, "pt-control-flow": 1_092, "pt-loopy": 57,
        "pt-mruby": 6_334_131, "pt-qemu": 9_635_736, "pt-libxml2": 117_967}
SIMPLEPERF = ["etm-pixel5", "ete-trbe"]
NEED_PROGRAMS = ["etm-fib", "pt-control-flow", "pt-loopy", *SIMPLEPERF]


def output(*arguments):
    result = run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def totals(*arguments):
    return json.loads(output(*arguments, "--summary", "--json"))


def first_difference(ours, theirs):
    pairs = enumerate(itertools.zip_longest(ours, theirs))
    return next(((number, *pair) for number, pair in pairs if pair[0] != pair[1]), None)
