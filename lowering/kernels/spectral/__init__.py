"""Eigenvalues and singular values. The rules are in `eigh_svd` and `schur`."""
