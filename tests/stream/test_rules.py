"""The six rules of the branch stream, in every protocol and on both engines."""
import pytest

from builder import ISAS, Program
from builder.simple import ALL, ARM, LOOP, PACKETS, begin, laps
from command import branches, check, losses, readable, shows, summary, tracedec


def entry_kind(protocol, cause):
    return "int" if cause == "fault" and protocol in ARM else "hw int"


# Rule 1: one record for each taken branch, exception entry and exception return.

@pytest.mark.parametrize("protocol", ALL)
def test_each_taken_branch_has_one_record(record, protocol, engine):
    scenario, thread = begin(protocol, """
        main: nop; a: jmp b; udf
        b:    jcc main; c: jcc d; udf
        d:    call leaf; e: icall; f: ijmp; udf
        g:    jcc main
        leaf: ret""")
    thread.take().skip().take().take().take().take("leaf").take().take("g").take()
    shows(record(scenario, protocol), thread,
          ("jmp", "a", "b"), ("jcc", "c", "d"), ("call", "d", "leaf"), ("return", "leaf", "e"),
          ("call", "e", "leaf"), ("return", "leaf", "f"), ("jmp", "f", "g"), engine=engine)


@pytest.mark.parametrize("protocol", ALL)
def test_the_summary_counts_exception_entries(record, protocol, engine):
    scenario, thread = begin(protocol, "main: jmp a; a: nop; nop; jcc main")
    thread.take().interrupt().resume().step().fault().resume().take()
    assert summary(record(scenario, protocol), engine=engine)["exceptions"] == 2


# Rule 2: an exception comes from its preferred return address.

@pytest.mark.parametrize("cause", ["fault", "interrupt"])
@pytest.mark.parametrize("protocol", ALL)
def test_an_exception_comes_from_the_instruction_about_to_run(record, protocol, engine, cause):
    scenario, thread = begin(protocol, "main: jmp a; a: nop; add; victim: add; jcc main")
    getattr(thread.to("victim"), cause)("fault_entry").resume().take()
    shows(record(scenario, protocol), thread, ("jmp", "main", "a"),
          (entry_kind(protocol, cause), "victim", "fault_entry"), engine=engine)


@pytest.mark.parametrize("protocol", ALL)
def test_a_system_call_comes_from_its_instruction(record, protocol, engine):
    scenario, thread = begin(protocol, "main: jmp a; a: syscall; b: syscall; jcc main")
    thread.syscall().resume().syscall().resume().take()
    capture = record(scenario, protocol)
    shows(capture, thread, ("jmp", "main", "a"), ("syscall", "a", "syscall_entry"), engine=engine)
    shows(capture, thread, ("syscall", "b", "syscall_entry"), engine=engine)


@pytest.mark.parametrize("protocol", ALL)
def test_a_branch_that_faults_is_not_taken_until_it_is_retried(record, protocol, engine):
    scenario, thread = begin(protocol, "main: jmp a; a: nop; victim: jmp b; udf; b: jcc main")
    thread.to("victim").fault().resume().take().take()
    shows(record(scenario, protocol), thread, ("jmp", "main", "a"),
          (entry_kind(protocol, "fault"), "victim", "fault_entry"), engine=engine)


# Rule 3: a branch taken just before an exception is never lost.

BRANCHES = {  # the code at `branch`, its record's kind, and an indirect target
    "jump": ("jmp target; udf", "jmp", None),
    "jump to the next instruction": ("jmp target", "jmp", None),
    "conditional": ("jcc target; udf", "jcc", None),
    "conditional to the next instruction": ("jcc target", "jcc", None),
    "call": ("call target; udf", "call", None),
    "call to the next instruction": ("call target", "call", None),
    "indirect call": ("icall; udf", "call", "target"),
    "indirect jump": ("ijmp; udf", "jmp", "target"),
    "return": ("ret; udf", "return", "target"),
}


def after_branch(protocol, name, kernel):
    code, kind, target = BRANCHES[name]
    scenario, thread = begin(protocol, f"main: nop; branch: {code}; target: nop; jcc main", kernel)
    return scenario, thread.take(target), (kind, "branch", "target")


@pytest.mark.parametrize("name", BRANCHES)
@pytest.mark.parametrize("protocol", ALL)
def test_the_branch_before_an_exception_is_kept(record, protocol, engine, name):
    for cause in "fault", "interrupt":
        scenario, thread, branch = after_branch(protocol, name, kernel=True)
        getattr(thread, cause)("fault_entry").resume().take()
        for shared in (False, True) if protocol in ARM and BRANCHES[name][2] else (False,):
            shows(record(scenario, protocol, shared_address=shared), thread, branch,
                  (entry_kind(protocol, cause), "target", "fault_entry"), engine=engine)


@pytest.mark.parametrize("name", BRANCHES)
@pytest.mark.parametrize("protocol", PACKETS)
def test_the_branch_before_an_untraced_handler_is_kept(record, protocol, engine, name):
    scenario, thread, branch = after_branch(protocol, name, kernel=False)
    thread.interrupt().take().fault()
    ending = "tr end async" if protocol == "pt" else "tr end hw int"
    for shared in (False, True) if protocol in ARM and BRANCHES[name][2] else (False,):
        shows(record(scenario, protocol, shared_address=shared), thread, branch,
              (ending, "target", 0), ("tr strt", 0, "target"), engine=engine)


@pytest.mark.parametrize("mnemonic, kind", [("cbz target", "jcc"), ("tbz target", "jcc"),
                                            ("retaa", "return")])
@pytest.mark.parametrize("protocol", ARM)
def test_the_other_a64_branches_before_a_fault_are_kept(record, protocol, engine, mnemonic, kind):
    scenario, thread = begin(protocol, f"main: {mnemonic}; udf; target: nop; jcc main")
    thread.take("target").fault().resume().take()
    shows(record(scenario, protocol), thread, (kind, "main", "target"),
          ("int", "target", "fault_entry"), engine=engine)


@pytest.mark.parametrize("first, kind", [("syscall", "sysret"), ("fault", "iret")])
@pytest.mark.parametrize("protocol", ALL)
def test_the_exception_return_before_an_interrupt_is_kept(record, protocol, engine, first, kind):
    scenario, thread = begin(protocol, f"""
        main: jmp a; a: {"syscall" if first == "syscall" else "nop"}; target: nop; jcc main""")
    getattr(thread if first == "syscall" else thread.to("target"), first)().resume()
    leave = scenario.events[-1].place.address
    thread.interrupt().resume().take()
    for shared in (False, True) if protocol in ARM else (False,):
        shows(record(scenario, protocol, shared_address=shared), thread, (kind, leave, "target"),
              ("hw int", "target", "irq_entry"), engine=engine)


@pytest.mark.parametrize("protocol", PACKETS)
def test_an_exception_at_a_vector_keeps_the_one_before(record, protocol, engine):
    scenario, thread = begin(protocol, "main: nop; a: syscall; jcc main")
    thread.syscall().interrupt().resume().resume().take()
    shows(record(scenario, protocol), thread, ("syscall", "a", "syscall_entry"),
          ("hw int", "syscall_entry", "irq_entry"), engine=engine)


@pytest.mark.parametrize("protocol", ALL)
def test_a_branch_not_taken_before_an_exception_has_no_record(record, protocol, engine):
    scenario, thread = begin(protocol, "main: jmp a; a: jcc next; next: nop; jcc main")
    thread.skip().interrupt().resume().take()
    shows(record(scenario, protocol), thread, ("jmp", "main", "a"),
          ("hw int", "next", "irq_entry"), engine=engine)


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_call_through_a_null_pointer_is_kept(record, protocol, engine):
    scenario, thread = begin(protocol, "main: nop; a: icall; handler: jcc main")
    thread.take(0x10).fault().resume(at="handler").take()
    shows(record(scenario, protocol), thread, ("call", "a", 0x10),
          (entry_kind(protocol, "fault"), 0x10, "fault_entry"), engine=engine)


# Rule 4: sysret ends a system call, br is a jump, and a barrier is no branch.

@pytest.mark.parametrize("protocol", PACKETS)
def test_only_the_end_of_a_system_call_is_sysret(record, protocol, engine):
    scenario, thread = begin(protocol, "main: syscall; nop; jcc main")
    thread.syscall().step().interrupt().resume().resume().interrupt().resume().take()
    capture = record(scenario, protocol)
    check(capture, engine=engine)
    assert [kind for _, kind, _, _ in capture.branches if kind in ("iret", "sysret")] == \
        ["iret", "sysret", "iret"]


@pytest.mark.parametrize("protocol", ARM)
def test_br_is_a_jump_and_isb_is_no_branch(record, protocol, engine):
    scenario, thread = begin(protocol, "main: isb; isb; a: br; b: isb; victim: nop; jcc main")
    thread.take("b").step().fault().resume().take()
    shows(record(scenario, protocol), thread, ("tr strt", 0, "main"), ("jmp", "a", "b"),
          ("int", "victim", "fault_entry"), engine=engine)


# Rule 5: nothing is invented across a gap, or past what the trace proves.

NESTED = """
    main:  call outer; after: jcc main
    outer: nop; call inner; back: nop; ret
    inner: nop; test: jcc more; udf
    more:  nop; nop; ret"""


@pytest.mark.parametrize("protocol", PACKETS)
def test_no_branch_crosses_an_overflow_in_nested_calls(record, protocol, engine):
    scenario, thread = begin(protocol, NESTED)
    thread.to("test").take().step().overflow().unseen(lambda t: t.to("back")).take().take()
    last = ("jcc", "test", "more") if protocol == "pt" else ("tr end jcc", "test", 0)
    for return_stack in False, True:
        shows(record(scenario, protocol, return_stack=return_stack), thread, last,
              ("tr strt", 0, "back"), engine=engine, gaps={"overflow": 1})


@pytest.mark.parametrize("protocol", ALL)
def test_nothing_runs_past_the_end_of_the_trace(record, protocol, engine):
    scenario, thread = begin(protocol, "main: jcc a; udf; a: nop * 5; jmp b; b: call main")
    thread.take().step().step()
    capture = record(scenario, protocol)
    check(capture, engine=engine)
    assert capture.instructions == 1


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_gap_empties_the_return_stack(record, protocol, engine):
    """The returns after the unreadable library have no address, so decoding waits for one."""
    library = Program(ISAS[protocol], "library: call .inner; ret; .inner: ret", 0x7f0000001000,
                      "/usr/lib/gone.so")
    scenario, thread = begin(protocol, """
        main:  call outer; back: jcc a; udf
        a:     ijmp
        outer: icall; ret
        known: jcc end; udf
        end:   syscall""", kernel=False, libraries=[library])
    thread.take().take("library").to("back").take().take("known")
    thread.take().syscall()
    capture = record(scenario, protocol, return_stack=True)
    capture.image(library).unlink()
    got = branches(capture, engine=engine)
    assert readable(got[:2]) == readable(capture.branches[:2])
    assert got[2][2:] == (thread.address("outer"), library.base)
    assert readable(got[3:]) == readable([(100, "tr strt", 0, thread.address("known"))]
                                         + capture.branches[-2:])


# Rule 6: every gap has a reason and a place, and decoding resumes as soon as it is certain.

@pytest.mark.parametrize("protocol", ALL)
def test_a_truncated_buffer_is_lost_data(record, protocol, engine):
    scenario, thread = begin(protocol, LOOP)
    laps(laps(thread, 2).truncate().unseen(lambda t: t.to("leaf")), 2)
    check(record(scenario, protocol), engine=engine, gaps={"lost data": 1})


@pytest.mark.parametrize("protocol, damage", [("etm4", b"\x00\x0b"), ("ete", b"\x00\x0b"),
                                              ("pt", b"\x02\xff")])
def test_a_bad_packet_is_one_gap_until_the_next_sync_point(record, protocol, engine, damage):
    scenario, thread = begin(protocol, LOOP)
    laps(laps(thread, 2).raw(damage), 1).sync()
    laps(thread, 2)
    capture = record(scenario, protocol)
    got = branches(capture, engine=engine)
    assert readable(got[:6]) == readable(capture.branches[:6])
    assert got[6][2] == thread.address("test")
    assert readable(got[7:]) == readable([(100, "tr strt", 0, thread.address("main"))]
                                         + capture.branches[10:])
    assert losses(summary(capture, engine=engine)) == {"bad packet": 1}


@pytest.mark.parametrize("protocol", PACKETS)
def test_trace_without_a_sync_point_says_so(record, protocol, engine):
    scenario, thread = begin(protocol, LOOP)
    laps(thread, 300)
    capture = record(scenario, protocol, ring_bytes=64)
    result = tracedec(capture, engine=engine, status=1)
    assert result.stdout == "" and "no sync point" in result.stderr
    assert losses(summary(capture, engine=engine)) == {"no sync point": 1}


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_gap_is_reported_and_fails_strict(record, protocol, engine):
    scenario, thread = begin(protocol, LOOP)
    whole = record(laps(thread, 1).scenario, protocol)
    assert tracedec(whole, "--strict", engine=engine).stderr == ""
    broken = record(laps(thread.overflow(), 1).scenario, protocol)
    for output in (), ("--json",):
        result = tracedec(broken, *output, engine=engine)
        assert "overflow" in result.stderr and "offset" in result.stderr
    assert "overflow" in tracedec(broken, "--summary", engine=engine).stdout
    assert tracedec(broken, "--strict", engine=engine, status=3).stdout
