"""Compiles a program with inlined functions."""
import re

from compiled import Linked, build, symbols, tool, visit

INLINED = """static inline __attribute__((always_inline)) int inner(volatile int *p) {
    return *p * 3;
}
static inline __attribute__((always_inline)) int middle(volatile int *p) {
    return inner(p) + *p;
}
static __attribute__((noinline)) int hidden(volatile int *p) {
    return middle(p) ^ *p;
}
int outer(volatile int *p) {
    return hidden(p) + 1;
}
"""


def inlined(folder, *command):
    file = build(folder, "a.c", INLINED, *command, "-O1", "-g", "-shared", "-nostdlib", "-fPIC")
    return file, [int(address, 16) for address in re.findall(
        r"^ +(\w+):\t(?!.*nop)", tool("objdump", "-d", "--no-show-raw-insn", "-j.text", file),
        re.M)]


def split(record, folder, *flags):
    """A capture in `hidden` of a stripped file, and that file's debug part."""
    file, _ = inlined(folder, "gcc", *flags)
    address, debug = symbols(file)["hidden"], folder / "built.dbg"
    tool("objcopy", "--only-keep-debug", file, debug)
    tool("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", file)
    linked = Linked(file)
    return visit(record, linked, [address]), linked, debug
