"""Counter-based random numbers. A key decides every bit, compiled or not."""

from tensmith.frontend.ops.random import *  # noqa: F403
from tensmith.frontend.ops.random import __all__ as __all__
