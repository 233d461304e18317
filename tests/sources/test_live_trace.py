"""Recording a command with trace hardware, which is that of the mock kernel."""
import errno
import json
import random
import shutil

import pytest

from builder import ISAS, Program, Scenario, pmus, stub_kernel
from builder.elf import elf_file
from builder.simple import LOOP, laps
from builder.systems import busy_machine, lap, settle, worker
from builder.walks import random_program, wander
from command import BRANCH_FIELDS, losses, parse, readable
from mock_kernel import (DISABLE, PAGE, PAUSE, PMUS, TRACE, TRUNCATED, Machine, Opened, Step,
                         paced, steps, user_scenario)


def recorded(machine, script, capture, *options):
    """The branches, the gaps by reason, and the messages."""
    vmlinux = ["-k", capture.vmlinux] if capture.vmlinux else []
    arguments = (*options, "--symfs", capture.symfs, *vmlinux, "--", "true")
    script = list(script)
    lines = machine.run("mock_tracedec", script, "-F", BRANCH_FIELDS, *arguments)
    totals = machine.run("mock_tracedec", script, "--summary", "--json", *arguments)
    return [line.branch for line in parse(lines.stdout)], losses(json.loads(totals.stdout)), \
        lines.stderr


def with_kernel(machine, scenario, protocol):
    """The options that trace the scenario's kernel, if it has one."""
    if not scenario.kernel:
        return []
    machine.boot(scenario.kernel)
    terms = "contextid1,contextid2" if protocol == "etm3" else ""  # ETMCR, as the builder has it
    return ["--record", f"{PMUS[protocol]}/{terms}/uk"]


def without_threads(branches):
    return readable((0, *branch[1:]) for branch in branches)


def patching_machine(isa):
    """Two processes run through a kernel, which one of them patches."""
    scenario = Scenario(stub_kernel(isa))
    first, second = (lap(scenario.spawn(worker(isa, name, cpu + 1), pid=100 + cpu, cpu=cpu))
                     for cpu, name in enumerate(("shell", "editor")))
    first.patch(".key", "jmp .key_on")
    for thread in first, second:
        settle(lap(thread.wait()))
    return scenario


@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("protocol, version", [("pt", 1), ("etm4", 1), ("etm4", 2), ("ete", 2)])
def test_processes_on_several_cpus(record, tmp_path, protocol, version, kernel):
    scenario = patching_machine(ISAS[protocol]) if kernel else busy_machine(ISAS[protocol], False)
    capture = record(scenario, protocol, pipe=True, per_cpu=True, metadata_version=version)
    machine = Machine(tmp_path, protocol)
    branches, gaps, _ = recorded(machine, steps(capture), capture,
                                 *with_kernel(machine, scenario, protocol))
    assert (readable(branches), gaps) == (readable(capture.branches), {})
    assert machine.opened == [Opened(cpu, pmus.event_config(capture.options), kernel=kernel)
                              for cpu in range(4)]


@pytest.mark.parametrize("protocol", ["pt", "bts", "etm4", "ete", "etm3"])
@pytest.mark.slow
def test_trace_goes_round_a_small_ring(record, tmp_path, protocol):
    rng, scenario = random.Random(1), user_scenario(protocol)
    program = random_program(rng, ISAS[protocol])
    thread = scenario.spawn(program).take()
    for _ in range(120):
        wander(thread, rng, program, 200, unambiguous=True)
        if protocol != "bts":
            (thread if scenario.kernel else thread.interrupt()).sleep().wake(0)
    capture = record(scenario, protocol, pipe=True, per_cpu=protocol != "bts")
    assert sum(map(len, capture.streams.values())) > 3 * 4096
    machine = Machine(tmp_path, protocol)
    branches, gaps, _ = recorded(machine, paced(steps(capture), protocol in ("pt", "bts")), capture,
                                 "--mmap-pages", 1, *with_kernel(machine, scenario, protocol))
    assert (without_threads(branches), gaps) == (without_threads(capture.branches), {})
    assert [event.cpu for event in machine.opened] == ([-1] if protocol == "bts" else [0, 1, 2, 3])


def loop_in(record, protocol, path, count, base):
    scenario = user_scenario(protocol)
    thread = laps(scenario.spawn(Program(ISAS[protocol], LOOP, base, path)), count)
    if protocol != "bts":
        thread.interrupt()
    capture = record(scenario, protocol, pipe=True, per_cpu=protocol != "bts")
    *sideband, trace = steps(capture)
    return capture, sideband, trace


@pytest.mark.parametrize("ending", ["truncated", "disabled late", "silent"])
@pytest.mark.parametrize("protocol", ["pt", "bts", "ete"])
def test_tracing_goes_on_after_a_full_ring(record, tmp_path, protocol, ending):
    """While the event is off, the process maps the code that it runs afterwards."""
    first, start, flood = loop_in(record, protocol, "/usr/bin/first", 5, 0x400000)
    second, sideband, trace = loop_in(record, protocol, "/usr/bin/second", 7, 0x500000)
    shutil.copy(first.symfs / "usr/bin/first", second.symfs / "usr/bin")
    room = PAGE - 1 - (PAGE - 1) % flood.type
    flood = flood._replace(data=flood.data.ljust(room if ending == "silent" else 2 * PAGE, b"\0"))
    script = [*start, flood, flood, *(step for step in sideband if b"/usr/bin" in step.data),
              Step(PAUSE), *[Step(DISABLE), Step(PAUSE)] * (ending == "disabled late"), trace]
    branches, gaps, messages = recorded(Machine(tmp_path, protocol), script, second,
                                        "--mmap-pages", 1)
    assert gaps == {"lost data": 1} and "--mmap-pages" in messages
    for capture, base in (first, 0x400000), (second, 0x500000):
        assert without_threads(b for b in branches if max(b[2:]) >> 20 == base >> 20) == \
            without_threads(capture.branches)


def test_dropped_records_are_reported(record, tmp_path):
    capture, sideband, trace = loop_in(record, "pt", "/usr/bin/app", 5, 0x400000)
    script = [*sideband, *sideband[-1:] * (PAGE + 4096), Step(PAUSE), trace]
    branches, gaps, messages = recorded(Machine(tmp_path, "pt"), script, capture, "--mmap-pages", 1)
    assert (branches, gaps) == (capture.branches, {"lost data": 1})
    assert "the kernel dropped" in messages and "--mmap-pages" in messages


def test_the_usual_rings_shrink_to_what_may_be_locked(record, tmp_path):
    capture, sideband, trace = loop_in(record, "pt", "/usr/bin/app", 5, 0x400000)
    machine = Machine(tmp_path, "pt", lockable=4 * (512 * 1024 + PAGE))  # the kernel's default
    assert recorded(machine, [*sideband, trace], capture)[:2] == (capture.branches, {})


def test_a_kernel_and_a_module_are_found_where_they_run(record, tmp_path):
    """The kernel is too old for text_poke, and vmlinux was linked for another address."""
    listing = "_text: nop; syscall_entry: nop; jcc .out; udf; .out: icall"
    linked, kernel = (Program("x86-64", listing, base)
                      for base in (0xffffffff81000000, 0xffffffff9c200000))
    scenario = Scenario(kernel)
    thread = scenario.spawn(Program("x86-64", "main: nop; syscall; jmp main"))
    thread.syscall().take().take(0xffffffffc0001010)
    capture = record(scenario, "pt", pipe=True, per_cpu=True)
    capture.vmlinux.write_bytes(elf_file(linked))
    machine = Machine(tmp_path, "pt", old=1)
    machine.boot(kernel)
    machine.write("proc/modules", "vfat 8192 1 - Live 0xffffffffc0001000")
    result = machine.run("mock_tracedec", steps(capture), "--record", "intel_pt//uk", "--symfs",
                         capture.symfs, "-k", capture.vmlinux, "--", "true")
    assert "syscall_entry" in result.stdout and "[vfat]" in result.stdout


@pytest.mark.parametrize("protocol, event, expected", [
    ("pt", "intel_pt/tsc=0,psb_period=3,split=5/u", Opened(0, 0x300e201, 0x101)),
    ("pt", "intel_pt/noretcomp/k", Opened(0, 0xee01, user=0, kernel=1)),
    ("etm3", "cs_etm", Opened(0, 0)),
    ("etm4", "cs_etm/@tmc_etr0,contextid=0/", Opened(0, 1 << 28, 0x5e7a11))])
def test_terms_follow_the_formats(tmp_path, protocol, event, expected):
    machine = Machine(tmp_path, protocol, cpus=1)
    machine.boot(stub_kernel(ISAS[protocol]))
    machine.run("mock_tracedec", [], "--summary", "--record", event, "--", "true")
    assert machine.opened == [expected]


@pytest.mark.parametrize("caps, config", [
    (dict(mtc=0), 0x2401), (dict(mtc_periods=0x203), 0x6601), (dict(mtc_periods=0x240), 0x1a601),
    (dict(psb_cyc=1, psb_periods=0x3f), 0x300e601)], ids=str)
def test_pt_has_the_timing_that_perf_would_choose(tmp_path, caps, config):
    machine = Machine(tmp_path, "pt", cpus=1)
    for name, value in caps.items():
        machine.write(f"{machine.pmu}/caps/{name}", f"{value:x}")
    machine.run("mock_tracedec", [], "--summary", "--", "true")
    assert machine.opened == [Opened(0, config)]


@pytest.mark.parametrize("protocol, watermark", [("pt", 4 * PAGE), ("ete", 0)])
def test_only_intel_gets_an_early_watermark(tmp_path, protocol, watermark):
    machine = Machine(tmp_path, protocol, cpus=1)
    machine.run("mock_tracedec", [], "--summary", "--mmap-pages", 16, "--", "true")
    assert int((tmp_path / "watermark").read_text()) == watermark


@pytest.mark.parametrize("garbage", [0, 0x00ff00ff])
def test_an_offline_cpus_registers_are_not_read(tmp_path, garbage):
    machine = Machine(tmp_path, "etm4", cpus=3)
    machine.write("sys/devices/system/cpu/cpu1/online", 0)
    for number in 0, 2:
        machine.write(f"{machine.pmu}/cpu1/trcidr/trcidr{number}", hex(garbage))
    machine.run("mock_tracedec", [], "--summary", "--", "true")
    assert machine.opened == [Opened(cpu, 1 << 28 | 1 << 14) for cpu in (0, 2)]


def test_another_pid_namespace_has_no_context_ids(tmp_path):
    machine = Machine(tmp_path, "etm4", cpus=1)
    machine.write("proc/self/ns/pid", "")
    machine.run("mock_tracedec", [], "--summary", "--", "true")
    assert machine.opened == [Opened(0, 1 << 28)]


def refusal(machine, *options):
    result = machine.run("mock_tracedec", [], *options, "--", "touch", machine.folder / "ran",
                         status=2)
    assert not (machine.folder / "ran").exists()
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("protocol, settings, options, words", [
    (None, {}, (), "no trace hardware"),
    ("bts", {}, ("--record", "intel_pt"), "has no intel_pt;"),
    ("etm4", dict(cpus=0), (), "lists no CPU"),
    ("pt", dict(open_errno=errno.EPERM), (), "seccomp"),
    ("pt", dict(open_errno=errno.EACCES), ("--record", "intel_pt//k"), "perf_event_paranoid=1"),
    ("bts", dict(open_errno=errno.EACCES), (), "is 2; run sysctl kernel.perf_event_paranoid=1"),
    ("pt", dict(open_errno=errno.EBUSY), (), "another tracer has the hardware"),
    ("pt", dict(open_errno=errno.EINVAL), (), "fewer terms"),
    ("pt", dict(open_errno=errno.ENOSYS), (), "CONFIG_PERF_EVENTS"),
    ("pt", dict(lockable=1 << 16), (), "ulimit -l"),
    ("pt", dict(lockable=1 << 22), ("--mmap-pages", 1024), "perf_event_mlock_kb"),
    ("etm4", dict(aux_errno=errno.ENOMEM), (), "name a sink"),
    ("etm4", {}, ("--record", "cs_etm/@etf/"), "is not a sink"),
    ("pt", {}, ("--record", "intel_pt/split=8/"), "too few bits")])
def test_a_refusal_names_its_cause(tmp_path, protocol, settings, options, words):
    assert words in refusal(Machine(tmp_path, protocol, **settings), *options)


def test_a_paranoid_system(tmp_path):
    machine = Machine(tmp_path, "pt", open_errno=errno.EACCES)
    machine.paranoia(4)
    assert "is 4; run sysctl kernel.perf_event_paranoid=2" in refusal(machine)


def test_a_kernel_that_hides_its_addresses(tmp_path):
    machine = Machine(tmp_path, "pt")
    machine.write("proc/kallsyms", "0000000000000000 T _text")
    assert "kptr_restrict" in refusal(machine, "--record", "intel_pt//k")


def test_a_busy_coresight_sink(tmp_path):
    result = Machine(tmp_path, "etm4").run("mock_tracedec", [Step(TRACE, flags=TRUNCATED)], "--",
                                           "true", status=2)
    assert "another tracer may have its sink" in result.stderr


def test_a_command_is_compared_with_a_golden_trace(record, tmp_path):
    machine, golden = Machine(tmp_path, "pt"), tmp_path / "golden"
    for count, options, status in ((5, ("--golden", "-o", golden), 0),
                                   (5, ("--compare", golden), 0), (6, ("--compare", golden), 1)):
        capture, sideband, trace = loop_in(record, "pt", "/usr/bin/app", count, 0x400000)
        machine.run("mock_tracedec", [*sideband, trace], *options, "--symfs", capture.symfs, "--",
                    "true", status=status)
