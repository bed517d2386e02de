"""`a * b + c` with one rounding, also on a CPU that has no instruction for it."""

from __future__ import annotations

import math

from tensmith.lowering.codegen.builder import Builder, Number
from tensmith.lowering.codegen.rules import elementary_rule
from tensmith.lowering.kernels.elementary.floats import exact_product


@elementary_rule("multiply_add")
def multiply_add(k: Builder, a: Number, b: Number, c: Number) -> Number:
    if k.target.fma:
        return k.fma(a, b, c)
    product, error = exact_product(a, b)
    total = product + c
    added = total - product
    error = error + ((product - (total - added)) + (c - added))
    return k.select((abs(error) > 0) & (abs(error) < math.inf), total + error, total)
