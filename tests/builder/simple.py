"""Shorthands for scenarios with one thread."""
from .options import ISAS
from .program import Program, stub_kernel
from .scenario import Scenario

ARM = ["etm4", "ete"]
PACKETS = ARM + ["pt"]  # the protocols that can start, stop and overflow
ALL = PACKETS + ["bts"]  # those of both engines

LOOP = "main: nop; call leaf; test: jcc main; udf; leaf: add; ret"


def begin(protocol, listing, kernel=True, libraries=(), **settings):
    """A scenario, and its thread 100 at the listing's start. `settings` go to Program."""
    isa = ISAS[protocol]
    scenario = Scenario(stub_kernel(isa) if kernel else None)
    return scenario, scenario.spawn(Program(isa, listing, **settings), *libraries)


def laps(thread, count):
    """Goes round LOOP."""
    for _ in range(count):
        thread.to("test").take()
    return thread
