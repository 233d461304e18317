"""Each feature of an optional library works, or names the library if the build lacks it.

.ci/variants runs this on builds without each of them.
"""
import lzma
import struct
import subprocess
import zipfile

import pytest

from builder import ISAS, Program, Scenario
from builder.simple import LOOP, begin, laps
from command import TIMEOUT, TRACEDEC
from compiled import Linked, build, symbols, tool, visit
from libraries import NAMES, is_missed, lacking

LACKING = lacking(TRACEDEC.parent)


def expect(libraries, wanted, capture, *arguments):
    """The output holds `wanted`, unless one of the libraries is missing."""
    result = subprocess.run([TRACEDEC, "-i", capture.perf_data, "--symfs", capture.symfs,
                             *arguments], capture_output=True, text=True, timeout=TIMEOUT)
    missed = {library for library in NAMES if is_missed(library, result.stderr)}
    assert missed <= set(libraries.split()) & set(LACKING)
    if set(libraries.split()) & set(LACKING):
        assert missed and result.returncode in (0, 1, 2), result.stderr
        assert wanted not in result.stdout
    else:
        assert result.returncode == 0 and wanted in result.stdout, result.stderr


def loop(record, protocol, **settings):
    if ISAS[protocol] == "a32":
        scenario = Scenario()
        scenario.spawn(Program("a32", "main: bl leaf; end: b main; leaf: add; bx_lr")).to("end")
    else:
        scenario, thread = begin(protocol, LOOP, kernel=False)
        laps(thread, 2)
    return record(scenario, protocol, **settings)


@pytest.mark.parametrize("protocol, arguments, libraries", [
    ("etm4", [], ""), ("ete", [], ""), ("etm4", ["--engine=reference"], "opencsd"),
    ("etm3", [], ""), ("ptm", ["--engine=reference"], "opencsd"),
    ("pt", [], ""), ("bts", [], ""), ("pt", ["--engine=reference"], "libipt")], ids=str)
def test_decoding(record, protocol, arguments, libraries):
    expect(libraries, "leaf+0x0", loop(record, protocol), *arguments)


@pytest.mark.parametrize("protocol, libraries", [("etm4", ""), ("pt", ""), ("ptm", "")])
def test_listing_packets(record, protocol, libraries):
    expect(libraries, "PSBEND" if protocol == "pt" else "ATOM", loop(record, protocol), "--packets")


@pytest.mark.parametrize("protocol, libraries", [("etm4", "capstone"), ("pt", "zydis")])
def test_disassembly(record, protocol, libraries):
    expect(libraries, "\tnop", loop(record, protocol), "--insn-trace")


def test_a_compressed_record(record):
    capture = loop(record, "etm4", pipe=True)
    finished_round = struct.pack("<IHH", 68, 0, 8)
    frame = b"\x28\xb5\x2f\xfd\x20\x08\x41\0\0" + finished_round  # RFC 8878: one raw block
    with open(capture.perf_data, "ab") as file:
        file.write(struct.pack("<IHH", 81, 0, 8 + len(frame)) + frame)
    expect("zstd", "leaf+0x0", capture)


def test_a_file_packed_with_xz(record):
    capture = loop(record, "etm4")
    file = capture.symfs / "usr/bin/app"
    file.write_bytes(lzma.compress(file.read_bytes()))
    expect("lzma", "leaf+0x0", capture)


def visit_function(record, folder, name):
    """An ETMv4 capture, which needs no optional library, in a local function of a real file."""
    file = build(folder, "a.s", f".type {name}, %function; {name}: ret; .size {name}, 4\n",
                 "aarch64-linux-gnu-gcc", "-shared", "-nostdlib")
    linked = Linked(file, "a64")
    capture = visit(record, linked, [symbols(file)[name]])
    return capture, capture.image(linked)


def test_minidebuginfo(record, tmp_path):
    capture, file = visit_function(record, tmp_path, "hidden")
    debug = tmp_path / "debug"
    tool("aarch64-linux-gnu-objcopy", "--only-keep-debug", file, debug)
    tool("xz", debug)
    tool("aarch64-linux-gnu-objcopy", "--strip-all", f"--add-section=.gnu_debugdata={debug}.xz",
         file)
    expect("lzma", "hidden+0x0", capture)


def test_demangling(record, tmp_path):
    capture, _ = visit_function(record, tmp_path, "_ZN5shape4areaEd")
    expect("libiberty", "shape::area+0x0", capture)
    expect("", "_ZN5shape4areaEd+0x0", capture, "--no-demangle")


def test_a_file_in_an_archive(record):
    scenario, thread = begin("etm4", LOOP, kernel=False, path="/base.apk!/app")
    capture = record(laps(thread, 2).scenario, "etm4")
    with zipfile.ZipFile(capture.symfs / "base.apk", "w") as archive:
        archive.write(capture.symfs / "base.apk!/app", "app")
    (capture.symfs / "base.apk!/app").unlink()
    expect("minizip", "leaf+0x0", capture)
