"""Captures of a kernel with a module, and their kcore and kallsyms."""
import struct

from builder import ISAS, Program, Scenario
from builder.program import KERNEL_BASES

ID, OTHER_ID = bytes(range(0x21, 0x35)), bytes(range(0x41, 0x55))
KERNEL = "syscall_entry: nop; .key: {}; .out: icall; sysret; fault_entry: irq_entry: iret"
EXTRA = "extra: nop; jcc .far; .link: call helper; .far: ret; helper: nop; ret"
MODULE = "/lib/modules/6.1/my-driver.ko"


def traced(record, protocol, announce=None, slide=0, build_id=ID):
    """Two system calls, which each call code outside the kernel's own mapping."""
    isa = ISAS[protocol]
    core = Program(isa, "_text: _stext: nop\n" + KERNEL.format("jmp .out"),
                   KERNEL_BASES[isa] + slide, "[kernel.kallsyms]", build_id)
    extra = Program(isa, EXTRA, KERNEL_BASES[isa] + 0x4000000, MODULE)
    scenario = Scenario(core)
    scenario.kernel_space.add(extra)
    thread = scenario.spawn(Program(isa, "main: nop; syscall; jcc main"))
    if announce == "module":
        thread.load_module(extra)
    elif announce == "bpf":
        thread.name_kernel_code(extra.base, len(extra.code), "bpf_prog_filter")
    for _ in range(2):
        thread.syscall().to(".out").take("extra").resume().take()
    return record(scenario, protocol, return_compression=False), core, extra


def kallsyms(program, module="", slide=0):
    return "".join(f"{address + slide:016x} T {name}{module}\n"
                   for name, address in program.labels.items() if name[0] != ".")


def write_kcore(folder, programs, symbols=None, modules=None):
    """As perf copies it: a core file with only segments, and the two lists beside it."""
    folder.mkdir(parents=True)
    machine = 183 if programs[0].isa == "a64" else 62
    data = struct.pack("<4sBBB9xHHI3QI6H", b"\x7fELF", 2, 1, 1, 4, machine, 1, 0, 64, 0, 0, 64, 56,
                       len(programs), 0, 0, 0)
    for number, program in enumerate(programs, 1):
        data += struct.pack("<II6Q", 1, 7, 4096 * number, program.base, 0, 4096, 4096, 4096)
    (folder / "kcore").write_bytes(b"".join(
        bytes(part).ljust(4096, b"\0") for part in [data] + [p.code for p in programs]))
    for name, text in ("kallsyms", symbols), ("modules", modules):
        if text is not None:
            (folder / name).write_text(text)
    return folder / "kcore"


def as_directory(capture):
    """Makes the capture what `perf record --kcore` writes, and returns its kcore_dir."""
    data = capture.perf_data.read_bytes()
    capture.perf_data.unlink()
    capture.perf_data.mkdir()
    (capture.perf_data / "data").write_bytes(data)
    return capture.perf_data / "kcore_dir"
