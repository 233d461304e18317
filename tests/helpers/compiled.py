"""Captures that visit addresses in files made by real compilers and linkers."""
import json
import os
import re
import shutil
import subprocess

import pytest

from builder import Program, Scenario
from command import TIMEOUT, run

PROTOCOLS = {"x86-64": "pt", "a64": "etm4", "a32": "etm4"}


def tool(*arguments, **settings):
    """What a program prints. Without it, the test is skipped."""
    if not shutil.which(arguments[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True,
                            timeout=3 * TIMEOUT, **settings)
    assert result.returncode == 0, result.stderr
    return result.stdout


def perf(home, *arguments, **settings):
    return tool("perf", *arguments, env=os.environ | {"HOME": str(home)}, **settings)


def build(folder, source, text, *command):
    """Compiles `text`, saved as `source`, into the file that it returns."""
    (folder / source).write_text(text)
    tool(*command, source, "-o", "built", cwd=folder)
    return folder / "built"


def symbols(file):
    return {name: int(address, 16)
            for address, name in re.findall(r"^(\w+) [Tt] (.*)", tool("nm", file), re.M)}


class Linked(Program):
    """The code segment of a real file. `bias` is what loading adds to its addresses."""

    def __init__(self, file, isa="x86-64", path="/usr/lib/built"):
        headers = tool("readelf", "-lnW", file)
        build_id = re.search(r"Build ID: (\w+)", headers)
        super().__init__(isa, "", path=path, build_id=build_id and bytes.fromhex(build_id[1]))
        self.file, self.bias = file, 0x70000000 if "type is DYN" in headers else 0
        self.segment = [int(number, 16) for number in re.search(
            r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ R E", headers).groups()]

    @property
    def mapping(self):
        offset, address, size = self.segment
        return self.bias + (address & -4096), (address % 4096 + size + 4095) & -4096, offset & -4096


def visit(record, linked, addresses):
    """A capture in which an interrupt comes at each of the file's `addresses`."""
    scenario = Scenario()
    thread = scenario.spawn(Program(linked.isa, "main: nop; icall", 0x20000000), linked)
    for address in addresses:
        thread.take(linked.bias + address).interrupt().move("main")
    capture = record(scenario, PROTOCOLS[linked.isa])
    shutil.copy(linked.file, capture.image(linked))
    return capture


def visited(capture, *arguments):
    """The JSON line of each of those interrupts."""
    result = run("-i", capture.perf_data, "--symfs", capture.symfs, "--json", "-F", "+srcline",
                 *arguments)
    assert result.returncode == 0, result.stderr
    return [line for line in map(json.loads, result.stdout.splitlines())
            if line["flags"].startswith("tr end")]


def names(capture, *arguments):
    return [line["sym"] for line in visited(capture, *arguments)]
