"""`cond` and `switch`.

Uncompiled, the branch that is taken runs on NumPy values. The others are only traced, so that
their results are checked, and weak results settled, as they are when compiled.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.api.functions import (
    Flat,
    Function,
    Tree,
    check_callable,
    closed_over,
    is_uncompiled,
    joint_captures,
)
from tensmith.frontend.control import branch
from tensmith.frontend.graph import Type
from tensmith.frontend.ops.promotion import as_value, cast
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.shape import reshape
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import Closure, Value, trace, trace_closed, type_of
from tensmith.frontend.transforms.subgraphs import call

_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def scalar(x: Any, what: str, kinds: str) -> Value:
    """Return `x`, which must be a scalar of one of NumPy's `kinds` of dtype."""
    value = as_value(x)
    type = type_of(value)
    if type.shape:
        way_out = "use ts.any, ts.all or ts.where" if "b" in kinds else "use ts.vmap"
        raise ShapeError(f"{what} must be a scalar, and is {type}; for an array, {way_out}")
    if type.dtype.kind not in kinds:
        wanted = "a bool" if kinds[0] == "b" else "an integer"
        raise DTypeError(f"{what} must be {wanted}, and is {type}")
    return value


def _common_types(results: dict[str, Flat]) -> list[Type]:
    """Return the types that all branches give, where a weak value takes the others' dtype."""
    (first_name, first), *_ = results.items()
    for name, flat in results.items():
        if not first.treedef.matches(flat.treedef):
            raise ShapeError(
                f"the branches must return the same nesting, but {first_name} returns "
                f"{first.treedef} and {name} returns {flat.treedef}"
            )
        first.check_structure(flat, f"the result of {name}")
    types = []
    for i in range(len(first.values)):
        rows = [(name, type_of(flat.values[i]), flat.weak[i]) for name, flat in results.items()]
        # A strong value decides before a weak one, and then the widest kind does.
        leader, common, _ = max(rows, key=lambda row: (not row[2], _KIND_RANKS[row[1].dtype.kind]))
        for name, type, weak in rows:

            def message() -> str:
                return (
                    f"the branches must return the same types, but {first.leaf_name(i)} is "
                    f"{common} from {leader} and {type} from {name}"
                )

            fits = weak and _KIND_RANKS[type.dtype.kind] <= _KIND_RANKS[common.dtype.kind]
            if type.dtype != common.dtype and not fits:
                raise DTypeError(f"{message()}; convert one with astype")
            sizes.agree_shapes(common.shape, type.shape, message)
        types.append(common)
    return types


def _trace(function: Function, operands: Flat) -> tuple[Closure, Flat]:
    found: list[Flat] = []

    def flat(*values: Value) -> list[Value]:
        found.append(Flat(call_user(function, *operands.arguments(values)), "result"))
        return found[0].values

    return trace(flat, operands.types), found[0]


def _as_types(values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    return [reshape(cast(x, t.dtype), t.shape) for x, t in zip(values, types, strict=True)]


def _choose(index: Value, functions: dict[str, Function], given: tuple[Tree, ...]) -> Tree:
    for name, function in functions.items():
        check_callable(function, name)
    operands = Flat(given, "operands", static=True)
    results: dict[str, Flat] = {}
    if is_uncompiled([index, *operands.values]):
        taken = list(functions)[min(max(int(index), 0), len(functions) - 1)]
        result = Flat(call_user(functions[taken], *operands.arguments(operands.values)), "result")
        for name, function in functions.items():
            # A branch that is not taken need not be traceable, nor valid for these values.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                results[name] = result if name == taken else _trace(function, operands)[1]
        return result.result(_as_types(result.values, _common_types(results)))

    closures = []
    for name, function in functions.items():
        closure, results[name] = _trace(function, operands)
        closures.append(closure)
    types = _common_types(results)
    captured = joint_captures(*[closure.captured for closure in closures])
    graphs = [closed_over(closure, captured) for closure in closures]
    for i, graph in enumerate(graphs):
        if graph.output_types != types:
            graphs[i] = trace_closed(
                lambda *xs: _as_types(call(graph, xs), types), graph.input_types
            )
    values = branch.cond(index, *captured, *operands.values, branches=graphs)
    return next(iter(results.values())).result(values)


@operation("cond")
def cond(pred: Any, true_fn: Function, false_fn: Function, *operands: Tree) -> Tree:
    """Return `true_fn(*operands)` if the scalar `pred` holds, and else `false_fn(*operands)`.

    Both must return the same types. Only one runs, except under `vmap` with a batched `pred`.

    >>> ts.cond(2 > 1, lambda x: x + 1, lambda x: x - 1, 10.0)
    array(11.)
    """
    index = e.convert(cast(scalar(pred, "the predicate", "biuf"), bool), np.int64)
    return _choose(index, {"false_fn": false_fn, "true_fn": true_fn}, operands)


@operation("switch")
def switch(index: Any, branches: Sequence[Function], *operands: Tree) -> Tree:
    """Return `branches[index](*operands)`, with `index` clamped to the branches that exist.

    >>> ts.switch(7, [ts.negative, ts.square], 3.0)
    array(9.)
    """
    if not isinstance(branches, Sequence) or not branches:
        raise ArgumentError(f"branches must be a list of one function or more, not {branches!r}")
    value = scalar(index, "the index", "iub")
    if type_of(value).dtype == np.uint64:
        value = e.min_(value, np.uint64(len(branches)))
    functions = {f"branch {i}": function for i, function in enumerate(branches)}
    return _choose(e.convert(value, np.int64), functions, operands)
