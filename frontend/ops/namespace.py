"""The array functions, dtypes and constants that `tensmith` offers at its top level."""

# ruff: noqa: F403
import sys as _sys

from tensmith.frontend.ops.calculus import *
from tensmith.frontend.ops.creation import *
from tensmith.frontend.ops.dtypes import *
from tensmith.frontend.ops.einsum import *
from tensmith.frontend.ops.elementary import *
from tensmith.frontend.ops.elementwise import *
from tensmith.frontend.ops.extras import *
from tensmith.frontend.ops.indexing import *
from tensmith.frontend.ops.joining import *
from tensmith.frontend.ops.manipulation import *
from tensmith.frontend.ops.padding import *
from tensmith.frontend.ops.polynomials import *
from tensmith.frontend.ops.products import *
from tensmith.frontend.ops.reductions import *
from tensmith.frontend.ops.searching import *
from tensmith.frontend.ops.statistics import *

_MODULES = (
    "calculus creation dtypes einsum elementary elementwise extras indexing joining manipulation "
    "padding polynomials products reductions searching statistics"
)

__all__ = [
    name
    for module in _MODULES.split()
    for name in _sys.modules[f"tensmith.frontend.ops.{module}"].__all__
]
