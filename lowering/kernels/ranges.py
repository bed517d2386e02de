"""Covering a range of indices: with vectors, or with tasks for the threads.

The body of a Python `for` over one of these is written into the loop, or the task, that it opens.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.lowering.codegen.builder import Builder, Index, Value

# A task is at least this many cycles, which pays for starting it on another core.
GRAIN = 8_000
MOST_TASKS = 128


def in_vectors(k: Builder, start: Index, stop: Index, lanes: int) -> Iterator[tuple[Value, int]]:
    """Cover a range with `(position, lanes)` in one loop, and what is left with one lane."""
    middle = stop - ((stop - start) & (lanes - 1))
    with k.loop(start, middle, lanes) as position:
        yield position, lanes
    with k.loop(middle, stop) as position:
        yield position, 1


def in_tasks(k: Builder, size: Index, most: Index) -> Iterator[slice]:
    """Cut a range into slices of at most `most`, and share them among the threads."""
    with k.parallel((size + (most - 1)) // most) as task:
        yield slice(task * most, k.minimum(task * most + most, size))


def task_count(k: Builder, cycles: Index) -> Index:
    """Return how many tasks so much work is worth."""
    if not k.threaded:
        return 1
    wanted: Index = k.minimum(cycles // GRAIN, MOST_TASKS)
    return 1 << max(wanted, 1).bit_length() - 1 if isinstance(wanted, int) else k.maximum(wanted, 1)
