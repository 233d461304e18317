"""--profile: its counts against the true path and simpleperf's, and the choice of binary."""
import re
from collections import Counter

import pytest

from builder import Program, Scenario
from builder.events import Kind
from builder.isa import Op
from builder.options import ISAS
from builder.simple import ALL, LOOP, PACKETS, begin, laps
from builder.walks import random_scenario
from command import run, tracedec
from corpus import SMALL
from edges import true_edges
from profiles import merge
from scenarios import walk

FORMATS = ["llvm", "autofdo", "bolt"]
LINES = {"range": r"(\w+)-(\w+):(\d+)|F (\w+) (\w+) (\d+)",
         "branch": r"(\w+)->(\w+):(\d+)|B (\w+) (\w+) (\d+) 0", "return": r"f (\w+) (\w+) (\d+)"}


def table(text, kind):
    rows = [[word for word in match.groups() if word]
            for match in re.finditer(f"^(?:{LINES[kind]})$", text, re.M)]
    pairs = [(int(first, 16), int(second, 16)) for first, second, _ in rows]
    assert pairs == sorted(set(pairs))
    return Counter({pair: int(row[2]) for pair, row in zip(pairs, rows)})


def counts(text):
    return Counter({(kind, *pair): count
                    for kind in LINES for pair, count in table(text, kind).items()})


def spread(ranges, addresses):
    """How often each instruction ran."""
    return +Counter({address: sum(count for (first, last), count in ranges.items()
                                  if first <= address <= last) for address in addresses})


@pytest.mark.parametrize("protocol", ALL)
@pytest.mark.parametrize("seed", [1, 2])
def test_counts_are_those_of_the_path(record, protocol, seed):
    scenario = random_scenario(seed, ISAS[protocol], True, unambiguous=protocol == "bts")
    capture = record(scenario, protocol, sync_period=200)
    app = scenario.programs[0]
    base = app.base - app.link_address % 4096
    path = [event.instruction.address for event in scenario.events if event.kind is Kind.STEP]
    if protocol == "bts":  # which shows nothing before its first record
        path = path[path.index(capture.branches[0][2]):]
    ran = Counter(address - base for address in path if address in app.instructions)
    text = tracedec(capture, "--profile=llvm", "-j1").stdout
    ranges, branches = table(text, "range"), table(text, "branch")
    addresses = [address - base for address in app.instructions]
    assert {end for pair in ranges for end in pair} <= set(addresses)
    assert spread(ranges, addresses) == ran
    assert branches == {(source - base, target - base): count for (source, target), count
                        in true_edges(capture.branches).items() if source in app.instructions}
    lines = text.splitlines()
    assert (lines[0], lines[len(ranges) + 1]) == (str(len(ranges)), str(len(branches)))
    for other in "-j3", "--engine=reference":
        assert tracedec(capture, "--profile=llvm", other, piece_bytes=64).stdout == text


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_bolt_gets_the_step_to_an_interrupted_instruction(record, protocol):
    _, thread = begin(protocol, "main: nop; fork: jcc main; next: nop; back: jmp main")
    thread.skip().interrupt().resume().take().take()
    capture = record(thread.scenario, protocol)
    main, fork, following, back = map(thread.address, ("main", "fork", "next", "back"))
    assert table(tracedec(capture, "--profile=bolt").stdout, "range") == \
        {(main, following): 1, (following, back): 1, (main, fork): 1}


@pytest.mark.parametrize("protocol", PACKETS)
@pytest.mark.parametrize("form", FORMATS)
def test_no_range_crosses_a_gap(record, protocol, form):
    _, thread = begin(protocol, "main: nop; one: jcc main; lost: nop; jcc main; nop; "
                                "after: nop; two: ijmp", False, base=0x400400)
    thread.take().skip().overflow().unseen(lambda _: thread.to("after"))
    thread.take("main").take().stop()
    result = tracedec(record(thread.scenario, protocol), "--profile", form)
    base = {"llvm": 0x400000, "autofdo": 0x400000, "bolt": 0}[form]
    main, one, lost, after, two = (thread.address(label) - base
                                   for label in ("main", "one", "lost", "after", "two"))
    ranges = table(result.stdout, "range")
    assert "overflow" in result.stderr and ranges.pop((after, two)) == 1
    # BOLT is told of the step from the last instruction that ran.
    assert sum(ranges.values()) == 3
    assert set(ranges) <= {(main, one), (main, lost if form == "bolt" else one)}


def test_a_run_into_another_file_is_split(record):
    app = Program("a64", "main: nop * 4", 0x400ff0)
    library = Program("a64", "more: nop; jcc main_again; main_again: udf", 0x401000, "/lib/a.so")
    scenario = Scenario()
    scenario.spawn(app, library).take()
    capture = record(scenario, "etm4")
    for name, expected in ("app", (0x400ff0, 0x400ffc)), ("a.so", (0x401000, 0x401004)):
        text = tracedec(capture, "--profile=bolt", "--dsos", name).stdout
        assert table(text, "range") == {expected: 1}


@pytest.fixture
def with_library(record):
    """Three calls of a library that does most of the work."""
    library = Program("a64", "work: nop * 20; ret", 0x7000400, "/lib/libw.so.1", pie=True)
    idle = Program("a64", "idle: ret", 0x8000400, "/lib/idle.so")
    scenario, thread = begin("etm4", "main: icall; jcc main; udf", False, [library, idle])
    for _ in range(3):
        thread.take("work").take().take()
    return record(scenario, "etm4")


def test_the_program_is_the_default(with_library):
    result = tracedec(with_library, "--profile=bolt")
    assert result.stderr == "tracedec: the profile is for /usr/bin/app (6 instructions); " \
                            "--dsos can choose /lib/libw.so.1 (63 instructions)\n"
    assert result.stdout.splitlines() == [
        "F 400000 400000 3", "F 400004 400004 3", "B 0 400004 3 0", "B 400000 0 3 0",
        "B 400004 400000 2 0", "f 400004 400004 3"]  # the trace ends in the last jcc
    named = tracedec(with_library, "--profile=bolt", "--dsos=app")
    assert (named.stdout, named.stderr) == (result.stdout, "")
    assert tracedec(with_library, "--profile=bolt", "-q").stderr == ""


def test_a_library_keeps_the_calls_into_it(with_library):
    assert tracedec(with_library, "--profile=llvm", "--dsos=libw.so.1").stdout == \
        "1\n400-450:3\n1\nffffffffffffffff->400:3\n"


def test_autofdo_counts_offsets_in_the_file(with_library):
    """As with lld, this library's code has the address 0x10400 and the offset 0x400."""
    text = tracedec(with_library, "--profile=autofdo", "--dsos=libw.so.1").stdout
    assert counts(text) == {("range", 0x400, 0x450): 3, ("branch", 0x450, 0): 3}


def test_a_name_stays_text(record):
    capture = loop(record, 2, path="/bin/a\n1-2:3\x1b")
    result = tracedec(capture, "--profile=autofdo")
    refusal = tracedec(capture, "--profile=autofdo", "--dsos=b", status=2)
    assert result.stdout.splitlines()[-1].startswith("// /bin/a")
    for text in result.stderr, refusal.stderr:
        assert "/bin/a" in text and text[:-1].isprintable()


def test_a_binary_that_did_not_run(with_library):
    result = tracedec(with_library, "--profile=llvm", "--dsos=idle.so")
    assert result.stdout == "0\n0\n" and "empty: nothing ran in /lib/idle.so" in result.stderr


@pytest.mark.parametrize("argument, words", [
    ("--dsos=other", "there is trace of /usr/bin/app"), ("--dsos=app,libw.so.1", "one binary"),
    ("--shard=1/2", "needs --dsos"), ("--json", "no JSON form"), ("--pid=7", "passes the filters"),
    ("--profile=bolt", "both llvm and bolt")])
def test_refusals(with_library, argument, words):
    result = tracedec(with_library, "--profile=llvm", argument, status=2)
    assert words in result.stderr and not result.stdout


def test_the_kernel(record):
    scenario, thread = begin("pt", LOOP)
    laps(thread.interrupt().resume(), 1)
    text = tracedec(record(scenario, "pt"), "--profile=bolt", "--dsos=[kernel.kallsyms]").stdout
    jump = next(insn for insn in scenario.kernel.instructions.values()
                if insn.op is Op.JMP and insn.address > scenario.kernel["irq_entry"])
    assert table(text, "branch") == {(jump.address, jump.target): 1}


def loop(record, count, base=0x5000400, listing=LOOP, **settings):
    _, thread = begin("pt", listing, False, base=base, pie=True, **settings)
    return record(laps(thread, count).scenario, "pt")


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("build_id", [None, b"1" * 20])
def test_inputs_add_up_across_addresses_and_paths(record, form, build_id):
    first = loop(record, 3, build_id=build_id)
    second = loop(record, 4, 0x7654400, path="/opt/copy", build_id=build_id)
    (first.symfs / "opt").symlink_to(second.symfs / "opt")
    parts = [tracedec(capture, "--profile", form).stdout for capture in (first, second)]
    whole = tracedec(first, "--profile", form, "-i", second.perf_data).stdout
    assert counts(whole) == counts(parts[0]) + counts(parts[1])
    assert set(table(whole, "branch").values()) == {7}


def test_two_builds_of_one_path_are_not_mixed(record, tmp_path):
    builds = {"11" * 20: LOOP, "22" * 20: LOOP.replace("nop", "nop * 2")}
    arguments = ["--profile=llvm", "--buildid-dir", tmp_path / "cache"]
    for count, (build, listing) in enumerate(builds.items(), 3):
        capture = loop(record, count, listing=listing, build_id=bytes.fromhex(build))
        cached = tmp_path / "cache/.build-id" / build[:2] / build[2:] / "elf"
        cached.parent.mkdir(parents=True)
        (capture.symfs / "usr/bin/app").rename(cached)
        arguments += ["-i", capture.perf_data]
    for choice in [], ["--dsos=app"], ["--dsos=app", "--shard=9/9"]:
        result = run(*arguments, *choice)
        assert (result.returncode, result.stdout) == (2, "")
        assert all(build in result.stderr for build in builds)
    for count, build in enumerate(builds, 3):
        assert set(table(run(*arguments, "--dsos", build).stdout, "branch").values()) == {count}


def check_shards(folder, form, count, profile):
    whole = profile().stdout
    results = [profile(f"--shard={number + 1}/{count}") for number in range(count)]
    assert not any(result.returncode for result in results)
    parts = [result.stdout for result in results]
    assert whole not in parts and sum(map(counts, parts), Counter()) == counts(whole)
    if form != "bolt":
        assert sorted(merge(folder, form, parts).splitlines()) == \
            sorted(line for line in whole.splitlines() if not line.startswith("//"))


@pytest.mark.parametrize("protocol", ALL)
@pytest.mark.parametrize("form", FORMATS)
def test_shards_merge_to_the_whole(record, tmp_path, protocol, form):
    capture = walk(record, protocol, True, record_bytes=1200)
    check_shards(tmp_path, form, 7, lambda *more: tracedec(
        capture, "--profile", form, "--dsos=app", *more, piece_bytes=16))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.slow
def test_shards_in_which_the_binary_does_not_run(record, tmp_path, form, by_name):
    library = Program("x86-64", "work: nop; again: jcc work; ret", 0x7000400, "/lib/w.so")
    scenario, thread = begin("pt", "main: jcc main; icall; back: jcc main", False, [library])
    for _ in range(50):
        thread.take()
    thread.skip().take("work")
    for _ in range(3000):
        thread.take()
    capture = record(scenario, "pt", sync_period=64)
    both = tracedec(capture, "--profile=llvm", "--dsos=app,w.so", status=2).stderr
    name = "app" if by_name else re.search(r"app \(build (\S+)\)", both)[1]
    arguments = [capture, "--profile", form, "--dsos", name]
    parts = [tracedec(*arguments, f"--shard={number}/40") for number in range(1, 41)]
    assert "nothing ran" in parts[-1].stderr
    assert sum((counts(part.stdout) for part in parts), Counter()) == \
        counts(tracedec(*arguments).stdout) != {}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", ["etm-cc1", "pt-mruby", "etm-smp-big"])
def test_shards_of_the_corpus_merge(case, tmp_path, name, form):
    arguments = [*case(name), "--profile", form]
    binary = re.search(r"profile is for (\S+)", run(*arguments).stderr)[1]
    check_shards(tmp_path, form, 3, lambda *more: run(*arguments, "--dsos", binary, *more))


def test_simpleperfs_counts(corpus, case):
    """docs/profiles.md explains the two differences."""
    theirs = (corpus / "captures/etm-pixel5/simpleperf-counts.txt").read_text()
    ours = run(*case("etm-pixel5"), "--profile=autofdo").stdout
    addresses = range(0x1000, 0x1100, 4)
    assert spread(table(ours, "range"), addresses) == spread(table(theirs, "range"), addresses)
    assert ours.strip() == theirs.strip().replace("1088->0:1", "1088->10a4:1").replace(
        "105c-106c:100\n1070-1070:1", "105c-106c:99\n105c-1070:1")


@pytest.mark.parametrize("name", SMALL)
def test_made_case_has_its_true_branches(corpus, case, name):
    lines = [line.split() for line in (corpus / "made" / name / "truth.txt").open()]
    truth = true_edges((words[0], words[1], int(words[2], 16), int(words[3], 16))
                       for words in lines if len(words) == 4 and words[0] != "#")
    ours = table(run(*case(name), "--profile=bolt").stdout, "branch")
    inside = {pair: count for pair, count in ours.items() if all(pair)}
    bias = min(truth)[0] - min(inside)[0]
    assert bias % 4096 == 0 and inside == {
        (source - bias, target - bias): count for (source, target), count in truth.items()
        if max(source, target) < 1 << 63}
