"""Core files of real crashes, against gdb's backtraces."""
import functools
import platform
import random
import shutil
import struct

import pytest

from builder.stacks import Sample, Samples
from command import run
from compiled import Linked, symbols, tool
from cores import AUXV, FILE, PAC_MASK, PRSTATUS, Core, Crash, own, stacks

pytestmark = pytest.mark.slow

SIGNED = "-mbranch-protection=pac-ret"
KEEP, OMIT = "-fno-omit-frame-pointer", "-fomit-frame-pointer"
QEMU_MASK = 0x7f << 48
native = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


@pytest.fixture(scope="module")
def crash(tmp_path_factory):
    return functools.cache(lambda *arguments, **settings: Crash(
        tmp_path_factory.mktemp("crash"), *arguments, **settings))


@pytest.fixture
def signed(crash):
    return crash("aarch64", "leaf", "-O2", KEEP, "-static", SIGNED)


def addresses(stack):
    return [int(address, 16) for address in stack["user"]]


def names(stack):
    return own(frame["sym"] for frame in stack["callchain"])


def equals_gdb(crashed):
    found = [(stack["tid"], [hex(address) for address in addresses(stack)])
             for stack in crashed.stacks()]
    assert found == [(tid, [hex(address) for address, _ in frames])
                     for tid, frames in crashed.gdb().items()]
    assert len(found[0][1]) > 8


@pytest.mark.parametrize("how, level, pointers, linking", [
    ("leaf", "-O2", KEEP, "-static"), ("leaf", "-O0", KEEP, "-pie"), ("leaf", "-O2", OMIT, "-pie"),
    ("body", "-O0", OMIT, "-static"), ("body", "-O2", KEEP, "-no-pie"),
    ("null", "-O2", KEEP, "-pie"), ("null", "-O2", OMIT, "-static-pie"),
    ("threads", "-O2", KEEP, "-pie"), ("abort", "-O2", OMIT, "-pie")])
def test_a_signed_build_has_the_callers_that_gdb_finds_in_the_unsigned_one(
        crash, how, level, pointers, linking):
    # gdb cannot place a PIE from qemu's core.
    plain = crash("aarch64", how, level, pointers, "-static" if "static" in linking else "-no-pie")
    equals_gdb(plain)
    found = crash("aarch64", how, level, pointers, linking, SIGNED).stacks()
    assert list(map(names, found)) == [own(name for _, name in frames)
                                       for frames in plain.gdb().values()]
    assert {stack["end"] for stack in found} == {"completed"}
    assert (found[0]["pac_mask_from"], found[0]["comm"]) == ("inferred", "crash")
    assert found[0]["event"] == ("SIGABRT" if how == "abort" else "SIGSEGV")


def test_the_return_addresses_in_that_core_are_signed(signed):
    core = Core(signed.core)
    words, frame = [], core.registers[29]
    for _ in range(7):
        frame, word = struct.unpack_from("<QQ", core.memory(frame))
        words.append(word)
    assert any(word & QEMU_MASK for word in words)
    assert [word & ~QEMU_MASK for word in words] == addresses(signed.stacks()[0])[2:9]


def test_every_source_of_a_mask_gives_the_same_callers(signed, tmp_path):
    core = Core(signed.core)
    samples = Samples("aarch64", pac=True, stack_room=8192)
    samples.map(str(signed.program), *Linked(signed.program, "a64").mapping)
    samples.add(Sample(1, registers=dict(enumerate(core.registers)), pac_mask=QEMU_MASK,
                       stack=core.memory(core.registers[31])))
    core.notes.append((b"LINUX\0", PAC_MASK, struct.pack("<QQ", 0, QEMU_MASK)))
    found = {"inferred": signed.stacks(), "core": signed.stacks(core=core.write(tmp_path / "c")),
             "sample": stacks(samples.write(tmp_path / "perf.data")),
             "option": signed.stacks("--pac-mask", hex(QEMU_MASK))}
    for origin, (stack,) in found.items():
        assert (stack["pac_mask_from"], stack["user"]) == (origin, found["inferred"][0]["user"])
        assert origin == "inferred" or int(stack["pac_mask"], 16) == QEMU_MASK


def test_a_stack_that_overflowed(crash):
    equals_gdb(crash("aarch64", "overflow", "-O2", "-static"))
    stack, = crash("aarch64", "overflow", "-O2", "-pie", SIGNED).stacks()
    depth = names(stack).count("overflow")
    assert depth > 200 and names(stack)[depth:depth + 8] == \
        ["inner", *["recurse"] * 5, "outer", "main"]


@native
@pytest.mark.parametrize("by, how, flags", [
    ("kernel", "threads", ("-O2",)), ("kernel", "null", ("-O0",)), ("kernel", "overflow", ("-O2",)),
    ("kernel", "abort", ("-O2", "-static")), ("gcore", "threads", ("-O2", KEEP)),
    ("gcore", "abort", ("-O2",))])
def test_x86_64(crash, by, how, flags):
    equals_gdb(crash("x86_64", how, *flags, by=by))


@pytest.mark.parametrize("arch, by, flags", [
    ("aarch64", "qemu", [SIGNED]), pytest.param("x86_64", "kernel", [], marks=native)])
def test_a_crash_in_a_signal_handler(crash, arch, by, flags):
    """qemu's trampoline begins a page, so nothing is mapped before that return address."""
    stack, = crash(arch, "signal", "-static", *flags, by=by, source="planted.c").stacks()
    found = [frame.get("sym") for frame in stack["callchain"]]
    assert (found[0], found[4], stack["end"]) == ("handler", "main", "completed")
    assert "pthread_kill" in found[2] and found[3] in ("raise", "gsignal")
    assert arch == "aarch64" or found[1] == "__restore_rt"


def test_a_crash_under_arm64s_lazy_binder(crash):
    stack, = crash("aarch64", "bind", "-O2", "-Wl,-z,lazy,-z,norelro", source="planted.c").stacks()
    found = [frame.get("sym") for frame in stack["callchain"]]
    assert "ld-linux" in stack["callchain"][0]["dso"]
    assert (found.count("main"), found[-1], stack["end"]) == (1, "_start", "completed")


@native
def test_a_coroutines_stack_is_complete_where_it_was_made(crash):
    stack, = crash("x86_64", "coroutine", "-static", by="kernel", source="planted.c").stacks()
    assert [frame.get("sym") for frame in stack["callchain"]] == ["coroutine", "__start_context"]
    assert stack["end"] == "completed"


@pytest.mark.parametrize("arch, how, flags", [
    ("arm", "leaf", ("-marm", "-O0", "-g")), ("arm", "body", ("-marm", "-O2", KEEP)),
    ("arm", "null", ("-mthumb", "-O2", "-g")), ("arm", "leaf", ("-mthumb", "-O2", OMIT, "-g")),
    ("i386", "leaf", ("-O2", OMIT))])
def test_32_bit_programs(crash, arch, how, flags):
    crashed = crash(arch, how, *flags)
    truth, = crashed.gdb().values()
    truth = truth[:[name for _, name in truth].index("_start") + 1]
    # This _start is written in C, so nothing marks it as the outermost frame.
    found = addresses(crashed.stacks()[0])[:len(truth)]
    assert [address & ~(arch == "arm") for address in found] == [address for address, _ in truth]


@native
def test_a_program_of_another_build_is_refused(crash, tmp_path):
    crashed = Crash(tmp_path, "x86_64", "leaf", "-O2", by="kernel")
    expected = crashed.stacks()
    moved = shutil.move(crashed.program, tmp_path / "moved")
    shutil.copy(crash("x86_64", "null", "-O0", by="kernel").program, crashed.program)
    for options in [], ["--elf", crashed.program]:
        result = run("-i", crashed.core, "--stacks", *options)
        assert "has build ID" in result.stderr and "leaf" not in result.stdout
        assert ("is not used" in result.stderr) == bool(options)
    assert names(crashed.stacks("--elf", moved)[0]) == names(expected[0])


@native
def test_the_vdso_is_read_from_the_core(crash, tmp_path):
    crashed = crash("x86_64", "null", "-O0", by="kernel")
    core = Core(crashed.core)
    start = dict(struct.iter_unpack("<QQ", core.note(AUXV))).get(33)
    if not start:
        pytest.skip("this kernel has no vDSO")
    (tmp_path / "vdso").write_bytes(core.memory(start))
    offset = next(int(line.split()[0], 16) for line in tool("nm", "-D", tmp_path / "vdso")
                  .splitlines() if "__vdso_time" in line)
    status = bytearray(core.note(PRSTATUS))
    struct.pack_into("<Q", status, 112 + 16 * 8, start + offset)  # the null call went there
    core.notes[0] = (b"CORE\0", PRSTATUS, bytes(status))
    stack, = stacks(core.write(tmp_path / "changed"))
    assert stack["callchain"][0]["dso"] == "[vdso]" and "time" in stack["callchain"][0]["sym"]
    assert stack["user"][1:] == crashed.stacks()[0]["user"][1:]


def test_files_that_a_core_does_not_list(crash, tmp_path):
    crashed = crash("aarch64", "leaf", "-O0", KEEP, "-pie", SIGNED)
    whole, = crashed.stacks()
    assert FILE not in [kind for _, kind, _ in Core(crashed.core).notes]
    assert [frame["dso"] for frame in whole["callchain"]].count("/lib/libc.so.6") == 2
    assert "give that with --elf" in run("-i", crashed.core, "--stacks").stderr

    library = shutil.copy(f"{crashed.sysroot}/lib/libc.so.6", tmp_path)
    start = addresses(whole)[0] - symbols(crashed.program)["leaf"] & -4096
    for options in (["--elf", crashed.program, "--elf", library],
                    ["--elf", f"{crashed.program}@{start:#x}"]):
        assert stacks(crashed.core, *options)[0]["user"][:9] == whole["user"][:9]
    assert stacks(crashed.core, "--elf", crashed.program, "--elf", library)[0]["user"] == \
        whole["user"]

    (tmp_path / "lib").mkdir()
    shutil.copy(f"{crashed.sysroot}/lib/libm.so.6", tmp_path / "lib/libc.so.6")
    result = run("-i", crashed.core, "--stacks", "--elf", crashed.program, "--symfs", tmp_path)
    assert result.stderr.count("libc.so.6: its dynamic section lies elsewhere") == 1

    other = crash("aarch64", "leaf", "-O2", KEEP, "-static", SIGNED).program
    result = run("-i", crashed.core, "--stacks", "--elf", other)
    assert f"--elf {other} is not used" in result.stderr and "leaf" not in result.stdout


def test_more_segments_than_the_header_can_count(signed, tmp_path):
    core = Core(signed.core)
    core.segments[:0] = [(1 << 44 | index << 12, 4096, 6, b"") for index in range(70000)]
    path = core.write(tmp_path / "core", extended=True)
    assert signed.stacks(core=path) == signed.stacks()
    path.write_bytes(path.read_bytes()[:-64])
    assert signed.stacks(core=path) == signed.stacks()


def test_a_core_that_was_cut_short(signed, tmp_path):
    core, path = Core(signed.core), tmp_path / "core"
    data = core.write(path).read_bytes()
    path.write_bytes(data[:data.index(core.memory(core.registers[31])) + 80])
    result = run("-i", path, *signed.options, "--stacks", "--strict")
    assert result.returncode == 3 and f"of {len(data)} bytes" in result.stderr
    stack, = signed.stacks(core=path)
    assert stack["truncated"] and 2 < len(stack["user"]) < 9
    assert stack["user"] == signed.stacks()[0]["user"][:len(stack["user"])]

    path.write_bytes(data[:200])
    result = run("-i", path, "--stacks")
    assert result.returncode == 2 and "before the registers of any thread" in result.stderr


def test_elf_files_that_are_no_core_of_a_process(signed, tmp_path):
    def refusal(path):
        result = run("-i", path, "--stacks")
        assert result.returncode == 2 and not result.stdout
        return result.stderr

    assert "give it with --elf" in refusal(signed.program)
    core = Core(signed.core)
    core.notes.append((b"VMCOREINFO\0", 0, b"OSRELEASE=6.1\n"))
    assert "has no threads of a process" in refusal(core.write(tmp_path / "vmcore"))
    core.notes = []
    assert "has no threads of a process" in refusal(core.write(tmp_path / "kcore"))
    core.header = core.header[:18] + b"\xf3\0" + core.header[20:]
    assert "ELF machine 243" in refusal(core.write(tmp_path / "risc-v"))


@pytest.mark.parametrize("arch", ["aarch64", pytest.param("x86_64", marks=native)])
def test_damage_is_survived(crash, arch, tmp_path):
    crashed = crash(arch, "leaf", "-O0", KEEP, "-pie", SIGNED) if arch == "aarch64" else \
        crash(arch, "null", "-O0", by="kernel")
    data, path, generator = crashed.core.read_bytes(), tmp_path / "core", random.Random(1)
    used = [at for at in range(0, len(data), 4) if data[at:at + 4] != bytes(4)]
    for _ in range(60):
        damaged = bytearray(data)
        for at in generator.sample(used[:500], 3) + generator.sample(used, 30):
            damaged[at:at + 4] = generator.choice([bytes(4), b"\xff" * 4, generator.randbytes(4)])
        path.write_bytes(damaged[:generator.choice([len(data), generator.choice(used) + 1])])
        result = run("-i", path, *crashed.options, "--stacks")
        assert result.returncode in (0, 1, 2) and (result.stdout or result.stderr)
        assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr


@pytest.mark.parametrize("arch, compiler, flags", [
    pytest.param("x86_64", "musl-gcc", (), marks=native),
    ("arm", "arm-linux-gnueabihf-gcc", ("-funwind-tables", "-mthumb")),
    ("arm", "arm-linux-gnueabihf-gcc", ("-funwind-tables", "-marm"))])
def test_a_signal_frame_without_cfi(crash, arch, compiler, flags):
    crashed = crash(arch, "crash", "-O2", "-static", *flags, source="handler.c", compiler=compiler)
    stack, = crashed.stacks()
    assert [frame["sym"].split(".")[0] for frame in stack["callchain"][:5]][2:] == \
        ["victim", "outer", "main"]
    assert stack["end"] == "completed"
    if arch != "arm":  # where gdb stops at the signal frame
        theirs, = crashed.gdb().values()
        assert [address for address, name in theirs if name in ("victim", "outer", "main")] == \
            addresses(stack)[2:5]


def test_thumb_code_with_only_a_table_for_exceptions(crash):
    crashed = crash("arm", "leaf", "-O2", "-static", "-funwind-tables", "-mthumb",
                    compiler="arm-linux-gnueabihf-gcc")
    stack, = crashed.stacks()
    assert [[address & ~1 for address in addresses(stack)]] == \
        [[address for address, _ in frames] for frames in crashed.gdb().values()]
    assert len(addresses(stack)) > 8
