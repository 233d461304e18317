"""Names and source lines, against binutils and perf."""
import os
import re
import shutil
from pathlib import Path

import pytest

from command import ROOT, TRACEDEC, run, tracedec
from compiled import Linked, build, names, perf, symbols, tool, visit, visited
from inlining import inlined, split

pytestmark = pytest.mark.usefixtures("x86_compiler")

CALLS = """
    #include <stdio.h>
    #include <stdlib.h>
    void *(*volatile allocator)(size_t);
    int main(int count, char **words) {
        allocator = malloc;
        free(allocator(count));
        return puts(malloc(count)) + atoi(words[0]);
    }
"""


@pytest.fixture
def x86_compiler():
    if not tool("gcc", "-dumpmachine").startswith("x86_64"):
        pytest.skip("gcc does not build for x86-64")


def stubs(file, objdump="objdump"):
    return {int(address, 16): name for address, name in re.findall(
        r"^(\w+) <(\w+@plt)>:", tool(objdump, "-d", file), re.M)}


@pytest.mark.parametrize("flags", [[], ["-no-pie"], ["-fcf-protection", "-Wl,-z,ibtplt"],
                                   ["-Wl,-z,now"]], ids=str)
def test_x86_stubs_have_objdumps_names(record, tmp_path, flags):
    file = build(tmp_path, "a.c", CALLS, "gcc", *flags)
    wanted = stubs(file)
    assert {"puts@plt", "malloc@plt"} <= set(wanted.values())
    assert names(visit(record, Linked(file), wanted)) == list(wanted.values())


def test_a_static_programs_stub_is_named_after_its_resolver(record, tmp_path):
    file = build(tmp_path, "a.c", """
        static int chosen(void) { return 1; }
        static void *pick(void) { return chosen; }
        int work(void) __attribute__((ifunc("pick")));
        int _start(void) { return work(); }""", "gcc", "-static", "-nostdlib")
    stub = re.search(r"call +(\w+)", tool("objdump", "-d", file))[1]
    assert names(visit(record, Linked(file), [int(stub, 16)])) == ["work@plt"]


@pytest.mark.parametrize("isa, prefix, code, flags", [
    ("a64", "aarch64-linux-gnu-", "bl one; bl two; bl three", []),
    ("a64", "aarch64-linux-gnu-", "bl one; bl two; bl three", ["-z", "force-bti", "-z", "pac-plt"]),
    ("a32", "arm-linux-gnueabihf-", "bl one; bl two; bl three", []),
    ("a32", "arm-linux-gnueabihf-", "bl one; bl two; bl three", ["--long-plt"]),
    ("a32", "arm-linux-gnueabihf-", ".arch armv7-a; .syntax unified; bl one; .thumb; b.w two; "
     "bl three", [])])
def test_arm_stubs_have_objdumps_names(record, tmp_path, isa, prefix, code, flags):
    build(tmp_path, "a.s", code + "\n", prefix + "as").rename(tmp_path / "a.o")
    file = tmp_path / "a.so"
    tool(prefix + "ld", "-shared", *flags, tmp_path / "a.o", "-o", file)
    wanted = stubs(file, prefix + "objdump")
    assert len(wanted) == 3
    lines = visited(visit(record, Linked(file, isa), [address + 8 for address in wanted]))
    assert [(line["sym"], line["symoff"]) for line in lines] == \
        [(name, "0x8") for name in wanted.values()]


def labelled(record, folder, labels):
    text = "".join(f".globl {name}; .type {name}, @function; {name}: ret; .size {name}, 1\n"
                   for name in labels)
    file = build(folder, "a.s", text, "gcc", "-shared", "-nostdlib")
    return visit(record, Linked(file), map(symbols(file).get, labels))


def perf_lines(capture, fields):
    return perf(capture.directory, "script", "-i", capture.perf_data, "--symfs", capture.symfs,
                "--itrace=b", "-F", fields)


MANGLED = {
    "_ZN5shape6Circle4areaEd": "shape::Circle::area",
    "_ZNSt6vectorIiSaIiEE9push_backERKi": "std::vector<int, std::allocator<int> >::push_back",
    "_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
    "_RNvNtCs1234_7mycrate3foo3bar": "mycrate::foo::bar",
    "_Znot_mangled": "_Znot_mangled"}


def test_names_are_demangled_as_perf_does(record, tmp_path):
    capture = labelled(record, tmp_path, MANGLED)
    assert names(capture) == list(MANGLED.values())
    assert names(capture, "--no-demangle") == list(MANGLED)
    assert tracedec(capture, "-F", "ip,sym").stdout == perf_lines(capture, "ip,sym")


def test_a_name_that_would_demangle_to_gigabytes_stays_mangled(record, tmp_path):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    name = "_Z1fI1aIiiE" + "".join(f"S0_IS{d}_S{d}_E" for d in digits[1:32]) + "Evv"
    assert names(labelled(record, tmp_path, [name])) == [name]


def test_a_label_counts_only_in_a_text_section(record, tmp_path):
    file = build(tmp_path, "a.s", ".section .init; early: ret; .text; again: ret\n", "gcc",
                 "-shared", "-nostdlib")
    found = symbols(file)
    assert names(visit(record, Linked(file), [found["early"], found["again"]])) == [None, "again"]


@pytest.mark.parametrize("command", [["gcc"], ["gcc", "-gdwarf-4", "-gz"], ["clang"]], ids=str)
def test_lines_are_addr2lines(record, tmp_path, command):
    file, addresses = inlined(tmp_path, *command)
    capture = visit(record, Linked(file), addresses)
    wanted = tool("addr2line", "-e", file, *map(hex, addresses)).splitlines()
    assert [f"{line['srcfile']}:{line['srcline']}" for line in visited(capture)] == wanted
    assert {line["srcfile"] for line in visited(
        capture, "--source-map", f"{tmp_path}/=/new", "--source-map", f"{tmp_path}/a=/no")} \
        == {"/new/a.c"}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_inlined_frames_are_addr2lines(tmp_path, compiler):
    printer = TRACEDEC.parent / "tests" / "print_frames"
    if not printer.exists():
        pytest.skip("make check builds tests/print_frames")
    file, addresses = inlined(tmp_path, compiler)
    offset, start, _ = Linked(file).segment
    wanted = tool("addr2line", "-fie", file, *map(hex, addresses))
    assert "inner\n" in wanted and "middle\n" in wanted
    assert tool(printer, file, *(address - start + offset for address in addresses)) == wanted


def test_srcline_is_laid_out_as_in_perf(record, tmp_path):
    file, addresses = inlined(tmp_path, "gcc")
    capture = visit(record, Linked(file, path=str(file)), addresses[:3])
    fields = "flags,ip,sym,addr,srcline"
    ours = tracedec(capture, "-F", fields).stdout
    assert "\n  a.c:" in ours
    assert ours == perf_lines(capture, fields)


@pytest.mark.parametrize("place, build_id", [
    ("usr/lib/debug/.build-id/{0:.2}/{1}.debug", "sha1"), ("usr/lib/built.dbg", "none"),
    ("usr/lib/.debug/built.dbg", "none"), ("usr/lib/debug/usr/lib/built.dbg", "none"),
    ("usr/lib/debug/usr/lib/built.debug", "md5"), (".debug/.build-id/{0:.2}/{1}/debug", "sha1")])
def test_a_separate_debug_file_is_used_if_it_fits(record, tmp_path, place, build_id):
    capture, linked, debug = split(record, tmp_path, f"-Wl,--build-id={build_id}")
    assert names(capture) == [None]
    digits = (linked.build_id or b"").hex()
    target = capture.symfs / place.format(digits, digits[2:])
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(debug, target)
    line, = visited(capture)
    assert (line["sym"], line["srcfile"]) == ("hidden", str(tmp_path / "a.c"))
    data = debug.read_bytes()
    target.write_bytes(data.replace(linked.build_id, linked.build_id[::-1]) if digits
                       else data + b"\0")
    assert names(capture) == [None]


def test_minidebuginfo_gives_names(record, tmp_path):
    capture, linked, debug = split(record, tmp_path)
    tool("xz", debug)
    tool("objcopy", f"--add-section=.gnu_debugdata={debug}.xz", capture.image(linked))
    assert names(capture) == ["hidden"]


def test_a_debug_file_is_never_code(record, tmp_path):
    capture, linked, debug = split(record, tmp_path)
    shutil.copy(debug, capture.image(linked))
    assert re.search(r"missing +/usr/lib/built", tracedec(capture, "--summary").stdout)


@pytest.mark.parametrize("case, symfs", [("captures/pt-control-flow", None),
                                         ("captures/pt-loopy", None), ("made/pt-real", "symfs"),
                                         ("made/etm-real", "symfs")])
def test_the_corpus_has_perfs_names(tmp_path, case, symfs):
    folder = Path(os.environ.get("TRACEDEC_CORPUS", ROOT.parent / "shared" / "corpus")) / case
    symfs = folder / symfs if symfs else os.environ.get("TRACEDEC_PROGRAMS")
    if not folder.exists() or not symfs:
        pytest.skip("the corpus or its programs are absent")
    arguments = ["-i", folder / "perf.data", "--symfs", symfs]
    fields = [] if "captures" in case else ["-F", "tid,flags,ip,addr,sym,symoff,dso"]
    ours = run(*arguments, *fields).stdout.splitlines()
    theirs = perf(tmp_path, "script", *arguments, "--itrace=b",
                  *fields or ["-F", "+flags,+addr"]).splitlines()
    assert len(ours) == len(theirs) > 0
    for line, other in zip(ours, theirs):
        if "etm" in case:  # perf calls br a return
            line, other = (text.replace(" jmp    ", " return ") for text in (line, other))
        if "@plt+" in line:
            line = re.sub(r"\S+@plt\+\w+", "", line)
            other = re.sub(r"\b_init\+\w+|\[unknown\](?= \(/)", "", other)
        assert line == other


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_dwarf_gives_its_lines_or_a_reason(record, tmp_path, method):
    file = build(tmp_path, "a.c", "int main(void) { return 0; }\n" + "".join(
        f"int variable{n};\n" for n in range(99)), "x86_64-linux-gnu-gcc", "-g")
    tool("x86_64-linux-gnu-objcopy", f"--compress-debug-sections={method}", file)
    assert method.upper() in tool("readelf", "-t", file)
    capture = visit(record, Linked(file), [symbols(file)["main"]])
    result = tracedec(capture, "-F", "+srcline")
    has_lines, has_reason = "a.c:1" in result.stdout, "--decompress-debug" in result.stderr
    assert has_lines != has_reason and (has_lines or method == "zstd")
