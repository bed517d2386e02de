"""Rules for what other producers of StableHLO write, and our own writer does not.

Importing this package registers them. A rule first looks for a structure that one of our
primitives computes, and otherwise spells the specification's meaning out with several.
"""

# The rules for what we write ourselves come first in the tables.
from tensmith.lowering.stablehlo.read import module  # noqa: F401
from tensmith.lowering.stablehlo.read.foreign import (  # noqa: F401
    batch_norm,
    chlo,
    convolution,
    elementwise,
    fourier,
    indexing,
    lapack,
    loops,
    plumbing,
    polymorphism,
    random_bits,
    reductions,
    sorting,
    windows,
)
