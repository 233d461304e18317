"""Where code is looked for: perf's cache and archive, the vDSO, debuginfod."""
import ctypes
import os
import re
import shutil
import socket
import struct
import subprocess
import time

import pytest

from builder import Program
from builder.simple import LOOP, begin, laps
from command import TIMEOUT, check, summary, tracedec
from compiled import Linked, build, perf, symbols, tool, visit, visited

ID = bytes(range(0x21, 0x35))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    return tmp_path / "home"


def moved_out(record, path, build_id=ID):
    """A capture whose program is not under symfs, and that program's bytes."""
    scenario, thread = begin("etm4", LOOP, kernel=False, path=str(path), build_id=build_id)
    laps(thread, 2)
    capture = record(scenario, "etm4")
    file = capture.image(scenario.programs[0])
    data = file.read_bytes()
    file.unlink()
    return capture, data


def test_each_place_is_reported_in_order(record, tmp_path, home):
    capture, _ = moved_out(record, tmp_path / "app")
    report = tracedec(capture, status=1).stderr
    assert f"tried {capture.symfs}{tmp_path}/app: not found; {tmp_path}/app: not found; " \
        f"{home}/.debug/.build-id/21/{ID.hex()[2:]}: not found; " in report
    assert "--buildid-dir" in report


def test_with_symfs_the_plain_path_needs_a_build_id(record, tmp_path):
    capture, data = moved_out(record, tmp_path / "app")
    (tmp_path / "app").write_bytes(data)
    check(capture)
    tracedec(moved_out(record, tmp_path / "app", None)[0], status=1)


@pytest.mark.parametrize("build_id", [ID, ID[:16]], ids=len)
def test_perfs_cache_and_archive(record, tmp_path, home, build_id):
    capture, data = moved_out(record, tmp_path / "app", build_id)
    (tmp_path / "app").write_bytes(data)
    perf(home, "buildid-cache", "--add", tmp_path / "app")
    perf(home, "archive", "perf.data", cwd=capture.directory)
    (tmp_path / "app").unlink()  # the cache has a hard link to it
    (tmp_path / "app").write_bytes(data.replace(build_id, build_id[::-1]))
    check(capture)
    shutil.rmtree(home / ".debug")
    tracedec(capture, status=1)
    for folder, arguments in (tmp_path / "u", ["--buildid-dir", tmp_path / "u"]), \
                             (capture.symfs, []):
        folder.mkdir(exist_ok=True)
        tool("tar", "xf", capture.directory / "perf.data.tar.bz2", "-C", folder)
        check(capture, *arguments)


def test_the_old_cache_with_a_padded_id(record, home):
    capture, data = moved_out(record, "/usr/bin/app", ID[:16])
    entry = home / ".debug/.build-id/21" / (ID[1:16].hex() + "00000000")
    entry.parent.mkdir(parents=True)
    entry.write_bytes(data)
    check(capture)


def test_padding_is_not_printed(record):
    capture, _ = moved_out(record, "/usr/bin/app", ID[:16] + bytes(4))
    assert summary(capture)["images"][0]["build_id"] == ID[:16].hex()


def with_library(record, path, base, **settings):
    library = Program("x86-64", "entry: nop; ret", base, path, pie=True, **settings)
    library.__class__ = type("FromStart", (Program,), {"mapping": (base & -4096, 4096, 0)})
    scenario, thread = begin("pt", "main: icall; syscall", False, [library])
    return record(thread.take("entry").syscall().scenario, "pt"), library


def test_the_vdso_comes_from_the_cache(record, home):
    capture, vdso = with_library(record, "[vdso]", 0x7ffff7fc1400, build_id=ID)
    entry = home / ".debug/[vdso]" / ID.hex()
    entry.mkdir(parents=True)
    capture.image(vdso).rename(home / "vdso")
    assert re.search(r"this machine's vDSO: has .*perf archive", tracedec(capture).stderr)
    (home / "vdso").rename(entry / "vdso")
    check(capture)


def test_the_running_vdso_is_used_if_its_build_id_matches(record, tmp_path):
    libc = ctypes.CDLL(None)
    libc.getauxval.restype = ctypes.c_ulong
    start = libc.getauxval(33)
    header = ctypes.string_at(start, 64) if start else bytes(64)
    if header[18] != 62:
        pytest.skip("there is no x86-64 vDSO")
    size = struct.unpack_from("<Q", header, 40)[0] + 64 * struct.unpack_from("<H", header, 60)[0]
    (tmp_path / "vdso").write_bytes(ctypes.string_at(start, size))
    vdso = Linked(tmp_path / "vdso", path="[vdso]")
    vdso.bias = 0x7ffff7fc0000
    address = re.search(r"(\w+) T __vdso_time\b", tool("nm", "-D", vdso.file))[1]
    capture = visit(record, vdso, [int(address, 16)])
    capture.image(vdso).unlink()
    assert [(line["sym"], line["dso"]) for line in visited(capture)] == [("__vdso_time", "[vdso]")]


def test_vsyscall_lies_among_the_kernels_addresses(record):
    capture, _ = with_library(record, "[vsyscall]", 0xffffffffff600400)
    check(capture)
    assert "entry+0x0 ([vsyscall])" in tracedec(capture).stdout


# Debian 12's debuginfod has no option for the address that it listens on.
ONLY_LOOPBACK = """
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int fd, const struct sockaddr *address, socklen_t size)
{
    if (address->sa_family == AF_INET)
        inet_pton(AF_INET, "127.0.0.1", &((struct sockaddr_in *)address)->sin_addr);
    if (address->sa_family == AF_INET6)
        inet_pton(AF_INET6, "::ffff:127.0.0.1", &((struct sockaddr_in6 *)address)->sin6_addr);
    return syscall(SYS_bind, fd, address, size);
}
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Starts debuginfod on a folder. What it returns gives the requests that were logged."""
    if not shutil.which("debuginfod"):
        pytest.skip("debuginfod is not installed")
    log, processes = tmp_path / "server.log", []

    def start(folder, files):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        shim = build(tmp_path, "loopback.c", ONLY_LOOPBACK, "gcc", "-shared", "-fPIC")
        with open(log, "w") as output:
            processes.append(subprocess.Popen(
                ["debuginfod", "-vvv", "-p", str(port), "-d", ":memory:", "-c", "1", "-F", folder],
                stdout=output, stderr=output, env=os.environ | {"LD_PRELOAD": str(shim)}))
        deadline = time.monotonic() + TIMEOUT
        while log.read_text().count("recorded buildid=") < files:
            assert processes[0].poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        listening = [words[1] for name in ("tcp", "tcp6") if os.path.exists(f"/proc/net/{name}")
                     for words in map(str.split, open(f"/proc/net/{name}"))
                     if words[3] == "0A" and words[1].endswith(f":{port:04X}")]
        assert listening and not any(set(address[:-5]) == {"0"} for address in listening)
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "downloads"))
        for name in list(os.environ):
            if name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        return lambda: re.findall(r"GET /buildid/\w+/(\w+)", log.read_text())

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_debuginfod_is_asked_only_with_the_option(record, tmp_path, server):
    if not tool("gcc", "-dumpmachine").startswith("x86_64"):
        pytest.skip("gcc does not build for x86-64")
    file = build(tmp_path, "a.c", "static int own(void) { return 1; }\nvoid *p = own;\n", "gcc",
                 "-g", "-shared", "-nostdlib", "-Wl,--build-id")
    linked, served = Linked(file), tmp_path / "served"
    capture = visit(record, linked, [symbols(file)["own"]])
    capture.image(linked).unlink()
    served.mkdir()
    tool("objcopy", "--only-keep-debug", file, served / "a.debug")
    tool("objcopy", "--strip-all", file, served / "a.so")
    assert visited(capture, "--debuginfod")[0]["sym"] is None  # no server is named yet

    requests = server(served, 2)
    assert visited(capture)[0]["sym"] is None
    assert requests() == [] and not (tmp_path / "downloads").exists()
    line, = visited(capture, "--debuginfod")
    assert (line["sym"], line["srcline"]) == ("own", 1)
    assert set(requests()) == {"executable", "debuginfo"}
    assert "debuginfod: not found" in tracedec(moved_out(record, "/usr/bin/app")[0], "--debuginfod",
                                               status=1).stderr
