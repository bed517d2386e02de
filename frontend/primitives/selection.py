"""Finding elements by their rank along the last axis, in the ascending order of `sorting`.

Each row has its own int64 ranks, which are clamped to the row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.indexing import gather, paired_indices
from tensmith.frontend.primitives.shape import require_unless_empty, with_batch
from tensmith.frontend.primitives.sorting import check_rows
from tensmith.frontend.sizes import Shape
from tensmith.frontend.tracing import Primitive, Value


def _rows(x: Type, ranks: Type) -> Shape:
    if check_rows(ranks).dtype != np.int64:
        raise DTypeError(f"ranks must be int64, but got {ranks.dtype}")
    return sizes.agree_shapes(
        check_rows(x).shape[:-1],
        ranks.shape[:-1],
        lambda: f"the leading axes of {x} and {ranks} differ",
    )


def _argselect_type(x: Type, ranks: Type) -> Type:
    shape = (*_rows(x, ranks), ranks.shape[-1])
    require_unless_empty(shape, 1, x.shape[-1], lambda: "an empty axis has no element of any rank")
    return Type(shape, np.int64)


def _partition_type(x: Type, rank: Type) -> Type:
    _rows(x, rank)
    if rank.shape[-1] != 1:
        raise ShapeError(f"expected one rank for each row, but got {rank}")
    return x


def _argselect_numpy(x: Any, ranks: Any) -> Any:
    order = np.argsort(x, axis=-1, kind="stable").astype(np.int64, copy=False)
    return np.take_along_axis(order, np.clip(ranks, 0, x.shape[-1] - 1), axis=-1)


def _argpartition_numpy(x: Any, rank: Any) -> Any:
    if not x.size:
        return np.zeros(x.shape, np.int64)
    pivot = np.take_along_axis(x, _argselect_numpy(x, rank), axis=-1)
    before, after = ~(x >= pivot) & (x == x), ~(x <= pivot) & (pivot == pivot)
    side = after.astype(np.int8) - before
    return np.argsort(side, axis=-1, kind="stable").astype(np.int64, copy=False)


def _partition_jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Value, Value]:
    order = paired_indices(argpartition(*primals))
    return gather(primals[0], *order), gather(tangents[0], *order)


def _batch_rows(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda operands, batched: function(*with_batch(operands, batched))


def argselect(x: Value, ranks: Value) -> Value:
    """Return what `argsort` has at these ranks. Each takes a pass or two over its row."""
    return argselect_p.bind(x, ranks)


def argpartition(x: Value, rank: Value) -> Value:
    """Return the positions that `partition` takes."""
    return argpartition_p.bind(x, rank)


def partition(x: Value, rank: Value) -> Value:
    """List what is less than the element of this rank, what ties with it, and then the rest.

    Each of the three keeps its order. The last axis of `rank` has the length 1.
    """
    return partition_p.bind(x, rank)


argselect_p = Primitive(
    "argselect", _argselect_type, _argselect_numpy, batch=_batch_rows(argselect)
)
argpartition_p = Primitive(
    "argpartition",
    lambda x, rank: Type(_partition_type(x, rank).shape, np.int64),
    _argpartition_numpy,
    batch=_batch_rows(argpartition),
)
partition_p = Primitive(
    "partition",
    _partition_type,
    lambda x, rank: np.take_along_axis(x, _argpartition_numpy(x, rank), axis=-1),
    jvp=_partition_jvp,
    batch=_batch_rows(partition),
    keeps_zeros=True,
)
