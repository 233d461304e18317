"""Drives the fuzzing API on a thread of the mock kernel, and knows the true edges."""
from typing import NamedTuple

from builder import ISAS, Program
from edges import KINDS
from mock_kernel import MMAP2, PAUSE, RECORD, TRACE, Machine, Step, steps, user_scenario

RUN = ("enable", "play", "collect", "reset")
LOST, NO_COUNTERS = 1, 2
FORK = "main: nop; jcc .right; call left; jmp main; .right: call right; jmp main; " \
       "left: ret; right: ret"


class Result(NamedTuple):
    new_edges: int
    gaps: int = 0
    flags: int = NO_COUNTERS
    instructions: int = 0
    branches: int = 0


class Target:
    """A process that has FORK mapped."""

    def __init__(self, record, folder, protocol, version=2, **settings):
        self.machine, self.protocol = Machine(folder, protocol, **settings), protocol
        self.record = lambda scenario: record(
            scenario, protocol, pipe=True, context=None, return_compression=False,
            metadata_version=version)
        self.program = Program(ISAS[protocol], FORK, 0x400000, pie=True)
        self.machine.map(self.program)
        self.symfs = folder / "symfs"
        self.symfs.mkdir()

    def path(self, way, program=None, cpus=(0,)):
        """The trace of a run, with the records that the trace event writes, and its edges."""
        scenario = user_scenario(self.protocol)
        thread = scenario.spawn(program or self.program, cpu=None)
        for cpu in cpus:
            thread.wake(cpu)
            (thread.skip() if way == "left" else thread.take()).take().take().take()
            if self.protocol != "bts":
                thread.interrupt().sleep()
        return self.play(scenario)

    def play(self, scenario):
        self.capture = self.record(scenario)
        for program in scenario.programs:
            file = self.symfs / program.path.lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self.capture.image(program).read_bytes())
        script = steps(self.capture)
        self.mappings = [step for step in script if step[0] == RECORD and step.type == MMAP2]
        return [step for step in script if step.action == TRACE or step.type > MMAP2], \
            edges(self.capture.branches)

    def fuzz(self, runs, *words, status=0):
        script = [step for run in runs for step in (*run, Step(PAUSE))]
        words = words or ("attach", *RUN * len(runs))
        result = self.machine.run("mock_fuzzer", script, f"--symfs={self.symfs}", *words,
                                  status=status)
        self.stderr = result.stderr
        return [Result(*map(int, line.split())) for line in result.stdout.splitlines()]


def edges(branches):
    return {branch[-2:] for branch in branches if branch[-3] in KINDS}
