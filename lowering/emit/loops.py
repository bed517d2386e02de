"""The loops of a nest on one thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

from tensmith.frontend.graph import Var
from tensmith.lowering.codegen.accumulators import Accumulator
from tensmith.lowering.codegen.builder import Builder, Index, Pointer, Value
from tensmith.lowering.codegen.host import watched_loop
from tensmith.lowering.emit.iteration import Counters, Iteration
from tensmith.lowering.schedule.expressions import Reduce, inputs_of
from tensmith.lowering.schedule.ir import Nest

# Emits the code for these values of the counters, with so many lanes of the vector axis.
Visit: TypeAlias = Callable[[Counters, int], None]
# Emits the code for this value of one counter, and so many places from there.
Inner: TypeAlias = Callable[[Index, int], None]


class Loops:
    """Emits a nest, over `bounds` on the axes that have them."""

    def __init__(
        self,
        k: Builder,
        nest: Nest,
        pointers: Mapping[Var, Pointer],
        bounds: Mapping[int, tuple[Index, Index]],
    ) -> None:
        self.k, self.nest, self.pointers, self.bounds = k, nest, pointers, dict(bounds)
        self.tiling, self.body = nest.tiling, nest.tiling.body
        self.reductions = [out for out in self.body.outputs if isinstance(out, Reduce)]
        # In a vector that overlaps the one before, the lanes that a reduction has not had yet.
        self.fresh: Value | None = None

    def emit(self) -> None:
        tiling = self.tiling
        kept = [axis for axis in tiling.order if axis not in self.body.reduced]
        if self.reductions:
            self._nested(kept, {}, 1, self._reduce)
        elif tiling.block and tiling.vector not in self.nest.unrolled:
            self._nested(kept[:-2], {}, 1, self._blocks)
        else:
            self._nested(kept, {}, 1, self._visit)

    def _visit(self, counters: Counters, lanes: int) -> None:
        self._iterate(counters, lanes)

    def _iterate(self, counters: Counters, lanes: int) -> Iteration:
        for number, distance in self.nest.prefetches.items():
            self._prefetch(number, distance, counters)
        iteration = Iteration(self.k, self.nest, self.pointers, counters, lanes)
        iteration.evaluate()
        iteration.write_outputs()
        return iteration

    def _prefetch(self, number: int, distance: int, counters: Counters) -> None:
        axis, out = self.tiling.vector, self.body.outputs[number]
        assert axis is not None
        ahead = self.k.minimum(counters[axis] + distance, self._range(axis, counters)[1] - 1)
        later = Iteration(self.k, self.nest, self.pointers, {**counters, axis: ahead}, 1)
        later.evaluate()
        self.pointers[out.array].prefetch(later.offsets(out.offset))

    def _blocks(self, counters: Counters, lanes: int) -> None:
        """Run the last two axes of a transpose, for one block of the vector axis after another."""
        k, block, axes = self.k, self.tiling.block, self.tiling.order[-2:]
        vector = axes[-1]
        low, high = whole = self._range(vector, counters)
        with k.loop(low, high, block) as start:
            self.bounds[vector] = start, k.minimum(start + block, high)
            self._nested(axes, counters, lanes, self._visit)
        self.bounds[vector] = whole

    def _range(self, axis: int, counters: Counters) -> tuple[Index, Index]:
        extent, chunks = self.k.size(self.body.extents[axis]), self.nest.chunks
        if chunks and axis == chunks.axis:
            start = counters[chunks.counter] * chunks.length
            return start, self.k.minimum(start + chunks.length, extent)
        return self.bounds.get(axis, (0, extent))

    def _nested(self, axes: Sequence[int], counters: Counters, lanes: int, visit: Visit) -> None:
        if not axes:
            return visit(counters, lanes)
        axis, *rest = axes

        def inner(i: Index, width: int) -> None:
            own_lanes = width if axis == self.tiling.vector else lanes
            self._nested(rest, {**counters, axis: i}, own_lanes, visit)

        self._loop(axis, *self._range(axis, counters), inner)

    def _loop(self, axis: int, low: Index, high: Index, inner: Inner) -> None:
        """Cover a range in whole steps, and then what they leave."""
        k, extent, step = self.k, self.body.extents[axis], self.tiling.step(axis)

        def steps(end: Index) -> AbstractContextManager[Value]:
            return watched_loop(k, low, end, self.nest.look_periods.get(axis), step)

        if axis in self.nest.unrolled and isinstance(low, int) and isinstance(high, int):
            for first in range(low, high, step):
                # A vector can be shorter. Several rows overlap those before instead.
                start = first if axis == self.tiling.vector else min(first, high - step)
                inner(start, min(step, high - first))
        elif step == 1 or (isinstance(extent, int) and extent % step == 0):
            with steps(high) as i:
                inner(i, step)
        elif not isinstance(extent, int) and self.nest.tail_lanes:
            end = high - (high - low) % step
            with steps(end) as i:
                inner(i, step)
            self._tail(end, high, inner)
        elif axis not in self.body.reduced and self.body.may_repeat:
            # The last step overlaps the one before, and stores some results again.
            with steps(high) as i:
                inner(k.minimum(i, k.size(extent) - step), step)
        else:
            assert isinstance(extent, int)
            end = extent - extent % step
            with steps(k.minimum(high, end)) as i:
                inner(i, step)
            with k.when(high > end):
                inner(end, extent % step)

    def _tail(self, low: Index, high: Index, inner: Inner) -> None:
        """Run what whole vectors leave of a run-time length, in short ones if it holds any.

        The last of them overlaps the one before: it stores some results again, and a reduction
        takes its `fresh` lanes only. An update, which must not be done twice, ends in scalars.
        """
        k, short = self.k, self.nest.tail_lanes
        if short > 1 and not self.body.may_repeat:
            end = high - (high - low) % short
            with k.loop(low, end, short) as i:
                inner(i, short)
            low = end
        elif short > 1:
            end = k.select(high >= short, high, low)
            with k.loop(low, end, short) as i:
                start = k.minimum(i, high - short)
                if self.tiling.vector in self.body.reduced:
                    self.fresh = k.iota(short) >= i - start
                inner(start, short)
            low, self.fresh = end, None
        with k.loop(low, high) as i:
            inner(i, 1)

    def _reduce(self, counters: Counters, lanes: int) -> None:
        """Run the reduced axes for one place in the results."""
        k, tiling, expressions = self.k, self.tiling, self.body.expressions
        axes = [axis for axis in tiling.order if axis in self.body.reduced]
        folds, run = tiling.vector in axes, self.nest.run_length
        width = tiling.lanes if folds else lanes
        totals = [
            Accumulator(k, out.op, expressions[out.value].dtype, width, folds=folds, long=run > 0)
            for out in self.reductions
        ]
        left_in_run = k.variable(run) if any(total.runs for total in totals) else None

        def accumulate(counters: Counters, lanes: int) -> None:
            values = self._iterate(counters, lanes).values
            for out, total in zip(self.reductions, totals, strict=True):
                total.add([values[number] for number in self._terms(out)], lanes, self.fresh)
            if left_in_run is not None:
                left_in_run.value -= 1
                with k.when(left_in_run.value == 0, rare=True):
                    left_in_run.value = run
                    for total in totals:
                        total.end_run()

        self._nested(axes, counters, lanes, accumulate)
        results = [total.result() for total in totals]
        place = Iteration(k, self.nest, self.pointers, counters, lanes)
        for out, result in zip(self.reductions, results, strict=True):
            place.store(out, result)

    def _terms(self, out: Reduce) -> list[int]:
        """List the expressions that an accumulator takes."""
        if out.op == "dot":
            return inputs_of(self.body.expressions[out.value])
        return [out.value] if out.position is None else [out.value, out.position]
