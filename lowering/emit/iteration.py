"""The code of one iteration of a nest: its loads, its arithmetic and its stores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensmith.frontend.graph import Var
from tensmith.lowering.codegen.accumulators import combiner
from tensmith.lowering.codegen.builder import Builder, Index, Number, Pointer, Value, is_constant
from tensmith.lowering.codegen.interleaved import load_bundle, store_bundle
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.schedule.expressions import (
    Constant,
    Expression,
    Load,
    Output,
    Position,
    Scatter,
    Store,
)
from tensmith.lowering.schedule.indices import Affine
from tensmith.lowering.schedule.ir import Nest

# The value of each loop's counter, by axis.
Counters: TypeAlias = Mapping[int, Index]


class _Offset(NamedTuple):
    """An offset's run-time part, its constant part, and its step from lane to lane."""

    moving: Index
    fixed: int
    step: Index

    @property
    def is_looked_up(self) -> bool:
        """Whether each lane has a run-time part of its own."""
        return isinstance(self.moving, Value) and self.moving.lanes > 1


class Iteration:
    """The body at `counters`, for so many `lanes` of the vector axis."""

    def __init__(
        self,
        k: Builder,
        nest: Nest,
        pointers: Mapping[Var, Pointer],
        counters: Counters,
        lanes: int,
    ) -> None:
        self.k, self.nest, self.pointers = k, nest, pointers
        self.body, self.counters, self.lanes = nest.tiling.body, counters, lanes
        self.values: dict[int, Value] = {}

    def evaluate(self) -> None:
        """Fill `values` with those of the expressions."""
        bundles = self.nest.load_bundles if self.lanes > 1 else ()
        bundle_of = {number: bundle for bundle in bundles for number in bundle}
        for number, item in self.body.expressions.items():
            if number not in bundle_of:
                self.values[number] = self._value(item)
            elif number not in self.values:
                self._load_bundle(bundle_of[number])

    def write_outputs(self) -> None:
        """Do the stores and the scatters. Reductions are left to the loops."""
        outputs = self.body.outputs
        bundles = self.nest.store_bundles if self.lanes > 1 else ()
        for bundle in bundles:
            starts = self._starts(outputs[bundle[0]], len(bundle))
            store_bundle(starts, [self.values[outputs[n].value].splat(self.lanes) for n in bundle])
        bundled = {number for bundle in bundles for number in bundle}
        for number, out in enumerate(outputs):
            if isinstance(out, Store) and number not in bundled:
                self.store(out, self.values[out.value])
            elif isinstance(out, Scatter):
                self._scatter(out)

    def _value(self, item: Expression) -> Number:
        if isinstance(item, Constant):
            return self.k.constant(item.value, item.dtype)
        if isinstance(item, Position):
            return self.offsets(item.offset)
        if isinstance(item, Load):
            return self._load(item)
        operands = [self.values[operand] for operand in item.operands]
        return elementwise.apply(self.k, item.name, operands, dict(item.params))

    # Offsets

    def _locate(self, index: Affine) -> _Offset:
        k = self.k
        terms = [
            (1, index.constant),
            *((self.counters[axis], scale) for axis, scale in index.terms),
            *((self.values[source], scale) for source, scale in index.indirect),
        ]
        moving: Index = 0
        fixed = 0
        for count, scale in terms:
            term = 0 if is_constant(count, 0) else count * k.size(scale)
            if isinstance(term, int):
                fixed += term
            else:
                moving = moving + term
        return _Offset(moving, fixed, k.size(index.coefficient(self.nest.tiling.vector)))

    def offsets(self, index: Affine) -> Number:
        """Return an index as a number, with a lane for each element if it changes between them."""
        moving, fixed, step = self._locate(index)
        first = self.k.value(moving + fixed)
        if self.lanes == 1 or is_constant(step, 0):
            return first
        return first + self.k.iota(self.lanes) * step

    def _starts(self, first: Load | Output, count: int) -> list[Pointer]:
        """Return where each lane's `count` neighbours begin, or one place if all are adjacent."""
        array, offset = self.pointers[first.array], self._locate(first.offset)
        if offset.is_looked_up:
            offsets = self.offsets(first.offset)
            return [array + offsets.lane(lane) for lane in range(self.lanes)]
        start = array + offset.moving + offset.fixed
        if is_constant(offset.step, count):
            return [start]
        return [start, *(start + offset.step * lane for lane in range(1, self.lanes))]

    # Memory

    def _load(self, load: Load) -> Number:
        array, offset = self.pointers[load.array], self._locate(load.offset)
        if offset.is_looked_up:
            return array.load(self.offsets(load.offset))
        lanes = 1 if is_constant(offset.step, 0) else self.lanes
        return (array + offset.moving).load(offset.fixed, lanes, stride=offset.step)

    def _load_bundle(self, bundle: Sequence[int]) -> None:
        first = self.body.expressions[bundle[0]]
        assert isinstance(first, Load)
        loaded = load_bundle(self._starts(first, len(bundle)), len(bundle), self.lanes)
        self.values.update(zip(bundle, loaded, strict=True))

    def store(self, out: Output, value: Value) -> None:
        moving, fixed, step = self._locate(out.offset)
        (self.pointers[out.array] + moving).store(value.splat(self.lanes), fixed, stride=step)

    def _scatter(self, out: Scatter) -> None:
        k, array, offset = self.k, self.pointers[out.array], self._locate(out.offset)
        value, within = self.values[out.value], self.values[out.within]

        def update(place: Pointer, new: Value, step: Index) -> None:
            if out.op != "set":
                new = combiner(k, out.op)(place.load(0, new.lanes, stride=step), new)
            place.store(new, stride=step)

        if within.lanes == 1 and not is_constant(offset.step, 0):
            with k.when(within):
                update(array + offset.moving + offset.fixed, value.splat(self.lanes), offset.step)
            return
        offsets = self.offsets(out.offset)
        for lane in range(self.lanes):
            with k.when(within.lane(lane)):
                update(array + offsets.lane(lane), value.lane(lane), 1)
