"""Python's built-in functions of sequences and of classes, for traced arguments."""

from __future__ import annotations

import functools
import operator
import typing
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.capture import purity, rows, shadows, special_methods
from tensmith.frontend.capture.array import Array
from tensmith.frontend.capture.flow import branches, conditions, facts, joins, regions, steps
from tensmith.frontend.capture.flow.branches import truth, weak
from tensmith.frontend.capture.sparse_calls import as_scipy_sees
from tensmith.frontend.capture.spellings import Function
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.promotion import is_symbolic, is_weak
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer
from tensmith.providers import provider

_NO_DEFAULT: Any = object()


def _len(x: Any) -> Any:
    if isinstance(x, steps.Steps):
        return x.count
    return x.shape[0] if isinstance(x, Array) and x.ndim else special_methods.unary(len, x)


def _members(classes: Any) -> list[Any]:
    """List the classes in a tuple or a union, at any depth."""
    parts = (
        classes if isinstance(classes, (tuple, list, set, frozenset)) else typing.get_args(classes)
    )
    return [member for part in parts for member in _members(part)] if parts else [classes]


def _is_asked_for_own_class(x: Any, classes: Any) -> bool:
    return isinstance(x, (Tracer, Dim)) and any(c in type(x).__mro__ for c in _members(classes))


def _isinstance(x: Any, classes: Any) -> bool:
    if not isinstance(x, (Tracer, Dim)):
        return isinstance(x, classes) or isinstance(as_scipy_sees(x), classes)
    is_ours = _is_asked_for_own_class(x, classes)
    return is_ours or joins.ask_python(x, lambda example: isinstance(example, classes))


def class_of(x: Any, *rest: Any) -> Any:
    """Do `type`. A traced array keeps our class, by which other packages find our functions."""
    return type(x, *rest) if rest else joins.ask_python(x, type) if is_weak(x) else type(x)


def class_test(operator: str, function: Any, x: Any, other: Any) -> Any:
    """Compare `function(x)`, where the function is named `type`, with a class or several."""
    if function is not type or _is_asked_for_own_class(x, other):
        return conditions.compared(operator, provider("function converter")(function)(x), other)
    return joins.ask_python(x, lambda example: conditions.compared(operator, type(example), other))


def _hasattr(x: Any, name: str) -> bool:
    is_of_arrays = name in ("__len__", "__iter__") or is_weak(x) and hasattr(np.ndarray, name)
    return (
        bool(joins.ask_python(x, lambda y: hasattr(y, name))) if is_of_arrays else hasattr(x, name)
    )


def lacks(x: Any, name: str) -> bool:
    """Tell whether `x` stands for a Python number, which has no such attribute of arrays."""
    return is_weak(x) and not _hasattr(x, name)


def _are_numbers(*values: Any) -> bool:
    return all(joins.kind_of(x) is not None and not joins.is_mutable(x) for x in values)


def _are_sizes(*values: Any) -> bool:
    """Tell integers of which at least one is symbolic, and none depends on traced values."""
    symbolic = [x for x in values if type(x) is not int]
    return bool(symbolic) and all(isinstance(x, Dim) and not sizes.has_extent(x) for x in symbolic)


def _beats(comparison: str, a: Any, b: Any) -> Any:
    """Compare two keys. Tuples compare by their first items that differ."""
    if type(a) is not tuple or type(b) is not tuple or not is_symbolic([a, b]) or not (a and b):
        return truth(special_methods.binary(comparison, a, b))
    rest, first = (functools.partial(_beats, comparison, a[i], b[i]) for i in (slice(1, None), 0))
    return branches.choice(a[0] == b[0], rest, first)


def better(beats: Callable[[Any, Any], Any], new: tuple[Any, Any], best: tuple[Any, Any]) -> Any:
    """Return the pair of an item and its key that `min` or `max` keeps."""
    is_own_key = new[0] is new[1] and best[0] is best[1]
    if is_own_key and _are_sizes(new[0], best[0]):
        size = (sizes.maximum if beats is operator.gt else sizes.minimum)(new[0], best[0])
        return (sizes.strict(size),) * 2
    test = _beats(beats.__name__, new[1], best[1])
    if isinstance(test, bool) or not _are_numbers(*new, *best):
        return branches.choice(test, lambda: new, lambda: best)

    def chosen(a: Any, b: Any) -> Any:
        value = e.where(test, a, b)
        return weak(value) if is_weak(a) and is_weak(b) else value

    item = chosen(new[0], best[0])
    return item, item if is_own_key else chosen(new[1], best[1])


def _as_vector(items: Any) -> Any:
    """Return the array whose elements `items` are, if that is at hand, and otherwise None."""
    if isinstance(items, Tracer):
        return items if len(items.type.shape) == 1 else None
    is_filled_by_a_loop = rows.has_rows(items) and _are_numbers(*items)
    return rows.stacked(items) if is_filled_by_a_loop and not any(map(is_weak, items)) else None


def _extreme(
    python: Callable[..., Any], beats: Callable[[Any, Any], Any], reduce: Function
) -> Function:
    def function(*given: Any, key: Any = None, default: Any = _NO_DEFAULT) -> Any:
        if len(given) == 1 and key is None and (x := _as_vector(given[0])) is not None:
            # Python keeps a NaN only if that comes first.
            return reduce(e.where(x == x, x, x[0]))
        items = list(given[0]) if len(given) == 1 else list(given)
        if not items:
            return python(items) if default is _NO_DEFAULT else default
        pairs = [(x, key(x) if key else x) for x in map(shadows.present, items)]
        return functools.reduce(lambda best, new: better(beats, new, best), pairs)[0]

    return function


def _sum(items: Any, /, start: Any = 0) -> Any:
    items = items if (vector := _as_vector(items)) is None else vector
    if isinstance(items, Tracer):
        # Python adds the rows in their own dtype, where NumPy's sum would widen small integers.
        dtype = items.type.dtype if items.type.dtype.kind in "iu" else None
        return start + reductions.sum(items, axis=0, dtype=dtype)
    terms = list(map(shadows.present, items))
    if any(map(purity.has_own_operators, [start, *terms])):
        return functools.reduce(functools.partial(special_methods.binary, "add"), terms, start)
    return sum(terms, start)


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = items if isinstance(items, Tracer) else list(items)
    is_traced = isinstance(items, Tracer) or any(isinstance(x, Tracer) for x in items)
    if key is not None or not is_traced or not _are_numbers(*items):
        return sorted(items, key=key, reverse=reverse)
    if all(map(facts.is_plain, items)):
        return sorted(items, reverse=reverse)
    ordered: Any = np.sort(rows.stacked(items))[:: -1 if reverse else 1]
    return rows.rows_of(ordered, [list], is_weak=all(map(is_weak, items)))  # type: ignore[no-any-return]


def _quantifier(decisive: bool) -> Function:
    """Return `any` if one true item is `decisive`, and else `all`."""
    combine, reduce = (
        (operator.or_, reductions.any) if decisive else (operator.and_, reductions.all)
    )

    def function(items: Iterable[Any]) -> Any:
        if isinstance(items, Tracer) and len(items.type.shape) == 1:
            return truth(reduce(items))
        result = not decisive
        for test in map(truth, items):
            if test is decisive:
                return decisive
            result = result if isinstance(test, bool) else combine(result, test)
        return result

    return function


# These stand in for every call, since a traced value may come from an iterator or a key.
ALWAYS: dict[Any, Function] = {
    abs: functools.partial(special_methods.unary, abs),
    all: _quantifier(False),
    any: _quantifier(True),
    hasattr: _hasattr,
    isinstance: _isinstance,
    len: _len,
    max: _extreme(max, operator.gt, reductions.max),
    min: _extreme(min, operator.lt, reductions.min),
    np.isscalar: lambda x: joins.ask_python(x, np.isscalar),
    np.iterable: lambda x: bool(x.type.shape) if isinstance(x, Tracer) else np.iterable(x),
    range: steps.range_,
    sorted: lambda *args, **kwargs: regions.made(_sorted(*args, **kwargs)),
    sum: _sum,
    type: class_of,
}
