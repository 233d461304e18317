"""Past a limit, a snapshot, a text dump, a kdebug file or a golden trace is refused at once."""
import gzip
import json
import lzma
import os
import re
import resource
import struct
import subprocess

import pytest

from builder import Program, kdebug
from command import ROOT, TIMEOUT, TRACEDEC, run
from fuzz.seeds import snapshot
from goldens import ONE_STEP, numbers, packed

LIMITS = {name: eval(value.replace("LL", "")) for name, value in re.findall(
    r"#define TD_MAX_(\w+) ([^/\n]+)", (ROOT / "stream/limits.h").read_text())}


def refusal(path, *options, mebibytes=256):
    """ASan needs more address space than any cap would leave it."""
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        if b"__asan_init" not in TRACEDEC.read_bytes():
            resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)
    result = subprocess.run([TRACEDEC, "-i", path, *options], preexec_fn=cap, capture_output=True,
                            text=True, timeout=TIMEOUT)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    return result.stderr


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for name, body in snapshot("etm4", bytes(16), [Program("a64", "nop")]).items():
        (tmp_path / name).write_bytes(body.encode() if isinstance(body, str) else body)
    return tmp_path / "in"


@pytest.mark.parametrize("limit, file, head, line, message", [
    ("DEVICES", "snapshot.ini", "[device_list]\n", "d=stm.ini\n", "4096 devices"),
    ("TRACE_BUFFERS", "trace.ini", "[trace_buffers]\nbuffers=", "b0 ", "256 trace buffers"),
    ("TRACE_SOURCES", "trace.ini", "[source_buffers]\n", "etm=ETB\n", "1024 sources"),
    ("SNAPSHOT_FILES", "cpu.ini", "", "[dump]\nfile=0.code\naddress=0\n", "4096 files"),
    ("SNAPSHOT_FILES", "trace.ini", "[b0]\nfile=", "a.bin,", "4096 files"),
    ("INI_KEYS", "etm.ini", "", "a=1\n", "16384 keys"),
    ("INI_SIZE", "etm.ini", "", "\n", "16 MiB in all")])
def test_a_snapshot(folder, limit, file, head, line, message):
    if "a.bin" in line and resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2 * LIMITS[limit]:
        pytest.skip("the limit on open files comes first")
    with open(folder / file, "a") as ini:
        ini.write(head + line * (LIMITS[limit] + 1))
    assert message in refusal(folder)


@pytest.mark.parametrize("name", ["snapshot.ini", "cpu.ini", "trace.ini", "a.bin", "0.code"])
def test_a_snapshot_does_not_wait_for_a_pipe(folder, name):
    (folder / name).unlink()
    os.mkfifo(folder / name)
    assert re.search(f"{name}: .*not a regular file", run("-i", folder, "-v").stderr)


@pytest.mark.parametrize("ends", [[1 << 62], [1 << 26, 1 << 27, 1 << 28]])
def test_what_the_stars_of_a_text_dump_stand_for(tmp_path, ends):
    (tmp_path / "dump").write_text("*\n".join(f"{at:08x}: 0001 0203\n" for at in [0, *ends]))
    assert "stand for more than 128 MiB" in refusal(tmp_path / "dump", mebibytes=512)


@pytest.mark.parametrize("head, limit", [(b"00000000: 0001\n" * 5000, "TEXT_SIZE"),
                                         (packed([]), "GOLDEN_SIZE")], ids=["text", "golden"])
def test_a_file_that_would_be_held_in_memory(tmp_path, head, limit):
    (tmp_path / "file").write_bytes(head)
    os.truncate(tmp_path / "file", LIMITS[limit] + 1)
    assert "1024 MiB" in refusal(tmp_path / "file")


def test_the_steps_of_a_golden_trace(tmp_path):
    copies = LIMITS["GOLDEN_STEPS"] // 4096
    path = numbers(1 + 4096 * copies, 0) + ONE_STEP + numbers(0) + numbers(2 * 4096, 1) * copies
    (tmp_path / "file").write_bytes(packed([(b"HEAD", numbers(1, 0, 0, 0, 0)), (b"PATH", path),
                                            (b"DONE", b"")]))
    assert f"{LIMITS['GOLDEN_STEPS']} steps" in refusal(tmp_path / "file")


@pytest.mark.slow
def test_the_threads_of_a_kdebug_file(tmp_path):
    count = LIMITS["THREADS"] + 1
    head = kdebug.file([], threads=(), bits=32)[:0x120]
    (tmp_path / "file").write_bytes(head[:4] + struct.pack("<I", count) + head[8:] + b"".join(
        map(struct.Struct("<Ii20x").pack, range(count), [70] * count)))
    assert f"more than {count - 1} threads" in refusal(tmp_path / "file", "--stacks", mebibytes=512)


@pytest.mark.parametrize("extra", [0, 1])
def test_a_user_stack_that_several_samples_wait_for(tmp_path, extra):
    depth = LIMITS["SHARED_FRAMES"] + extra
    kernel = kdebug.stack([1 << 63, 0], kdebug.VALID | kdebug.WIDE | kdebug.IN_KERNEL)
    (tmp_path / "file").write_bytes(kdebug.file(
        kdebug.sample(kernel, defers=True) * 2 + kdebug.sample(kdebug.stack([16] * depth + [0]))))
    result = run("-i", tmp_path / "file", "--stacks", "--json")
    assert [len(json.loads(line)["user"]) for line in result.stdout.splitlines()] == \
        [0 if extra else depth, depth]
    assert ("did not come" in result.stderr) == extra


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_a_compressed_capture_is_known_for_one(tmp_path, pack):
    (tmp_path / "file").write_bytes(pack((ROOT / "testdata/pt-checksum/perf.data").read_bytes()))
    assert "is compressed; unpack it" in refusal(tmp_path / "file")
