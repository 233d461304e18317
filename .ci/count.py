"""Prints how many tests passed and how many failed in the last `make check` of a build folder."""
import sys
from pathlib import Path
from xml.etree import ElementTree


def count(build: Path) -> tuple[int, int]:
    passed = failed = 0
    for log in build.glob("tests/unit/*.log"):
        text = log.read_text(errors="replace")
        finished = text.count("[       OK ]")
        passed += finished
        failed += text.count("[ RUN      ]") - finished
    if (build / "pytest.xml").exists():
        for case in ElementTree.parse(build / "pytest.xml").iter("testcase"):
            results = {child.tag for child in case}
            if results & {"failure", "error"}:
                failed += 1
            elif "skipped" not in results:
                passed += 1
    return passed, failed


if __name__ == "__main__":
    print(*count(Path(sys.argv[1])))
