"""Moving the lanes of a vector that a mask picks."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.lowering.codegen.builder import Builder, Index, Number, Pointer
from tensmith.lowering.codegen.values import INDEX

# A table has a permutation for each mask of up to so many lanes.
_TABULATED_LANES = 8


def movable_lanes(k: Builder, dtype: np.dtype[Any]) -> int:
    """Return the lanes that `separated` takes. In a narrow register, scalars are as fast."""
    return k.target.vector_bytes // max(dtype.itemsize, 4) if k.target.vector_bytes >= 32 else 1


def _as_bits(mask: Number) -> Number:
    if mask.lanes == 1:
        return mask.astype(INDEX)
    bits = mask.k.pure(f"llvm.bitcast {mask.name} : {mask.type} to i{mask.lanes}", INDEX)
    return mask.k.pure(f"llvm.zext {bits.name} : i{mask.lanes} to i64", INDEX)


def count_set(mask: Number) -> Number:
    """Count the lanes that are set."""
    return _as_bits(mask) if mask.lanes == 1 else mask.k.intrinsic("ctpop", _as_bits(mask))


def _permutations(lanes: int) -> np.ndarray[Any, Any]:
    """For each mask, list the eighths of a vector, with those of its set lanes first."""
    is_set = np.arange(1 << lanes)[:, None] >> np.arange(lanes) & 1
    eighths = np.repeat(is_set, _TABULATED_LANES // lanes, axis=1)
    return np.argsort(-eighths, axis=1, kind="stable").astype(np.uint8)


def separated(x: Number, mask: Number, *, rest: bool = True) -> Number:
    """Move the lanes that are set to the front, in order, and with `rest` the others behind."""
    k, lanes = x.k, x.lanes
    if lanes == 1:
        return x
    if x.dtype.itemsize < 4:
        return separated(x.astype(np.int32), mask, rest=rest).astype(x.dtype)
    if lanes > _TABULATED_LANES:
        compress, behind = "experimental.vector.compress", x
        if rest:
            others = k.call_intrinsic(compress, [x, ~mask, x], x.dtype, lanes)
            behind = others.shuffle(range(lanes - 1, -1, -1))
        return k.call_intrinsic(compress, [x, mask, behind], x.dtype, lanes)
    is_wide = lanes * x.dtype.itemsize == 64
    name = "x86.avx512.permvar.di.512" if is_wide else "x86.avx2.permd"
    eighths = x.view(np.int64 if is_wide else np.int32)
    order = k.table(_permutations(lanes)).load(_as_bits(mask), 0, lanes=_TABULATED_LANES)
    return k.intrinsic(name, eighths, order.astype(eighths.dtype)).view(x.dtype)


def first_lanes(k: Builder, count: Index, lanes: int, start: int = 0) -> Number:
    """Return the mask of those among the elements from `start` on that come before `count`."""
    return k.constant(range(start, start + lanes), np.int32) < k.value(count).astype(np.int32)


def load_masked(place: Pointer, mask: Number, fill: Any) -> Number:
    """Read the lanes that are set, and touch no other memory."""
    k, rest = place.k, place.k.constant(fill, place.dtype, mask.lanes)
    text = (
        f'"llvm.intr.masked.load"({place.planes[0].name}, {mask.name}, {rest.name}) '
        f"<{{alignment = {place.dtype.itemsize} : i64}}> : "
        f"(!llvm.ptr, {mask.type}, {rest.type}) -> {rest.type}"
    )
    return k.effect(text, place.dtype, mask.lanes)


def store_masked(place: Pointer, x: Number, mask: Number) -> None:
    """Write the lanes that are set, and touch no other memory."""
    if x.lanes == 1:
        with x.k.when(mask):
            place[0] = x
        return
    x = x.astype(np.uint8) if x.dtype.kind == "b" else x
    x.k.emit(
        f'"llvm.intr.masked.store"({x.name}, {place.planes[0].name}, {mask.name}) '
        f"<{{alignment = {x.dtype.itemsize} : i64}}> : ({x.type}, !llvm.ptr, {mask.type}) -> ()"
    )
