"""Activations and normalisations for neural networks."""

from tensmith.frontend.library.nn import *  # noqa: F403
from tensmith.frontend.library.nn import __all__ as __all__
