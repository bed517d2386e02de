"""Looking inside a compiled function as it runs."""

from tensmith.frontend.api.effects import print

__all__ = ["print"]
