"""Writes the capture behind docs/flame-graph.svg. In tests/: python3 -m builder.picture DIR"""
import random
import sys

from .capture import record
from .program import Program, kernel
from .scenario import Scenario

SERVER = """
    main:           call serve; jmp main
    serve:          nop * 4; call read_request; call parse_request; call render_page
                    call send_reply; ret
    read_request:   nop * 6; syscall; ret
    parse_request:  nop * 8; call parse_header; jcc parse_request; call check_token; ret
    parse_header:   nop * 14; call find_colon; call hash_name; ret
    find_colon:     nop * 9; jcc find_colon; ret
    hash_name:      nop * 16; ret
    check_token:    nop * 10; call sha256_block; ret
    sha256_block:   nop * 90; ret
    render_page:    nop * 12; call render_row; jcc render_page; ret
    render_row:     nop * 15; call escape_html; call format_number; ret
    escape_html:    nop * 18; jcc escape_html; call copy_bytes; ret
    format_number:  nop * 34; ret
    copy_bytes:     nop * 26; ret
    send_reply:     nop * 5; call compress; syscall; ret
    compress:       nop * 20; call longest_match; jcc compress; ret
    longest_match:  nop * 28; jcc longest_match; ret"""
KERNEL = """
    syscall_entry:  nop * 12; call socket_io; sysret
    socket_io:      nop * 30; call copy_user; ret
    copy_user:      nop * 70; ret"""


def scenario():
    """A server whose trace starts inside a request, and overflows once."""
    rng, machine = random.Random(3), Scenario(kernel("a64", KERNEL))
    thread = machine.spawn(Program("a64", SERVER, path="/usr/bin/server"))

    def go(count):
        for _ in range(count):
            thread.step(taken=rng.random() < 0.5)

    thread.unseen(lambda _: thread.to("render_row"))
    go(3000)
    thread.to("render_page").take().overflow().unseen(lambda _: thread.to("longest_match"))
    go(1000)
    return thread.to("main").take().scenario


if __name__ == "__main__":
    record(scenario(), "etm4", sys.argv[1])
