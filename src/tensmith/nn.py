"""Activations and normalisations for neural networks."""

from tensmith.frontend.ops.nn import *  # noqa: F403
from tensmith.frontend.ops.nn import __all__ as __all__
