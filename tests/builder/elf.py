"""Writes a Program as an ELF file with a symbol table."""
import struct

from .program import PAGE

# The machine number, and whether the file is 64-bit.
_MACHINES = {"a64": (183, True), "a32": (40, False), "t32": (40, False), "x86-64": (62, True),
             "x86-32": (3, False)}
_NOTE_OFFSET = 0x100
_PROGBITS, _SYMTAB, _STRTAB, _NOTE = 1, 2, 3, 7


class _Strings(bytearray):
    def add(self, name):
        offset = len(self)
        self.extend(name.encode() + b"\0")
        return offset


def _symbols(program, wide, names):
    functions = sorted((address, name) for name, address in program.labels.items()
                       if not name.startswith("."))
    ends = [address for address, _ in functions[1:]] + [program.base + len(program.code)]
    table = bytearray(24 if wide else 16)
    for (address, name), end in zip(functions, ends):
        thumb = address in program.instructions and program.instructions[address].isa == "t32"
        value, size = address - program.base + program.link_address | thumb, end - address
        if wide:
            table += struct.pack("<IBBHQQ", names.add(name), 0x12, 0, 1, value, size)
        else:
            table += struct.pack("<IIIBBH", names.add(name), value, size, 0x12, 0, 1)
    return table


def _segment(wide, kind, flags, offset, address, size, alignment):
    if wide:
        return struct.pack("<II6Q", kind, flags, offset, address, address, size, size, alignment)
    return struct.pack("<8I", kind, offset, address, address, size, size, flags, alignment)


def elf_file(program):
    machine, wide = _MACHINES[program.isa]
    word = "Q" if wide else "I"
    section_format = struct.Struct(f"<II4{word}II2{word}")
    names = _Strings(b"\0")
    image = bytearray(program.file_offset) + program.code
    image += bytes(-len(image) % 8)
    segments = [_segment(wide, 1, 1 if program.execute_only else 5, program.file_offset,
                         program.link_address, len(program.code), PAGE)]
    sections = [bytes(section_format.size)]

    def add_section(name, kind, offset, size, flags=0, address=0, link=0, info=0, entry_size=0):
        sections.append(section_format.pack(name, kind, flags, address, offset, size, link, info,
                                            1 if kind in (_PROGBITS, _STRTAB) else 4, entry_size))

    add_section(names.add(".text"), _PROGBITS, program.file_offset, len(program.code), flags=6,
                address=program.link_address)
    if program.build_id:
        note = struct.pack("<III4s", 4, len(program.build_id), 3, b"GNU") + program.build_id
        image[_NOTE_OFFSET:_NOTE_OFFSET + len(note)] = note
        segments.append(_segment(wide, 4, 4, _NOTE_OFFSET, 0, len(note), 4))
        add_section(names.add(".note.gnu.build-id"), _NOTE, _NOTE_OFFSET, len(note))
    symbols = _symbols(program, wide, names)
    add_section(names.add(".symtab"), _SYMTAB, len(image), len(symbols), link=len(sections) + 1,
                info=1, entry_size=24 if wide else 16)
    image += symbols
    add_section(names.add(".strtab"), _STRTAB, len(image), len(names))
    image += names
    image += bytes(-len(image) % 8)

    header_size = 64 if wide else 52
    headers = struct.pack(
        f"<4sBBB9xHHI3{word}I6H", b"\x7fELF", 2 if wide else 1, 1, 1, 3 if program.pie else 2,
        machine, 1, program.link_address, header_size, len(image),
        0x05000000 if machine == 40 else 0, header_size, len(segments[0]), len(segments),
        section_format.size, len(sections), len(sections) - 1) + b"".join(segments)
    image[:len(headers)] = headers
    return bytes(image + b"".join(sections))
