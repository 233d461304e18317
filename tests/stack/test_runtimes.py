"""Real programs whose code or stacks are unusual, recorded with this machine's perf."""
import platform
import re
import shutil
import subprocess

import pytest

from command import run
from compiled import build, tool
from cores import stacks
from emulated import SOURCES
from recorded import RECORD, perf  # noqa: F401

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")]

SPIN = """
    #include <stdio.h>
    #include <string.h>
    #include <time.h>
    volatile long sink;
    char text[] = "x";
    __attribute__((noinline)) void NAME(void) { for (long i = 0; i < ROUNDS; i++) sink += WORK; }
    int main(int count, char **arguments) {
        if (count > 1) { puts(arguments[1]); fflush(stdout); getchar(); }
        NAME();
        return 0;
    }
"""


def spinner(folder, name, work="i", rounds=60_000_000, *flags):
    return build(folder, "spin.c", SPIN, "gcc", "-O1", f"-DNAME={name}", f"-DWORK={work}",
                 f"-DROUNDS={rounds}", *flags)


@pytest.fixture
def recorded(perf, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("HOME", str(tmp_path))

    def record(*command, options=(), **settings):
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is not installed")
        perf(*RECORD, "--call-graph=dwarf,32768", "-c", "1000000", *options, "-o", "perf.data",
             *command, **settings)
        return tmp_path / "perf.data"
    return record


def functions(stack):
    return [frame["sym"] for frame in stack["callchain"]]


def through(found, name):
    chosen = [stack for stack in found if any(name in (sym or "") for sym in functions(stack))]
    assert len(chosen) >= 10
    return chosen


def reach_their_root(found):
    return sum(stack["end"] == "completed" for stack in found) / len(found)


def test_musl_in_a_signal_handler(recorded, tmp_path):
    tool("musl-gcc", "-static", "-O2", SOURCES / "handler.c", "-o", tmp_path / "handler")
    found = through(stacks(recorded(tmp_path / "handler")), "handler")
    assert reach_their_root(found) >= 0.99
    assert {tuple(names[names.index("handler"):][:5]) for names in map(functions, found)} == \
        {("handler", "__restore_rt", "victim", "outer", "main")}


def test_musls_stripped_library(recorded, tmp_path):
    tool("musl-gcc", "-O2", SOURCES / "handler.c", "-o", tmp_path / "handler")
    found = through(stacks(recorded(tmp_path / "handler")), "qsort")
    assert reach_their_root(found) >= 0.99
    assert all({"handler", "victim", "outer", "main"} <= set(functions(stack)) for stack in found)


@pytest.mark.parametrize("mode, linker", [("exe", "internal"), ("pie", "external")])
def test_a_stripped_go_program(recorded, tmp_path, mode, linker):
    (tmp_path / "main.go").write_text("""package main
        //go:noinline
        func leaf(n int) (sum int) { for i := 0; i < n; i++ { sum += i * i }; return }
        //go:noinline
        func middle(n int) int { var room [64]int; room[n&63] = leaf(n); return room[7] }
        func main() { for i := 0; i < 200000; i++ { middle(1000 + i&1) } }
    """)
    tool("go", "build", f"-buildmode={mode}", f"-ldflags=-s -w -linkmode={linker}", "-o", "program",
         "main.go", cwd=tmp_path)
    found = through(stacks(recorded(tmp_path / "program")), "main.leaf")
    assert reach_their_root(found) >= 0.95
    assert {tuple(functions(stack)) for stack in found if functions(stack)[0] == "main.leaf"} == \
        {("main.leaf", "main.middle", "main.main", "runtime.main", "runtime.goexit")}


def test_node(recorded, tmp_path):
    (tmp_path / "work.js").write_text("""
        function fibonacci(n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
        function outermost() { return fibonacci(35); }
        outermost();
    """)
    path = recorded("node", "--perf-prof", "work.js", options=["-k", "mono"])
    found = [stack for stack in through(stacks(path), "fibonacci")
             if "fibonacci" in (functions(stack)[0] or "")]
    assert reach_their_root(found) >= 0.95


def test_lld_retpolines(recorded, tmp_path):
    for binding in "lazy", "now":
        program = spinner(tmp_path, "work", "strlen(text)", 15_000_000, "-fno-builtin",
                          "-fuse-ld=lld", f"-Wl,-z,retpolineplt,-z,{binding}")
        found = through(stacks(recorded(program)), "work")
        paths = {tuple(names[:names.index("work") + 2]) for names in map(functions, found)
                 if "plt" in (names[0] or "") or names[0] == "_fini"}
        assert paths and paths <= {("strlen@plt", "work", "main"), (".plt", "work", "main"),
                                   (".plt", "strlen@plt", "work", "main")}
        assert reach_their_root(found) >= 0.9


def test_the_vdso_without_a_build_id(recorded, tmp_path):
    program = spinner(tmp_path, "work", "clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0})",
                      3_000_000)
    found = [stack for stack in stacks(recorded(program, options=["--buildid-mmap"]))
             if stack["callchain"][0]["dso"] == "[vdso]"]
    assert found and all("work" in functions(stack) for stack in found)


def test_a_program_in_a_memfd(recorded, tmp_path):
    program = spinner(tmp_path, "work")
    path = recorded("/usr/bin/python3", "-c", "import os; fd = os.memfd_create('anything'); "
                    f"os.write(fd, open('{program}', 'rb').read()); os.execve(fd, ['x'], {{}})")
    assert reach_their_root(through(stacks(path, "--elf", program), "work")) >= 0.9


@pytest.mark.parametrize("options", [[], ["--buildid-mmap"]], ids=str)
def test_two_memfds_with_one_name(recorded, tmp_path, options):
    programs = [spinner(tmp_path, name).rename(tmp_path / name) for name in ("first", "second")]
    (tmp_path / "run.py").write_text(
        "import os, sys; fd = os.memfd_create('x'); os.write(fd, open(sys.argv[1], 'rb').read()); "
        "os.execve(fd, ['x'], {})")
    path = recorded("sh", "-c", "python3 run.py first; python3 run.py second", options=options)
    found = stacks(path, "--elf", programs[0], "--elf", programs[1])
    owners = {(stack["pid"], functions(stack)[0]) for stack in found
              if functions(stack)[0] in ("first", "second")}
    assert [name for _, name in sorted(owners)] == (["first", "second"] if options else [])


def test_a_program_that_was_installed_again(recorded, tmp_path):
    program = spinner(tmp_path, "before", "i", 10 ** 11)
    kept = shutil.copy(program, tmp_path / "kept")
    with subprocess.Popen([program, "ready"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            program.unlink()
            spinner(tmp_path, "after")
            process.stdin.close()
            path = recorded("sleep", "0.5", options=["-p", str(process.pid)])
        finally:
            process.kill()
    assert "after" not in run("-i", path, "--folded").stdout
    assert reach_their_root(through(stacks(path, "--elf", kept), "before")) >= 0.9


@pytest.mark.parametrize("when", ["during", "after"])
def test_another_file_has_its_path(recorded, tmp_path, when):
    """At the end of a recording, perf takes the build ID of whatever has the path."""
    other = spinner(tmp_path, "other").rename(tmp_path / "other")
    program = spinner(tmp_path, "work")
    (tmp_path / "kept").mkdir()
    kept = shutil.copy(program, tmp_path / "kept")
    if when == "during":
        path = recorded("sh", "-c", "./built; mv other built")
        program.chmod(0o700)
    else:
        path = recorded(program, options=["--no-buildid"])
        other.rename(program)
    result = run("-i", path, "--folded")
    assert not re.search(r"\bother\b", result.stdout) and "only another build" in result.stderr
    assert reach_their_root(through(stacks(path, "--elf", kept), "work")) >= 0.9
