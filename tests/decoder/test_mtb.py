"""The Micro Trace Buffer of small Cortex-M parts."""
import random
import struct

import pytest

from builder.mtb import Core, firmware
from command import losses, parse
from dumps import of_core, rotated
from scenarios import FIRMWARE


@pytest.fixture
def core():
    return Core(firmware(FIRMWARE)).take()


def check(folder, core, *options):
    dump = of_core(folder, core)
    assert dump.branches(dump.data, *options) == dump.truth
    totals = dump.totals(dump.data, *options)
    assert (totals["instructions"], totals["gaps"]) == (core.instructions, 0)
    return dump


@pytest.mark.parametrize("options", [[], ["--protocol", "mtb"], ["--cpu-model", "cortex-m0+"],
                                     ["--cpu-model", "cortex-m33"]])
def test_the_code_gives_the_kinds_and_the_instructions(tmp_path, core, options):
    core.take().take().take().take().take().to(".call").take().leave().take("leaf").take().take()
    check(tmp_path, core, *options)


def test_a_branch_just_before_an_interrupt_is_kept(tmp_path, core):
    check(tmp_path, core.take().interrupt("systick").leave().to(".return").interrupt("pendsv")
          .interrupt("systick").leave().leave().take())


def test_a_tail_chain_is_a_return_and_an_entry(tmp_path, core):
    check(tmp_path, core.interrupt("systick").leave(chain="pendsv").leave().take())


def test_a_handler_that_several_exceptions_share_is_an_interrupt(tmp_path, core):
    check(tmp_path, core.take().interrupt("unexpected").take())


def test_a_call_through_a_null_pointer_faults_at_zero(tmp_path, core):
    core.take().take().to(".call").take().leave().take(0).fault().take().take()
    assert ("int", 0, core.program["hard_fault"]) in check(tmp_path, core).truth


def test_an_undefined_instruction_does_not_complete(tmp_path, core):
    check(tmp_path, core.start(".pointer").take(".crash").to(".udf").fault())


def test_nothing_is_invented_across_a_new_start(tmp_path, core):
    check(tmp_path, core.take().start(".again").take().take())


def test_a_ring_gives_the_same_at_each_write_pointer(tmp_path, core):
    dump = of_core(tmp_path, core.take().interrupt("systick").leave().take().take())
    for pointer in range(0, len(dump.data) + 1, 8):
        assert dump.branches(rotated(dump.data, pointer), "--wrap", pointer) == dump.truth
    assert "inside a record" in dump.run(dump.data, "--wrap", 4, "--protocol=mtb", status=2).stderr


def test_a_ring_may_begin_with_the_second_half_of_a_return(tmp_path, core):
    core.interrupt("systick").leave()
    start, known = len(core.buffer) - 8, len(core.branches)
    dump = of_core(tmp_path, core.take().take())
    assert dump.branches(dump.data[start:]) == \
        [("tr strt", 0, core.program[".loop"]), *dump.truth[known:]]


@pytest.mark.parametrize("source, reason", [(0x8000042, "image mismatch"), (0x1000, "no image")])
def test_a_record_that_the_code_cannot_have_made_is_a_gap(tmp_path, core, source, reason):
    core.take().take().take().take()
    core.buffer += struct.pack("<II", source, core.program["leaf"])
    known = len(core.branches)
    dump = of_core(tmp_path, core.take().take())
    assert set(losses(dump.totals(dump.data))) <= {reason, "image mismatch"}
    assert reason in losses(dump.totals(dump.data))
    found = dump.branches(dump.data)
    assert found[:known] == dump.truth[:known] and found[-3:] == dump.truth[-3:]
    assert [branch for branch in found[known:-3] if not branch[0].startswith("tr ")] == \
        [("", source, core.program["leaf"])] * (reason == "no image")


def test_a_cut_record_is_reported(tmp_path, core):
    dump = of_core(tmp_path, core.take().take())
    assert losses(dump.totals(dump.data[:-3])) == {"lost data": 1}


def test_random_words_make_no_direct_branch_that_the_code_lacks(tmp_path, core):
    dump, rng, program = of_core(tmp_path, core), random.Random(1), core.program
    words = [rng.choice((program.base + rng.randrange(len(program.code)), 0xfffffff9, 0))
             for _ in range(4000)]
    found = dump.branches(struct.pack("<4000I", *words), "--protocol", "mtb")
    direct = [(source, target) for kind, source, target in found
              if kind in ("jcc", "jmp") and source >= program["main"]]
    assert direct and all(program.instructions[source].target == target
                          for source, target in direct)


def test_records_of_instructions_that_do_not_branch(tmp_path, core):
    dump = of_core(tmp_path, core.take().take().take())
    add = core.program["leaf"]
    data = dump.data[:16] + struct.pack("<II", add, add + 4) + dump.data[16:]
    assert (dump.branches(data), losses(dump.totals(data))) == (dump.truth, {})


def test_without_code_each_record_still_has_both_addresses(tmp_path, core):
    dump = of_core(tmp_path, core.take().take().take().take())
    dump.images = []
    result = dump.run(dump.data, "--protocol=mtb", "-F", "tid,flags,ip,addr", status=1)
    assert [line.branch[2:] for line in parse(result.stdout)] == \
        [branch[1:] for branch in dump.truth[1:-1]]
