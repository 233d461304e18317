"""share/save-trace.gdb, under gdb, against a mock target."""
import shutil
import subprocess
import sys

import pytest

from builder.mtb import Core, firmware
from command import ROOT, TIMEOUT, run
from dumps import framed, of_core, walk
from mock_target import MTB_BUFFER, REGISTERS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("gdb-multiarch"),
                       reason="gdb-multiarch is not installed")]


def gdb(folder, device, trace, size, command):
    (folder / "written").write_bytes(trace)
    mock = ROOT / "tests/helpers/mock_target.py"
    target = f"{sys.executable} {mock} {device} {folder}/written {size}"
    result = subprocess.run(
        ["gdb-multiarch", "-nx", "-batch", "-x", ROOT / "share/save-trace.gdb",
         "-ex", "set architecture arm", "-ex", f"target remote | {target}",
         "-ex", command],
        capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 0, result.stderr
    return result.stdout


def save(folder, device, trace, size, elf):
    """The last line that the script prints."""
    command = f"tracedec-{device[-3:]} {REGISTERS:#x} {folder}/saved {elf}"
    output = gdb(folder, device, trace, size, command)
    return [line for line in output.splitlines() if not line.startswith("[Inferior")][-1]


@pytest.mark.parametrize("size", [512, 1024])
@pytest.mark.parametrize("device", ["etb", "etf", "stopped-etf", "mtb"])
def test_the_printed_command_decodes_what_the_buffer_held(tmp_path, record, device, size):
    if device == "mtb":
        core = Core(firmware("main: b.n .loop; .loop: bl leaf; b.n .loop; leaf: nop; bx_lr"))
        for _ in range(85):
            core.take()
        dump = of_core(tmp_path, core)
        trace = dump.data
    else:
        dump = walk(record, sync_period=100)
        trace = framed(dump.data)[:832]
    elf = dump.images[-1].removeprefix("--elf=") if device != "mtb" else dump.images[-1]
    name, *command = save(tmp_path, device, trace, size, elf).split()
    assert name == "tracedec" and command[-2:] == ["--last", "50"]
    assert run(*command).returncode == 0
    expected = dump.run(trace[-size:]).stdout
    assert run(*command[:-2], *dump.images).stdout == expected and expected.count("\n") > 30


@pytest.mark.parametrize("device", ["etb", "etf", "mtb"])
def test_an_empty_buffer_is_said_to_be(tmp_path, device):
    assert "is empty" in save(tmp_path, device, b"", 512, "firmware.elf")
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize("form", ["1024xb", "512xh", "256xw", "128xg"])
def test_what_gdb_itself_prints_is_read(tmp_path, record, form):
    dump = walk(record)
    trace = framed(dump.data)[:1024]
    text = gdb(tmp_path, "mtb", trace, 1024, f"x/{form} {MTB_BUFFER:#x}")
    assert dump.branches(text.encode()) == dump.branches(trace) != []
