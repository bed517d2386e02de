"""Covering a range of indices: with vectors, or with tasks for the threads.

The body of a Python `for` over one of these is written into the loop, or the task, that it opens.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeVar

from tensmith.lowering.codegen.builder import Builder, Index, Value

Count = TypeVar("Count", int, Index)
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
    if isinstance(cycles, int):
        return known_task_count(cycles)
    count: Index = k.maximum(k.minimum(cycles // GRAIN, MOST_TASKS), 1)
    return count


def known_task_count(cycles: int) -> int:
    """Return a power of two, which most numbers of threads share evenly."""
    wanted = max(min(cycles // GRAIN, MOST_TASKS), 1)
    return 1 << wanted.bit_length() - 1


def total_cycles(elements: Count, each: float) -> Count:
    """Multiply a count, which may be known only at run time, by a price in sixteenths."""
    total: Count = elements * math.ceil(16 * each) // 16
    return total
