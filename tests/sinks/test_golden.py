"""Golden traces: what counts as the same path, and what --compare says when it is not."""
import json
import os
import random
import shutil
from pathlib import Path

import pytest

from builder import ISAS, Program, Scenario
from builder.isa import BRANCHES
from builder.simple import ALL, LOOP, PACKETS, begin, laps
from command import ROOT, run, tracedec
from compiled import Linked, build, symbols, tool
from goldens import brief, compare, listed

APP = """
    main:   nop; call setup; again: call work; nop; test: jcc again; trap: syscall; last: nop; udf
    setup:  nop; jcc .done; add; .done: ret
    work:   add; mid: add; choice: jcc .rare; call leaf; ret
      .rare: add; jmp other
    leaf:   add; ret
    other:  add; ret
    handler: add; ret
    restorer: syscall; udf
"""
MODES = ["branches", "calls", "coverage"]


@pytest.fixture
def app(record):
    """Records APP. `walk` takes the thread somewhere, from where it runs to its end."""
    def capture(walk=lambda thread: thread, protocol="etm4", kernel=False, listing=APP, **settings):
        scenario, thread = begin(protocol, listing, kernel or protocol == "bts", **settings)
        walk(thread).to("trap").syscall().resume().step()
        return record(scenario, protocol, bts_side=None if kernel else "user")
    return capture


def rare(thread):
    return thread.to("choice").take()


@pytest.mark.parametrize("protocol", ALL)
def test_a_path_holds_the_true_branches(app, golden, protocol):
    capture = app(rare, protocol, kernel=True, pie=True)
    user = Program(ISAS[protocol], APP, pie=True)
    offsets = [(kind, source - user.base + user.file_offset)
               for _, kind, source, _ in capture.branches if source in user.instructions
               if not kind.startswith("tr ")]
    assert offsets == [(step["kind"], int(step["from"]["offset"], 16))
                       for step in listed(golden(capture))[1]
                       if step["kind"] not in ("start", "end") and step["from"]["dso"] == "app"]


@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("protocol", ALL)
def test_interrupts_and_faults_leave_the_same_bytes(app, golden, protocol, kernel):
    def harried(thread):
        chance = random.Random(1)
        while thread.pc != thread.address("trap"):
            thread.step()
            # BTS cannot tell an interrupt at a system call from the call.
            blind = protocol == "bts" and thread.pc == thread.address("trap")
            for _ in range(0 if blind else chance.randrange(3)):
                chance.choice([thread.interrupt, thread.fault])()
                if kernel and chance.randrange(2):
                    thread.step().interrupt().resume()
                thread.resume()
        return thread
    calm, busy = app(protocol=protocol, kernel=kernel), app(harried, protocol, kernel)
    for mode in MODES:
        path = golden(calm, "--match", mode)
        assert golden(busy, "--match", mode).read_bytes() == path.read_bytes(), mode
        compare(busy, path, status=0)
        if kernel or protocol != "bts" or mode == "branches":
            compare(busy, golden(calm, "--match", mode, "--match-also=interrupts"),
                    status=int(kernel or mode != "coverage"))


def test_tracing_that_pauses_leaves_the_same_bytes(app, golden):
    def pausing(thread):
        while thread.pc != thread.address("trap"):
            is_branch = thread.next.op in BRANCHES
            thread.step()
            if is_branch:
                thread.stop()
        return thread
    for mode in MODES:
        assert golden(app(pausing), "--match", mode).read_bytes() == \
            golden(app(), "--match", mode).read_bytes()


@pytest.mark.parametrize("protocol", PACKETS)
def test_a_restarted_system_call_counts_once(app, golden, protocol):
    again = app(lambda thread: thread.to("trap").syscall().resume("trap"), protocol)
    assert golden(again).read_bytes() == golden(app(protocol=protocol)).read_bytes()
    compare(again, golden(app(protocol=protocol), "--match-also=interrupts"), status=1)


@pytest.mark.parametrize("kernel", [False, True])
def test_a_signal_handler_counts(app, golden, kernel):
    def signalled(thread):
        thread.to("mid").interrupt().resume("handler").calls.append(thread.address("restorer"))
        return thread.syscall().resume("mid")
    verdict = compare(app(signalled, kernel=kernel), golden(app(kernel=kernel)), status=1)
    assert "return handler restorer" in brief(verdict["capture"])


@pytest.mark.parametrize("protocol", ALL)
def test_one_changed_branch_fails_at_that_branch(app, golden, protocol):
    def second_lap(thread):
        return thread.to("test").take()
    path = golden(app(second_lap, protocol, kernel=True))
    verdict = compare(app(lambda thread: rare(second_lap(thread)), protocol, kernel=True), path,
                      status=1)
    assert brief(verdict["before"][-2:]) == ["jcc test again", "call again work"]
    assert brief(verdict["golden"][:2]) == ["call choice leaf", "return leaf choice"]
    assert brief(verdict["capture"][:2]) == ["jcc choice choice", "jmp choice other"]
    assert verdict["taken_in"] == "capture"
    for side in "golden_stack", "capture_stack":
        assert [frame["sym"] for frame in verdict[side]] == ["choice", "again"]


def test_the_report_is_kept_when_the_paths_differ(app, golden, tmp_path):
    tracedec(app(rare), "--compare", golden(app()), "-o", tmp_path / "report", status=1)
    text = (tmp_path / "report").read_text()
    assert "The branch at choice was taken only in the capture.\n" in text
    assert "Then the capture:\n    jcc     choice => choice+0xc\n" in text
    assert "The stack in the capture:\n    #0  choice\n    #1  again\n" in text


def test_where_the_trace_ends_counts(record, golden):
    def ending_at(label):
        scenario, thread = begin("etm4", APP, kernel=False)
        thread.to(label).fault()
        return record(scenario, "etm4")
    path = golden(ending_at("mid"))
    compare(ending_at("mid"), path, status=0)
    assert brief(compare(ending_at("choice"), path, status=1)["capture"]) == ["end choice"]
    assert brief(compare(ending_at("leaf"), path, status=1)["golden"]) == ["end mid"]
    assert compare(ending_at("mid"), golden(ending_at("leaf"), "--match=calls"),
                   status=1)["capture"] == []


def test_addresses_pids_and_time_count_only_on_request(record, golden):
    def capture(base=0x400000, pid=100, wait=1000):
        scenario = Scenario()
        thread = scenario.spawn(Program("x86-64", LOOP, base, pie=True), pid=pid)
        laps(laps(thread, 1).wait(wait), 2)
        return record(scenario, "pt", per_cpu=True)
    others = {"addresses": capture(base=0x7000000), "pids": capture(pid=7),
              "time": capture(wait=90000)}
    usual = capture()
    for also in others:
        assert golden(others[also]).read_bytes() == golden(usual).read_bytes()
        path = golden(usual, "--match-also", also)
        for changed, other in others.items():
            compare(other, path, status=int(changed == also))


def test_a_renamed_file_is_the_same_file(app, golden):
    compare(app(path="/tmp/other"), golden(app()), status=0)


def test_a_rebuild_passes_by_name_until_it_makes_another_call(app, golden):
    moved = app(listing=APP.replace("setup: ", "unused: nop * 9; ret; setup: nop; "))
    extra = app(listing=APP.replace("leaf:   add;", "leaf: call other;"))
    by_branch = tracedec(moved, "--compare", golden(app()), status=1).stdout
    assert "different builds of app" in by_branch and "--match=calls" in by_branch
    calls, coverage = golden(app(), "--match=calls"), golden(app(), "--match=coverage")
    assert golden(moved, "--match=calls").read_bytes() == calls.read_bytes()
    compare(moved, calls, status=0)
    compare(moved, coverage, status=0)
    verdict = compare(extra, calls, status=1)
    assert brief(verdict["capture"]) == ["call leaf other"] and verdict["common"] == 3
    assert [frame["sym"] for frame in verdict["capture_stack"]] == ["leaf", "choice", "again"]
    verdict = compare(extra, coverage, status=1)
    assert (brief(verdict["capture"]), verdict["golden"]) == (["line other"], [])


@pytest.mark.parametrize("old, new, status", [
    ("f.part.0", "f.part.12", 0), ("f", "f.constprop.0.isra.0", 0), ("f.llvm.17", "f.llvm.4", 0),
    ("_ZN1a1f17h0123456789abcdefE", "_ZN1a1f17h00112233445566ffE", 0),
    ("f@@VERSION_1", "f", 0), ("main.read", "main.write", 1), ("main.x.Read", "main.x.Write", 1),
    ("_ZN6a..b_c1f17h0123456789abcdefE", "_ZN6a..b_c1g17h0123456789abcdefE", 1)])
def test_a_name_counts_without_what_each_build_adds(record, golden, old, new, status):
    def capture(name):
        program = Program("a64", APP)
        scenario = Scenario()
        scenario.spawn(program).to("trap").interrupt()
        result = record(scenario, "etm4")
        tool("aarch64-linux-gnu-objcopy", f"--redefine-sym=leaf={name}", result.image(program))
        return result
    for mode in MODES[1:]:
        compare(capture(new), golden(capture(old), "--match", mode), status=status)


def test_code_without_names_is_not_passed_in_silence(app, tmp_path):
    capture = app()
    tool("aarch64-linux-gnu-strip", capture.image(Program("a64", APP)))
    write = "--golden", "-o", tmp_path / "golden"
    assert "any run would match" in tracedec(capture, *write, "--match=coverage", status=2).stderr
    assert "have no names" in tracedec(capture, *write, "--match=calls").stderr
    assert not tracedec(capture, *write).stderr


def test_a_tail_call_is_a_call(app, golden):
    assert brief(listed(golden(app(rare), "--match=calls"))[1]) == \
        ["call main setup", "call again work", "call choice other"]


def test_lines_count_from_their_function_and_need_no_old_binary(record, golden, tmp_path):
    def capture(text, *functions):
        file = build(tmp_path, "a.c", text, "gcc", "-g", "-nostdlib", "-shared", "-fPIC")
        linked, scenario = Linked(file), Scenario()
        thread = scenario.spawn(Program("x86-64", "main: nop; icall", 0x20000000), linked)
        for name in functions:
            address = linked.bias + symbols(file)[name]
            # Only the function's first instruction runs, which is a push of one byte.
            thread.space.instructions[address] = linked.assemble(address, "nop")
            thread.take(address).step().interrupt().move("main")
        result = record(scenario, "pt")
        shutil.copy(file, result.image(linked))
        return result
    if os.uname().machine != "x86_64":
        pytest.skip("gcc does not make x86-64 code")
    source = "void f(void) {}\nvoid g(void) {}\n"
    old = capture(source, "f")
    paths = {mode: golden(old, "--match", mode) for mode in MODES[1:]}
    shutil.rmtree(old.directory)
    source = "int unused(void) { return 1; }\n\n" + source
    for mode, path in paths.items():
        compare(capture(source, "f"), path, status=0)
        before, after = tracedec(capture(source, "g"), "--compare", path, status=1).stdout.split(
            "Then the capture" if mode == "calls" else "Only in the capture")
        assert "f (a.c:1)" in before and "g (a.c:4)" in after


def test_filters_are_stored(app, golden):
    other_setup = app(lambda thread: thread.to("setup").take())
    compare(other_setup, golden(app()), status=1)
    for narrow in ("--within", "choice"), ("--outside", "setup"), ("--symbols", "leaf"):
        path = golden(app(), *narrow)
        assert listed(path)[0]["filters"] == {narrow[0][2:]: [narrow[1]]}
        compare(other_setup, path, status=0)
        compare(other_setup, path, *narrow, status=0)
        compare(app(rare), path, status=1)
        assert "its own filters" in tracedec(app(), "--compare", path, narrow[0], "x",
                                             status=2).stderr
    path = golden(app(), "--pid", "100")
    compare(app(), path, status=0)
    assert compare(app(), path, "--pid", "5", status=1)["capture"] == []


def test_wrong_usage(app, golden):
    capture = app()
    path = golden(capture)
    for arguments, words in [(("--golden", "--within", "absent"), "path is empty"),
                             (("--compare", path, "--match=calls"), "written with --match=branch"),
                             (("--compare", path, "--match-also=pids"), "--match-also"),
                             (("--golden", "--match-also=pids,"), "give some of"),
                             (("--golden", "--match=coverage", "--match-also=time"), "only inter"),
                             (("--golden", "--shard", "1/2"), "does not apply"),
                             (("--compare", path, "--shard", "1/2"), "does not apply"),
                             (("--match=calls",), "goes with --golden"),
                             (("--compare", path, "-o", path), "would overwrite"),
                             (("--compare", capture.perf_data), "not a golden trace"),
                             (("--compare", capture.symfs), "not a golden trace")]:
        result = tracedec(capture, *arguments, status=2)
        assert words in result.stderr and not result.stdout
    assert "is a golden trace" in run("-i", path, "--folded").stderr


def test_threads_pair_up_by_their_paths(record, golden):
    def capture(*counts):
        scenario = Scenario()
        program = Program("a64", LOOP)
        threads = [scenario.spawn(program, pid=10 + i, cpu=i) for i in range(len(counts))]
        for lap in range(max(counts)):
            for thread, count in zip(threads, counts):
                laps(thread, int(lap < count))
        return record(scenario, "etm4", per_cpu=True)
    path = golden(capture(2, 5, 5, 9))
    assert golden(capture(5, 9, 2, 5)).read_bytes() == path.read_bytes()
    compare(capture(9, 5, 5, 2), path, status=0)
    assert compare(capture(5, 2, 9, 6), path, status=1)["common"] >= 5 * 3
    assert compare(capture(5, 2, 9), path, status=1)["capture"] == []
    assert compare(capture(5, 2, 9, 5, 5), path, status=1)["golden"] == []


@pytest.mark.parametrize("protocol", PACKETS)
@pytest.mark.parametrize("mode", MODES)
def test_a_gap_is_never_a_match(app, golden, protocol, mode):
    def lose(thread):
        return thread.to("test").take().overflow().unseen(lambda t: t.to("test"))
    whole = app(lambda thread: thread.to("test").take(), protocol)
    holed, wrong = app(lose, protocol), app(lambda thread: lose(rare(thread)), protocol)
    path, holed_path = golden(whole, "--match", mode), golden(holed, "--match", mode)
    verdict = compare(holed, path, status=3)
    assert verdict["capture_gaps"] == 1
    if mode == "branches":
        # CoreSight shows the branch before the gap, but not where it went.
        seen = [step for step in brief(listed(holed_path)[1]) if step not in ("gap", "jcc test -")]
        assert verdict["common"] == len(seen) < verdict["golden_steps"], seen
    assert compare(whole, holed_path, status=3)["golden_gaps"] == 1
    compare(holed, holed_path, status=3)
    compare(wrong, path, status=1)
    assert "gap" in brief(listed(holed_path)[1])
    late = app(lambda thread: rare(lose(thread).take()), protocol)
    compare(late, path, status=1 if mode == "coverage" else 3)


def test_a_capture_without_its_program_is_open(app, golden):
    capture = app(protocol="pt")
    path = golden(capture)
    capture.image(Program("x86-64", APP)).unlink()
    compare(capture, path, status=3)


@pytest.mark.parametrize("name", ["branch-fault", "bts-checksum", "pt-checksum"])
@pytest.mark.parametrize("mode", MODES)
def test_testdata_matches_its_golden_traces(name, mode, engine):
    folder = ROOT / "testdata" / name
    kernel = ["-k", folder / "vmlinux"] if (folder / "vmlinux").exists() else []
    result = run("-i", folder / "perf.data", "--symfs", folder / "symfs", *kernel, "--engine",
                 engine, "--compare", ROOT / "testdata/golden" / f"{name}.{mode}.golden")
    assert result.returncode == 0, result.stdout + result.stderr


def written(path, *arguments, **settings):
    result = run(*arguments, "--golden", "-o", path, **settings)
    assert result.returncode == 0, result.stderr
    return path.read_bytes()


@pytest.mark.parametrize("mode", MODES)
def test_etm_irq_matches_etm_real(case, tmp_path, mode):
    path = tmp_path / "real"
    real = written(path, *case("etm-real"), "--match", mode)
    assert run(*case("etm-irq"), "--compare", path).returncode == 0
    for options in ["-j1"], ["-j3"], ["--engine=reference"]:
        assert written(tmp_path / "irq", *case("etm-irq"), "--match", mode, *options,
                       piece_bytes=64) == real


def test_the_runs_of_fib_match_each_other(tmp_path):
    if not os.environ.get("TRACEDEC_FIB"):
        pytest.skip("set TRACEDEC_FIB to tests/fib of RICSecLab/coresight-decoder")
    folder = Path(os.environ["TRACEDEC_FIB"])

    def fib(number):
        trace, trace_id, _, *maps = (folder / f"trace{number}/decoderargs.txt").read_text().split()
        return ["-i", folder / trace, "--trace-id", trace_id,
                *(f"--elf={folder / name}@{base}" for name, base in zip(maps[::3], maps[1::3]))]
    for options in [], ["--within", "main"], ["--match=calls"], ["--match=coverage"]:
        written(tmp_path / "first", *fib(1), *options)
        # The second run has an overflow, and the fourth has trace before its first sync point.
        for number, status in (2, 3), (3, 0), (4, 3):
            result = run(*fib(number), "--compare", tmp_path / "first", "--json")
            verdict = json.loads(result.stdout)
            assert (result.returncode, verdict["common"]) == (status, verdict["golden_steps"])
