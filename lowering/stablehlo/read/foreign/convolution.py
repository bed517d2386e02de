"""StableHLO's `convolution`, as one product of the kernel with the windows of the input."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.contraction import dot
from tensmith.frontend.primitives.correlation import correlation
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.shape import positions, reshape, transpose
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.combining import multiplied_as
from tensmith.lowering.stablehlo.read.foreign.regions import scanned
from tensmith.lowering.stablehlo.read.foreign.windows import Padding, Window, pad, sliding
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation

T = TypeVar("T")
# A convolution becomes at most this many, since each is compiled by itself.
_PHASES = 16
# The windows of one image stay in the cache, where those of a batch do not. With this many of
# them, that pays for reading the kernel once for each image.
_LARGE_IMAGE = 128
_SEVERAL_IMAGES = 4


class Layout(NamedTuple):
    """The axes of the input and the output, as (batch, *spatial, feature), and of the kernel, as
    (*spatial, input feature, output feature)."""

    input: Sequence[int]
    kernel: Sequence[int]
    output: Sequence[int]


def convolution(
    x: Value,
    kernel: Value,
    layout: Layout,
    windows: Sequence[Window],
    *,
    reversed_axes: Sequence[int] = (),
    feature_groups: int = 1,
    batch_groups: int = 1,
) -> Value:
    """Multiply each window of `x` by the kernel. `windows` are those of the spatial axes."""
    x, kernel = transpose(x, layout.input), transpose(kernel, layout.kernel)
    dtype, groups = type_of(x).dtype, feature_groups * batch_groups
    batch, *lengths, _ = type_of(x).shape
    *taps, inputs, outputs = type_of(kernel).shape
    counts = tuple(window.places(size) for window, size in zip(windows, lengths, strict=True))
    shape = (batch // batch_groups, *counts, outputs)
    if 0 in shape or 0 in type_of(kernel).shape:
        result = shapes.full(shape, 0, dtype)
    else:
        for axis in reversed_axes:
            kernel = shapes.slice_axis(kernel, axis, taps[axis] - 1, taps[axis], -1)
        if batch_groups > 1:
            x = shapes.moveaxis(reshape(x, (groups, shape[0], *lengths, inputs)), 0, -2)
        else:
            x = reshape(x, (batch, *lengths, groups, inputs))
        kernel = reshape(kernel, (*taps, inputs, groups, outputs // groups))
        result = reshape(_by_phases(x, kernel, windows, counts), shape)
    return transpose(result, shapes.inverse_permutation(layout.output))


# From here on `x` is (batch, *spatial, group, input), the kernel (*taps, input, group, output), and
# the result (batch, *counts, group, output).


def _by_phases(x: Value, kernel: Value, windows: Sequence[Window], counts: Shape) -> Value:
    """Spare the products with the zeros that spread `x` out, as in a strided gradient.

    Where they put its elements `d` apart, every `d`-th result takes every `d`-th tap.
    """
    spread = [axis for axis, window in enumerate(windows) if _has_phases(window)]
    if not spread or math.prod(windows[axis].padding.interior + 1 for axis in spread) > _PHASES:
        is_plain = all(window.stride == window.dilation == 1 for window in windows)
        if windows and is_plain and type_of(kernel).shape[-3:] == (1, 1, 1):
            return _of_signals(x, kernel, windows)
        return _product(x, kernel, windows, counts)
    axis, (batch, *lengths, groups, _) = spread[0], type_of(x).shape
    size, _, _, (low, _, interior) = windows[axis]
    step, rank = interior + 1, type_of(x).ndim
    result = shapes.full((batch, *counts, groups, type_of(kernel).shape[-1]), 0, type_of(x).dtype)
    for phase in range(step):
        first_tap = (low - phase) % step
        taps, count = -((first_tap - size) // step), -((phase - counts[axis]) // step)
        if taps == 0 or count == 0:
            continue
        before = (low - phase - first_tap) // step
        window = Window(taps, padding=Padding(before, count + taps - 1 - lengths[axis] - before))
        part = _by_phases(
            x,
            shapes.slice_axis(kernel, axis, first_tap, taps, step),
            _with_item(windows, axis, window),
            _with_item(counts, axis, count),
        )
        place = _with_item([0] * rank, axis + 1, phase), _with_item([1] * rank, axis + 1, step)
        result = shapes.update_slice(result, part, *place)
    return result


def _has_phases(window: Window) -> bool:
    is_fixed = isinstance(window.size, int) and isinstance(window.padding.low, int)
    return is_fixed and window.padding.interior > 0 and window.stride == window.dilation == 1


def _with_item(items: Sequence[T], place: int, item: T) -> tuple[T, ...]:
    return (*items[:place], item, *items[place + 1 :])


def _of_signals(x: Value, kernel: Value, windows: Sequence[Window]) -> Value:
    """With one feature there is no product of matrices, and a correlation stores no windows."""
    signals = pad(
        x[..., 0, 0], type_of(x).dtype.type(0), [Padding(), *(w.padding for w in windows)]
    )
    taps = shapes.broadcast_to(kernel[..., 0, 0, 0], (signals.shape[0], *kernel.shape[:-3]))
    return correlation(signals, taps, len(windows))[..., None, None]


def _product(x: Value, kernel: Value, windows: Sequence[Window], counts: Shape) -> Value:
    """Gather the windows, and multiply them by the kernel. Large images go one at a time."""
    rank, dtype = len(windows), type_of(x).dtype
    batch, group, input, output, *spatial = range(4 + 2 * rank)
    places, taps = spatial[:rank], spatial[rank:]
    kernel_axes, result_axes = (*taps, input, group, output), (batch, *places, group, output)
    across = [(count, window.stride) for count, window in zip(counts, windows, strict=True)]
    within = [(window.size, window.dilation) for window in windows]
    edges = [Padding(), *(window.padding for window in windows), Padding(), Padding()]

    def by_places(images: Value) -> Value:
        gathered = _windows(pad(images, dtype.type(0), edges), across, within)
        return dot(
            gathered, kernel, (batch, *places, *taps, group, input), kernel_axes, result_axes
        )

    def by_taps(images: Value, kernel: Value) -> Value:
        gathered = _windows(pad(images, dtype.type(0), edges), within, across)
        return dot(
            gathered, kernel, (input, *taps, *places, group, batch), kernel_axes, result_axes
        )

    place_count, tap_count = (
        sizes.estimate(sizes.product(n for n, _ in x)) for x in (across, within)
    )
    is_large = max(place_count, tap_count) >= _LARGE_IMAGE
    if tap_count <= place_count:
        if is_large and sizes.estimate(type_of(x).shape[0]) >= _SEVERAL_IMAGES:
            return scanned(lambda image: [by_places(image[None])[0]], [], [x])[0]
        return by_places(x)
    # The gradient of a kernel, which sums over the images: they are its input features.
    images = transpose(x, (rank + 2, *range(1, rank + 2), 0))
    if is_large and sizes.estimate(type_of(images).shape[0]) >= _SEVERAL_IMAGES:

        def add_image(total: Value, image: Value, weights: Value) -> list[Value]:
            return [total + by_taps(image[None], weights[..., None, :, :])]

        start = shapes.full((type_of(x).shape[0], *counts, *type_of(kernel).shape[-2:]), 0, dtype)
        return scanned(add_image, [start], [images, shapes.moveaxis(kernel, rank, 0)])[0]
    return by_taps(images, kernel)


def _windows(
    x: Value, outer: Sequence[tuple[Size, int]], inner: Sequence[tuple[Size, int]]
) -> Value:
    """Make two axes of each after the first. `outer` and `inner` have their sizes and steps."""
    shape = (type_of(x).shape[0], *(size for size, _ in (*outer, *inner)))
    terms = [
        e.times(positions(shape, axis), step) for axis, (_, step) in enumerate((*outer, *inner), 1)
    ]
    return gather(x, positions(shape, 0), *map(e.add, terms[: len(outer)], terms[len(outer) :]))


def _layout(text: str) -> Layout:
    """Read `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`."""
    x, kernel, result = (axes.split(", ") for axes in re.findall(r"\[([^\]]*)\]", text))
    spatial = [str(axis) for axis in range(len(x) - 2)]
    return Layout(
        [x.index(name) for name in ("b", *spatial, "f")],
        [kernel.index(name) for name in (*spatial, "i", "o")],
        [result.index(name) for name in ("b", *spatial, "f")],
    )


@reads("stablehlo.convolution", "stablehlo.dynamic_conv")
def _convolution(operation: Operation) -> Value:
    x, kernel, *dynamic = operation.operands
    layout, dtype = _layout(operation.attribute("dimension_numbers")), operation.dtype
    edges: Any = (
        np.array(operation.sizes(*dynamic), object) if dynamic else operation.attribute("padding")
    )
    windows = sliding(
        [type_of(kernel).shape[axis] for axis in layout.kernel[:-2]],
        operation.attribute("window_strides"),
        edges,
        operation.attribute("lhs_dilation"),
        operation.attribute("rhs_dilation"),
    )
    return multiplied_as(
        dtype,
        x,
        kernel,
        lambda x, kernel: convolution(
            x,
            kernel,
            layout,
            windows,
            reversed_axes=[
                i for i, flag in enumerate(operation.attribute("window_reversal", ())) if flag
            ],
            feature_groups=operation.attribute("feature_group_count"),
            batch_groups=operation.attribute("batch_group_count"),
        ),
    )


@reads("stablehlo.dot")
def _dot(operation: Operation) -> Value:
    """The older product, of vectors and matrices."""
    a, b = operation.operands
    rows, columns = [0] * (type_of(a).ndim - 1), [2] * (type_of(b).ndim - 1)
    return multiplied_as(
        operation.dtype, a, b, lambda a, b: dot(a, b, [*rows, 1], [1, *columns], rows + columns)
    )
