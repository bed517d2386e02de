"""Bringing a program to the operations that IREE 3.14 compiles, and compiles rightly.

Complex values become pairs of real ones, since IREE's complex arithmetic overflows and its complex
constants stop the compiler. A long sum is cut into stages. Any node that IREE lacks or gets wrong
becomes a `stand_in`: a graph of its own, for which we generate a kernel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.control.checkpoint_map import barrier
from tensmith.frontend.graph import Graph, Node, Type, map_bodies
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import indexing
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.contraction import dot, roles
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.tracing import (
    Primitive,
    Value,
    evaluate,
    find_primitive,
    interpret,
    replay,
    trace_closed,
    type_of,
)
from tensmith.frontend.transforms.subgraphs import expand
from tensmith.lowering.passes.complex import split_complex
from tensmith.lowering.passes.simplify import simplify
from tensmith.lowering.target import Target

# What IREE gets right on real operands. It has only some of the elementary functions: f64 `expm1`
# and `log1p` lose every digit near 0, `pow` fails on a negative base, and f32 `sin` past 1e5.
_RIGHT = frozenset(
    "add sub mul scale div neg abs sign max min integer_pow sqrt exp log copysign nextafter "
    "eq ne lt le and or xor not shift_left shift_right select convert bitcast stop_gradient "
    "barrier constant size iota broadcast reshape transpose slice update_slice concatenate "
    "dynamic_slice dynamic_update_slice gather scatter reduce argreduce cumulative dot sort "
    "argsort searchsorted true_places pivot_rows cond while scan".split()
)
_RIGHT_ON_INTEGERS = frozenset(["floor_divide", "remainder", "pow"])
# Where these are no instructions, IREE calls a maths library that it does not link.
_ROUNDING = frozenset(["floor", "ceil", "trunc", "round"])
# IREE adds in one running total. So many terms of a sum, or of a product's, may share one.
_SUM_RUN, _PRODUCT_RUN = 64, 512

stand_in_p = Primitive(
    "stand_in",
    lambda *types, kernel: kernel.output_types,
    lambda *arrays, kernel: evaluate(kernel, arrays),
    multiple=True,
    expansion=lambda node: node.params["kernel"],
)


class _Planes(NamedTuple):
    """A complex value, as the two real ones that IREE is given."""

    re: Value
    im: Value


def legalise(graph: Graph, target: Target) -> Graph:
    """Return a graph with the same inputs and results. Only those are complex."""
    graph = simplify(expand(graph, _expansion))

    def on_planes(*planes: Value) -> Iterator[Value]:
        arguments = map(_joined, _grouped(graph.input_types, planes))
        return _flat(map(_separated, interpret(graph, list(arguments))))

    real = simplify(split_complex(trace_closed(on_planes, _plane_types(graph.input_types))))

    def whole(*inputs: Value) -> Iterator[Value]:
        planes = _Legaliser(target).run(real, list(_flat(map(_separated, inputs))))
        for result in _grouped(graph.output_types, planes):
            # IREE cannot fill an array with a complex constant.
            yield e.complex_(*map(barrier, result)) if isinstance(result, _Planes) else result

    return trace_closed(whole, graph.input_types).pruned()


def _expansion(node: Node) -> Graph | None:
    return node.primitive.expansion(node) if node.primitive.expansion else None


def _plane_types(types: Iterable[Type]) -> list[Type]:
    return [
        Type(type.shape, e.real_dtype(type.dtype))
        for type in types
        for _ in range(2 if type.dtype.kind == "c" else 1)
    ]


def _flat(values: Iterable[Any]) -> Iterator[Value]:
    for value in values:
        yield from value if isinstance(value, _Planes) else [value]


def _grouped(types: Iterable[Type], planes: Iterable[Value]) -> list[Any]:
    rest = iter(planes)
    return [_Planes(next(rest), next(rest)) if t.dtype.kind == "c" else next(rest) for t in types]


def _separated(value: Value) -> Any:
    return _Planes(e.real(value), e.imag(value)) if e.is_complex(value) else value


def _joined(value: Any) -> Value:
    return e.complex_(*value) if isinstance(value, _Planes) else value


class _Legaliser(NamedTuple):
    target: Target

    def run(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        return interpret(graph, arguments, self._step)

    def _body(self, graph: Graph) -> Graph:
        return trace_closed(lambda *xs: self.run(graph, xs), graph.input_types)

    def _step(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        name, types = node.primitive.name, [var.type for var in (*node.operands, *node.results)]
        if name == "complex":
            return [_Planes(*operands)]
        if name in ("real", "imag"):
            return [operands[0][name == "imag"]]
        if name == "dot":
            return [_product(*operands, **node.params)]
        if not self._is_right(name, types):
            return _stand_in(node, operands)
        if name in _MENDED:
            return [_MENDED[name](*operands, **node.params)]
        return node.primitive.apply(operands, map_bodies(node.params, self._body))

    def _is_right(self, name: str, types: Sequence[Type]) -> bool:
        kinds = {type.dtype.kind for type in types}
        if name in _RIGHT_ON_INTEGERS:
            return "f" not in kinds
        if name == "cumulative" and "u" in kinds:
            return False
        return "c" not in kinds and (name in _RIGHT or name in _ROUNDING and self.target.rounds)


# Stand-ins. A kernel's arrays are not empty, and not unsigned, as a dispatch requires.


def _signed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype


def _passed(values: Iterable[Value]) -> list[Value]:
    return [e.bitcast(x, _signed(type_of(x).dtype)) for x in values if type_of(x).size]


def _received(types: Sequence[Type], passed: Iterable[Value]) -> list[Any]:
    rest = iter(passed)
    planes = [
        e.bitcast(next(rest), type.dtype) if type.size else shapes.zeros(type)
        for type in _plane_types(types)
    ]
    return _grouped(types, planes)


def _stand_in(node: Node, operands: Sequence[Any]) -> list[Any]:
    inputs, outputs = ([var.type for var in group] for group in (node.operands, node.results))

    def kernel(*passed: Value) -> list[Value]:
        results = replay(node, list(map(_joined, _received(inputs, passed))))
        return _passed(_flat(map(_separated, results)))

    given = _passed(_flat(operands))
    graph = trace_closed(kernel, map(type_of, given))
    return _received(outputs, stand_in_p.bind(*given, kernel=graph))


# What IREE gets right in another form.


def _convert(x: Value, *, dtype: np.dtype[Any]) -> Value:
    shape, kind = type_of(x).shape, type_of(x).dtype.kind
    if kind == "b":
        # IREE turns a product with a converted bool into a choice, and so 0 * NaN into 0.
        return e.select(x, shapes.full(shape, 1, dtype), shapes.full(shape, 0, dtype))
    # It moves a conversion into a product that follows, and there takes the integer as signed.
    return barrier(e.convert(x, dtype)) if kind == "u" else e.convert(x, dtype)


def _in_runs(x: Value, axis: int, run: int) -> Value:
    """Cut an axis in two, of which the second has the length `run`. Zeros fill the last run."""
    before, (size, *after) = type_of(x).shape[:axis], type_of(x).shape[axis:]
    runs = -(-size // run)
    x = shapes.zero_padded(x, (*before, runs * run, *after))
    return shapes.reshape(x, (*before, runs, run, *after))


def _reduce(x: Value, *, op: str, axes: Sequence[int]) -> Value:
    shape: Any = type_of(x).shape
    if op != "sum" or type_of(x).dtype.kind != "f":
        return reduce(x, op, axes)
    if math.prod(shape[axis] for axis in axes) <= _SUM_RUN:
        return reduce(x, op, axes)
    # The barriers keep IREE from joining the stages again.
    *others, last = axes
    if shape[last] > _SUM_RUN:
        return _reduce(
            barrier(reduce(_in_runs(x, last, _SUM_RUN), op, [last + 1])), op=op, axes=axes
        )
    return _reduce(barrier(reduce(x, op, [last])), op=op, axes=others)


def _product(a: Any, b: Any, *, a_axes: Any, b_axes: Any, out_axes: Any) -> Any:
    def times(x: Value, y: Value) -> Value:
        return _product(x, y, a_axes=a_axes, b_axes=b_axes, out_axes=out_axes)

    if isinstance(a, _Planes):
        re = e.sub(times(a.re, b.re), times(a.im, b.im))
        return _Planes(re, e.add(times(a.re, b.im), times(a.im, b.re)))
    extent: dict[int, Any] = dict(zip(a_axes, type_of(a).shape, strict=True))
    summed = roles(a_axes, b_axes, out_axes).summed
    count = math.prod(extent[i] for i in summed)
    if type_of(a).dtype.kind != "f" or count <= 2 * _PRODUCT_RUN:
        return dot(a, b, a_axes, b_axes, out_axes)
    # With the summed axes last and merged, each run of them is a product of its own.
    # The two new axes get labels that no other has.
    runs, terms = -1, -2

    def operand(x: Value, axes: Sequence[int]) -> tuple[Value, list[int]]:
        kept = [label for label in axes if label not in summed]
        x = shapes.transpose(x, [axes.index(label) for label in (*kept, *summed)])
        x = shapes.reshape(x, (*type_of(x).shape[: len(kept)], count))
        return _in_runs(x, len(kept), _PRODUCT_RUN), [*kept, runs, terms]

    (a, left), (b, right) = operand(a, a_axes), operand(b, b_axes)
    return _reduce(barrier(dot(a, b, left, right, [runs, *out_axes])), op="sum", axes=[0])


def _scatter(x: Value, updates: Value, *indices: Value, mode: str) -> Value:
    """A scatter to a single place stops IREE's compiler, so that is written as a window."""
    if type_of(indices[0]).size != 1:
        return indexing.scatter(x, updates, *indices, mode=mode)
    shape, count = type_of(x).shape, len(indices)
    starts = [shapes.reshape(index, ()) for index in indices]
    inside = [
        e.eq(at, indexing.clamp(at, size - 1)) for at, size in zip(starts, shape, strict=False)
    ]
    starts += [np.int64(0)] * (len(shape) - count)
    window = (*[1] * count, *shape[count:])
    old, new = indexing.dynamic_slice(x, *starts, shape=window), shapes.reshape(updates, window)
    new = new if mode == "set" else find_primitive(mode).bind(old, new)
    is_inside = shapes.broadcast(functools.reduce(e.and_, inside), window, ())
    return indexing.dynamic_update_slice(x, e.select(is_inside, new, old), *starts)


_MENDED: dict[str, Callable[..., Value]] = {
    "convert": _convert,
    "reduce": _reduce,
    "scatter": _scatter,
}
