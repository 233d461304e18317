"""A Cortex-M that runs a listing, with its Micro Trace Buffer (Arm DDI 0486) and its true path."""
import struct

from .isa import DIRECT, Op
from .program import Program

EXC_RETURN = 0xfffffff8
# The labels that the vector table names, by exception number. The rest go to `unexpected`.
HANDLERS = {1: "main", 3: "hard_fault", 11: "svcall", 14: "pendsv", 15: "systick"}
_KINDS = {Op.JMP: "jmp", Op.JCC: "jcc", Op.CALL: "call", Op.ICALL: "call", Op.RET: "return"}


def firmware(listing, base=0x8000000):
    """A T32 program behind a vector table."""
    program = Program("t32", f"vectors: nop * 32\n{listing}\nunexpected: b.n unexpected", base)
    vectors = [program.labels.get(HANDLERS.get(number), program["unexpected"]) | 1
               for number in range(1, 16)]
    program.code[:64] = struct.pack("<16I", 0x20002000, *vectors)
    return program


class Core:
    """Starts at `main`, whose first instruction must be a branch: an MTB proves nothing sooner."""

    def __init__(self, program):
        self.program, self.buffer = program, bytearray()
        self.branches, self.instructions = [], 0
        self.returns, self.exceptions = [], []
        self.pc = None
        self.start("main")

    def _address(self, place):
        return self.program[place] if isinstance(place, str) else place

    def _write(self, source, target, exception=False):
        self.buffer += struct.pack("<II", source | exception, target | self.starting)
        self.starting = False

    def _go(self, kind, source, target):
        self.branches.append((kind, source, target))
        self.pc = target

    def start(self, place):
        """Tracing starts, or starts again, at a branch."""
        if self.pc is not None:
            self.stop()
        self.starting = True
        self._go("tr strt", 0, self._address(place))
        return self

    def stop(self):
        self._go("tr end", self.pc, 0)
        return self

    def to(self, place):
        """Runs straight on, taking no branch."""
        while self.pc != self._address(place):
            self._complete()
        return self

    def _complete(self):
        instruction = self.program.instructions[self.pc]
        self.pc, self.instructions = instruction.end, self.instructions + 1
        return instruction

    def _next_branch(self):
        while (instruction := self._complete()).op in (Op.PLAIN, Op.BARRIER):
            pass
        return instruction

    def take(self, target=None):
        """Takes the next branch or svc. An indirect call needs its target."""
        instruction = self._next_branch()
        if instruction.op is Op.SYSCALL:
            return self._enter("syscall", instruction.address, "svcall")
        if instruction.op in DIRECT:
            target = instruction.target
        target = self.returns.pop() if instruction.op is Op.RET else self._address(target)
        if _KINDS[instruction.op] == "call":
            self.returns.append(instruction.end)
        self._write(instruction.address, target)
        self._go(_KINDS[instruction.op], instruction.address, target)
        return self

    def _enter(self, kind, source, handler):
        self.exceptions.append((kind, self.pc))
        self._write(self.pc, self.program[handler], exception=True)
        self._go(kind, source, self.program[handler])
        return self

    def interrupt(self, handler):
        return self._enter("hw int", self.pc, handler)

    def fault(self):
        return self._enter("int", self.pc, "hard_fault")

    def leave(self, chain=None):
        """The next branch returns from the exception, or tail-chains into the handler `chain`."""
        source = self._next_branch().address
        kind, address = self.exceptions.pop()
        kind = "sysret" if kind == "syscall" else "iret"
        self._write(source, EXC_RETURN)
        self._write(EXC_RETURN, self.program[chain] if chain else address, exception=True)
        self._go(kind, source, EXC_RETURN if chain else address)
        if chain:
            self.exceptions.append(("hw int", address))
            self._go("hw int", EXC_RETURN, self.program[chain])
        return self
