"""A halted Arm target with one trace buffer, which gdb talks to on standard input and output.

    mock_target.py etb|etf|stopped-etf|mtb TRACE SIZE

The buffer has SIZE bytes, and has had all of the file TRACE written to it.
"""
import sys
from pathlib import Path

REGISTERS = 0xe0042000
# As on parts whose SRAM does not begin at a multiple of its size.
SRAM, SRAM_SIZE, MTB_BUFFER = 0x1ffff000, 0x4000, 0x20001000


class Buffer:
    def __init__(self, trace, size):
        self.ram = bytearray(b"\xa5" * size)
        for offset, byte in enumerate(trace):
            self.ram[offset % size] = byte
        self.pointer, self.wrapped = len(trace) % size, len(trace) >= size

    def word(self, offset):
        return int.from_bytes(self.ram[offset:offset + 4], "little")


class Etb(Buffer):
    """Its registers ignore writes until unlocked, and its RAM reads as zeros while it captures."""
    UNIT = 4

    def __init__(self, trace, size, capturing=True):
        super().__init__(trace, size)
        self.locked, self.unread = True, trace[-size:]
        self.registers = {0x04: size // 4, 0x0c: self.wrapped, 0x14: 5, 0x20: capturing,
                          0x18: self.pointer // self.UNIT, 0x304: 1}

    def read(self, address):
        if address - REGISTERS != 0x10:
            return self.registers.get(address - REGISTERS, 0)
        if self.registers[0x20]:
            return self.drain()
        self.registers[0x14] += 4 // self.UNIT
        return self.word(self.registers[0x14] * self.UNIT - 4)

    def drain(self):
        return 0

    def write(self, address, value):
        offset = address - REGISTERS
        if offset == 0xfb0:
            self.locked = value != 0xc5acce55
        elif not self.locked:
            self.registers[offset] = value
            if offset == 0x304 and value & 0x1040 == 0x1040:
                self.registers[0x300] = 2
                self.registers[0x0c] |= 4


class Etf(Etb):
    UNIT = 1

    def drain(self):
        if not self.registers[0x0c] & 4 or not self.unread:
            return 0xffffffff
        word, self.unread = self.unread[:4], self.unread[4:]
        return int.from_bytes(word, "little")


class Mtb(Buffer):
    def __init__(self, trace, size):
        super().__init__(trace, size)
        self.registers = {0: (MTB_BUFFER + self.pointer) % SRAM_SIZE | self.wrapped << 2,
                          4: 1 << 31 | size.bit_length() - 5, 12: SRAM}

    def read(self, address):
        if 0 <= address - MTB_BUFFER < len(self.ram):
            return self.word(address - MTB_BUFFER)
        return self.registers.get(address - REGISTERS, 0)

    def write(self, address, value):
        self.registers[address - REGISTERS] = value % SRAM_SIZE if address == REGISTERS else value


def answer(device, request):
    if request[0] in "mM":
        place, _, data = request[1:].partition(":")
        address, size = (int(number, 16) for number in place.split(","))
        if data:
            device.write(address, int.from_bytes(bytes.fromhex(data), "little"))
            return "OK"
        words = b"".join(int(device.read(at)).to_bytes(4, "little")
                         for at in range(address & -4, address + size, 4))
        return words[address % 4:][:size].hex()
    return {"?": "S05", "g": "00" * 168, "D": "OK", "qAttached": "1"}.get(request, "")


def serve(device):
    request = ""
    while character := sys.stdin.read(1):
        request = "" if character == "$" else request + character
        if request[-3:-2] == "#":
            reply = answer(device, request[:-3])
            print(f"+${reply}#{sum(reply.encode()) % 256:02x}", end="", flush=True)


if __name__ == "__main__":
    sys.stdin.reconfigure(encoding="latin-1")
    devices = {"etb": Etb, "etf": Etf, "mtb": Mtb,
               "stopped-etf": lambda trace, size: Etf(trace, size, capturing=False)}
    serve(devices[sys.argv[1]](Path(sys.argv[2]).read_bytes(), int(sys.argv[3])))
