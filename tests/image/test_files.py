"""The files that a capture names: those that change while they are read, and those never opened."""
import json
import os
import re
import resource
import shutil
import struct
import subprocess

import pytest

import builder
from builder import Program, Scenario
from builder.packing import record_ends
from builder.perfdata import _record
from builder.simple import LOOP, begin, laps
from builder.stacks import USER, Sample, Samples
from command import TIMEOUT, TRACEDEC, check, run, tracedec
from compiled import Linked, tool
from inlining import inlined
from kernels import as_directory
from made_cores import write_core

ID = bytes(range(1, 21))


def interrupted(arguments, change):
    """Makes a change while the command waits to write the early part of its output."""
    with subprocess.Popen([TRACEDEC, "-j1", *arguments], stdout=subprocess.PIPE,
                          env=os.environ | {"TRACEDEC_PIECE_BYTES": "256"}, stderr=subprocess.PIPE,
                          text=True) as process:
        start = process.stdout.readline()
        change()
        text, message = start + process.stdout.read(), process.stderr.read()
    return process.returncode, text, message


@pytest.fixture(scope="module")
def far_jump(tmp_path_factory):
    """Megabytes of output, and then code from a part of the file that was not needed before."""
    scenario, thread = begin("pt", "main: nop; test: jcc main; ijmp; nop * 300000; "
                             "far: nop; jcc far; syscall; nop * 40000", kernel=False,
                             build_id=ID)
    laps(thread, 60000).skip().take("far").take().syscall()
    capture = builder.record(scenario, "pt", tmp_path_factory.mktemp("far"), sync_period=100)
    return capture, scenario.programs[0]


@pytest.mark.parametrize("change", ["cut", "rewritten", "replaced"])
@pytest.mark.slow
def test_a_program_that_changes_during_a_decode(far_jump, change):
    capture, program = far_jump
    capture.install(program)
    file, truth = capture.image(program), tracedec(capture).stdout
    os.utime(file, (1, 1))

    def act():
        if change == "replaced":
            file.unlink()
        file.write_bytes(b"" if change == "cut" else b"\xc3" * 400000)

    status, text, message = interrupted(["-i", capture.perf_data, "--symfs", capture.symfs], act)
    if change == "replaced":  # the old file is still open
        assert (status, text) == (0, truth)
    else:
        assert status == 2 and f"{file}: the file shrank or changed" in message
        assert text.splitlines()[:60000] == truth.splitlines()[:60000]


def test_a_core_that_shrinks_during_a_decode(tmp_path):
    """The first thread's stack fills the pipe, and the second's lies below it in the file."""
    data = bytearray(write_core(tmp_path / "core", 200000, 2).read_bytes())
    for register in 29, 31:
        at = len(data) - 2 * 412 + 20 + 112 + 8 * register
        struct.pack_into("<Q", data, at, struct.unpack_from("<Q", data, at)[0] + 16 * 100000)
    (tmp_path / "core").write_bytes(data)
    arguments = "-i", tmp_path / "core", "--stacks"
    truth = run(*arguments).stdout
    status, text, message = interrupted(arguments, lambda: os.truncate(tmp_path / "core", 100))
    assert status == 2 and "core: the file shrank or changed" in message
    assert text.splitlines()[:100000] == truth.splitlines()[:100000]


def test_more_large_files_than_descriptors(record):
    libraries = [Program("x86-64", "nop * 70000; entry: ret", 0x7f0000000000 + (index << 20),
                         f"/lib/{index}.so", bytes([index] * 20)) for index in range(1, 4)]
    scenario = Scenario()
    thread = scenario.spawn(Program("x86-64", "main: icall; jmp main"), *libraries)
    for library in libraries:
        thread.take(library["entry"]).take().take()
    capture = record(scenario, "pt")
    result = subprocess.run(
        [TRACEDEC, "-i", capture.perf_data, "--symfs", capture.symfs], capture_output=True,
        text=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (6, 6)),
        timeout=TIMEOUT)
    assert (result.stdout, result.stderr) == (tracedec(capture).stdout, "")


def named(record, path):
    scenario, thread = begin("pt", LOOP, kernel=False, path=path)
    laps(thread, 2)
    capture = record(scenario, "pt")
    return capture, capture.image(scenario.programs[0])


@pytest.mark.parametrize("kind", ["fifo", "folder", "/dev/null", "/proc/self/status"])
def test_only_a_regular_file_is_code(record, kind):
    capture, file = named(record, "/usr/bin/app")
    file.unlink()
    {"fifo": os.mkfifo, "folder": os.mkdir}.get(kind, lambda path: path.symlink_to(kind))(file)
    assert "not a regular file" in run("-i", capture.perf_data, "--symfs", capture.symfs).stderr


@pytest.mark.parametrize("path", ["/../outside", "/./../outside", "/a/../../outside"])
def test_no_name_leads_out_of_symfs(record, path):
    capture, _ = named(record, path)
    (capture.symfs / "a").mkdir(exist_ok=True)
    assert "no image" in run("-i", capture.perf_data, "--symfs", capture.symfs).stderr
    (capture.directory / "outside").rename(capture.symfs / "outside")
    check(capture)


def test_elf_stands_for_the_mapped_file_of_its_build_id(record, tmp_path):
    scenario, thread = begin("pt", LOOP, kernel=False, build_id=ID, pie=True, base=0x550000001000)
    laps(thread, 2)
    capture = record(scenario, "pt")
    capture.image(scenario.programs[0]).rename(tmp_path / "renamed")
    check(capture, "--elf", tmp_path / "renamed")


def test_a_directory_has_its_records_in_every_regular_data_file(record):
    capture, _ = named(record, "/usr/bin/app")
    whole = capture.perf_data.read_bytes()
    ends = list(record_ends(whole))
    start = next(end for (_, end), (kind, _) in zip(ends, ends[1:]) if kind == 71)
    as_directory(capture)
    filler = _record(127, bytes(ends[-1][1] - start - 8))
    (capture.perf_data / "data").write_bytes(whole[:start] + filler + whole[ends[-1][1]:])
    (capture.perf_data / "data.2").write_bytes(whole[start:ends[-1][1]])
    os.mkfifo(capture.perf_data / "data.0")
    check(capture)
    (capture.perf_data / "data").unlink()
    os.mkfifo(capture.perf_data / "data")
    assert "not a regular file" in tracedec(capture, status=2).stderr


@pytest.mark.parametrize("misc, said", [(0, True), (1 << 15, False)])
def test_lost_samples_are_reported_unless_a_filter_dropped_them(tmp_path, misc, said):
    samples = Samples("x86_64").add(Sample(1, chain=(USER, 0x1000)))
    samples._add(13, struct.pack("<Q", 7), misc=misc)
    result = run("-i", samples.write(tmp_path / "perf.data"), "--stacks")
    assert ("7 samples were lost" in result.stderr) == said


def test_what_dwz_shared_is_found_and_a_fifo_in_its_place_is_not_opened(record, tmp_path):
    file, addresses = inlined(tmp_path, "gcc", "-Wl,--build-id")
    shutil.copy(file, tmp_path / "twin")
    linked, shared = Linked(file), tmp_path / "shared"
    tool("dwz", "-m", shared, "-M", "/usr/lib/shared", file, tmp_path / "twin")
    samples = Samples("x86_64")
    samples.map(str(file), *linked.mapping)
    for address in addresses:
        samples.add(Sample(1, chain=(USER, linked.bias + address)))
    symfs = tmp_path / "symfs"
    for source, path in (file, symfs / str(file)[1:]), (shared, symfs / "usr/lib/shared"):
        path.parent.mkdir(parents=True)
        shutil.copy(source, path)
    samples.write(tmp_path / "perf.data")
    arguments = "-i", tmp_path / "perf.data", "--symfs", symfs, "--stacks", "--inline"
    assert "middle" in run(*arguments).stdout

    tool("objcopy", "--update-section", f".gnu_debugaltlink={link(tmp_path)}",
         symfs / str(file)[1:])
    result = run(*arguments)
    assert result.returncode == 0 and "middle" not in result.stdout


def link(folder):
    os.mkfifo(folder / "fifo")
    (folder / "link").write_bytes(bytes(folder / "fifo") + b"\0" + ID)
    return folder / "link"


@pytest.mark.parametrize("sections", [True, False])
def test_a_large_files_call_frame_information_is_loaded(tmp_path, sections):
    """Without sections, only a segment leads to it."""
    (tmp_path / "a.c").write_text(
        "const char before[1 << 20] = {1}; void f(void (*g)(char *)) { char a[40]; g(a); }")
    tool("x86_64-linux-gnu-gcc", "-O2", "-shared", "-nostdlib", "-fno-stack-protector",
         "-Wl,--build-id", "a.c", "-o", "built", cwd=tmp_path)
    file = tmp_path / "built"
    linked = Linked(file)
    listing = tool("x86_64-linux-gnu-objdump", "-d", "--no-show-raw-insn", "-j.text", file)
    address, = re.findall(r"^ +(\w+):\tadd +\$0x38,%rsp", listing, re.M)
    data = bytearray(file.read_bytes().replace(b".symtab", b".nothin"))
    data[linked.segment[0]] = 0x90  # the prologue no longer shows the frame
    if not sections:
        struct.pack_into("<Q", data, 40, 0)
        struct.pack_into("<HH", data, 60, 0, 0)
    file.write_bytes(data)
    samples = Samples("x86_64", stack_room=64)
    samples.map(str(file), *linked.mapping)
    samples.add(Sample(1, registers={7: 0x7000, 8: linked.bias + int(address, 16)},
                       stack=struct.pack("<56xQ", 0x1234)))
    result = run("-i", samples.write(tmp_path / "perf.data"), "--stacks", "--json")
    assert json.loads(result.stdout)["user"][1:] == ["0x1234"]
