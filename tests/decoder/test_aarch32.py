"""A32 and T32 processes, under ETMv3, PTM and ETMv4."""
import pytest

from builder import ISAS, Program, Scenario, stub_kernel
from builder.systems import lap, park, settle, worker
from command import check, shows

PROTOCOLS = ["etm3", "ptm", "etm4"]


def begin(protocol, isa, listing):
    """Under ETMv4 the kernel is 64-bit."""
    scenario = Scenario(stub_kernel(ISAS[protocol]))
    return scenario, scenario.spawn(Program(isa, listing))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_calls_between_the_two_instruction_sets(record, protocol):
    scenario, thread = begin(protocol, "a32", """
        main:  add; a: blx thumb; b: blx_r3; c: bne main
        arm:   add; d: bx_lr
               .t32
        thumb: nop; add.w; e: blx arm; f: pop_pc
        leaf:  nop; g: bx_lr""")
    thread.to("b").take("leaf").take().take()
    shows(record(scenario, protocol), thread, ("call", "a", "thumb"), ("call", "e", "arm"),
          ("return", "d", "f"), ("return", "f", "b"), ("call", "b", "leaf"), ("return", "g", "c"))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_branch_in_an_it_block_is_conditional(record, protocol):
    scenario, thread = begin(protocol, "t32", """
        main: it; b.it main; add.w; it; a: b.it b; udf; b: nop; bl main""")
    thread.skip().take().take()
    shows(record(scenario, protocol), thread, ("tr strt", 0, "main"), ("jcc", "a", "b"))


@pytest.mark.parametrize("code, kind", [("b target", "jmp"), ("bne target", "jcc"),
                                        ("bl target", "call"), ("bx_lr", "return")])
@pytest.mark.parametrize("isa", ["a32", "t32"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_branch_before_a_fault_is_kept(record, protocol, isa, code, kind):
    scenario, thread = begin(protocol, isa, f"main: nop; a: {code}; udf; target: nop; bl main")
    thread.take("target").fault().resume().take()
    shows(record(scenario, protocol), thread, (kind, "a", "target"),
          ("int", "target", "fault_entry"))


@pytest.mark.parametrize("isa", ["a32", "t32"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_system_call_and_an_interrupt(record, protocol, isa):
    scenario, thread = begin(protocol, isa, "main: nop; a: svc; wide_nop; b: nop; bl main")
    thread.syscall().resume().step().interrupt().resume().take()
    capture = record(scenario, protocol)
    shows(capture, thread, ("syscall", "a", "syscall_entry"))
    shows(capture, thread, ("hw int", "b", "irq_entry"))


@pytest.mark.parametrize("version", [0, 1, 2])
@pytest.mark.parametrize("protocol", ["etm3", "ptm"])
def test_the_context_id_names_the_thread(record, protocol, version):
    scenario = Scenario(stub_kernel("a32"))
    parent = park(lap(scenario.spawn(worker("a32", "app", 2))))
    child = parent.fork(101)
    settle(park(lap(parent.switch_to(child))).switch_to(parent))
    check(record(scenario, protocol, cpu_wide=True, metadata_version=version))
