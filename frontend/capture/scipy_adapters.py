"""SciPy's functions whose name, arguments or defaults are not those of ours."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend import source
from tensmith.frontend.api.sparse_entries import is_sparse
from tensmith.frontend.capture.spellings import Function, find, refusal
from tensmith.frontend.ops.promotion import as_value, shape_of
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.tracing import concrete

_linalg = functools.partial(find, "scipy.linalg")


def _cholesky(a: Any, lower: bool = False) -> Any:
    from tensmith.frontend.library.linalg.solves import numpy_cholesky

    return numpy_cholesky(a, upper=not lower)


def _from_triangle(a: Any, *, lower: bool, hermitian: bool) -> Any:
    """Return the matrix that one triangle of `a` stands for."""
    half = np.tril(as_value(a)) if lower else np.triu(as_value(a))
    other = np.triu(half.mT, 1) if lower else np.tril(half.mT, -1)
    return half + (other.conj() if hermitian else other)


def reading_lower_triangle(density: Function) -> Function:
    """Stand for a method of `multivariate_normal`, which reads only that part of a covariance."""

    def method(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
        if cov is not None and as_value(cov).ndim > 1:
            cov = _from_triangle(cov, lower=True, hermitian=False)
        return density(x, mean, cov, allow_singular)

    return method


def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    result = _linalg("eigvalsh" if eigvals_only else "eigh")(a, UPLO="L" if lower else "U", b=b)
    if subset_by_index is None:
        return result
    (first, last), count = subset_by_index, shape_of(as_value(a))[-1]
    if not 0 <= first <= last < count:
        raise refusal("scipy.linalg.eigh", f"subset_by_index must rise from 0 to {count - 1}")
    kept = slice(first, last + 1)
    return result[..., kept] if eigvals_only else tuple(x[..., kept] for x in result)


def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, lapack_driver: Any = None
) -> Any:
    return _linalg("svd")(a, full_matrices=full_matrices) if compute_uv else _linalg("svdvals")(a)


@source.operation("scipy.linalg.sqrtm")
def _sqrtm(A: Any) -> Any:
    """SciPy's dtype depends on the values, so a root that is not real raises here."""
    root, given = _linalg("sqrtm")(A), as_value(A)
    if given.dtype.kind != "c":
        is_lost = np.isnan(root).any((-2, -1)) & np.isfinite(given).all((-2, -1))
        message = "this real matrix has no real principal square root; pass A + 0j"
        fail_if(is_lost.any(), ArgumentError, message)
    return root


def _qr(a: Any, mode: str = "full", pivoting: bool = False) -> Any:
    if mode not in ("full", "economic", "r"):
        raise refusal("scipy.linalg.qr", f"mode={mode!r} is not supported on traced values")
    factors = _linalg("qr")(a, "reduced" if mode == "economic" else "complete", pivoting=pivoting)
    return tuple(factors)[mode == "r" :]


def _solve(a: Any, b: Any, lower: bool = False, assume_a: str | None = None) -> Any:
    if assume_a in ("pos", "positive definite"):
        return _linalg("cho_solve")(_linalg("cho_factor")(a, lower), b)
    if assume_a in ("lower triangular", "upper triangular"):
        return _solve_triangular(a, b, lower=assume_a.startswith("lower"))
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _from_triangle(a, lower=lower, hermitian=assume_a.startswith("her"))
    elif assume_a not in (None, "gen", "general"):
        raise refusal("scipy.linalg.solve", f"{assume_a=} is not supported on traced values")
    return _linalg("solve")(a, b)


def _solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    return _linalg("solve_triangular")(a, b, lower=lower, trans=trans, unit_diagonal=unit_diagonal)


def _lstsq(a: Any, b: Any, cond: Any = None) -> Any:
    x, residuals, rank, s = _linalg("lstsq")(a, b, -1 if cond is None else cond)
    return x, residuals[..., 0] if as_value(b).ndim == 1 else residuals, rank, s


def _sparse(kind: str) -> Function:
    """Stand for a class such as `csr_array`, in the forms that have traced entries."""
    format = kind.partition("_")[0]

    @source.operation(f"scipy.sparse.{kind}")
    def make(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Any:
        from tensmith.frontend.library.sparse import construction, matrices

        if is_sparse(arg1):
            own = matrices.as_sparse(arg1)
        elif isinstance(arg1, tuple) and len(arg1) == 3:
            own = construction.from_parts(format, *arg1, shape or _shape(format, *arg1[1:]))
        elif isinstance(arg1, tuple) and len(arg1) == 2:
            data, (row, col) = arg1
            own = construction.coo(data, row, col, shape or _shape("coo", row, col))
        else:
            raise refusal(
                f"scipy.sparse.{kind}",
                "the pattern of a traced array is not known; pass (data, (rows, columns))",
            )
        return _converted(own, format, dtype, is_matrix=kind.endswith("matrix"))

    return make


def _shape(format: str, first: Any, second: Any) -> tuple[Any, Any]:
    """Return the least shape that holds the indices, as SciPy does."""

    def extent(indices: Any) -> int:
        if (known := concrete(as_value(indices))) is None:
            raise refusal("scipy.sparse", "traced indices do not tell the shape; pass shape=")
        return int(known.max()) + 1

    if format == "coo":
        return extent(first), extent(second)
    count = shape_of(as_value(second))[0] - 1
    return (count, extent(first)) if format == "csr" else (extent(first), count)


def _converted(matrix: Any, format: str | None, dtype: Any, *, is_matrix: bool) -> Any:
    matrix = getattr(matrix, f"to{format}", matrix.tocoo)().replace(is_matrix=is_matrix)
    return matrix if dtype is None else matrix.astype(dtype)


def _diags(*, is_matrix: bool) -> Function:
    def make(
        diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
    ) -> Any:
        from tensmith.frontend.library.sparse.construction import diags

        return _converted(diags(diagonals, offsets, shape), format, dtype, is_matrix=is_matrix)

    return make


def _rearranging(name: str) -> Function:
    """Stand for a function that only moves the entries of its first argument, such as `vstack`."""

    @source.operation(f"scipy.sparse.{name}")
    def function(matrices: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
        import scipy.sparse

        from tensmith.frontend.library.sparse.structure import rearranged

        theirs = getattr(scipy.sparse, name)
        result = rearranged(lambda numbered: theirs(numbered, *args, **options), matrices)
        return result if dtype is None else result.astype(dtype)

    return function


@source.operation("scipy.sparse.kron")
def _kron(A: Any, B: Any, format: str | None = None) -> Any:
    from tensmith.frontend.library.sparse.structure import kron

    product = kron(A, B)
    return _converted(product, format, None, is_matrix=product.is_matrix)


def _spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    """A row of `data` is indexed by the column, so an upper diagonal skips its first entries."""
    rows, offsets = np.atleast_2d(as_value(data)), np.atleast_1d(diags).tolist()
    shape = (rows.shape[1],) * 2 if m is None else m if n is None else (m, n)
    rows = np.pad(rows, ((0, 0), (0, max(shape[1] - rows.shape[1], 0))))
    diagonals = [rows[i, max(k, 0) :] for i, k in enumerate(offsets)]
    return _diags(is_matrix=True)(diagonals, offsets, shape, format)


def _linear_operator(*args: Any, **options: Any) -> Any:
    """With no `dtype`, SciPy would try the function on a NumPy array, and convert its result."""
    from scipy.sparse.linalg import LinearOperator

    options["dtype"] = options.get("dtype") or float
    return LinearOperator(*args, **options)


def _normalising(name: str) -> Function:
    def function(x: Any, axis: Any = None) -> Any:
        from tensmith.frontend.library import nn

        return getattr(nn, name)(x, axis=axis)

    return function


def _from(module: str, name: str) -> Function:
    return lambda *args, **kwargs: find(module, name)(*args, **kwargs)


# Each takes SciPy's arguments. None is for a function that ours of the same name is not.
ADAPTERS: dict[tuple[str, str], Function | None] = {
    ("scipy.linalg", "cholesky"): _cholesky,
    ("scipy.linalg", "eigh"): _eigh,
    ("scipy.linalg", "eigvalsh"): functools.partial(_eigh, eigvals_only=True),
    ("scipy.linalg", "lstsq"): _lstsq,
    ("scipy.linalg", "qr"): _qr,
    ("scipy.linalg", "solve"): _solve,
    ("scipy.linalg", "solve_triangular"): _solve_triangular,
    ("scipy.linalg", "sqrtm"): _sqrtm,
    ("scipy.linalg", "svd"): _svd,
    ("scipy.signal", "oaconvolve"): _from("scipy.signal", "fftconvolve"),
    ("scipy.sparse", "diags"): _diags(is_matrix=True),
    ("scipy.sparse", "diags_array"): _diags(is_matrix=False),
    **{
        ("scipy.sparse", f"{format}_{kind}"): _sparse(f"{format}_{kind}")
        for format in ("coo", "csc", "csr")
        for kind in ("array", "matrix")
    },
    **{
        ("scipy.sparse", name): _rearranging(name)
        for name in "block_array block_diag bmat hstack tril triu vstack".split()
    },
    ("scipy.sparse", "kron"): _kron,
    ("scipy.sparse", "spdiags"): _spdiags,
    ("scipy.sparse.linalg", "aslinearoperator"): lambda A: _linear_operator(A.shape, A.dot),
    ("scipy.sparse.linalg", "LinearOperator"): _linear_operator,
    ("numpy", "i0"): _from("scipy.special", "i0"),
    ("scipy.special", "log_softmax"): _normalising("log_softmax"),
    ("scipy.special", "softmax"): _normalising("softmax"),
    ("scipy.special", "psi"): _from("scipy.special", "digamma"),
    **{
        ("scipy.special", name): _from("numpy", name) for name in ("cbrt", "exp2", "expm1", "log1p")
    },
}
