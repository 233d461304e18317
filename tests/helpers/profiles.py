"""Merges the parts of a profile."""
import re

from command import ROOT
from compiled import tool


def merge(folder, form, parts):
    """As docs/profiles.md does."""
    if form == "bolt":
        return "".join(parts)
    script = re.search(r"^awk .*?' part\.\*", (ROOT / "docs/profiles.md").read_text(), re.M | re.S)
    for number, part in enumerate(parts):
        (folder / f"part.{number}").write_text(part)
    return tool("sh", "-c", script[0].replace("format=llvm", f"format={form}"), cwd=folder)
