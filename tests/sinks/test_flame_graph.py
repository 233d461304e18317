"""--flamegraph: the picture, and what a browser makes of it."""
from xml.etree import ElementTree

import pytest

import browser
from builder.simple import begin
from calls import gapped, nested, recursion, tool
from command import tracedec

SVG = "{http://www.w3.org/2000/svg}"


def draw(capture, *arguments):
    """The heading, and the name, classes, x, width and y of each frame."""
    root = ElementTree.fromstring(tracedec(capture, "--flamegraph", *arguments).stdout)
    assert len(root.findall(f".//{SVG}script")) == 1
    return root.find("*[@id='heading']").text, [
        (group.get("data-name"), group.get("class").split(),
         *(float(group.find(SVG + "rect").get(key)) for key in ("x", "width", "y")))
        for group in root.find("*[@id='frames']")]


def test_frames_are_as_wide_as_their_weights_and_stand_on_their_callers(record):
    heading, frames = draw(record(nested("pt"), "pt"))
    _, _, left, whole, bottom = frames[0]
    assert heading == "17 instructions, 0 gaps"
    assert [(name, round((x - left) / whole * 17), round(width / whole * 17), (bottom - y) / 16)
            for name, _, x, width, y in frames] == [
        ("all", 0, 17, 0), ("main", 0, 17, 1), ("leaf", 0, 2, 2), ("tail", 2, 5, 2),
        ("work", 7, 6, 2), ("leaf", 7, 2, 3)]


def test_kernel_inferred_and_gap_frames_are_told_apart(record):
    scenario, thread = begin("pt", "main: nop; nop; jmp main")
    _, frames = draw(record(thread.step().fault().resume().take().scenario, "pt"))
    assert {name: classes[0][0] for name, classes, *_ in frames[1:]} == \
        {"main": "u", "fault_entry": "k", "handle_fault": "k"}
    heading, frames = draw(record(gapped("pt"), "pt"))
    assert heading.endswith(", 1 gap")
    assert [name for name, classes, *_ in frames if "inferred" in classes] == ["main?", "outer?"]
    assert [width > 0 for _, classes, _, width, _ in frames if "mark" in classes] == [True, True]


@pytest.mark.parametrize("name", ['"><script>&amp;', "]]></svg>", "é" * 300, "a;b"])
def test_any_name_is_well_formed(record, name):
    assert name in [frame[0] for frame in draw(record(nested("pt", tail=name), "pt"))[1]]


def test_what_xml_forbids_is_replaced(record):
    _, frames = draw(record(nested("pt", tail="\uffff\x01"), "pt"))
    assert "\ufffd\\x01" in [frame[0] for frame in frames]


@pytest.mark.slow
def test_the_deepest_stack_is_drawn(record):
    _, frames = draw(record(recursion(16_000), "pt"))
    assert [frame[0] for frame in frames] == ["all", "main", *["down"] * 16_000, "leaf"]


@pytest.mark.slow
def test_chromium_zooms_searches_and_shows_a_script_as_text(record, tmp_path):
    chromium, name = tool("chromium"), "<script>window.ran=1</script>"
    tracedec(record(nested("pt", tail=name), "pt"), "--flamegraph", "-o", tmp_path / "graph.svg")
    work, script = "[data-name=work] rect", "[data-name^='<script>']"
    with browser.open_file(chromium, tmp_path / "graph.svg", tmp_path / "profile") as page:
        whole = page.box("[data-name=all] rect")["width"]
        assert page.box(work)["width"] == pytest.approx(whole * 6 / 17, abs=1)
        page.click(work)
        assert page.box(work)["width"] == pytest.approx(whole, abs=1)
        assert page.box(script)["width"] == 0
        page.click("#reset")
        assert page.box(work)["width"] == pytest.approx(whole * 6 / 17, abs=1)

        page.click("#search")
        page.send("Input.insertText", text="^(work|leaf)")
        assert page.evaluate("Array.from(document.querySelectorAll('.found'), "
                             "node => node.dataset.name)") == ["leaf", "work", "leaf"]
        assert page.evaluate("document.getElementById('matched').textContent") == \
            f"Matched: {8 / 17:.1%}"

        page.click(script)
        assert page.evaluate(f'document.querySelector("{script} text").textContent') == name
        assert page.evaluate("[typeof ran, document.querySelectorAll('script').length]") == \
            ["undefined", 1]
