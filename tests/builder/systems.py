"""Scenarios with several processes."""
from .program import Program, stub_kernel
from .scenario import Scenario

_LIBRARY_BASE = 0x7f0000001000


def worker(isa, name, padding):
    """A program for lap(). Those with different `padding` differ at the same addresses."""
    return Program(isa, f"""
        main:      nop * {padding}; jcc .work; udf
        .work:     call {name}_helper
        .indirect: icall; add * {padding}; syscall; jmp main
        {name}_helper: add; ret
        callback:  nop; ret
    """, path=f"/usr/bin/{name}")


def lap(thread, callee="callback"):
    """Goes once round a worker's loop, with an interrupt, and stops inside its system call."""
    if thread.in_kernel:
        thread.resume()
    thread.to("main").take().interrupt().resume()
    return thread.to(".indirect").take(callee).syscall()


def park(thread):
    """Brings a thread in a system call to where the stub kernel switches threads."""
    return thread.take().take("schedule").to(".switched") if thread.in_kernel else thread


def settle(thread):
    """Ends a worker's path on a branch that every protocol proves."""
    if thread.in_kernel:
        return thread.resume().to("main").take()
    return lap(thread)


def busy_machine(isa, kernel):
    """Four CPUs with fork, exec, exit, migration, a replaced library and a patched kernel."""
    old_plugin = Program(isa, "plugin: nop; jmp .out; udf; .out: ret", _LIBRARY_BASE,
                         "/usr/lib/old.so", pie=True)
    new_plugin = Program(isa, "plugin: call .inner; add; ret; .inner: add * 3; ret", _LIBRARY_BASE,
                         "/usr/lib/new.so", pie=True)
    scenario = Scenario(stub_kernel(isa) if kernel else None)
    shell, editor, server, viewer = (
        lap(scenario.spawn(worker(isa, name, cpu + 1), pid=100 * (cpu + 1), cpu=cpu))
        for cpu, name in enumerate(("shell", "editor", "server", "viewer")))

    # The shell forks. Its child runs the shell's code, and then a compiler's at the same address.
    child = park(shell).fork(150)
    lap(shell.switch_to(child))
    lap(child.exec(worker(isa, "compiler", 7)))

    # The editor gets a second thread, and loads one plugin over another for both.
    lap(editor.load(old_plugin), "plugin")
    helper = park(editor).fork(201, thread=True)
    lap(park(server).switch_to(helper), "plugin")
    park(lap(editor.load(new_plugin), "plugin"))
    lap(helper.wait(), "plugin")

    if kernel:
        for thread in child, editor, helper:
            thread.wait()
        viewer.patch(".key", "jmp .key_on")
        for thread in child, editor, helper:
            thread.wait()
        lap(viewer)

    # The shell and the server come back on other CPUs, and then the viewer does.
    lap(park(viewer).switch_to(shell))
    lap(editor.switch_to(server))
    lap(park(child.exit()).switch_to(viewer))
    for thread in shell, server, viewer, helper:
        settle(thread)
    return scenario
