"""The unwinders on real compilers' code, stopped at every instruction, and on signed stacks."""
import json
import re
import struct

import pytest

from builder import Program
from builder.elf import elf_file
from builder.stacks import USER, Sample, Samples
from command import run
from compiled import Linked, build, symbols, tool
from emulated import SOURCES
from stepped import ARCHES, stops

pytestmark = pytest.mark.slow

GCC64, GCCX86 = "aarch64-linux-gnu-gcc", "x86_64-linux-gnu-gcc"
CLANG64, CLANG32 = "clang --target=aarch64-linux-gnu", "clang --target=arm-linux-gnueabihf"
RECORDS = "-fno-omit-frame-pointer"
NO_CFI = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
GCC32 = "arm-linux-gnueabihf-gcc"
EXIDX = "-funwind-tables -Wl," + ",".join(f"--defsym=__aeabi_unwind_cpp_pr{n}=0" for n in range(3))
SIGNED = "-mbranch-protection=pac-ret"


def unwind(folder, arch, samples, *arguments, maps=(), room=8192):
    file = Samples({"arm": "armv7l"}.get(arch, arch), stack_room=room)
    for mapping in maps:
        file.map(*mapping)
    for time, sample in enumerate(samples, 1):
        file.add(sample._replace(time=time))
    result = run("-i", file.write(folder / "perf.data"), "--stacks", "--json", *arguments)
    result.stacks = [json.loads(line) for line in result.stdout.splitlines()]
    result.frames = [[int(word, 16) for word in stack["user"]] for stack in result.stacks]
    return result


class Stepped:
    """tests/programs/frames.c, built by a command and stopped at each instruction."""

    def __init__(self, folder, arch, command):
        self.folder, self.arch, self.program = folder, arch, folder / "frames"
        tool(*command.split(), "-nostdlib", "-static", "-fno-pie", "-fno-stack-protector",
             SOURCES / "frames.c", "-o", self.program)
        self.stops = stops(arch, self.program)
        self.truth = [stop.truth for stop in self.stops]
        assert len(self.stops) > 150 and max(map(len, self.truth)) == 5

    def sample(self, stop):
        values = stop.registers
        numbers = [*range(8), *range(16, 24), 8] if self.arch == "x86_64" else range(len(values))
        return Sample(0, registers=dict(zip(numbers, values)), stack=stop.stack)

    def unwind(self, *arguments, samples=None, path=None, **settings):
        maps = [(str(path or self.program), *Linked(self.program).mapping)]
        return unwind(self.folder, self.arch, samples or map(self.sample, self.stops), *arguments,
                      maps=maps, **settings)


def wrong(found, truth):
    assert len(found) == len(truth)
    return [[list(map(hex, frames)) for frames in pair] for pair in zip(found, truth)
            if pair[0] != pair[1]]


@pytest.mark.parametrize("arch, command", [
    ("x86_64", f"{GCCX86} -O2"), ("x86_64", f"{GCCX86} -O2 {RECORDS}"),
    ("x86_64", f"{GCCX86} -O2 -g {NO_CFI}"), ("x86_64", "clang --target=x86_64-linux-gnu -O2"),
    ("aarch64", f"{GCC64} -O2"), ("aarch64", f"{GCC64} -O2 -fomit-frame-pointer"),
    ("aarch64", f"{GCC64} -O2 {SIGNED}"), ("aarch64", f"{GCC64} -O2 -g {NO_CFI} {SIGNED}"),
    ("aarch64", f"{GCC64} -O2 {NO_CFI} {SIGNED}"), ("aarch64", f"{GCC64} -O0 {NO_CFI}"),
    ("aarch64", f"{CLANG64} -O2 {SIGNED}"), ("aarch64", f"{CLANG64} -O2 {NO_CFI}"),
    ("arm", f"{CLANG32} -O2 -marm -g"), ("arm", f"{CLANG32} -O2 -marm {RECORDS}"),
    ("arm", f"{CLANG32} -O0 -marm"),
    ("x86_64", f"{GCCX86} -O0 {NO_CFI}"), ("x86_64", f"{GCCX86} -O2 {NO_CFI}"),
    ("x86_64", f"{GCCX86} -O2 {RECORDS} {NO_CFI}"), ("x86_64", f"{GCCX86} -Os {NO_CFI}"),
    ("x86_64", f"clang --target=x86_64-linux-gnu -O2 {NO_CFI}"),
    ("arm", f"{GCC32} -O2 -mthumb {EXIDX}"), ("arm", f"{GCC32} -O0 -mthumb {EXIDX}"),
    ("arm", f"{GCC32} -O2 -marm {EXIDX}"), ("arm", f"{CLANG32} -O2 -mthumb {EXIDX}")])
def test_every_instruction_has_its_true_stack(tmp_path, arch, command):
    stepped = Stepped(tmp_path, arch, command)
    result = stepped.unwind("--strict")
    frames = [[word & ~("-mthumb" in command) for word in stack] for stack in result.frames]
    assert wrong(frames, stepped.truth) == []
    assert result.returncode == 0, result.stderr
    assert ("inferred from the mappings" in result.stderr) == (SIGNED in command)


@pytest.mark.parametrize("flags", ["-O0", "-O2", f"-O2 {RECORDS}"])
def test_stripped_x86_without_cfi_goes_by_what_is_called(tmp_path, flags):
    stepped = Stepped(tmp_path, "x86_64", f"{GCCX86} {flags} {NO_CFI}")
    tool("x86_64-linux-gnu-strip", stepped.program)
    result = stepped.unwind()
    # A function that only a tail call leads to is not found.
    assert all(frames == truth[:len(frames)] for frames, truth in zip(result.frames, stepped.truth))
    assert len(wrong(result.frames, stepped.truth)) < 0.15 * len(stepped.truth)
    assert all(frame["inferred"] for stack in result.stacks for frame in stack["callchain"][1:])


def test_x86_code_that_shows_no_caller(tmp_path):
    program = build(tmp_path, "a.s", ".type f, @function; f: mov %rdi, %rsp; nop; .size f, 4",
                    GCCX86, "-shared", "-nostdlib")
    linked = Linked(program)
    sample = Sample(0, registers={8: linked.bias + symbols(program)["f"] + 3, 7: 0x7000},
                    stack=bytes(64))
    result = unwind(tmp_path, "x86_64", [sample], "--strict",
                    maps=[(str(program), *linked.mapping)])
    assert (result.stacks[0]["end"], result.returncode) == ("unrecognized-frame", 3)
    assert f"1 stack ends early in {program}, where" in result.stderr


def test_a_jits_frames_with_a_jitdump(tmp_path):
    """The first has a branch before its prologue, and a helper makes the second one's frame."""
    app = Program("x86-64", "_start: icall; .back: udf; leaf: nop; ret")
    (tmp_path / "app").write_bytes(elf_file(app))
    made = {0x7000000: bytes.fromhex("4885ff 7407 55 4889e5 ffd7 5d c3"),
            0x7000100: bytes.fromhex("ffd0 ffd7 c9 c3")}
    dump = struct.pack("<6I2Q", 0x4a695444, 1, 40, 62, 0, 100, 0, 0)
    for index, (address, code) in enumerate(made.items()):
        body = struct.pack("<II4Q", 100, 100, address, address, len(code), index) + b"made\0" + code
        dump += struct.pack("<IIQ", 0, 16 + len(body), 0) + body
    (tmp_path / "jit-100.dump").write_bytes(dump)
    sp = 0x7ffff000
    stack = struct.pack("<7Q", 0x700000b, sp + 40, 0x7000104, 1, 2, 0, app[".back"])
    result = unwind(tmp_path, "x86_64",
                    [Sample(0, registers={8: app["leaf"], 7: sp, 6: sp + 8}, stack=stack)],
                    maps=[(str(tmp_path / "app"), *app.mapping),
                          (str(tmp_path / "jit-100.dump"), 0x8000000, 4096)])
    assert result.frames == [[app["leaf"], 0x700000b, 0x7000104, app[".back"]]]
    assert result.stacks[0]["end"] == "completed"


def test_recorded_chains_are_complete_only_at_a_root(tmp_path):
    app = Program("x86-64", "_start: call main; udf; main: nop; call main; udf")
    (tmp_path / "app").write_bytes(elf_file(app))
    call_stack = 1 << 11
    file = Samples("x86_64", max_stack=4, events=(0, 1), branch_types=(0, call_stack))
    file.map(str(tmp_path / "app"), *app.mapping)
    main, inner, outer = app["main"], app["main"] + 6, app["_start"] + 5
    for time, chain in enumerate([(main, outer), (main, inner), (main, inner, inner, inner)]):
        file.add(Sample(time + 1, chain=(USER, *chain), branches=(0,)))
    for count in 2, 8:  # last branches: from, to and flags
        file.add(Sample(count + 9, chain=(USER, main, 0x666), event=1,
                        branches=(count, *(main + 1, main, 0) * count)))
    result = run("-i", file.write(tmp_path / "perf.data"), "--stacks", "--json")
    stacks = [json.loads(line) for line in result.stdout.splitlines()]
    assert [stack["end"] for stack in stacks] == \
        ["completed", "unknown", "aborted", "unknown", "aborted"]
    assert stacks[3]["user"] == [hex(main), hex(main + 1), hex(main + 1)]
    assert "2 stacks end early at as many frames as could be recorded" in result.stderr


def test_stripped_arm64_code_without_cfi_goes_by_its_records(tmp_path):
    stepped = Stepped(tmp_path, "aarch64", f"{GCC64} -O2 {NO_CFI}")
    tool("aarch64-linux-gnu-strip", stepped.program)
    result = stepped.unwind()
    for stack, frames, truth in zip(result.stacks, result.frames, stepped.truth):
        assert frames in (truth, truth[:1] + truth[2:])
        assert all(frame["inferred"] for frame in stack["callchain"][1:])
    assert max(map(len, result.frames)) >= 4


def test_thumb_code_has_its_true_stack_between_prologue_and_epilogue(tmp_path):
    stepped = Stepped(tmp_path, "arm", f"{CLANG32} -O2 -mthumb -g")
    result = stepped.unwind()
    # clang's CFI holds where a call returns.
    sites = {address for truth in stepped.truth for address in truth[1:]}
    pairs = [(frames, truth) for frames, truth in zip(result.frames, stepped.truth)
             if truth[0] in sites and len(truth) > 1]
    assert len(pairs) > 10
    for frames, truth in pairs:  # All but _start is Thumb code.
        assert frames == [truth[0], *(address | 1 for address in truth[1:-1]), truth[-1]]


@pytest.mark.parametrize("arch, compiler", [("x86_64", GCCX86), ("aarch64", GCC64)])
def test_a_call_through_a_null_pointer_has_its_callers(tmp_path, arch, compiler):
    stepped = Stepped(tmp_path, arch, f"{compiler} -O2")
    stop = next(stop for stop in stepped.stops if len(stop.truth) == 3)
    registers = list(stop.registers)
    registers[ARCHES[arch].pc] = 0
    result = stepped.unwind(samples=[stepped.sample(stop._replace(registers=registers))])
    assert result.frames == [[0, *stop.truth[1:]]]


def test_x86s_plt_and_signal_frame(tmp_path):
    program = build(tmp_path, "signal.s", """
        .globl _start
        _start: .cfi_startproc; .cfi_undefined rip; call victim; .cfi_endproc
        victim: .cfi_startproc; call absent@plt; .cfi_endproc
        .cfi_startproc simple; .cfi_signal_frame
        .cfi_escape 0x0f, 3, 0x77, 8, 0x06  # The CFA is the word at rsp + 8,
        .cfi_escape 0x10, 16, 2, 0x77, 0    # and rip is at rsp.
        nop; restorer: syscall; .cfi_endproc
    """, GCCX86, "-nostdlib", "-shared")
    linked = Linked(program)
    at = {name: linked.bias + address for name, address in symbols(program).items()}
    stub = linked.bias + int(re.search(r"(\w+) <absent@plt>:", tool(
        "x86_64-linux-gnu-objdump", "-d", program))[1], 16)
    # The signal came at victim's first byte. The stub has pushed a word from its 11th byte on.
    stack = struct.pack("<4Q", at["restorer"], at["victim"], 0x7018, at["victim"])
    samples = [Sample(0, registers={7: 0x7000, 8: stub + 6}, stack=stack),
               Sample(0, registers={7: 0x6ff8, 8: stub + 11}, stack=bytes(8) + stack)]
    result = unwind(tmp_path, "x86_64", samples, "--strict", maps=[(str(program), *linked.mapping)])
    assert [frames[1:] for frames in result.frames] == \
        [[at["restorer"], at["victim"], at["victim"]]] * 2
    assert result.returncode == 0


def test_a_recorded_chain_names_the_signal_trampoline(tmp_path):
    program = build(tmp_path, "signal.s", """
        .type handler, @function; handler: ret; .size handler, . - handler
        .type restorer, @function; restorer: mov $15, %rax; syscall; .size restorer, . - restorer
    """, GCCX86, "-nostdlib", "-shared")
    linked, at = Linked(program), symbols(program)
    sample = Sample(0, chain=(USER, linked.bias + at["handler"], linked.bias + at["restorer"]))
    stack, = unwind(tmp_path, "x86_64", [sample], maps=[(str(program), *linked.mapping)]).stacks
    assert [frame["sym"] for frame in stack["callchain"]] == ["handler", "restorer"]


def recorded(arch, stop):
    """What a kernel's walk of the frame records finds."""
    sp, fp = stop.registers[arch.sp], stop.registers[arch.fp]
    chain = [stop.truth[0]]
    while sp <= fp:
        fp, address = struct.unpack_from("<QQ", stop.stack, fp - sp)
        chain.append(address & 2 ** 48 - 1)
    return chain


@pytest.mark.parametrize("arch, command", [
    ("aarch64", f"{GCC64} -O2 {SIGNED}"), ("aarch64", f"{CLANG64} -O2 {NO_CFI}"),
    ("x86_64", f"{GCCX86} -O2 {RECORDS}")])
def test_a_recorded_chain_gets_the_caller_that_it_lacks(tmp_path, arch, command):
    stepped = Stepped(tmp_path, arch, command)
    chains = [recorded(ARCHES[arch], stop) for stop in stepped.stops]
    assert len(wrong(chains, stepped.truth)) > 30
    samples = [stepped.sample(stop)._replace(chain=(USER, *chain))
               for stop, chain in zip(stepped.stops, chains)]
    if arch == "aarch64":  # The link register is enough.
        samples = [sample._replace(stack=b"") for sample in samples]
    assert wrong(stepped.unwind(samples=samples).frames, stepped.truth) == []
    assert stepped.unwind(samples=samples, path="/absent").frames == chains
    assert stepped.unwind(path="/absent").frames == chains


def test_each_loss_has_one_line_with_its_cure(tmp_path):
    stepped = Stepped(tmp_path, "x86_64", f"{GCCX86} -O2")
    result = stepped.unwind("--strict", room=256)
    cut = [stack["truncated"] for stack in result.stacks]
    assert cut == [frames != truth for frames, truth in zip(result.frames, stepped.truth)]
    assert all(frames == truth[:len(frames)] for frames, truth in zip(result.frames, stepped.truth))
    assert re.findall(r"(\d+) stacks end early.*dwarf,SIZE", result.stderr) == [str(sum(cut))]
    assert result.returncode == 3
    assert "early in /absent, whose code was not found" in stepped.unwind(path="/absent").stderr
    uncopied = stepped.sample(stepped.stops[50])._replace(stack=b"")
    assert "makes none during an exec" in stepped.unwind(samples=[uncopied]).stderr
    result = stepped.unwind("--strict", "--max-user-stack=2")
    assert (result.returncode, result.frames) == (0, [truth[:2] for truth in stepped.truth])


@pytest.mark.parametrize("arguments, origin", [
    ([], "inferred"), (["--pac-mask", "0x007fff8000000000"], "option")])
def test_androids_signed_stack(corpus, tmp_path, arguments, origin):
    folder = corpus / "stacks" / "arm64-signed"
    names = [f"x{number}" for number in range(30)] + ["lr", "sp", "pc"]
    values = dict(line.split(": ") for line in (folder / "regs.txt").read_text().splitlines())
    registers = {number: int(values[name], 16) for number, name in enumerate(names)}
    memory = (folder / "stack.data").read_bytes()
    sample = Sample(0, registers=registers,
                    stack=memory[8 + registers[31] - struct.unpack_from("<Q", memory)[0]:])
    maps = [(f"/absent/{name}", int(start, 16), int(end, 16) - int(start, 16), int(offset, 16))
            for start, end, offset, name in re.findall(r"(\w+)-(\w+) r-xp (\w+) .* (\S+)",
                                                       (folder / "maps.txt").read_text())]
    bases = {path[len("/absent/"):]: start - offset for path, start, _, offset in maps}
    expected = [bases[name] + int(pc, 16) + (4 if int(number) else 0) for number, pc, name in
                re.findall(r"#(\d+) pc (\w+) +(\S+)", (folder / "output.txt").read_text())]
    result = unwind(tmp_path, "aarch64", [sample], *arguments, maps=maps)
    (frames,), (stack,) = result.frames, result.stacks
    assert (len(expected), frames[:-2]) == (26, expected)
    assert (stack["end"], stack["pac_mask"], stack["pac_mask_from"]) == \
        ("completed", "0x7fff8000000000", origin)


def test_a_signal_on_its_own_stack_leads_back_to_the_interrupted_instruction(tmp_path):
    source, program = tmp_path / "signal.s", tmp_path / "signal"
    source.write_text("""
        .globl _start
        _start: .cfi_startproc; .cfi_undefined x30; bl leaf; nop; .cfi_endproc
        leaf: .cfi_startproc; ret; .cfi_endproc
        handler: .cfi_startproc; ret; .cfi_endproc
        restorer: mov x8, #139; svc #0
        saver: .cfi_startproc; .cfi_def_cfa_offset 16; .cfi_offset x30, -8; nop; .cfi_endproc
    """)
    tool(GCC64, "-nostdlib", "-static", "-Wl,-Ttext=0x400000", source, "-o", program)
    after_call, leaf, handler, restorer = range(0x400004, 0x400014, 4)
    # struct rt_sigframe: siginfo, then a ucontext whose x0 is at 184; x30, SP and PC.
    frame = bytes(128 + 184 + 30 * 8) + struct.pack("<3Q", after_call, 0x6000, leaf)
    sample = Sample(0, registers={30: restorer, 31: 0x7000, 32: handler}, stack=frame)
    result = unwind(tmp_path, "aarch64", [sample], maps=[(str(program), *Linked(program).mapping)])
    assert result.frames == [[handler, restorer, leaf, after_call]]
    assert result.stacks[0]["end"] == "completed"

    # A longer copy would not help a function that has its return address on the other stack.
    for other in 0x6000, 0x900000:
        frame = frame[:-16] + struct.pack("<2Q", other, restorer + 8)
        result = unwind(tmp_path, "aarch64", [sample._replace(stack=frame)],
                        maps=[(str(program), *Linked(program).mapping)])
        assert result.frames == [[handler, restorer, restorer + 8]]
        assert result.stacks[0]["truncated"] and "the handler's own stack" in result.stderr


@pytest.mark.parametrize("value", ["signed", "0xff"])
def test_a_mask_that_is_none_is_refused(value):
    result = run("--stacks", "--pac-mask", value)
    assert result.returncode == 2 and "0x007fff8000000000" in result.stderr
