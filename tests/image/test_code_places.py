"""Code that is not in a plain file at its recorded path: packed, in an APK, copied or deleted."""
import gzip
import json
import lzma
import shutil
import struct

import pytest

from builder import Program
from builder.elf import elf_file
from builder.perfdata import _record
from builder.simple import begin
from builder.stacks import USER, Sample, Samples
from command import check, losses, run, summary, tracedec
from compiled import build, symbols, tool
from goldens import listed
from places import APK, MEMBER, Mapped, calling, library, write_apk


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
@pytest.mark.parametrize("recorder", ["perf", "simpleperf"])
def test_a_library_in_an_apk(record, tmp_path, protocol, recorder):
    paint = library(protocol)
    offset = write_apk(tmp_path / "apk", paint) + paint.mapping[2]
    mapped = Mapped(paint, APK, offset) if recorder == "perf" else \
        Mapped(paint, f"{APK}!/{MEMBER}")
    capture = calling(record, protocol, mapped)
    capture.image(mapped).unlink()
    shutil.copy(tmp_path / "apk", capture.symfs / APK[1:])
    check(capture)
    for name in "libpaint.so", "base.apk":
        assert tracedec(capture, "--folded", "--dsos", name).stdout == \
            "main;paint 3\nmain;paint;shade 2\n"


def test_version_1_of_golden_traces_names_the_apk(record, golden, tmp_path):
    paint = library("pt")
    mapped = Mapped(paint, APK, write_apk(tmp_path / "apk", paint) + paint.mapping[2])
    capture = calling(record, "pt", mapped)
    capture.image(mapped).write_bytes((tmp_path / "apk").read_bytes()[:-22])  # no archive, so flat
    old = golden(capture, "--match=calls")
    shutil.copy(tmp_path / "apk", capture.image(mapped))
    assert [listed(path)[0]["version"] for path in (old, golden(capture))] == [1, 2]
    assert "write it again" in tracedec(capture, "--compare", old).stderr


def zstd(data, folder):
    (folder / "plain").write_bytes(data)
    tool("zstd", "-q", folder / "plain")
    return (folder / "plain.zst").read_bytes()


@pytest.mark.parametrize("pack", [lambda data, _: gzip.compress(data), zstd,
                                  lambda data, _: lzma.compress(data)], ids=["gz", "zst", "xz"])
def test_a_packed_file(record, tmp_path, pack):
    paint = library("pt")
    capture = calling(record, "pt", paint)
    packed = pack(elf_file(paint), tmp_path)
    capture.image(paint).write_bytes(packed)
    check(capture)
    capture.image(paint).write_bytes(packed[:-9])
    assert "cannot be unpacked" in tracedec(capture).stderr


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
@pytest.mark.parametrize("path", ["//anon", "/anon_hugepage (deleted)",
                                  "/mnt/huge/libhugetlbfs.tmp.x (deleted)"])
def test_code_that_was_copied_to_other_pages(record, protocol, path):
    paint = library(protocol)
    copy = Mapped(paint, path, 0)
    capture = calling(record, protocol, paint, copy)
    capture.image(copy).unlink()
    check(capture)


def sampled(tmp_path, mappings, address, *options):
    """The innermost frame of one sample, and the messages."""
    file = Samples("x86_64")
    for mapping in mappings:
        file.map(*mapping)
    path = file.add(Sample(9, chain=(USER, address))).write(tmp_path / "samples")
    result = run("-i", path, "--stacks", "--json", *options)
    return json.loads(result.stdout)["callchain"][0]["sym"], result.stderr


def test_what_is_left_around_a_copy_shows_its_file(tmp_path):
    app = Program("x86-64", "first: nop * 4096; middle: nop * 4096; last: nop", pie=True)
    (tmp_path / "app").write_bytes(elf_file(app))
    start, _, offset = app.mapping
    path, copy = str(tmp_path / "app"), ("//anon", start + 4096, 4096)
    for mappings in [(path, start, 4096, offset), copy], [copy, (path, start + 8192, 4096,
                                                                 offset + 8192)]:
        assert sampled(tmp_path, mappings, app["middle"])[0] == "middle"


def test_a_jit_where_a_library_was_is_no_copy(tmp_path):
    big = Program("x86-64", "old: nop * 9000", 0x7f0000001000, pie=True)
    (tmp_path / "big").write_bytes(elf_file(big))
    mappings = [("/app", 0x400000, 4096), (str(tmp_path / "big"), *big.mapping),
                ("//anon", big.base + 4096, 4096, 0, 5)]
    assert sampled(tmp_path, mappings, big.base + 5000)[0] is None
    start, size, _ = big.mapping
    mappings[2:] = [("//anon", start + size, size, 0, 4), ("//anon", start, size, 0, 5)]
    assert sampled(tmp_path, mappings, big.base + 5000)[0] is None


@pytest.mark.parametrize("path", ["/memfd:libpaint.so (deleted)", "/memfd:x (deleted)",
                                  "/usr/lib/libpaint.so (deleted)", "/tmp/#17 (deleted)"])
def test_a_program_without_a_path(record, tmp_path, path):
    paint = library("pt")
    mapped = Mapped(paint, path)
    capture = calling(record, "pt", mapped)
    capture.image(mapped).rename(tmp_path / "libpaint.so")
    assert losses(summary(capture)) == {"no image": 1}
    assert "--elf FILE" in tracedec(capture).stderr
    check(capture, "--elf", tmp_path / "libpaint.so")
    messages = tracedec(capture, "--elf", tmp_path / "libpaint.so").stderr
    assert messages == "" if "libpaint" in path else "by the size of its code alone" in messages


def test_a_file_that_fits_two_nameless_mappings_is_for_neither(tmp_path):
    paint = library("pt")
    (tmp_path / "given").write_bytes(elf_file(paint))
    start, size, offset = paint.mapping
    mappings = [("/memfd:a (deleted)", start, size, offset),
                ("/memfd:b (deleted)", start + 65536, size, offset)]
    name, messages = sampled(tmp_path, mappings, paint.base, "--elf", tmp_path / "given")
    assert name is None and "given was not used" in messages
    assert sampled(tmp_path, mappings[:1], paint.base, "--elf", tmp_path / "given")[0] == "paint"
    shutil.copy(tmp_path / "given", tmp_path / "rival")
    assert sampled(tmp_path, mappings[:1], paint.base, "--elf", tmp_path / "given", "--elf",
                   tmp_path / "rival")[0] is None


def test_a_file_that_no_input_needs_is_reported_once(record, tmp_path):
    paint = library("pt")
    with_it = calling(record, "pt", paint)
    scenario, thread = begin("pt", "main: nop; icall; jmp main", kernel=False)
    thread.take("main").take("main")
    without = record(scenario, "pt")
    given = "--elf", shutil.copy(with_it.image(paint), tmp_path)
    assert tracedec(with_it, *given, "-i", without.perf_data).stderr.count("not used") == 0
    assert tracedec(without, *given, "-i", without.perf_data).stderr.count("not used") == 1


def test_keils_code_in_ram(tmp_path):
    """The segment has the flash's address for it, and only the section has the right one."""
    (tmp_path / "layout").write_text(
        "SECTIONS { .text 0x8000000 : { *(.text) } .fast 0x20000000 : AT(0x8000008) { *(.fast) } }")
    file = build(tmp_path, "a.s", """
        .type slow, %function; slow: nop; ret; .size slow, 8
        .section .fast, "ax"; .type fast, %function; fast: nop; ret; .size fast, 8
        """, "aarch64-linux-gnu-gcc", "-nostdlib", "-static", "-Wl,-Tlayout,-n,--build-id=none")
    data = bytearray(file.read_bytes())
    first, second = (struct.unpack_from("<Q", data, 64 + 56 * i + 8)[0] for i in (0, 1))
    struct.pack_into("<H", data, 56, 1)
    struct.pack_into("<QQ", data, 64 + 32, *[second + 8 - first] * 2)
    file.write_bytes(data)
    for name in "slow", "fast":
        assert sampled(tmp_path, [], symbols(file)[name] + 4, "--elf", file) == (name, "")


def field(number, value):
    """Of a protocol buffer."""
    def varint(rest):
        return bytes([rest]) if rest < 128 else bytes([rest & 127 | 128]) + varint(rest >> 7)
    return varint(number << 3) + varint(value) if isinstance(value, int) else \
        varint(number << 3 | 2) + varint(len(value)) + value


@pytest.mark.parametrize("feature, body", [
    (128, b"/lib/gone.so\0" + struct.pack("<IQIQI", 2, 0x5000, 1, 0x5100, 32) + b"_Z4drawv\0"
     + struct.pack("<Q", 0x3000)),
    (132, field(1, b"/lib/gone.so") + field(2, 2) + field(3, 0x5000)
     + field(4, field(1, 0x5100) + field(2, 32) + field(3, b"_Z4drawv"))
     + field(6, field(1, 0x3000)))], ids=["record", "message"])
def test_symbols_that_simpleperf_stores(tmp_path, feature, body):
    file = Samples("aarch64")
    file.map("/lib/gone.so", 0x70002000, 0x4000, 0x2000)
    file.features[feature] = struct.pack("<I", len(body)) + body
    file.add(Sample(1, chain=(USER, 0x70003110))).add(Sample(2, chain=(USER, 0x70003120)))
    assert run("-i", file.write(tmp_path / "samples"), "--folded").stdout == \
        "[gone.so] 1\ndraw 1\n"


def test_older_simpleperf_has_the_tracing_data_inside_its_record(tmp_path):
    file = Samples("aarch64")
    file.data += _record(66, struct.pack("<I", 300) + bytes(300))
    result = run("-i", file.add(Sample(1, chain=(USER, 0x1000))).write(tmp_path / "samples"),
                 "--folded")
    assert (result.stdout, result.stderr) == ("0x1000 1\n", "")
