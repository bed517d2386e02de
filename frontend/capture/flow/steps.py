"""What a `for` can run over and stay a loop: ranges, the rows of arrays, `zip` and its kin."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend import sizes
from tensmith.frontend.capture import shadows
from tensmith.frontend.capture.flat import Flat
from tensmith.frontend.capture.flow import facts, regions
from tensmith.frontend.capture.flow.branches import weak
from tensmith.frontend.capture.flow.joins import kind_of
from tensmith.frontend.control.scan import COUNTER
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.promotion import as_strong, as_value
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer, size_value, type_of

# The end of a range that has none, with room to compute.
ENDLESS = 2**62


def _itself(counter: Any) -> Any:
    return counter


def as_integer(value: Any) -> Any:
    """Return a Python integer, a symbolic size, or a traced value that acts as a Python integer."""
    if isinstance(value, Dim):
        return size_value(value) if sizes.has_extent(value) else sizes.plain(value)
    if not isinstance(value, Tracer):
        return operator.index(value)
    if value.type.shape or value.type.dtype.kind not in "biu":
        error = DTypeError(f"expected an integer, and got {value.type}")
        error.locate("range", "tracing", regions.here())
        raise error
    known = facts.decided(value)
    return weak(as_value(value, np.int64)) if known is None else int(known)


def _extreme(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, Tracer) or isinstance(b, Tracer):
        return weak(getattr(e, name)(a, b))
    return getattr(sizes, name)(a, b)


@dataclasses.dataclass(frozen=True, slots=True)
class Steps:
    """`map(item, range(start, stop, step))`, where the three may be sizes or traced."""

    start: Any
    stop: Any
    step: Any = 1
    item: Callable[[Any], Any] = _itself

    @property
    def counters(self) -> range | None:
        """The range, if Python knows it."""
        ends = self.start, self.stop, self.step
        return range(*ends) if all(isinstance(end, int) for end in ends) else None

    @property
    def count(self) -> Any:
        if isinstance(self.step, int) and abs(self.step) == 1:
            return _extreme("maximum", (self.stop - self.start) * self.step, 0)
        return _extreme("maximum", -((self.start - self.stop) // self.step), 0)

    def nth(self, number: Any) -> Any:
        """Return an item by its place."""
        offset = number if isinstance(self.step, int) and self.step == 1 else number * self.step
        return self.item(
            offset if isinstance(self.start, int) and not self.start else self.start + offset
        )

    def __iter__(self) -> Iterator[Any]:
        if self.counters is None:
            raise regions.error(
                "the length of this range is traced or symbolic, so no list can be made from it; "
                "fill an array in a loop, pass the comprehension straight to np.array or sum, or "
                "name the argument that decides the length in static_argnums"
            )
        return iter(self.counters) if self.item is _itself else map(self.item, self.counters)


def range_(*arguments: Any) -> range | Steps:
    """Do `range`."""
    ends = list(map(as_integer, arguments))
    if all(isinstance(end, int) for end in ends) or not 1 <= len(ends) <= 3:
        return range(*ends)
    return Steps(0, ends[0]) if len(ends) == 1 else Steps(*ends)


def _row(array: Any, number: Any) -> Any:
    return (shadows.traced(array) if isinstance(number, Tracer) else shadows.present(array))[number]


def steps_of(iterable: Any) -> Steps | None:
    """Return what a loop runs over as steps, or None if only Python can."""
    if isinstance(iterable, range):
        return Steps(iterable.start, iterable.stop, iterable.step)
    if (
        isinstance(iterable, (Tracer, np.ndarray))
        and (kind := kind_of(iterable))
        and kind.type.shape
    ):
        return Steps(0, as_integer(kind.type.shape[0]), 1, functools.partial(_row, iterable))
    if isinstance(iterable, Flat):
        return Steps(0, as_integer(iterable.base.type.size), 1, iterable.__getitem__)
    return iterable if isinstance(iterable, Steps) else None


def live(iterable: Any) -> Any:
    """Return what to iterate over, so that a NumPy array's later traced contents are seen."""
    steps = steps_of(iterable) if isinstance(iterable, np.ndarray) else None
    return iterable if steps is None else steps


def _enumerate(steps: Steps, start: Any = 0) -> Steps:
    first = as_integer(start)
    return Steps(0, steps.count, 1, lambda number: (number + first, steps.nth(number)))


def _zip(*parts: Steps, strict: bool = False) -> Steps | None:
    counts = [part.count for part in parts]
    if strict:
        if any(isinstance(count, Tracer) for count in counts) or len(set(counts)) > 1:
            return None
    count = functools.reduce(functools.partial(_extreme, "minimum"), counts)
    return Steps(0, count, 1, lambda number: tuple(part.nth(number) for part in parts))


def _reversed(steps: Steps) -> Steps:
    if isinstance(steps.step, int) and steps.step == 1:
        return Steps(steps.stop - 1, steps.start - 1, -1, steps.item)
    return Steps(steps.count - 1, -1, -1, steps.nth)


def _product(*parts: Steps, repeat: int = 1) -> Steps:
    parts *= repeat
    counts = [part.count for part in parts]

    def item(number: Any) -> tuple[Any, ...]:
        places = []
        for count in counts[:0:-1]:
            number, place = number // count, number % count
            places.append(place)
        return tuple(map(Steps.nth, parts, [number, *places[::-1]]))

    return Steps(0, functools.reduce(operator.mul, counts), 1, item)


def _count(start: Any = 0, step: Any = 1) -> Steps | None:
    if not isinstance(start, int) or not isinstance(step, int) or not step:
        return None
    return Steps(start, ENDLESS if step > 0 else -ENDLESS, step)


def _as_numpy_integer(counter: Any) -> Any:
    return as_strong(counter) if isinstance(counter, Tracer) else np.int64(counter)


def _arange(*ends: Any, **options: Any) -> Steps | None:
    kinds = list(map(kind_of, ends))
    if options or not 1 <= len(ends) <= 3 or any(not x or x.type != COUNTER for x in kinds):
        return None
    steps = steps_of(range_(*ends))
    return steps and dataclasses.replace(steps, item=_as_numpy_integer)


def _repeat(item: Any, times: Any = ENDLESS) -> Steps:
    return Steps(0, as_integer(times), 1, lambda number: item)


def _pairwise(steps: Steps) -> Steps:
    return Steps(1, steps.count, 1, lambda number: (steps.nth(number - 1), steps.nth(number)))


def _ndenumerate(array: Any) -> Steps | None:
    if not isinstance(array, (Tracer, np.ndarray)) or not (
        places := _ndindex(type_of(array).shape)
    ):
        return None

    def item(number: Any) -> tuple[Any, Any]:
        index = places.item(number)
        is_traced = isinstance(number, Tracer)
        return index, (shadows.traced(array) if is_traced else shadows.present(array))[index]

    return dataclasses.replace(places, item=item)


def _ndindex(*shape: Any) -> Steps | None:
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(*(Steps(0, as_integer(size)) for size in shape)) if shape else None


def combined(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps | None:
    """Return `function(*args, **kwargs)` as steps, if that is `zip` or its kin and can be."""
    for theirs, of_values in _OF_VALUES:
        if theirs is function:
            return of_values(*args, **kwargs)
    ours = next((ours for theirs, ours in _OF_STEPS if theirs is function), None)
    count = 1 if function is enumerate else len(args)
    parts = list(map(steps_of, args[:count]))
    if ours is None or not parts or any(part is None for part in parts):
        return None
    return ours(*parts, *args[count:], **kwargs)


_OF_STEPS: list[tuple[Any, Callable[..., Steps | None]]] = [
    (enumerate, _enumerate),
    (zip, _zip),
    (reversed, _reversed),
    (itertools.product, _product),
    (itertools.pairwise, _pairwise),
]
_OF_VALUES: list[tuple[Any, Callable[..., Steps | None]]] = [
    (itertools.count, _count),
    (itertools.repeat, _repeat),
    (np.arange, _arange),
    (np.ndenumerate, _ndenumerate),
    (np.ndindex, _ndindex),
]
