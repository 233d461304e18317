"""The corpus: made captures against their truth, real ones against perf and published counts."""
import json
import os
import re
import struct
import subprocess
import sys
import zlib
from collections import Counter

import pytest

from command import BRANCH_FIELDS, TRACEDEC, losses, run
from corpus import BIG, REAL, SIMPLEPERF, SMALL, first_difference, output, totals
from libraries import skip_if_missed


@pytest.fixture
def perf(needs_perf, tmp_path):
    def script(*arguments):
        return subprocess.run(
            ["perf", "script", "-f", "--itrace=b", *arguments], capture_output=True, text=True,
            env=os.environ | {"HOME": str(tmp_path)}, check=True).stdout.splitlines()
    return script


def fingerprint(arguments, **environment):
    """The size and checksum of an output that may be too large to keep."""
    size = checksum = 0
    with subprocess.Popen([TRACEDEC, "-q", *arguments], stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, env=os.environ | environment) as process:
        while block := process.stdout.read(1 << 20):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
        skip_if_missed(TRACEDEC.parent, process.stderr.read().decode())
    assert process.returncode == 0 and size
    return size, checksum


def truth_totals(corpus, name):
    """The tid, branches, instructions and digest of each thread."""
    return re.findall(r"^# thread (\d+) branches (\d+) instructions (\d+) sha256 (\w+)$",
                      (corpus / "made" / name / "truth.txt").read_text(), re.MULTILINE)


def test_every_made_case_is_tested(corpus):
    assert sorted(os.listdir(corpus / "made")) == sorted(SMALL + BIG + ["pt-server"])


@pytest.mark.parametrize("name", SMALL)
def test_made_case_equals_its_truth(corpus, case, name):
    result = subprocess.run(
        [sys.executable, corpus.parent / "tools" / "check-truth", corpus / "made" / name],
        input=output(*case(name), "-F", BRANCH_FIELDS), capture_output=True, text=True)
    assert result.returncode == 0 and "EQUAL" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("name", BIG)
def test_big_case_has_its_true_digest(corpus, case, name):
    """check-truth's digest, from tools that are many times as fast."""
    threads = truth_totals(corpus, name)
    assert threads
    for tid, _, _, digest in threads:
        script = f"\"$@\" | tr -s ' =>' '   ' | grep '^ {tid} ' | cut -b 2- | sha256sum"
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script, "-", TRACEDEC, *case(name), "-F",
             BRANCH_FIELDS], env=os.environ | {"LC_ALL": "C"}, capture_output=True, text=True)
        assert (result.returncode, result.stdout.split()[0]) == (0, digest), result.stderr


@pytest.mark.parametrize("name", SMALL + BIG)
def test_made_case_has_its_true_totals_and_no_mismatch(corpus, case, name):
    threads, found = truth_totals(corpus, name), totals(*case(name))
    assert found["branches"] == sum(int(thread[1]) for thread in threads)
    assert found["instructions"] == sum(int(thread[2]) for thread in threads)
    assert "image mismatch" not in losses(found)


@pytest.mark.parametrize("name", [*SMALL, *REAL, *SIMPLEPERF])
def test_engines_threads_and_cuts_give_the_same_bytes(case, name):
    arguments = [*case(name), "--ns"]
    expected = fingerprint([*arguments, "-j1"])
    assert fingerprint([*arguments, "--engine", "reference"]) == expected
    assert fingerprint([*arguments, "-j7"]) == expected
    for jobs in "-j1", "-j3":
        assert fingerprint([*arguments, jobs], TRACEDEC_PIECE_BYTES="64") == expected


@pytest.mark.parametrize("other", ["-j1", "--engine=reference"])
@pytest.mark.parametrize("name", BIG)
def test_engines_and_threads_agree_on_a_big_case(case, name, other):
    if "reference" in other and not os.environ.get("TRACEDEC_SLOW"):
        pytest.skip("takes up to half a minute; set TRACEDEC_SLOW=1")
    arguments = [*case(name), "-F", "tid,ip,addr"]
    assert fingerprint([*arguments, "-j3"]) == fingerprint([*arguments, other])


@pytest.mark.parametrize("name", REAL)
def test_real_capture_has_its_instructions_and_no_mismatch(case, name):
    found = totals(*case(name))
    assert found["instructions"] == REAL[name]
    assert "image mismatch" not in losses(found)
    assert losses(found).get("overflow", 0) == (name in ("pt-mruby", "pt-qemu"))


@pytest.mark.parametrize("name", [*SMALL, *BIG, *REAL, *SIMPLEPERF])
def test_folded_weights_add_up_to_the_instructions(case, name):
    lines = output(*case(name), "--folded").splitlines()
    assert sum(int(line.rsplit(" ", 1)[1]) for line in lines) == totals(*case(name))["instructions"]


@pytest.mark.parametrize("name, lines", [("pt-control-flow", 245), ("pt-loopy", 20)])
def test_perf_record_capture_equals_perf_in_every_field(case, perf, name, lines):
    expected = perf(*case(name), "--ns", "-F", "+flags,+addr")
    assert len(expected) == lines
    # In pt-control-flow _init is a bare label outside .text, and perf has no name for that.
    found = re.sub(r" _init\+0x[02] ", " [unknown] ", output(*case(name), "--ns"))
    assert found.splitlines() == expected


@pytest.mark.parametrize("name", ["pt-mruby", "pt-qemu", "pt-libxml2"])
def test_real_pt_gives_perfs_branches(case, perf, name):
    arguments = [*case(name), "-F", BRANCH_FIELDS]
    assert first_difference(output(*arguments).splitlines(), perf(*arguments)) is None


def test_cc1_gives_perfs_branches_and_those_that_it_loses(corpus, case, perf):
    def records(lines):
        return [(line[:-36].strip(), *line[-36:].split()[::2]) for line in lines]

    def is_br(address):
        word = next(int.from_bytes(image[offset + address - start:][:4], "little")
                    for start, offset, size in segments if 0 <= address - start < size)
        return word & 0xfffffc1f == 0xd61f0000

    arguments = [*case("etm-cc1"), "-F", "flags,ip,addr"]
    image = memoryview((corpus / "captures/etm-cc1/symfs/cc1").read_bytes())
    segments = load_segments(image)
    ours, theirs = records(output(*arguments).splitlines()), records(perf(*arguments))
    assert len(theirs) == 1_006_292
    assert ours.pop()[0] == "tr end  syscall"  # perf drops the last record

    brs = {source for source in {source for kind, source, _ in theirs if kind == "return"}
           if is_br(int(source, 16))}
    as_perf_has_them, lost = [], 0
    for kind, source, target in ours:
        if kind == "tr end  hw int" and as_perf_has_them[-1][2] == source:
            source, lost = as_perf_has_them.pop()[1], lost + 1
        as_perf_has_them.append(("return" if kind == "jmp" and source in brs else kind,
                                 source, target))
    assert first_difference(as_perf_has_them, theirs) is None
    assert lost == 2 and not any(kind == "return" and source in brs for kind, source, _ in ours)
    assert totals(*case("etm-cc1"))["exceptions"] == 34


@pytest.mark.parametrize("name", SIMPLEPERF)
def test_simpleperf_capture_has_simpleperfs_branch_counts(corpus, case, name):
    """simpleperf gives addresses in the file, and 0 as the target of an indirect branch."""
    counts = (corpus / "captures/etm-pixel5/simpleperf-counts.txt").read_text()
    expected = {(int(source, 16), int(target, 16)): int(count)
                for source, target, count in re.findall(r"^(\w+)->(\w+):(\d+)$", counts, re.M)}
    lines = [json.loads(line) for line in output(*case(name), "--json").splitlines()]
    edges = [(int(line["ip"], 16), int(line["addr"], 16)) for line in lines
             if line["flags"] != "tr strt"]
    base = (edges[0][0] & ~0xfff) - 0x1000
    assert Counter((source - base, 0 if (source - base, 0) in expected else target - base)
                   for source, target in edges) == expected


def load_segments(elf):
    """The address, file offset and size of each PT_LOAD of a 64-bit ELF file."""
    start, count = struct.unpack_from("<Q16xH", elf, 32)
    headers = (struct.unpack_from("<I4xQQ8xQ", elf, start + 56 * i) for i in range(count))
    return [(address, offset, size) for kind, offset, address, size in headers if kind == 1]


@pytest.mark.parametrize("damage, reason", [
    (lambda code: code[4:] + bytes(4), "image mismatch"),
    (lambda code: bytes(4) + code[:-4], "image mismatch"),
    (lambda code: bytes(len(code)), "image mismatch"), (None, "no image"),
], ids=["shifted down", "shifted up", "zeroed", "missing"])
def test_wrong_cc1_is_named_in_a_short_report(corpus, tmp_path, engine, damage, reason):
    folder = corpus / "captures/etm-cc1"
    if damage:
        image = bytearray((folder / "symfs/cc1").read_bytes())
        for _, offset, size in load_segments(image):
            start = max(offset, 0x200)  # past the headers
            image[start:offset + size] = damage(image[start:offset + size])
        (tmp_path / "cc1").write_bytes(image)
    result = run("-i", folder / "perf.data", "--symfs", tmp_path, "--engine", engine, "--strict",
                 "-v", "-o", os.devnull)
    report = result.stderr.splitlines()
    assert result.returncode in ((1, 3) if damage else (1,))
    assert len(report) <= 5
    assert re.search(f"{reason} (in|for) /cc1", result.stderr)


@pytest.mark.parametrize("name, words", [
    ("etm-kernel-no-image", ["no image for [kernel.kallsyms]", "build ID 314a4f09", "--vmlinux"]),
    ("etm-no-aux", ["AUX records", "not in the file", "record again"]),
    ("pt-echo-no-image", ["/lib64/ld-2.23.so", "build ID a3f83cd3", "--symfs", "--vmlinux"]),
    ("pt-echo-piped", ["/lib64/ld-2.23.so", "/usr/bin/coreutils", "--symfs", "--vmlinux"])])
def test_capture_without_its_code_gets_an_account_and_no_branch(corpus, tmp_path, name, words):
    arguments = ["-i", corpus / "captures" / name / "perf.data", "--symfs", tmp_path]
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert [word for word in words if word not in result.stderr] == []
    assert len(result.stderr.splitlines()) <= 11
    found = totals(*arguments)
    assert found["instructions"] == 0 and found["gaps"]
    assert not any(image["found"] for image in found["images"])


def test_every_container_opens_with_perfs_sample_count(corpus):
    rows = (corpus / "containers/expected.tsv").read_text().splitlines()[1:]
    assert len(rows) == len(os.listdir(corpus / "containers")) - 1
    for name, samples in map(str.split, rows):
        found = totals("-i", corpus / "containers" / name)
        # Without a count the file is too new for perf 6.1, but has samples all the same.
        assert found["samples"] > 0 if samples == "-" else found["samples"] == int(samples), name
        assert found["trace_bytes"] == 0, name
