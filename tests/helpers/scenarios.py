"""Paths and events that the tests of several folders use."""
import itertools

from builder import kdebug
from builder.kdebug import IN_KERNEL, VALID, WIDE, Event, sample, stack
from builder.options import ISAS
from builder.walks import random_scenario


def busy(bits):
    """Two CPUs whose events alternate."""
    flags = VALID | (WIDE if bits == 64 else 0)
    first = sample(stack([0x80001000, 0x80002000, 0], flags | IN_KERNEL),
                   stack([16, 32, 48, 64, 80, 96], flags), ticks=24)
    second = sample(stack([0x100, 0x200, 0x300], flags), [Event(0x01400000, (1, 2, 3, 4))],
                    thread=8, cpu=1, ticks=48)
    birth = [Event(kdebug.NEW_THREAD, (8, 80)), kdebug.name(kdebug.NEW_THREAD_NAME, b"child", bits)]
    return birth + list(filter(None, sum(itertools.zip_longest(first, second), ())))


FIRMWARE = """
    main:       b.n .loop
    .loop:      nop; bl leaf; add.w; isb
    .test:      bne .loop
                it; b.it .loop
    .call:      svc; nop
    .pointer:   blx_r3
    .again:     b .loop
    .crash:     nop
    .udf:       udf
    leaf:       add.w
    .return:    bx_lr
    svcall:     nop; pop_pc
    systick:    nop; bx_lr
    pendsv:     add.w; bx_lr
    hard_fault: nop; b.n hard_fault
"""


def walk(record, protocol, kernel, **settings):
    scenario = random_scenario(7, ISAS[protocol], kernel or protocol == "bts",
                               unambiguous=protocol == "bts")
    return record(scenario, protocol, sync_period=100, **settings)
