"""Memory as debuggers and dump tools print it."""
import shutil
import subprocess

import pytest

from dumps import framed, pieces, walk

BASE = 0x20000000


@pytest.fixture
def dump(record):
    """Zeros in the middle make the tools that fold repeated lines do so."""
    dump = walk(record)
    data = framed(dump.data)
    dump.data = bytes(80) + data + bytes(80)
    return dump


def listing(data, line, width, row=16, prefix="", separator=" "):
    return "".join(line.format(
        address=BASE + row * i, offset=row * i,
        words=separator.join(prefix + word[::-1].hex() for word in pieces(part, width)),
        halves=f"{part[:8].hex(' ')}  {part[8:].hex(' ')}",
        text="".join(chr(byte) if 32 <= byte < 127 else "." for byte in part)) + "\n"
        for i, part in enumerate(pieces(data, row)))


def gdb(data, width):
    return listing(data, "{address:#x} <ring<int, 4>::buffer+{offset}>:\t{words}", width,
                   8 if width == 1 else 16, "0x", "\t")


PRINTERS = {
    **{f"gdb {width}": lambda data, width=width: "(gdb) x/64x &buffer\n" + gdb(data, width).replace(
        "\n", "\n--Type <RET> for more, q to quit, c to continue without paging--", 2)
       for width in (1, 2, 4, 8)},
    "gdb in colour": lambda data: listing(data, "\033[34m{address:#x}\033[m:     {words}", 4, 16,
                                          "0x", "      "),
    "from a web page": lambda data: listing(data, "{address:08x}: {words}", 4).replace(" ", "\xa0"),
    "openocd mdw": lambda data: "> mdw 0x20000000 1024\n" + listing(
        data, "{address:#010x}: {words} ", 4, 32),
    "openocd mdb": lambda data: listing(data, "{address:#010x}: {words} ", 1, 32),
    "j-link mem": lambda data: "J-Link>mem 20000000, 400\n" + listing(
        data, "{address:08X} = {halves}  {text}", 1),
    "j-link mem32": lambda data: listing(data, "{address:08X} = {words} ", 4).upper(),
    **{f"u-boot {width}": lambda data, width=width: "=> md 20000000 100\n" + listing(
        data, "{address:08x}: {words}    {text}", width) + "=> " for width in (1, 2, 4, 8)},
}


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
