"""Code that is missing, or is not the code that ran, is named and never followed."""
import re

import pytest

from builder import ISAS, Program, Scenario
from builder.simple import ALL, ARM, PACKETS, begin
from command import branches, check, losses, readable, shows, summary, tracedec

RECORDED_ID, OTHER_ID = bytes(range(0x10, 0x24)), bytes(range(0xa0, 0xb4))
BASE = 0x7f0000001000
LIBRARY = "library: nop; suspect: jcc .far; jmp .out; .far: nop; .out: ret"


def library(protocol, listing=LIBRARY, **settings):
    return Program(ISAS[protocol], listing, **{"base": BASE, "path": "/usr/lib/libfirst.so",
                                               "pie": True} | settings)


def calls_into(record, protocol, libraries, targets, **settings):
    """A capture of a program that calls each target. Every return has its address."""
    scenario, thread = begin(protocol, "main: nop; site: icall; syscall; jmp main", False,
                             libraries)
    for target in targets:
        thread.to("site").take(target).syscall()
    return record(scenario, protocol, return_compression=False, **settings)


def assert_only_lacks(capture, program, engine):
    """All is there but the records from inside `program`, and nothing else is but starts."""
    def outside(records):
        return readable((tid, kind.replace("tr end call", "call"), source, target)
                        for tid, kind, source, target in records if kind != "tr strt")

    assert outside(branches(capture, engine=engine)) == outside(
        branch for branch in capture.branches if branch[2] not in program.instructions)


def report_on(capture, program, engine):
    """The one line of standard error that names the program."""
    lines = [line for line in tracedec(capture, engine=engine).stderr.splitlines()
             if program.path in line]
    assert len(lines) == 1
    return lines[0]


@pytest.mark.parametrize("form", ["mmap2", "mmap2-build-id"])
@pytest.mark.parametrize("protocol", PACKETS)
def test_a_file_with_another_build_id_is_not_used(record, protocol, engine, form):
    recorded = library(protocol, build_id=RECORDED_ID)
    capture = calls_into(record, protocol, [recorded], [BASE], mmap_form=form)
    capture.install(library(protocol, build_id=OTHER_ID))
    assert_only_lacks(capture, recorded, engine)
    report = report_on(capture, recorded, engine)
    assert RECORDED_ID.hex() in report and OTHER_ID.hex() in report


@pytest.mark.parametrize("protocol", PACKETS)
def test_one_of_two_libraries_is_missing(record, protocol, engine):
    gone = library(protocol, build_id=RECORDED_ID)
    there = library(protocol, base=BASE + 0x10000, path="/usr/lib/libsecond.so")
    capture = calls_into(record, protocol, [gone, there], [gone.base, there.base] * 3)
    capture.image(gone).unlink()
    assert_only_lacks(capture, gone, engine)
    report = report_on(capture, gone, engine)
    assert RECORDED_ID.hex() in report and str(capture.image(gone)) in report
    assert re.search(r"\b3\b", report.replace(str(capture.symfs), ""))
    assert [(loss["reason"], loss["count"], loss["image"])
            for loss in summary(capture, engine=engine)["losses"]] == [("no image", 3, gone.path)]


def assert_mismatch(capture, program, address, engine):
    assert_only_lacks(capture, program, engine)
    assert [(loss["reason"], loss["image"]) for loss in summary(capture, engine=engine)["losses"]] \
        == [("image mismatch", program.path)]
    report = report_on(capture, program, engine)
    assert f"{address:x}" in report and "offset" in report
    tracedec(capture, "--strict", engine=engine, status=3)


@pytest.mark.parametrize("protocol", ARM)
def test_the_image_has_b_where_b_ne_ran(record, protocol, engine):
    ran = library(protocol)
    capture = calls_into(record, protocol, [ran], [BASE])
    capture.install(library(protocol, LIBRARY.replace("jcc", "jmp")))
    got = branches(capture, engine=engine)
    assert [branch for branch in got if branch[3] in (ran[".far"], ran[".out"])] == []
    assert got[-1] == capture.branches[-1]
    assert losses(summary(capture, engine=engine)) == {"image mismatch": 1}
    report = report_on(capture, ran, engine)
    assert f"{ran['suspect']:x}" in report and "offset" in report


@pytest.mark.parametrize("protocol", ARM)
def test_a_branch_to_the_next_instruction_may_be_traced_as_not_taken(record, protocol, engine):
    capture = calls_into(record, protocol, [library(protocol, "b.ne .next; .next: ret")], [BASE])
    capture.install(library(protocol, "b .next; .next: ret"))
    check(capture, engine=engine)


@pytest.mark.parametrize("protocol", ARM)
def test_an_image_of_zeros_is_a_mismatch_at_its_first_instruction(record, protocol, engine):
    ran = library(protocol)
    capture = calls_into(record, protocol, [ran], [BASE])
    capture.install(library(protocol, "udf * 1000"))
    assert_mismatch(capture, ran, BASE, engine)
    assert summary(capture, engine=engine)["instructions"] == 3


@pytest.mark.parametrize("protocol", ARM)
def test_an_image_at_the_wrong_address_is_a_mismatch(record, protocol, engine):
    ran = library(protocol, "b.ne .out; b .out; nop; .out: ret")
    capture = calls_into(record, protocol, [ran], [BASE])
    capture.install(library(protocol, "b .out; nop; .out: ret"))
    assert_mismatch(capture, ran, BASE, engine)


@pytest.mark.parametrize("listing", ["udf; ret", "spin: jmp spin"])
def test_pt_code_that_cannot_have_run_is_a_mismatch(record, engine, listing):
    ran = library("pt")
    capture = calls_into(record, "pt", [ran], [BASE])
    capture.install(library("pt", listing))
    assert_mismatch(capture, ran, BASE, engine)


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_file_without_trace_says_so(record, protocol):
    scenario = Scenario()
    scenario.spawn(Program(ISAS[protocol], "main: nop"))
    capture = record(scenario, protocol)
    result = tracedec(capture, status=1)
    assert result.stdout == "" and re.search(r"\bno\b.*\btrace\b", result.stderr)
    assert summary(capture)["trace_bytes"] == 0


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_capture_without_any_image_names_the_file(record, protocol, engine):
    scenario, thread = begin(protocol, "main: jcc main; syscall", kernel=False)
    capture = record(thread.take().skip().syscall().scenario, protocol)
    capture.image(scenario.programs[0]).unlink()
    assert "/usr/bin/app" in tracedec(capture, engine=engine, status=1).stderr
    totals = summary(capture, engine=engine)
    assert totals["instructions"] == 0 and list(losses(totals)) == ["no image"]


def spinning(protocol):
    scenario, thread = begin(protocol, "main: nop; test: jcc spin; udf; spin: jmp spin")
    return scenario, thread.take().take().take().take()


@pytest.mark.parametrize("protocol", ALL)
def test_a_trace_that_ends_in_a_spin_stops_at_the_last_proven_instruction(record, protocol, engine):
    scenario, thread = spinning(protocol)
    capture = record(scenario, protocol)
    shows(capture, thread, ("jcc", "test", "spin"), engine=engine)
    assert capture.instructions == {"pt": 2, "bts": 4}.get(protocol, 5)


def test_the_spin_at_the_end_of_a_pt_trace_is_named(record, engine):
    """It has no packets, so no record shows it."""
    scenario, thread = spinning("pt")
    assert f"{thread.address('spin'):x}" in tracedec(record(scenario, "pt"), engine=engine).stderr


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_code_that_is_replaced_without_a_clock_gets_a_warning(record, protocol):
    first = library(protocol, "ret")
    scenario, thread = begin(protocol, "main: icall; syscall; jmp main", False, [first])
    thread.take(BASE).syscall().load(first).take().take(BASE).syscall()
    assert tracedec(record(scenario, protocol)).stderr == ""
    thread.load(library(protocol, "nop; ret", path="/usr/lib/libsecond.so"))
    thread.take().take(BASE).syscall()
    assert "replaced" in tracedec(record(scenario, protocol)).stderr
    assert tracedec(record(scenario, protocol, per_cpu=True)).stderr == ""


def test_each_input_without_trace_is_named(record):
    scenario = Scenario()
    scenario.spawn(Program("a64", "main: nop"))
    empty = record(scenario, "etm4")
    good = calls_into(record, "etm4", [library("etm4")], [BASE])
    assert f"{empty.perf_data}: holds no" in tracedec(good, "-i", empty.perf_data).stderr
