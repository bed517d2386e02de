"""The matrix product, for other kernels to block their work on."""

from __future__ import annotations

from tensmith.lowering.codegen.builder import Buffer, Builder, Complex, Number, Value, kernel
from tensmith.lowering.kernels.products.blocks import Extent
from tensmith.lowering.kernels.products.contraction import contract


def matmul(
    k: Builder,
    a: Buffer,
    b: Buffer,
    c: Buffer,
    *,
    alpha: Number = 1,
    accumulate: bool = False,
    conjugate_a: bool = False,
    conjugate_b: bool = False,
) -> None:
    """Set `c` to `alpha * a @ b`, or with `accumulate` add that to it.

    The matrices have any strides and any sizes, 0 included, and no element of `c` is in `a` or `b`.
    Sizes and strides that are ints lead to a better plan, most of all a stride or a size of 1.
    """
    if not isinstance(alpha, (Value, Complex)):
        # Passed at run time, every factor but 1 takes the same code.
        dtype = c.dtype if isinstance(alpha, complex) else c.real.dtype
        alpha = None if alpha == 1 and not accumulate else k.constant(alpha, dtype)
    is_complex = c.dtype.kind == "c"
    a, b, c = (Buffer(x.pointer, x.shape, x.strides) for x in (a, b, c))
    _matmul(k, a, b, c, alpha, accumulate, (conjugate_a and is_complex, conjugate_b and is_complex))


@kernel()
def _matmul(
    k: Builder,
    a: Buffer,
    b: Buffer,
    c: Buffer,
    alpha: Number,
    accumulate: bool,
    conjugate: tuple[bool, bool],
) -> None:
    # Two of the matrices have each size, and one of them may know it now.
    pairs = (c.shape[0], a.shape[0]), (c.shape[1], b.shape[1]), (a.shape[1], b.shape[0])
    m, n, depth = (first if isinstance(first, int) else second for first, second in pairs)
    if not accumulate and (isinstance(depth, Value) or depth == 0):
        with k.when(depth == 0), k.loop(m) as i, k.loop(n) as j:
            c[i, j] = 0
    groups = (
        list[Extent](),
        [Extent(m, (a.strides[0], 0, c.strides[0]))],
        [Extent(n, (0, b.strides[1], c.strides[1]))],
        [Extent(depth, (a.strides[1], b.strides[0], 0))],
    )
    pointers = a.pointer, b.pointer, c.pointer
    contract(k, pointers, groups, alpha=alpha, accumulate=accumulate, conjugate=conjugate)
