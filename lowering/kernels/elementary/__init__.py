"""The real elementary and special functions, as vector arithmetic that needs no C library.

Each takes and gives float32 or float64 values of any number of lanes. docs/accuracy.md has their
measured errors.
"""

import importlib
import pkgutil

from tensmith.lowering.codegen.rules import ELEMENTARY_RULES as FUNCTIONS

__all__ = ["FUNCTIONS"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
