"""Correlation with no padding: `out[i] = sum(x[i + j] * taps[j] for j)`, on the last `rank` axes.

The axes before those are a batch, which both operands have. Each derivative is a correlation again.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Node, Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.definition import NUMBER, check_kind
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import (
    Flags,
    Operands,
    broadcast,
    full,
    positions,
    same_dtype,
    slice,
    update_slice,
    with_batch,
)
from tensmith.frontend.tracing import Linear, Primitive, Value, type_of


def _type(x: Type, taps: Type, *, rank: int) -> Type:
    check_kind("a correlation", same_dtype(x, taps), NUMBER)
    if not 0 < rank <= x.ndim == taps.ndim:
        raise ShapeError(f"cannot correlate {x} with {taps} along {rank} axes")
    batch = sizes.agree_shapes(
        x.shape[:-rank], taps.shape[:-rank], lambda: f"the batches of {x} and {taps} differ"
    )
    lengths = []
    for size, count in zip(x.shape[-rank:], taps.shape[-rank:], strict=True):
        sizes.require(1, count, lambda: "neither array may be empty")
        sizes.require(count, size, lambda: f"the shape {taps.shape} does not fit in {x.shape}")
        lengths.append(size - count + 1)
    return Type((*batch, *lengths), x.dtype)


def _numpy(x: Any, taps: Any, *, rank: int) -> Any:
    axes = tuple(range(-rank, 0))
    windows = np.lib.stride_tricks.sliding_window_view(x, taps.shape[-rank:], axes)
    outer, inner = list(range(rank)), list(range(rank, 2 * rank))
    return np.einsum(windows, [..., *outer, *inner], taps, [..., *inner], [..., *outer])


def by_windows(x: Value, taps: Value, *, rank: int) -> Value:
    """Do what the primitive does, as a sum over windows."""
    out = _type(type_of(x), type_of(taps), rank=rank).shape
    shape, first = (*out, *type_of(taps).shape[-rank:]), len(out) - rank
    indices = [positions(shape, axis) for axis in range(len(out))]
    indices[first:] = [
        e.add(indices[axis], positions(shape, axis + rank)) for axis in range(first, len(out))
    ]
    inner = range(len(out), len(shape))
    weights = broadcast(taps, shape, (*range(first), *inner))
    return reduce(e.mul(gather(x, *indices), weights), "sum", inner)


def _jvp(primals: Operands, tangents: Operands, *, rank: int) -> tuple[Value, Value]:
    (x, taps), (dx, d_taps) = primals, tangents
    pairs = [(a, b) for a, b in ((dx, taps), (x, d_taps)) if a is not None and b is not None]
    return correlation(x, taps, rank), e.add_tangents(*(correlation(*pair, rank) for pair in pairs))


def _transpose(cotangent: Value, x: Value, taps: Value, *, rank: int) -> list[Value | None]:
    if isinstance(taps, Linear):
        return [None, correlation(e.conj(x), cotangent, rank)]
    own = type_of(taps).shape
    margins = [0] * (len(own) - rank) + [count - 1 for count in own[-rank:]]
    steps = [1] * (len(own) - rank) + [-1] * rank
    wide = [size + margin for size, margin in zip(x.type.shape, margins, strict=True)]
    padded = update_slice(full(wide, 0, x.type.dtype), cotangent, margins, [1] * len(own))
    return [correlation(padded, e.conj(slice(taps, margins, own, steps)), rank), None]


def _batch(operands: Operands, batched: Flags, *, rank: int) -> Value:
    x, taps = with_batch(operands, batched)
    return correlation(x, taps, rank)


def _cost(node: Node) -> float:
    count = sizes.product(node.operands[1].type.shape[-node.params["rank"] :])
    return sizes.estimate(node.results[0].type.size * count)


correlation_p = Primitive(
    "correlation",
    _type,
    _numpy,
    _jvp,
    _transpose,
    _batch,
    is_linear=e.in_one_factor,
    cost=_cost,
)


def correlation(x: Value, taps: Value, rank: int) -> Value:
    """Slide `taps` over `x`, and sum the products at each place where it fits."""
    return correlation_p.bind(x, taps, rank=rank)
