"""The names that `tensmith.linalg` offers."""

from tensmith.frontend.library.linalg.determinant import det, slogdet
from tensmith.frontend.library.linalg.exponential import expm
from tensmith.frontend.library.linalg.iterative import cg, gmres
from tensmith.frontend.library.linalg.norms import matrix_norm, norm, vector_norm
from tensmith.frontend.library.linalg.parts import cross, diagonal, outer, trace
from tensmith.frontend.library.linalg.pivoting import lu_complete, qr, qr_append
from tensmith.frontend.library.linalg.schur import schur, solve_sylvester, sqrtm
from tensmith.frontend.library.linalg.solves import (
    cho_factor,
    cho_solve,
    cholesky,
    inv,
    lu,
    lu_factor,
    lu_solve,
    matrix_power,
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
from tensmith.frontend.library.linalg.structured import block_diag, solve_banded, toeplitz
from tensmith.frontend.ops.manipulation import matrix_transpose
from tensmith.frontend.ops.products import matmul, tensordot, vecdot

__all__ = [
    "block_diag",
    "cg",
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
    "gmres",
    "inv",
    "lstsq",
    "lu",
    "lu_complete",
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
    "qr_append",
    "schur",
    "slogdet",
    "solve",
    "solve_banded",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svd_truncated",
    "svdvals",
    "tensordot",
    "toeplitz",
    "trace",
    "vecdot",
    "vector_norm",
]
