"""What the writer and the reader agree on: the names of types and of operations.

A primitive in `SAME` and its operation mean the same, for the dtypes that the entry lists.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from tensmith.frontend.graph import DTYPE_NAMES

_UNSAFE = re.compile(rb'[^ -~]|["\\]')
_IRREGULAR = {"bool": "i1", "c64": "complex<f32>", "c128": "complex<f64>"}
ELEMENT_NAMES: dict[np.dtype[Any], str] = {
    dtype: _IRREGULAR.get(name, name.replace("u", "ui")) for dtype, name in DTYPE_NAMES.items()
}

# Our composites, custom calls and attributes have names that start with this.
PREFIX = "tensmith."
# On an argument: its shape, with a polynomial for each `?`.
SHAPE = "tensmith.shape"
# On an argument, as in JAX's exports: it is no input, but the value of the size that this names.
SIZE_NAME = "jax.global_constant"
# On an argument, as XLA has it: the number of the result that takes its memory.
ALIAS = "tf.aliasing_output"
# Beside that: the caller's array is to be written. Alone, it only says that the array may be.
WRITTEN = "tensmith.written"
# On a `while` or a custom call: the primitive's parameters that nothing else in the text holds.
PARAMETERS = "tensmith.parameters"
# On a `convert` from floats to integers: a value out of range may give anything.
UNCHECKED = "tensmith.unchecked"


class Same(NamedTuple):
    """An elementwise operation, and the kinds of dtype on which it is a certain primitive."""

    operation: str
    kinds: str = "biufc"


SAME: dict[str, Same] = {
    **{
        name: Same(name)
        for name in "and or xor not floor ceil sqrt log tan tanh real imag complex".split()
    },
    "add": Same("add", "iufc"),
    "sub": Same("subtract"),
    "mul": Same("multiply", "iufc"),
    "div": Same("divide", "fc"),
    "neg": Same("negate"),
    "max": Same("maximum", "biuf"),
    "min": Same("minimum", "biuf"),
    "abs": Same("abs", "ifc"),
    "sign": Same("sign", "i"),
    "pow": Same("power", "fc"),
    "round": Same("round_nearest_even"),
    "cbrt": Same("cbrt", "f"),
    "exp": Same("exponential"),
    "expm1": Same("exponential_minus_one"),
    "log1p": Same("log_plus_one"),
    "sin": Same("sine"),
    "cos": Same("cosine"),
    "atan2": Same("atan2", "f"),
    "shift_left": Same("shift_left"),
}
# The comparisons, by their direction.
COMPARISONS = {"eq": "EQ", "ne": "NE", "lt": "LT", "le": "LE"}
# The operation by which each reduction combines two elements.
COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def quoted(text: str) -> str:
    """Return a string literal. Any byte that could mean something to MLIR is escaped."""
    data = text.encode(errors="surrogatepass")
    escaped = _UNSAFE.sub(lambda byte: b"\\%02X" % byte[0][0], data)
    return f'"{escaped.decode()}"'
