"""Between the user's functions, which take and return trees, and graphs, which take lists."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensmith.errors import ArgumentError, DTypeError, ShapeError
from tensmith.frontend import sizes, trees
from tensmith.frontend.aliasing import fresh
from tensmith.frontend.api.weak_numbers import weak_number
from tensmith.frontend.graph import Graph, Type, Var
from tensmith.frontend.ops.promotion import as_value, common_dtype, is_weak
from tensmith.frontend.primitives.elementwise import stop_gradient
from tensmith.frontend.primitives.shape import reshape
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Closure, Tracer, Value, current_scope, stage, trace, type_of
from tensmith.frontend.transforms.lists import chosen, merge, others
from tensmith.frontend.transforms.subgraphs import extract

Tree: TypeAlias = Any
Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)


def is_data(leaf: Any) -> bool:
    """Tell whether a leaf is an array or a number. Any other leaf is static."""
    numeric = isinstance(leaf, (Tracer, Dim, int, float, complex)) or hasattr(leaf, "__array__")
    return numeric and not isinstance(leaf, (str, bytes, type))


def is_uncompiled(leaves: Iterable[Any]) -> bool:
    """Tell whether no trace is open, and no leaf belongs to one."""
    return current_scope() is None and not any(isinstance(x, (Tracer, Dim)) for x in leaves)


def owned(value: Value) -> Value:
    """Return `value` as a result, which shares memory with no argument and no other result."""
    return fresh(value if isinstance(value, Tracer) else np.asarray(value).view())


class Flat:
    """A tree as a list of `values`, and the way back. `name` is what messages call it.

    A string inside the tree stays there. With `static`, so does any other leaf that is no array or
    number, instead of being refused.
    """

    __slots__ = ("_is_data", "_statics", "name", "treedef", "values", "weak")

    def __init__(self, tree: Tree, name: str, *, static: bool = False) -> None:
        leaves, self.treedef = trees.flatten(tree)
        self.name = name
        self._is_data = [is_data(leaf) for leaf in leaves]
        self._statics = others(leaves, self._is_data)
        for i, leaf in enumerate(leaves if self._statics and not static else ()):
            if not self._is_data[i] and (leaf is tree or not isinstance(leaf, str)):
                where, found = trees.leaf_names(self.treedef, name)[i], type(leaf).__name__
                raise DTypeError(f"{where} must be an array or a number, and is a {found}")
        leaves = chosen(leaves, self._is_data)
        self.values = [as_value(leaf) for leaf in leaves]
        self.weak = [
            is_weak(x) and t.dtype != bool for x, t in zip(leaves, self.types, strict=True)
        ]

    @property
    def types(self) -> list[Type]:
        return [type_of(value) for value in self.values]

    def leaf_name(self, index: int) -> str:
        """Name one of the values."""
        return chosen(trees.leaf_names(self.treedef, self.name), self._is_data)[index]

    def rebuild(self, values: Iterable[Any], *, statics: bool = True) -> Tree:
        """Return the tree with other values. Without `statics`, None replaces each static leaf."""
        rest = self._statics if statics else [None] * len(self._statics)
        return trees.unflatten(self.treedef, merge(self._is_data, values, rest))

    def result(self, values: Iterable[Value]) -> Tree:
        """Return the tree with other values, which the caller then owns."""
        return self.rebuild(map(owned, values))

    def arguments(self, values: Iterable[Value]) -> Tree:
        """Return the tree with other values, as weak as its own, for a user's function."""
        return self.rebuild(map(as_argument, values, self.weak))

    def parts_of(self, tree: Tree) -> list[Any] | None:
        """Return what `tree` holds in the places of the values, or None if it does not fit."""
        parts = trees.subtrees(self.treedef, tree)
        return None if parts is None else chosen(parts, self._is_data)

    def data_of(self, tree: Tree) -> list[Any]:
        """Return the leaves of `tree`, which is nested in the same way, but for the static ones."""
        return chosen(trees.tree_leaves(tree), self._is_data)

    def check_structure(self, other: Flat, what: str) -> None:
        """Raise unless `other`, which is `what`, is nested in the same way."""
        if not self.treedef.matches(other.treedef):
            raise ShapeError(
                f"{what} must be nested like {self.name}, which is {self.treedef}, "
                f"and is {other.treedef}"
            )
        if (self._is_data, self._statics) != (other._is_data, other._statics):
            raise ShapeError(
                f"{what} must hold the same strings as {self.name}, {self._statics}, in the same "
                f"places, and holds {other._statics}; use a number for what changes"
            )


def as_argument(value: Value, weak: bool) -> Any:
    """Return what a user's function gets for a value: an input tracer, a number or a copy."""
    if isinstance(value, Tracer):
        value.weak = weak
        return value
    return weak_number(value) if weak else np.array(value)


def conformed(leaf: Any, type: Type, message: Callable[[Type], str]) -> Value:
    """Return `leaf` as a value of `type`. A weak one takes the dtype, if its kind fits."""
    value = as_value(leaf)
    found = type_of(value)
    if found.dtype != type.dtype:
        if not is_weak(leaf) or common_dtype(leaf, np.empty((), type.dtype)) != type.dtype:
            raise DTypeError(message(found))
        value = as_value(leaf, type.dtype)
    if found.shape == type.shape:
        return value
    sizes.agree_shapes(found.shape, type.shape, lambda: message(found))
    return reshape(value, type.shape)


def trace_known(
    function: Callable[..., Iterable[Value]], values: Sequence[Value], types: Iterable[Type] = ()
) -> Closure:
    """Trace on inputs like `values` and then of `types`, where `concrete` sees through the first.

    A tracer enters as a captured alias, so that its value is worked out only if it is asked for.
    """
    traced = [isinstance(value, Tracer) for value in values]
    aliases = [stop_gradient(value) for value in chosen(values, traced)]
    arrays = others(values, traced)
    inputs: list[Var] = []

    def enter(*own: Value) -> Iterable[Value]:
        arguments = merge(traced, map(stage, aliases), own) + list(own[len(arrays) :])
        inputs.extend(argument.variable for argument in arguments)
        return function(*arguments)

    graph, captured = trace(enter, [*map(type_of, arrays), *types], known=arrays)
    outer = graph.inputs[len(aliases) : len(captured)]
    return Closure(Graph([*outer, *inputs], graph.nodes, graph.outputs), captured[len(aliases) :])


def joint_captures(*lists: Iterable[Value]) -> list[Value]:
    """Return each captured value once."""
    return list({value.variable: value for values in lists for value in values}.values())


def closed_over(closure: Closure, captured: Sequence[Value]) -> Graph:
    """Return the closure's graph, with `captured`, which includes its own, as leading inputs."""
    graph = closure.graph
    own = {x.variable: var for x, var in zip(closure.captured, graph.inputs, strict=False)}
    leading = [own.get(x.variable, x.variable.type) for x in captured]
    return extract(graph, [*leading, *graph.inputs[len(own) :]], graph.outputs)


def check_callable(function: Any, operation: str) -> None:
    """Raise unless `function` can be called."""
    if not callable(function):
        raise DTypeError(f"{operation}: expected a function, and got {type(function).__name__}")


def like(original: Function, operation: str) -> Callable[[F], F]:
    """Give a transformed function the name and the signature of the `original`."""
    check_callable(original, operation)

    def decorate(wrapper: F) -> F:
        functools.update_wrapper(wrapper, original, updated=())
        return wrapper

    return decorate


def positions(argnums: int | Sequence[int], count: int, option: str = "argnums") -> list[int]:
    """Return the distinct positions, counted from 0, that an option names among `count`."""
    numbers: list[Any] = list(argnums) if isinstance(argnums, (tuple, list, range)) else [argnums]
    if not all(isinstance(n, (int, np.integer)) and not isinstance(n, bool) for n in numbers):
        raise ArgumentError(f"{option} must be an integer or a tuple of them, not {argnums!r}")
    found = [int(n) % count for n in numbers if -count <= n < count]
    if len(found) < len(numbers):
        raise ArgumentError(
            f"{option} is {argnums}, and the function got {count} positional arguments; "
            "pass those arguments by position"
        )
    if len(set(found)) < len(found):
        raise ArgumentError(f"{option} is {argnums}, which names an argument twice")
    return found
