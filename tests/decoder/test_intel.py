"""What only Intel PT has: its ways of packing, time, transactions, modes and silent packets."""
import struct

import pytest

from builder import Program, Scenario, pt, stub_kernel
from builder.simple import LOOP, begin, laps
from command import TIMED_FIELDS, branches, check, decode, losses, perf_script, shows, summary
from dumps import Dump


@pytest.mark.parametrize("long_tnt", [False, True])
def test_deferred_tips_follow_the_tnt_that_passed_them(record, engine, long_tnt):
    scenario, thread = begin("pt", """
        main: jcc a; a: ijmp; udf
        b:    jcc main; icall; jcc c; udf
        c:    syscall
        leaf: jcc main; ret""", kernel=False)
    thread.take().take("b").skip().take("leaf").skip().take().take().syscall()
    capture = record(scenario, "pt", deferred_tips=True, long_tnt=long_tnt)
    assert capture.streams != record(scenario, "pt", long_tnt=long_tnt).streams
    check(capture, engine=engine)


@pytest.mark.parametrize("compression", [False, True])
def test_recursion_deeper_than_the_return_stack(record, engine, compression):
    scenario, thread = begin("pt", "main: call f; syscall; f: jcc .out; call f; .out: ret", False)
    for _ in range(100):
        thread.skip()
    thread.take().take().syscall()
    check(record(scenario, "pt", return_compression=compression), engine=engine)


def test_a_call_that_fetches_its_own_address_is_not_on_the_return_stack(record, engine):
    scenario, thread = begin("pt", "main: call f; back: syscall; f: call .pc; .pc: ret", False)
    thread.take().take().take("back").syscall()
    shows(record(scenario, "pt"), thread, ("call", "f", ".pc"), ("return", ".pc", "back"),
          engine=engine)


def test_the_other_forms_of_branches(record, engine):
    scenario, thread = begin("pt", """
        main: loop a; a: jcc8 b; b: jmp8 c; c: ijmp_mem; d: icall_mem; e: int3; f: int; syscall
        leaf: ret_imm""", kernel=False)
    thread.take().take().take().take("d").take("leaf").syscall().syscall().syscall()
    shows(record(scenario, "pt"), thread, ("jcc", "main", "a"), ("jcc", "a", "b"),
          ("jmp", "b", "c"), ("jmp", "c", "d"), ("call", "d", "leaf"), ("return", "leaf", "e"),
          ("tr end int", "e", 0), ("tr strt", 0, "f"), ("tr end int", "f", 0), engine=engine)


@pytest.mark.parametrize("cyc", [False, True])
@pytest.mark.parametrize("kernel", [False, True])
def test_time_from_mtc_and_cyc_equals_perfs(record, needs_perf, engine, kernel, cyc):
    scenario, thread = begin("pt", LOOP, kernel)
    for number in range(60):
        laps(thread, 1).wait(90 + 170 * (number % 23))
        if number % 7 == 6:
            thread.step().interrupt().resume()
    capture = record(laps(thread, 1).scenario, "pt", per_cpu=True, mtc=True, cyc=cyc,
                     sync_period=300)
    expected = perf_script(capture, TIMED_FIELDS)
    assert len({line.time for line in expected}) > 40
    got = decode(capture, fields=TIMED_FIELDS, engine=engine)
    assert decode(capture, "-j", 3, fields=TIMED_FIELDS, engine=engine, piece_bytes=64) == got
    # At a return to user space perf adds a guess for the instructions since the last packet.
    guessed = None
    for ours, perfs in zip(got, expected, strict=True):
        if perfs.kind == "iret":
            guessed = perfs.time
        assert ours._replace(time=perfs.time) == perfs
        assert ours.time == perfs.time or 0 < perfs.time - ours.time < 20 and perfs.time == guessed


TRANSACTION = """
    main:     xbegin fallback; inside: jcc a; udf
    a:        add; victim: add; choice: jcc give_up; xend; outside: jcc end; udf
    give_up:  xabort
    fallback: nop; end: syscall"""


def test_a_transaction_that_commits_marks_its_branches(record, engine):
    scenario, thread = begin("pt", TRANSACTION, kernel=False)
    thread.take().skip().take().syscall()
    capture = record(scenario, "pt")
    shows(capture, thread, ("jcc", "inside", "a"), ("jcc", "outside", "end"), engine=engine)
    assert [line.marks for line in decode(capture, engine=engine)] == ["", "x", "", ""]


@pytest.mark.parametrize("source, instructions", [("victim", 5), ("a", 4), ("give_up", 7)])
def test_a_transaction_that_fails_still_counts(record, engine, source, instructions):
    scenario, thread = begin("pt", TRANSACTION, kernel=False)
    thread.take().sync()
    (thread.take() if source == "give_up" else thread.to(source)).abort().syscall()
    capture = record(scenario, "pt")
    shows(capture, thread, ("tx abrt", source, "fallback"), engine=engine)
    assert capture.instructions == instructions


def test_an_overflow_ends_a_loop_that_makes_no_packets(record, engine):
    """libipt looks for the overflow by running on, which from here would never end."""
    scenario, thread = begin("pt", "main: jcc spin; udf; spin: nop; jmp spin", kernel=False)
    for _ in range(50):
        thread.take().overflow().move("main")
    capture = record(scenario, "pt")
    assert losses(summary(capture, engine=engine)) == {"overflow": 50}
    assert [line for line in branches(capture, engine=engine) if "jmp" in line[1]] == []


def from_raw_code(tmp_path, code, base, packets, engine):
    """The totals of a trace that starts at the code's last two bytes, in 64-bit mode."""
    (tmp_path / "code").write_bytes(code)
    start = b"\x02\x82" * 8 + b"\x02\x23\x99\x01\x51" + struct.pack("<I", base + len(code) - 2)
    dump = Dump(tmp_path, b"", ["--bin", f"{tmp_path}/code@{base:#x}"], None)
    return dump.totals(start + packets, "--protocol=pt", f"--engine={engine}")


@pytest.mark.parametrize("packets", [b"\x06", b"\x2d\x00\x20", b"\x3d\x00\x20", b"\x21\x00\x20"],
                         ids=["TNT", "TIP", "FUP", "TIP.PGD"])
@pytest.mark.parametrize("base, filler, reason", [(0, b"\x90\x90", "image mismatch"),
                                                  (0x1000, b"\xff\xff", "unsupported feature")],
                         ids=["at address 0", "through an unassigned opcode"])
def test_a_loop_of_jumps_leads_to_no_packet(tmp_path, engine, base, filler, reason, packets):
    totals = from_raw_code(tmp_path, filler + b"\xeb\xfc\xeb\xfa", base, packets, engine)
    assert losses(totals)[reason] == 1


@pytest.mark.parametrize("kernel", [False, True])
def test_a_call_through_a_null_pointer_is_no_gap(record, engine, kernel):
    scenario, thread = begin("pt", "main: nop; icall; udf", kernel)
    capture = record(thread.take(0).fault().scenario, "pt")
    check(capture, engine=engine)
    assert losses(summary(capture, engine=engine)) == {}


@pytest.mark.parametrize("kernel", [False, True])
def test_the_mode_comes_from_the_trace_not_from_the_file(record, engine, kernel):
    """A 64-bit file holds 32-bit code, in which `inc` and `mov` have other lengths."""
    scenario = Scenario(stub_kernel("x86-64") if kernel else None)
    thread = scenario.spawn(Program("x86-64", """
        main: mov; syscall; .x86-32
        narrow: inc; mov; inc; jcc .on; udf; .on: inc; int; mov; jcc narrow; syscall"""))
    thread.syscall().resume(at="narrow").take().syscall().resume().take()
    check(record(scenario, "pt"), engine=engine)


@pytest.mark.parametrize("packets", ["PAD", "POWER_EVENTS", "MAINTENANCE", "VMCS", "PEBS_BLOCK"])
def test_packets_that_say_nothing_of_the_path_are_skipped(record, engine, packets):
    scenario, thread = begin("pt", LOOP)
    laps(laps(thread, 2).raw(getattr(pt, packets)), 2)
    check(record(scenario, "pt"), engine=engine)


def test_ptwrite_is_no_branch(record, engine):
    scenario, thread = begin("pt", "main: ptwrite; nop; ptwrite; test: jcc main")
    check(record(laps(thread, 8).scenario, "pt"), engine=engine)


@pytest.mark.parametrize("kernel", [False, True])
def test_event_trace_packets_are_skipped(record, kernel):
    """On the default engine only: Debian's libipt refuses them."""
    scenario, thread = begin("pt", LOOP, kernel)
    laps(laps(laps(thread, 1).fault().resume(), 1).interrupt().resume(), 1)
    check(record(scenario, "pt", event_trace=True))
