"""The code by which threads share a parallel region.

The caller leads: it posts a job, works on it, closes it, and waits for the helpers that joined. It
takes whatever tasks are left, so a helper that is late, asleep or absent costs only its share.
A team runs one job at a time, and a caller that finds it busy works alone.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tensmith.lowering.codegen.functions import Function, kernel
from tensmith.lowering.codegen.memory import Pointer
from tensmith.lowering.codegen.values import INDEX, Index, Value
from tensmith.runtime import abi

if TYPE_CHECKING:
    from tensmith.lowering.codegen.builder import Builder

# The state word counts the helpers at work in its low bits, and the jobs so far in its high ones.
OPEN, NEXT_JOB = 1 << 16, 1 << 17
# An idle helper spins for some hundreds of microseconds, as the next job is often that near.
SPINS_BEFORE_SLEEP, SPINS_BEFORE_YIELD = 1 << 14, 1 << 9
_ASSEMBLY = {
    "x86_64": {"pause": "pause", "jump": "jmp *%r8"},
    "aarch64": {"pause": "isb", "jump": "br x4"},
}


def _read(word: Pointer) -> Value:
    order = "<{alignment = 8 : i64, ordering = 4 : i64}>"
    return word.k.effect(f'"llvm.load"({word.planes[0].name}) {order} : (!llvm.ptr) -> i64', INDEX)


def _write(word: Pointer, value: Index) -> None:
    operands = f"({word.k.value(value).name}, {word.planes[0].name})"
    order = "<{alignment = 8 : i64, ordering = 5 : i64}>"
    word.k.emit(f'"llvm.store"{operands} {order} : (i64, !llvm.ptr) -> ()')


def _update(word: Pointer, operation: str, value: Index) -> Value:
    """Change a word atomically, and return what it held."""
    operands = f"{word.planes[0].name}, {word.k.value(value).name}"
    return word.k.effect(f"llvm.atomicrmw {operation} {operands} acq_rel : !llvm.ptr, i64", INDEX)


def address(pointer: Value) -> Value:
    """Turn a pointer into an integer."""
    return pointer.k.pure(f"llvm.ptrtoint {pointer.name} : !llvm.ptr to i64", INDEX)


def call_address(k: Builder, function: Value, *arguments: Index) -> None:
    """Call an address. IREE's passes refuse indirect calls, so a bare jump stands between."""
    jump = _ASSEMBLY[k.target.architecture]["jump"]
    name = k.define(
        "llvm.func internal",
        "jump",
        "(%a: i64, %b: i64, %c: i64, %d: i64, %to: i64) attributes "
        '{no_inline, passthrough = ["naked"], sym_visibility = "private"} {\n'
        f'  llvm.inline_asm has_side_effects "{jump}", "~{{memory}}" : () -> ()\n'
        "  llvm.return\n}",
    )
    padded = [*arguments, *[0] * (4 - len(arguments)), function]
    names = ", ".join(k.value(item).name for item in padded)
    k.emit(f"llvm.call {name}({names}) : (i64, i64, i64, i64, i64) -> ()")


def _float_mode(k: Builder, mode: Value | None = None) -> Value:
    """Read or set the register that says whether denormals are flushed."""
    if k.target.architecture == "aarch64":
        if mode is None:
            return k.call_intrinsic("aarch64.get.fpcr", [], INDEX, pure=False)
        return k.call_intrinsic("aarch64.set.fpcr", [mode], None)
    word = k.local(np.uint32).pointer
    if mode is not None:
        word[0] = mode.astype(np.uint32)
    k.call_intrinsic("x86.sse.stmxcsr" if mode is None else "x86.sse.ldmxcsr", word.planes, None)
    return word[0].astype(INDEX)  # type: ignore[no-any-return]


def _idle(k: Builder, team: Pointer, spins: Value) -> None:
    pause = _ASSEMBLY[k.target.architecture]["pause"]
    k.emit(f'llvm.inline_asm has_side_effects "{pause}", "" : () -> ()')
    with k.when(spins & SPINS_BEFORE_YIELD - 1 == SPINS_BEFORE_YIELD - 1):
        call_address(k, team[abi.YIELD])


def _member(team: Pointer, number: Index) -> Pointer:
    return team + abi.MEMBERS + number * abi.LINE


@kernel()
def _work(k: Builder, team: Pointer, me: Value) -> None:
    """Take the tasks of one's own share, then those of the others."""
    function, context, slots, stacks, share, count, workers = (team[abi.JOB + i] for i in range(7))
    with k.loop(k.select(me < workers, workers, 0)) as step:
        victim = (me + step) % workers
        first, end = count * victim // workers, count * (victim + 1) // workers
        with k.forever():
            task = first + _update(_member(team, victim) + abi.NEXT, "add", 1)
            k.leave(task >= end)
            call_address(k, function, context, stacks + me * share, slots, task)


@kernel()
def share_out(
    k: Builder, function: Value, slots: Value, stacks: Value, share: Value, count: Value
) -> None:
    """Call `function` for each task. A worker's scratch is `share` bytes of `stacks`."""
    function, context, slots, stacks = map(address, (function, k.function.context, slots, stacks))
    team = k.pointer(k.header(abi.TEAM), INDEX)
    workers = k.minimum(k.header(abi.WORKERS), count)
    alone = k.variable(True)
    with k.when(workers > 1):
        alone.value = _update(team + abi.OWNER, "xchg", 1) != 0
    with k.when(alone.value), k.loop(count) as task:
        call_address(k, function, context, stacks, slots, task)
    with k.otherwise():
        job = function, context, slots, stacks, share, count, workers, _float_mode(k)
        for i, word in enumerate(job):
            team[abi.JOB + i] = word
        with k.loop(workers) as number:
            _member(team, number)[abi.NEXT] = 0
        state = team + abi.STATE
        _update(state, "add", NEXT_JOB + OPEN)
        with k.when(_read(team + abi.SLEEPERS) > 0), k.loop(1, workers) as number:
            member = _member(team, number)
            with k.when(_update(member + abi.ASLEEP, "xchg", 0) != 0):
                call_address(k, team[abi.RELEASE], member[abi.LOCK])
        _work(k, team, k.value(0))
        _update(state, "sub", OPEN)
        with k.loop(1 << 62) as spins:
            k.leave(_read(state) & OPEN - 1 == 0)
            _idle(k, team, spins)
        _write(team + abi.OWNER, 0)


def helper_loop(k: Builder) -> Value:
    """Define what a helper thread runs, given its line of the team, and return its address."""
    with k.writing(Function(k, threaded=False)) as function:
        member = Pointer((function.context,), INDEX)
        team, me = k.pointer(member[abi.HOME], INDEX), member[abi.NUMBER]
        state, seen, spins = team + abi.STATE, k.variable(0), k.variable(0)
        with k.forever():
            k.leave(_read(team + abi.STOP) != 0)
            job = _read(state) // NEXT_JOB
            with k.when(job != seen.value):
                seen.value, spins.value = job, 0
                with k.when(_update(state, "add", 1) & OPEN != 0):
                    _float_mode(k, team[abi.JOB + 7])
                    _work(k, team, me)
                _update(state, "sub", 1)
            _idle(k, team, spins.value)
            spins.value += 1
            with k.when(spins.value > SPINS_BEFORE_SLEEP):
                spins.value = 0
                _update(team + abi.SLEEPERS, "add", 1)
                _write(member + abi.ASLEEP, 1)
                call_address(k, team[abi.WAIT], member[abi.LOCK], 1)
                _update(team + abi.SLEEPERS, "sub", 1)
        callee = k.finish("helper", [], inline=False)
    return address(k.address_of(callee.name))
