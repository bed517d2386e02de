"""Linear algebra: the Array API standard's `linalg`, and some of NumPy's and SciPy's."""

from typing import TYPE_CHECKING

from tensmith.frontend.library.linalg.namespace import *  # noqa: F403

if not TYPE_CHECKING:
    from tensmith.frontend.library.linalg.namespace import __all__ as __all__
