"""The boundaries of docs/architecture.md: what the library exports, and who includes whom."""
import ast
import re
import subprocess

import pytest

from command import ROOT, TRACEDEC
from header import HEADER, VERSION_SCRIPT, exported, versions

MODEL = {"base", "stream", "arch", "image", "machine"}
MAY_INCLUDE = {
    "cli": set(),
    "base": set(),
    "stream": {"base"},
    "arch": {"base", "stream"},
    "image": {"base", "stream", "arch"},
    "machine": {"base", "stream", "arch", "image"},
    "sources": MODEL,
    "decoder": MODEL,
    "stack": MODEL,
    "sinks": MODEL | {"stack"},
    "pipeline": MODEL | {"sources", "decoder", "stack", "sinks"},
    "api": MODEL | {"sources", "decoder", "stack", "sinks", "pipeline"},
}


def test_the_shared_library_exports_the_headers_functions_and_no_more():
    library = TRACEDEC.parent / ".libs/libtracedec.so"
    if not library.exists():
        pytest.skip("the shared library was not built")
    table = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, text=True,
                           check=True).stdout
    listed = versions(VERSION_SCRIPT.read_text())
    assert set(listed) == set(exported(HEADER.read_text()))
    assert all(name.startswith("tracedec_") for name in listed)
    assert set(re.findall(r"^\w+ [^A] (.*)", table, re.MULTILINE)) == \
        {f"{name}@@{version}" for name, version in listed.items()}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_tracedec_h_and_the_layers_below_it(folder):
    includes = [(path.name, name) for path in (ROOT / folder).rglob("*.[ch]")
                for name in re.findall(r'#\s*include [<"](.*)[">]', path.read_text())]
    allowed = MAY_INCLUDE[folder] | {folder}
    assert includes
    assert [(file, name) for file, name in includes
            if (ROOT / name).exists() and name.split("/")[0] not in allowed or ".." in name] == []


def test_no_test_or_helper_imports_a_test():
    """What tests share belongs in tests/helpers/ or conftest.py."""
    files = list((ROOT / "tests").rglob("*.py"))
    tests = {path.stem for path in files if path.name.startswith("test_")}
    imports = [(path.name, f"{getattr(node, 'module', '')}.{alias.name}")
               for path in files for node in ast.walk(ast.parse(path.read_text()))
               if isinstance(node, (ast.Import, ast.ImportFrom)) for alias in node.names]
    assert tests and imports
    assert [(file, name) for file, name in imports if tests & set(name.split("."))] == []
