"""Cortex-M firmware from start to crash, with its packets written out for each kind of trace."""
import json
import struct

import pytest

from builder.elf import elf_file
from builder.mtb import Core, firmware
from dumps import Dump, framed
from library import STACKS, branches, records, use

PROGRAM = firmware("""
    main:       b.n .start
    .start:     bl work; udf
    work:       nop
    .busy:      nop
    .call:      blx_r3; udf
    systick:    nop
    .ticked:    bx_lr
    pendsv:     nop
    .switched:  bx_lr
    hard_fault: nop
    .spin:      b.n .spin
""")
CHAINED = 0xfffffffe
TURNS = 300
TRUTH = [(kind, PROGRAM.labels.get(source, source), PROGRAM.labels.get(target, target))
         for kind, source, target in [
             ("tr strt", 0, "main"), ("jmp", "main", ".start"), ("call", ".start", "work"),
             ("hw int", ".busy", "systick"), ("iret", ".ticked", CHAINED),
             ("hw int", CHAINED, "pendsv"), ("iret", ".switched", ".busy"), ("call", ".call", 0),
             ("int", 0, "hard_fault"), *[("jmp", ".spin", ".spin")] * (TURNS - 1),
             ("tr end", ".spin", 0)]]


def etm4():
    """Arm IHI 0064. An exception's type is the processor's number for it."""
    def address(place, header=0x9b):
        value = PROGRAM.labels.get(place, place)
        return bytes([header, value >> 1 & 0x7f]) + (value >> 8).to_bytes(3, "little")

    def exception(number, back, handler):
        return bytes([0x06, number << 1 | 1]) + address(back) + address(handler)

    taken, leaves = b"\xf7", b"\x07"
    return (bytes(11) + b"\x80\x01\x00\x04" + address("main", 0x83) + b"\x00" + taken * 2
            + exception(15, ".busy", "systick") + taken + leaves
            + exception(14, CHAINED, "pendsv") + taken + leaves + address(".busy")
            + taken + address(0) + exception(3, 0, "hard_fault") + taken * TURNS)


def etm3():
    """Arm IHI 0014. Every instruction has an atom, and HardFault is exception 19."""
    def branch(place, number=None):
        units = PROGRAM.labels.get(place, place) >> 1
        packet = [0x81 | units << 1 & 0x7e, *(0x80 | units >> bit & 0x7f for bit in (6, 13, 20)),
                  0x10 | units >> 27 | (0x40 if number else 0)]
        if number:
            packet += [(number & 15) << 1 | 0x80, number >> 4]
        return bytes(packet)

    def ran(count):
        return b"\x84" * count

    leaves = b"\x76"
    return (bytes(5) + b"\x80\x08\x21" + struct.pack("<I", PROGRAM["main"] | 1) + ran(3)
            + branch("systick", 15) + ran(2) + leaves + branch("pendsv", 14) + ran(2) + leaves
            + branch(".busy") + ran(2) + branch(0) + branch("hard_fault", 19) + ran(1 + TURNS))


def mtb():
    core = Core(PROGRAM).take().take().to(".busy").interrupt("systick").leave(chain="pendsv")
    core.leave().take(0).fault()
    for _ in range(TURNS):
        core.take()
    return core.buffer


def dump_of(folder, packets, model):
    (folder / "firmware.elf").write_bytes(elf_file(PROGRAM))
    return Dump(folder, packets(), ["--elf", folder / "firmware.elf", "--cpu-model", model], TRUTH)


@pytest.mark.parametrize("packets, model, engine", [
    (etm4, "cortex-m7", "fast"), (etm4, "cortex-m7", "reference"), (etm4, "cortex-m33", "fast"),
    (etm3, "cortex-m4", "fast"), (etm3, "cortex-m4", "reference")])
def test_exception_returns_and_tail_chains(tmp_path, packets, model, engine):
    dump = dump_of(tmp_path, packets, model)
    assert dump.branches(dump.data, "--engine", engine) == TRUTH


@pytest.mark.parametrize("packets, model", [(etm4, "cortex-m7"), (etm3, "cortex-m4"),
                                            (mtb, "cortex-m0+")])
def test_a_call_through_a_null_pointer_shows_the_call_the_fault_and_the_stack(tmp_path, packets,
                                                                              model):
    dump = dump_of(tmp_path, packets, model)
    report = json.loads(dump.run(dump.data, "--last", 6, "--json").stdout)
    assert [(moment["flags"], int(moment["from"]["ip"], 16), int(moment["to"]["ip"], 16))
            for moment in report["last"] if "flags" in moment][-4:-2] == TRUTH[7:9]
    assert (report["exception"]["cause"], report["exception"]["ip"]) == ("HardFault", "0x0")
    assert [frame["sym"] for frame in report["stack"]] == ["hard_fault", None, "work", "main"]


@pytest.mark.parametrize("packets, model", [(etm4, "cortex-m7"), (etm3, "cortex-m4")])
def test_a_reader_gets_each_exceptions_number(tmp_path, packets, model, engine):
    dump = dump_of(tmp_path, packets, model)
    dump.path.write_bytes(dump.data)
    stream = records(use(f"--input={dump.path}", f"--elf={dump.images[1]}", f"--cpu-model={model}",
                         f"--engine={engine}", f"open={STACKS}", "next")[1])
    assert [branch[1:] for branch in branches(stream)] == TRUTH
    assert [found.cause for found in stream if found.cause != "none"] == ["m 15", "m 14", "m 3"]
    assert stream[-1].callers[0].cause == "m 3"


def test_frames_are_found_without_the_code_although_a_sync_point_fits_in_one(tmp_path):
    result = Dump(tmp_path, b"", [], None).run(framed(etm3()), "--packets")
    assert "ID 0x10: inferred etmv3" in result.stderr and "bad packet" not in result.stderr
