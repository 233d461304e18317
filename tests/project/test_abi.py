"""Programs built against the last release still work, and the header suits strict compilers."""
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest

import abi
from command import TRACEDEC, run
from compiled import tool
from header import HEADER, VERSION_SCRIPT, exported
from processes import busy_processes

STRICT = ["-pedantic-errors", "-Wall", "-Wextra", "-Wshadow", "-Wundef", "-Wconversion", "-Werror"]


@pytest.mark.parametrize("compiler, language, standard", [
    ("gcc", "c", "c11"), ("clang", "c", "c11"), ("g++", "c++", "c++11"), ("g++", "c++", "c++20"),
    ("clang++", "c++", "c++11"), ("clang++", "c++", "c++20")])
def test_the_header_compiles_alone_with_c_linkage(tmp_path, compiler, language, standard):
    names = exported(HEADER.read_text())
    source = '#include "tracedec.h"\n' * 2 + "typedef void any(void);\nany *all[] = {" + \
        ", ".join(f"(any *){name}" for name in names) + "};\n"
    tool(compiler, f"-std={standard}", *STRICT, "-I", HEADER.parent, "-x", language, "-c", "-",
         "-o", tmp_path / "a.o", input=source)
    assert set(re.findall(r" U (\w+)", tool("nm", tmp_path / "a.o"))) >= set(names) != set()


def test_the_header_has_configures_version():
    major, minor = re.findall(r"#define TRACEDEC_VERSION_M(?:AJ|IN)OR (\d+)", HEADER.read_text())
    assert run("--version").stdout.startswith(f"tracedec {major}.{minor}.")


@pytest.mark.parametrize("protocol", ["pt", "etm4"])
def test_a_program_built_with_the_header_of_0_1_0_runs(record, protocol):
    scenario, processes = busy_processes(protocol, count=2, cpus=1)
    capture = record(scenario, protocol, per_cpu=True)
    program = TRACEDEC.parent / "tests/old_sink"
    assert program.exists(), "make check builds it"
    calls = {process.thread.task.tid: (f"{before[-1]} -> {after[-1]}" for kind, before, after
                                       in process.transfers if kind == "call")
             for process in processes}
    assert tool(program, capture.perf_data, capture.symfs).splitlines() == \
        [next(calls[true.tid]) for true in capture.records if true.kind == "call"] != []


@pytest.fixture
def compare(tmp_path):
    """Compares the header and the version script with the baseline, after (pattern, new) edits."""
    if not all(map(shutil.which, ["abidw", "abidiff", "gcc"])):
        pytest.skip("abigail-tools or gcc is not installed")
    if sys.maxsize < 1 << 32:
        pytest.skip("the baseline is of a 64-bit host")
    baseline = abi.BASELINE.read_text()

    def report(*edits, soname=ElementTree.fromstring(baseline).get("soname")):
        text = HEADER.read_text() + "\0" + VERSION_SCRIPT.read_text()
        for pattern, new in edits:
            text, count = re.subn(pattern, new, text, flags=re.DOTALL)
            assert count, f"nothing matches {pattern}"
        description = abi.describe(*text.split("\0"), soname, tmp_path)
        return abi.incompatibilities(baseline, description, tmp_path)
    return report


def test_the_abi_is_compatible_with_the_baseline(compare):
    if not abi.LIBRARY.exists():
        pytest.skip("the shared library was not built")
    report = compare(soname=abi.soname(abi.LIBRARY))
    assert not report, report


def append(kind, name, member):
    return rf"({kind} tracedec_{name} \{{[^}}]*)", rf"\1 {member}"


SWAP = r"(struct tracedec_record \{.*?)uint64_t from;(.*?)uint64_t to;", \
    r"\1uint64_t to;\2uint64_t from;"
BREAKS = {
    "members swapped": ("from", SWAP),
    "members swapped and one appended": ("from", SWAP, append("struct", "record", "int more;")),
    "member inserted": ("stride", ("size_t stride;", "size_t more; size_t stride;")),
    "member removed": ("security", ("uint8_t security;", "")),
    "member widened in its padding": ("security", ("uint8_t security;", "uint16_t security;")),
    "member appended in padding":
        ("more", append("struct", "feedback_result", "uint32_t more;")),
    "function removed": ("tracedec_version", (r"const char \*tracedec_version\(void\);", "")),
    "function hidden": ("tracedec_version", ("tracedec_version;", "")),
    "version renamed": ("tracedec_version", (r"\bTRACEDEC_(\d)", r"TRACEDEC_9\1")),
    "parameter added": ("tracedec_version", (r"tracedec_version\(void", "tracedec_version(int a")),
    "result changed":
        ("tracedec_version", (r"const char \*(tracedec_version\()", r"int \1")),
    "callback changed": ("tracedec_progress_fn", ("uint64_t done", "uint32_t done")),
    "callback in a structure changed": ("recognizes", (r"const void \*head, ", "")),
    "signedness changed": ("cpu", ("int32_t cpu;", "uint32_t cpu;")),
    "enumerator changed": ("ERROR_USAGE", ("ERROR_USAGE = 1", "ERROR_USAGE = 9")),
    "enumerator inserted, in an enum that no function names":
        ("KIND_JCC", ("TRACEDEC_KIND_JCC,", "TRACEDEC_KIND_MORE, TRACEDEC_KIND_JCC,")),
    "flag changed": ("IN_TRANSACTION", ("IN_TRANSACTION = 2", "IN_TRANSACTION = 64")),
    "enumerator removed": ("IN_TRANSACTION", (r"\w+IN_TRANSACTION = 2,", "")),
}
GROWTH = {
    "function added": [(r"(?=const char \*tracedec_version\()", "int tracedec_more(void);\n"),
                       (r"\Z", "TRACEDEC_99 { global: tracedec_more; };\n")],
    "enumerator appended": [append("enum", "kind", "TRACEDEC_KIND_MORE,")],
    "structure that begins with its size": [append("struct", "source", "void *more;"),
                                            append("struct", "feedback_result", "uint64_t more;")],
    "the library's structures":
        [append("struct", name.removeprefix("tracedec_"), "uint64_t more;")
         for name in sorted(abi.THE_LIBRARYS)],
}


@pytest.mark.parametrize("change", BREAKS)
def test_an_incompatible_change_is_reported(compare, change):
    named, *edits = BREAKS[change]
    assert named in compare(*edits)


def test_another_soname_is_reported(compare):
    assert "SONAME" in compare(soname="libtracedec.so.99")


@pytest.mark.parametrize("change", GROWTH)
def test_a_compatible_change_passes(compare, change):
    assert compare(*GROWTH[change]) == ""
