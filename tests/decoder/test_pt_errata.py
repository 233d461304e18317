"""Intel PT as processors write it: errata, new instructions, and exits without an address."""
import struct

import pytest

from dumps import Dump

PSB, PSBEND, OVF, PGD = b"\x02\x82" * 8, b"\x02\x23", b"\x02\xf3", b"\x01"
BITS_64, BITS_32, BEGIN, ABORT = b"\x99\x01", b"\x99\x02", b"\x99\x21", b"\x99\x22"
PIP = b"\x02\x43" + bytes(6)
NOP, HLT, SYSCALL, MOV_CR3 = "90", "f4", "0f05", "0f22d8"


def ip(header, offset):
    return bytes([0x40 | header]) + struct.pack("<I", 0x1000 + offset)


def fup(offset):
    return ip(0x1d, offset)


def tip(offset):
    return ip(0x0d, offset)


def pge(offset):
    return ip(0x11, offset)


def tnt(bits):
    return bytes([int("1" + bits.replace("T", "1").replace("N", "0"), 2) << 1])


START = PSB + BITS_64 + fup(0) + PSBEND


@pytest.fixture
def run(tmp_path, engine):
    """Gives the offsets of the instructions that ran in some code at 0x1000, and the messages."""
    def decode(code, trace, *options):
        (tmp_path / "code").write_bytes(bytes.fromhex(code))
        dump = Dump(tmp_path, b"", ["--bin", f"{tmp_path}/code@0x1000"], None)
        result = dump.run(trace, "--protocol=pt", f"--engine={engine}", "--itrace=i1i", "-F", "ip",
                          *options, status=None)
        return [int(word, 16) - 0x1000 for word in result.stdout.split()], result.stderr
    return decode


@pytest.mark.parametrize("status", [BITS_32 + fup(0), fup(0) + BITS_32])
def test_the_packets_of_a_psb_take_effect_together(run, status):
    """In 64-bit mode 40 would be a prefix."""
    assert run("40 40 90 90", PSB + status + PSBEND + fup(3) + PGD) == ([0, 1, 2], "")


@pytest.mark.parametrize("status, reason", [(BITS_32 + fup(1), "the mode changed"),
                                            (BITS_64 + fup(4), "does not lead")])
def test_a_psb_that_contradicts_the_flow_is_a_gap(run, status, reason):
    path, messages = run("90 90 7400 90 90", START + PSB + status + PSBEND + fup(5) + PGD)
    assert 0 not in path and reason in messages


@pytest.mark.parametrize("instruction", ["c4e27fccc1", "d51101c0", "62f47c1801c1"],
                         ids=["vsha512msg1", "REX2", "APX with a new destination"])
def test_a_new_instruction_is_no_gap(run, instruction):
    size = len(instruction) // 2
    assert run(NOP + instruction + NOP * 2, START + fup(size + 2) + PGD) == ([0, 1, size + 1], "")


@pytest.mark.parametrize("branch", ["d500a1" + "2010000000000000", "f30f01ca", "f20f01ca"],
                         ids=["jmpabs", "eretu", "erets"])
def test_a_new_branch_takes_its_tip(run, branch):
    code = (NOP + branch).ljust(0x40, "c") + NOP * 2
    assert run(code, START + tip(0x20) + fup(0x21) + PGD) == ([0, 1, 0x20], "")


@pytest.mark.parametrize("packets, path", [(PGD, [0]), (PIP + PGD, [0, 3, 4]),
                                           (PIP + PIP + PGD, [0, 3, 4, 7])])
def test_a_write_of_cr3_without_a_pip_ends_the_trace(run, packets, path):
    assert run(MOV_CR3 + NOP + MOV_CR3 + SYSCALL, START + packets) == (path, "")


FILTERED = "e803000000" + NOP + "7400" + NOP + SYSCALL  # the call leaves the first 8 bytes
AROUND_THE_CALL = START + PGD + pge(5) + fup(6) + PGD


@pytest.mark.parametrize("spelling", ["filter 0x1000/8", "0x1000-0x1007", " FILTER 4096 / 0x8 ,",
                                      "tracestop 0x1008/0x10", "filter 0/8@code"])
def test_skl014_the_filter_says_which_branch_left(run, spelling):
    assert run(FILTERED, AROUND_THE_CALL, "--address-filter", spelling) == ([0, 5], "")


def test_skl014_without_the_filter_is_a_gap_that_asks_for_it(run):
    path, messages = run(FILTERED, AROUND_THE_CALL)
    assert path == [5] and "--address-filter" in messages and "mismatch" not in messages


@pytest.mark.parametrize("spelling", ["filter main @ app", "0x1000/0", "0x2000-0x1000", ""])
def test_a_filter_that_is_not_numbers_is_refused(run, spelling):
    assert "give" in run(FILTERED, AROUND_THE_CALL, "--address-filter", spelling)[1]


@pytest.mark.parametrize("model", ["6/94/3", None])
def test_skd007_an_overflow_within_a_cyc(run, model):
    path, messages = run(NOP * 4, START + b"\xf7" + OVF + fup(2) + fup(3) + PGD,
                         *["--cpu-model", model] * bool(model))
    assert path == [2] and "overflow" in messages


@pytest.mark.parametrize("model, path", [("6/94", [0, 1]), ("6/61", [0])])
def test_skd022_a_vm_entry_with_a_fup_ran(run, model, path):
    assert run(NOP + "0f01c2" + HLT, START + fup(1) + PGD, "--cpu-model", model) == (path, "")


@pytest.mark.parametrize("code, packet", [("7403 90 7400 f4 90 90", tnt("N")),
                                          ("ffe0 90 7400 f4 90 90", tip(2))], ids=["TNT", "TIP"])
def test_bdm64_the_branch_before_an_abort_went_to_the_abort(run, code, packet):
    trace = PSB + BITS_64 + BEGIN + fup(0) + PSBEND + packet + ABORT + fup(5) + tip(6)
    trace += fup(7) + PGD
    assert run(code, trace, "--cpu-model", "6/61") == ([0, 6], "")
    assert "mismatch" in run(code, trace, "--cpu-model", "6/94")[1]


@pytest.mark.parametrize("stray", [fup(0), PGD, ip(0x01, 0), b""],
                         ids=["APL12", "APL11", "APL11 with an address", "none"])
def test_what_goldmont_writes_after_an_overflow_starts_nothing(run, stray):
    path, messages = run(NOP * 4, START + OVF + stray + pge(2) + fup(3) + PGD, "--cpu-model=6/92")
    assert path == [2] and messages.count("\n") == 1 and "overflow" in messages


def test_skd010_an_overflow_without_its_fup(run):
    assert run(NOP * 4, START + OVF + tip(2) + fup(3) + PGD, "--cpu-model=6/94")[0] == [2]


def test_skz84_a_corrupt_tma_is_a_byte_longer(run):
    trace = START + b"\x02\x73\x01\x01\x01\x01\x00" + tnt("T") + fup(1) + PGD
    assert run(NOP * 2, trace, "--cpu-model=6/85") == ([0], "")


@pytest.mark.parametrize("zeros, is_lost", [(500, False), (3000, False), (4096, True)])
def test_a_page_of_zeros_is_lost_trace(run, zeros, is_lost):
    laps = tnt("TTT") * 20
    path, messages = run("75fe 90", START + laps + bytes(zeros) + laps + START + tnt("N"))
    assert (len(path), "a page of zeros" in messages) == ((61, True) if is_lost else (121, False))
    assert run("75fe 90", START + laps + bytes(zeros)) == ([0] * 60, "")


def test_a_deferred_tip_is_taken_up_where_one_reading_fits(run):
    """Missing code calls back. One of the bits before its TIP is the callback's."""
    code = "ffd0" + "7401" + NOP + "ffe0" + NOP * 2 + SYSCALL
    trace = START + tip(0x4000) + tnt("NNNNNT") + tip(2) + tip(7) + fup(8) + PGD
    path, messages = run(code, trace)
    assert path == [0, 2, 5, 7] and "mismatch" not in messages
