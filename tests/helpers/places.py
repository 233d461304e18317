"""Libraries that are mapped from somewhere other than a plain file, such as an APK."""
import struct
import zipfile

from builder import ISAS, Program
from builder.elf import elf_file
from builder.simple import begin

LIBRARY = "paint: nop; call shade; ret; shade: nop; ret"
APK = "/data/app/base.apk"
MEMBER = "lib/arm64/libpaint.so"


class Mapped(Program):
    """A program that the capture maps from `offset` of its path."""

    def __init__(self, program, path, offset=None):
        self.__dict__.update(program.__dict__, path=path)
        self.offset = program.mapping[2] if offset is None else offset

    @property
    def mapping(self):
        return *super().mapping[:2], self.offset


def calling(record, protocol, *mapped):
    """Calls the last of the mapped programs, which are loaded in turn."""
    scenario, thread = begin(protocol, "main: nop; icall; jmp main", kernel=False)
    for program in mapped:
        thread.load(program)
    thread.take("paint").take().take().take().take()
    return record(scenario, protocol)


def library(protocol):
    return Program(ISAS[protocol], LIBRARY, 0x7f0000201000, "/usr/lib/libpaint.so", pie=True)


def write_apk(path, program):
    """Returns the offset of the library, which is aligned as by zipalign."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("classes.dex", bytes(9000), zipfile.ZIP_DEFLATED)
        archive.writestr("lib/arm64/libother.so", b"\x7fELF" + bytes(5000))
        info = zipfile.ZipInfo(MEMBER)
        padding = -(archive.fp.tell() + 30 + len(MEMBER) + 4) % 4096
        info.extra = struct.pack("<HH", 0xd935, padding) + bytes(padding)
        archive.writestr(info, elf_file(program))
    return path.read_bytes().index(elf_file(program))
