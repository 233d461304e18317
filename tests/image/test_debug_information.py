"""DWARF as toolchains write it: split, packaged, packed with zstd, and not yet linked."""
import os
import re
import shutil
import subprocess

import pytest

from builder.stacks import KERNEL, Sample, Samples
from command import TIMEOUT, TRACEDEC, run, tracedec
from compiled import Linked, symbols, tool, visit
from cores import stacks
from dwarf import compiled, instructions, samples_in

pytestmark = pytest.mark.slow

MODULE = 0xffffffffc0001000


def symbolized(file, addresses):
    """For each address, the (function, line) of each frame, as LLVM has them."""
    text = tool("llvm-symbolizer-14", "-e", file, *map(hex, addresses))
    return [[(name, int(line)) for name, line in re.findall(r"(.*)\n.*:(\d+):\d+", block)]
            for block in text.strip().split("\n\n")]


def frames(path, *options):
    return [[(frame["sym"], frame["srcline"] or 0) for frame in stack["callchain"]]
            for stack in stacks(path, "--inline", "-F", "+srcline", *options)]


@pytest.mark.parametrize("compiler", [["x86_64-linux-gnu-gcc"],
                                      ["clang", "--target=x86_64-linux-gnu"]], ids=["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-gdwarf-5", "-gdwarf-4", "-gdwarf-5 -ffunction-sections",
                                   "-gdwarf-4 -ffunction-sections -gz"])
@pytest.mark.parametrize("where", ["built", "moved", "package"])
def test_split_dwarf(tmp_path, compiler, flags, where):
    whole = compiled(tmp_path / "whole", *compiler, *flags.split())
    addresses = instructions(whole)
    expected = symbolized(whole, addresses)
    assert max(map(len, expected)) == 3
    file = compiled(tmp_path / "split", *compiler, *flags.split(), "-gsplit-dwarf")
    if where == "package":
        tool("llvm-dwp-19", "a.dwo", "b.dwo", "-o", "lib.so.dwp", cwd=file.parent)
        for part in file.parent.glob("*.dwo"):
            part.unlink()
    elif where == "moved":
        file = file.parent.rename(tmp_path / "elsewhere") / file.name
    assert frames(samples_in(file, addresses)) == expected


def test_split_dwarf_that_is_missing_or_stale(tmp_path):
    file = compiled(tmp_path / "split", "x86_64-linux-gnu-gcc", "-g", "-gsplit-dwarf")
    path = samples_in(file, instructions(file))
    shutil.copy(file.with_name("b.dwo"), file.with_name("a.dwo"))
    file.with_name("b.dwo").unlink()
    os.mkfifo(file.with_name("b.dwo"))
    assert max(map(len, frames(path))) == 1
    assert "a.dwo was not found, or is of another build" in \
        run("-i", path, "--stacks", "--inline").stderr


def test_sections_packed_with_zstd(tmp_path):
    file = compiled(tmp_path, "x86_64-linux-gnu-gcc", "-g")
    addresses = instructions(file)
    expected = symbolized(file, addresses)
    tool("x86_64-linux-gnu-objcopy", "--compress-debug-sections=zstd", file)
    assert "ZSTD" in tool("readelf", "-t", file)
    assert frames(samples_in(file, addresses)) == expected


@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5", "-g -gz"])
def test_lines_in_a_module(tmp_path, flags):
    file = compiled(tmp_path, "x86_64-linux-gnu-gcc", *flags.split(), output="widget.ko",
                    link=("-r", "-nostdlib", *flags.split()))
    addresses = instructions(file)
    paths = []
    for base in MODULE, MODULE + 0x30000:
        samples = Samples("x86_64", pid=-1)
        samples.map(str(file), base, 4096)
        for time, address in enumerate(addresses, 1):
            samples.add(Sample(time, chain=(KERNEL, base + address)))
        paths.append(samples.write(tmp_path / f"{base:x}"))
    linked = compiled(tmp_path, "x86_64-linux-gnu-gcc", *flags.split())
    expected = symbolized(linked, [symbols(linked)["first"] + address for address in addresses])
    assert frames(paths[0], "-i", paths[1]) == 2 * expected


def bytes_read(*arguments):
    """By the command, as Linux counts for a child that was waited for."""
    script = '"$@" >/dev/null && grep rchar /proc/$$/io'
    result = subprocess.run(["sh", "-c", script, "sh", TRACEDEC, *arguments], capture_output=True,
                            text=True, timeout=TIMEOUT)
    if "rchar" not in result.stdout:
        pytest.skip("this kernel does not count what a process reads")
    return int(result.stdout.split()[1])


def test_several_inputs_read_the_dwarf_once(tmp_path):
    file = compiled(tmp_path, "x86_64-linux-gnu-gcc", "-g")
    strings, size = tmp_path / "strings", 8 << 20
    tool("x86_64-linux-gnu-objcopy", f"--dump-section=.debug_str={strings}", file)
    strings.write_bytes(strings.read_bytes() + bytes(size))
    tool("x86_64-linux-gnu-objcopy", f"--update-section=.debug_str={strings}", file)
    inputs = 5 * ["-i", samples_in(file, instructions(file))]
    assert size < bytes_read(*inputs, "--stacks", "--inline") < 2 * size


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_coverage_is_the_same_with_split_dwarf(record, tmp_path, version):
    found = []
    for flags in [], ["-gsplit-dwarf"]:
        file = compiled(tmp_path / "built", "x86_64-linux-gnu-gcc", version, *flags)
        capture = visit(record, Linked(file), [symbols(file)["other"]])
        found.append(tracedec(capture, "--coverage=lcov", "--dsos=built").stdout)
    assert found[0] == found[1] and ",inner\n" in found[0]
