"""Log densities, as in `scipy.stats`."""

from typing import TYPE_CHECKING

from tensmith.frontend.library.stats import *  # noqa: F403

if not TYPE_CHECKING:
    from tensmith.frontend.library.stats import __all__ as __all__
