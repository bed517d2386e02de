"""Telling the user which of their Python loops stayed loops, and why the others did not."""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.frontend.graph import Graph
from tensmith.frontend.source import LoopNotes

# A graph of this many operations takes seconds to compile.
_SLOW_NODES = 3000


def describe_loops(notes: LoopNotes) -> Iterator[str]:
    """Yield a line for each loop, in the order of the source."""
    for where, stayed in sorted(notes, key=lambda loop: (loop[0].file, loop[0].line)):
        reason = notes[where, stayed]
        outcome = "stayed a loop" if stayed else f"was unrolled, because it {reason}"
        yield f"the {where.operation} at {where.location} {outcome}"


def log_unrolled_loops(name: str, graph: Graph, notes: LoopNotes) -> None:
    """Name the unrolled loops in the log, if the graph is large enough to be slow to compile."""
    unrolled: LoopNotes = {
        (where, stayed): reason for (where, stayed), reason in notes.items() if not stayed
    }
    if unrolled and (count := sum(1 for _ in graph.walk())) >= _SLOW_NODES:
        import logging

        reasons = "; ".join(describe_loops(unrolled))
        message = "%s has %d operations, and will be slow to compile: %s"
        logging.getLogger("tensmith").warning(message, name, count, reasons)
