"""Steps a program through qemu-user's debugger stub, and knows its true stack at each stop."""
import re
import socket
import struct
import subprocess
import tempfile
import time
from collections import namedtuple

from command import TIMEOUT
from compiled import symbols, tool

# The stub's registers, in its order. `link` is None where calls push the return address.
Arch = namedtuple("Arch", "qemu word count pc sp fp link call")
ARCHES = {
    "aarch64": Arch("qemu-aarch64", "Q", 33, 32, 31, 29, 30, r"blr?\s"),
    "arm": Arch("qemu-arm", "I", 16, 15, 13, 11, 14, r"blx?\s"),
    "x86_64": Arch("qemu-x86_64", "Q", 17, 16, 7, 6, None, r"call"),
}
Stop = namedtuple("Stop", "registers stack truth")


class _Stub:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        deadline = time.monotonic() + TIMEOUT
        while self.socket.connect_ex(path):
            assert time.monotonic() < deadline, "qemu did not start"
            time.sleep(0.005)

    def ask(self, text):
        self.socket.sendall(f"+${text}#{sum(text.encode()) % 256:02x}".encode())
        reply = b""
        while reply[-3:-2] != b"#":
            more = self.socket.recv(65536)
            assert more, "qemu ended"
            reply += more
        return reply[reply.index(b"$") + 1:-3].decode()

    def read(self, start, end):
        return b"".join(bytes.fromhex(self.ask(f"m{at:x},{min(end - at, 2048):x}"))
                        for at in range(start, end, 2048))


def _returns(name, program):
    """For each call instruction, the address after it."""
    prefix = "arm-linux-gnueabihf" if name == "arm" else f"{name}-linux-gnu"
    lines = re.findall(r"^ *(\w+):\t(.*)", tool(f"{prefix}-objdump", "-d", "--no-show-raw-insn",
                                                program), re.M)
    return {int(at, 16): int(after, 16) for (at, text), (after, _) in zip(lines, lines[1:])
            if re.match(ARCHES[name].call, text)}


def stops(name, program):
    """Each instruction before finish(). The truth comes from the calls and returns that ran."""
    arch, returns, finish = ARCHES[name], _returns(name, program), symbols(program)["finish"] & ~1
    tool(arch.qemu, "--version")
    layout = struct.Struct(f"<{arch.count}{arch.word}")
    found, callers, top = [], [], None
    with tempfile.TemporaryDirectory() as folder:
        qemu = subprocess.Popen([arch.qemu, "-g", f"{folder}/stub", program])
        try:
            stub = _Stub(f"{folder}/stub")
            while True:
                registers = layout.unpack_from(bytes.fromhex(stub.ask("g")[:2 * layout.size]))
                pc, sp = registers[arch.pc], registers[arch.sp]
                top = top or sp + 16
                if pc == finish:
                    stub.socket.close()
                    return found
                if callers and pc == callers[0][0] and sp == callers[0][1]:
                    callers.pop(0)
                found.append(Stop(registers, stub.read(sp, top), [pc] + [c[0] for c in callers]))
                if pc in returns:
                    callers.insert(0, (returns[pc], sp))
                stub.ask("s")
        finally:
            qemu.kill()
            qemu.wait()
