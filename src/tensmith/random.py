"""Counter-based random numbers. A key decides every bit, compiled or not."""

from typing import TYPE_CHECKING

from tensmith.frontend.library.random import *  # noqa: F403

if not TYPE_CHECKING:
    from tensmith.frontend.library.random import __all__ as __all__
