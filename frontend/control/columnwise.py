"""Linear maps whose derivatives keep a NaN in the column where it arose.

The tangent of a tied eigenvector is a column of NaN. A first derivative that does not depend on it
never reads it, but differentiating that derivative would, in any plain matrix product. These
primitives let a rule be written twice: plainly for its value, and column by column for its own
derivative. Each stands for a graph of ordinary operations, its `expansion`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tensmith.frontend.control.checkpoint_map import whole_batch
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives import shape as sh
from tensmith.frontend.primitives.linalg.matrices import adjoint, matmul
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.tracing import Linear, Primitive, Value, evaluate, trace_closed, type_of
from tensmith.frontend.transforms.forward import push_forward
from tensmith.frontend.transforms.lists import chosen, present, spread
from tensmith.frontend.transforms.reverse import is_linear, transpose_graph

Formula = Callable[..., Sequence[Value]]


def _graph(formula: Formula, types: Iterable[Type], params: Mapping[str, Any]) -> Graph:
    return trace_closed(lambda *operands: formula(*operands, **params), types)


def define(
    name: str,
    formula: Formula,
    type_rule: Callable[..., Any],
    jvp: Callable[..., Any],
    transpose: Callable[..., Any],
) -> Primitive:
    """Make a primitive on stacks that computes `formula(*operands, **params)`."""
    primitive: Primitive = Primitive(
        name,
        type_rule,
        lambda *arrays, **params: evaluate(_graph(formula, map(type_of, arrays), params), arrays),
        jvp,
        transpose,
        lambda xs, batched, **params: primitive.apply(sh.with_batch(xs, batched), params),
        multiple=True,
        expansion=lambda node: _graph(formula, [var.type for var in node.operands], node.params),
    )
    return primitive


def _where_used(x: Value, other: Value) -> Value:
    """Zero the columns of `x` in which `other` has nothing but zeros."""
    shape = type_of(x).shape
    axis = len(shape) - 2
    used = reduce(ew.ne(other, sh.full_like(other, 0)), "max", (axis,))
    return ew.masked(sh.broadcast(used, shape, (*range(axis), axis + 1)), x)


def _product(x: Value, y: Value, *, outer: bool) -> list[Value]:
    return [matmul(_where_used(x, y), adjoint(_where_used(y, x))) if outer else matmul(x, y)]


def _product_type(x: Type, y: Type, *, outer: bool) -> list[Type]:
    return [Type((*x.shape[:-1], y.shape[-2 if outer else -1]), x.dtype)]


def _product_jvp(primals: Any, tangents: Any, *, outer: bool) -> tuple[Any, Any]:
    (x, y), (dx, dy) = primals, tangents
    terms = [
        None if a is None or b is None else column_product(a, b, outer=outer)
        for a, b in ((dx, y), (x, dy))
    ]
    return [column_product(x, y, outer=outer)], [ew.add_tangents(*terms)]


def _product_transpose(cotangents: Any, x: Value, y: Value, *, outer: bool) -> list[Value | None]:
    (cotangent,) = cotangents
    if isinstance(x, Linear):
        return [column_product(cotangent, y, outer=not outer), None]
    pair = (adjoint(cotangent), x) if outer else (adjoint(x), cotangent)
    return [None, column_product(*pair)]


column_product_p = define(
    "column_product", _product, _product_type, _product_jvp, _product_transpose
)


def column_product(x: Value, y: Value, *, outer: bool = False) -> Value:
    """Return `x @ y`, or with `outer` `x @ y^H` in which a column of zeros cancels its partner."""
    return column_product_p.bind(x, y, outer=outer)[0]


def _twinned_transpose(cotangents: Any, *operands: Value, body: Graph, twin: Graph) -> list[Any]:
    linear, seeded = is_linear(operands), present(cotangents)
    body, twin = (transpose_graph(graph, linear, seeded, linear)[0] for graph in (body, twin))
    fixed = chosen(operands, [not flag for flag in linear])
    results = twinned_p.bind(*fixed, *chosen(cotangents, seeded), body=body, twin=twin)
    return spread(results, linear)


def _twinned_batch(operands: Any, batched: Any, **graphs: Graph) -> Any:
    size = sh.batch_size(operands, batched)
    return twinned_p.apply(
        operands, {key: whole_batch(g, batched, size) for key, g in graphs.items()}
    )


twinned_p = Primitive(
    "twinned",
    lambda *types, body, twin: body.output_types,
    lambda *arrays, body, twin: evaluate(body, arrays),
    lambda primals, tangents, body, twin: push_forward(twin, primals, tangents),
    _twinned_transpose,
    _twinned_batch,
    multiple=True,
    expansion=lambda node: node.params["body"],
)


def twinned(formula: Formula, *operands: Value, **params: Any) -> list[Value]:
    """Return `formula(..., careful=False)`, whose derivative is that of `careful=True`.

    The two must have the same value. Unlike a custom derivative, this one survives transposition.
    """
    body, twin = (
        trace_closed(lambda *xs: formula(*xs, careful=careful, **params), map(type_of, operands))
        for careful in (False, True)
    )
    return twinned_p.apply(operands, {"body": body, "twin": twin})
