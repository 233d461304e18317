"""--coverage=lcov on a compiled program, against gcov, lcov and genhtml."""
import functools
import json
import re
import shutil

import pytest

from command import tracedec
from compiled import PROTOCOLS, tool
from emulated import ARCHES, SOURCES, Run
from tracefile import lcov, parse

pytestmark = pytest.mark.slow

# The second unit reaches the header by another path.
SPARE = SOURCES / "../programs/covered_spare.c"
ONLY = "--dsos=program"
FILES = {"covered.c", "covered.h", "covered_spare.c"}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    @functools.cache
    def run(isa, *flags):
        return Run(tmp_path_factory.mktemp("ran"), isa, "covered.c", SPARE, "-g", *flags)
    return run


@pytest.fixture(scope="module")
def gcov(tmp_path_factory):
    @functools.cache
    def counts(isa):
        """{file: (lines, functions, branches)} for the unoptimised program."""
        folder, arch = tmp_path_factory.mktemp("gcov"), ARCHES[isa]
        tool(f"{arch}-linux-gnu-gcc", "--coverage", SOURCES / "covered.c", SPARE, cwd=folder)
        tool(f"qemu-{arch}", "-L", f"/usr/{arch}-linux-gnu", "./a.out", cwd=folder)
        text = tool(f"{arch}-linux-gnu-gcov", "-bjt", *folder.glob("*.gcno"), cwd=folder)
        files = {name: ({}, {}, {}) for name in FILES}
        for file in (file for line in text.splitlines() for file in json.loads(line)["files"]):
            lines, functions, branches = files[file["file"].split("/")[-1]]
            for line in file["lines"]:
                number = line["line_number"]
                lines[number] = lines.get(number, 0) + line["count"]
                branches.setdefault(number, []).extend(way["count"] for way in line["branches"])
            for function in file["functions"]:
                before = functions.get(function["name"], (0, 0))[1]
                functions[function["name"]] = \
                    function["start_line"], before + function["execution_count"]
        return files
    return counts


@pytest.fixture
def plain(ran, record):
    return ran("x86-64", "-O0").record(record, "pt", sync_period=100)


def text_of(name, line):
    return (SOURCES / name).read_text().splitlines()[line - 1].strip()


def line_of(name, words):
    line, = [number for number, text in enumerate((SOURCES / name).open(), 1) if words in text]
    return line


@pytest.mark.parametrize("flags", ["-pie -gdwarf-5", "-no-pie -gdwarf-4"])
@pytest.mark.parametrize("isa", ARCHES)
def test_an_unoptimised_program_has_gcovs_counts(ran, gcov, record, isa, flags):
    sources = lcov(ran(isa, "-O0", *flags.split()).record(record, PROTOCOLS[isa]), ONLY)
    assert set(sources) == FILES
    differences = {}
    for name, (lines, functions, branches) in gcov(isa).items():
        ours = sources[name]
        assert {name: ours.functions[name] for name in functions} == functions
        for line in set(lines) | set(ours.lines):
            text = text_of(name, line)
            # Only gcov lists labels, and only DWARF the braces of every function.
            if line not in ours.lines and text.endswith(":") or \
                    line not in lines and (text in "{}" or "always_inline" in text):
                continue
            if ours.lines.get(line) != lines.get(line):
                differences[text] = ours.lines.get(line), lines.get(line)
            if name == "covered.c" and text.startswith(("if", "for", "while", "} while")):
                assert sorted(way or 0 for way in ours.branches[line]) == sorted(branches[line])
    assert differences == {}


@pytest.mark.parametrize("level", ["-O1", "-O2", "-Os"])
@pytest.mark.parametrize("isa", ARCHES)
def test_an_optimised_program_is_near(ran, gcov, record, isa, level):
    sources = lcov(ran(isa, level).record(record, PROTOCOLS[isa]), ONLY)
    pairs = {(name, line): (sources[name].lines[line], count)
             for name, (lines, _, _) in gcov(isa).items() for line, count in lines.items()
             if line in sources[name].lines}
    wrong = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    assert len(pairs) > 50 and len(wrong) < len(pairs) / 5
    # GCC gives a closing brace to only one of a function's returns.
    assert {text_of(*key) for key, pair in wrong.items() if not all(pair)} <= {"}"}
    # One of fib's calls may become a loop, and clamp may keep no instruction of its own.
    assert {function for name, (_, functions, _) in gcov(isa).items()
            for function, row in functions.items()
            if sources[name].functions.get(function, row if function == "clamp" else None) != row} \
        <= {"fib"}


def test_what_never_ran_and_what_was_inlined(plain):
    sources = lcov(plain, ONLY)
    spare, header = sources["covered_spare.c"], sources["covered.h"]
    assert set(spare.lines.values()) == {0} and list(spare.branches.values()) == [[None, None]]
    assert sources["covered.c"].branches[line_of("covered.c", "rounds < 0")] == [0, 20]
    assert header.branches[line_of("covered.h", "value > most")] == [5, 15]
    calls = sources["covered.c"].lines[line_of("covered.c", "magnitude(")]
    assert header.functions["magnitude"] == (line_of("covered.h", "magnitude("), calls) and calls


def test_genhtml_reads_it(plain, tmp_path):
    tracedec(plain, "--coverage=lcov", ONLY, "-o", tmp_path / "run.info")
    said = tool("genhtml", "--branch-coverage", "run.info", "-o", "report", cwd=tmp_path)
    sources = lcov(plain, ONLY).values()
    for word, counts in (
            ("lines", [count for source in sources for count in source.lines.values()]),
            ("functions", [count for source in sources for _, count in source.functions.values()]),
            ("branches", [count for source in sources for ways in source.branches.values()
                          for count in ways])):
        assert f"({sum(map(bool, counts))} of {len(counts)} {word})" in said
    page, = (tmp_path / "report").rglob("covered.c.func.html")
    assert re.search(r">choose</a></td>\s*<td[^>]*>20<", page.read_text())


def merged(folder, texts):
    arguments = []
    for number, text in enumerate(texts):
        (folder / f"{number}.info").write_text(text)
        arguments += ["-a", f"{number}.info"] if text else []
    tool("lcov", "--rc", "lcov_branch_coverage=1", *arguments, "-o", "all.info", cwd=folder)
    return parse((folder / "all.info").read_text())


def test_inputs_and_builds_add_up(ran, plain, record, tmp_path):
    other = ran("a64", "-O0", "-pie", "-gdwarf-5").record(record, "etm4")
    shutil.copy(other.symfs / "usr/lib/program", tmp_path / "other")
    arguments = "--coverage=lcov", ONLY
    once, twin = tracedec(plain, *arguments).stdout, tracedec(other, *arguments).stdout
    build_id = ran("a64", "-O0", "-pie", "-gdwarf-5").files[0].build_id.hex()
    cached = tmp_path / "cache/.build-id" / build_id[:2] / build_id[2:]
    cached.mkdir(parents=True)
    (tmp_path / "other").rename(cached / "elf")
    together = tracedec(plain, *arguments, "-i", plain.perf_data, "-i", other.perf_data,
                        "--buildid-dir", tmp_path / "cache")
    assert parse(together.stdout) == merged(tmp_path, [once, once, twin])


def counts_of(sources):
    return {(path, key): count for path, source in sources.items() for key, count in
            [*source.lines.items(), *((name, row[1]) for name, row in source.functions.items())]}


def test_shards_merge_to_the_whole(plain, tmp_path):
    texts = [tracedec(plain, "--coverage=lcov", ONLY, f"--shard={number + 1}/40",
                      piece_bytes=16).stdout for number in range(40)]
    assert len({text for text in texts if re.search(r"^DA:\d+,[1-9]", text, re.M)}) > 2
    whole, joined = parse(tracedec(plain, "--coverage=lcov", ONLY).stdout), merged(tmp_path, texts)
    assert {path: source.branches for path, source in joined.items()} == \
        {path: source.branches for path, source in whole.items()}
    assert counts_of(joined) == counts_of(whole)


def test_a_separate_debug_file_and_none(plain):
    program = plain.symfs / "usr/lib/program"
    whole = lcov(plain, ONLY)
    tool("x86_64-linux-gnu-objcopy", "--only-keep-debug", "--compress-debug-sections", program,
         f"{program}.debug")
    tool("x86_64-linux-gnu-objcopy", "--strip-all", f"--add-gnu-debuglink={program}.debug", program)
    assert lcov(plain, ONLY) == whole
    program.with_suffix(".debug").unlink()
    result = tracedec(plain, "--coverage=lcov", ONLY, status=2)
    assert "/usr/lib/program has no line information" in result.stderr and "-g" in result.stderr
    assert result.stdout == ""


def test_split_dwarf_has_the_lines_of_what_is_not_inlined(ran, plain, record):
    split = lcov(ran("x86-64", "-O0", "-gsplit-dwarf").record(record, "pt"), ONLY)["covered.c"]
    whole = lcov(plain, ONLY)["covered.c"]
    assert split.branches == whole.branches and split.functions["choose"][1] == 20
    line = line_of("covered.c", "total += i")
    assert split.lines[line] == whole.lines[line] == 32


def test_source_map(plain):
    text = tracedec(plain, "--coverage=lcov", ONLY, f"--source-map={SOURCES.parent}=/new").stdout
    assert list(parse(text)) == [f"/new/programs/{name}" for name in sorted(FILES)]


def test_filters(plain):
    whole = lcov(plain, ONLY)["covered.c"]
    (name, only), = lcov(plain, "--symbols=choose").items()
    assert list(only.functions) == ["choose"] and only.lines.items() < whole.lines.items()
    within = lcov(plain, ONLY, "--within=attempt")["covered.c"].functions
    assert {name: count for name, (_, count) in within.items() if count} == \
        {"attempt": 20, "leave": 20}
    for nothing in "--tid=7", "--kernel-only", "--cut-off=0x1000":
        assert lcov(plain, ONLY, nothing)["covered.c"].lines == dict.fromkeys(whole.lines, 0)
