"""The loops of a tiled nest on one thread, and the code of its iterations."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tensmith.frontend.graph import Var
from tensmith.lowering.codegen.accumulators import RUN, Accumulator, combiner
from tensmith.lowering.codegen.builder import Builder, Index, Pointer, Value, is_constant
from tensmith.lowering.codegen.interleaved import load_bundle, store_bundle
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.schedule.expressions import Output
from tensmith.lowering.schedule.indices import DATA, Affine
from tensmith.lowering.schedule.steps import typical
from tensmith.lowering.schedule.tiling import Access, Tiling

# Runs for the counters' values, with so many lanes of the vector axis.
Visit: TypeAlias = Callable[[dict[int, Index], int], None]
BLOCK, AHEAD = 16, 48


def trips(tiling: Tiling, axis: int) -> float:
    """Return how often a loop runs, which is unbounded for a run-time size."""
    extent = tiling.body.extents[axis]
    return -(-extent // tiling.step(axis)) if isinstance(extent, int) else math.inf


class Loops:
    """Emits a nest, over `bounds` on the axes that have them.

    With a `chunk` of `(axis, counter, length)`, that axis runs over the counter's share only.
    The `unrolled` axes become straight code.
    """

    def __init__(
        self,
        k: Builder,
        tiling: Tiling,
        pointers: Mapping[Var, Pointer],
        bounds: Mapping[int, tuple[Index, Index]],
        unrolled: Sequence[int],
        chunk: tuple[int, int, int] | None = None,
    ) -> None:
        self.k, self.tiling, self.body, self.pointers = k, tiling, tiling.body, pointers
        self.bounds, self.unrolled, self.chunk = dict(bounds), unrolled, chunk
        self.values: dict[int, Value] = {}
        self.fresh: Value | None = None
        self.access = Access(tiling.body, tiling.vector, tiling.lanes)
        self.reductions = [out for out in self.body.outputs if out.kind == "reduce"]

    def emit(self) -> None:
        tiling, k = self.tiling, self.k
        kept = [axis for axis in tiling.order if axis not in self.body.reduced]
        if self.reductions:
            self._nested(kept, {}, 1, self._reduce)
        elif tiling.across is None or tiling.vector is None or tiling.vector in self.unrolled:
            self._nested(kept, {}, 1, self._iterate)
        else:
            vector, block = tiling.vector, max(BLOCK, tiling.lanes)
            low, high = self._range(vector, {})

            def blocks(point: dict[int, Index], lanes: int) -> None:
                with k.loop(low, high, block) as start:
                    self.bounds[vector] = start, k.minimum(start + block, high)
                    self._nested(kept[-2:], point, lanes, self._iterate)

            self._nested(kept[:-2], {}, 1, blocks)

    def _range(self, axis: int, point: Mapping[int, Index]) -> tuple[Index, Index]:
        extent = self.k.size(self.body.extents[axis])
        if self.chunk and axis == self.chunk[0]:
            start = point[self.chunk[1]] * self.chunk[2]
            return start, self.k.minimum(start + self.chunk[2], extent)
        return self.bounds.get(axis, (0, extent))

    def _nested(
        self, axes: Sequence[int], point: dict[int, Index], lanes: int, visit: Visit
    ) -> None:
        if not axes:
            return visit(point, lanes)
        k, axis, extent = self.k, axes[0], self.body.extents[axes[0]]
        is_vector, (low, high) = axis == self.tiling.vector, self._range(axis, point)
        step = self.tiling.step(axis)

        def inner(i: Index, width: int) -> None:
            self._nested(axes[1:], {**point, axis: i}, width if is_vector else lanes, visit)

        if axis in self.unrolled and isinstance(low, int) and isinstance(high, int):
            for first in range(low, high, step):
                inner(first if is_vector else min(first, high - step), min(step, high - first))
        elif step == 1 or isinstance(extent, int) and extent % step == 0:
            with k.loop(low, high, step) as i:
                inner(i, step)
        elif not isinstance(extent, int):
            end = high - (high - low) % step
            with k.loop(low, end, step) as i:
                inner(i, step)
            self._tail(end, high, inner)
        elif all(out.kind == "store" for out in self.body.outputs):
            # The last vector overlaps the one before, and stores some results again.
            with k.loop(low, high, step) as i:
                inner(k.minimum(i, extent - step), step)
        else:
            end = extent - extent % step
            with k.loop(low, k.minimum(high, end), step) as i:
                inner(i, step)
            with k.when(high > end):
                inner(end, extent % step)

    def _tail(self, low: Index, high: Index, inner: Callable[[Index, int], None]) -> None:
        """Run what whole vectors leave of a run-time length, in short ones if it holds any.

        The last of them overlaps the one before: it stores some results again, and a reduction
        takes its `fresh` lanes only.
        """
        k, lanes = self.k, self.tiling.lanes
        if not any(out.kind == "scatter" for out in self.body.outputs):
            short = min(lanes, 8 if lanes >= 32 else 4)
            end = k.select(high >= short, high, low)
            with k.loop(low, end, short) as i:
                start = k.minimum(i, high - short)
                if self.tiling.vector in self.body.reduced:
                    self.fresh = k.iota(short) >= i - start
                inner(start, short)
            low, self.fresh = end, None
        with k.loop(low, high) as i:
            inner(i, 1)

    def _reduce(self, point: dict[int, Index], lanes: int) -> None:
        """Run the reduced axes for one place in the results."""
        k, tiling, expressions = self.k, self.tiling, self.body.expressions
        axes = [axis for axis in tiling.order if axis in self.body.reduced]
        folds, counts = tiling.vector in axes, [trips(tiling, axis) for axis in axes]
        if self.chunk:
            counts[0] = self.chunk[2] / (tiling.lanes if axes[0] == tiling.vector else 1)
        run = RUN // 2 if folds else RUN
        long = math.prod(counts) > 2 * run
        width = tiling.lanes if folds else lanes
        states = [
            Accumulator(k, out.op, expressions[out.value].dtype, width, folds=folds, long=long)
            for out in self.reductions
        ]
        left = k.variable(run) if any(state.runs for state in states) else None

        def accumulate(point: dict[int, Index], lanes: int) -> None:
            self._iterate(point, lanes)
            for out, state in zip(self.reductions, states, strict=True):
                numbers = [out.value] if out.extra is None else [out.value, out.extra]
                numbers = [*expressions[out.value].operands] if out.op == "dot" else numbers
                state.add([self.values[number] for number in numbers], lanes, self.fresh)
            if left is not None:
                left.value -= 1
                with k.when(left.value == 0, rare=True):
                    left.value = run
                    for state in states:
                        state.end_run()

        self._nested(axes, point, lanes, accumulate)
        results = [state.result() for state in states]
        for out, result in zip(self.reductions, results, strict=True):
            self._store(out, result, point, lanes)

    def _locate(self, index: Affine, point: Mapping[int, Index]) -> tuple[Index, int, Index]:
        """Return the run-time part of an offset, its constant part, and its step between lanes."""
        k = self.k
        moving: Index = 0
        fixed, step = 0, index.coefficient(-1 if self.tiling.vector is None else self.tiling.vector)
        terms = [(1, index.constant)] + [
            (self.values[key - DATA] if key >= DATA else point[key], scale)
            for key, scale in index.terms
        ]
        for counter, scale in terms:
            term = 0 if is_constant(counter, 0) else counter * k.size(scale)
            moving, fixed = (
                (moving, fixed + term) if isinstance(term, int) else (moving + term, fixed)
            )
        return moving, fixed, k.size(step)

    def _offsets(self, index: Affine, point: Mapping[int, Index], lanes: int) -> Value:
        """Return an index as a number, with a lane for each element if it changes between them."""
        moving, fixed, step = self._locate(index, point)
        first = self.k.value(moving + fixed)
        return first if lanes == 1 or is_constant(step, 0) else first + self.k.iota(lanes) * step  # type: ignore[no-any-return]

    def _evaluate(self, point: dict[int, Index], lanes: int) -> None:
        k, values = self.k, self.values
        bundles = {n: bundle for bundle in self.access.loads if lanes > 1 for n in bundle}
        values.clear()
        for number, item in self.body.expressions.items():
            if number in values:
                continue
            if bundle := bundles.get(number):
                index = self.body.expressions[bundle[0]].place
                starts = self._starts(item.detail, index, point, lanes, len(bundle))
                values.update(zip(bundle, load_bundle(starts, len(bundle), lanes), strict=True))
                continue
            if item.name == "constant":
                value = k.constant(np.frombuffer(item.detail, item.dtype)[0], item.dtype)
            elif item.name == "index":
                value = self._offsets(item.place, point, lanes)
            elif item.name == "load":
                value = self._load(self.pointers[item.detail], item.place, point, lanes)
            else:
                operands = [values[operand] for operand in item.operands]
                value = elementwise.apply(k, item.name, operands, dict(item.detail))
            values[number] = value

    def _look_ahead(self, point: dict[int, Index]) -> None:
        """Prefetch where a later element goes, if that is looked up in an array past the cache."""
        k, axis = self.k, self.tiling.vector
        for out in self.body.outputs:
            far = typical(out.target.type.size) * out.target.type.dtype.itemsize > k.target.l2_bytes
            if far and axis is not None and self.access.looks_up(out.place):
                later = {
                    **point,
                    axis: k.minimum(point[axis] + AHEAD, self._range(axis, point)[1] - 1),
                }
                self._evaluate(later, 1)
                self.pointers[out.target].prefetch(self._offsets(out.place, later, 1))

    def _iterate(self, point: dict[int, Index], lanes: int) -> None:
        if self.tiling.lanes == 1:
            self._look_ahead(point)
        self._evaluate(point, lanes)
        values, outputs = self.values, self.body.outputs
        stores = self.access.stores if lanes > 1 else []
        for bundle in stores:
            first = outputs[bundle[0]]
            starts = self._starts(first.target, first.place, point, lanes, len(bundle))
            store_bundle(starts, [values[outputs[n].value].splat(lanes) for n in bundle])
        bundled = {number for bundle in stores for number in bundle}
        for number, out in enumerate(outputs):
            if out.kind == "store" and number not in bundled:
                self._store(out, values[out.value], point, lanes)
            elif out.kind == "scatter":
                self._scatter(out, point, lanes)

    def _starts(
        self, array: Var, index: Affine, point: Mapping[int, Index], lanes: int, count: int
    ) -> list[Pointer]:
        """Return where each lane's `count` neighbours begin, or one place if all are adjacent."""
        moving, fixed, step = self._locate(index, point)
        if isinstance(moving, Value) and moving.lanes > 1:
            offsets = self._offsets(index, point, lanes)
            return [self.pointers[array] + offsets.lane(lane) for lane in range(lanes)]
        start = self.pointers[array] + moving + fixed
        return [start] + [
            start + step * i for i in range(1, 1 if is_constant(step, count) else lanes)
        ]

    def _load(self, array: Pointer, index: Affine, point: Mapping[int, Index], lanes: int) -> Value:
        moving, fixed, step = self._locate(index, point)
        if isinstance(moving, Value) and moving.lanes > 1:
            return array.load(self._offsets(index, point, lanes))  # type: ignore[no-any-return]
        return (array + moving).load(fixed, 1 if is_constant(step, 0) else lanes, stride=step)  # type: ignore[no-any-return]

    def _store(self, out: Output, value: Value, point: Mapping[int, Index], lanes: int) -> None:
        moving, fixed, step = self._locate(out.place, point)
        (self.pointers[out.target] + moving).store(value.splat(lanes), fixed, stride=step)

    def _scatter(self, out: Output, point: Mapping[int, Index], lanes: int) -> None:
        k, array, value = self.k, self.pointers[out.target], self.values[out.value]
        moving, fixed, step = self._locate(out.place, point)
        assert out.extra is not None
        within = self.values[out.extra]

        def update(place: Pointer, new: Value, step: Index) -> None:
            if out.op != "set":
                new = combiner(k, out.op)(place.load(0, new.lanes, stride=step), new)
            place.store(new, stride=step)

        if within.lanes == 1 and not is_constant(step, 0):
            with k.when(within):
                update(array + moving + fixed, value.splat(lanes), step)
            return
        offsets = self._offsets(out.place, point, lanes)
        for lane in range(lanes):
            with k.when(within.lane(lane)):
                update(array + offsets.lane(lane), value.lane(lane), 1)


def code_size(tiling: Tiling) -> float:
    """Estimate the instructions of one iteration."""
    body, is_apart = tiling.body, Access(tiling.body, tiling.vector, tiling.lanes).is_apart

    def access(index: Affine) -> int:
        return 2 * tiling.lanes if is_apart(index) else 1

    size = sum(2 * access(out.place) for out in body.outputs)
    for item in body.expressions.values():
        size += (
            access(item.place) if item.name == "load" else 1 + 8 * elementwise.is_costly(item.name)
        )
    return size


def unrollable(tiling: Tiling, budget: int, longest: float) -> list[int]:
    """List the innermost axes that can be unrolled within `budget` instructions."""
    size, axes = code_size(tiling), []
    for axis in reversed(tiling.order):
        size *= trips(tiling, axis)
        if trips(tiling, axis) > 1 and (size > budget or trips(tiling, axis) > longest):
            break
        axes.append(axis)
    return axes


def count(tiling: Tiling, axes: Sequence[int]) -> int:
    """Return about how many places the `axes` have."""
    return math.prod(typical(tiling.body.extents[axis]) for axis in axes)
