"""Special functions, as in `scipy.special`."""

from typing import TYPE_CHECKING

from tensmith.frontend.library.special import *  # noqa: F403

if not TYPE_CHECKING:
    from tensmith.frontend.library.special import __all__ as __all__
