"""The real consumers of --profile, on a program whose counts are known: programs/skewed.c."""
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

import builder
from command import tracedec
from compiled import PROTOCOLS, tool
from emulated import ARCHES, SOURCES, Run
from profiles import merge

pytestmark = pytest.mark.slow

CALLS = {"work": 1, "often": 1000, "seldom": 100}


class Traced:
    """clang compiles the program that lld links, and GCC the one for GNU ld."""

    def __init__(self, folder, isa, kind, linker, layout=()):
        self.folder, self.isa, self.kind, self.linker = folder, isa, kind, linker
        self.clang = ("clang", f"--target={ARCHES[isa]}-linux-gnu", "-O2", "-gdwarf-4",
                      "-fdebug-info-for-profiling", SOURCES / "skewed.c")
        source, flags = "skewed.c", ["-gdwarf-4", "-Wl,--emit-relocs", kind]
        if linker == "lld":
            self.tool(*self.clang, "-fPIE", "-c")
            self.tool("ld.lld", "--version")
            (folder / "ld").symlink_to(Path(shutil.which("ld.lld")).resolve())
            source, flags = str(folder / "skewed.o"), [*flags, f"-B{folder}", *layout]
        self.capture = Run(folder, isa, source, *flags).record(
            lambda *arguments, **settings: builder.record(*arguments, folder / "trace", **settings),
            PROTOCOLS[isa], sync_period=256)

    def tool(self, *arguments):
        return tool(*arguments, cwd=self.folder)

    def write_counts(self, form, shards):
        def profile(*more):
            return tracedec(self.capture, "--profile", form, *more).stdout
        text = profile() if shards == 1 else merge(self.folder, form, [
            profile("--dsos=program", f"--shard={k + 1}/{shards}") for k in range(shards)])
        (self.folder / "counts.txt").write_text(text)

    def check_clang(self):
        """clang adds 1 to each count, and gives -1 to a function that has none."""
        code = self.tool(*self.clang, "-fprofile-sample-use=program.prof", "-S", "-emit-llvm",
                         "-o-")
        counts = dict(re.findall(r'^(!\d+) = !{!"function_entry_count", i64 (-?\d+)', code, re.M))
        entries = {name: int(counts[node])
                   for name, node in re.findall(r"^define .*@(\w+)\(.*!prof (!\d+)", code, re.M)}
        assert {name: entries[name] - 1 for name in CALLS} == CALLS and entries["never"] <= 0


@pytest.fixture(scope="module", ids=" ".join, params=[
    (isa, kind, linker) for isa in ARCHES for kind in ("-pie", "-no-pie")
    for linker in ("ld", "lld")])
def traced(request, tmp_path_factory):
    return Traced(tmp_path_factory.mktemp("skewed"), *request.param)


@pytest.fixture(scope="module")
def for_old_autofdo(traced, tmp_path_factory):
    """Debian's AutoFDO counts from the first segment, so the offsets must be the same as that."""
    if traced.linker == "ld":
        return traced
    return Traced(tmp_path_factory.mktemp("skewed"), traced.isa, traced.kind, "lld",
                  ["-Wl,-z,separate-code"])


@pytest.fixture(params=[1, 5], ids=["whole", "shards"])
def shards(request):
    return request.param


def check_functions(rows):
    """Each row is a function's name, its total and its count of entries."""
    entries = {name: int(head) for name, total, head in rows if int(total)}
    assert entries.items() >= CALLS.items() and "never" not in entries
    return entries


def test_llvm_profgen_and_clang(traced, shards):
    if traced.isa == "a64" and not shutil.which("llvm-profgen-19"):
        pytest.skip("llvm-profgen-14 reads no AArch64, and llvm-profgen-19 is not installed")
    traced.write_counts("llvm", shards)
    traced.tool("llvm-profgen-19" if traced.isa == "a64" else "llvm-profgen-14", "--binary=program",
                "--unsymbolized-profile=counts.txt", "--format=text", "--output=program.prof")
    text = (traced.folder / "program.prof").read_text()
    assert check_functions(re.findall(r"^(\w+):(\d+):(\d+)$", text, re.M))["main"] == 1
    traced.check_clang()


def test_create_gcov(for_old_autofdo, shards):
    traced = for_old_autofdo
    traced.write_counts("autofdo", shards)
    traced.tool("create_gcov", "--binary=program", "--profiler=text", "--profile=counts.txt",
                "--gcov=program.afdo")
    check_functions(re.findall(r"^(\w+) total:(\d+) head:(\d+)",
                               traced.tool("dump_gcov", "program.afdo"), re.M))


def test_create_llvm_prof_and_clang(for_old_autofdo):
    traced = for_old_autofdo
    traced.write_counts("autofdo", 1)
    traced.tool("create_llvm_prof", "--binary=program", "--profiler=text", "--profile=counts.txt",
                "--out=program.prof")
    traced.check_clang()


def test_bolt(traced, shards):
    traced.write_counts("bolt", shards)
    traced.tool("perf2bolt-19", "program", "--aggregate-only", "--pa", "-p", "counts.txt", "-o",
                "program.fdata")
    entries = Counter()
    for line in (traced.folder / "program.fdata").read_text().splitlines():
        *_, name, offset, _, count = line.split()
        entries[name] += int(count) if offset == "0" else 0
    assert {name: entries[name] for name in [*CALLS, "main", "never"]} == \
        CALLS | {"main": 1, "never": 0}
    report = traced.tool("llvm-bolt-19", "program", "--data=program.fdata", "--print-cfg",
                         "--print-only=work", "--reorder-blocks=ext-tsp", "-o", "faster")
    assert "reordering modified layout" in report
    # The loop turns 1,000 times. A step that is missing or doubled would show in some block.
    blocks = {int(count) for count in re.findall(r"^  Exec Count : (\d+)", report, re.M)}
    assert {100, 1000} <= blocks <= {0, 1, 100, 900, 999, 1000}
    arch = ARCHES[traced.isa]
    traced.tool(f"qemu-{arch}", "-L", f"/usr/{arch}-linux-gnu", "./faster")
