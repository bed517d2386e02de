"""Padding, and the operations on sliding windows but for convolution."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.shape import broadcast, full_like, reshape, slice_axis
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, type_of
from tensmith.frontend.transforms.lists import cut
from tensmith.lowering.codegen.accumulators import identity
from tensmith.lowering.stablehlo.read.foreign.indexing import combine_at
from tensmith.lowering.stablehlo.read.foreign.reductions import reduce, running, started_from
from tensmith.lowering.stablehlo.read.foreign.regions import Region
from tensmith.lowering.stablehlo.read.rules import reads, reads_custom_call
from tensmith.lowering.stablehlo.read.walk import Operation

# A window of up to this many elements is written out, and fuses into one loop nest.
_WRITTEN_OUT = 32


class Padding(NamedTuple):
    """How many elements go before an axis, after it, and between its own. An edge may be cut."""

    low: Size = 0
    high: Size = 0
    interior: int = 0

    def applied_to(self, size: Size) -> Size:
        return self.low + size + sizes.maximum(size - 1, 0) * self.interior + self.high


class Window(NamedTuple):
    """How a window slides along one axis."""

    size: Size
    stride: int = 1
    dilation: int = 1
    padding: Padding = Padding()

    def places(self, length: Size) -> Size:
        """Return how many windows fit an axis of this length, once it is padded."""
        span = sizes.maximum((self.size - 1) * self.dilation + 1, 1)
        return sizes.maximum((self.padding.applied_to(length) - span) // self.stride + 1, 0)


def paddings(
    lows: Sequence[Size], highs: Sequence[Size], interiors: Sequence[Size]
) -> list[Padding]:
    """Return the padding of each axis."""
    return [Padding(*row) for row in zip(lows, highs, _constants(interiors, 0), strict=True)]


def sliding(
    window_sizes: Sequence[Size],
    strides: Sequence[Size] | None,
    edges: Any,
    base_dilations: Sequence[Size] | None = None,
    dilations: Sequence[Size] | None = None,
) -> list[Window]:
    """Return the window on each axis. `edges` has a low and a high padding for each."""
    rank = len(window_sizes)
    strides, base_dilations, dilations = (
        _constants(steps or [1] * rank, 1) for steps in (strides, base_dilations, dilations)
    )
    flat = [0] * 2 * rank if edges is None else [*map(sizes.plain, np.reshape(edges, 2 * rank))]
    around = paddings(flat[::2], flat[1::2], [step - 1 for step in base_dilations])
    return [*map(Window._make, zip(window_sizes, strides, dilations, around, strict=True))]


def _constants(steps: Sequence[Size], least: int) -> list[int]:
    numbers = [step for step in steps if isinstance(step, int) and step >= least]
    if len(numbers) < len(steps):
        raise ShapeError(f"the steps {tuple(steps)} must be constants of at least {least}")
    return numbers


def pad(x: Value, fill: Value, around: Sequence[Padding]) -> Value:
    """Surround and interleave the elements of `x` with the scalar `fill`."""
    shape = [p.applied_to(size) for p, size in zip(around, type_of(x).shape, strict=True)]
    firsts, counts, starts, steps = [], [], [], []
    for padding, size in zip(around, type_of(x).shape, strict=True):
        step = padding.interior + 1
        before, after = (sizes.maximum(-(edge // step), 0) for edge in padding[:2])
        firsts.append(before)
        counts.append(sizes.maximum(size - before - after, 0))
        starts.append(padding.low + before * step)
        steps.append(step)
    if 0 in counts:
        return broadcast(fill, shape, ())
    kept = shapes.slice(x, firsts, counts, [1] * len(shape))
    if counts == shape:
        return kept
    return shapes.update_slice(broadcast(fill, shape, ()), kept, starts, steps)


def reduce_window(
    xs: Sequence[Value], inits: Sequence[Value], windows: Sequence[Window], combine: Region
) -> list[Value]:
    """Reduce each window. A sum, product or extreme takes its initial value once, as in XLA."""
    xs, inits = combine.converted(xs), combine.converted(inits)
    shape = type_of(xs[0]).shape
    counts = [window.places(size) for window, size in zip(windows, shape, strict=True)]
    if 0 in counts:
        return [broadcast(init, counts, ()) for init in inits]
    moving = [axis for axis, window in enumerate(windows) if window != Window(1)]
    if len(moving) == 1:
        axis, size = moving[0], shape[moving[0]]
        for reverse, padding in (False, Padding(low=size - 1)), (True, Padding(high=size - 1)):
            if windows[axis] == Window(size, padding=padding):
                return running(xs, inits, axis, combine, reverse=reverse)
    if ops := combine.reductions():
        fills = [
            full_like(x, identity(op, type_of(x).dtype)) for op, x in zip(ops, inits, strict=True)
        ]
        results = _over_windows(xs, fills, windows, combine)
        return list(map(started_from, inits, ops, results))
    results = _over_windows(xs, inits, windows, combine)
    return combine(*(broadcast(init, counts, ()) for init in inits), *results)


def _over_windows(
    xs: Sequence[Value], fills: Sequence[Value], windows: Sequence[Window], combine: Region
) -> list[Value]:
    """Combine the elements of each window, in their order. `fills` are the padding."""
    shape = type_of(xs[0]).shape
    counts = [window.places(size) for window, size in zip(windows, shape, strict=True)]
    around = [window.padding for window in windows]
    xs = [pad(x, fill, around) for x, fill in zip(xs, fills, strict=True)]
    if sizes.known(sizes.product(window.size for window in windows), _WRITTEN_OUT):
        strides = [window.stride for window in windows]
        offsets = [range(0, w.size * w.dilation, w.dilation) for w in windows]
        results, *others = (
            [shapes.slice(x, starts, counts, strides) for x in xs]
            for starts in itertools.product(*offsets)
        )
        for elements in others:
            results = combine(*results, *elements)
        return results
    for axis, window in reversed(list(enumerate(windows))):
        extent = type_of(xs[0]).shape
        if window.size == extent[axis] and window.dilation == 1:
            kept = (*extent[:axis], 1, *extent[axis + 1 :])
            xs = [reshape(x, kept) for x in reduce(xs, fills, [axis], combine)]
        else:
            xs = _by_doubling(xs, axis, window, counts[axis], combine)
    return list(xs)


def _by_doubling(
    xs: Sequence[Value], axis: int, window: Window, count: Size, combine: Region
) -> list[Value]:
    """Reduce along one axis from runs of 1, 2, 4, ... elements, one for each bit of the size."""
    if not isinstance(window.size, int):
        raise ShapeError(
            f"a window of the symbolic size {window.size} must cover its axis, or make a running "
            "reduction; export the program with a number for that size"
        )
    results: list[Value] = []
    covered = 0
    for bit in range(window.size.bit_length()):
        if bit:
            reach = (1 << bit - 1) * window.dilation
            length = sizes.maximum(type_of(xs[0]).shape[axis] - reach, 0)
            xs = combine(*(slice_axis(x, axis, at, length) for at in (0, reach) for x in xs))
        if window.size >> bit & 1:
            runs = [slice_axis(x, axis, covered, count, window.stride) for x in xs]
            results = combine(*results, *runs) if results else runs
            covered += (1 << bit) * window.dilation
    return results


def select_and_scatter(
    x: Value,
    source: Value,
    init: Value,
    windows: Sequence[Window],
    select: Region,
    combine: Region,
) -> Value:
    """Choose one element of each window, and combine the window's element of `source` into it."""
    type = type_of(x)
    source, init = combine.converted([source, init])
    if 0 in type.shape or 0 in type_of(source).shape:
        return broadcast(init, type.shape, ())

    def choose(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        """Keep the chosen element and its position. That of the padding is -1."""
        a_exists, b_exists = (e.le(full_like(k, 0), k) for k in (i, j))
        keep = e.or_(e.not_(b_exists), e.and_(a_exists, select(a, b)[0]))
        return [e.select(keep, a, b), e.select(keep, i, j)]

    _, chosen = _over_windows(
        [e.stop_gradient(x), reshape(shapes.iota(type.size), type.shape)],
        [type.dtype.type(0), np.int64(-1)],
        windows,
        Region.of(choose, [type.dtype, np.int64] * 2),
    )
    start = broadcast(init, (type.size,), ())
    return reshape(combine_at([start], [chosen], [source], combine, unique=False)[0], type.shape)


@reads("stablehlo.pad", "stablehlo.dynamic_pad")
def _pad(operation: Operation) -> Value:
    x, fill, *dynamic = operation.operands
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    amounts = map(operation.sizes, dynamic) if dynamic else map(operation.attribute, names)
    return pad(x, fill, paddings(*amounts))


@reads("stablehlo.reduce_window")
def _reduce_window(operation: Operation) -> list[Value]:
    xs, inits = cut(operation.operands, operation.result_count)
    names = "window_dimensions window_strides padding base_dilations window_dilations"
    windows = sliding(*map(operation.attribute, names.split()))
    return reduce_window(xs, inits, windows, Region.read(operation))


@reads_custom_call("stablehlo.dynamic_reduce_window")
def _dynamic_reduce_window(operation: Operation) -> list[Value]:
    xs, inits, dynamic = cut(operation.operands, operation.result_count, operation.result_count)
    window_sizes, strides, base_dilations, dilations, edges = map(operation.sizes, dynamic)
    [function] = operation.attribute("called_computations")
    dtypes = [type_of(init).dtype for init in inits]
    combine = Region.of(lambda *scalars: operation.call(function, scalars), dtypes * 2)
    windows = sliding(window_sizes, strides, np.array(edges, object), base_dilations, dilations)
    return reduce_window(xs, inits, windows, combine)


@reads("stablehlo.select_and_scatter")
def _select_and_scatter(operation: Operation) -> Value:
    x, source, init = operation.operands
    window_sizes = operation.attribute("window_dimensions", (1,) * type_of(x).ndim)
    windows = sliding(window_sizes, *map(operation.attribute, ("window_strides", "padding")))
    return select_and_scatter(
        x, source, init, windows, Region.read(operation, 0), Region.read(operation, 1)
    )
