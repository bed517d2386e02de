"""The kernel for `dot`. A large matrix by its own transpose takes little over half the work."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tensmith.frontend.primitives.contraction import Labels
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Pointer, Value, kernel
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.lowering.kernels.products.blocks import Extent
from tensmith.lowering.kernels.products.contraction import contract, grouped, same
from tensmith.lowering.kernels.products.plan import SUMMED, A, B, C
from tensmith.lowering.kernels.ranges import in_tasks

# Each strip packs its columns again, and each mirrored element costs as much as many terms.
_STRIP_ROWS, _MOST_STRIPS, _FEWEST_TERMS = 96, 6, 128
# A task mirrors so many rows, whose columns share cache lines.
_MIRRORED_ROWS = 8


def _strips(k: Builder, a: Pointer, b: Pointer, groups: Sequence[Sequence[Extent]]) -> list[int]:
    """Return the edges of the strips, if a product reads one real matrix alike on both sides."""
    if list(map(len, groups)) != [0, 1, 1, 1] or a.dtype.kind != "f":
        return []
    [row], [column], [summed] = groups[1:]
    size, terms = row.size, summed.size
    pairs = (size, column.size), (row.strides[A], column.strides[B]), summed.strides[:C]
    alike = same(*a.planes, *b.planes) and all(itertools.starmap(same, pairs))
    if not (alike and isinstance(size, int) and isinstance(terms, int) and terms >= _FEWEST_TERMS):
        return []
    uncached = size * terms * a.dtype.itemsize > k.target.l3_bytes
    count = min(size // (2 * _STRIP_ROWS if uncached else _STRIP_ROWS), _MOST_STRIPS)
    # The edges are rounded down to whole vectors of any width.
    return [*(size * i // count & -16 for i in range(count)), size] if count > 1 else []


@kernel()
def _mirror(k: Builder, c: Buffer) -> None:
    """Copy what is below the diagonal to its place above."""
    for rows in in_tasks(k, c.shape[0], _MIRRORED_ROWS):
        with k.loop(rows.start, c.shape[0]) as i, k.loop(rows.start, k.minimum(rows.stop, i)) as j:
            c[j, i] = c[i, j]


def _symmetric(
    k: Builder, a: Pointer, c: Pointer, groups: Sequence[Sequence[Extent]], edges: Sequence[int]
) -> None:
    """Multiply each strip of rows as far as the diagonal, and mirror that."""
    [row], [column], summed = groups[1:]
    for start, stop in itertools.pairwise(edges):
        pointers = a + start * row.strides[A], a, c + start * row.strides[C]
        rows, columns = row._replace(size=stop - start), column._replace(size=stop)
        contract(k, pointers, [[], [rows], [columns], summed])
    _mirror(k, Buffer(c, (row.size, row.size), (row.strides[C], column.strides[C])))


@kernel(if_repeated=True)
def _contract_whole(
    k: Builder, pointers: Sequence[Pointer], groups: Sequence[Sequence[Extent]]
) -> None:
    """Products of one layout, such as the gates of a circuit, share their code."""
    contract(k, pointers, groups, dense_result=True)


@kernel_rule("dot", strided=True)
def dot(
    k: Builder,
    operands: Sequence[Buffer],
    results: Sequence[Buffer],
    *,
    a_axes: Labels,
    b_axes: Labels,
    out_axes: Labels,
) -> None:
    buffers, labels = (*operands, *results), (a_axes, b_axes, out_axes)
    extent: dict[int, Index] = {}
    for buffer, axes in zip(buffers, labels, strict=True):
        for label, size in zip(axes, buffer.shape, strict=True):
            extent[label] = size if isinstance(size, int) else extent.get(label, size)
    groups = grouped(labels, extent, [buffer.strides for buffer in buffers])
    terms = math.prod([x.size for x in groups[SUMMED]])
    if isinstance(terms, Value) or terms == 0:
        with k.when(terms == 0), k.loop(math.prod(results[0].shape)) as i:
            results[0].pointer[i] = 0
    a, b, c = (buffer.pointer for buffer in buffers)
    if edges := _strips(k, a, b, groups):
        _symmetric(k, a, c, groups, edges)
    else:
        _contract_whole(k, [a, b, c], groups)
