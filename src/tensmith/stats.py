"""Log densities, as in `scipy.stats`."""

from tensmith.frontend.library.stats import *  # noqa: F403
from tensmith.frontend.library.stats import __all__ as __all__
