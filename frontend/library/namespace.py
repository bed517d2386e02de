"""The array functions, dtypes and constants that `tensmith` offers at its top level."""

# ruff: noqa: F403
import sys as _sys
from typing import TYPE_CHECKING

from tensmith.frontend.library.divisors import *
from tensmith.frontend.library.flattening import *
from tensmith.frontend.library.mapping import *
from tensmith.frontend.library.polynomials import *
from tensmith.frontend.ops.calculus import *
from tensmith.frontend.ops.creation import *
from tensmith.frontend.ops.dtypes import *
from tensmith.frontend.ops.einsum import *
from tensmith.frontend.ops.elementary import *
from tensmith.frontend.ops.elementwise import *
from tensmith.frontend.ops.float_parts import *
from tensmith.frontend.ops.histograms import *
from tensmith.frontend.ops.indexing import *
from tensmith.frontend.ops.joining import *
from tensmith.frontend.ops.manipulation import *
from tensmith.frontend.ops.padding import *
from tensmith.frontend.ops.predicates import *
from tensmith.frontend.ops.products import *
from tensmith.frontend.ops.progressions import *
from tensmith.frontend.ops.reductions import *
from tensmith.frontend.ops.searching import *
from tensmith.frontend.ops.statistics import *

_MODULES = {
    "ops": (
        "calculus creation dtypes einsum elementary elementwise float_parts histograms indexing "
        "joining manipulation padding predicates products progressions reductions searching "
        "statistics"
    ),
    "library": "divisors flattening mapping polynomials",
}

# A type checker would take a computed list for an empty one. Without it, it follows the stars.
if not TYPE_CHECKING:
    __all__ = [
        name
        for folder, modules in _MODULES.items()
        for module in modules.split()
        for name in _sys.modules[f"tensmith.frontend.{folder}.{module}"].__all__
    ]
