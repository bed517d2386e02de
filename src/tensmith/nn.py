"""Activations and normalisations for neural networks."""

from typing import TYPE_CHECKING

from tensmith.frontend.library.nn import *  # noqa: F403

if not TYPE_CHECKING:
    from tensmith.frontend.library.nn import __all__ as __all__
