"""The running state of a reduction, lane by lane.

A long float sum is kept in two levels: short runs are added plainly, and the runs' sums with their
rounding errors carried along. The error then does not grow with the length.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.lowering.codegen.builder import Builder, Number, Value
from tensmith.lowering.codegen.values import BOOL, INDEX

# So many terms are added plainly, as a rule, before their sum joins the compensated one.
RUN = 16


def extreme(k: Builder, a: Value, b: Value, *, largest: bool) -> Number:
    """Return the maximum or the minimum, which is NaN if either is."""
    if a.dtype == BOOL:
        return a | b if largest else a & b
    plain = k.maximum(a, b) if largest else k.minimum(a, b)
    return k.select(a != a, a, plain) if a.dtype.kind == "f" else plain


def multiply(a: Value, b: Value) -> Number:
    """Return a product that is never fused with a sum: only an "fma" does that.

    An expression that is computed in two places then has the same bits in both, which
    `x == max(x)` relies on.
    """
    return (a * b).rounded() if a.dtype.kind == "f" else a * b


def combiner(k: Builder, op: str) -> Callable[[Value, Value], Number]:
    """Return how a reduction or a scatter combines two values."""
    if op in ("max", "min"):
        return functools.partial(extreme, k, largest=op == "max")
    return multiply if op in ("prod", "mul") else operator.add


def identity(op: str, dtype: np.dtype[Any]) -> Any:
    """Return the value that leaves a reduction unchanged."""
    if not op.endswith(("max", "min")):
        return int(op == "prod")
    seeks_least = op.endswith("min")
    if dtype == BOOL:
        return seeks_least
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if seeks_least else np.iinfo(dtype).min
    return np.inf if seeks_least else -np.inf


class Accumulator:
    """Reduces vectors of up to `lanes`. With `folds`, the lanes are reduced at the end too."""

    def __init__(
        self, k: Builder, op: str, dtype: np.dtype[Any], lanes: int, *, folds: bool, long: bool
    ) -> None:
        # Across a loop's iterations LLVM keeps any other number of lanes as scalars.
        self.wanted, lanes = lanes, 1 << (lanes - 1).bit_length()
        self.k, self.op, self.lanes, self.folds = k, op, lanes, folds
        self.start = k.constant(identity(op, dtype), dtype)
        self.best = k.variable(self.start, lanes=lanes)
        self.place = k.variable(0, INDEX, lanes) if op.startswith("arg") else None
        width = k.target.lanes(dtype)
        self.width = width if folds and lanes % width == 0 else lanes
        compensated = long and op in ("sum", "dot") and dtype.kind == "f"
        # The sum of the runs so far, and its rounding error.
        self.runs = [k.variable(0, dtype, self.width) for _ in range(2)] if compensated else []

    def _widen(self, value: Value, present: int, mask: Value | None, filler: Value) -> Value:
        """Put `filler` in the lanes that are masked out, and in those past the `present` ones."""
        value = value.splat(present)
        if mask is not None:
            value = self.k.select(mask, value, filler)
        if present == self.lanes:
            return value
        return value.shuffle([min(i, present) for i in range(self.lanes)], filler.splat(present))

    def _wins(self, value: Value, best: Value) -> Number:
        """As in NumPy, the first NaN wins, and the first of equal values."""
        low, high = (best, value) if self.op == "argmax" else (value, best)
        return (low < high) | (value != value) & (best == best)

    def add(self, values: Sequence[Value], present: int, mask: Value | None) -> None:
        """Take `present` lanes of: a value; two factors, for "dot"; or a value and its place.

        A `mask` leaves some of them out.
        """
        k = self.k
        value, *other = (
            self._widen(v, present, mask, k.constant(0, v.dtype) if i else self.start)
            for i, v in enumerate(values)
        )
        if self.place is not None:
            wins = self._wins(value, self.best.value)
            self.best.value = k.select(wins, value, self.best.value)
            self.place.value = k.select(wins, other[0], self.place.value)
        elif other:
            self.best.value = k.fma(value, other[0], self.best.value)
        else:
            self.best.value = combiner(k, self.op)(self.best.value, value)

    def end_run(self) -> None:
        """Move the plain sum into the compensated one."""
        if not self.runs:
            return
        (total, error), run = self.runs, self.best.value
        parts = [run.shuffle(range(i, i + self.width)) for i in range(0, self.lanes, self.width)]
        while len(parts) > 1:
            parts = [*parts[2:], parts[0] + parts[1]]
        old = total.value
        new = total.value = old + parts[0]
        # Knuth's two-sum gives the error of that addition exactly.
        taken = new - old
        error.value += (old - (new - taken)) + (parts[0] - taken)
        self.best.value = self.start

    def result(self) -> Number:
        k = self.k
        if self.place is not None:
            best, place = self.best.value, self.place.value
            if not self.folds:
                return place.shuffle(range(self.wanted))
            # Of the lanes that hold the best value, take the least place.
            top = best.fold(combiner(k, self.op.removeprefix("arg")))
            return k.select((best == top) | (best != best), place, 1 << 62).fold(k.minimum)
        self.end_run()
        value = self.best.value
        if self.runs:
            total, error = (variable.value for variable in self.runs)
            value = k.select(abs(total) < np.inf, total + error, total)
        return value.fold(combiner(k, self.op)) if self.folds else value.shuffle(range(self.wanted))
