"""Direct factorisations and solves: Cholesky, LU, QR and triangular systems.

Each has two forms: `stacks` runs small matrices side by side in SIMD lanes, and `blocks` has the
workspace and the products for one large matrix.
"""
