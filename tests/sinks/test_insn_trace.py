"""--insn-trace against the builder's truth, perf, objdump and Arm DS-5's own decodes."""
import json
import lzma
import os
import re
import shutil
import subprocess

import pytest

from builder import Program, Scenario, stub_kernel
from builder.isa import FORMS, Form, Op
from builder.simple import ALL, LOOP, begin, laps
from command import run, tracedec
from corpus import SIMPLEPERF, SMALL, first_difference, output, totals

GAP = " instruction trace error "


def instructions(text):
    return [line for line in text.splitlines() if not line.startswith(("#", GAP))]


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("protocol", ALL + ["etm3", "ptm"])
def test_a_line_for_each_instruction_and_one_for_the_exception(record, protocol):
    scenario, thread = begin(protocol, LOOP)
    laps(thread, 2).interrupt().resume()
    laps(thread, 2)
    capture = record(scenario, protocol)
    text = tracedec(capture, "--insn-trace", "-F", "ip,sym").stdout
    lines = instructions(text)
    assert len(lines) == capture.instructions
    assert "test main main leaf leaf test" in " ".join(line.split()[1] for line in lines)
    (entry,) = [branch for branch in capture.branches if branch[1] == "hw int"]
    (comment,) = re.findall(r"^# \[(.*)\] +hw int +(\w+) \S+ => +(\w+)", text, re.M)
    assert comment == ("IRQ" if capture.options.coresight else "exception",
                       f"{entry[2]:x}", f"{entry[3]:x}")
    listed = objects(tracedec(capture, "--insn-trace", "--json", "-F", "tid").stdout)
    assert listed.count({"tid": 100}) == len(listed) - 1 == capture.instructions


@pytest.mark.parametrize("protocol", ["etm4", "pt"])
def test_a_gap_stands_between_the_lines_as_perfs_error(record, protocol):
    scenario, thread = begin(protocol, LOOP, kernel=False)
    laps(thread, 2)
    capture = record(scenario, protocol)
    shutil.rmtree(capture.symfs / "usr")
    assert re.fullmatch(GAP + r"type 1 time \d+\.\d{9} cpu -?\d+ pid 100 tid 100 "
                        f"ip {thread.address('main'):#x} code 5: no image at offset .*\n",
                        tracedec(capture, "--insn-trace", status=1).stdout)
    (gap,) = objects(tracedec(capture, "--insn-trace", "--json", status=1).stdout)
    assert (gap["gap"], gap["address"]) == ("no image", hex(thread.address("main")))


def test_branches_can_show_their_instructions(record):
    scenario, thread = begin("pt", LOOP, kernel=False)
    laps(thread, 1)
    lines = tracedec(record(scenario, "pt"), "-F", "insn,insnlen,disasm").stdout.splitlines()
    assert lines[0] == "" and lines[2] == " ilen: 1 insn: c3\t\tret"


@pytest.mark.parametrize("name", SMALL + SIMPLEPERF + ["etm-fib", "pt-libxml2"])
def test_the_lines_are_as_many_as_the_summarys_instructions(case, name):
    lines = instructions(output(*case(name), "--insn-trace", "-F", "ip"))
    assert len(lines) == totals(*case(name))["instructions"]


def test_small_snapshots_lines_are_as_many_as_their_instructions(corpus):
    for path in corpus.glob("snapshots/*/snapshot.ini"):
        count = totals("-i", path.parent)["instructions"]
        if count > 100_000:
            continue
        lines = instructions(run("-i", path.parent, "--insn-trace", "-F", "ip,disasm").stdout)
        assert len(lines) == count, path
        assert not any("unreadable" in line for line in lines), path


def test_the_output_does_not_depend_on_the_threads(corpus):
    arguments = ["-i", corpus / "snapshots/tc2-ptm-rstk-t32", "-i", corpus / "snapshots/juno_r1_1",
                 "--insn-trace", "-F", "ip,disasm"]
    assert output(*arguments, "-j1") == run(*arguments, "-j4", piece_bytes=256).stdout


@pytest.mark.parametrize("name", ["pt-control-flow", "pt-loopy", "pt-real"])
def test_lines_equal_perfs(case, needs_perf, tmp_path, name):
    # perf has no names for a static program's PLT.
    fields = "+insnlen,-time" + (",-sym,-symoff" if name == "pt-real" else "")
    theirs = subprocess.run(
        ["perf", "script", "-f", *case(name), "--insn-trace", "-F", fields], text=True,
        capture_output=True, env=os.environ | {"HOME": str(tmp_path)}, check=True).stdout
    ours = output(*case(name), "--insn-trace", "-F", fields + ",-disasm")
    assert theirs and not first_difference(instructions(ours), instructions(theirs))


def objdump(tool, *arguments):
    """The mnemonic and operands at each address."""
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    text = subprocess.run([tool, "--no-show-raw-insn", *arguments], capture_output=True, text=True,
                          check=True).stdout
    return {int(address, 16): rest.split()
            for address, rest in re.findall(r"^ *([0-9a-f]+):\t(.*)", text, re.M)}


# Other spellings of one instruction. A disassembler is free to choose.
SYNONYMS = [set(names.split()) for names in """
    je jz; jne jnz; ja jnbe; jae jnb; jg jnle; jge jnl; sete setz; setne setnz; seta setnbe;
    setae setnb; setg setnle; setge setnl; cmove cmovz; cmovne cmovnz; cmova cmovnbe;
    cmovae cmovnb; cmovg cmovnle; cmovge cmovnl; movabs mov; movslq movsxd movsxdl; cltq cdqe;
    cltd cdq; cqto cqo; cwtl cwde; xchg nop; b.cs b.hs; b.cc b.lo; mov movz movn orr;
    bfi bfxil; uxtl ushll; sxtl sshll; mov umov ins""".split(";")]


def stem(words):
    prefixes = {"addr32", "data16", "cs", "ds", "notrack", "bnd", "lock", "rep", "repz", "repe"}
    return re.sub(r"^(mov[sz])(x[bwl]?|[bw][wlq])$", r"\1x",
                  next(word for word in words if word not in prefixes))


def agree(ours, theirs):
    pair = {stem(ours), stem(theirs)}
    return len(pair) == 1 or any(pair <= names for names in SYNONYMS) or \
        re.fullmatch(re.escape(min(pair, key=len)) + "s?[bwlqdxy]", max(pair, key=len))


@pytest.mark.parametrize("name, tool", [("pt-real", "x86_64-linux-gnu-objdump"),
                                        ("etm-real", "aarch64-linux-gnu-objdump")])
def test_mnemonics_agree_with_objdump_on_a_program(case, corpus, name, tool):
    theirs = objdump(tool, "-d", *(corpus / "made" / name).glob("symfs/usr/bin/*"))
    ours = {int(words[0], 16): words[1:] for words in
            map(str.split, instructions(output(*case(name), "--insn-trace", "-F", "ip,disasm")))}
    unknown = {address for address, words in ours.items() if words[0] == ".inst"}
    assert len(unknown) * 100 < len(ours) > 1000
    assert {(stem(ours[at]), stem(theirs[at])) for at in ours.keys() - unknown
            if not agree(ours[at], theirs[at])} == set()


def disassembled(record, monkeypatch, isa, codes):
    """Runs instructions, given as (Op, hex); the branches among them are returns."""
    for index, (op, code) in enumerate(codes):
        data = b"".join(bytes.fromhex(part)[::-1] for part in code.split())
        monkeypatch.setitem(FORMS[isa], f"raw{index}", Form(op, len(data), lambda *_, d=data: d))
    app = Program(isa, "main: " + "; ".join(f"raw{i}" for i in range(len(codes))) + "; jmp main")
    scenario = Scenario(stub_kernel("a64"))
    thread = scenario.spawn(app)
    for insn in app.instructions.values():
        if insn.op == Op.IJMP:
            thread.take(insn.end)
    thread.take()
    listed = objects(tracedec(record(scenario, "etm4"), "--insn-trace", "--json").stdout)
    return app, [line["disasm"] for line in listed[:len(codes)]]


def test_signed_branches_have_objdumps_names(record, monkeypatch, tmp_path):
    branches = "d65f0bff d65f0fff d61f083f d63f0c5f d71f0822 d73f0c3f".split()
    hints = "d503233f d50323ff d503245f d50320ff".split()
    app, ours = disassembled(record, monkeypatch, "a64", [(Op.PLAIN, code) for code in hints] +
                             [(Op.IJMP, code) for code in branches] + [(Op.PLAIN, "f8200041")])
    (tmp_path / "code").write_bytes(app.code)
    theirs = objdump("aarch64-linux-gnu-objdump", "-Dbbinary", "-maarch64", tmp_path / "code")
    assert ours[:-1] == [" ".join(words) for words in theirs.values()][:len(ours) - 1]
    assert ours[-1] in (".inst 0xf8200041", "ldadd x0, x1, [x2]")  # by Capstone's version


def test_t32_follows_it_blocks_and_knows_every_profile(record, monkeypatch, tmp_path):
    codes = ["1840", "bf06", "1840", "f04f 0101", "2002", "1840", "f3ef 8010", "f380 8811",
             "f3ef 8000", "e8d1 0faf"]
    app, ours = disassembled(record, monkeypatch, "t32", [(Op.PLAIN, code) for code in codes])
    (tmp_path / "code").write_bytes(app.code)
    theirs = objdump("arm-linux-gnueabihf-objdump", "-Dbbinary", "-marm", "-Mforce-thumb",
                     tmp_path / "code")
    assert [text.split()[0] for text in ours] == [words[0] for words in theirs.values()][:-1]
    assert ours[6:8] == ["mrs r0, primask", "msr basepri, r0"]


def test_m_profile_loops_name_the_targets_that_they_reach(corpus):
    listed = objects(output("-i", corpus / "snapshots/armv8_1m_branches", "--insn-trace", "--json",
                            "-F", "flags,addr,disasm"))
    loops = [line for line in listed if re.match("le |wls ", line.get("disasm", ""))]
    assert {line["disasm"].split()[0] for line in loops if "addr" in line} == {"le", "wls"}
    assert all(line["disasm"].endswith(line.get("addr", "")) for line in loops)


def ds5_addresses(path):
    with lzma.open(path, "rt") as file:
        return [int(address, 16) for address in re.findall(
            r"^(?:Instruction\t\d+\t)?\w+:0x(\w+)\t(?:0x)?[0-9A-F]+\t", file.read(), re.M)]


def stretches(snapshot, cpu):
    """A core's addresses, split at its gaps.

    DS-5 takes one instruction of the kernel's exit for a branch, although the trace has an
    exception return there. What it then misses, up to the eret, is left out.
    """
    text = output("-i", snapshot, "--insn-trace", "-F", "ip,disasm", "-C", cpu)
    text = re.sub(r"(ldp x14, x15, \[sp\], #0x10\n)(.*\tld[pr] .*\n)+.*\teret\n", r"\1", text)
    found = [[]]
    for line in text.splitlines():
        if line.startswith(GAP):
            found.append([])
        elif not line.startswith("#"):
            found[-1].append(int(line.split()[0], 16))
    return [stretch for stretch in found if stretch]


def as_text(addresses):
    return "".join(f"<{address:x}>" for address in addresses)


@pytest.mark.parametrize("name, dump, cpu", [
    *(("TC2", f"0x1{cpu}", cpu) for cpu in range(4)),
    *(("juno_r1_1", f"cpu_{cpu}", cpu) for cpu in (0, 1, 3, 5))])
def test_addresses_agree_with_ds5_outside_gaps(corpus, name, dump, cpu):
    snapshot = corpus / "snapshots" / name
    theirs = as_text(ds5_addresses(*snapshot.glob(f"*/*{dump}*.xz")))
    ours = stretches(snapshot, cpu)
    at = 0
    for number, stretch in enumerate(ours):
        found = theirs.find(as_text(stretch), at)
        assert found >= 0, f"stretch {number}, from {stretch[0]:x}"
        at = found + len(as_text(stretch))
    # Juno's kernel image is not the code that ran, and DS-5 walks on through it.
    assert sum(map(len, ours)) >= theirs.count("<") * (0.4 if name == "juno_r1_1" else 1)


def test_addresses_begin_with_ds5s_for_a_return_stack(corpus):
    snapshot = corpus / "snapshots/tc2-ptm-rstk-t32"
    theirs = ds5_addresses(*snapshot.glob("*/*.xz"))  # it stops after 10,000
    assert len(theirs) == 10_000 and stretches(snapshot, 0)[0][:len(theirs)] == theirs
