"""Special functions, as in `scipy.special`."""

from tensmith.frontend.ops.special import *  # noqa: F403
from tensmith.frontend.ops.special import __all__ as __all__
