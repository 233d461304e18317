"""The section 3 pages describe all of the header, and as it is."""
import re

import pytest

from command import ROOT
from compiled import tool
from header import HEADER, declarations, functions, tidy

PAGES = sorted((ROOT / "man").glob("*.3"))


def sections(page):
    """{heading: text}, as a reader sees them."""
    text = re.sub(".\b", "", tool("mandoc", "-T", "ascii", "-W", "warning", page))
    parts = re.split(r"^([A-Z][A-Z ]+)$", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2]))


@pytest.fixture(scope="module")
def pages():
    return {page.stem: sections(page) for page in PAGES}


def synopsis(page):
    return page["SYNOPSIS"].replace("#include <tracedec.h>", "")


def test_the_synopses_have_each_prototype_once(pages):
    assert sorted(found for page in pages.values() for found in declarations(synopsis(page))) == \
        sorted(found for found in declarations(HEADER.read_text()) if found.endswith(")"))


def test_a_page_names_and_describes_its_functions(pages):
    """`make install` links each name in NAME to the page."""
    for title, page in pages.items():
        names = set(functions(synopsis(page)))
        assert set(re.findall(r"\w+", page["NAME"].split(" - ")[0])) == names | {title}
        text = page["DESCRIPTION"] + page.get("ERRORS", "")
        assert {name for name in names if f"{name}()" not in text} == set()


def test_each_structure_is_shown_and_each_constant_named(pages):
    header = HEADER.read_text()
    text = "".join(text for page in pages.values() for text in page.values())
    structures = [found for found in declarations(header) if re.match(r"struct \w+\{", found)]
    assert structures and [found for found in structures if found not in tidy(text)] == []
    assert set(re.findall(r"\bTRACEDEC_\w+\b(?!\(3)", text)) == \
        set(re.findall(r"\bTRACEDEC_\w+", " ".join(declarations(header))) +
            re.findall(r"#define (\w+) \d", header))


def test_the_examples_compile(pages):
    examples = [text for page in pages.values() if "#include" in (text := page.get("EXAMPLES", ""))]
    assert examples
    for example in examples:
        tool("cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", "-I", HEADER.parent, "-x", "c",
             "-", input=example[example.index("#include"):])
