"""Random programs, and random walks through them."""
import random

from .isa import FORMS, Op
from .program import Program, stub_kernel
from .scenario import Scenario

_PLAIN = {"a64": "nop add ldr ldadd paciasp dsb isb", "a32": "nop add isb", "t32": "nop add.w isb",
          "x86-64": "nop add wide_nop mov rep barrier", "x86-32": "nop add wide_nop mov inc rep"}
_CONDITIONAL = {"a64": "b.ne cbz tbz", "a32": "bne", "t32": "bne"}
_RETURNS = {"a64": "ret retaa", "a32": "bx_lr pop_pc", "t32": "bx_lr pop_pc"}
_KERNEL_ISAS = {"t32": "a32", "x86-32": "x86-64"}
_MAX_DEPTH = 80  # deeper than any return stack


def random_program(rng, isa, functions=6, blocks=6, without=(), **settings):
    """Functions f0, f1 and so on, of blocks .f0_0, .f0_1 and so on; `main` calls them for ever.

    Direct jumps go forward and direct calls to later functions, so every loop has packets.
    `without` names forms of return, or `syscall`, to leave out of the functions.
    """
    returns = [name for name in _RETURNS.get(isa, "ret ret_imm").split() if name not in without]
    lines = ["main: nop; call f0; icall; jcc main; syscall; jmp main"]
    for f in range(functions):
        lines.append(f"f{f}:")
        for b in range(blocks):
            plain = rng.choices(_PLAIN[isa].split(), k=rng.choice((0, 0, 1, 2, 4)))
            condition = rng.choice(_CONDITIONAL.get(isa, "jcc").split())
            endings = [f"{condition} .f{f}_{rng.randint(0, blocks)}"] * 4 + \
                [f"jmp .f{f}_{rng.randint(b + 1, blocks)}", "icall", "syscall", "nop"]
            if f + 1 < functions:
                endings += [f"call f{rng.randrange(f + 1, functions)}"] * 2
            if "ijmp" in FORMS[isa]:
                endings.append("ijmp")
            endings = [ending for ending in endings if ending not in without]
            lines.append(f".f{f}_{b}: " + "; ".join(plain + [rng.choice(endings)]))
        lines.append(f".f{f}_{blocks}: " + rng.choice(returns))
    return Program(isa, "\n".join(lines), **settings)


def _step(thread, rng, program):
    op, target = thread.next.op, None
    if thread.in_kernel:
        target = "schedule" if op is Op.ICALL else None
    elif op in (Op.ICALL, Op.IJMP) or op is Op.RET and (not thread.calls or rng.random() < 0.03):
        prefix = "f" if op is Op.ICALL else ".f"
        target = rng.choice([label for label in program.labels if label.startswith(prefix)])
    thread.step(target, taken=rng.random() < 0.5)
    del thread.calls[:-_MAX_DEPTH]


def wander(thread, rng, program, steps, exceptions=0.05, overflows=0.0, unambiguous=False):
    """Walks on at random; the rates are for each step. Ends in user space, after a taken branch.

    `unambiguous` leaves out the exceptions that BTS cannot tell from a branch: those in the
    kernel, and those just before a system call.
    """
    for _ in range(steps):
        allowed = len(thread.exceptions) < 3 and not (
            unambiguous and (thread.in_kernel or thread.next.op is Op.SYSCALL))
        if allowed and rng.random() < exceptions:
            rng.choice((thread.fault, thread.interrupt))()
        elif not thread.in_kernel and rng.random() < overflows:
            _reach_branch(thread, rng, program)
            thread.overflow().move(rng.choice(list(program.labels)))
            _reach_branch(thread, rng, program)
        else:
            _step(thread, rng, program)
    _reach_branch(thread, rng, program)
    return thread


def _reach_branch(thread, rng, program):
    """Runs through a branch in user space that has a packet in every protocol."""
    while thread.in_kernel or thread.next.op not in (Op.JCC, Op.RET, Op.ICALL, Op.IJMP):
        _step(thread, rng, program)
    if thread.next.op is Op.JCC:
        thread.take()
    else:
        _step(thread, rng, program)


def random_scenario(seed, isa, kernel, steps=1500, without=(), **rates):
    """One thread in one random program; `rates` go to wander()."""
    rng = random.Random(seed)
    pie = rng.random() < 0.5 and isa in ("a64", "x86-64")
    program = random_program(rng, isa, without=without, pie=pie,
                             base=0x5555deadf000 + 4 * rng.randrange(1024) if pie else None)
    scenario = Scenario(stub_kernel(_KERNEL_ISAS.get(isa, isa)) if kernel else None)
    thread = wander(scenario.spawn(program).take(), rng, program, steps, **rates)
    if not kernel:
        thread.interrupt()
    return scenario
