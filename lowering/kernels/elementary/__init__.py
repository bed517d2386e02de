"""The real elementary and special functions, as vector arithmetic that needs no C library.

Each takes and gives float32 or float64 values of any number of lanes. docs/accuracy.md has their
measured errors.
"""

from __future__ import annotations

from collections.abc import Callable

from tensmith.lowering.codegen.builder import Value
from tensmith.lowering.kernels.elementary import (
    exponential,
    logarithm,
    rounding,
    special,
    trigonometric,
)

_NAMES = {
    exponential: "exp exp2 expm1 sinh cosh tanh",
    logarithm: "log log2 log10 log1p asinh acosh atanh",
    rounding: "floor ceil trunc nextafter remainder floor_divide hypot cbrt",
    special: "erf erfc erfinv log_ndtr gammaln digamma polygamma",
    trigonometric: "sin cos tan asin acos atan atan2",
}

# `f(k, *operands, **params)`, by the primitive's name.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(module, name) for module, names in _NAMES.items() for name in names.split()},
    "pow": logarithm.power,
    "round": rounding.rint,
}
