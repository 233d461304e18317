"""The shapes of real workloads, and the builder's cycle counts, which those shapes use."""
import csv
import json
import subprocess

import pytest

from builder import heavy
from builder.walks import random_scenario
from command import TRACEDEC, check, run, tracedec


def output(folder, *arguments):
    result = run("-i", folder / "perf.data", "--symfs", folder / "symfs", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def cycle_counts(listing):
    packets = map(json.loads, listing.splitlines())
    return [packet for packet in packets if packet["packet"] == "CYCLES"]


@pytest.mark.parametrize("protocol", ["etm4", "ete"])
@pytest.mark.parametrize("threshold, headers", [(4, "0d 0e 0f 10 13"), (256, "0e 0f")])
def test_cycle_counts_add_up_and_keep_the_path(record, engine, protocol, threshold, headers):
    capture = record(random_scenario(1, "a64", kernel=True, steps=6000), protocol, per_cpu=True,
                     cycle_threshold=threshold, sync_period=500)
    check(capture, engine=engine)
    counts = cycle_counts(tracedec(capture, "--packets", "--json").stdout)
    assert sum(packet.get("cycles", 0) for packet in counts) == capture.cycles > 0
    assert {packet["bytes"][:2] for packet in counts} >= set(headers.split())


@pytest.mark.parametrize("isa", ["a64", "t32"])
@pytest.mark.parametrize("shape", heavy.SHAPES)
def test_etm_shapes_decode_to_their_truth(tmp_path, shape, isa):
    truth = heavy.build(shape, isa, tmp_path, scale=0.004)
    counts = cycle_counts(output(tmp_path, "--packets", "--json"))
    assert sum(packet.get("cycles", 0) for packet in counts) == truth["cycles"]
    lines = []
    for engine in "fast", "reference":
        totals = json.loads(output(tmp_path, "--summary", "--json", "--engine", engine))
        assert (totals["branches"], totals["instructions"], totals["gaps"]) == \
            (truth["branches"], truth["instructions"], 0)
        lines.append(output(tmp_path, "-F", "tid,flags,ip,addr", "--engine", engine).splitlines())
    assert lines[0] == lines[1]


@pytest.mark.parametrize("case", ["pt-cycles", "pt-fast-clock", "pt-forks", "pt-mtc",
                                  "pt-processes", "pt-wide"])
def test_heavy_cases_give_the_expected_answers(corpus, case):
    with open(corpus / "heavy" / "expected.tsv") as file:
        expected, = (row for row in csv.DictReader(file, delimiter="\t") if row["case"] == case)
    folder = corpus / "heavy" / case
    totals = json.loads(output(folder, "--summary", "--json"))
    assert (totals["branches"], totals["instructions"]) == \
        (int(expected["branches"]), int(expected["instructions"]))
    script = """"$@" | tr -d '=>' | tr -s ' ' | sed 's/^ //' | LC_ALL=C sort -snk1,1 | sha256sum"""
    digest = subprocess.check_output(["sh", "-c", script, "-", TRACEDEC, "-i", folder / "perf.data",
                                      "--symfs", folder / "symfs", "-F", "tid,ip,addr"], text=True)
    assert digest.split()[0] == expected["sha256"]
