"""The committed captures are the builder's, and decode to their truth."""
import dataclasses

from builder.samples import write_all
from command import ROOT, check, tracedec

TESTDATA = ROOT / "testdata"


def contents(directory):
    return {path.relative_to(directory): path.read_bytes()
            for path in directory.rglob("*") if path.is_file()}


def committed(tmp_path):
    for capture in write_all(tmp_path):
        directory = TESTDATA / capture.directory.name
        yield dataclasses.replace(capture, directory=directory,
                                  vmlinux=capture.vmlinux and directory / "vmlinux")


def test_committed_files_are_what_the_builder_writes(tmp_path):
    for capture in write_all(tmp_path):
        assert contents(TESTDATA / capture.directory.name) == contents(capture.directory), \
            "in tests/, run: python3 -m builder.samples ../testdata"


def test_each_capture_decodes_to_its_truth(tmp_path, engine):
    for capture in committed(tmp_path):
        check(capture, engine=engine)


def test_the_demo_names_the_branch_before_the_fault(tmp_path):
    lines = tracedec(next(committed(tmp_path))).stdout.splitlines()
    jump, fault = lines[3:5]
    assert " jmp " in jump and "parse_config+0x14" in jump and "load_defaults+0x0" in jump
    assert " int " in fault and "load_defaults+0x0" in fault and "vectors+0x0" in fault
