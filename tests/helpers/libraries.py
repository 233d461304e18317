"""Which optional libraries the build under test lacks."""
import re

import pytest

# configure's name for each, and the name that a message gives it.
NAMES = {"opencsd": "OpenCSD", "libipt": "libipt", "zydis": "Zydis", "capstone": "Capstone",
         "zstd": "libzstd", "lzma": "liblzma", "minizip": "minizip", "libiberty": "libiberty"}


def lacking(build):
    file = build / "without.txt"
    return file.read_text().split() if file.exists() else []


def is_missed(library, messages):
    """Whether the command said that it was built without the library."""
    return any(NAMES[library] in line and re.search("built without|build lacks", line)
               for line in messages.splitlines())


def skip_if_missed(build, messages):
    """Skips a test whose command missed a library, but only if configure did leave that out."""
    for library in lacking(build):
        if is_missed(library, messages):
            pytest.skip(f"built without {NAMES[library]}")
