"""The code by which a call reaches its host: C functions, and Python through the monitor.

The monitor is the words before the context (see `runtime/abi.py`). In a C library and under IREE's
own tools they are 0: nothing is asked, and only a failed check stops the call.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensmith.lowering.codegen.functions import Definition, Linkage, kernel
from tensmith.lowering.codegen.memory import Pointer
from tensmith.lowering.codegen.values import INDEX, Index, Value
from tensmith.lowering.target import Assembly
from tensmith.runtime import abi

if TYPE_CHECKING:
    from tensmith.lowering.codegen.builder import Builder

# A loop reads the clock after about so many cycles, which makes that a thousandth of its time.
# The estimate of a step may be ten thousand times too low before Ctrl-C gets slow.
CYCLES_BETWEEN_LOOKS = 1 << 16
# An inner loop is often far shorter than its bound, and would then pay much for looking. It leaves
# that to the loop around it, unless it may run for more than so many periods between looks.
INNER_LOOK_PERIODS = 256
# As the monitor's `STOPPED`: Python refused a request. A failed check puts its own number there.
REFUSED = -1
# Each poll takes the GIL.
_POLLS_PER_SECOND = 5


def address(pointer: Value) -> Value:
    """Turn a pointer into an integer."""
    return pointer.k.pure(f"llvm.ptrtoint {pointer.name} : !llvm.ptr to i64", INDEX)


def call_address(k: Builder, function: Value, *arguments: Index) -> Value:
    """Call an address with up to four integers, and return the integer that it returns, if any.

    IREE's passes refuse indirect calls, so a bare jump stands between.
    """
    jump = k.target.isa.jump_to_fifth_argument
    body = (
        "(%a: i64, %b: i64, %c: i64, %d: i64, %to: i64) -> i64 attributes "
        '{no_inline, passthrough = ["naked"], sym_visibility = "private"} {\n'
        f'  %r = llvm.inline_asm has_side_effects "{jump}", "=r,~{{memory}}" : () -> i64\n'
        "  llvm.return %r : i64\n}"
    )
    name = k.define("jump", Definition(Linkage.APART, body, parameters=["i64"] * 5, result="i64"))
    k.function.uses.append(name)
    padded = [*arguments, *[0] * (4 - len(arguments)), function]
    names = ", ".join(k.value(item).name for item in padded)
    return k.effect(f"llvm.call {name}({names}) : (i64, i64, i64, i64, i64) -> i64", INDEX)


def float_mode(k: Builder) -> Value:
    """Read the register that says whether denormals are flushed."""
    isa = k.target.isa
    if not isa.float_mode_in_memory:
        return k.call_intrinsic(isa.get_float_mode, [], INDEX, pure=False)
    word = k.local(np.uint32).pointer
    k.call_intrinsic(isa.get_float_mode, word.planes, None)
    return word[0].astype(INDEX)  # type: ignore[no-any-return]


def set_float_mode(k: Builder, mode: Value) -> None:
    """Set the register that `float_mode` reads."""
    if k.target.isa.float_mode_in_memory:
        word = k.local(np.uint32).pointer
        word[0] = mode.astype(np.uint32)
        [mode] = word.planes
    k.call_intrinsic(k.target.isa.set_float_mode, [mode], None)


def _run(k: Builder, code: Assembly) -> Value:
    text = f'llvm.inline_asm has_side_effects "{code.text}", "{code.constraints}" : () -> i64'
    return k.effect(text, INDEX)


def clock(k: Builder) -> Value:
    """Read the CPU's own clock, which takes some tens of cycles."""
    return _run(k, k.target.isa.clock)


def _ticks_between_polls(k: Builder) -> Value:
    rate = k.target.isa.ticks_per_second
    ticks: Value = k.value((rate if isinstance(rate, int) else _run(k, rate)) // _POLLS_PER_SECOND)
    return ticks


def monitor_words(k: Builder) -> Pointer:
    """Return the address that the monitor's words are counted from."""
    return Pointer((k.function.context,), INDEX)


def is_stopped(k: Builder) -> Value:
    return (monitor_words(k) + abi.STOPPED).atomic_load() != 0  # type: ignore[no-any-return]


@kernel()
def _ask(k: Builder, handler: Value, request: Pointer) -> Value:
    """Call Python, which needs its denormals, and return whether the call may go on."""
    with k.when(handler != 0):
        mode = float_mode(k)
        set_float_mode(k, k.value(k.target.isa.usual_float_mode))
        call_address(k, handler, address(request.planes[0]))
        set_float_mode(k, mode)
    return (handler == 0) | (request[0] == abi.GRANTED)  # type: ignore[no-any-return]


def ask(k: Builder, handler: int, request: Sequence[Index]) -> Value:
    """Pass some words to one of the monitor's handlers, and return whether it granted them."""
    memory = k.local(INDEX, len(request)).pointer
    for i, word in enumerate(request):
        memory[i] = word
    return _ask(k, monitor_words(k)[handler], memory)


@kernel()
def poll(k: Builder) -> None:
    """Let Python handle its signals, if this is the thread for that and it has been a while."""
    monitor, now = monitor_words(k), clock(k)
    # Without its sign, a clock that was set back counts as a long time too.
    elapsed = (now - monitor[abi.LAST_POLL]).view("u8")
    due = (monitor[abi.ON_POLL] != 0) & (elapsed > _ticks_between_polls(k).view("u8"))
    with k.when(due):
        thread = call_address(k, monitor[abi.THREAD_ID])
        with k.when(thread == monitor[abi.POLLING_THREAD]):
            monitor[abi.LAST_POLL] = now
            with k.when(~ask(k, abi.ON_POLL, [0])):
                (monitor + abi.STOPPED).atomic_store(REFUSED)


def steps_between_looks(cycles_per_step: float) -> int:
    """Return after how many steps, a power of two, a loop should see whether it is to stop."""
    steps = max(int(CYCLES_BETWEEN_LOOKS / max(cycles_per_step, 1)), 1)
    return 1 << (steps.bit_length() - 1)


def look_up(k: Builder) -> None:
    """Poll, and return from the function if the call has been stopped."""
    poll(k)
    k.return_if(is_stopped(k))


@contextlib.contextmanager
def watched_loop(
    k: Builder, start: Index, stop: Index, period: int | None, step: int = 1
) -> Iterator[Value]:
    """Loop over a range, and look up between runs of `period` steps, if that is not None.

    The runs are a loop of their own, because a call in it would keep LLVM from hoisting its loads.
    """
    if period is None:
        with k.loop(start, stop, step) as i:
            yield i
        return
    run = period * step
    with k.loop(start, stop, run) as first:
        is_last = stop - first <= run
        with k.loop(first, k.select(is_last, stop, first + run), step) as i:
            yield i
        k.leave(is_last)
        look_up(k)
