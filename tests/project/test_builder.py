"""The builder agrees with decoders that share nothing with it: perf, and OpenCSD's lister."""
import re
import shutil
import subprocess

import pytest

from builder import ISAS, Program, Scenario, pt, scale
from builder.isa import FORMS, Op
from builder.pmus import coresight_registers
from builder.simple import LOOP, laps
from builder.systems import busy_machine
from builder.walks import random_scenario
from command import TIMED_FIELDS, TIMEOUT, perf_script, readable


def perf_branches(capture):
    return [line.branch for line in perf_script(capture)]


@pytest.mark.parametrize("isa", ["x86-64", "x86-32"])
@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("settings", [
    {}, dict(sync_period=48, return_compression=False), dict(long_tnt=True, deferred_tips=True),
    dict(per_cpu=True, mtc=True, cyc=True), dict(pipe=True),
    dict(event_trace=True),
    dict(per_cpu=True, mtc=False, sync_period=100, ring_bytes=1024,
         snapshots=(0.2, 0.4, 0.6, 0.8, 1)),
    dict(sync_period=48, any_order=True),
], ids=str)
def test_perf_gives_the_truth_of_pt(record, needs_perf, isa, kernel, settings):
    """Not with `record_bytes`: perf joins a packet that spans records only on 32-bit hosts."""
    capture = record(random_scenario(1, isa, kernel, steps=800, overflows=0.004), "pt", **settings)
    assert readable(perf_branches(capture)) == readable(capture.branches)


def test_perf_gives_the_truth_of_transactions_and_silent_packets(record, needs_perf):
    app = Program("x86-64", """
        main: xbegin .out; jcc .a; .a: ptwrite; xend; ptwrite; xbegin .out; jcc .b; .b: xabort
        .out: nop; jcc .c; .c: int3""")
    scenario = Scenario()
    thread = scenario.spawn(app).take().raw(pt.POWER_EVENTS + pt.MAINTENANCE + pt.VMCS + pt.PAD)
    thread.take().step().take().raw(pt.PEBS_BLOCK).syscall()
    capture = record(scenario, "pt")
    assert readable(perf_branches(capture)) == readable(capture.branches)


@pytest.mark.parametrize("kernel", [False, True])
def test_perf_gives_the_threads_and_times_of_pt_on_a_busy_machine(record, needs_perf, kernel):
    capture = record(busy_machine("x86-64", kernel), "pt", per_cpu=True, cpu_wide=kernel)
    lines = sorted(perf_script(capture, TIMED_FIELDS), key=lambda line: line.cpu)
    truth = sorted(capture.records, key=lambda true: true.cpu)
    assert readable(line.branch for line in lines) == readable(true.branch for true in truth)
    for line, true in zip(lines, truth):
        assert (line.pid, line.cpu) == (true.pid, true.cpu)
        assert true.time - pt.MTC_NANOSECONDS <= line.time <= true.until


def test_perf_gives_the_truth_of_bts_but_for_its_last_record(record, needs_perf):
    capture = record(random_scenario(1, "x86-64", True, unambiguous=True), "bts")
    assert readable(perf_branches(capture)) == readable(capture.branches[:-1])


@pytest.mark.parametrize("protocol, isa, settings", [
    ("etm4", "a64", {}), ("etm4", "a64", dict(sync_period=48)), ("etm4", "t32", {}),
    ("etm4", "a64", dict(metadata_version=0)), ("etm4", "a64", dict(return_stack=True)),
    ("etm4", "a64", dict(per_cpu=True, context="vmid")), ("ete", "a64", {}),
    ("etm3", "a32", {}), ("etm3", "t32", {}), ("ptm", "a32", {}), ("ptm", "t32", {}),
], ids=str)
def test_perf_gives_the_truth_of_coresight_without_faults(record, needs_perf, protocol, isa,
                                                          settings):
    """perf calls `br` a return, has no name for ETE's exceptions and loses the last record.

    It knows `retaa` only under ETE.
    """
    scenario = random_scenario(2, isa, protocol != "etm4" or isa == "a64", steps=600, exceptions=0,
                               without=["retaa"] * (protocol == "etm4"))
    capture = record(scenario, protocol, **settings)
    jumps = {address for address, instruction in scenario.programs[0].instructions.items()
             if instruction.op is Op.IJMP}
    expected = [(tid, "return" if source in jumps else
                 "" if (protocol, kind) == ("ete", "syscall") else kind, source, target)
                for tid, kind, source, target in capture.branches]
    lost = 1 if scenario.kernel else 2  # with the branch before the closing interrupt
    assert readable(perf_branches(capture)) == readable(expected[:-lost])


def test_perf_separates_four_trace_ids_in_one_buffer(record, needs_perf):
    scenario, app = Scenario(), Program("a64", LOOP)
    for thread in [scenario.spawn(app, pid=100 + cpu, cpu=cpu) for cpu in range(4)] * 2:
        laps(thread, 20 + thread.cpu).wait()
    capture = record(scenario, "etm4", per_cpu=True, sinks=dict.fromkeys(range(4), 1))
    got = perf_branches(capture)
    for thread in scenario.threads:
        mine, truth = ([branch for branch in branches if branch[0] == thread.task.tid]
                       for branches in (got, capture.branches))
        assert readable(mine) == readable(truth[:len(mine)])
        assert len(mine) >= len(truth) - 4  # perf loses the closing record, and the last frame


_SOURCE_TYPES = {"etm4": "ETM4", "ete": "ETE", "etm3": "ETM3.5", "ptm": "PTM1.1"}


def list_with_opencsd(capture, programs):
    """Describes the capture's only stream as a snapshot directory, and decodes that."""
    protocol, directory = capture.options.protocol, capture.directory
    names = "ETMCR ETMTRACEIDR ETMCCER ETMIDR" if protocol in ("etm3", "ptm") else \
        "TRCCONFIGR TRCTRACEIDR TRCIDR0 TRCIDR1 TRCIDR2 TRCIDR8 TRCAUTHSTATUS TRCDEVARCH"
    registers = dict.fromkeys(("TRCIDR9", "TRCIDR10", "TRCIDR11", "TRCIDR12", "TRCIDR13"), 0)
    registers.update(zip(names.split(), coresight_registers(capture.options, 0)[1]))
    core = "ARM-AA64" if ISAS[protocol] == "a64" else "Cortex-A15"
    files = {
        "snapshot.ini": "[snapshot]\nversion=1.0\n[device_list]\na=core.ini\nb=unit.ini\n"
                        "[trace]\nmetadata=trace.ini\n",
        "core.ini": f"[device]\nname=core\nclass=core\ntype={core}\n" + "".join(
            f"[dump{i}]\nfile=code{i}\naddress={program.base:#x}\n"
            for i, program in enumerate(programs)),
        "unit.ini": f"[device]\nname=unit\nclass=trace_source\ntype={_SOURCE_TYPES[protocol]}\n"
                    "[regs]\n" + "".join(f"{name}={value:#x}\n"
                                         for name, value in registers.items()),
        "trace.ini": "[trace_buffers]\nbuffers=b\n[b]\nname=ring\nfile=trace\nformat=source_data\n"
                     "[source_buffers]\nunit=ring\n[core_trace_sources]\ncore=unit\n",
    }
    for name, text in files.items():
        (directory / name).write_text(text)
    for i, program in enumerate(programs):
        (directory / f"code{i}").write_bytes(program.code + bytes(2))  # it reads whole words
    (directory / "trace").write_bytes(b"".join(capture.streams.values()))
    return subprocess.run(["trc_pkt_lister", "-ss_dir", ".", "-decode_only", "-logstdout"],
                          cwd=directory, capture_output=True, text=True, timeout=TIMEOUT,
                          check=True).stdout


@pytest.mark.skipif(not shutil.which("trc_pkt_lister"), reason="libopencsd-bin is not installed")
@pytest.mark.parametrize("protocol, isa, kernel, settings", [
    ("etm4", "a64", False, {}), ("etm4", "a64", True, {}), ("ete", "a64", True, {}),
    ("etm4", "a64", True, dict(return_stack=True)), ("etm4", "t32", False, {}),
    ("ptm", "t32", True, {}), ("ptm", "a32", True, {}),
    ("etm3", "t32", True, dict(cancels=False)),  # OpenCSD counts some cancelled instructions
], ids=str)
def test_opencsd_counts_the_true_instructions_and_exceptions(record, protocol, isa, kernel,
                                                             settings):
    scenario = random_scenario(3, isa, kernel, overflows=0.003)
    capture = record(scenario, protocol, sync_period=100, **settings)
    listing = list_with_opencsd(capture, scenario.programs + [scenario.kernel] * kernel)
    assert sum(map(int, re.findall(r"num_i\((\d+)\)", listing))) == capture.instructions
    entries = [true for true in capture.records if true.kind.endswith(("int", "syscall"))]
    assert listing.count("ELEM_EXCEPTION(") == len(entries)
    if protocol != "etm3":  # for which OpenCSD gives no return address
        program = scenario.programs[0].instructions
        assert [int(text, 16) for text in re.findall(r"pref ret addr:(\w+)", listing)] == \
            [program[true.source].end if true.kind.endswith("syscall") else true.source
             for true in entries]


@pytest.mark.parametrize("isa, objdump, flags", [
    ("a64", "aarch64-linux-gnu-objdump", "-maarch64"),
    ("a32", "arm-linux-gnueabihf-objdump", "-marm"),
    ("t32", "arm-linux-gnueabihf-objdump", "-marm -Mforce-thumb"),
    ("x86-64", "x86_64-linux-gnu-objdump", "-mi386:x86-64"),
    ("x86-32", "x86_64-linux-gnu-objdump", "-mi386"),
])
def test_objdump_finds_each_instruction_and_its_target(tmp_path, isa, objdump, flags):
    if not shutil.which(objdump):
        pytest.skip(f"{objdump} is not installed")
    direct = (Op.JMP, Op.JCC, Op.CALL, Op.XBEGIN)
    program = Program(isa, "start: " + "; ".join(
        name + " start" * (form.op in direct) for name, form in FORMS[isa].items()), base=0x1000)
    (tmp_path / "code").write_bytes(program.code)
    listing = subprocess.run([objdump, "-Dz", "-bbinary", "--adjust-vma=0x1000", *flags.split(),
                              "--no-show-raw-insn", tmp_path / "code"],
                             capture_output=True, text=True, check=True).stdout
    found = {int(address, 16): text
             for address, text in re.findall(r"^ +(\w+):\t(.*)", listing, re.MULTILINE)}
    assert list(found) == list(program.instructions)
    for address, instruction in program.instructions.items():
        assert ("0x1000 " in found[address] + " ") == (instruction.op in direct), found[address]


@pytest.mark.parametrize("build", [scale.many_threads, scale.many_mappings])
def test_perf_gives_the_truth_of_wide_captures(tmp_path, needs_perf, build):
    capture = build("pt", tmp_path, 20)
    assert readable(perf_branches(capture)) == readable(capture.branches)


def test_perf_gives_each_repetition_of_a_long_capture(tmp_path, needs_perf):
    capture = scale.long_trace("pt", tmp_path, repeat=3, steps=300)
    assert readable(perf_branches(capture)) == readable(capture.branches * 3)
