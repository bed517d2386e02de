"""Primitives whose results are filled only as far as a run-time length. The rest is unspecified."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.definition import check_kind
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Primitive, Value, type_of


def prefix(x: Value, shape: Sequence[Size]) -> Value:
    """Return the part of `shape` at the start of `x`."""
    return shapes.slice(x, (0,) * len(shape), shape, (1,) * len(shape))


def _padded_type(x: Type, *, shape: Shape) -> Type:
    for own, room in zip(x.shape, shape, strict=True):
        sizes.require(own, room, lambda: f"an array of {x.shape} does not fit in {shape}")
    return shapes.checked_type(shape, x.dtype)


def _padded_numpy(x: Any, *, shape: tuple[int, ...]) -> Any:
    return np.pad(x, [(0, room - own) for own, room in zip(x.shape, shape, strict=True)])


padded_p: Primitive = Primitive(
    "padded",
    _padded_type,
    _padded_numpy,
    shapes.linear_jvp(lambda: padded_p),
    lambda cotangent, x, *, shape: [prefix(cotangent, x.type.shape)],
    lambda xs, batched, *, shape: padded(xs[0], (shapes.batch_size(xs, batched), *shape)),
    cost=1,
    keeps_zeros=True,
)


def padded(x: Value, shape: Sequence[Size]) -> Value:
    """Return an array of `shape` that starts with `x`."""
    shape = shapes.plain_shape(shape)
    return x if shape == type_of(x).shape else padded_p.bind(x, shape=shape)


def _true_places_type(mask: Type) -> Type:
    check_kind("a mask", mask.dtype, "b")
    assert mask.ndim, mask
    return Type(mask.shape, np.int64)


true_places_p: Primitive = Primitive(
    "true_places",
    _true_places_type,
    lambda mask: np.argsort(~mask, axis=-1, kind="stable").astype(np.int64),
    batch=lambda xs, batched: true_places(xs[0]),
    cost=1,
)


def true_places(mask: Value) -> Value:
    """Return, along the last axis, the positions at which `mask` is true, in rising order."""
    return true_places_p.bind(mask)
