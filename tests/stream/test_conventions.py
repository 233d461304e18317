"""The conventions that go with the rules: where trace starts and ends, and what counts."""
import pytest

from builder import Program, Scenario
from builder.simple import ALL, ARM, LOOP, PACKETS, begin, laps
from command import branches, check, losses, readable, shows, summary


@pytest.mark.parametrize("protocol", PACKETS)
def test_an_untraced_system_call_ends_and_starts_the_trace(record, protocol, engine):
    scenario, thread = begin(protocol, "main: nop; a: syscall; b: syscall", kernel=False)
    thread.syscall().syscall()
    shows(record(scenario, protocol), thread, ("tr strt", 0, "main"), ("tr end syscall", "a", 0),
          ("tr strt", 0, "b"), ("tr end syscall", "b", 0), engine=engine)


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_fault_at_the_first_instruction_has_both_records(record, protocol, engine):
    scenario, thread = begin(protocol, "main: nop; syscall", kernel=False)
    thread.fault().syscall()
    shows(record(scenario, protocol), thread, ("tr strt", 0, "main"),
          ("tr end async" if protocol == "pt" else "tr end int", "main", 0),
          ("tr strt", 0, "main"), engine=engine)


@pytest.mark.parametrize("code, ending", [
    ("jmp far", "tr end"), ("ijmp", "tr end"), ("jcc far", "tr end jcc"),
    ("call far", "tr end call"), ("icall", "tr end call"), ("ret", "tr end return")])
@pytest.mark.parametrize("protocol", ARM)
def test_the_branch_that_leaves_traced_code_goes_to_zero(record, protocol, engine, code, ending):
    scenario, thread = begin(protocol, f"main: nop; a: {code}; far: nop; back: {code}", False)
    thread.take("far").stop().move("back").take("far")
    shows(record(scenario, protocol), thread, (ending, "a", 0), ("tr strt", 0, "back"),
          (ending, "back", 0), engine=engine)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("protocol", ARM)
def test_the_call_into_unreadable_code_has_a_target_only_from_a_packet(record, protocol, engine,
                                                                       direct):
    library = Program("a64", "library: nop; ret", 0x500000, "/usr/lib/gone.so")
    scenario, thread = begin(protocol, f"""
        main: {"call 0x500000" if direct else "icall"}; back: syscall""", False, [library])
    thread.take("library").syscall()
    capture = record(scenario, protocol)
    capture.image(library).unlink()
    main, back = thread.address("main"), thread.address("back")
    assert readable(branches(capture, engine=engine)) == readable([
        (100, "tr strt", 0, main), (100, "tr end call", main, 0 if direct else library.base),
        (100, "tr strt", 0, back), (100, "tr end syscall", back, 0)])
    assert losses(summary(capture, engine=engine)) == {"no image": 1}


@pytest.mark.parametrize("protocol, first, last", [
    ("etm4", "tr strt", "tr end jcc"), ("ete", "tr strt", "tr end jcc"), ("pt", "tr strt", "jcc"),
    ("bts", "call", "jcc")])
def test_the_ends_of_the_data(record, protocol, engine, first, last):
    scenario, thread = begin(protocol, LOOP)
    got = branches(record(laps(thread, 2).scenario, protocol), engine=engine)
    assert (got[0][1], got[-1][1]) == (first, last)


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_periodic_sync_gives_no_record(record, protocol, engine):
    scenario, thread = begin(protocol, LOOP)
    for _ in range(30):
        thread.sync().step(taken=True)
    capture = record(laps(thread, 1).scenario, protocol)
    check(capture, engine=engine)
    check(capture, "-j", 3, engine=engine, piece_bytes=64)
    assert [kind for _, kind, _, _ in capture.branches].count("tr strt") == 1


@pytest.mark.parametrize("protocol", ARM)
def test_tracing_on_and_off_with_nothing_run_gives_no_record(record, protocol, engine):
    scenario, thread = begin(protocol, "main: syscall; idle: nop; a: syscall", kernel=False)
    thread.syscall().start().stop().move("a").syscall().move("idle").start()
    capture = record(scenario, protocol)
    shows(capture, thread, ("tr end syscall", "main", 0), ("tr strt", 0, "a"), engine=engine)
    assert len(capture.records) == 4


@pytest.mark.parametrize("protocol", ["pt", "bts"])
def test_on_x86_the_opcode_decides_between_sysret_and_iret(record, protocol, engine):
    scenario, thread = begin(protocol, "main: syscall; back: nop; jcc main")
    thread.step("fault_entry").resume().take()
    leave = scenario.kernel["irq_entry"] - 2
    shows(record(scenario, protocol), thread, ("iret", leave, "back"), engine=engine)


@pytest.mark.parametrize("protocol", ARM)
def test_on_arm_the_open_exception_decides_wherever_it_returns(record, protocol, engine):
    scenario, thread = begin(protocol, "main: svc; after_svc: nop; handler: nop; jcc main")
    thread.syscall().resume(at="handler").fault().resume(at="after_svc").take()
    capture = record(scenario, protocol)
    check(capture, engine=engine)
    assert [(kind, target) for _, kind, _, target in capture.branches if kind.endswith("ret")] == \
        [("sysret", thread.address("handler")), ("iret", thread.address("after_svc"))]


@pytest.mark.parametrize("before, kind", [("svc", "sysret"), ("nop", "iret")])
@pytest.mark.parametrize("protocol", ARM)
def test_on_arm_with_no_open_exception_an_svc_decides(record, protocol, engine, before, kind):
    scenario, thread = begin(protocol, f"main: {before}; back: nop; jcc main")
    thread.move(".key").resume(at="back").take()
    shows(record(scenario, protocol), thread, (kind, thread.address(".key") + 4, "back"),
          engine=engine)


@pytest.mark.parametrize("protocol", PACKETS)
def test_an_instruction_counts_once_when_it_completes(record, protocol, engine):
    string = "rep" if protocol == "pt" else "ldadd"
    scenario, thread = begin(protocol, f"""
        main: nop; victim: {string}; jmp a; a: syscall; nop; nop; syscall""", kernel=False)
    thread.to("victim").fault().fault().take().interrupt().syscall().syscall()
    assert summary(record(scenario, protocol), engine=engine)["instructions"] == 7


@pytest.mark.parametrize("protocol", ARM)
def test_an_exception_that_returns_behind_adds_no_instruction(record, protocol, engine):
    scenario, thread = begin(protocol, "main: nop; again: isb; nop; svc", kernel=False)
    thread.step().step().fault(at="again")
    capture = record(scenario, protocol)
    shows(capture, thread, ("tr strt", 0, "main"), ("tr end int", "again", 0), engine=engine)
    assert capture.instructions == 2


@pytest.mark.parametrize("protocol", ARM)
def test_a_q_element_with_no_certain_path_is_a_gap(record, protocol, engine):
    """Either side of the two conditional branches gives the same count and the same address."""
    scenario, thread = begin(protocol, """
        main: b a; a: cbz .other; nop; b .join; .other: nop; b .join
        .join: cbz end; end: svc""", kernel=False)
    thread.take().elide(4).syscall()
    shows(record(scenario, protocol, q_elements=True), thread, ("tr end", "main", 0),
          ("tr strt", 0, "end"), engine=engine, gaps={"unsupported feature": 1})


def test_bts_counts_from_each_target_to_the_next_source(record, engine):
    scenario, thread = begin("bts", "main: nop * 5; jmp a; a: add * 3; jmp b; b: nop * 7; udf")
    thread.take().take().step().step()
    assert summary(record(scenario, "bts"), engine=engine)["instructions"] == 1 + 4


@pytest.mark.parametrize("per_cpu", [False, True])
@pytest.mark.parametrize("protocol", ARM)
def test_without_timestamps_the_order_is_that_of_the_aux_records(record, protocol, engine,
                                                                 per_cpu):
    scenario, app = Scenario(), Program("a64", "main: call leaf; svc; b main; leaf: ret")
    threads = [scenario.spawn(app, pid=pid, cpu=None) for pid in (100, 200, 300)]
    for cpu in 2, 0, 1, 0, 2, 2, 1:
        threads[cpu].wake(cpu).syscall().sleep()
    check(record(scenario, protocol, per_cpu=per_cpu, timestamps=False), engine=engine)


@pytest.mark.parametrize("protocol", ALL)
def test_an_emulated_instruction_returns_past_itself(record, protocol, engine):
    scenario, thread = begin(protocol, "main: jmp a; a: udf; b: syscall; jcc main")
    thread.take().fault().resume(at="b").syscall().resume().take()
    capture = record(scenario, protocol)
    check(capture, engine=engine)
    assert [kind for _, kind, _, _ in capture.branches if kind.endswith("ret")] == \
        ["iret", "sysret"]


@pytest.mark.parametrize("protocol", PACKETS)
def test_code_may_lie_at_address_0(record, protocol, engine):
    scenario, thread = begin(protocol, "main: nop; jcc out; jmp main; out: ijmp; end: syscall",
                             base=0)
    thread.skip().take().interrupt().resume().take().take("main").take().take("end").syscall()
    check(record(scenario, protocol), engine=engine)
