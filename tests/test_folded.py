"""--folded: each call stack with its weight."""
import pytest

from builder.simple import PACKETS, begin
from command import tracedec


def parse(text):
    lines = [line.rsplit(" ", 1) for line in text.splitlines()]
    stacks = [stack for stack, _ in lines]
    assert stacks == sorted(set(stacks), key=str.encode)
    return {stack: int(weight) for stack, weight in lines}


def folded(capture, *arguments):
    return parse(tracedec(capture, "--folded", *arguments).stdout)


NESTED = """
    main: nop; call work; call leaf; syscall
    work: nop; nop; call leaf; jmp tail
    tail: nop * 4; ret
    leaf: add; ret"""


def nested(record, protocol):
    scenario, thread = begin(protocol, NESTED, kernel=False)
    for _ in range(7):
        thread.take()
    return record(thread.syscall().scenario, protocol)


@pytest.mark.parametrize("protocol", PACKETS)
def test_each_run_counts_for_its_function_under_its_callers(record, protocol):
    assert folded(nested(record, protocol)) == \
        {"main": 4, "main;work": 4, "main;work;leaf": 2, "main;tail": 5, "main;leaf": 2}
