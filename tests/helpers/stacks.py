"""Reads the stacks that tests/print_stacks prints."""
import subprocess
from typing import NamedTuple

import pytest

from command import TIMEOUT, TRACEDEC

TYPES = ("call", "exception", "signal", "untraced", "gap")
FOUND_CALLER, REPLACED = 1, 2


class Frame(NamedTuple):
    type: str
    site: int
    return_address: int


class Stack(NamedTuple):
    tid: int
    pc: int
    inferred: int
    changes: int
    frames: list  # the outermost first


def read_stacks(address, *arguments):
    program = TRACEDEC.parent / "tests" / "print_stacks"
    if not program.exists():
        pytest.skip("tests/print_stacks is not built; run make check")
    result = subprocess.run([program, *map(str, (address, *arguments))], capture_output=True,
                            text=True, timeout=TIMEOUT)
    assert result.returncode == 0, (result.returncode, result.stderr)
    stacks = []
    for words in map(str.split, result.stdout.splitlines()):
        frames = [[int(number, 16) for number in word.split(":")] for word in words[4:]]
        stacks.append(Stack(*(int(word, 16) for word in words[:4]),
                            [Frame(TYPES[kind], *addresses) for kind, *addresses in frames]))
    return stacks


def stacks_at(capture, address):
    """The stack after each branch to `address`; with 0, after every record."""
    kernel = ("vmlinux", capture.vmlinux) if capture.vmlinux else ()
    return read_stacks(address, "symfs", capture.symfs, *kernel, capture.perf_data)
