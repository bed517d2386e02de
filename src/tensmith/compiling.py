"""Running the compiler, with a line in the log and, for a long compile, progress on a terminal."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator, Mapping

from tensmith.frontend.graph import Graph
from tensmith.lowering.compiler import compile_module
from tensmith.lowering.pipeline import lower
from tensmith.lowering.target import resolve_target
from tensmith.runtime.module import Entry

QUIET_SECONDS = 2.0
logger = logging.getLogger("tensmith")


def _on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False


@contextlib.contextmanager
def reported(name: str, target: str, reason: str) -> Iterator[None]:
    """Log a compile. On a terminal, count its seconds on one line, which is then erased."""
    start = time.perf_counter()
    done = threading.Event()

    def show() -> None:
        if done.wait(QUIET_SECONDS):
            return
        with contextlib.suppress(OSError, ValueError):
            while not done.is_set():
                line = f"tensmith: compiling {name[:40]} ({time.perf_counter() - start:.0f} s)"
                print(f"\r{line}", end="", file=sys.stderr, flush=True)
                done.wait(1.0)
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    logger.info("compiling %s for %s: %s", name, target, reason)
    progress = threading.Thread(target=show, name="tensmith progress", daemon=True)
    if _on_terminal():
        progress.start()
    try:
        yield
    finally:
        done.set()
        if progress.is_alive():
            progress.join()
    logger.debug("compiled %s in %.2f s", name, time.perf_counter() - start)


def compile_graphs(
    graphs: Mapping[str, Graph], target: str, name: str, reason: str
) -> tuple[bytes, dict[str, Entry]]:
    """Return one module with a function for each graph, and how to call each."""
    with reported(name, target, reason):
        machine = resolve_target(target)
        lowered = lower(graphs, machine)
        return compile_module(lowered.text, machine), lowered.entries
