"""The shortest way into small code, for a kind of call that keeps coming.

Most of a tiny call's time is Python's loops, tuples and lookups. So, as `dataclasses` does, this
writes a function with none of them: it checks each argument in line, and has a context of its own
that is filled in already. Whatever it does not recognise, it leaves to the ordinary way.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.runtime import abi, memory
from tensmith.runtime.cache import Slot, tick
from tensmith.runtime.module import Entry, Module
from tensmith.runtime.process import process

# Code that needs more scratch memory runs for so long that the way in does not count.
_MOST_ARENA_BYTES = 1 << 15
# A list has its length after the object header, and then the address of its items' addresses.
_ITEMS_POINTER = object.__basicsize__ + 8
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
        invoke(entry, cell, no_results)
    finally:
        {held} = None
        {release}
    {report}
    slot.used = tick()
    return {result}
"""
# A monitor serves no more once a call has been stopped, so that ends the quick call too.
_MONITORED_RELEASE = "retire() if (is_stopped := stopped[0]) else give_back(invoke)"
_MONITORED_REPORT = "if is_stopped: raise failure()"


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
        self.is_retired, self.is_monitored = False, entry.monitored
        arrays = [*hidden, *[None] * (len(args) + len(entry.outputs))]
        context[abi.ARRAYS] = ctypes.c_size_t.from_address(id(arrays) + _ITEMS_POINTER).value
        places = [f"arrays[{i}]" for i in range(len(hidden), len(arrays))]
        names.update(
            take=self._idle.pop,
            give_back=self._idle.append,
            frame=frame,
            arrays=arrays,
            entry=private_entry,
            cell=frame.arguments,
            no_results=frame.results,
            process=process,
            empty=np.empty,
            nest=nest,
        )
        if entry.monitored:
            monitor = frame.start_monitor()
            monitor.sites[0] = entry.sites
            names.update(stopped=monitor.stopped, failure=monitor.failure, retire=self.retire)
        tests, stores, inputs = zip(
            *(_argument(f"x{i}", x, names) for i, x in enumerate(args)), strict=True
        )
        results = [f"y{i}" for i in range(len(entry.outputs))]
        allocations = [
            _allocation(y, *output, names) for y, output in zip(results, entry.outputs, strict=True)
        ]
        holds = [f"{place} = {x}" for place, x in zip(places, (*inputs, *results), strict=True)]
        source = _SOURCE.format(
            count=len(args),
            arguments=", ".join(f"x{i}" for i in range(len(args))),
            tests=" and ".join(tests),
            steps="; ".join([*filter(None, stores), *allocations, *holds]),
            held=" = ".join(places),
            release=_MONITORED_RELEASE if entry.monitored else "give_back(invoke)",
            report=_MONITORED_REPORT if entry.monitored else "",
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
        """Serve no more calls, as when the module has left the cache."""
        self.is_retired = True
        self._idle.clear()


def _argument(name: str, example: Any, names: dict[str, Any]) -> tuple[str, str, str]:
    """Return the test of an argument, any statement that stores it, and the name of its array."""
    names[f"{name}_type"] = type(example)
    test = f"type({name}) is {name}_type"
    if isinstance(example, np.ndarray):
        names.update({f"{name}_shape": example.shape, f"{name}_dtype": example.dtype})
        same_dtype = f"({name}.dtype is {name}_dtype or {name}.dtype == {name}_dtype)"
        same_shape = f"{name}.shape == {name}_shape"
        if example.ndim == 1:
            same_shape = f"{name}.ndim == 1 and len({name}) == {len(example)}"
        return f"{test} and {same_dtype} and {same_shape} and {name}.flags.carray", "", name
    array = np.zeros(1, type(example))
    names.update({f"{name}_array": array, f"{name}_word": array.data})
    test += _NUMBER_TESTS[type(example)].format(name)
    return test, f"{name}_word[0] = {name}", f"{name}_array"


def _allocation(name: str, shape: Sequence[int], dtype: str, names: dict[str, Any]) -> str:
    """Return the statement that makes a result. NumPy takes time over each argument."""
    names[f"{name}_dtype"] = np.dtype(dtype)
    size = shape[0] if len(shape) == 1 else tuple(shape)
    return f"{name} = empty({size!r}{'' if dtype == 'float64' else f', {name}_dtype'})"


def _nested(results: Sequence[str], nest: Callable[[list[Any]], Any]) -> str:
    listed = ", ".join(results)
    if nest is tuple:
        return f"{listed},"
    is_bare = type(nest(list(range(len(results))))) is int
    return listed if is_bare else f"nest([{listed}])"


def _is_small_and_plain(entry: Entry) -> bool:
    """Tell whether a call needs nothing but a little memory, of a size that never changes."""
    if entry.symbols or entry.threaded or entry.overwritten or entry.public_name:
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
