"""`profile`: run a program that has timers around its steps, and report by the user's lines."""

from __future__ import annotations

import collections
import html
import linecache
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.backends import lower_with_timers
from tensmith.errors import ArgumentError
from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.graph import Graph, Source
from tensmith.frontend.transforms.large_constants import hoist_constants
from tensmith.lowering.emit.timers import RUNS, TICKS
from tensmith.lowering.iree.compiler import compile_module
from tensmith.lowering.schedule.timing import Timer
from tensmith.lowering.stablehlo.write.module import write_module
from tensmith.lowering.target import resolve_target
from tensmith.runtime.module import Module
from tensmith.runtime.signature import Array

# A function is called until this much time has passed, and at least twice.
SECONDS = 0.2
_HEADINGS = "time", "share", "bytes", "pass", "line", "code"
_OWN_WORK = "the call itself, and copies of its results"


class Line(NamedTuple):
    """What one call spends on one of the user's lines, in the forward or the `backward` pass.

    `bytes` counts the stored arrays that are read and written. `location` is empty for the time
    that belongs to no line.
    """

    location: str
    backward: bool
    seconds: float
    bytes: int
    code: str


class Profile:
    """The `lines` of a function, slowest first, and the `seconds` that they add up to."""

    def __init__(self, name: str, lines: Iterable[Line], calls: int) -> None:
        self.name, self.calls = name, calls
        self.lines = sorted(lines, key=lambda line: -line.seconds)
        self.seconds = sum(line.seconds for line in self.lines)

    def _title(self) -> str:
        return f"{self.name}: {_duration(self.seconds)} a call (the median of {self.calls})"

    def _cells(self, line: Line) -> tuple[str, ...]:
        return (
            _duration(line.seconds),
            f"{line.seconds / self.seconds:.1%}",
            _amount(line.bytes),
            "backward" if line.backward else "forward" if line.location else "",
            os.path.basename(line.location),
            line.code,
        )

    def __repr__(self) -> str:
        rows = [_HEADINGS, *map(self._cells, self.lines)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = "  ".join(f"{{:{side}{n}}}" for side, n in zip(">>><<<", widths, strict=True))
        return "\n".join([self._title(), *(layout.format(*row).rstrip() for row in rows)])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            *others, code = map(html.escape, cells)
            spelled = "".join(f"<{tag}>{cell}</{tag}>" for cell in others)
            return f'<tr>{spelled}<{tag} style="text-align: left"><code>{code}</code></{tag}></tr>'

        body = "".join(row("td", self._cells(line)) for line in self.lines)
        caption = f"<caption>{html.escape(self._title())}</caption>"
        return f"<table>{caption}<thead>{row('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>"


def _in_units(value: float, units: Sequence[str]) -> str:
    """Show three digits, in the first of `units` that needs no more. Each is 1000 of the last."""
    *smaller, largest = units
    for unit in smaller:
        if value < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} {largest}"


def _duration(seconds: float) -> str:
    return _in_units(round(seconds * 1e9), ["ns", "us", "ms", "s"])


def _amount(count: int) -> str:
    return _in_units(count, ["B", "kB", "MB", "GB", "TB"])


class _Run(NamedTuple):
    """One call: when it started and how long it took, in seconds, and what its timers hold."""

    start: float
    seconds: float
    first_tick: int
    ticks: Array
    counts: Array


def _measure(
    call: Callable[[Sequence[Array]], list[Array]], arrays: Callable[[], Any]
) -> list[_Run]:
    runs: list[_Run] = []
    while len(runs) < 2 or runs[-1].start - runs[0].start < SECONDS:
        given = arrays()
        start = time.perf_counter()
        table = call(given)[-1]
        seconds = time.perf_counter() - start
        runs.append(_Run(start, seconds, int(table[0, TICKS]), table[1:, TICKS], table[1:, RUNS]))
    return runs


def _own_seconds(timers: Sequence[Timer], seconds: Array) -> Array:
    """Take from each timer's seconds those of the timers inside it.

    Threads may spend more in a loop's steps than the loop lasts. Those then count in proportion.
    """
    inside = np.zeros(len(timers))
    for timer, spent in zip(timers, seconds, strict=True):
        if timer.parent is not None:
            inside[timer.parent] += spent
    overlap = np.maximum(inside / np.maximum(seconds, 1e-300), 1)
    weights = np.ones(len(timers))
    for number, timer in enumerate(timers):
        if timer.parent is not None:
            weights[number] = weights[timer.parent] / overlap[timer.parent]
    own: Array = weights * np.maximum(seconds - inside, 0)
    return own


def _lines(timers: Sequence[Timer], run: _Run, ticks_per_second: float) -> list[Line]:
    own = _own_seconds(timers, run.ticks / ticks_per_second)
    totals: dict[tuple[str, int, bool], Array] = collections.defaultdict(lambda: np.zeros(2))
    nowhere = "", 0, False
    totals[nowhere][0] = max(run.seconds - own.sum(), 0)
    for timer, seconds, count in zip(timers, own, run.counts, strict=True):
        whole = np.array([seconds, float(count) * timer.bytes]) / sum(timer.shares.values())
        for source, share in timer.shares.items():
            place = (source.file, source.line, source.is_backward) if source.file else nowhere
            totals[place] += share * whole
    return [
        Line(
            Source("", file, line).location,
            backward,
            float(seconds),
            round(moved),
            linecache.getline(file, line).strip() if file else _OWN_WORK,
        )
        for (file, line, backward), (seconds, moved) in totals.items()
    ]


def profile(graph: Graph, name: str, arrays: Sequence[Array], backend: str) -> Profile:
    """Compile a graph of known sizes with timers, and run it. The `arrays` are never changed."""
    if backend != "tuned":
        raise ArgumentError(f"only backend='tuned' can be profiled, and {name} has {backend!r}")
    graph, hidden = hoist_constants(drop_rules(graph.pruned()))
    lowered = lower_with_timers(write_module(graph), resolve_target("host"))
    entry = lowered.entries["main"]
    call = Module(compile_module(lowered.source)).function(entry)
    written = {input for input, _ in entry.overwritten}
    inputs = [*hidden, *arrays]
    runs = _measure(call, lambda: [x.copy() if i in written else x for i, x in enumerate(inputs)])
    # The first call loads code and touches memory before its first tick, so it sets no rate.
    later = runs[1:]
    runs = later if len(later) > 1 else runs
    ticks_per_second = (runs[-1].first_tick - runs[0].first_tick) / (runs[-1].start - runs[0].start)
    median = sorted(later, key=lambda run: run.seconds)[len(later) // 2]
    timers = lowered.accounts["main"].timers
    return Profile(name, _lines(timers, median, ticks_per_second), len(later))
