"""Calling compiled code by its signature.

A call whose arguments were ready to use leaves a plan behind. The key of a plan is the keywords,
shapes and dtypes of the arguments. A function keeps at most `MAX_PLANS` of them, and the code for
as many sets of shapes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from numpy import ndarray

from tensmith.errors import ShapeError
from tensmith.runtime import nesting
from tensmith.runtime.signature import Array, Input, Signature
from tensmith.runtime.sizes import evaluate, show_values

if TYPE_CHECKING:
    from tensmith.runtime.module import Entry

MAX_PLANS = 256
# Takes checked arrays, one for each input, and returns the flat results.
Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


class _Plan(NamedTuple):
    run: Runner
    # The place of each input among the arguments and then `defaults`; None if they are in order.
    order: list[int] | None
    defaults: list[Array]


def remember(table: dict[Any, Any], key: Any, value: Any, limit: int = MAX_PLANS) -> None:
    """Store `value`, and drop the oldest entry of a full table. Threads need no lock for it."""
    table[key] = value
    if len(table) > limit:
        for oldest in list(table)[:-limit]:
            table.pop(oldest, None)


def builder(skeleton: Any) -> Callable[[list[Array]], Any]:
    """Return a function that nests flat results."""
    if type(skeleton) is int:
        return operator.itemgetter(skeleton)
    if type(skeleton) is tuple and skeleton == tuple(range(len(skeleton))):
        return tuple
    return lambda results: nesting.fill(skeleton, results)


def bind_sizes(run: Callable[..., list[Array]], entry: Entry, sizes: dict[str, int]) -> Runner:
    """Check `sizes` against what the code of `entry` takes for granted, and pass them to `run`."""
    for margin, message in entry.requirements:
        if evaluate(margin, sizes) < 0:
            raise ShapeError(f"{message}, with {show_values(sizes)}")
    values = tuple(sizes[name] for name in entry.symbols)
    return (lambda arrays: run(arrays, values)) if values else run


class Function:
    """A compiled function with named inputs. Subclasses say where the code comes from."""

    def __init__(self, signature: Signature, nest: Callable[[list[Array]], Any]) -> None:
        self.signature = signature
        self._nest = nest
        self._runners: dict[tuple[Any, ...], Runner] = {}
        self._plans: dict[tuple[Any, ...], _Plan] = {}

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The inputs in order, each with `.name`, `.shape`, `.dtype` and `.default`."""
        return self.signature.inputs

    def runner(self, sizes: dict[str, int]) -> Runner:
        """Return the code for these sizes, which takes checked arrays and gives flat results."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key: list[Any] = [*kwargs]
        given: Sequence[Any] = (*args, *kwargs.values()) if kwargs else args
        for x in given:
            if type(x) is not ndarray or not x.flags.carray:
                return self._call(self.signature.arrange(args, kwargs))
            key += x.shape, x.dtype
        plan = self._plans.get(tuple(key))
        if plan is None:
            return self._call_and_plan(args, kwargs, tuple(key))
        run, order, defaults = plan
        if order is not None:
            given = [*given, *defaults]
            given = [given[i] for i in order]
        return self._nest(run(given))

    def _checked_runner(self, arrays: Sequence[Array]) -> Runner:
        shapes = tuple([array.shape for array in arrays])
        run = self._runners.get(shapes)
        if run is None:
            sizes = self.signature.read_sizes(shapes)
            self.signature.check_derived(shapes, sizes)
            remember(self._runners, shapes, run := self.runner(sizes))
        return run

    def _call(self, values: list[Any]) -> Any:
        arrays = self.signature.converted(values)
        return self._nest(self._checked_runner(arrays)(arrays))

    def _call_and_plan(self, args: Sequence[Any], kwargs: dict[str, Any], key: Any) -> Any:
        values = self.signature.arrange(args, kwargs)
        arrays = self.signature.converted(values)
        run = self._checked_runner(arrays)
        if all(map(operator.is_, arrays, values)):
            count = len(args) + len(kwargs)
            numbered = dict(zip(kwargs, range(len(args), count), strict=True))
            order = self.signature.arrange(range(len(args)), numbered)
            defaults = [x for x in order if type(x) is not int]
            later = iter(range(count, len(order)))
            order = [x if type(x) is int else next(later) for x in order]
            in_order = not defaults and order == sorted(order)
            remember(self._plans, key, _Plan(run, None if in_order else order, defaults))
        return self._nest(run(arrays))


class Prepared(Function):
    """A function that is compiled already, with some or all of its sizes `fixed`.

    `bind` gives the code for the sizes of a call, and `again()` prepares it in another process.
    """

    def __init__(
        self,
        source: Function,
        fixed: dict[str, int],
        bind: Callable[[dict[str, int]], Runner],
        again: Callable[[], Prepared],
    ) -> None:
        super().__init__(source.signature, source._nest)
        self._fixed = fixed
        self._bind = bind
        self._again = again

    def __reduce__(self) -> tuple[Any, ...]:
        return self._again, ()

    def __repr__(self) -> str:
        return f"Prepared{self.signature} for {show_values(self._fixed) or 'any sizes'}"

    def runner(self, sizes: dict[str, int]) -> Runner:
        if not self._fixed.items() <= sizes.items():
            raise ShapeError(
                f"this function was prepared for {show_values(self._fixed)}, and the inputs have "
                f"{show_values(sizes)}; call the Program itself, or prepare it with dynamic=True"
            )
        return self._bind(sizes)
