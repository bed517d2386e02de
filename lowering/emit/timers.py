"""The code that times steps for a profile.

Its table has a row for each timer: the ticks of the CPU's clock that the step took, and how often
it ran. A row before those starts with the clock's reading as the call began.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from tensmith.frontend.graph import Type
from tensmith.lowering.codegen import host
from tensmith.lowering.codegen.builder import Builder, Pointer
from tensmith.lowering.codegen.values import INDEX
from tensmith.lowering.schedule.ir import Step
from tensmith.lowering.schedule.timing import Timer

# The columns of the table, and the length of a row.
TICKS, RUNS = 0, 1
ROW = 2


def table_type(timers: Sequence[Timer]) -> Type:
    return Type((1 + len(timers), ROW), INDEX)


def start_timers(k: Builder, timers: Sequence[Timer], table: Pointer) -> dict[Step, Pointer]:
    """Clear the table, and return the row of each step."""
    with k.loop(k.size(table_type(timers).size)) as word:
        table[word] = 0
    table[TICKS] = host.clock(k)
    return {timer.step: table + ROW * number for number, timer in enumerate(timers, 1)}


@contextlib.contextmanager
def timed(k: Builder, row: Pointer | None) -> Iterator[None]:
    """Time the block, if it has a row. Several threads may run it at once."""
    if row is None:
        yield
        return
    start = host.clock(k)
    yield
    (row + TICKS).atomic_update("add", host.clock(k) - start)
    (row + RUNS).atomic_update("add", 1)
