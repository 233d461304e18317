"""Scenarios with known call stacks, for folded stacks, flame graphs and timelines."""
import os
import shutil

import pytest

from builder import ISAS, Program, Scenario
from builder.simple import begin

NESTED = """
    main: nop; call work; call leaf; syscall
    work: nop; nop; call leaf; jmp tail
    leaf: add; ret
    tail: nop * 4; ret"""
NESTED_WEIGHTS = {"main": 4, "main;work": 4, "main;work;leaf": 2, "main;tail": 5, "main;leaf": 2}
GAPPED = {"main;outer;[gap]": 0, "main?;outer?;[gap];inner": 2, "main?;outer?;[gap];last": 1}


def tool(name, *folders):
    """The path of a program; the test is skipped without it."""
    path = shutil.which(name, os.F_OK, os.pathsep.join([*os.get_exec_path(), *folders]))
    return path or pytest.skip(f"{name} is not installed")


def _run_nested(thread):
    for _ in range(7):
        thread.take()
    return thread.syscall()


def nested(protocol, **names):
    """Once through NESTED, whose functions get other `names`."""
    program, scenario = Program(ISAS[protocol], NESTED), Scenario()
    program.labels = {names.get(name, name): address for name, address in program.labels.items()}
    return _run_nested(scenario.spawn(program)).scenario


def two_threads():
    scenario = Scenario()
    for cpu, pid in enumerate((100, 200)):
        _run_nested(scenario.spawn(Program(ISAS["pt"], NESTED), pid=pid, cpu=cpu))
    return scenario


def gapped(protocol):
    """An overflow hides the call from outer to inner."""
    scenario, thread = begin(protocol, """
        main: call outer; udf
        outer: nop; jcc .on; .on: call inner; udf
        inner: nop; .here: nop; jcc last; udf
        last: syscall""", kernel=False)
    thread.take().skip().overflow().unseen(lambda t: t.to(".here")).take().syscall()
    return scenario


def resumed(protocol):
    """An overflow after which the trace resumes two calls deep, in a function that has a frame."""
    scenario, thread = begin(protocol, """
        main: call outer; syscall
        outer: call inner; .back: nop; ret
        inner: nop; jcc .on; .on: nop; .here: nop; jcc .call; .call: call leaf; ret
        leaf: nop; .deep: jcc .end; .end: ret""", kernel=False)
    thread.take().take().skip().overflow().unseen(lambda t: t.to(".here"))
    return thread.skip().take().skip().take().take().take().syscall().scenario


def recursion(depth):
    scenario, thread = begin("pt", """
        main: call down; syscall
        down: jcc .end; call down; ret; .end: call leaf; ret
        leaf: ret""", kernel=False)
    thread.take()
    for _ in range(depth - 1):
        thread.skip().take()
    return thread.take().take().take().syscall().scenario
