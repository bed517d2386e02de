"""Linear algebra: the Array API standard's `linalg`, and some of NumPy's and SciPy's."""

from tensmith.frontend.ops.linalg import (
    cho_factor,
    cho_solve,
    cholesky,
    inv,
    lu,
    lu_factor,
    lu_solve,
    matrix_power,
    qr,
    solve,
    solve_triangular,
)
from tensmith.frontend.ops.linalg_determinant import det, slogdet
from tensmith.frontend.ops.linalg_exponential import expm
from tensmith.frontend.ops.linalg_norms import matrix_norm, norm, vector_norm
from tensmith.frontend.ops.linalg_parts import cross, diagonal, outer, trace
from tensmith.frontend.ops.manipulation import matrix_transpose
from tensmith.frontend.ops.products import matmul, tensordot, vecdot
from tensmith.frontend.ops.spectral import (
    eig,
    eigh,
    eigh_apply,
    eigvals,
    eigvalsh,
    lstsq,
    matrix_rank,
    pinv,
    svd,
    svd_truncated,
    svdvals,
)

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigh_apply",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svd_truncated",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
