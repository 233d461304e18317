"""Processes that walk through random programs on several CPUs, and their true stacks."""
import random
from collections import Counter

from builder import ISAS, Scenario
from builder.isa import Op
from builder.walks import random_program

FUNCTIONS = 12


class Process:
    """Walks with no stray jump or return, so that it knows the stack of each instruction."""

    def __init__(self, scenario, program, pid):
        self.thread = scenario.spawn(program, pid=pid, cpu=None)
        self.names = {address: name for name, address in program.labels.items() if name[0] != "."}
        self.stack = ["main"]
        self.weights = Counter()  # the instructions of each folded stack
        self.transfers = []  # each call and return: its kind, and the stacks before and after

    def _step(self, rng):
        """Runs one instruction, and tells whether it was a conditional branch that was taken."""
        thread, before = self.thread, tuple(self.stack)
        op, in_main = thread.next.op, len(before) == 1
        self.weights[";".join(before)] += 1
        taken = in_main or rng.random() < 0.4
        thread.step(f"f{rng.randrange(FUNCTIONS)}" if op is Op.ICALL else None, taken=taken)
        if op in (Op.CALL, Op.ICALL):
            self.stack.append(self.names[thread.pc])
            self.transfers.append(("call", before, tuple(self.stack)))
        elif op is Op.RET:
            self.stack.pop()
            self.transfers.append(("return", before, tuple(self.stack)))
        return op is Op.JCC and taken

    def run(self, rng, steps):
        for _ in range(steps):
            self._step(rng)
        while not self._step(rng):
            pass
        self.thread.interrupt()


def busy_processes(protocol, count=6, cpus=4, rounds=10, steps=250):
    """A scenario and its processes. Pairs of them share a program, and all change CPUs."""
    rng, scenario = random.Random(1), Scenario()
    programs = [random_program(rng, ISAS[protocol], FUNCTIONS, 8, ("syscall", "ijmp", "icall"),
                               path=f"/usr/bin/app{number}") for number in range(count // 2)]
    processes = [Process(scenario, programs[number // 2], 100 + number) for number in range(count)]
    for _ in range(rounds):
        running = rng.sample(processes, cpus)
        for cpu, process in enumerate(running):
            process.thread.wake(cpu)
            process.run(rng, steps)
        for process in running:
            process.thread.sleep()
    return scenario, processes
