"""Memory as debuggers and dump tools print it."""
import shutil
import subprocess

import pytest

from dumps import framed, walk
from text_dumps import PRINTERS, gdb


@pytest.fixture
def dump(record):
    """Zeros in the middle make the tools that fold repeated lines do so."""
    dump = walk(record)
    data = framed(dump.data)
    dump.data = bytes(80) + data + bytes(80)
    return dump


@pytest.mark.parametrize("printer", PRINTERS)
def test_a_debuggers_listing_is_read(dump, printer):
    text = PRINTERS[printer](dump.data)
    for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
        assert dump.branches(data) == dump.truth


@pytest.mark.parametrize("command", ["xxd", "xxd -a", "xxd -g1", "xxd -g4 -u", "xxd -e", "xxd -c32",
                                     "xxd -o 0x20000000", "hexdump", "hexdump -C", "hexdump -x"])
@pytest.mark.parametrize("extra", [0, 3, 8])
def test_a_dump_tools_listing_is_read(dump, command, extra):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    data = dump.data + b"ab cd ef"[:extra]
    text = subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout
    assert dump.branches(text) == dump.truth
    assert dump.run(text).stderr == dump.run(data).stderr


@pytest.mark.parametrize("change, message", [
    (lambda lines: lines[:6] + lines[7:], "dump:7: address 0x20000070 leaves a hole"),
    (lambda lines: lines[:6] + lines[5:], "dump:7: address 0x20000050 overlaps"),
    (lambda lines: lines[:-1] + [lines[-1][:-3]], "is not a word of 8 hex digits"),
    (lambda lines: lines[:6] + ["*"], "dump:7: no address follows the *"),
])
def test_a_broken_listing_is_refused_with_its_line(dump, change, message):
    text = "\n".join(change(gdb(dump.data, 4).splitlines()))
    assert message in dump.run(text.encode(), status=2).stderr
