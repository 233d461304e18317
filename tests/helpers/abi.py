"""Compares the library's ABI with the baseline in abi/. Run as a script, it renews the baseline.

libabigail reads a stand-in for the library: the header's functions with empty bodies, linked with
the real version script and soname. So it sees no private type and no effect of the build's flags,
and the stand-in can name the types that no function does. The compiler holds the real functions to
the header, and test_layers.py the real symbols to the version script.
"""
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from command import ROOT, TRACEDEC
from header import HEADER, VERSION_SCRIPT, declarations, exported

BASELINE = ROOT / "abi/libtracedec.abi"
LIBRARY = TRACEDEC.parent / ".libs/libtracedec.so"

# Only the library makes these, so they may grow. So may any that begins with its size.
THE_LIBRARYS = {"tracedec_option", "tracedec_record", "tracedec_batch", "tracedec_frame"}


def output(*command, **settings):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **settings).stdout


def soname(library):
    return re.search(r"\(SONAME\).*\[(.*)\]", output("readelf", "-d", library))[1]


def stand_in(header):
    lines = [header, *(f"{prototype} {{}}" for prototype in exported(header).values())]
    for found in declarations(header):
        if match := re.match(r"(?:struct|union|enum) (\w+)(?=\{)", found):
            lines.append(f"void type_{match[1]}({match[0]} *p) {{}}")
        elif match := re.match(r"typedef.*?(\w+)(\)?\(|$)", found):
            lines.append(f"void type_{match[1]}({match[1]} *p) {{}}")
    return "\n".join(lines)


def describe(header, version_script, name, folder):
    """abidw's account of the interface."""
    (folder / "abi.c").write_text(stand_in(header))
    (folder / "abi.map").write_text(version_script + "TYPES { global: type_*; };\n")
    output("gcc", "-std=gnu11", "-w", "-g", "-shared", "-fPIC", "-nostdlib", "-o", "abi.so",
           "abi.c", f"-Wl,-soname,{name},--version-script=abi.map", cwd=folder)
    return output("abidw", "--no-architecture", "--no-corpus-path", "--no-comp-dir-path",
                  "--no-elf-needed", "--no-show-locs", "--no-parameter-names", "--type-id-style",
                  "hash", "abi.so", cwd=folder)


def structures(corpus):
    return {node.get("name"): node for node in corpus.iter("class-decl") if len(node)}


def cut_growth(old, new):
    """Takes the members that may be appended off a structure, so that all else is compared.

    abidiff's own rule for this would also excuse any other change to the same structure.
    """
    size, added = int(old.get("size-in-bits")), new[len(old):]
    if old.get("name") in THE_LIBRARYS:
        may_grow = True
    else:  # a member in the old padding would not show in the size
        may_grow = old.find("data-member/var-decl").get("name") == "size" and \
            all(int(member.get("layout-offset-in-bits")) >= size for member in added)
    if added and may_grow:
        del new[len(old):]
        new.set("size-in-bits", str(size))


def incompatibilities(baseline, description, folder):
    """abidiff's report of what would break a program built against the baseline, or ""."""
    corpus = ElementTree.fromstring(description)
    old = structures(ElementTree.fromstring(baseline))
    for name, new in structures(corpus).items():
        if name in old:
            cut_growth(old[name], new)
    (folder / "old.abi").write_text(baseline)
    ElementTree.ElementTree(corpus).write(folder / "new.abi")
    result = subprocess.run(["abidiff", "--no-default-suppression", "--no-added-syms", "old.abi",
                             "new.abi"], cwd=folder, capture_output=True, text=True)
    if result.returncode < 0 or result.returncode & 3:  # its bits for an error and for wrong usage
        raise RuntimeError(f"abidiff failed: {result.stderr}")
    return result.stdout if result.returncode else ""


def renew(folder):
    name = soname(LIBRARY)
    description = describe(HEADER.read_text(), VERSION_SCRIPT.read_text(), name, folder)
    baseline = BASELINE.read_text() if BASELINE.exists() else description
    if ElementTree.fromstring(baseline).get("soname") == name and \
            (report := incompatibilities(baseline, description, folder)):
        sys.exit(f"{report}This breaks programs that use {name}. Undo it, or change the soname.")
    BASELINE.write_text(description)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        renew(Path(temporary))
