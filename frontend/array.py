"""`Array`, the symbolic value that a traced function sees."""

from tensmith.frontend.tracing import Tracer


class Array(Tracer):
    """A traced array."""
