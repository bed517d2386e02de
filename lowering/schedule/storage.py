"""Where each stored value of a graph lives.

A result is computed straight into its destination. An update takes over its operand's memory if
nothing reads that afterwards. Other arrays share one frame, in which dead ones make room.
"""

from __future__ import annotations

import bisect
import collections
import dataclasses
from collections.abc import Mapping

from tensmith.frontend.graph import Graph, Type, Var
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.builder import ALIGNMENT
from tensmith.lowering.schedule.fusion import Fusion
from tensmith.lowering.schedule.merging import merge_nests
from tensmith.lowering.schedule.steps import Nest, Root, Step, is_at_most

# Arrays of up to so many bytes go on the machine stack, where LLVM can keep them in registers.
LOCAL_BYTES = 512
# LLVM's time grows faster than a function's length, so a long graph is cut into sections.
SECTION_WEIGHT = 800


def byte_size(type: Type) -> Size:
    return type.size * type.dtype.itemsize


@dataclasses.dataclass(eq=False, slots=True)
class Storage:
    """Memory that is in use from step `first` to step `last`.

    It is the graph's `input` or `output` of that number, or lies at `offset` in the frame, or at
    `slot` among the arrays of run-time size. With none of those it is local.
    """

    type: Type
    first: int
    last: int
    input: int | None = None
    output: int | None = None
    offset: int | None = None
    slot: int | None = None


class Plan:
    """The steps of a graph, in sections, and their memory.

    `carries` maps an output to the input that it replaces in a loop. The graph may overwrite such
    an input, and if it leaves the output there, that output is `in_place`.
    """

    def __init__(self, graph: Graph, carries: Mapping[int, int] | None = None) -> None:
        self.fusion = Fusion(graph)
        self.steps: list[Step] = merge_nests(self.fusion)
        self.storage = {v: Storage(v.type, -1, -1, input=i) for i, v in enumerate(graph.inputs)}
        self.in_place: set[int] = set()
        self.frame_bytes = 0
        self.slots: list[Size] = []
        self._follow(graph, carries or {})
        self._deliver(graph, carries or {})
        self.sections: list[list[Step]] = [[]]
        self._lay_out(self._cut())

    def _whole(self, var: Var) -> Storage | None:
        """Return the storage that `var` is all of, in the same order."""
        while var.node and self.fusion.is_view(var, strided=False):
            if var.node.primitive.name not in ("reshape", "barrier"):
                return None
            var = var.node.operands[0]
        return self.storage.get(var)

    def _follow(self, graph: Graph, carries: Mapping[int, int]) -> None:
        """Find how long each array lives, and drop the seeds that can take over their source."""
        steps, fusion, self.steps = self.steps, self.fusion, []
        last = {
            var: i for i, step in enumerate(steps) for var in (*step.writes, *fusion.reads(step))
        }
        last.update((v, len(steps)) for var in graph.outputs for v in fusion.sources(var))
        for var in graph.inputs:
            self.storage[var].last = last.get(var, -1)
        self._times: list[int] = []
        for i, step in enumerate(steps):
            if isinstance(step, Nest) and step.seed:
                target, old = step.roots[0].target, self._whole(step.roots[0].source)
                if old and old.last == i and (old.input is None or old.input in carries.values()):
                    self.storage[target], old.last = old, last[target]
                    continue
            for var in step.writes:
                self.storage.setdefault(var, Storage(var.type, i, last[var]))
            self.steps.append(step)
            self._times.append(i)
        self._end = len(steps)

    def _deliver(self, graph: Graph, carries: Mapping[int, int]) -> None:
        for number, var in enumerate(graph.outputs):
            home = self._whole(var)
            if home and home.input is not None and home.input == carries.get(number):
                self.in_place.add(number)
            elif home and home.input is None and home.output is None:
                home.output = number
            elif var.type.size != 0:
                copy = Var(var.type)
                self.storage[copy] = Storage(var.type, self._end, self._end, output=number)
                self.steps.append(Nest(0, var.type.shape, [Root(copy, var)]))
                self._times.append(self._end)

    def _cut(self) -> list[int]:
        """Fill `sections`, and return the time at which each after the first starts."""
        weight, starts = 0, []
        for time, step in zip(self._times, self.steps, strict=True):
            if weight > SECTION_WEIGHT:
                self.sections.append([])
                starts.append(time)
                weight = 0
            self.sections[-1].append(step)
            weight += 4 + (step.weight if isinstance(step, Nest) else 4)
        return starts

    def _lay_out(self, starts: list[int]) -> None:
        homes = [s for s in dict.fromkeys(self.storage.values()) if s.input is s.output is None]
        gaps = [(0, 1 << 200)]
        idle: dict[Size, list[int]] = collections.defaultdict(list)
        events = [(s.first, 0, i) for i, s in enumerate(homes)]
        events += [(s.last, 1, i) for i, s in enumerate(homes)]
        for _, ends, i in sorted(events):
            home, size = homes[i], byte_size(homes[i].type)
            confined = bisect.bisect(starts, home.first) == bisect.bisect(starts, home.last)
            if confined and is_at_most(size, LOCAL_BYTES):
                continue
            if not isinstance(size, int):
                if home.slot is not None:
                    idle[size].append(home.slot)
                elif idle[size]:
                    home.slot = idle[size].pop()
                else:
                    home.slot = len(self.slots)
                    self.slots.append(size)
                continue
            # Padding keeps arrays of a power of two from meeting in the same cache sets.
            size = -(-max(size, 1) // ALIGNMENT) * ALIGNMENT + 5 * ALIGNMENT * (size >= 4096)
            if home.offset is None:
                home.offset = _take(gaps, size)
                self.frame_bytes = max(self.frame_bytes, home.offset + size)
            elif ends:
                _give_back(gaps, home.offset, home.offset + size)


def _take(gaps: list[tuple[int, int]], size: int) -> int:
    """Cut `size` bytes from the first gap that holds them."""
    i, (start, end) = next((i, gap) for i, gap in enumerate(gaps) if gap[1] - gap[0] >= size)
    gaps[i : i + 1] = [(start + size, end)] if start + size < end else []
    return start


def _give_back(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    i = bisect.bisect(gaps, (start, end))
    if i < len(gaps) and gaps[i][0] == end:
        end = gaps.pop(i)[1]
    if i and gaps[i - 1][1] == start:
        i -= 1
        start = gaps.pop(i)[0]
    gaps.insert(i, (start, end))
