"""Sparse matrices, and Jacobians and Hessians that are sparse."""
