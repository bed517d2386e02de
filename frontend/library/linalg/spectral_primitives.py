"""The primitives `eigh`, `svd`, `eig` and `schur`, over the last two axes.

Each vector is of unit length (`eig`: of any length), with a sign or phase that is not specified:
the namespace fixes it. A matrix with a NaN or an infinity gives NaN in all of its results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.library.linalg.spectral_tangents import (
    eig_tangents,
    eigh_tangents,
    schur_tangents,
    svd_tangents,
)
from tensmith.frontend.primitives import elementwise as ew
from tensmith.frontend.primitives.linalg.matrices import matrix_shape
from tensmith.frontend.tracing import Primitive, Value

Results = list[Value]


def _eigh_type(a: Type, *, vectors: bool, ties: str) -> list[Type]:
    batch, n, _ = matrix_shape(a, square=True)
    values = Type((*batch, n), ew.real_dtype(a.dtype))
    return [values, Type((*batch, n, n), a.dtype)] if vectors else [values]


def _svd_type(a: Type, *, vectors: str, ties: str) -> list[Type]:
    batch, m, n = matrix_shape(a)
    k = sizes.minimum(m, n)
    values = Type((*batch, k), ew.real_dtype(a.dtype))
    if vectors == "none":
        return [values]
    p, q = (m, n) if vectors == "full" else (k, k)
    return [values, Type((*batch, m, p), a.dtype), Type((*batch, n, q), a.dtype)]


def _eig_type(a: Type, *, vectors: bool) -> list[Type]:
    batch, n, _ = matrix_shape(a, square=True)
    dtype = ew.complex_dtype(a.dtype)
    values = Type((*batch, n), dtype)
    return [values, Type((*batch, n, n), dtype)] if vectors else [values]


def _schur_type(a: Type) -> list[Type]:
    batch, n, _ = matrix_shape(a, square=True)
    return [Type((*batch, n, n), a.dtype)] * 2


def _where_finite(factorise: Callable[[Any], Sequence[Any]], a: Any) -> list[Any]:
    """Run LAPACK on the finite matrices alone, since it raises or hangs on the others."""
    finite = np.isfinite(a).all(axis=(-2, -1))
    if finite.all():
        return list(factorise(a))
    results = [np.array(r) for r in factorise(np.where(finite[..., None, None], a, 0))]
    for result in results:
        result[~finite] = complex(np.nan, np.nan) if result.dtype.kind == "c" else np.nan
    return results


def _eigh_numpy(a: Any, *, vectors: bool, ties: str) -> list[Any]:
    return _where_finite(np.linalg.eigh if vectors else lambda x: [np.linalg.eigvalsh(x)], a)


def _svd_numpy(a: Any, *, vectors: str, ties: str) -> list[Any]:
    def factorise(x: Any) -> list[Any]:
        if vectors == "none":
            return [np.linalg.svd(x, compute_uv=False)]
        u, s, vh = np.linalg.svd(x, full_matrices=vectors == "full")
        return [s, u, vh.conj().mT]

    return _where_finite(factorise, a)


def _eig_numpy(a: Any, *, vectors: bool) -> list[Any]:
    def factorise(x: Any) -> list[Any]:
        results = np.linalg.eig(x) if vectors else [np.linalg.eigvals(x)]
        return [r.astype(ew.complex_dtype(x.dtype)) for r in results]

    return _where_finite(factorise, a)


def _schur_numpy(a: Any) -> list[Any]:
    import scipy.linalg

    def factorise(x: Any) -> list[Any]:
        t, z = np.empty_like(x), np.empty_like(x)
        for index in np.ndindex(x.shape[:-2]) if x.size else ():
            t[index], z[index] = scipy.linalg.schur(x[index])
        return [t, z]

    return _where_finite(factorise, a)


def _eigh_jvp(
    primals: Results, tangents: Results, *, vectors: bool, ties: str
) -> tuple[Results, Results]:
    results = eigh(primals[0], True, ties)
    changes = eigh_tangents(tangents[0], primals[0], results, ties)
    return results[: 1 + vectors], changes[: 1 + vectors]


def _svd_jvp(
    primals: Results, tangents: Results, *, vectors: str, ties: str
) -> tuple[Results, Results]:
    results = svd(primals[0], "full" if vectors == "full" else "thin", ties)
    changes = svd_tangents(tangents[0], primals[0], results, ties)
    return (results[:1], changes[:1]) if vectors == "none" else (results, changes)


def _eig_jvp(primals: Results, tangents: Results, *, vectors: bool) -> tuple[Results, Results]:
    results = eig(primals[0], True)
    return results[: 1 + vectors], eig_tangents(tangents[0], *results)[: 1 + vectors]


def _schur_jvp(primals: Results, tangents: Results) -> tuple[Results, Results]:
    t, z = schur(primals[0])
    return [t, z], schur_tangents(tangents[0], t, z, *eig(t, True))


def _primitive(name: str, *rules: Callable[..., Any], no_vectors: bool | str) -> Primitive:
    def batch(operands: Results, batched: Sequence[bool], **params: Any) -> Results:
        return primitive.apply(operands, params)

    def narrow(used: list[bool], **_: Any) -> tuple[list[int], dict[str, Any]] | None:
        return None if any(used[1:]) else ([0], {"vectors": no_vectors})

    type_rule, numpy_rule, jvp = rules
    primitive = Primitive(
        name, type_rule, numpy_rule, jvp, batch=batch, multiple=True, narrow=narrow
    )
    return primitive


eigh_p = _primitive("eigh", _eigh_type, _eigh_numpy, _eigh_jvp, no_vectors=False)
svd_p = _primitive("svd", _svd_type, _svd_numpy, _svd_jvp, no_vectors="none")
eig_p = _primitive("eig", _eig_type, _eig_numpy, _eig_jvp, no_vectors=False)
schur_p = Primitive(
    "schur",
    _schur_type,
    _schur_numpy,
    _schur_jvp,
    batch=lambda operands, batched: schur(*operands),
    multiple=True,
)


def eigh(a: Value, vectors: bool, ties: str = "nan") -> Results:
    """Return `[w]` or `[w, v]` with `a @ v == v * w` and `w` ascending, for Hermitian `a`."""
    return eigh_p.apply([a], {"vectors": vectors, "ties": ties})


def svd(a: Value, vectors: str, ties: str = "nan") -> Results:
    """Return `[s]` or `[s, u, v]` with `a == (u * s) @ v^H` and `s` descending.

    `vectors` is "none", "thin" or "full".
    """
    return svd_p.apply([a], {"vectors": vectors, "ties": ties})


def eig(a: Value, vectors: bool) -> Results:
    """Return `[w]` or `[w, v]`, complex, with `a @ v == v * w` and `w` in any order."""
    return eig_p.apply([a], {"vectors": vectors})


def schur(a: Value) -> Results:
    """Return `[t, z]` with `a == z @ t @ z^H`. A real `t` has 2x2 blocks with equal diagonals."""
    return schur_p.apply([a], {})
