"""The fuzzing API on a thread of the mock kernel."""
import errno

import pytest

from builder import ISAS, Program, pmus
from builder.walks import random_scenario
from edges import KERNEL
from fuzzing import FORK, LOST, NO_COUNTERS, RUN, Result, Target
from mock_kernel import COLLISION, EXIT, OVERWRITE, PAGE, RECORD, TRUNCATED, Opened, Step, counted

PROTOCOLS = ["pt", "bts", "etm4", "ete"]


@pytest.fixture
def target(record, tmp_path):
    return lambda protocol, **settings: Target(record, tmp_path, protocol, **settings)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_new_edges_count_as_the_ring_goes_round(target, protocol):
    app = target(protocol)
    (left, first), (right, second) = app.path("left"), app.path("right")
    runs = [left] * 400 + [[], right, left]
    assert app.fuzz(runs, "--mmap-pages=1", "attach", *RUN * len(runs)) == \
        [Result(len(first))] + [Result(0)] * 400 + [Result(len(second - first)), Result(0)]
    assert first and second - first
    assert app.machine.opened == [Opened(-1, pmus.event_config(app.capture.options))]


def test_a_later_run_of_pt_has_no_sync_point(target):
    app = target("pt")
    (left, first), ((*_, trace), second) = app.path("left"), app.path("right")
    bare = trace._replace(data=trace.data.split(b"\x02\x23", 1)[1])
    assert app.fuzz([left, [bare]]) == [Result(len(first)), Result(len(second - first))]


@pytest.mark.parametrize("protocol, version", [("etm4", 1), ("etm4", 2), ("ete", 2)])
def test_a_thread_moves_between_coresight_units(target, protocol, version):
    app = target(protocol, version=version)
    (left, first), (right, second) = (app.path("left", cpus=(1, 3)), app.path("right", cpus=(2,)))
    if version == 1:  # Only the frames say where it ran.
        assert {step.cpu for step in left + right} == {0}
    assert app.fuzz([left, right]) == [Result(len(first)), Result(len(second - first))]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_blocks_outlast_runs_and_processes(target, protocol):
    """To start again it would need the file, which is gone."""
    app = target(protocol)
    (left, first), (right, second) = app.path("left"), app.path("right")
    other = app.machine.map(Program(ISAS[protocol], "nop", 0x400000, "/bin/fuzzer"), name="next")
    file, maps = app.symfs / "usr/bin/app", app.machine.folder / "proc/100/maps"
    assert app.fuzz([left, app.mappings + right], "attach", *RUN, "move", file, f"{file}.gone",
                    "move", other, maps, "attach", *RUN) == \
        [Result(len(first)), Result(len(second - first))]


@pytest.mark.parametrize("when", ["in the run", "between runs", "by another thread"])
@pytest.mark.parametrize("base", [0x400000, 0x7f0000000000], ids=["replacing", "new"])
def test_code_that_is_mapped_later(target, when, base):
    app = target("pt", threads=2 if when == "by another thread" else 1)
    plugin = Program("x86-64", FORK.replace("nop", "nop * 3"), base, "/usr/lib/plugin.so", pie=True)
    (left, first), (later, second) = app.path("left"), app.path("right", plugin)
    if when == "in the run":
        results = app.fuzz([left, app.mappings + later])
    elif when == "between runs":
        results = app.fuzz([left, app.mappings, later], "attach", *RUN, "play", *RUN)
    else:
        results = app.fuzz([left, later], "attach", *RUN, "move", app.machine.map(
            app.program, plugin, name="next"), app.machine.folder / "proc/100/maps", *RUN)
    assert results == [Result(len(first)), Result(len(second))]


@pytest.mark.parametrize("loss", ["truncated", "silent", "overwritten", "collision", "records",
                                  "busy"])
@pytest.mark.parametrize("protocol", ["pt", "bts", "etm4"])
def test_a_loss_is_reported_and_the_next_run_is_whole(target, protocol, loss):
    app = target(protocol)
    ((*records, trace), first), (right, second) = app.path("left"), app.path("right")

    def padded(size):
        return trace._replace(data=trace.data.ljust(size, b"\0"))

    damaged = {
        "truncated": [padded(2 * PAGE)],
        "silent": [padded(PAGE - 1 - (PAGE - 1) % trace.type), trace],
        "overwritten": [padded(3 * PAGE)._replace(flags=OVERWRITE)],
        "collision": [trace._replace(flags=COLLISION)],
        "records": [trace] + app.mappings * PAGE,
        "busy": [trace._replace(data=b"", flags=TRUNCATED)]}[loss]
    kept = set() if loss in ("overwritten", "busy") else first
    lost, whole = app.fuzz([records + damaged, right], "--mmap-pages=1", "attach", *RUN * 2)
    assert (lost.new_edges, lost.flags) == (len(kept), LOST | NO_COUNTERS)
    assert lost.gaps and "mmap-pages" in app.stderr
    assert whole == Result(len(second - kept))


def test_reset_drops_a_run_and_nothing_is_traced_between_runs(target):
    app = target("pt")
    left, first = app.path("left")
    assert app.fuzz([left] * 3, "attach", "enable", "play", "reset", "play", "collect", *RUN) == \
        [Result(0), Result(len(first))]


def test_counters(target):
    """They add up until a reset, stand still between runs, and are no use if they missed a part."""
    runs = [[counted(90, 9)], [counted(500, 50)], [counted(10, 1)], [counted(70, 7, running=4)],
            [counted(30, 3)]]
    assert target("pt", counters=1).fuzz(runs, "attach", *RUN[:3], "play", *RUN * 3) == \
        [Result(0, 0, 0, 90, 9), Result(0, 0, 0, 100, 10), Result(0), Result(0, 0, 0, 30, 3)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_filters(target, protocol):
    app = target(protocol)
    scenario = random_scenario(1, ISAS[protocol], True, unambiguous=protocol == "bts")
    run, all_edges = app.play(scenario)
    app.machine.map(*scenario.programs)
    app.machine.boot(scenario.kernel)
    user = sorted(edge for edge in all_edges if max(edge) < KERNEL)
    middle = user[len(user) // 2][0]
    for option, expected, sides in (
            (f"--cut-off={middle}", [edge for edge in user if max(edge) < middle], (1, 0)),
            ("--kernel-only", [edge for edge in all_edges if min(edge) >= KERNEL], (0, 1))):
        [result] = app.fuzz([run], f"--vmlinux={app.capture.vmlinux}", option, "attach", *RUN)
        assert (result.new_edges, result.gaps) == (len(expected), 0) and expected
        assert app.machine.opened[0][-2:] == sides


def test_the_run_in_which_the_thread_dies_counts(target):
    app = target("pt")
    left, first = app.path("left")
    death = Step(RECORD, type=EXIT, data=bytes(24))
    assert app.fuzz([left + [death]], "attach", *RUN, "enable", status=2) == [Result(len(first))]
    assert "has ended; attach to another" in app.stderr


@pytest.mark.parametrize("word", ["enable", "collect", "reset"])
def test_nothing_is_attached(target, word):
    app = target("pt")
    assert app.fuzz([], word, status=2) == [] and "attach() first" in app.stderr


def test_another_users_thread(target):
    app = target("pt", open_errno=errno.EACCES)
    assert app.fuzz([], "attach", status=2) == [] and "run as its user" in app.stderr
