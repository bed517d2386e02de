"""Counter-based random numbers. A key decides every bit, compiled or not."""

from tensmith.frontend.library.random import *  # noqa: F403
from tensmith.frontend.library.random import __all__ as __all__
