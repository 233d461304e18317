"""Lays out a listing at the address where it runs."""
import re
from typing import NamedTuple, Optional

from .isa import FORMS, Op

PAGE = 0x1000
USER_BASES = {"a64": 0x400000, "a32": 0x10000, "t32": 0x10000, "x86-64": 0x401000,
              "x86-32": 0x8049000}
KERNEL_BASES = {"a64": 0xffff800008010000, "a32": 0xc0008000, "x86-64": 0xffffffff81000000}


class Instruction(NamedTuple):
    address: int
    isa: str
    op: Op
    code: bytes
    target: Optional[int]

    @property
    def end(self):
        return self.address + len(self.code)


class Program:
    """One executable, library or kernel, with a single code segment.

    Statements in `listing` end at a semicolon or a line's end:

        name:       a label, and a function symbol unless it starts with a dot
        call name   an instruction from isa.py; a target is a label or a 0x address
        nop * 3     a repeat
        .t32        what follows is in that instruction set, aligned to 4 bytes

    `base` is the run-time address of the first instruction and need not be page-aligned. A `pie`
    file is linked at another address.
    """

    def __init__(self, isa, listing, base=None, path="/usr/bin/app", build_id=None, pie=False,
                 execute_only=False):
        self.isa, self.path, self.build_id = isa, path, build_id
        self.pie, self.execute_only = pie, execute_only
        self.base = USER_BASES[isa] if base is None else base
        self.labels = {}
        placed = self._place(listing)
        self.instructions = {address: self.assemble(address, statement, isa)
                             for address, statement, isa in placed}
        self.code = bytearray()
        for instruction in self.instructions.values():
            self.code += bytes(instruction.address - self.base - len(self.code)) + instruction.code

    def _place(self, listing):
        address, isa, placed = self.base, self.isa, []
        for statement in re.split(r"[;\n]", listing):
            *labels, statement = (part.strip() for part in statement.split(":"))
            for label in labels:
                if label in self.labels:
                    raise ValueError(f"label {label} is defined twice")
                self.labels[label] = address
            if statement.startswith("."):
                isa, address = statement[1:], (address + 3) & -4
            elif statement:
                statement, _, count = statement.partition("*")
                for _ in range(int(count or 1)):
                    placed.append((address, statement, isa))
                    address += FORMS[isa][statement.split()[0]].size
        return placed

    def assemble(self, address, statement, isa=None):
        mnemonic, *operands = statement.split()
        form, target = FORMS[isa or self.isa][mnemonic], None
        if operands:
            target = int(operands[0], 16) if operands[0].startswith("0x") else self[operands[0]]
        return Instruction(address, isa or self.isa, form.op, form.encode(address, target), target)

    def __getitem__(self, label):
        return self.labels[label]

    @property
    def file_offset(self):
        """Of the code. Where the ELF headers leave room it shares their page, as with lld."""
        within_page = self.base % PAGE
        return within_page if within_page >= 0x200 else PAGE + within_page

    @property
    def link_address(self):
        return 0x10000 + self.file_offset if self.pie else self.base

    @property
    def mapping(self):
        """The start, length and file offset that mmap reports."""
        start = self.base & -PAGE
        return start, (self.base + len(self.code) - start + PAGE - 1) & -PAGE, \
            self.file_offset & -PAGE


def kernel(isa, listing, build_id=None):
    """A kernel. Exceptions enter at its labels syscall_entry, fault_entry and irq_entry."""
    return Program(isa, "_text: _stext: nop\n" + listing, KERNEL_BASES[isa], "[kernel.kallsyms]",
                   build_id)


def stub_kernel(isa, build_id=None):
    """A kernel whose handlers return when no conditional branch is taken."""
    return kernel(isa, """
        syscall_entry: nop; jcc .reschedule
          .leave:      call account; sysret
          .reschedule: icall; jmp .leave
        fault_entry:   nop; call handle_fault; iret
        irq_entry:     nop; jmp .key; udf
          .key:        wide_nop; iret
          .key_on:     call account; iret
        schedule:      nop; barrier
          .switched:   nop; ret
        handle_fault:  add; add; ret
        account:       add; ret
    """, build_id)
