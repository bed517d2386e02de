"""Discrete Fourier transforms, in n log n time at any length."""

from typing import TYPE_CHECKING

from tensmith.frontend.library.fourier import *  # noqa: F403

if not TYPE_CHECKING:
    from tensmith.frontend.library.fourier import __all__ as __all__
