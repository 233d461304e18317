"""Prints memory as debuggers and dump tools do."""
from dumps import pieces

BASE = 0x20000000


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
