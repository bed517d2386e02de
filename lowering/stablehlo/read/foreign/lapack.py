"""Linear algebra: StableHLO's own two, and the calls of LAPACK and its kin that JAX emits.

Options are LAPACK's letters, as their character codes. Pivots count from 1. `info` is 0 unless the
result is not usable. The operands after a routine's own only give the shapes of its results.

LAPACK leaves open the sign or phase of each eigenvector and singular vector, and the order of a
general matrix's eigenvalues. Here they are those of `ts.linalg`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import StableHLOError
from tensmith.frontend import sizes
from tensmith.frontend.library.linalg import schur, solves, spectral
from tensmith.frontend.ops.elementwise import where
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.linalg import linear_solve, matrices
from tensmith.frontend.primitives.linalg.matrices import adjoint, matrix_shape, matrix_transpose
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import full
from tensmith.frontend.primitives.sparse import sparse_product
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.foreign import householder, qr
from tensmith.lowering.stablehlo.read.foreign.tridiagonal import solve_tridiagonal
from tensmith.lowering.stablehlo.read.rules import reads, reads_custom_call
from tensmith.lowering.stablehlo.read.walk import Operation, Rule


def _routine(*names: str) -> Callable[[Rule], Rule]:
    return reads_custom_call(*(f"lapack_{dtype}{name}_ffi" for name in names for dtype in "sdcz"))


def _option(operation: Operation, name: str) -> Any:
    options = operation.attribute("mhlo.backend_config") or operation.attribute("backend_config")
    if not isinstance(options, dict) or name not in options:
        raise StableHLOError(f"the call lacks the option {name!r}")
    return options[name]


def _letter(operation: Operation, name: str, letters: str) -> str:
    code = _option(operation, name)
    if code not in map(ord, letters):
        raise StableHLOError(f"the option {name!r} is {code}, and must be one of {list(letters)}")
    return chr(code)


def _matrix(operation: Operation, *, square: bool = False) -> Value:
    matrix_shape(type_of(operation.operands[0]), square=square)
    return operation.operands[0]


def _first(flags: Value) -> Value:
    """Return the position, from 1, of the first flag in each row, or 0 if there is none."""
    shape = type_of(flags).shape
    if shape[-1] == 0:
        return full(shape[:-1], 0, np.int32)
    never = np.iinfo(np.int64).max
    first = reduce(where(flags, shapes.positions(shape, -1) + 1, never), "min", [len(shape) - 1])
    return e.convert(where(first == never, 0, first), np.int32)


def _first_nan(values: Value) -> Value:
    return _first(e.ne(values, values))


def _hermitian(a: Value, *, lower: bool) -> Value:
    """Return the Hermitian matrix that one triangle of `a` stands for."""
    return e.select(matrices.in_triangle(type_of(a).shape, lower=lower), a, adjoint(a))


def _in_place(factor: Value, a: Value, *, lower: bool) -> Value:
    """Return `a`, with one triangle overwritten."""
    return e.select(matrices.in_triangle(type_of(a).shape, lower=lower), factor, a)


def _cholesky(a: Value, *, lower: bool) -> Value:
    factor = linear_solve.cholesky(_hermitian(a, lower=lower))
    return factor if lower else adjoint(factor)


@reads("stablehlo.cholesky")
def _cholesky_operation(operation: Operation) -> Value:
    return _cholesky(_matrix(operation, square=True), lower=operation.attribute("lower", False))


@_routine("potrf")
def _potrf(operation: Operation) -> list[Value]:
    a, lower = _matrix(operation, square=True), _letter(operation, "uplo", "LU") == "L"
    factor = _cholesky(a, lower=lower)
    return [_in_place(factor, a, lower=lower), _first_nan(matrices.diagonal(factor))]


def _substituted(a: Value, b: Value, form: str, *, left: bool, lower: bool, unit: bool) -> Value:
    """Solve `f(a) x = b` or `x f(a) = b`. `form` is "N", "T" or "C": none, transpose or adjoint."""
    a = e.conj(a) if form == "C" else a
    if (form != "N") == left:
        a, lower = matrix_transpose(a), not lower
    b = b if left else matrix_transpose(b)
    x = linear_solve.triangular_solve(a, b, lower=lower, unit_diagonal=unit)
    return x if left else matrix_transpose(x)


@reads("stablehlo.triangular_solve")
def _triangular_solve(operation: Operation) -> Value:
    (a, b), forms = operation.operands, {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}
    left, lower, unit = map(operation.attribute, ("left_side", "lower", "unit_diagonal"))
    form = forms[operation.attribute("transpose_a")]
    return _substituted(a, b, form, left=left, lower=lower, unit=unit)


@_routine("trsm")
def _trsm(operation: Operation) -> Value:
    a, b, *rest = operation.operands
    # Earlier releases of JAX pass a factor for the right-hand side.
    if rest and type_of(rest[0]).dtype == type_of(b).dtype:
        b = b * rest[0]
    return _substituted(
        a,
        b,
        _letter(operation, "trans_x", "NTC"),
        left=_letter(operation, "side", "LR") == "L",
        lower=_letter(operation, "uplo", "LU") == "L",
        unit=_letter(operation, "diag", "NU") == "U",
    )


@_routine("getrf")
def _getrf(operation: Operation) -> list[Value]:
    packed, pivots, _ = linear_solve.lu(operation.operands[0])
    steps = type_of(pivots).shape[-1]
    diagonal = matrices.diagonal(matrices.block(packed, steps, steps))
    return [packed, e.convert(pivots + 1, np.int32), _first(diagonal == 0)]


@_routine("gtsv")
def _gtsv(operation: Operation) -> list[Value]:
    x, (pivots, first, second) = solve_tridiagonal(*operation.operands[:4], perturbed=False)
    return [second, pivots, first, x, _first(pivots == 0)]


@reads_custom_call("tridiagonal_solve_perturbed_ffi")
def _perturbed_solve(operation: Operation) -> Value:
    return solve_tridiagonal(*operation.operands[:4], perturbed=True)[0]


@reads_custom_call("cpu_csr_sparse_dense_ffi")
def _sparse_by_dense(operation: Operation) -> Value:
    data, indptr, indices, x = operation.operands[:4]
    is_vector, size = type_of(x).ndim == 1, type_of(x).shape[0]
    columns = x[:, None] if is_vector else x
    product = sparse_product(data, indices, indptr, columns, size=size, transposed=False)
    return product[:, 0] if is_vector else product


@_routine("geqrf")
def _geqrf(operation: Operation) -> list[Value]:
    return qr.geqrf(operation.reader, _matrix(operation))


@_routine("orgqr", "ungqr")
def _orgqr(operation: Operation) -> Value:
    return qr.orgqr(operation.reader, _matrix(operation), operation.operands[1])


@_routine("ormqr", "unmqr")
def _ormqr(operation: Operation) -> Value:
    taus, c = operation.operands[1:3]
    left, transposed = _option(operation, "left"), _option(operation, "transpose")
    return householder.multiplied(_matrix(operation), taus, c, left=left, adjoint=transposed)


@_routine("geqp3")
def _geqp3(operation: Operation) -> list[Value]:
    leading = operation.operands[1] != 0
    packed, order, taus = householder.factor_with_pivots(_matrix(operation), leading)
    return [packed, e.convert(order + 1, np.int32), taus]


def _succeeded(a: Value) -> Value:
    return full(type_of(a).shape[:-2], 0, np.int32)


@_routine("gehrd")
def _gehrd(operation: Operation) -> Any:
    a = _matrix(operation, square=True)
    if (_option(operation, "low"), _option(operation, "high")) != (1, type_of(a).shape[-1]):
        return NotImplemented
    return [*householder.to_hessenberg(a), _succeeded(a)]


@_routine("sytrd", "hetrd")
def _sytrd(operation: Operation) -> list[Value]:
    a, lower = _matrix(operation, square=True), _letter(operation, "uplo", "LU") == "L"

    def turned(x: Value, axes: int) -> Value:
        """From the upper triangle, LAPACK works as from the lower one with both axes reversed."""
        return x if lower else x[(..., *[slice(None, None, -1)] * axes)]

    packed, taus = householder.to_hessenberg(turned(_hermitian(a, lower=lower), 2))
    inner = type_of(taus).shape[-1]
    beside = matrices.diagonal(matrices.block(packed, inner, inner, top=1))
    vectors = e.real(matrices.diagonal(packed)), e.real(beside), taus
    stored = _in_place(turned(packed, 2), a, lower=lower)
    return [stored, *(turned(x, 1) for x in vectors), _succeeded(a)]


@_routine("syevd", "heevd")
def _syevd(operation: Operation) -> list[Value]:
    a, uplo = _matrix(operation, square=True), _letter(operation, "uplo", "LU")
    if _letter(operation, "mode", "NV") == "V":
        values, vectors = spectral.eigh(a, uplo)
    else:
        values, vectors = spectral.eigvalsh(a, uplo), a
    return [vectors, values, _first_nan(values)]


@_routine("gesdd", "gesvd")
def _gesdd(operation: Operation) -> list[Value]:
    a, mode = _matrix(operation), _letter(operation, "mode", "ASN")
    if mode != "N":
        u, s, vh = spectral.svd(a, full_matrices=mode == "A")
        return [a, s, u, vh, _first_nan(s)]
    s, (*batch, m, n) = spectral.svdvals(a), type_of(a).shape
    k = sizes.minimum(m, n)
    return [
        a,
        s,
        _unused(operation, 2, (*batch, m, k)),
        _unused(operation, 3, (*batch, k, n)),
        _first_nan(s),
    ]


def _unused(operation: Operation, index: int, shape: sizes.Shape) -> Value:
    """Return zeros for a result that was not asked for. `shape` fills its symbolic sizes."""
    declared, dtype = operation.declared(index)
    return full(
        [own if size is None else size for size, own in zip(declared, shape, strict=True)], 0, dtype
    )


@_routine("geev")
def _geev(operation: Operation) -> list[Value]:
    a = _matrix(operation, square=True)
    wanted = [_letter(operation, f"compute_{side}", "NV") == "V" for side in ("left", "right")]
    left = right = _unused(operation, operation.result_count - 2, type_of(a).shape)
    if any(wanted):
        values, right = spectral.eig(a)
    else:
        values = spectral.eigvals(a)
    if wanted[0]:
        left = adjoint(solves.inv(right))
        left = left / e.sqrt(reduce(e.squared_modulus(left), "sum", [left.ndim - 2]))[..., None, :]
    parts = [values] if e.is_complex(a) else [e.real(values), e.imag(values)]
    return [*parts, left, right, _first_nan(values)]


@_routine("gees")
def _gees(operation: Operation) -> list[Value]:
    _letter(operation, "sort", "N")
    t, z = schur.schur(_matrix(operation, square=True))
    values = [matrices.diagonal(t)]
    if not e.is_complex(t):
        # A block `[[a, b], [c, a]]` has the eigenvalues `a + i sqrt(-b c)` and its conjugate.
        crossed = e.sqrt(abs(t)) * e.sqrt(abs(matrix_transpose(t)))
        signed = matrices.triangle(crossed, lower=False) - matrices.triangle(crossed, lower=True)
        values.append(reduce(signed, "sum", [signed.ndim - 1]))
    return [t, z, *values, _succeeded(t), _first_nan(values[0])]
