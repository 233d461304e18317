"""--coverage=lcov against known paths, with line tables made for the purpose."""
import random
import re
import shutil
from collections import Counter

import pytest

from assembled import assemble
from builder import ISAS, Program, Scenario, stub_kernel
from builder.events import Kind
from builder.isa import Op
from builder.simple import LOOP, laps
from builder.walks import random_program, wander
from command import run, tracedec
from compiled import Linked, build, symbols, tool, visit
from tracefile import lcov, parse

SETS = [("x86-64", "pt"), ("x86-64", "bts"), ("a64", "etm4"), ("a32", "ptm"), ("t32", "etm4"),
        ("t32", "etm3")]
WITH_KERNEL = ("bts", "ptm", "etm3")


@pytest.fixture
def traced(record, tmp_path):
    def capture(protocol, program, walk, **settings):
        """The capture of walk(thread), with the thread's scenario in it."""
        linked = Linked(assemble(tmp_path, program, **settings), program.isa.replace("t32", "a32"),
                        "/usr/bin/app")
        scenario = Scenario(stub_kernel(ISAS[protocol]) if protocol in WITH_KERNEL else None)
        thread = scenario.spawn(linked, start=program.base)
        thread.space.add(program)
        walk(thread).interrupt().resume()
        result = record(scenario, protocol, sync_period=200)
        shutil.copy(linked.file, result.image(linked))
        result.scenario = scenario
        return result
    return capture


@pytest.mark.parametrize("isa, protocol", SETS)
def test_counts_are_those_of_a_random_path(traced, isa, protocol):
    rng = random.Random(4)
    program = random_program(rng, isa)
    capture = traced(protocol, program, lambda thread: wander(
        thread.take(), rng, program, 600, exceptions=0.05 * (protocol != "bts")))
    steps = [event for event in capture.scenario.events if event.kind is Kind.STEP]
    # BTS says nothing of the instruction before its first branch.
    runs = Counter(step.instruction.address for step in steps[protocol == "bts":])
    taken = Counter(step.instruction.address for step in steps if step.taken)
    numbered = list(enumerate(program.instructions.values(), 1))
    source = lcov(capture)["app.s"]
    assert source.lines == {line: runs[each.address] for line, each in numbered}
    assert source.branches == {
        line: [runs[each.address] - taken[each.address], taken[each.address]]
        if runs[each.address] else [None, None] for line, each in numbered if each.op is Op.JCC}
    assert set(source.functions) == {name for name in program.labels if name[0] != "."}
    for other in "-j3", "--engine=reference":
        assert lcov(capture, other, piece_bytes=64)["app.s"] == source


@pytest.mark.parametrize("isa, protocol", SETS[2:5])
def test_data_in_code_has_no_branches(traced, isa, protocol):
    program = Program(isa, "main: nop; jmp .on; udf; udf; .on: call leaf; test: jcc main; "
                           "udf; udf; leaf: ret; udf")
    source = lcov(traced(protocol, program, lambda thread: laps(thread, 3)))["app.s"]
    assert source.branches == {6: [0, 3]}
    assert source.lines == dict.fromkeys((1, 2, 5, 6, 9), 3)


def test_arm_code_without_mapping_symbols_has_only_lines(traced):
    capture = traced("etm4", Program("a32", LOOP), lambda thread: laps(thread, 3))
    lines = lcov(capture)["app.s"].lines
    tool("arm-linux-gnueabihf-objcopy", "-wN$*", capture.symfs / "usr/bin/app")
    result = tracedec(capture, "--coverage=lcov")
    source, = parse(result.stdout).values()
    assert "no mapping symbols" in result.stderr and (source.lines, source.branches) == (lines, {})


def test_a_branch_in_an_it_block_is_conditional(traced):
    program = Program("t32", "main: it; b.it main; nop; bl main")
    capture = traced("etm4", program, lambda thread: thread.take().take().skip().take())
    assert lcov(capture)["app.s"].branches == {2: [1, 2]}


@pytest.mark.parametrize("isa, protocol", [("x86-64", "pt"), ("a64", "etm4")])
def test_calls_and_interrupts_do_not_count_a_line_again(traced, isa, protocol):
    def walk(thread):
        for _ in range(3):
            thread.step().interrupt().resume().take().take().interrupt().resume().to("test").take()
        return thread.step()
    program = Program(isa, "main: nop; nop; call leaf; add; call leaf; test: jcc main; leaf: ret")
    source = lcov(traced(protocol, program, walk, lines=[1, 2, 2, 2, 2, 3, 4]))["app.s"]
    assert source.lines == {1: 4, 2: 3, 3: 3, 4: 6} and source.functions["leaf"] == (4, 6)


def test_lines_after_a_crash_did_not_run(traced):
    program = Program("a64", "main: jcc .on; .on: nop; here: nop; nop; ret")
    capture = traced("etm4", program, lambda thread: thread.take().to("here"))
    assert lcov(capture)["app.s"].lines == {1: 1, 2: 1, 3: 0, 4: 0, 5: 0}


def test_a_gap_is_reported_and_nothing_is_counted_in_it(traced):
    def walk(thread):
        return thread.take().overflow().move(".late").take().take()
    program = Program("a64", "main: jcc .on; .on: jcc .on; other: call main; .late: jcc .end; "
                             ".end: jcc main")
    capture = traced("etm4", program, walk, lines=[1, 2, 3, 3, 4])
    result = tracedec(capture, "--coverage=lcov", "--strict", status=3)
    source, = parse(result.stdout).values()
    assert "overflow" in result.stderr
    assert source.lines == {1: 1, 2: 0, 3: 1, 4: 1} and source.functions["other"] == (3, 1)


def test_hostile_names_stay_text(traced, tmp_path):
    program = Program("a64", LOOP.replace("leaf", "a,b<i>"))
    capture = traced("etm4", program, lambda thread: laps(thread, 2),
                     file=r"/x/./y/../a,b\nend_of_record\nSF:c")
    app = capture.symfs / "usr/bin/app"
    app.write_bytes(app.read_bytes().replace(b"\0test\0", b"\0t\n\r\xff\0"))
    tracedec(capture, "--coverage=lcov", "-o", tmp_path / "run.info")
    (path, source), = parse((tmp_path / "run.info").read_text()).items()
    assert path == r"/x/a,b\x0aend_of_record\x0aSF:c"
    assert source.functions[r"a\x2cb<i>"] == (5, 2) and r"t\x0a\x0d\xff" in source.functions
    assert "(3 of 3 functions)" in tool("lcov", "-a", "run.info", "-o", "out.info", cwd=tmp_path)


def test_damaged_dwarf_is_survived(record, tmp_path):
    file = build(tmp_path, "a.c", TABLES, "gcc", "-O2", "-g", "-fPIC", "-shared", "-nostdlib")
    linked = Linked(file)
    capture = visit(record, linked, [symbols(file)["pick"]])
    spans = re.findall(r"\.debug_\w+ +\w+ +\w+ (\w+) (\w+)", tool("readelf", "-SW", file))
    rng, results = random.Random(1), set()
    for _ in range(80):
        data = bytearray(file.read_bytes())
        for offset, size in rng.choices(spans, k=3):
            data[int(offset, 16) + rng.randrange(int(size, 16))] = rng.choice((0, 1, 127, 255))
        capture.image(linked).write_bytes(data)
        result = run("-i", capture.perf_data, "--symfs", capture.symfs, "--coverage=lcov",
                     "--dsos=built")
        assert result.returncode in (0, 2), result.stderr
        results.add(str(parse(result.stdout)))
    assert len(results) > 5


TABLES = """
volatile unsigned v;
static inline void twice(unsigned n) { while (v < n) v += 0x1a00d101; }
void pick(unsigned n) {
    switch (n) {
    case 0: v = 0xd1fed1fe; break;
    case 1: v ^= 0x1a000001; break;
    case 2: twice(9); break;
    case 3: v |= 0x0ad0d0d0; break;
    case 4: if (v) v = 3; break;
    case 5: twice(v); break;
    }
}
void dropped(void) { if (v) v++; }
"""


@pytest.mark.parametrize("lines", ["-gdwarf-4", "-gdwarf-5", "-gline-tables-only"])
@pytest.mark.parametrize("mode", ["-marm", "-mthumb"])
def test_compiled_arm_code_has_objdumps_branches(record, tmp_path, mode, lines):
    file = build(tmp_path, "a.c", TABLES, "clang", "--target=armv7a-linux-gnueabihf", mode, "-Oz",
                 "-mno-movt", lines, "-nostdlib", "-static", "-fuse-ld=lld", "-ffunction-sections",
                 "-Wl,-e,pick,--gc-sections")
    listing = tool("arm-linux-gnueabihf-objdump", "-d", file)
    condition = "(?:eq|ne|cs|cc|hi|ls|ge|lt|gt|le|mi|pl)"
    found = re.findall(rf"\t(?:cbn?z\t|b[xl]?{condition}(?:\.[nw])?\t|pop{condition}.*pc)", listing)
    (name, source), = lcov(visit(record, Linked(file, "a32"), [symbols(file)["pick"] & -4]),
                           "--dsos=built").items()
    assert ".word" in listing and set(source.functions) == {"pick", "twice"}
    assert sum(map(len, source.branches.values())) == 2 * len(found) > 0


@pytest.mark.parametrize("layout", ["-pie", "-static -Wl,-Ttext=0,--build-id=none"])
def test_code_that_the_linker_dropped_is_not_listed(record, tmp_path, layout):
    """DWARF has it at address 0, and it is large enough to reach over the real code."""
    text = "volatile int v;\nvoid dropped(void) {\n" + "v++;\n" * 900 + \
        "}\nvoid leaf(void) {\nv--;\n}\nvoid start(void) {\nleaf();\n}\n"
    file = build(tmp_path, "a.c", text, "x86_64-linux-gnu-gcc", "-g", "-nostdlib", *layout.split(),
                 "-ffunction-sections", "-Wl,-e,start,--gc-sections")
    source = lcov(visit(record, Linked(file), [symbols(file)["start"]]), "--dsos=built")["a.c"]
    assert set(source.functions) == {"leaf", "start"} and set(source.lines) == set(range(904, 910))


def test_cxx_overloads_and_templates_are_apart(record, tmp_path):
    text = """static int f(int n) { return n; }
              static int f(long n) { return n + 1; }
              template <class A, class B> A g(A a, B b) { return b ? f(a) : 0; }
              extern "C" int use() { return g(1, 2L) + g(1L, 2); }"""
    file = build(tmp_path, "a.cc", text, "g++", "-g", "-shared", "-nostdlib")
    source = lcov(visit(record, Linked(file), [symbols(file)["use"]]), "--dsos=built")["a.cc"]
    assert source.functions == {"_ZL1fi": (1, 0), "_ZL1fl": (2, 0), "_Z1gIilET_S0_T0_": (3, 0),
                                "_Z1gIliET_S0_T0_": (3, 0), "use": (4, 0)}


def test_a_given_file_that_never_ran_is_listed(traced, tmp_path):
    capture = traced("pt", Program("x86-64", LOOP), lambda thread: laps(thread, 2))
    other = build(tmp_path, "b.c", "void idle(void) {}", "gcc", "-g", "-shared", "-nostdlib")
    sources = lcov(capture, f"--elf={other}@0x30000000")
    assert sources["b.c"].lines == {1: 0} and sources["app.s"].functions["leaf"][1] == 2


def test_there_is_no_json_form():
    assert "no JSON form" in run("--coverage=lcov", "--json").stderr


def test_a_copy_that_tests_the_opposite_has_its_directions_swapped(record, tmp_path):
    """Both branches are of line 1, and both find that the values differ."""
    source = """.file 1 "app.s"; .globl _start
        .type _start, @function; _start: .loc 1 1; jne 1f; nop; 1: .loc 1 2; jmp copy
        .size _start, .-_start
        .type copy, @function; copy: .loc 1 1; je 1f; nop; 1: .loc 1 3; syscall
        .size copy, .-copy\n""".replace("; ", "\n")
    file = build(tmp_path, "app.s", source, "x86_64-linux-gnu-gcc", "-nostdlib", "-static", "-g")
    start = symbols(file)["_start"]
    (tmp_path / "trace").write_bytes(b"\x02\x82" * 8 + b"\x02\x23\x99\x01\x51"
                                     + start.to_bytes(4, "little") + b"\x0c\x01")
    result = run("-i", tmp_path / "trace", "--elf", file, "--coverage=lcov")
    [source] = parse(result.stdout).values()
    assert sorted(source.branches[1]) == [0, 2]
