"""What only BTS has: no word on the mode, and none where tracing stops."""
import pytest

from builder import Program, Scenario, stub_kernel
from builder.simple import begin
from command import branches, check, losses, readable, summary, tracedec


@pytest.mark.parametrize("side", ["user", "kernel"])
def test_tracing_one_side_of_the_kernel_boundary_is_no_mismatch(record, side):
    """The processor records a branch if its target is traced, wherever it comes from."""
    scenario, thread = begin("bts", """
        main: jmp a; a: nop; jcc main; nop; b: nop; syscall; nop; jmp c; c: jmp main""")
    thread.to("b").interrupt().resume().syscall().resume().take().fault().resume().take()
    capture = record(scenario, "bts", bts_side=side)
    assert readable(branches(capture)) == readable(
        branch for branch in capture.branches if (branch[3] >> 63) == (side == "kernel"))
    totals = summary(capture)
    assert totals["gaps"] == 0
    if side == "user":
        counts = {image["path"]: image["instructions"] for image in totals["images"]}
        assert counts["/usr/bin/app"] == 9


def test_a_32_bit_program_is_read_in_its_own_mode(record):
    scenario = Scenario(stub_kernel("x86-64"))
    thread = scenario.spawn(Program("x86-32", """
        main: jmp a; a: inc; mov; inc; jcc b; udf; b: inc; int; inc; inc; jcc main"""))
    thread.take().take().syscall().resume().take().take()
    check(record(scenario, "bts"))


def test_a_call_through_a_null_pointer_and_its_fault_are_no_padding(record):
    scenario, thread = begin("bts", "main: nop; site: icall; udf")
    capture = record(thread.take(0).fault().take().scenario, "bts")
    assert [branch[2:] for branch in branches(capture)] == \
        [branch[2:] for branch in capture.branches]
    assert branches(capture)[0][1:] == ("call", thread.address("site"), 0)
    assert list(losses(summary(capture))) == ["no image"]
    assert tracedec(capture, "--packets").stdout.count("BRANCH") == len(capture.branches)
