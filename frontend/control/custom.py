"""Functions whose derivatives the user gives.

`custom_jvp(*consts, *arguments; body, rule, num_consts, symbols)` computes `body`. Its rule may
call the function again, to any depth, so it is a `Rule`, which makes its graph on demand. That is
the one parameter that is not plain data, and `drop_rules` removes it.

`custom_linear(*residuals, *tangents; backward, num_residuals)` is the linear map whose transpose
is `backward`. A `custom_vjp` is a `custom_jvp` whose rule ends in one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensmith.errors import TraceError
from tensmith.frontend import sizes
from tensmith.frontend.control.branch import check_types
from tensmith.frontend.control.checkpoint_map import whole_batch
from tensmith.frontend.graph import Graph, Node, Type
from tensmith.frontend.primitives.definition import first_operand
from tensmith.frontend.primitives.elementwise import add_tangents
from tensmith.frontend.primitives.links import doubt_p, pullback_p
from tensmith.frontend.primitives.shape import Flags, Operands, batch_size
from tensmith.frontend.sizes import Shape
from tensmith.frontend.tracing import Primitive, Value, evaluate, specialise
from tensmith.frontend.transforms.batching import add_batch
from tensmith.frontend.transforms.effects import silenced
from tensmith.frontend.transforms.forward import is_inexact, or_zeros, push_forward
from tensmith.frontend.transforms.lists import chosen, cut, present, spread
from tensmith.frontend.transforms.reverse import (
    NonlinearError,
    is_linear,
    nonlinear_use,
    pull_back,
    transpose_graph,
)
from tensmith.frontend.transforms.subgraphs import call, expand

# Rules may call each other without end, so a pickle holds them only up to this order of derivative.
PICKLED_ORDERS = 4


class Rule:
    """A graph `(*operands, *tangents) -> (*results, *tangents)`, made when it is first needed.

    There is a tangent for each inexact argument and result, and none for a const. `order` is that
    of the derivative which needs the rule, and `names` are the symbolic sizes that it may use.
    """

    __slots__ = ("_build", "names", "order")

    def __init__(self, build: Callable[[], Graph], order: int, names: Iterable[str]) -> None:
        self._build = functools.cache(build)
        self.order = order
        self.names = tuple(sorted(names))

    def graph(self, symbols: Shape) -> Graph:
        """Return the graph, with `symbols` for the names."""
        if symbols == tuple(map(sizes.symbol, self.names)):
            return self._build()
        return specialise(self._build(), dict(zip(self.names, symbols, strict=True)))

    def __repr__(self) -> str:
        return "<rule>"

    def __reduce__(self) -> tuple[Any, ...]:
        outcome: Graph | str = (
            f"a pickled program keeps custom derivatives up to order {PICKLED_ORDERS}; "
            "differentiate before pickling"
        )
        if self.order <= PICKLED_ORDERS:
            try:
                outcome = self._build()
            except Exception as error:  # The user's rule failed, which only its use reports.
                outcome = f"the custom derivative rule failed: {error}"
        return Rule, (functools.partial(_unpickled, outcome), self.order, self.names)


def _unpickled(outcome: Graph | str) -> Graph:
    if isinstance(outcome, str):
        raise TraceError(outcome)
    return outcome


def _type(*types: Type, body: Graph, **_: Any) -> list[Type]:
    check_types(types, body.input_types, "an argument")
    return body.output_types


def _jvp(
    primals: Operands,
    tangents: Operands,
    *,
    body: Graph,
    rule: Rule,
    num_consts: int,
    symbols: Shape,
) -> tuple[list[Value], list[Value | None]]:
    closed_over, given = cut(tangents, num_consts)
    outs: list[Value | None] = [None] * len(body.outputs)
    if any(present(given)):
        pairs = zip(given, body.input_types[num_consts:], strict=True)
        filled = [or_zeros(tangent, type) for tangent, type in pairs if is_inexact(type)]
        results, rest = cut(call(rule.graph(symbols), [*primals, *filled]), len(outs))
        outs = spread(rest, map(is_inexact, body.output_types))
    if any(present(closed_over)):
        # The rule says nothing of what the function closes over, so that part is the body's own.
        own = silenced(body) if any(present(given)) else body
        results, more = push_forward(own, primals, closed_over + [None] * len(given))
        outs = list(map(add_tangents, outs, more))
    return results, outs


def _batch(
    operands: Operands, batched: Flags, *, body: Graph, rule: Rule, num_consts: int, symbols: Shape
) -> list[Value]:
    size = batch_size(operands, batched)
    inexact = [is_inexact(type) for type in body.input_types[num_consts:]]
    flags = [*batched, *chosen(batched[num_consts:], inexact)]
    names = sizes.names([*symbols, size])
    items = Rule(lambda: whole_batch(rule.graph(symbols), flags, size), rule.order, names)
    return custom_jvp(operands, whole_batch(body, batched, size), items, num_consts)


def _more_consts(
    count: int,
    rewrite: Callable[[Graph], Graph],
    *,
    rule: Rule,
    num_consts: int,
    symbols: Shape,
    **_: Any,
) -> dict[str, Any]:
    names = sorted(sizes.names(symbols))
    return {
        "rule": Rule(lambda: rewrite(rule.graph(symbols)), rule.order, names),
        "num_consts": num_consts + count,
        "symbols": tuple(map(sizes.symbol, names)),
    }


custom_jvp_p = Primitive(
    "custom_jvp",
    _type,
    lambda *arrays, body, **_: evaluate(body, arrays),
    _jvp,
    # A rule may apply a linear function to its tangents, the one that it defines included.
    lambda cotangents, *operands, body, **_: pull_back(body, operands, cotangents),
    _batch,
    multiple=True,
    expansion=lambda node: node.params["body"],
    more_consts=_more_consts,
)


def custom_jvp(operands: Sequence[Value], body: Graph, rule: Rule, num_consts: int) -> list[Value]:
    """Return `body(*operands)`, with `rule` as its derivative."""
    symbols = tuple(map(sizes.symbol, rule.names))
    params = {"body": body, "rule": rule, "num_consts": num_consts, "symbols": symbols}
    return custom_jvp_p.apply(operands, params)


def _without_masks(node: Node) -> Graph | None:
    if node.primitive is pullback_p and pullback_p.expansion:
        return pullback_p.expansion(node)
    return first_operand(node) if node.primitive is doubt_p else None


def _forward(backward: Graph, num_residuals: int) -> Graph:
    """Return the linear map whose transpose is `backward`."""
    linear = [i >= num_residuals for i in range(len(backward.inputs))]
    # A rule that calls `vjp` tests its cotangents for zeros, but only to report NaN.
    backward = expand(backward, _without_masks)
    try:
        return transpose_graph(backward, linear, force=linear)[0]
    except NonlinearError:
        raise TraceError(
            "forward mode cannot go through a ts.custom_vjp whose backward rule is not linear in "
            "the cotangent; use reverse mode, or ts.custom_jvp"
        ) from None


def _linear_type(*types: Type, backward: Graph, num_residuals: int) -> list[Type]:
    residuals, results = cut(backward.input_types, num_residuals)
    check_types(types, residuals + backward.output_types, "an argument")
    return results


def _linear_transpose(
    cotangents: Operands, *operands: Value, backward: Graph, num_residuals: int
) -> list[Value | None]:
    if any(is_linear(operands[:num_residuals])):
        raise nonlinear_use("a ts.custom_vjp function")
    seeds = map(or_zeros, cotangents, backward.input_types[num_residuals:])
    return [None] * num_residuals + call(backward, [*operands[:num_residuals], *seeds])


def _linear_batch(
    operands: Operands, batched: Flags, *, backward: Graph, num_residuals: int
) -> list[Value]:
    size, shared = batch_size(operands, batched), list(batched[:num_residuals])
    want = shared + [True] * len(backward.outputs)
    graph = whole_batch(backward, shared + [True] * (len(backward.inputs) - num_residuals), size)
    return custom_linear(add_batch(operands, batched, want, size), graph, num_residuals)


custom_linear_p = Primitive(
    "custom_linear",
    _linear_type,
    lambda *arrays, **params: evaluate(_forward(**params), arrays),
    lambda primals, tangents, **params: push_forward(_forward(**params), primals, tangents),
    _linear_transpose,
    _linear_batch,
    multiple=True,
    expansion=lambda node: _forward(**node.params),
    runs_bodies=False,
    more_consts=lambda count, _, *, num_residuals, **__: {"num_residuals": num_residuals + count},
)


def custom_linear(operands: Sequence[Value], backward: Graph, num_residuals: int) -> list[Value]:
    """Apply the linear map whose transpose is `backward` to the tangents."""
    return custom_linear_p.apply(operands, {"backward": backward, "num_residuals": num_residuals})


def drop_rules(graph: Graph) -> Graph:
    """Return a graph that computes the same and is plain data, with no custom derivative left."""

    def without_rule(node: Node) -> Graph | None:
        if node.primitive is custom_linear_p:
            return _forward(**node.params)
        return node.params["body"] if node.primitive is custom_jvp_p else None

    if not any(node.primitive in (custom_jvp_p, custom_linear_p) for node in graph.walk()):
        return graph
    return expand(graph, without_rule)
