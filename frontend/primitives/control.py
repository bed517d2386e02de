"""The control-flow primitives that reach code generation. Each body is a closed graph."""

from tensmith.frontend.primitives.branch import cond, cond_p
from tensmith.frontend.primitives.calls import barrier, barrier_p
from tensmith.frontend.primitives.scan import scan, scan_p
from tensmith.frontend.primitives.while_loop import while_, while_p

__all__ = ["barrier", "barrier_p", "cond", "cond_p", "scan", "scan_p", "while_", "while_p"]
