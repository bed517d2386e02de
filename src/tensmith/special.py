"""Special functions, as in `scipy.special`."""

from tensmith.frontend.library.special import *  # noqa: F403
from tensmith.frontend.library.special import __all__ as __all__
