"""Debug halts, cancelled instructions, and exceptions that come straight after a return."""
import json
import struct

import pytest

from builder import ISAS, Program, Scenario, stub_kernel
from builder.elf import elf_file
from command import branches, check, losses, shows, summary, tracedec
from dumps import Dump

PROTOCOLS = ["etm3", "ptm", "etm4"]
LISTING = "main: nop; call leaf; back: nop; a: svc; after: nop; jcc main; udf; leaf: nop; b: ret"


def begin(protocol, isa="t32"):
    scenario = Scenario(stub_kernel(ISAS[protocol]))
    return scenario, scenario.spawn(Program(isa, LISTING))


def last(capture, **settings):
    return json.loads(tracedec(capture, "--last", 3, "--json", **settings).stdout)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_halt_at_a_returns_target_keeps_the_return(record, protocol, engine):
    scenario, thread = begin(protocol)
    capture = record(thread.to("back").halt().scenario, protocol)
    shows(capture, thread, ("return", "b", "back"), ("tr end hw int", "back", 0), engine=engine)
    report = last(capture, engine=engine)
    assert (report["exception"]["cause"], [frame["sym"] for frame in report["stack"]]) == \
        ("debug halt", ["back"])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_halt_at_every_step_loses_nothing(record, protocol, engine):
    scenario, thread = begin(protocol)
    for _ in range(40):
        thread.step(taken=not thread.in_kernel).halt()
    check(record(scenario, protocol), engine=engine)


@pytest.mark.parametrize("protocol, stale", [
    ("etm3", b"\xbc\x35\xb0\x35"), ("etm3", b"\x35\xb0"), ("etm3", b"\x30\x88"),
    ("etm3", b"\x46\x8c\xb3\x6e\x88"), ("ptm", b"\x35\x84"), ("etm4", b"\xf7\x95\x10\xdb")])
def test_older_trace_after_a_halt_is_one_gap(record, protocol, stale, engine):
    scenario, thread = begin(protocol)
    thread.to("back").halt().raw(stale).scenario.flush()
    thread.syscall().resume().take()
    capture = record(scenario, protocol)
    check(capture, engine=engine, gaps={"no sync point": 1})
    assert "older trace follows a debug halt" in tracedec(capture, engine=engine).stderr


def test_an_interrupt_straight_after_a_return_has_both_records(record, engine):
    scenario, thread = begin("etm3")
    thread.syscall().resume().interrupt().take()
    capture = record(scenario, "etm3")
    shows(capture, thread, ("sysret", thread.address(".leave") + 4, 0),
          ("hw int", 0, "irq_entry"), engine=engine)
    report = last(capture, engine=engine)
    assert report["exception"]["cause"] == "IRQ"
    assert [frame["sym"] for frame in report["stack"]] == ["irq_entry", None]


def test_the_callers_outlast_an_interrupt_whose_address_is_not_known(record, engine):
    scenario, thread = begin("etm3")
    thread.to("b").interrupt().resume().interrupt().resume().halt()
    report = last(record(scenario, "etm3"), engine=engine)
    assert [frame["sym"] for frame in report["stack"]] == ["b", "main"]


# Packets that are written out, for a Cortex-R5 in ARM state.

FIRMWARE = Program("a32", """
    main: nop; jump: b target; udf; target: vfp: add; more: nop; bad: udf
    handler: nop; spin: b spin""", 0x100)
UNDEFINED, PREFETCH_ABORT, CANCEL = 9 << 1, 11 << 1, 0x20


def ran(count):
    return bytes([0x80 | count << 2])


def exception(info):
    units = FIRMWARE["handler"] >> 2
    return bytes([0x81 | units << 1 & 0x7e, 0x80 | units >> 6, 0x80, 0x80, 0x48, info])


def isync(label, reason=0):
    return bytes([0x08, reason << 5 | 1]) + struct.pack("<I", FIRMWARE[label])


def decode(folder, packets, engine):
    (folder / "code").write_bytes(elf_file(FIRMWARE))
    dump = Dump(folder, b"", ["--elf", folder / "code", "--cpu-model=cortex-r5", "--framing=none",
                              "--protocol=etmv3", "--reg=ETMCR=0", "--engine", engine], None)
    data = bytes(5) + b"\x80" + isync("main", 1) + packets
    return dump.branches(data), dump.totals(data)


@pytest.mark.parametrize("packets, source, count", [
    (ran(3) + exception(PREFETCH_ABORT | CANCEL), "target", 2),
    (ran(3) + b"\x46\x05\x66" + exception(PREFETCH_ABORT | CANCEL), "target", 2),
    (ran(3) + isync("more") + exception(PREFETCH_ABORT | CANCEL), "target", 2),
    (ran(3) + exception(UNDEFINED), "vfp", 2),  # it has an atom, and is not cancelled
    (ran(5) + exception(UNDEFINED), "bad", 4),
    (ran(4) + exception(UNDEFINED), "bad", 4)])
def test_an_instruction_that_faults_is_the_source_and_does_not_count(tmp_path, engine, packets,
                                                                     source, count):
    found, totals = decode(tmp_path, packets + ran(1), engine)
    assert found[1:3] == [("jmp", FIRMWARE["jump"], FIRMWARE["target"]),
                          ("int", FIRMWARE[source], FIRMWARE["handler"])]
    assert (totals["instructions"], totals["gaps"]) == (count + 1, 0)


def test_a_cancelled_branch_has_no_record(tmp_path, engine):
    found, _ = decode(tmp_path, ran(2) + exception(PREFETCH_ABORT | CANCEL) + ran(1), engine)
    assert found[1] == ("int", FIRMWARE["jump"], FIRMWARE["handler"])


def test_a_periodic_isync_that_the_code_does_not_lead_to_is_a_mismatch(tmp_path, engine):
    _, totals = decode(tmp_path, ran(1) + isync("handler") + ran(2), engine)
    assert losses(totals) == {"image mismatch": 1}


def test_a_new_run_may_begin_inside_a_packet_of_an_old_one(tmp_path, engine):
    found, totals = decode(tmp_path, ran(2) + b"\x81\x80" + bytes(5) + b"\x80" + isync("handler", 3)
                           + ran(3), engine)
    assert losses(totals) == {"lost data": 1}
    assert found[-3:-1] == [("tr strt", 0, FIRMWARE["handler"]),
                            ("jmp", FIRMWARE["spin"], FIRMWARE["spin"])]


@pytest.mark.parametrize("protocol", ["etm3", "ptm"])
def test_a_missing_library_costs_only_its_own_branches(record, protocol, engine):
    library = Program("a32", "library: nop; jcc library; ret", 0x500000, "/usr/lib/gone.so")
    scenario = Scenario(stub_kernel("a32"))
    thread = scenario.spawn(Program("a32", "main: icall; back: nop; jcc main"), library)
    for _ in range(3):
        thread.take("library").take().skip().take().take()
    capture = record(scenario, protocol)
    capture.image(library).unlink()
    assert losses(summary(capture, engine=engine)) == {"no image": 3}
    assert [kind for _, kind, _, _ in branches(capture, engine=engine)].count("tr strt") == 4
