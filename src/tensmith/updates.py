"""What becomes of a jitted function's writes to its arguments, for each value of `inplace`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import InputError, TraceError
from tensmith.frontend import aliasing, source
from tensmith.frontend.aliasing import Memory, Writable
from tensmith.frontend.capture.shadows import writable
from tensmith.frontend.graph import Source
from tensmith.frontend.tracing import Value
from tensmith.runtime.inplace import Writes


def _refuse_items(name: Callable[[], str], is_item: bool) -> None:
    if is_item:
        raise TraceError(
            f"cannot assign to items of {name()!r}, which is an argument of the function; pass "
            "inplace=True to jit if the caller's array is to change, or else write to a copy"
        )


def _memory_of(array: Any) -> Memory | None:
    return array.memory if isinstance(array, Writable) and not array.is_scalar else None


class Arguments:
    """The traced arguments of one trace. `name` names one by its place."""

    def __init__(self, name: Callable[[int], str]) -> None:
        self._name = name
        self._count = 0
        self._memories: dict[int, Memory] = {}

    def add(self, input: Any, is_written_back: bool) -> None:
        """Take the next argument. An array with no axes is mutable only if it is written back."""
        place, self._count = self._count, self._count + 1
        if is_written_back or input.type.shape:
            memory = self._memories[place] = input.memory
            if not is_written_back:
                memory.guard = functools.partial(_refuse_items, lambda: self._name(place))

    def _written(self) -> dict[int, Memory]:
        return {i: m for i, m in self._memories.items() if m.value is not m.origin}

    def with_final_values(self, results: list[Value]) -> tuple[list[Value], Writes | None]:
        """Return the results and then the written arguments that are not among them."""
        outputs, places = list(results), {}
        whole = [_memory_of(x) if not getattr(x, "path", ()) else None for x in results]
        for place, memory in self._written().items():
            if memory in whole:
                places[place] = whole.index(memory)
            else:
                places[place] = len(outputs)
                outputs.append(memory.read())
        return outputs, Writes(places, len(results)) if places else None

    def warn_of_lost_update(self, results: Sequence[Value]) -> bool:
        """Warn if an argument was updated and is not returned, and tell whether one was."""
        for place, memory in self._written().items():
            if not aliasing.is_returned(memory, results):
                source.warn(
                    f"the argument {self._name(place)!r} is updated and not returned, and the "
                    "caller's array does not change; pass inplace=True to jit if it should, or "
                    "inplace=False if that is meant",
                    memory.written_at,
                )
                return True
        return False


def write_back(writes: Writes | None, given: Sequence[Any], outputs: list[Value]) -> list[Value]:
    """Finish a call that became part of a trace: update its arguments, and return its results."""
    if writes is None:
        return outputs
    traced = [writable(x) if i in writes.outputs else x for i, x in enumerate(given)]
    memories = list(map(_memory_of, traced))
    for place, output in writes.outputs.items():
        if memories[place] is None:
            continue
        if memories.count(memories[place]) > 1:
            raise InputError(
                "a function with inplace=True writes to an argument that may share memory with "
                "another; pass a copy of one of them, or call the function without jit"
            )
        traced[place][...] = outputs[output]
        outputs[output] = traced[place]
    return outputs[: writes.num_results]


def check_c_order(line: Source, names: Sequence[str], given: Sequence[Any]) -> None:
    """Raise if an argument is laid out so that NumPy's reshape at `line` might be a copy."""
    for name, array in zip(names, given, strict=True):
        if isinstance(array, np.ndarray) and not array.flags.c_contiguous:
            raise InputError(
                f"the function shares memory through a reshape (at {line.location}), which in "
                f"NumPy might be a copy, as {name!r} is not C-contiguous; pass "
                f"np.ascontiguousarray({name})"
            )
