"""Tensor contractions. The rule is in `contraction`, and other kernels call `matmul`."""
