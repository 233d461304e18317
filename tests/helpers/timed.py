"""Captures of several CPUs that run at once, with many timestamps and sync points."""
import itertools
import random

import builder
from builder import ISAS, Program, Scenario
from builder.isa import Op
from builder.walks import random_program, wander
from command import tracedec
from processes import FUNCTIONS, Process

CLOCKS = {"pt-tsc": ("pt", {"mtc": False}), "pt-mtc": ("pt", {}), "pt-cyc": ("pt", {"cyc": True}),
          "etm4": ("etm4", {})}
CPUS = 3
# Threads, and the bytes of a piece and of the cache of code. No output may depend on them.
SETUPS = [(1, 16, 20_000), (2, 64, None), (8, 64, 20_000), (2, None, 20_000), (8, 16, None)]


def in_each_setup():
    """A function that gives the command's output, and takes the next setup at each call."""
    setups = itertools.cycle(SETUPS)

    def output(*arguments):
        jobs, piece_bytes, cache_bytes = next(setups)
        return tracedec(*arguments, f"-j{jobs}", piece_bytes=piece_bytes,
                        cache_bytes=cache_bytes).stdout
    return output


def seconds(*times):
    """A range for --time, from nanoseconds. None leaves an end out."""
    return ",".join("" if time is None else f"{time // 10**9}.{time % 10**9:09}" for time in times)


def _record(scenario, clock, directory, **settings):
    protocol, options = CLOCKS[clock]
    return builder.record(scenario, protocol, directory, per_cpu=True, **options, **settings)


def twins(clock, directory, kernel, seed=1):
    """One thread's exceptions, gaps and stray returns, recorded with a clock and without."""
    protocol, rng = CLOCKS[clock][0], random.Random(seed)
    scenario = Scenario(builder.stub_kernel(ISAS[protocol]) if kernel else None)
    program = random_program(rng, ISAS[protocol])
    thread = scenario.spawn(program).take()
    for _ in range(12):
        wander(thread, rng, program, rng.randrange(60), exceptions=0.03, overflows=0.02)
        thread.wait(rng.choice((200, 1000, 30_000)))
    if not kernel:
        thread.interrupt()
    return (_record(scenario, clock, directory / "timed", sync_period=60),
            builder.record(scenario, protocol, directory / "untimed"))


class Caller(Process):
    """Also knows its instructions, and which of them belong to each call."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.addresses = []
        self.calls = [["main", 0, None]]  # the stack, and where in `addresses` it begins and ends
        self._open = self.calls[:]

    def _step(self, rng):
        self.addresses.append(self.thread.pc)
        taken = super()._step(rng)
        if len(self.stack) > len(self._open):
            self.calls.append([";".join(self.stack), len(self.addresses), None])
            self._open.append(self.calls[-1])
        elif len(self.stack) < len(self._open):
            self._open.pop()[2] = len(self.addresses)
        return taken

    def run_to_timestamp(self, rng):
        for _ in range(rng.randrange(60)):
            self._step(rng)
        while not self._step(rng):
            pass
        self.thread.wait(rng.choice((200, 1000, 30_000)))


def calling(clock, directory, rounds=3, seed=1):
    """Processes that change CPUs, with no gaps. Gives the capture and the Callers."""
    rng, scenario = random.Random(seed), Scenario()
    program = random_program(rng, ISAS[CLOCKS[clock][0]], FUNCTIONS, 4, ("ijmp", "icall"))
    callers = [Caller(scenario, program, 100 + number) for number in range(CPUS + 1)]
    for _ in range(rounds):
        running = rng.sample(callers, CPUS)
        for cpu, caller in enumerate(running):
            caller.thread.wake(cpu)
        for caller in running * 3:
            caller.run_to_timestamp(rng)
        for caller in running:
            caller.run(rng, 20)
            caller.thread.sleep()
    return _record(scenario, clock, directory, sync_period=60), callers


def eventful(clock, directory, rounds=12, kernel=False, seed=1):
    """Threads that change CPUs, lose trace, and map new code over old."""
    isa, rng = ISAS[CLOCKS[clock][0]], random.Random(seed)
    scenario = Scenario(builder.stub_kernel(isa) if kernel else None)
    programs = [random_program(rng, isa, path=f"/usr/bin/app{number}")
                for number in range(CPUS + 1)]
    threads = [(scenario.spawn(program, pid=100 + number, cpu=None), program)
               for number, program in enumerate(programs)]
    for number in range(rounds):
        running = rng.sample(threads, CPUS)
        for cpu, (thread, _) in enumerate(running):
            thread.wake(cpu)
        for thread, program in running * 6:
            wander(thread, rng, program, rng.randrange(120), exceptions=0.01, overflows=0.002)
            thread.wait(rng.choice((200, 1000, 30_000)))
        thread, program = running[0]
        thread.load(Program(isa, f"plugin: add * {number % 3 + 1}; ret", 0x10000000,
                            f"/usr/lib/plugin{number % 3}.so", pie=True))
        thread.interrupt().resume(next(address for address, each in program.instructions.items()
                                       if each.op is Op.ICALL))
        thread.take("plugin").take()
        for thread, program in running:
            wander(thread, rng, program, 5, exceptions=0)
            thread.interrupt()
            if kernel:
                thread.take()
            thread.sleep()
        if number % 4 == 3:
            scenario.flush()
    return _record(scenario, clock, directory, sync_period=100)
