"""The names that `tensmith.linalg` offers."""

from tensmith.frontend.library.linalg.determinant import det, slogdet
from tensmith.frontend.library.linalg.exponential import expm
from tensmith.frontend.library.linalg.norms import matrix_norm, norm, vector_norm
from tensmith.frontend.library.linalg.parts import cross, diagonal, outer, trace
from tensmith.frontend.library.linalg.solves import (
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
from tensmith.frontend.library.linalg.spectral import (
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
from tensmith.frontend.ops.manipulation import matrix_transpose
from tensmith.frontend.ops.products import matmul, tensordot, vecdot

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
