"""The benchmarks. docs/performance.md has the figures.

Each pair of numbers is (target, floor). The floor is a safe step on the bad side of what a healthy
build measures, so for memory and growth it is an upper limit.
"""
from growth import golden_of_threads, ten_gigabytes, tenfold
from measure import cold, warm
from peers import (against_libxdc, against_opencsd, against_perf, against_reference, into_pipe,
                   only_copying, sampled_stacks, two_threads)
from seeks import last_branches, time_window
from serial import serial_share
from shapes import heavy

ROWS = [
    # Times as fast as perf; MiB; times as fast with -j 1
    against_perf("made/etm-big", "branches", (200, 100), (64, 128), (120, 60)),
    against_perf("made/etm-smp-big", "branches", (200, 100), (64, 128), (120, 60)),
    against_perf("made/pt-big", "branches", (200, 100), (64, 128), (120, 60)),
    against_perf("captures/etm-cc1", "branches", (30, 15), (64, 128)),
    against_perf("captures/pt-qemu", "branches", (30, 15), (64, 128)),
    against_perf("made/etm-big", "coverage=edges", (100, 50), (64, 128), runs=10),
    against_perf("made/pt-big", "coverage=edges", (25, 12.5), (64, 128), runs=20),
    against_perf("captures/etm-cc1", "coverage=edges", (30, 15), (64, 128), runs=20),
    against_perf("made/pt-big", "call-ret-trace", (20, 10), (64, 128)),
    against_perf("made/pt-big", "folded", (30, 15), (64, 128)),

    # Times as fast
    two_threads("made/etm-big", (1.7, 0.85)),
    two_threads("made/etm-smp-big", (1.7, 0.85)),
    two_threads("made/pt-big", (1.7, 0.85)),
    into_pipe("made/etm-big", (1, 0.5)),
    into_pipe("made/etm-smp-big", (1, 0.5)),
    into_pipe("made/pt-big", (1, 0.5)),
    only_copying("made/etm-big"),
    only_copying("made/etm-smp-big"),
    only_copying("made/pt-big"),
    against_libxdc("raw/pt-mruby", cold, (2, 1)),
    against_libxdc("raw/pt-qemu", cold, (2, 1)),
    against_libxdc("raw/pt-mruby", warm, (1.2, 0.6)),
    against_libxdc("raw/pt-qemu", warm, (1.2, 0.6)),
    against_opencsd("captures/etm-cc1", "cc1", 0x400000, (80, 40)),
    against_reference("etm3", (10, 5)),
    against_reference("ptm", (10, 5)),
    sampled_stacks((5, 2.5)),

    # Times as fast as perf; MiB, both with -j 2 and with -j 16
    heavy("pt-mtc", "branches", (120, 60), (96, 192)),
    heavy("pt-mtc", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("pt-cycles", "branches", (80, 40), (96, 192)),
    heavy("pt-cycles", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("pt-processes", "branches", (100, 50), (96, 192)),
    heavy("pt-processes", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("pt-wide", "branches", (40, 20), (256, 512)),
    heavy("pt-wide", "coverage=edges", (8, 4), (256, 512)),
    heavy("pt-forks", "branches", (5, 2.5), (96, 192)),
    heavy("pt-forks", "coverage=edges", (5, 2.5), (96, 192)),
    heavy("etm-times-a64", "branches", (120, 60), (96, 192)),
    heavy("etm-times-a64", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("etm-cycles-a64", "branches", (80, 40), (96, 192)),
    heavy("etm-cycles-a64", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("etm-processes-a64", "branches", (100, 50), (96, 192)),
    heavy("etm-processes-a64", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("etm-wide-a64", "branches", (40, 20), (256, 512)),
    heavy("etm-wide-a64", "coverage=edges", (8, 4), (256, 512)),
    heavy("etm-forks-a64", "branches", (5, 2.5), (96, 192)),
    heavy("etm-forks-a64", "coverage=edges", (5, 2.5), (96, 192)),
    heavy("etm-times-t32", "branches", (120, 60), (96, 192)),
    heavy("etm-times-t32", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("etm-cycles-t32", "branches", (80, 40), (96, 192)),
    heavy("etm-cycles-t32", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("etm-processes-t32", "branches", (100, 50), (96, 192)),
    heavy("etm-processes-t32", "coverage=edges", (15, 7.5), (96, 192)),
    heavy("etm-wide-t32", "branches", (40, 20), (256, 512)),
    heavy("etm-wide-t32", "coverage=edges", (8, 4), (256, 512)),
    heavy("etm-forks-t32", "branches", (5, 2.5), (96, 192)),
    heavy("etm-forks-t32", "coverage=edges", (5, 2.5), (96, 192)),
    heavy("etm-execs-a64", "branches"),
    heavy("etm-execs-a64", "coverage=edges"),

    # Times as fast as perf, and times the time of --folded
    time_window("heavy/pt-mtc", (2, 1)),
    last_branches("made/pt-big", (1, 2)),

    # The serial share of the processor time, in percent
    serial_share("heavy/pt-mtc", "branches", (10, 20)),
    serial_share("heavy/pt-mtc", "coverage=edges", (10, 20)),
    serial_share("heavy/pt-mtc", "folded", (10, 20)),
    serial_share("heavy/pt-processes", "branches", (10, 20)),
    serial_share("heavy/pt-processes", "coverage=edges", (10, 20)),
    serial_share("heavy/pt-processes", "folded", (10, 20)),

    # Times the time, of which a fifth is left for noise; times the memory
    tenfold("etm4", "trace", "--repeat", 500, (12, 24), (1.2, 2.4)),
    tenfold("pt", "trace", "--repeat", 500, (12, 24), (1.2, 2.4)),
    tenfold("pt", "folded", "--repeat", 500, (12, 24), (1.2, 2.4), view="folded"),
    tenfold("pt", "call-ret-trace", "--repeat", 500, (12, 24), (1.2, 2.4), view="call-ret-trace"),
    tenfold("etm4", "threads", "--threads", 500, (12, 24)),
    tenfold("pt", "threads", "--threads", 500, (12, 24)),
    tenfold("etm4", "mappings", "--mappings", 500, (12, 24)),
    tenfold("pt", "mappings", "--mappings", 500, (12, 24)),
    tenfold("etm4", "forks", "--forks", 1000, (12, 24)),
    tenfold("pt", "forks", "--forks", 1000, (12, 24)),
    tenfold("etm4", "remappings", "--remappings", 1000, (12, 24)),
    tenfold("pt", "remappings", "--remappings", 1000, (12, 24)),
    tenfold("pt", "files", "--files", 1000, (12, 24), view="profile=bolt"),

    # MiB
    golden_of_threads("pt", 30_000, (300, 600)),

    # Times the time of as much trace in small files; MiB
    ten_gigabytes("etm4", (1.2, 2.4), (200, 400)),
    ten_gigabytes("pt", (1.2, 2.4), (200, 400)),
]
