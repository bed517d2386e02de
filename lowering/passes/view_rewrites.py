"""Rules of `simplify` for primitives that move or combine elements. Each keeps every bit."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

from tensmith.frontend import sizes
from tensmith.frontend.graph import Type, Var, made_by
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.transforms.windows import UPDATES
from tensmith.lowering.passes.rewrites import (
    FOLD_LIMIT,
    Builder,
    broadcast,
    full,
    is_concrete,
    rewrite_rule,
    splat,
)

# Views.


@rewrite_rule(
    "broadcast", "reshape", "convert", "bitcast", "stop_gradient", "concatenate", "reduce"
)
def _same_type(b: Builder, result: Type, x: Var, *others: Var, **params: Any) -> Var | None:
    return x if x.type == result else None


@rewrite_rule("broadcast")
def _broadcast_chain(b: Builder, result: Type, x: Var, *, shape: Shape, axes: Any) -> Var | None:
    if node := made_by(x, "broadcast"):
        return broadcast(b, node.operands[0], shape, [axes[a] for a in node.params["axes"]])
    if 1 in x.type.shape:
        kept = [i for i, size in enumerate(x.type.shape) if size != 1]
        squeezed = b.emit("reshape", x, shape=tuple(x.type.shape[i] for i in kept))
        return broadcast(b, squeezed, shape, [axes[i] for i in kept])
    return None


@rewrite_rule("reshape")
def _reshape(b: Builder, result: Type, x: Var, *, shape: Shape) -> Var | None:
    if node := made_by(x, "reshape"):
        return b.emit("reshape", node.operands[0], shape=shape)
    node = made_by(x, "broadcast")
    if node is None:
        return None
    # An axis survives a reshape if its size and the number of elements before it do.
    places = {(sizes.product(shape[:i]), size): i for i, size in enumerate(shape)}
    old = x.type.shape
    axes = [places.get((sizes.product(old[:i]), old[i]), -1) for i in node.params["axes"]]
    if -1 not in axes:
        return broadcast(b, node.operands[0], shape, axes)
    if node.operands[0].type.size == result.size:
        return b.emit("reshape", node.operands[0], shape=shape)
    return None


@rewrite_rule("transpose")
def _transpose(b: Builder, result: Type, x: Var, *, permutation: Any) -> Var | None:
    if node := made_by(x, "transpose"):
        inner = node.params["permutation"]
        return b.emit(
            "transpose", node.operands[0], permutation=tuple(inner[i] for i in permutation)
        )
    if node := made_by(x, "broadcast"):
        old = node.params["axes"]
        axes = [i for i, axis in enumerate(permutation) if axis in old]
        order = tuple(old.index(permutation[i]) for i in axes)
        return broadcast(
            b, b.emit("transpose", node.operands[0], permutation=order), result.shape, axes
        )
    moved = [axis for axis in permutation if x.type.shape[axis] != 1]
    return b.emit("reshape", x, shape=result.shape) if moved == sorted(moved) else None


def _slice(
    b: Builder, x: Var, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int]
) -> Var:
    steps = [1 if size == 1 else step for size, step in zip(shape, steps, strict=True)]
    return b.emit("slice", x, starts=tuple(starts), shape=tuple(shape), steps=tuple(steps))


def _is_whole(shape: Shape, window: Shape, starts: Shape, steps: Sequence[int]) -> bool:
    return shape == window and set(starts) <= {0} and set(steps) <= {1}


def _span(start: Size, count: Size, step: int) -> tuple[Size, Size]:
    """Return the lowest and the highest index that a slice reads along an axis."""
    end = start + (count - 1) * step
    return (start, end) if step > 0 else (end, start)


@rewrite_rule("slice")
def _slice_of_view(
    b: Builder, result: Type, x: Var, *, starts: Shape, shape: Shape, steps: Any
) -> Var | None:
    if _is_whole(x.type.shape, shape, starts, steps):
        return x
    if node := made_by(x, "slice"):
        firsts, strides = node.params["starts"], node.params["steps"]
        moves = zip(firsts, strides, starts, strict=True)
        starts = tuple(first + start * stride for first, stride, start in moves)
        steps = [stride * step for stride, step in zip(strides, steps, strict=True)]
        return _slice(b, node.operands[0], starts, shape, steps)
    if node := made_by(x, "broadcast"):
        small, axes = node.operands[0], node.params["axes"]
        own_starts = tuple(starts[axis] for axis in axes)
        own_shape = tuple(shape[axis] for axis in axes)
        own_steps = tuple(steps[axis] for axis in axes)
        # A slice may be out of range if it is empty, and the smaller one might not be empty.
        whole = _is_whole(small.type.shape, own_shape, own_starts, own_steps)
        if whole or all(sizes.known(1, size) for size in shape):
            return broadcast(b, _slice(b, small, own_starts, own_shape, own_steps), shape, axes)
    return None


@rewrite_rule("slice")
def _slice_of_update(
    b: Builder, result: Type, x: Var, *, starts: Shape, shape: Shape, steps: Any
) -> Var | None:
    """A slice of just what was written is the update, and one clear of it reads the older array."""
    node = made_by(x, "update_slice")
    if node is None:
        return None
    base, update = node.operands
    written = (node.params["starts"], update.type.shape, node.params["steps"])
    if written == (starts, shape, steps):
        return update
    # Reading the older array keeps it from being updated in place, so it must be small.
    is_small = is_concrete(x.type.shape) and x.type.size <= FOLD_LIMIT
    spans = zip(map(_span, starts, shape, steps), map(_span, *written), strict=True)
    is_clear = any(
        sizes.known(high + 1, first) or sizes.known(last + 1, low)
        for (low, high), (first, last) in spans
    )
    return _slice(b, base, starts, shape, steps) if is_small and is_clear else None


@rewrite_rule("slice")
def _slice_of_concatenation(
    b: Builder, result: Type, x: Var, *, starts: Shape, shape: Shape, steps: Any
) -> Var | None:
    """A slice that lies within one part is a slice of that part."""
    node = made_by(x, "concatenate")
    if node is None:
        return None
    axis = node.params["axis"]
    low, high = _span(starts[axis], shape[axis], steps[axis])
    if not is_concrete([low, high]):
        return None
    if node not in b.offsets:
        # Lengths may be symbolic even if their sum is not. The offsets end at the first such.
        lengths: Any = (part.type.shape[axis] for part in node.operands)
        known = itertools.takewhile(lambda length: isinstance(length, int), lengths)
        b.offsets[node] = list(itertools.accumulate(known, initial=0))
    offsets = b.offsets[node]
    i = bisect.bisect_right(offsets, low) - 1
    if 0 <= i < len(offsets) - 1 and high < offsets[i + 1]:
        moved = (*starts[:axis], starts[axis] - offsets[i], *starts[axis + 1 :])
        return _slice(b, node.operands[i], moved, shape, steps)
    return None


@rewrite_rule("concatenate")
def _concatenate(b: Builder, result: Type, *parts: Var, axis: int) -> Var | None:
    kept = [part for part in parts if part.type.shape[axis] != 0]
    return b.emit("concatenate", *kept, axis=axis) if len(kept) < len(parts) else None


# Updates and run-time indices.


@rewrite_rule(*UPDATES)
def _empty_update(b: Builder, result: Type, x: Var, update: Var, *_: Var, **__: Any) -> Var | None:
    return x if 0 in update.type.shape else None


@rewrite_rule("update_slice")
def _update_slice(
    b: Builder, result: Type, x: Var, update: Var, *, starts: Shape, steps: Any
) -> Var | None:
    if _is_whole(x.type.shape, update.type.shape, starts, steps):
        return update
    if update.type == x.type and set(steps) <= {1, -1}:
        return _slice(b, update, starts, x.type.shape, steps)
    old, new = splat(x), splat(update)
    return x if old is not None and new is not None and old.tobytes() == new.tobytes() else None


def _fixed_starts(whole: Shape, window: Shape, starts: Sequence[Var]) -> Shape | None:
    """Return where a window starts, if constants and sizes decide it."""
    fixed = []
    for size, count, start in zip(whole, window, starts, strict=True):
        value = 0 if size == count else splat(start)
        if value is None:
            return None
        fixed.append(sizes.minimum(max(int(value), 0), size - count))
    return tuple(fixed)


@rewrite_rule("dynamic_slice")
def _dynamic_slice(b: Builder, result: Type, x: Var, *starts: Var, shape: Shape) -> Var | None:
    fixed = _fixed_starts(x.type.shape, shape, starts)
    return None if fixed is None else _slice(b, x, fixed, shape, [1] * len(shape))


@rewrite_rule("dynamic_update_slice")
def _dynamic_update_slice(
    b: Builder, result: Type, x: Var, update: Var, *starts: Var
) -> Var | None:
    fixed = _fixed_starts(x.type.shape, update.type.shape, starts)
    if fixed is None:
        return None
    return b.emit("update_slice", x, update, starts=fixed, steps=(1,) * len(fixed))


@rewrite_rule("dynamic_slice")
def _read_of_filled(b: Builder, result: Type, x: Var, *starts: Var, shape: Shape) -> Var | None:
    node = made_by(x, "dynamic_update_slice")
    if node is None or node.operands[2:] != starts or splat(node.operands[1]) is None:
        return None
    return node.operands[1] if node.operands[1].type == result else None


@rewrite_rule("gather", "dynamic_slice")
def _read_of_splat(b: Builder, result: Type, x: Var, *_: Var, **__: Any) -> Var | None:
    node = made_by(x, "broadcast")
    if node is None or node.params["axes"]:
        return None
    return broadcast(b, node.operands[0], result.shape, ())


# Reductions.


@rewrite_rule("reduce")
def _reduce(b: Builder, result: Type, x: Var, *, op: str, axes: Any) -> Var | None:
    count = sizes.product(x.type.shape[axis] for axis in axes)
    if count == 0 and (op in ("sum", "prod") or result.dtype.kind == "b"):
        return full(b, result, op in ("prod", "min"))
    return b.emit("reshape", x, shape=result.shape) if count == 1 else None


@rewrite_rule("reduce")
def _any_of_one_flag(b: Builder, result: Type, x: Var, *, op: str, axes: Any) -> Var | None:
    node = made_by(x, "broadcast")
    if node is None or node.params["axes"] or result.dtype.kind != "b" or op != "max":
        return None
    if splat(x) == 0 or all(sizes.known(1, x.type.shape[axis]) for axis in axes):
        return broadcast(b, node.operands[0], result.shape, ())
    return None


@rewrite_rule("argreduce")
def _argreduce(b: Builder, result: Type, x: Var, *, op: str, axis: int) -> Var | None:
    return full(b, result, 0) if x.type.shape[axis] == 1 else None


@rewrite_rule("cumulative")
def _cumulative(b: Builder, result: Type, x: Var, *, axis: int, **_: Any) -> Var | None:
    return x if x.type.shape[axis] == 1 else None


@rewrite_rule("dot", "searchsorted")
def _sum_of_nothing(b: Builder, result: Type, *operands: Var, **_: Any) -> Var | None:
    return full(b, result, 0) if any(0 in x.type.shape for x in operands) else None
