"""`custom_root`: the derivative of a solution, by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith.errors import ShapeError
from tensmith.frontend.api.derivatives import jvp
from tensmith.frontend.api.functions import (
    Flat,
    Function,
    Tree,
    check_callable,
    closed_over,
    conformed,
    is_uncompiled,
    joint_captures,
)
from tensmith.frontend.api.vmap import vmap
from tensmith.frontend.control import custom
from tensmith.frontend.graph import Graph
from tensmith.frontend.library.flattening import tree_ravel
from tensmith.frontend.library.linalg.solves import solve as dense_solve
from tensmith.frontend.ops.creation import eye
from tensmith.frontend.ops.promotion import as_value, dtype_of, inexact_dtype, shape_of
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives.shape import zeros
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import Value, trace, trace_closed
from tensmith.frontend.transforms.forward import is_inexact, or_zeros, push_forward
from tensmith.frontend.transforms.lists import chosen, cut, spread
from tensmith.frontend.transforms.subgraphs import call

__all__ = ["custom_root"]

# (*consts, *root, *residual's tangent) -> the root's tangent, but for its sign.
_Inverse = Callable[..., list[Value]]


def _dense(linear: Function, y: Tree) -> Tree:
    """Solve `linear(x) = y` with its whole matrix. A complex number counts as two real ones."""
    flat = Flat(y, "y")

    def parts(tree: Tree) -> list[list[Value]]:
        return [[ew.real(x), ew.imag(x)] if ew.is_complex(x) else [x] for x in flat.data_of(tree)]

    target, unravel = tree_ravel(parts(y))

    def joined(vector: Value) -> Tree:
        return flat.rebuild(ew.complex_(*xs) if len(xs) == 2 else xs[0] for xs in unravel(vector))

    basis = eye(shape_of(target)[0], dtype=dtype_of(target))
    matrix = vmap(lambda x: tree_ravel(parts(linear(joined(x))))[0], out_axes=1)(basis)
    return joined(dense_solve(matrix, target))


def _like(root: Flat, tree: Tree, what: str) -> list[Value]:
    """Return the leaves of `tree`, which must have the types of the root's."""
    root.check_structure(Flat(tree, what), f"the result of {what}")
    return [
        conformed(
            leaf, type, lambda found: f"{root.leaf_name(i)} is {type}, and {what} gives {found}"
        )
        for i, (leaf, type) in enumerate(zip(root.data_of(tree), root.types, strict=True))
    ]


def _linearised(root: Flat, residual: Function, point: Sequence[Value]) -> Function:
    """Return the derivative of `residual`, a function of leaves, as a function of trees."""

    def linear(tree: Tree) -> Tree:
        direction = tuple(_like(root, tree, "tangent_solve"))
        return root.rebuild(jvp(residual, tuple(point), direction)[1])

    return linear


def _with_rule(
    operands: Sequence[Value], solve: Graph, residual: Graph, inverse: _Inverse, order: int = 1
) -> list[Value]:
    """Return `solve(*operands)`, whose first results make `residual(*operands, *those)` zero."""
    types, count = solve.input_types, len(residual.outputs)
    varied = list(map(is_inexact, types))

    def rule(*values: Value) -> list[Value]:
        primals, tangents = cut(values, len(types))
        results = _with_rule(primals, solve, residual, inverse, order + 1)
        point = [*primals, *results[:count]]
        _, drift = push_forward(residual, point, spread(tangents, varied) + [None] * count)
        moves = inverse(*point, *map(or_zeros, drift, residual.output_types))
        extras = filter(is_inexact, solve.output_types[count:])
        return [*results, *map(ew.neg, moves), *map(zeros, extras)]

    def build() -> Graph:
        return trace_closed(rule, types + chosen(types, varied)).pruned()

    names = {*solve.size_names(), *residual.size_names()}
    return custom.custom_jvp(operands, solve, custom.Rule(build, order, names), 0)


@operation("custom_root")
def custom_root(
    f: Function,
    x0: Tree,
    solve: Function,
    tangent_solve: Function | None = None,
    has_aux: bool = False,
) -> Tree:
    """Return `solve(f, x0)`, a root of `f`, with derivatives in whatever `f` closes over.

    They come from `f(x) = 0`, so the solver is never differentiated. `tangent_solve(g, y)` must
    return the `x` with `g(x) = y`, for a linear `g`; by default that is a dense solve. With
    `has_aux`, the solver returns a pair, whose second item is passed on with no derivative.

    >>> def square_root(a):
    ...     return ts.custom_root(lambda x: x * x - a, 3.0, lambda f, x: x - f(x) / (2 * x))
    >>> ts.grad(square_root)(9.0)
    array(0.16666667)
    """
    for name, function in (("f", f), ("solve", solve), ("tangent_solve", tangent_solve or f)):
        check_callable(function, name)
    guess = Flat(x0, "x0")
    guess.values = [as_value(x, inexact_dtype(dtype_of(x))) for x in guess.values]
    if is_uncompiled(guess.values):
        direct = Flat(call_user(solve, f, guess.result(guess.values)), "result")
        if is_uncompiled(direct.values):
            return direct.result(direct.values)
    found: list[Flat] = []

    def solver() -> list[Value]:
        result = call_user(solve, f, guess.result(guess.values))
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise ShapeError("with has_aux, solve must return a pair (root, aux)")
        found[:] = Flat(result[0] if has_aux else result, "root"), Flat(result, "result")
        guess.check_structure(found[0], "the result of solve")
        return found[1].values

    closures = [trace(solver, [])]
    root, outputs = found

    def residual(*xs: Value) -> list[Value]:
        return _like(root, call_user(f, root.rebuild(xs)), "f")

    def inverted(method: Function, function: Function, values: Sequence[Value]) -> list[Value]:
        point, y = cut(values, len(root.values))
        x = call_user(method, _linearised(root, function, point), root.rebuild(y))
        return _like(root, x, "tangent_solve")

    closures.append(trace(residual, root.types))
    if tangent_solve is not None:
        closures.append(trace(lambda *xs: inverted(tangent_solve, residual, xs), root.types * 2))
    consts = joint_captures(*(closure.captured for closure in closures))
    solving, equation, *given = (closed_over(closure, consts) for closure in closures)

    def inverse(*values: Value) -> list[Value]:
        if given:
            return call(given[0], values)
        fixed, rest = cut(values, len(consts))
        return inverted(_dense, lambda *xs: call(equation, [*fixed, *xs]), rest)

    return outputs.result(_with_rule(consts, solving, equation, inverse))
