"""Rows that set tracedec beside another program."""
import os
import shlex
import struct
import subprocess
from functools import partial
from pathlib import Path
from typing import Mapping, Optional

from measure import Clock, Command, Failure, in_turn, to_pipe, warm
from row import (ROOT, TRACEDEC, Goal, Row, Target, Unavailable, as_fast, build, corpus, inputs,
                 memory, perf)

# What perf script is given, for each of tracedec's outputs. For counting it only decodes.
PERF_OPTIONS = {"branches": ["--itrace=b", "-F", "+flags,+addr"],
                "coverage=edges": ["--itrace=i100000000i"],
                "call-ret-trace": ["--call-ret-trace"], "folded": ["--call-ret-trace"]}
DECODINGS = 30  # in one process: the first is cold, and the rest are warm


def against_perf(case: str, view: str, times: Goal, mebibytes: Goal,
                 times_alone: Optional[Goal] = None, runs: int = 3) -> Row:
    """`times_alone` is the target with -j 1."""
    def commands(_: Path) -> Mapping[str, Command]:
        given = inputs(corpus(case))
        ours: Command = [TRACEDEC, *given, f"--{view}"]
        alone: Mapping[str, Command] = {"-j 1": [*ours, "-j1"]} if times_alone else {}
        return {"tracedec": ours, **alone,
                "perf": perf("script", "-f", *given, *PERF_OPTIONS[view])}

    alone_target = (as_fast("perf", times_alone, "-j 1"),) if times_alone else ()
    return Row(f"{Path(case).name}-{view.split('=')[-1]}", commands,
               (as_fast("perf", times), *alone_target, memory(mebibytes)), runs=runs)


def two_threads(case: str, times: Goal) -> Row:
    def commands(_: Path) -> Mapping[str, Command]:
        if len(os.sched_getaffinity(0)) < 2:
            raise Unavailable("there is only one processor")
        ours: Command = [TRACEDEC, *inputs(corpus(case))]
        return {"-j 2": [*ours, "-j2"], "-j 1": [*ours, "-j1"],
                "two of -j 1": ["sh", "-c", '"$@" & "$@" && wait $!', "-", *ours, "-j1"]}

    ceiling = Target("times is what two processes at once gain",
                     lambda costs: 2 * costs["-j 1"].seconds / costs["two of -j 1"].seconds)
    return Row(f"{Path(case).name}-j2", commands, (as_fast("-j 1", times, "-j 2"), ceiling),
               runs=50)


def _with_cat(case: str, folder: Path) -> tuple[Command, Command]:
    """--branches, and cat of its text."""
    ours: Command = [TRACEDEC, *inputs(corpus(case))]
    subprocess.check_call([*ours, "-q", "-o", folder / "text"])
    os.sync()  # or the disk's work would fall into the times
    return ours, ["cat", folder / "text"]


def into_pipe(case: str, times: Goal) -> Row:
    def commands(folder: Path) -> Mapping[str, Command]:
        return dict(zip(("tracedec", "cat"), _with_cat(case, folder)))

    return Row(f"{Path(case).name}-pipe", commands, (as_fast("cat", times),),
               partial(in_turn, clock=to_pipe), runs=7)


def only_copying(case: str) -> Row:
    """The limit: to read the input, and to make as many bytes as the output has."""
    def commands(folder: Path) -> Mapping[str, Command]:
        ours, _ = _with_cat(case, folder)
        size = (folder / "text").stat().st_size
        return {"tracedec": [*ours, "-j1"], "reading": ["cat", corpus(case) / "perf.data"],
                "writing": ["dd", "if=/dev/zero", "bs=48K", f"count={size}", "iflag=count_bytes"]}

    return Row(f"{Path(case).name}-limit", commands, (Target(
        "times the time of just reading and writing", lambda costs: costs["tracedec"].seconds
        / (costs["reading"].seconds + costs["writing"].seconds)),), runs=7)


def sampled_stacks(times: Goal) -> Row:
    """Records a busy program here. Neither command looks for inlined functions."""
    def commands(folder: Path) -> Mapping[str, Command]:
        subprocess.check_call(["gcc", "-O2", "-g", "-pthread", "-o", folder / "busy",
                               ROOT / "tests" / "programs" / "busy.c"])
        data = folder / "perf.data"
        if subprocess.call(perf("record", "-q", "-e", "cpu-clock", "--call-graph", "dwarf", "-o",
                                data, folder / "busy", "500000"),
                           env=os.environ | {"HOME": str(folder)}):
            raise Unavailable("perf cannot record here")
        return {"tracedec": [TRACEDEC, "-i", data, "--stacks"],
                "perf": perf("script", "-i", data, "--no-inline")}

    return Row("dwarf-stacks", commands, (as_fast("perf", times), memory()), runs=15)


def _feedback(trace: Path, *options: str) -> Command:
    command: Command = [TRACEDEC.parent / "bench" / "feedback", "--small-bitmap", *options,
                        *[trace] * DECODINGS]
    if int(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[0]) < 1000:
        raise Failure(f"the fuzzing API finds next to no edges in {trace}")
    return command


def against_libxdc(case: str, clock: Clock, times: Goal) -> Row:
    def commands(_: Path) -> Mapping[str, Command]:
        peer = shlex.split(os.environ.get("TRACEDEC_LIBXDC", ""))
        if not peer:
            raise Unavailable("set TRACEDEC_LIBXDC; see docs/performance.md")
        folder = corpus(case)
        images, trace = folder / "images.txt", folder / "trace.pt"
        places = ["@".join(line.rsplit(":", 1)) for line in images.read_text().split()]
        return {"tracedec": _feedback(trace, "--protocol=pt", "--cpu-model=6/94/3",
                                      *(f"--bin={folder}/{place}" for place in places)),
                "libxdc": [*peer, images, *[trace] * DECODINGS]}

    return Row(f"{Path(case).name}-{clock.__name__}", commands, (as_fast("libxdc", times),),
               partial(in_turn, clock=clock), runs=50)


def _one_buffer(perf_data: bytes) -> tuple[bytes, tuple[int, ...]]:
    """The frames and the registers of a capture that has one ETMv4 and one buffer."""
    at = struct.unpack_from("<Q", perf_data, 40)[0]
    registers: tuple[int, ...] = ()
    while at < len(perf_data):
        kind, _, size, first = struct.unpack_from("<IHHQ", perf_data, at)
        if kind == 70:  # AUXTRACE_INFO
            registers = struct.unpack_from("<6Q", perf_data, at + 64)
        if kind == 71:  # AUXTRACE
            return perf_data[at + size:at + size + first], registers
        at += size
    raise Failure("the capture holds no trace")


def against_opencsd(case: str, image: str, address: int, times: Goal) -> Row:
    def commands(scratch: Path) -> Mapping[str, Command]:
        peer, folder, trace = TRACEDEC.parent / "bench" / "opencsd", corpus(case), scratch / "trace"
        if not peer.exists():
            raise Unavailable("OpenCSD is not installed")
        frames, registers = _one_buffer((folder / "perf.data").read_bytes())
        trace.write_bytes(frames)
        return {"tracedec": _feedback(trace, f"--input={folder}/perf.data",
                                      f"--symfs={folder}/symfs"),
                "OpenCSD": [peer, folder / "symfs" / image, *map(hex, (address, *registers)),
                            trace, trace, trace]}

    return Row(f"{Path(case).name}-warm", commands, (as_fast("OpenCSD", times),),
               partial(in_turn, clock=warm), runs=15)


def against_reference(protocol: str, times: Goal) -> Row:
    """A long random walk, on one thread."""
    def commands(folder: Path) -> Mapping[str, Command]:
        build("scale", protocol, folder, "--repeat", "400")
        ours: Command = [TRACEDEC, *inputs(folder), "-k", folder / "vmlinux", "-j1",
                         "--coverage=edges"]
        return {"tracedec": ours, "OpenCSD": [*ours, "--engine=reference"]}

    return Row(f"{protocol}-engines", commands, (as_fast("OpenCSD", times),))
