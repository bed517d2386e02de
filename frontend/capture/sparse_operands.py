"""Where a traced value meets a sparse matrix of SciPy's, which then acts as ours."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any

from tensmith.frontend.api.sparse_entries import is_sparse

_OPERATORS = {
    "@": operator.matmul, "*": operator.mul, "/": operator.truediv, "+": operator.add,
    "-": operator.sub,
}  # fmt: skip
_SCIPY_OPERATORS = ("_matmul_dispatch", "multiply", "_multiply_2d_with_broadcasting", "_divide")


def with_sparse(symbol: str, operands: Sequence[Any], reflected: bool) -> Any:
    """Apply an operator to a traced value and a sparse matrix, or return `NotImplemented`."""
    if symbol not in _OPERATORS or not is_sparse(operands[-1]):
        return NotImplemented
    from tensmith.frontend.library.sparse.matrices import Sparse, as_sparse

    traced, matrix = operands
    if reflected:
        return _OPERATORS[symbol](as_sparse(matrix), traced)
    if isinstance(matrix, Sparse):
        return NotImplemented
    return _OPERATORS[symbol](traced, as_sparse(matrix))


def is_asked_by_sparse_operator() -> bool:
    """Tell whether it is an operator of SciPy's sparse matrices that called `__array__`.

    Such an operator leaves the work to its other operand only if that becomes an array of objects.
    """
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tensmith."):
        frame = frame.f_back
    is_scipys = frame.f_globals.get("__name__", "").startswith("scipy.sparse.")
    return is_scipys and frame.f_code.co_name in _SCIPY_OPERATORS
