"""How the lanes of a vector meet memory, and what an iteration costs as a result."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Size
from tensmith.frontend.transforms.costs import estimated_size
from tensmith.lowering.kernels import elementwise
from tensmith.lowering.schedule import heuristics
from tensmith.lowering.schedule.expressions import Apply, Body, Expression, Load, Reduce, Store
from tensmith.lowering.schedule.indices import Affine


class Access:
    """A body with `axis` in the lanes of vectors of `width`, or with none.

    A bundle is loads, or stores, of neighbouring elements whose lanes lie apart, such as the
    columns of an `(n, 3)` array. They can move as whole vectors. Bundles list the numbers of their
    expressions, or of their outputs.
    """

    def __init__(self, body: Body, axis: int | None, width: int) -> None:
        self.body, self.axis, self.width = body, axis, width
        self.varying = body.varying_with({axis})
        stores = {n: out for n, out in enumerate(body.outputs) if isinstance(out, Store)}
        self.load_bundles = self._bundles(body.loads())
        self.store_bundles = self._bundles(stores)

    def _bundles(self, accesses: Mapping[int, Load | Store]) -> list[list[int]]:
        families: dict[object, dict[int, int]] = {}
        for number, item in accesses.items():
            constant, *moving = item.offset
            is_bool = item.array.type.dtype.kind == "b"
            if isinstance(constant, int) and not is_bool and self.is_apart(item.offset):
                families.setdefault((item.array, *moving), {})[constant] = number
        longest = max(self.width, heuristics.LEAST_BUNDLE_LIMIT)
        bundles = []
        for family in families.values():
            # Along a run of neighbours, place and rank rise together.
            for _, run in itertools.groupby(enumerate(sorted(family)), lambda p: p[1] - p[0]):
                numbers = [family[place] for _, place in run]
                bundles += [numbers[i : i + longest] for i in range(0, len(numbers), longest)]
        return [bundle for bundle in bundles if len(bundle) > 1]

    def looks_up(self, offset: Affine) -> bool:
        """Tell whether each lane has an offset of its own that comes from data."""
        return any(term.source in self.varying for term in offset.indirect)

    def stride(self, offset: Affine) -> Size:
        return offset.coefficient(self.axis)

    def is_apart(self, offset: Affine) -> bool:
        """Tell whether the lanes are neither at one place nor side by side."""
        return self.looks_up(offset) or self.stride(offset) not in (-1, 0, 1)

    def _length(self) -> int:
        return 1 if self.axis is None else max(estimated_size(self.body.extents[self.axis]), 1)

    def cycles(self) -> float:
        """Estimate the cost of one element."""
        (each, once), length = self.prices(), self._length()
        entry = 0 if self.axis is None else heuristics.ENTER_LOOP_CYCLES
        return (each * -(-length // self.width) + once + entry) / length

    def prices(self) -> tuple[float, float]:
        """Estimate what each vector costs, and what is paid once for the whole axis."""
        body, axis, lanes = self.body, self.axis, min(self._length(), self.width)
        load_bundle = {n: len(bundle) for bundle in self.load_bundles for n in bundle}
        store_bundle = {n: len(bundle) for bundle in self.store_bundles for n in bundle}
        each, once = heuristics.LOOP_CYCLES, 0.0
        # LLVM takes what never changes out of the loops.
        changing = body.varying_with(body.extents)
        # If the loops of a reduction are inside the vector's, it also takes out what they keep.
        inner = body.reduced if axis is not None and axis not in body.reduced else frozenset()
        terms = max(estimated_size(sizes.product(body.extents[own] for own in inner)), 1)
        innermost = body.varying_with(inner) if inner else set()
        for number, item in body.expressions.items():
            cost = self._expression_cycles(item, lanes, load_bundle.get(number))
            if inner:
                if number in innermost:
                    each += cost
                elif number in self.varying:
                    each += cost / terms
            elif number in self.varying or axis is None:
                each += cost
            elif number in changing:
                once += cost
        for number, out in enumerate(body.outputs):
            if isinstance(out, Reduce):
                each += heuristics.ACCUMULATE_CYCLES
                once += heuristics.FOLD_LANES_CYCLES if axis in body.reduced else 0
            else:
                cost = self._load_cycles(out.offset, lanes, store_bundle.get(number))
                each += heuristics.STORE_FACTOR * cost
        return each, once

    def _expression_cycles(self, item: Expression, lanes: int, bundle: int | None) -> float:
        if isinstance(item, Load):
            return self._load_cycles(item.offset, lanes, bundle)
        if isinstance(item, Apply):
            overlap = 1 if item.name == "div" else heuristics.OVERLAP
            return elementwise.cost(item.name) * overlap
        return 0.0

    def _load_cycles(self, offset: Affine, lanes: int, bundle: int | None) -> float:
        """Price a vector that is loaded alone, or as one of a `bundle` of so many."""
        stride = self.stride(offset)
        if not self.is_apart(offset):
            return heuristics.LOAD_CYCLES + (heuristics.REVERSE_CYCLES if stride == -1 else 0)
        if self.looks_up(offset):
            return lanes / bundle + 1 if bundle else lanes
        if stride in (2, bundle):
            return heuristics.SHUFFLED_LOAD_CYCLES
        if bundle:
            return 1 + heuristics.LANE_ROW_CYCLES * lanes / bundle
        return heuristics.LANE_CYCLES * lanes
