"""Running the compiler, with a line in the log and, for a long compile, progress on a terminal."""

from __future__ import annotations

import contextlib
import gc
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tensmith.backends import lower
from tensmith.errors import ArgumentError
from tensmith.frontend.graph import Graph
from tensmith.lowering.iree.compiler import compile_module
from tensmith.lowering.stablehlo.write.module import write_module
from tensmith.lowering.target import Target, resolve_target
from tensmith.runtime.module import Entry
from tensmith.runtime.process import process

T = TypeVar("T")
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


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause Python's cycle collector, which would search the growing graphs again and again."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def write_modules(graphs: Mapping[str, Graph]) -> dict[str, str]:
    """Return each graph as StableHLO, which is all that a back end is given."""
    return {name: write_module(graph) for name, graph in graphs.items()}


def compile_for_host(
    graph: Graph, input_names: Sequence[str], backend: str, name: str, reason: str
) -> tuple[bytes, Entry]:
    """Return a module that only our runtime can call, and how to call it."""
    with reported(name, "host", reason):
        with _collector_paused():
            stablehlo = {"main": write_module(graph, input_names)}
            lowered = lower(stablehlo, resolve_target("host"), public=False, backend=backend)
        return compile_module(lowered.source), lowered.entries["main"]


def targets_for(name: str) -> list[Target]:
    """Return the CPUs that `name` stands for. The one that needs least comes first."""
    if not isinstance(name, str):
        raise ArgumentError(f"target must be a name, such as 'portable' or 'host'; got {name!r}")
    if name != "portable":
        return [resolve_target(name)]
    return [resolve_target(level) for level in resolve_target("host").isa.portable]


def for_each_target(
    graphs: Mapping[str, Graph], targets: Sequence[Target], build: Callable[[Target], T]
) -> list[T]:
    """Call `build` for each target. Each has a thread, since most of the time is the compiler's."""
    with reported(", ".join(graphs), ", ".join(t.name for t in targets), "it is being exported"):
        if len(targets) == 1:
            return [build(targets[0])]
        pool = ThreadPoolExecutor(min(len(targets), process.thread_count()))
        try:
            return list(pool.map(build, targets))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def compile_variants(
    first: Mapping[str, Graph],
    further: Mapping[str, Graph],
    targets: Sequence[Target],
    backend: str = "tuned",
) -> list[tuple[bytes, dict[str, Entry]]]:
    """Compile `first`, with public functions, for the first target, and `further` for the rest."""
    texts = write_modules(first), write_modules(further)

    def build(target: Target) -> tuple[bytes, dict[str, Entry]]:
        public = target is targets[0]
        with _collector_paused():
            lowered = lower(texts[0 if public else 1], target, public=public, backend=backend)
        return compile_module(lowered.source), lowered.entries

    return for_each_target(first, targets, build)
