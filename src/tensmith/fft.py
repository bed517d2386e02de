"""Discrete Fourier transforms, in n log n time at any length."""

from tensmith.frontend.library.fourier import *  # noqa: F403
from tensmith.frontend.library.fourier import __all__ as __all__
