"""Each limit of docs/limits.md on perf.data, code and cores, under a cap on memory and time.

A file at the limit must work, and one past it be refused. Quadratic work would run into the cap on
time. The files that take hundreds of megabytes need TRACEDEC_SLOW.
"""
import functools
import json
import lzma
import os
import re
import resource
import shutil
import struct
import subprocess

import pytest

from builder.packing import packed, zstd_raw, zstd_run, zstd_start
from builder.perfdata import _name, _record
from builder.scale import many_threads
from builder.simple import LOOP, begin, laps
from builder.stacks import USER, Sample, Samples
from command import ROOT, TRACEDEC
from compiled import Linked, tool, visit
from inlining import inlined, split
from jitdumps import jit
from made_cores import write_core

pytestmark = pytest.mark.slow

LIMITS = {name: eval(value.replace("LL", "")) for name, value in re.findall(
    r"#define TD_(?:MAX_)?(\w+) ([^/\n]+)", (ROOT / "stream/limits.h").read_text())}
slow = pytest.mark.skipif(not os.environ.get("TRACEDEC_SLOW"), reason="set TRACEDEC_SLOW")

PIPE = b"PERFILE2" + struct.pack("<Q", 16)
END = _record(68, b"")
PSB = b"\2\x82" * 8


@functools.cache
def has_asan():
    return b"__asan_init" in TRACEDEC.read_bytes()


def capped(*arguments, mebibytes=512):
    """ASan needs more address space than any cap would leave it, so it watches the size itself."""
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (90 if has_asan() else 30,) * 2)
        if not has_asan():
            resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)
    asan = f"{os.environ.get('ASAN_OPTIONS', '')}:hard_rss_limit_mb={2 * mebibytes + 512}"
    result = subprocess.run([TRACEDEC, "-j1", *map(str, arguments)], preexec_fn=cap, timeout=600,
                            env=os.environ | {"ASAN_OPTIONS": asan}, capture_output=True, text=True)
    if "built without" in result.stderr or "build lacks" in result.stderr:
        pytest.skip(result.stderr[:200])
    return result


@pytest.fixture
def read(tmp_path):
    """Runs the command on a stream of records."""
    def function(*records, output="--summary", **cap):
        path = tmp_path / "perf.data"
        with open(path, "wb") as file:
            file.writelines([PIPE, *records, END])
        result = capped("-i", path, output, "--json", **cap)
        path.unlink()
        return result
    return function


def works(result):
    assert result.returncode == 0 and "limit" not in result.stderr, result.stderr[:1000]
    return result


def refused(result, words):
    assert result.returncode == 2 and words in result.stderr, result.stderr[:1000]


def event(sample_type=0, ids=b""):
    return _record(64, struct.pack("<II5Q16x", 1, 64, 0, 1, sample_type, 0, 1 << 18) + ids)


def starts(count):
    """ITRACE_START, for so many threads."""
    return b"".join(struct.pack("<IHHii", 12, 0, 16, 1, tid) for tid in range(count))


def mmap(start, size, pid=1, path="/a", offset=0, trailer=b""):
    return _record(1, struct.pack("<ii3Q", pid, pid, start, size, offset) + _name(path) + trailer)


def fork(child, parent):
    return _record(7, struct.pack("<4iQ", child, parent, child, parent, 0))


def info(kind, *words):
    return _record(70, struct.pack(f"<{1 + len(words)}Q", kind, *words))


def trace(data, offset=0, tid=1, cpu=-1):
    return _record(71, struct.pack("<3QIii4x", len(data), offset, 0, 0, tid, cpu)) + data


def aux(offset, size):
    return _record(11, struct.pack("<3Q", offset, size, 0))


def test_the_page_states_every_limit():
    page = (ROOT / "docs/limits.md").read_text()
    for name, value in LIMITS.items():
        value = 1 << value if name.endswith("_BITS") else value
        forms = [f"{value:,}", f"2^{value.bit_length() - 1}"] + [
            f"{value >> 10 * power} {unit}iB" for power, unit in enumerate("KMGT", 1)
            if value % 1024 ** power == 0]
        row, = re.findall(rf"^\|.*`TD_(?:MAX_)?{name}`.*", page, re.M)
        assert any(form in row for form in forms), row


# The machine

def test_threads(read):
    records = starts(LIMITS["THREADS"] + 1)
    works(read(records[:-16]))
    refused(read(records), "more threads than the limit of 1048576")


def test_a_record_of_a_cpu_past_the_limit_is_skipped(tmp_path):
    samples = Samples("x86_64")
    for cpu in LIMITS["CPUS"], LIMITS["CPUS"] - 1:
        samples.add(Sample(1, chain=(USER, 0x1000), cpu=cpu))
    result = works(capped("-i", samples.write(tmp_path / "perf.data"), "--stacks", "--json"))
    assert [json.loads(line)["cpu"] for line in result.stdout.splitlines()] == [LIMITS["CPUS"] - 1]
    assert "1 malformed record" in result.stderr


@slow
def test_mappings(read):
    records = [mmap(index << 12, 1 << 13) for index in range(LIMITS["MAPPINGS"])]
    works(read(*records[1:], mebibytes=3072))  # the process itself counts too
    refused(read(*records, mebibytes=3072), "forks and execs than the limit of 4194304")


@slow
def test_images(read):
    records = [mmap(4096, 4096, path=f"/{index}") for index in range(LIMITS["IMAGES"] + 1)]
    works(read(*records[1:], mebibytes=2048))
    refused(read(*records, mebibytes=2048), "pieces of code than the limit of 1048576")


def test_a_line_of_forks(read):
    records = [mmap(pid << 12, 4096, pid) + fork(pid + 1, pid)
               for pid in range(1, LIMITS["FORK_DEPTH"] + 2)]
    works(read(*records[:-1]))
    refused(read(*records), "forks in a line")
    works(read(*(fork(pid + 1, pid) for pid in range(1, 100000))))


def test_wide_mappings_over_many_small_ones(read):
    count = 60000
    small = [mmap(index << 12, 4096, offset=index << 12) for index in range(count)]
    works(read(*(fork(pid, 1) + mmap(0, 1 << 40, pid) for pid in range(2, count)), *small))
    early, late = struct.pack("<Q", 1), struct.pack("<Q", 2)
    works(read(event(4), *(mmap(index << 12, 4096, offset=index << 12, trailer=early)
                           for index in range(count)), mmap(0, count << 12, trailer=late) * count))


# perf.data

def test_events(read):
    works(read(event() * LIMITS["EVENTS"]))
    refused(read(event() * (LIMITS["EVENTS"] + 1)), "more events than")


def test_ids_of_events(read):
    records = [event(ids=struct.pack("<4096Q", *range(first, first + 4096)))
               for first in range(0, LIMITS["EVENT_IDS"] + 1, 4096)]
    works(read(*records[:-1]))
    refused(read(*records), "more IDs of events than")


def test_buffers(read):
    records = [trace(PSB + b"\2\x23" + bytes(6), tid=tid) for tid in range(LIMITS["BUFFERS"] + 1)]
    works(read(info(1, 8), *records[:-1], mebibytes=2048))
    refused(read(info(1, 8), *records), "more trace buffers than")


def test_many_trace_ids_and_chunks(read):
    cpus, count = 700, 60000
    units = [word for cpu in range(cpus) for word in (0x4040404040404040, cpu, 7, *[0] * 7)]
    ids = b"".join(_record(21, struct.pack("<Q", index << 8)) for index in range(count))
    works(read(info(3, 2, cpus, 0, *units), ids * 8,
               *(aux(16 * index, 16) for index in range(8 * count)), trace(bytes(128 * count))))


def test_aux_records_that_all_tell_of_the_same_trace(read):
    blocks = [trace(bytes(8), 8 * index) for index in range(200000)]
    works(read(info(1, 8), aux(0, 1 << 30) * 256, *blocks))
    refused(read(info(1, 8), aux(0, 1 << 30) * 200000, *blocks), "tell of the same trace")


def test_snapshots_that_nearly_overlap_everywhere(read):
    same = (PSB + b"\2\x23" + bytes(1006)) * (48 << 10)
    works(read(info(1, 8, *[0] * 7, 1), trace(same + b"\2\x23" * 8), trace(same + bytes(16))))


def test_a_part_of_the_header(tmp_path):
    path = Samples("x86_64").add(Sample(1, chain=(USER, 0x1000))).write(tmp_path / "perf.data")
    table = sum(struct.unpack_from("<QQ", path.read_bytes(), 40))
    os.truncate(path, 2 * LIMITS["HEADER_SECTION"])
    for excess in 0, 1:
        with open(path, "r+b") as file:
            file.seek(table + 8)
            file.write(struct.pack("<Q", LIMITS["HEADER_SECTION"] + excess))
        result = capped("-i", path, "--stacks")
        refused(result, "larger than the limit of 256 MiB") if excess else works(result)


def filled(kind, size):
    """A record, mostly of one letter, as a zstd stream of about 30 bytes."""
    return zstd_raw(struct.pack("<IHH", kind, 0, size)) + zstd_run(97, size - 9) + zstd_raw(b"\0")


def test_what_compressed_records_unpack_to(read):
    record = zstd_raw(struct.pack("<IHH", 127, 0, 65528)) + zstd_run(0, 65520)
    assert 65528 / len(record) > LIMITS["UNPACKED_BYTES_PER_BYTE"]
    fits = LIMITS["UNPACKED_BYTES"] // (65528 - len(record) * LIMITS["UNPACKED_BYTES_PER_BYTE"])
    works(read(packed(zstd_start() + record * fits, 150), mebibytes=64))
    refused(read(packed(zstd_start() + record * 100 * fits, 150), mebibytes=64),
            "more than the limit of 4096 bytes")


def test_how_many_compressed_records_there_are(read):
    def stream(count):
        if not shutil.which("zstd"):
            pytest.skip("zstd is not installed")
        return subprocess.run(["zstd"], input=starts(1) * count, capture_output=True,
                              check=True).stdout
    works(read(packed(stream(LIMITS["UNPACKED_RECORDS"])), mebibytes=64))
    refused(read(packed(stream(2 * LIMITS["UNPACKED_RECORDS"])), mebibytes=64),
            "more than the limit of 4 records")


def test_the_window_of_compressed_records(read):
    bits = LIMITS["ZSTD_WINDOW_BITS"]
    works(read(packed(zstd_start(bits) + zstd_raw(starts(1)))))
    refused(read(packed(zstd_start(bits + 1) + zstd_raw(starts(1)))), "window larger than")


def test_the_size_of_a_compressed_record(read):
    """Only simpleperf's records can say that they are so long."""
    def one(size):
        return packed(zstd_start() + zstd_raw(struct.pack("<IHH", 32768, size >> 16, size & 65535))
                      + zstd_run(0, size - 8))
    assert "impossible size" not in works(read(one(LIMITS["RECORD_SIZE"]))).stderr
    assert "impossible size" in read(one(LIMITS["RECORD_SIZE"] + 8)).stderr


@slow
def test_the_size_of_the_sideband(read):
    count = LIMITS["SIDEBAND_SIZE"] // 65528
    works(read(packed(zstd_start() + filled(3, 65528) * (count - 20)), mebibytes=1536))
    refused(read(packed(zstd_start() + filled(3, 65528) * 9 * count), mebibytes=1536),
            "more bytes about threads")


# Files of code

@pytest.fixture
def capture(record):
    scenario, thread = begin("pt", LOOP, kernel=False)
    laps(thread, 3)
    capture = record(scenario, "pt")
    capture.file = capture.image(scenario.programs[0])
    return capture


def decode(capture, *arguments, **cap):
    return capped("-i", capture.perf_data, "--symfs", capture.symfs, *arguments, **cap)


def is_left_out(result, words):
    assert "no image" in result.stderr and words in result.stderr, result.stderr


def test_sections(capture):
    """Each is the same table of many symbols."""
    data, truth = capture.file.read_bytes(), decode(capture).stdout
    start, = struct.unpack_from("<Q", data, 40)
    table = bytearray(data[start:])
    symbols = bytearray(table[-128:-64])
    offset, size = struct.unpack_from("<QQ", symbols, 24)
    struct.pack_into("<QQ", symbols, 24, start, size * 10000)
    data = bytearray(data[:start] + data[offset:offset + size] * 10000)
    struct.pack_into("<Q", data, 40, len(data))
    struct.pack_into("<H", data, 60, 0)
    for count in LIMITS["SECTIONS"], LIMITS["SECTIONS"] + 1:
        struct.pack_into("<Q", table, 32, count)
        capture.file.write_bytes(data + table + symbols * (count - len(table) // 64))
        if count == LIMITS["SECTIONS"]:
            assert works(decode(capture)).stdout == truth
    is_left_out(decode(capture), "limit of 262,144 sections")


def test_segments(capture):
    data, truth = bytearray(capture.file.read_bytes()), decode(capture).stdout
    for count in LIMITS["SEGMENTS"], LIMITS["SEGMENTS"] + 1:
        struct.pack_into("<Q", data, 32, len(data))
        struct.pack_into("<H", data, 56, count)
        capture.file.write_bytes(data + data[64:120] * count)
        if count == LIMITS["SEGMENTS"]:
            assert works(decode(capture)).stdout == truth
    is_left_out(decode(capture), "4,096 segments")


def test_a_huge_file_costs_only_what_is_read(capture):
    truth = decode(capture).stdout
    os.truncate(capture.file, 1 << 40)
    assert works(decode(capture, mebibytes=1025 << 10)).stdout == truth


def test_the_size_of_a_file(capture):
    try:
        os.truncate(capture.file, LIMITS["FILE_SIZE"] + 1)
    except OSError:
        pytest.skip("this file system has a lower limit")
    is_left_out(decode(capture), "limit of 32 TiB")


@slow
def test_what_xz_unpacks_to(capture):
    data, truth = capture.file.read_bytes(), decode(capture).stdout
    capture.file.write_bytes(lzma.compress(data.ljust(LIMITS["UNPACKED_FILE"], b"\0"), preset=0))
    assert works(decode(capture, mebibytes=1536)).stdout == truth
    capture.file.write_bytes(lzma.compress(data.ljust(LIMITS["UNPACKED_FILE"] + 1, b"\0"),
                                           preset=0))
    is_left_out(decode(capture, mebibytes=1536), "limit of 512 MiB")


@slow
def test_what_minidebuginfo_unpacks_to(record, tmp_path):
    capture, linked, debug = split(record, tmp_path)
    debug.write_bytes(lzma.compress(bytes(LIMITS["UNPACKED_FILE"] + 1), preset=0))
    tool("objcopy", f"--add-section=.gnu_debugdata={debug}", capture.image(linked))
    refused(decode(capture, mebibytes=1536), ".gnu_debugdata unpacks to more than the limit")


@pytest.mark.parametrize("form", ["zlib", "zlib-gnu"])
def test_what_dwarf_unpacks_to(record, tmp_path, form):
    file, addresses = inlined(tmp_path, "gcc", f"-gz={form}")
    linked = Linked(file)
    capture = visit(record, linked, addresses[:1])
    assert "a.c:" in works(decode(capture, "-F", "+srcline")).stdout
    offset = int(re.search(r"debug_info +\w+ +\w+ (\w+)", tool("readelf", "-SW", file))[1], 16)
    with open(capture.image(linked), "r+b") as image:
        image.seek(offset + (8 if form == "zlib" else 4))
        image.write(struct.pack("<Q" if form == "zlib" else ">Q", LIMITS["UNPACKED_DWARF"] + 1))
    works(decode(capture))
    refused(decode(capture, "-F", "+srcline"), "DWARF unpacks to more than the limit of 4 GiB")


def test_the_size_of_a_jitdump(record):
    capture, dump = jit(record, "pt")
    os.truncate(dump, LIMITS["JIT_SIZE"] + 1)
    assert "more than the limit of 4 GiB" in decode(capture, mebibytes=4608).stderr


# Cores


def test_the_depth_of_a_stack(tmp_path):
    limit = LIMITS["UNWOUND_FRAMES"]
    for depth in limit, limit + 1:
        result = capped("-i", write_core(tmp_path / "core", depth), "--stacks", "--json",
                        mebibytes=1024)
        stack = json.loads(result.stdout)
        assert (len(stack["user"]), stack["truncated"]) == (limit, depth > limit)
        assert ("at the limit of 1048576 frames" in result.stderr) == (depth > limit)


def test_threads_that_all_claim_one_deep_stack(tmp_path):
    core = write_core(tmp_path / "core", 50000, 50000)
    refused(capped("-i", core, "--folded"), "more frames than the core file could hold")
    works(capped("-i", core, "--folded", "--max-stack", 8))


def test_the_size_of_a_cores_notes(tmp_path):
    core = write_core(tmp_path / "core", 2, notes_size=LIMITS["CORE_NOTES"] + 1)
    os.truncate(core, LIMITS["CORE_NOTES"] + 4096)
    refused(capped("-i", core, "--stacks", mebibytes=1280), "longer than the limit of 1024 MiB")


def test_the_count_of_a_cores_segments(tmp_path):
    data = bytearray(write_core(tmp_path / "core", 2).read_bytes())
    struct.pack_into("<Q", data, 40, len(data))
    struct.pack_into("<H", data, 56, 0xffff)
    (tmp_path / "core").write_bytes(data + struct.pack("<44xI16x", LIMITS["MAPPINGS"] + 1))
    os.truncate(tmp_path / "core", 56 * LIMITS["MAPPINGS"] + 4096)
    refused(capped("-i", tmp_path / "core", "--stacks", mebibytes=768), "segments, more than")


def test_a_golden_trace_of_30000_threads_takes_under_300_mib(tmp_path):
    capture = many_threads("pt", tmp_path, 30_000)
    golden = tmp_path / "golden"
    works(capped("-i", capture.perf_data, "--symfs", capture.symfs, "--golden", "-o", golden,
                 mebibytes=300))
    head = works(capped("-i", golden, "--json")).stdout.partition("\n")[0]
    assert json.loads(head)["paths"] == 30_000
