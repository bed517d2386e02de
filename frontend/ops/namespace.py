"""The array functions, dtypes and constants that `tensmith` offers at its top level."""

# ruff: noqa: F403
import sys as _sys

from tensmith.frontend.ops.creation import *
from tensmith.frontend.ops.dtypes import *
from tensmith.frontend.ops.einsum import *
from tensmith.frontend.ops.elementary import *
from tensmith.frontend.ops.elementwise import *
from tensmith.frontend.ops.indexing import *
from tensmith.frontend.ops.manipulation import *
from tensmith.frontend.ops.products import *
from tensmith.frontend.ops.reductions import *

_MODULES = "creation dtypes einsum elementary elementwise indexing manipulation products reductions"

__all__ = [
    name
    for module in _MODULES.split()
    for name in _sys.modules[f"tensmith.frontend.ops.{module}"].__all__
]
