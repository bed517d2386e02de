"""The shortest way into small code, for a kind of call that keeps coming.

Most of a tiny call's time is Python's loops, tuples and lookups. So, as `dataclasses` does, this
writes a function with none of them: it checks each argument in line, and has a context of its own
that is filled in already. Whatever it does not recognise, it leaves to the ordinary way.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.runtime import abi, memory
from tensmith.runtime.cache import Slot, tick
from tensmith.runtime.module import ITEMS_OFFSET, Entry, Module
from tensmith.runtime.process import process

# Code that needs more scratch memory runs for so long that the way in does not count.
_MOST_ARENA_BYTES = 1 << 15
# What a number must be, besides of its type.
_NUMBER_TESTS = {float: "", np.float64: "", bool: "", int: " and -(2**63) <= {0} < 2**63"}

_SOURCE = """
def call(args):
    if len(args) != {count}:
        return None
    {arguments}, = args
    if not ({tests}) or is_inlined() or process.exiting_thread:
        return None
    try:
        invoke = take()
    except IndexError:
        return None
    try:
        {steps}
        arrays = {arrays},
        context[{arrays_word}] = id(arrays) + {items_offset}
        invoke(entry, cell, no_results)
    finally:
        give_back(invoke)
    slot.used = tick()
    return {result}
"""


class QuickCall:
    """`call(args)` gives a function's result, or None for other arguments or a second caller."""

    def __init__(
        self,
        module: Module,
        entry: Entry,
        hidden: Sequence[Any],
        args: Sequence[Any],
        nest: Callable[[list[Any]], Any],
        names: dict[str, Any],
    ) -> None:
        frame, context, private_entry, invoke = module.prepare(entry)
        # Holds the invoker while no call does. That is also the lock on the context.
        self._idle = [invoke]
        self.is_retired = False
        names.update(
            take=self._idle.pop,
            give_back=self._idle.append,
            frame=frame,
            context=context,
            entry=private_entry,
            cell=frame.arguments,
            no_results=frame.results,
            process=process,
            empty=np.empty,
            nest=nest,
            **{f"hidden{i}": array for i, array in enumerate(hidden)},
        )
        tests, stores, inputs = zip(
            *(_argument(f"x{i}", x, names) for i, x in enumerate(args)), strict=True
        )
        results = [f"y{i}" for i in range(len(entry.outputs))]
        for y, (shape, dtype) in zip(results, entry.outputs, strict=True):
            names.update({f"{y}_shape": tuple(shape), f"{y}_dtype": np.dtype(dtype)})
        allocations = [f"{y} = empty({y}_shape, {y}_dtype)" for y in results]
        source = _SOURCE.format(
            count=len(args),
            arguments=", ".join(f"x{i}" for i in range(len(args))),
            tests=" and ".join(tests),
            steps="; ".join([*filter(None, stores), *allocations]),
            arrays=", ".join([*(f"hidden{i}" for i in range(len(hidden))), *inputs, *results]),
            arrays_word=abi.ARRAYS,
            items_offset=ITEMS_OFFSET,
            result=_nested(results, nest),
        )
        defined: dict[str, Any] = {}
        exec(compile(source, "<tensmith's quick call>", "exec"), names, defined)
        self.call: Callable[[tuple[Any, ...]], Any] = defined["call"]
        process.quick_calls.add(self)

    @property
    def is_running(self) -> bool:
        return not self._idle and not self.is_retired

    def retire(self) -> None:
        """Let go of the code, whose module has left the cache."""
        self.is_retired = True
        self._idle.clear()


def _argument(name: str, example: Any, names: dict[str, Any]) -> tuple[str, str, str]:
    """Return the test of an argument, any statement that stores it, and the name of its array."""
    names[f"{name}_type"] = type(example)
    test = f"type({name}) is {name}_type"
    if isinstance(example, np.ndarray):
        names.update({f"{name}_shape": example.shape, f"{name}_dtype": example.dtype})
        same_dtype = f"({name}.dtype is {name}_dtype or {name}.dtype == {name}_dtype)"
        same_layout = f"{name}.shape == {name}_shape and {name}.flags.carray"
        return f"{test} and {same_dtype} and {same_layout}", "", name
    array = np.zeros(1, type(example))
    names.update({f"{name}_array": array, f"{name}_word": array.data})
    test += _NUMBER_TESTS[type(example)].format(name)
    return test, f"{name}_word[0] = {name}", f"{name}_array"


def _nested(results: Sequence[str], nest: Callable[[list[Any]], Any]) -> str:
    listed = ", ".join(results)
    if nest is tuple:
        return f"{listed},"
    is_bare = type(nest(list(range(len(results))))) is int
    return listed if is_bare else f"nest([{listed}])"


def _is_small_and_plain(entry: Entry) -> bool:
    """Tell whether a call needs nothing but a little memory, of a size that never changes."""
    if entry.symbols or entry.threaded or entry.monitored or entry.overwritten or entry.public_name:
        return False
    result_bytes = [np.dtype(dtype).itemsize * np.prod(shape) for shape, dtype in entry.outputs]
    has_small_results = bool(result_bytes) and max(result_bytes) < memory.LENT_BYTES
    return has_small_results and isinstance(entry.arena, int) and entry.arena <= _MOST_ARENA_BYTES


def quick_call(
    run: Any,
    nest: Callable[[list[Any]], Any],
    args: Sequence[Any],
    is_inlined: Callable[[], object],
) -> QuickCall | None:
    """Return the quick form of `nest(run(args))`, if it has one.

    For that, `run` must be what `Module.function` returns, or the method of an object that does no
    more than call the function in its `slot`, with its `hidden` arrays first.
    """
    owner = getattr(run, "__self__", None)
    slot: Slot | None = getattr(owner, "slot", None)
    function = run if slot is None else slot.function
    module, entry = getattr(function, "made_from", (None, None))
    are_plain = args and all(type(x) is np.ndarray or type(x) in _NUMBER_TESTS for x in args)
    if module is None or entry is None or not are_plain or not _is_small_and_plain(entry):
        return None
    names = {
        "__name__": __name__,
        "is_inlined": is_inlined,
        # The calls of code that is in no cache count as no hits.
        "slot": slot or Slot(),
        "tick": tick if slot else int,
    }
    quick = QuickCall(module, entry, getattr(owner, "hidden", ()), args, nest, names)
    weakref.finalize(function, _retire, weakref.ref(quick)).atexit = False
    return quick


def _retire(reference: weakref.ref[QuickCall]) -> None:
    if quick := reference():
        quick.retire()
