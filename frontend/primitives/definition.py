"""How an elementwise primitive is defined, and the kinds of dtype that primitives take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Type, Var
from tensmith.frontend.primitives.shape import (
    same_dtype,
    with_batch,
)
from tensmith.frontend.tracing import Primitive, Value, reopened, trace_closed, type_of

Rule = Callable[..., Any]
# The dtypes that a primitive takes, as NumPy's kind codes.
FLOAT, INEXACT, INTEGER, BITS = "f", "fc", "iu", "biu"
REAL, ORDERED, NUMBER, ANY = "iuf", "biuf", "iufc", "biufc"
KIND_NAMES = {"b": "bool", "i": "integer", "u": "integer", "f": "real float", "c": "complex"}


def check_kind(name: str, dtype: np.dtype[Any], kinds: str) -> None:
    """In a type rule, insist that `dtype` is of one of `kinds`."""
    if dtype.kind not in kinds:
        wanted = " or ".join(dict.fromkeys(KIND_NAMES[kind] for kind in kinds))
        raise DTypeError(f"{name} takes {wanted} arrays, not {dtype}; convert with astype")


def same_shape(types: Sequence[Type]) -> sizes.Shape:
    """In a type rule, return the shape that all of `types` must share."""
    shape = types[0].shape
    for other in types[1:]:
        shape = sizes.agree_shapes(
            shape, other.shape, lambda: f"the shapes {shape} and {other.shape} do not match"
        )
    return shape


def first_operand(node: Node) -> Graph:
    """The `expansion` of a primitive that only marks its first operand for the transforms."""
    inputs = [Var(var.type) for var in node.operands]
    return Graph(inputs, [], inputs[:1])


def register(
    name: str,
    type_rule: Rule,
    numpy_rule: Rule,
    tangent: Rule | None,
    transpose: Rule | None,
    *,
    differentiated: Rule | None = None,
    **rules: Any,
) -> Primitive:
    """Do what `define` does, for a primitive that has a type rule of its own.

    `differentiated` takes the place of the primitive itself in the result of its jvp rule.
    """

    def jvp(primals: Sequence[Value], tangents: Sequence[Value], **params: Any) -> tuple[Any, Any]:
        result = (differentiated or primitive.bind)(*primals, **params)
        if tangent is None or type_of(result).dtype.kind not in INEXACT:
            return result, None
        return result, tangent(*tangents, *primals, result, **params)

    def batch(operands: Sequence[Value], batched: Sequence[bool], **params: Any) -> Value:
        return primitive.bind(*with_batch(operands, batched), **params)

    primitive = Primitive(
        name, type_rule, numpy_rule, jvp, transpose, batch, elementwise=True, **rules
    )
    return primitive


def define(
    name: str,
    numpy_rule: Rule,
    kinds: str,
    tangent: Rule | None = None,
    transpose: Rule | None = None,
    *,
    result: Callable[[np.dtype[Any]], Any] | None = None,
    type_rule: Rule | None = None,
    **rules: Any,
) -> Primitive:
    """Define an elementwise primitive whose operands share a dtype of one of `kinds`.

    `tangent(*tangents, *operands, result, **params)` gives the result's tangent; without it that
    is zero. `result` maps the operands' dtype to the result's, where they differ. `rules` are
    further fields of `Primitive`.
    """

    def one_dtype(*types: Type, **params: Any) -> Type:
        first = types[0]
        check_kind(name, first.dtype, kinds)
        if result is None and types[-1] == first:
            return first
        dtype = same_dtype(*types)
        return Type(same_shape(types), dtype if result is None else result(dtype))

    return register(name, type_rule or one_dtype, numpy_rule, tangent, transpose, **rules)


def composite(name: str, formula: Rule, kinds: str, *rules: Rule | None, **more: Any) -> Primitive:
    """Do what `define` does, for a formula of strict functions that has rules of its own.

    The formula is its StableHLO form, and its code unless it is given an `elementary_rule`.
    """

    def numpy_rule(*arrays: Value, **params: Any) -> Value:
        with reopened(None):
            return formula(*arrays, **params)

    def expansion(node: Node) -> Graph:
        types = [var.type for var in node.operands]
        return trace_closed(lambda *xs: [formula(*xs, **node.params)], types)

    return define(name, numpy_rule, kinds, *rules, expansion=expansion, **more)
