"""Compiles a library with DWARF, and samples its instructions."""
import re

from builder.stacks import USER, Sample, Samples
from compiled import Linked, tool

SOURCES = {
    "common.h": """
        extern volatile int sink;
        static inline int inner(int x) { if (x > sink) sink = x; return sink * 3; }
        static inline int outer(int x) { for (int i = 0; i < x; i++) sink += inner(i); return x; }
    """,
    "a.c": """#include "common.h"
        volatile int sink; int other(int);
        int first(int x) { return outer(x) + other(inner(x)); }
    """,
    "b.c": """#include "common.h"
        int before(int x) { return inner(x + 1) - 1; }
        int other(int x) { return outer(x + 2) + outer(sink); }
    """,
}


def compiled(folder, *command, output="lib.so", link=("-shared", "-nostdlib")):
    folder.mkdir(exist_ok=True)
    for name, text in SOURCES.items():
        (folder / name).write_text(text)
    tool(*command, "-O2", "-fPIC", "-c", "a.c", "b.c", cwd=folder)
    tool("x86_64-linux-gnu-gcc", *link, "a.o", "b.o", "-o", output, cwd=folder)
    return folder / output


def instructions(file):
    listing = tool("x86_64-linux-gnu-objdump", "-d", "-j", ".text", "--no-show-raw-insn", file)
    return [int(address, 16) for address, text in re.findall(r"^ +(\w+):\t(.*)", listing, re.M)
            if not re.search("nop|xchg|int3", text)]


def samples_in(file, addresses):
    linked, samples = Linked(file), Samples("x86_64")
    samples.map(str(file), *linked.mapping)
    for time, address in enumerate(addresses, 1):
        samples.add(Sample(time, chain=(USER, linked.bias + address)))
    return samples.write(file.with_name("samples"))
