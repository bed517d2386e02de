"""LAPACK's `geqrf` and `orgqr`, as our `qr` where a program only wants its `Q` and `R`.

`geqrf` gives the reflectors as well, from a scan. JAX then masks them out to get `R`, and passes
them to `orgqr` to get `Q`. Both uses are recognised, which leaves that scan dead.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from tensmith.frontend import sizes
from tensmith.frontend.graph import Var
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.linalg import matrices
from tensmith.frontend.primitives.linalg.linear_solve import qr
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.foreign import householder
from tensmith.lowering.stablehlo.read.foreign.origins import (
    counts_along,
    literal,
    made_by,
    operands_of,
    variable_of,
)
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation, Reader


class _Factored(NamedTuple):
    """A matrix, its reduced factors, and the `tau` that `geqrf` gave."""

    matrix: Value
    q: Value
    r: Value
    taus: Var


# For each walk, what stands behind each packed result of `geqrf`.
_factored: weakref.WeakKeyDictionary[Reader, dict[Var, _Factored]] = weakref.WeakKeyDictionary()


def geqrf(reader: Reader, a: Value) -> list[Value]:
    """Return `R` above the reflectors, and their `tau`."""
    packed, taus = householder.factor(a)
    q, r = qr(a)
    _factored.setdefault(reader, {})[variable_of(packed)] = _Factored(a, q, r, variable_of(taus))
    return [packed, taus]


def _behind(reader: Reader, x: Value, view: str) -> _Factored | None:
    """Find the `geqrf` of which `x` is the result, or a `view` that keeps its elements in place."""
    node = made_by(x, view)
    if node and set(node.params["starts"]) == {0} and set(node.params["steps"]) == {1}:
        x = operands_of(x)[-1]
    return _factored.get(reader, {}).get(variable_of(x))


def orgqr(reader: Reader, packed: Value, taus: Value) -> Value:
    """Return the first columns of the product of the reflectors."""
    type = type_of(packed)
    *_, m, n = type.shape
    found = _behind(reader, packed, "slice") or _behind(reader, packed, "update_slice")
    if found and found.taus is variable_of(taus):
        if type == type_of(found.q):
            return found.q
        if m == n == type_of(found.q).shape[-2]:
            return qr(found.matrix, "complete")[0]
    sizes.require(type_of(taus).shape[-1], n, lambda: f"{type} has too many reflectors")
    identity = matrices.identity(type.shape, type.dtype)
    return householder.multiplied(packed, taus, identity, left=True, adjoint=False)


def _is_below_diagonal(mask: Value) -> bool:
    """Tell whether a mask is `column <= row - 1`, perhaps repeated for a stack of matrices."""
    rank = type_of(mask).ndim
    if (node := made_by(mask, "broadcast")) and node.params["axes"] == (rank - 2, rank - 1):
        [mask], rank = operands_of(mask), 2
    if not made_by(mask, "le"):
        return False
    column, bound = operands_of(mask)
    if not made_by(bound, "add") or type_of(bound).dtype.kind != "i":
        return False
    row, offset = operands_of(bound)
    return counts_along(column, rank - 1) and counts_along(row, rank - 2) and literal(offset) == -1


def _upper_triangle(operation: Operation) -> Any:
    """Read `R` itself, where a `select` hides the reflectors that are stored below it."""
    if operation.reader not in _factored:
        return NotImplemented
    mask, below, above = operation.operands
    found = _behind(operation.reader, above, "slice")
    if found is None or not _is_below_diagonal(mask):
        return NotImplemented
    *batch, m, n = type_of(above).shape
    *own_batch, k, own_n = type_of(found.r).shape
    if (batch, n) != (own_batch, own_n) or not sizes.known(k, m):
        return NotImplemented
    return e.select(mask, below, matrices.embed(found.r, m, n))


reads.rules["stablehlo.select"].insert(0, _upper_triangle)
