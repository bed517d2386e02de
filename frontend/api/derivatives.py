"""The public derivatives. Each traces its function on fresh inputs, so they nest in any order.

The functions that they return close over plain data and refer to this module's functions by name,
so they pickle.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from tensmith.errors import DTypeError, ShapeError
from tensmith.frontend import sizes, trees
from tensmith.frontend.api.functions import (
    Flat,
    Function,
    Tree,
    check_callable,
    conformed,
    like,
    owned,
    positions,
    trace_known,
)
from tensmith.frontend.api.sparse_entries import entries_of, holds_sparse, with_entries
from tensmith.frontend.api.untraced_arrays import as_tables
from tensmith.frontend.api.vmap import run_items
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.links import doubt
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import Tracer, Value, trace, type_of
from tensmith.frontend.transforms.derivatives import forward_graph, vjp_graphs
from tensmith.frontend.transforms.forward import is_inexact, or_zeros
from tensmith.frontend.transforms.lists import chosen, cut, present, spread
from tensmith.frontend.transforms.singular import has_singular_slopes
from tensmith.frontend.transforms.subgraphs import call

P = ParamSpec("P")

Argnums = int | Sequence[int]


class _Traced(NamedTuple):
    """A function as a graph `(*captured, *inputs) -> (*outputs, *aux)`."""

    graph: Graph
    captured: list[Value]
    inputs: Flat
    outputs: Flat
    aux: Flat

    def forward(self, tangents: Sequence[Value | None]) -> tuple[list[Value], list[Value]]:
        """Return all results, and the tangents of the outputs."""
        wrt = [False] * len(self.captured) + present(tangents)
        wanted = [True] * len(self.outputs.values) + [False] * len(self.aux.values)
        arguments = self.captured + self.inputs.values + chosen(tangents, present(tangents))
        values = call(forward_graph(self.graph, wrt, wanted), arguments)
        results, outs = cut(values, len(self.graph.outputs))
        return results, outs

    def reverse(self) -> tuple[list[Value], Callable[[Sequence[Value]], list[Value]]]:
        """Return all results, and the map from the outputs' cotangents to the inputs'."""
        wrt = [is_inexact(type) for type in self.inputs.types]
        seeded = [is_inexact(type) for type in self.outputs.types]
        first, second = vjp_graphs(
            self.graph, [False] * len(self.captured) + wrt, seeded + [False] * len(self.aux.values)
        )
        values = call(first, self.captured + self.inputs.values)
        results, residuals = cut(values, len(self.graph.outputs))

        def pullback(cotangents: Sequence[Value]) -> list[Value]:
            found = call(second, residuals + chosen(cotangents, seeded))
            return list(map(or_zeros, spread(found, wrt), self.inputs.types))

        return results, pullback

    def finish(self, results: Sequence[Value]) -> tuple[Tree, Tree]:
        """Return the output and the auxiliary data."""
        outputs, aux = cut(results, len(self.outputs.values))
        return self.outputs.result(outputs), self.aux.result(aux)


def _trace(f: Callable[[Tree], Tree], inputs: Flat, has_aux: bool) -> _Traced:
    found: list[Flat] = []

    def function(*values: Value) -> list[Value]:
        result = f(inputs.arguments(values))
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise ShapeError(
                "with has_aux=True the function must return a pair (result, aux), and it "
                f"returned {trees.structure(result)}"
            )
        output, aux = result if has_aux else (result, None)
        found.extend([Flat(output, "result"), Flat(aux, "aux", static=True)])
        return found[0].values + found[1].values

    graph, captured = trace_known(function, inputs.values)
    return _Traced(graph, captured, inputs, *found)


def _trace_at(
    f: Function, argnums: Argnums, has_aux: bool, args: Sequence[Any], kwargs: dict[str, Any]
) -> _Traced:
    """Trace `f` as a function of the arguments at `argnums`, which must have derivatives."""
    places = positions(argnums, len(args))
    several = isinstance(argnums, (tuple, list, range))
    if several:
        inputs = Flat(tuple(args[i] for i in places), f"arguments {tuple(places)}")
    else:
        inputs = Flat(args[places[0]], f"argument {places[0]}")
    for i, type in enumerate(inputs.types):
        if not is_inexact(type):
            raise DTypeError(
                f"{inputs.leaf_name(i)} has the dtype {type.dtype}, and only float and complex "
                "values have derivatives; write 1.0 for 1, use astype, or leave it out of argnums"
            )

    def partial(tree: Tree) -> Tree:
        replaced = dict(zip(places, tree if several else [tree], strict=True))
        given = [replaced[i] if i in replaced else as_tables(x) for i, x in enumerate(args)]
        result = call_user(f, *given, **{name: as_tables(x) for name, x in kwargs.items()})
        # Python's `max(x, 0)` is an int on one side, and a real function all the same.
        return float(result) if result.__class__ is int else result

    return _trace(partial, inputs, has_aux)


def matching(tree: Tree, flat: Flat, what: str, *, optional: bool = False) -> list[Value | None]:
    """Return the tangents or cotangents in `tree`, one for each value, and None for no derivative.

    With `optional`, None in the tree is zero.
    """
    parts = flat.parts_of(tree)
    if parts is None:
        raise ShapeError(
            f"the {what}s must be nested like the {flat.name}, as {flat.treedef}, "
            f"and are {trees.structure(tree)}"
        )

    def check(i: int, part: Any, type: Type) -> Value | None:
        if not is_inexact(type) or (part is None and optional):
            return None
        # A list of numbers stands for an array, and has the dtype of its primal as a number does.
        if isinstance(part, list) and not any(isinstance(x, Tracer) for x in part):
            part = np.asarray(part)
            if np.can_cast(part.dtype, type.dtype, "same_kind"):
                part = part.astype(type.dtype)
        return conformed(
            part,
            type,
            lambda found: f"the {what} of {flat.leaf_name(i)} must be {type}, not {found}",
        )

    return list(map(check, range(len(parts)), parts, flat.types))


def _in_entries(
    f: Function, argnums: Argnums, has_aux: bool, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Tree, Tree]:
    """Do what `_value_and_grad` does, where the differentiated arguments hold sparse matrices."""
    places = positions(argnums, len(args))

    def of_entries(*own: Any, **options: Any) -> Tree:
        whole = [with_entries(args[i], x) if i in places else x for i, x in enumerate(own)]
        return call_user(f, *whole, **options)

    plain = [entries_of(x) if i in places else x for i, x in enumerate(args)]
    value, gradient = _value_and_grad(of_entries, argnums, has_aux, plain, kwargs)
    varied = tuple(args[i] for i in places)
    several = isinstance(argnums, (tuple, list, range))
    return value, with_entries(varied if several else varied[0], gradient)


@operation("value_and_grad")
def _value_and_grad(
    f: Function, argnums: Argnums, has_aux: bool, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Tree, Tree]:
    if holds_sparse([args[i] for i in positions(argnums, len(args))]):
        return _in_entries(f, argnums, has_aux, args, kwargs)
    traced = _trace_at(f, argnums, has_aux, args, kwargs)
    if traced.outputs.treedef != trees.structure(0):
        raise ShapeError(
            f"the function must return one real scalar, and returned {traced.outputs.treedef}; "
            "return (value, aux) with has_aux=True, or use ts.vjp"
        )
    (type,) = traced.outputs.types
    if type.shape or type.dtype.kind != "f":
        way_out = "sum it, or use ts.jacrev or ts.vjp" if type.shape else "use ts.real or ts.abs"
        if not is_inexact(type):
            way_out = "only floats have derivatives"
        error = ShapeError if type.shape else DTypeError
        raise error(f"the function must return a real scalar, and returned {type}; {way_out}")
    results, pullback = traced.reverse()
    value, aux = traced.finish(results)
    gradient = traced.inputs.result(pullback([np.ones((), type.dtype)]))
    return ((value, aux) if has_aux else value), gradient


@operation("grad")
def _grad(f: Function, argnums: Argnums, has_aux: bool, *given: Any) -> Tree:
    value, gradient = _value_and_grad(f, argnums, has_aux, *given)
    return (gradient, value[1]) if has_aux else gradient


def grad(f: Callable[P, Tree], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Tree]:
    """Return the gradient of `f`, whose result is a real scalar, in the arguments at `argnums`.

    For a complex argument it is the direction of steepest ascent. With `has_aux`, `f` returns
    `(value, aux)`, and the new function `(gradient, aux)`.

    >>> ts.grad(lambda x: ts.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    """
    return like(f, "grad")(lambda *args, **kwargs: _grad(f, argnums, has_aux, args, kwargs))


def value_and_grad(
    f: Callable[P, Tree], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[P, Tree]:
    """Do what `grad` does, and return `(value, gradient)` or `((value, aux), gradient)`.

    >>> ts.value_and_grad(lambda x: x**3)(2.0)
    (array(8.), array(12.))
    """
    named = like(f, "value_and_grad")
    return named(lambda *args, **kwargs: _value_and_grad(f, argnums, has_aux, args, kwargs))


@operation("jvp")
def jvp(
    f: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Tree, ...]:
    """Return `f(*primals)` and its derivative along `tangents`, and then any `aux`.

    The tangent of an integer is ignored on the way in, and zero on the way out.

    >>> ts.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (array(6.), array(3.))
    """
    check_callable(f, "f")
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise DTypeError("primals and tangents must be tuples, as in jvp(f, (x,), (v,))")
    inputs = Flat(tuple(primals), "primals")
    given = matching(tuple(tangents), inputs, "tangent")
    traced = _trace(lambda args: call_user(f, *args), inputs, has_aux)
    results, outs = traced.forward(given)
    output, aux = traced.finish(results)
    tangent = traced.outputs.result(outs)
    return (output, tangent, aux) if has_aux else (output, tangent)


@operation("vjp")
def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `f(*primals)` and its pullback, and then any `aux`.

    The pullback maps a cotangent of the result to a tuple with one for each primal. It is the
    adjoint of `jvp` under `real(vdot(a, b))`.

    >>> out, pullback = ts.vjp(lambda x, y: x * y, 2.0, 3.0)
    >>> pullback(1.0)
    (array(3.), array(2.))
    """
    check_callable(f, "f")
    inputs = Flat(primals, "primals")
    # The pullback may run after the caller has written to an argument.
    inputs.values = list(map(owned, inputs.values))
    traced = _trace(lambda args: call_user(f, *args), inputs, has_aux)
    results, backward = traced.reverse()

    @operation("vjp")
    def pullback(cotangent: Tree) -> Tree:
        return inputs.result(backward(matching(cotangent, traced.outputs, "cotangent")))

    output, aux = traced.finish(results)
    return (output, pullback, aux) if has_aux else (output, pullback)


def _basis(types: Sequence[Type]) -> list[Value]:
    """Return an identity matrix as wide as all the values together, cut into one block for each."""
    total = sum(type.size for type in types)
    blocks = []
    start: sizes.Size = 0
    for type in types:
        rows = shapes.positions((total, type.size), 0)
        own = shapes.slice_axis(shapes.iota(total), 0, start, type.size)
        ones = e.eq(rows, shapes.broadcast(own, (total, type.size), (1,)))
        blocks.append(shapes.reshape(e.convert(ones, type.dtype), (total, *type.shape)))
        start += type.size
    return blocks


def _on_basis(linear: Callable[..., list[Value]], types: Sequence[Type]) -> list[list[Value]]:
    """Apply a linear map to each unit vector. Return, for each of `types`, a block of each result.

    A block has the axes of the type, and then those of the result.
    """
    if not types:
        return []
    graph, captured = trace(linear, types)
    total = sum(type.size for type in types)
    batched = [False] * len(captured) + [True] * len(types)
    results = run_items(graph.pruned(), captured + _basis(types), batched, total)
    blocks: list[list[Value]] = []
    start: sizes.Size = 0
    for type in types:
        parts = [shapes.slice_axis(x, 0, start, type.size) for x in results]
        blocks.append([shapes.reshape(x, type.shape + type_of(x).shape[1:]) for x in parts])
        start += type.size
    return blocks


def _check_jacobian(traced: _Traced, holomorphic: bool, reverse: bool) -> None:
    for flat in (traced.inputs, traced.outputs):
        for i, type in enumerate(flat.types):
            kind = type.dtype.kind
            if holomorphic and kind != "c":
                way_out = "holomorphic=True needs complex arguments and results"
            elif kind == "c" and not holomorphic and flat is traced.inputs:
                way_out = "pass holomorphic=True for df/dz, or use ts.jvp or ts.vjp"
            elif kind == "c" and not holomorphic and reverse:
                way_out = "use ts.jacfwd, or return the real and imaginary parts"
            elif reverse and not is_inexact(type):
                way_out = "only floats have derivatives; return it as aux, with has_aux=True"
            else:
                continue
            raise DTypeError(f"{flat.leaf_name(i)} has the dtype {type.dtype}; {way_out}")


def _nan_with(value: Value, block: Value) -> Value:
    """Make the rows of a Jacobian NaN where `value`, a derivative that is undecided, is NaN."""
    axes = range(type_of(value).ndim)
    return doubt(block, shapes.broadcast(e.ne(value, value), type_of(block).shape, axes))


def _jacobian(
    f: Function, argnums: Argnums, has_aux: bool, holomorphic: bool, reverse: bool, *given: Any
) -> Tree:
    """Return the Jacobian at `given`, which is the call's `args` and `kwargs`, and any aux."""
    traced = _trace_at(f, argnums, has_aux, *given)
    _check_jacobian(traced, holomorphic, reverse)
    inputs, outputs = traced.inputs, traced.outputs
    if reverse:
        results, pullback = traced.reverse()
        rows = _on_basis(lambda *seeds: list(map(e.conj, pullback(seeds))), outputs.types)
        if has_singular_slopes(traced.graph):
            rows = [
                [_nan_with(y, block) for block in row]
                for y, row in zip(results, rows, strict=False)
            ]
    else:
        results = call(traced.graph, traced.captured + inputs.values) if has_aux else []
        columns = _on_basis(lambda *tangents: traced.forward(tangents)[1], inputs.types)

        def turned(block: Value, type: Type) -> Value:
            return shapes.transpose(block, np.roll(range(type_of(block).ndim), -type.ndim).tolist())

        rows = [
            [turned(column[i], type) for column, type in zip(columns, inputs.types, strict=True)]
            for i in range(len(outputs.values))
        ]
    jacobian = outputs.rebuild(map(inputs.result, rows))
    return (jacobian, traced.finish(results)[1]) if has_aux else jacobian


@operation("jacfwd")
def _jacfwd(f: Function, argnums: Argnums, has_aux: bool, holomorphic: bool, *given: Any) -> Tree:
    return _jacobian(f, argnums, has_aux, holomorphic, False, *given)


@operation("jacrev")
def _jacrev(f: Function, argnums: Argnums, has_aux: bool, holomorphic: bool, *given: Any) -> Tree:
    return _jacobian(f, argnums, has_aux, holomorphic, True, *given)


@operation("hessian")
def _hessian(f: Function, argnums: Argnums, has_aux: bool, holomorphic: bool, *given: Any) -> Tree:
    inner = functools.partial(_hessian_rows, f, argnums, has_aux, holomorphic)
    return _jacobian(inner, argnums, has_aux, holomorphic, False, *given)


@operation("hessian")
def _hessian_rows(
    f: Function, argnums: Argnums, has_aux: bool, holomorphic: bool, /, *args: Any, **kwargs: Any
) -> Tree:
    return _jacobian(f, argnums, has_aux, holomorphic, True, args, kwargs)


def jacfwd(
    f: Callable[P, Tree], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Tree]:
    """Return the Jacobian of `f` by forward mode, which suits few inputs and many outputs.

    It has the axes of the result and then those of the argument. Complex arguments need
    `holomorphic=True`, and give df/dz.

    >>> ts.jacfwd(lambda x: x * x[0])(np.array([1.0, 2.0]))
    array([[2., 0.],
           [2., 1.]])
    """
    options = argnums, has_aux, holomorphic
    return like(f, "jacfwd")(lambda *args, **kwargs: _jacfwd(f, *options, args, kwargs))


def jacrev(
    f: Callable[P, Tree], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Tree]:
    """Do what `jacfwd` does by reverse mode, which suits many inputs and few outputs.

    >>> ts.jacrev(lambda z: z**2, holomorphic=True)(1 + 2j)
    array(2.+4.j)
    """
    options = argnums, has_aux, holomorphic
    return like(f, "jacrev")(lambda *args, **kwargs: _jacrev(f, *options, args, kwargs))


def hessian(
    f: Callable[P, Tree], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Tree]:
    """Return the second derivatives of `f`, as `jacfwd` of `jacrev`.

    >>> ts.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    options = argnums, has_aux, holomorphic
    return like(f, "hessian")(lambda *args, **kwargs: _hessian(f, *options, args, kwargs))


@operation("stop_gradient")
def stop_gradient(x: Tree) -> Tree:
    """Return `x`, which may be nested, as a value whose derivative is zero.

    >>> ts.grad(lambda x: x * ts.stop_gradient(x))(3.0)
    array(3.)
    """
    flat = Flat(x, "x", static=True)
    return flat.result(map(e.stop_gradient, flat.values))
