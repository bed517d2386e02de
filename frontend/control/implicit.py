"""A linear solve whose derivatives are those of the equation, whatever the solver does.

`implicit_solve(*consts, b; solve, forward, backward)` returns `solve(*consts, b)`, which is the
solution and perhaps a status. `forward` is the pair of graphs `(matvec, solver)` that derivatives
use, and `backward` is such a pair for the adjoint, or is empty. All take the same operands.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from tensmith.errors import TraceError
from tensmith.frontend.control.branch import check_types
from tensmith.frontend.control.checkpoint_map import whole_batch
from tensmith.frontend.graph import Graph, Type, map_bodies
from tensmith.frontend.primitives.elementwise import add_tangents, neg
from tensmith.frontend.primitives.shape import Flags, Operands, batch_size
from tensmith.frontend.tracing import Primitive, Value, evaluate
from tensmith.frontend.transforms.batching import add_batch
from tensmith.frontend.transforms.costs import graph_cost
from tensmith.frontend.transforms.effects import silenced
from tensmith.frontend.transforms.forward import push_forward

System: TypeAlias = tuple[Graph, ...]


def _type(*types: Type, solve: Graph, **_: Any) -> list[Type]:
    check_types(types, solve.input_types, "an argument")
    return solve.output_types


def _solution(consts: Operands, b: Value, forward: System, backward: System) -> Value:
    return implicit_solve([*consts, b], forward[1], forward, backward)[0]


def _jvp(
    primals: Operands, tangents: Operands, *, solve: Graph, forward: System, backward: System
) -> tuple[list[Value], list[Value | None]]:
    (*consts, _), (*changes, pushed) = primals, tangents
    x, *status = implicit_solve(primals, solve, forward, backward)
    # A x = b, so A dx = db - dA x.
    _, [drift] = push_forward(silenced(forward[0]), [*consts, x], [*changes, None])
    pushed = add_tangents(pushed, None if drift is None else neg(drift))
    moved = None if pushed is None else _solution(consts, pushed, forward, backward)
    return [x, *status], [moved, *[None] * len(status)]


def _transpose(
    cotangents: Operands, *operands: Value, solve: Graph, forward: System, backward: System
) -> list[Value | None]:
    if not backward:
        raise TraceError(
            "reverse mode needs the adjoint of the operator and of the preconditioner, and one of "
            "them has no derivative; give it one with ts.custom_vjp"
        )
    consts = operands[:-1]
    return [*[None] * len(consts), _solution(consts, cotangents[0], backward, forward)]


def _batch(operands: Operands, batched: Flags, **params: Any) -> list[Value]:
    size, wanted = batch_size(operands, batched), [*batched[:-1], True]
    params = map_bodies(params, lambda graph: whole_batch(graph, wanted, size))
    return implicit_solve_p.apply(add_batch(operands, batched, wanted, size), params)


implicit_solve_p: Primitive = Primitive(
    "implicit_solve",
    _type,
    lambda *arrays, solve, **_: evaluate(solve, arrays),
    _jvp,
    _transpose,
    _batch,
    multiple=True,
    is_linear=lambda linear, **_: not any(linear[:-1]),
    expansion=lambda node: node.params["solve"],
    cost=lambda node: graph_cost(node.params["solve"]),
)


def implicit_solve(
    operands: Operands, solve: Graph, forward: System, backward: System
) -> list[Value]:
    """Return what `solve` does. The last operand is the right-hand side."""
    params = {"solve": solve, "forward": forward, "backward": backward}
    return implicit_solve_p.apply(operands, params)
