"""StableHLO's `convolution`, as one product of the kernel with the windows of the input."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.contraction import dot
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.shape import positions, reshape, transpose
from tensmith.frontend.sizes import Shape
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.combining import multiplied_as
from tensmith.lowering.stablehlo.read.foreign.windows import Padding, Window, pad, sliding
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation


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
    counts = tuple(window.count(size) for window, size in zip(windows, lengths, strict=True))
    shape = (batch // batch_groups, *counts, outputs)
    if 0 in shape or 0 in type_of(kernel).shape:
        result = shapes.full(shape, 0, dtype)
    else:
        for axis in reversed_axes:
            kernel = shapes.slice_axis(kernel, axis, taps[axis] - 1, taps[axis], -1)
        x = pad(x, dtype.type(0), [Padding(), *(window.padding for window in windows), Padding()])
        padded = type_of(x).shape[1:-1]
        if batch_groups > 1:
            x = shapes.moveaxis(reshape(x, (groups, shape[0], *padded, inputs)), 0, -2)
        else:
            x = reshape(x, (batch, *padded, groups, inputs))
        kernel = reshape(kernel, (*taps, inputs, groups, outputs // groups))
        result = reshape(_product(_windows(x, windows, counts), kernel, len(windows)), shape)
    return transpose(result, shapes.inverse_permutation(layout.output))


def _windows(x: Value, windows: Sequence[Window], counts: Shape) -> Value:
    """From (batch, *spatial, ...), make (batch, *windows, *taps, ...)."""
    shape = (type_of(x).shape[0], *counts, *(window.size for window in windows))
    indices = [
        e.add(
            e.times(positions(shape, axis), window.stride),
            e.times(positions(shape, axis + len(windows)), window.dilation),
        )
        for axis, window in enumerate(windows, 1)
    ]
    return gather(x, positions(shape, 0), *indices)


def _product(windows: Value, kernel: Value, rank: int) -> Value:
    """Sum (batch, *places, *taps, group, input) by (*taps, input, group, output)."""
    batch, group, input, output, *spatial = range(4 + 2 * rank)
    places, taps = spatial[:rank], spatial[rank:]
    return dot(
        windows,
        kernel,
        (batch, *places, *taps, group, input),
        (*taps, input, group, output),
        (batch, *places, group, output),
    )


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
