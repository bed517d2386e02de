"""`debug.print` and `callback`: Python that runs each time the compiled code does."""

from __future__ import annotations

import os
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.effects import handle
from tensmith.errors import ArgumentError, CompileError, DTypeError, ShapeError, TraceError
from tensmith.frontend import source, trees
from tensmith.frontend.api.functions import Flat, Tree, check_callable, owned
from tensmith.frontend.graph import DTYPE_NAMES, Graph, Node, Type, map_bodies
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.primitives.effects import callback_p, check_p, literal_format, print_p
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer, Value, current_scope, interpret, trace_closed
from tensmith.frontend.trees import TreeDef

_ALWAYS = np.asarray(True)


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, (Tracer, Dim))


def _is_array(leaf: Any) -> bool:
    """Tell what is formatted at run time. A NumPy array is too, to look the same uncompiled."""
    return _is_traced(leaf) or isinstance(leaf, np.ndarray) and leaf.dtype in DTYPE_NAMES


def _refuse_placeholders(operands: Sequence[Value]) -> None:
    if current_scope() is None and any(map(_is_traced, operands)):
        raise TraceError(
            "a Program of placeholders holds only what its outputs stem from, and this has no "
            "result; call it inside a function, and use ts.jit"
        )


class _Field:
    """Stands for an array inside a container, and shows as its field of the format."""

    def __init__(self, number: int) -> None:
        self.mark = f"\0{number}\0"

    def __repr__(self) -> str:
        return self.mark


class _RunTimeFormatter(string.Formatter):
    """Fills in what is known now. Each array stays a field, and joins `operands`."""

    def __init__(self) -> None:
        self.operands: list[Value] = []

    def parse(self, format_string: Any) -> Any:
        for text, *field in super().parse(format_string):
            yield literal_format(text), *field

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if any(map(_is_array, trees.tree_leaves(value))):
            return value
        return super().convert_field(value, conversion)

    def format_field(self, value: Any, format_spec: str) -> str:
        if _is_array(value):
            operand = as_value(value)
            # A spec that the value cannot take is refused now, and not in the middle of a run.
            format(np.zeros((1,) * operand.ndim, operand.dtype)[()], format_spec)
            return f"{{{self._number(operand)}:{format_spec}}}"
        if not any(map(_is_array, trees.tree_leaves(value))):
            return literal_format(format(value, format_spec))
        marked = trees.tree_map(lambda x: _Field(self._number(x)) if _is_array(x) else x, value)
        # The numbers of the fields lie between pairs of marks.
        pieces = format(marked, format_spec).split("\0")
        return "".join(f"{{{p}}}" if i % 2 else literal_format(p) for i, p in enumerate(pieces))

    def _number(self, value: Any) -> int:
        self.operands.append(as_value(value))
        return len(self.operands) - 1


@source.operation("debug.print")
def print(format: str, /, *values: Any, **named: Any) -> None:
    """Print `format.format(*values, **named)` each time the call gets here.

    It prints in program order: at each step of a loop, only in the branch that is taken, and once
    for each item of a `vmap`.

    >>> @ts.jit
    ... def halve(x):
    ...     ts.debug.print("x is {:.1f}", x)
    ...     return x / 2
    >>> halve(3.0)
    x is 3.0
    array(1.5)
    """
    if not isinstance(format, str):
        raise ArgumentError(f'the format must be a string, as in "x = {{}}"; got {format!r}')
    formatter = _RunTimeFormatter()
    try:
        remaining = formatter.vformat(format, values, named)
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"the format {format!r} does not fit its values ({type(error).__name__}: {error})"
        ) from None
    _refuse_placeholders(formatter.operands)
    print_p.bind(_ALWAYS, *formatter.operands, format=remaining)


def _result_type(spec: Any) -> Type:
    if isinstance(getattr(spec, "type", None), Type):
        found: Type = spec.type
        return found
    if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
        raise DTypeError(
            f"`spec` must hold a ts.Spec or an example array for each result, and holds {spec!r}"
        )
    return Type(spec.shape, spec.dtype)


class _Flattened:
    """The user's function, taking and giving flat lists. It holds no traced value."""

    def __init__(self, function: Callable[..., Any], arguments: Flat, results: TreeDef) -> None:
        self.__qualname__ = getattr(function, "__qualname__", type(function).__name__)
        self.function = function
        self.arguments = arguments.rebuild([_Array] * len(arguments.values))
        self.results = results

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        rest = iter(arrays)
        arguments = trees.tree_map(lambda x: next(rest) if x is _Array else x, self.arguments)
        returned = self.function(*arguments)
        parts = trees.subtrees(self.results, returned)
        if parts is None:
            raise ShapeError(
                f"callback: {self.__qualname__} must return something nested like `spec`, which "
                f"is {self.results}, and returned a {type(returned).__name__}"
            )
        return parts


class _Array:
    """Marks the place of an array among a callback's arguments."""


@source.operation("callback")
def callback(f: Callable[..., Any], spec: Tree, *arrays: Tree) -> Tree:
    """Call the Python function `f(*arrays)` from compiled code, on NumPy arrays.

    `spec` is nested like the result, with a `Spec` or an example array for each part; None means
    that there is no result. An exception of `f` reaches the caller. To differentiate through it,
    use `custom_vjp` or `custom_jvp`.

    >>> import scipy.special
    >>> ts.jit(lambda x: 2 * ts.callback(scipy.special.zeta, x, x))(np.array([0.0]))
    array([-1.])
    """
    check_callable(f, "callback")
    specs, treedef = trees.flatten(spec)
    types = [_result_type(leaf) for leaf in specs]
    arguments = Flat(arrays, "the arguments", static=True)
    if not types:
        _refuse_placeholders(arguments.values)
    results = callback_p.bind(
        _ALWAYS,
        *arguments.values,
        function=handle(_Flattened(f, arguments, treedef)),
        shapes=tuple(type.shape for type in types),
        dtypes=tuple(type.dtype for type in types),
        location=(source.current.source or source.caller()).location,
    )
    return trees.unflatten(treedef, map(owned, results))


def without_python(graph: Graph) -> Graph:
    """Return a graph that can be exported. Prints are dropped, and callbacks refused.

    A check keeps its file's name and line, but not the folders of the machine that exports it.
    """
    prints = {}
    for node in graph.walk():
        if node.primitive is callback_p:
            error = CompileError(
                "an exported function cannot call Python; write this part with array functions, "
                "or pass its result in as an input"
            )
            error.locate("callback", "exporting", node.params["location"])
            raise error
        if node.primitive is print_p:
            prints[node.source.location] = node.source
    for line in prints.values():
        source.warn("debug.print is left out of an exported function", line)
    return _with_checks_only(graph) if graph.has_effect else graph


def _with_checks_only(graph: Graph) -> Graph:
    def step(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.primitive is print_p:
            return []
        params = map_bodies(node.params, _with_checks_only) if node.has_effect else node.params
        if node.primitive is check_p:
            params = {**params, "location": os.path.basename(params["location"])}
        return node.primitive.apply(operands, params)

    return trace_closed(lambda *xs: interpret(graph, xs, step), graph.input_types).pruned()
