"""Golden traces of a compiled program with its loader and its C library, run under qemu."""
import itertools

import pytest

from command import tracedec
from compiled import PROTOCOLS
from emulated import ARCHES, SOURCES, Run
from goldens import brief, compare, listed

pytestmark = pytest.mark.slow

LINES = [line.strip() for line in (SOURCES / "rebuilt.c").read_text().splitlines()]
OWN_CODE = "--within", "work", "--dsos", "program"


def line_of(text):
    return LINES.index(text) + 1


@pytest.fixture(params=ARCHES)
def built(request, record, tmp_path):
    numbers = itertools.count()

    def capture(*flags):
        folder = tmp_path / f"build{next(numbers)}"
        folder.mkdir()
        program = Run(folder, request.param, "rebuilt.c", "-O0", "-g",
                      f"-ffile-prefix-map={folder}=.", *flags)
        return program.record(record, PROTOCOLS[request.param])
    return capture


def test_a_filter_hides_the_environment_but_not_a_changed_branch(built, golden, monkeypatch):
    first = built()
    whole, narrow = golden(first), golden(first, *OWN_CODE)
    monkeypatch.setenv("ONE_MORE", "1")
    second = built()
    assert compare(second, whole, status=1)["capture"][0]["from"]["dso"].startswith("ld-linux")
    assert compare(second, narrow, status=0)["rebuilt"] is None
    monkeypatch.setenv("ODD", "1")
    verdict = compare(built(), narrow, status=1)
    skip = verdict[verdict["taken_in"]][0]
    assert (skip["kind"], skip["from"]["srcline"]) == ("jcc", line_of("if (is_odd)"))
    assert brief(verdict["capture"][:1]) == ["call measure strlen@plt"]
    assert brief(listed(narrow)[1][:verdict["common"]]).count("call work measure") == 3
    assert [(frame["sym"], frame["srcfile"], frame["srcline"])
            for frame in verdict["capture_stack"][1:3]] == [
        ("work", "rebuilt.c", line_of("measure(word, i == odd);")),
        ("main", "rebuilt.c", line_of('work(words[count - 1], getenv("ODD") ? 2 : -1);'))]


def test_a_rebuild_passes_until_it_makes_another_call(built, golden):
    first, moved, extra = built(), built("-DMOVED", "-Wl,-z,now"), built("-DEXTRA")
    assert compare(moved, golden(first, *OWN_CODE), status=1)["rebuilt"] == "program"
    assert "no names" not in tracedec(first, "--golden", "--match=calls", *OWN_CODE, "-o",
                                      first.directory / "calls").stderr
    calls, coverage = first.directory / "calls", golden(first, "--match=coverage", *OWN_CODE)
    assert brief(listed(calls)[1]) == \
        ["call work measure", "call measure strlen@plt", "call measure add"] * 4
    compare(moved, calls, status=0)
    compare(moved, coverage, status=0)
    verdict = compare(extra, calls, status=1)
    assert verdict["common"] == 3 and brief(verdict["golden"][:1]) == ["call work measure"]
    assert verdict["capture"][0]["from"]["srcline"] == line_of("add(0);")
    verdict = compare(extra, coverage, status=1)
    assert [step["from"]["srcline"] for step in verdict["capture"]] == [line_of("add(0);")]
