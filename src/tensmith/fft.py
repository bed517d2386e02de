"""Discrete Fourier transforms, in n log n time at any length."""

from typing import TYPE_CHECKING

from tensmith.frontend.library.cosine import *  # noqa: F403
from tensmith.frontend.library.fourier import *  # noqa: F403

if not TYPE_CHECKING:
    from tensmith.frontend.library import cosine as _cosine
    from tensmith.frontend.library import fourier as _fourier

    __all__ = [*_cosine.__all__, *_fourier.__all__]
