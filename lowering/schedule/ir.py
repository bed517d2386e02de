"""The Schedule: every decision about how a graph runs, as data. `emit` only spells it.

A Schedule is a list of steps, and a home in memory for each array that they store. A step is a
pass of loop nests, the call of a kernel, or a loop or branch around further Schedules.
"""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensmith.frontend.graph import Graph, Node, Source, Type, Var
from tensmith.frontend.sizes import Shape, Size
from tensmith.lowering.schedule.expressions import Body

# Memory


class Memory(enum.Enum):
    """The kinds of place where an array can be."""

    INPUT = "input"
    OUTPUT = "output"
    # In the one block that the Schedule's arrays of known size share.
    FRAME = "frame"
    # In one of the blocks for arrays whose size is known only at run time.
    SLOT = "slot"
    # In memory of its own, on the machine stack or in scratch, from the step that first writes it.
    STACK = "stack"
    SCRATCH = "scratch"
    # A constant in the module.
    TABLE = "table"
    # An array that is known to be empty.
    NOWHERE = "nowhere"


@dataclasses.dataclass(eq=False, slots=True)
class Home:
    """Memory for an array. `at` is the number of an input, output or slot, or a frame's byte."""

    type: Type
    memory: Memory
    at: int = 0


class Start(NamedTuple):
    """A slice's start that is read `at` an address, held from 0 to `highest`, times `stride`."""

    at: Address
    highest: Size
    stride: Size


class Address(NamedTuple):
    """Where a view begins: in the home of `array`, so many elements in, and after its `starts`."""

    array: Var
    offset: Size = 0
    starts: tuple[Start, ...] = ()

    def arrays(self) -> list[Var]:
        """List the stored arrays that are read through this address."""
        return [self.array, *(var for start in self.starts for var in start.at.arrays())]


class View(NamedTuple):
    """An array as a kernel gets it: one plane, or two if it is complex, with common strides."""

    planes: tuple[Address, ...]
    shape: Shape
    strides: Shape


# Loop nests


class Tiling(NamedTuple):
    """The loops over a body. `order` lists their axes from the outermost.

    One iteration does `lanes` elements of the `vector` axis, at about `cycles` for each, in so many
    `rows` of the axis `across`. In a transpose the vector axis runs in blocks of length `block`,
    and `across` goes between the blocks and their elements.
    """

    body: Body
    order: Sequence[int]
    vector: int | None
    lanes: int
    cycles: float
    across: int | None = None
    rows: int = 1
    block: int = 0

    def step(self, axis: int) -> int:
        """Return how many places on `axis` one iteration does."""
        return self.lanes if axis == self.vector else self.rows if axis == self.across else 1

    def trips(self, axis: int) -> float:
        """Return how often a loop runs, which is unbounded for a run-time size."""
        extent = self.body.extents[axis]
        return -(-extent // self.step(axis)) if isinstance(extent, int) else math.inf


class Split(NamedTuple):
    """An axis that is cut into `parts` at multiples of `unit`. None leaves that to run time."""

    axis: int
    unit: int
    parts: int | None


class Tasks(NamedTuple):
    """How a nest is shared among threads. At run time its `elements` say how many tasks pay."""

    splits: Sequence[Split]
    elements: Size


class Chunks(NamedTuple):
    """The reduced `axis` runs over `length` places only, which the axis `counter` picks."""

    axis: int
    counter: int
    length: int


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Nest:
    """Tiled loops, and all else that decides their code."""

    tiling: Tiling
    # The axes that become straight code.
    unrolled: Sequence[int]
    # Whether the code stands in its caller. Otherwise it is a function, which `tasks` may share.
    is_inline: bool
    tasks: Tasks | None
    chunks: Chunks | None
    # See `access.Access`.
    load_bundles: Sequence[Sequence[int]]
    store_bundles: Sequence[Sequence[int]]
    # The lanes of the vectors that finish an axis of run-time length. A scatter has 1. With 0, the
    # axis is known to hold a whole vector, and the last one overlaps the one before.
    tail_lanes: int
    # Sums carry their rounding errors along after each so many terms. 0 if they are too short.
    run_length: int
    # For some outputs, by number: how many iterations ahead their memory is asked for.
    prefetches: Mapping[int, int]
    # For the axes that may run long: after how many steps to see whether the call is to stop.
    look_periods: Mapping[int, int]


class TwoStages(NamedTuple):
    """A reduction in chunks: `first` leaves a row of each of `partials` for each, for `second`."""

    partials: Sequence[Var]
    first: Nest
    second: Nest


class ByLength(NamedTuple):
    """Runs `short` if a `length` is at most `longest` and `rows` fill `lanes`, or else `usual`."""

    length: Size
    longest: int
    rows: Size
    lanes: int
    short: Nest | TwoStages
    usual: Nest | TwoStages


Part: TypeAlias = Nest | TwoStages | ByLength


def nests_of(part: Part) -> list[Nest]:
    """List the nests that run, one after the other, in the usual case."""
    if isinstance(part, ByLength):
        return nests_of(part.usual)
    return [part] if isinstance(part, Nest) else [part.first, part.second]


# Steps


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Pass:
    """Fused nodes over `shape`, as one part for each region. `sources` are the user's lines."""

    shape: Shape
    writes: Sequence[Var]
    parts: Sequence[Part]
    sources: Sequence[Source]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class TakeOver:
    """No code: `target` begins as `source`, in its memory, which nothing reads afterwards."""

    source: Var
    target: Var


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    """A node whose code a kernel rule writes."""

    node: Node
    operands: Sequence[View]
    results: Sequence[View]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Branch:
    """Runs the one of `cases` that `index` picks."""

    node: Node
    index: Address
    operands: Sequence[Address]
    cases: Sequence[Schedule]


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Sized:
    """Runs `body`, in which the size called `extent` is the number at `length`, or else 0.

    A result that updates an operand holds that operand beforehand, and stands in its place among
    `operands`. If the body cannot update it where it is, its output is another array, and one of
    the `copies` brings that back.
    """

    node: Node
    extent: str
    length: Address
    operands: Sequence[Address]
    outputs: Sequence[Var]
    copies: Sequence[Part]
    body: Schedule


class Carry(NamedTuple):
    """A value that a loop hands from step to step. It starts and ends in `result`.

    A step reads `current` and writes `following`, which is the same array if the body updates it
    in place. Two large arrays `alternate` in these roles. A small one is kept near, in registers:
    it is copied in, back after each step, and out. A copy that is not needed is None.
    """

    result: Var
    current: Var
    following: Var
    alternates: bool
    copy_in: Part | None
    copy_back: Part | None
    copy_out: Part | None


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class WhileLoop:
    """Runs `body` for as long as `condition` gives true.

    After each `look_period` steps, a loop sees whether the call is to stop, as on Ctrl-C.
    """

    node: Node
    consts: Sequence[Address]
    carries: Sequence[Carry]
    condition: Schedule
    body: Schedule
    look_period: int


class Pace(NamedTuple):
    """How a counted loop goes through its steps.

    They are shared among so many `tasks`. None leaves that to run time, and to `step_cycles`. A
    loop that is known to be short has no `look_period`.
    """

    tasks: int | None
    step_cycles: int
    look_period: int | None


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class ScanLoop:
    """Runs `body` for each row of `xs` and `ys`: `length` of them, or `count` if it is given."""

    node: Node
    length: Size
    count: Address | None
    is_reversed: bool
    consts: Sequence[Address]
    carries: Sequence[Carry]
    xs: Sequence[Address]
    ys: Sequence[Var]
    body: Schedule
    pace: Pace


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class TileLoop:
    """Runs `body` on the number of a tile's first row, and on all of the `operands`.

    Tiles have `rows` of the `length`, and the last steps back to end with it. Each output of the
    body is those rows of a result, or if it is `partial` one row.
    """

    node: Node
    length: Size
    rows: int
    operands: Sequence[Address]
    partial: Sequence[bool]
    body: Schedule
    pace: Pace


Step: TypeAlias = Pass | TakeOver | Kernel | Branch | Sized | WhileLoop | ScanLoop | TileLoop


def writes_of(step: Step) -> Sequence[Var]:
    """List the arrays that a step writes."""
    if isinstance(step, Pass):
        return step.writes
    if isinstance(step, Kernel):
        return [plane.array for view in step.results for plane in view.planes]
    return [] if isinstance(step, TakeOver) else step.node.results


def bodies_of(step: Step) -> Sequence[Schedule]:
    if isinstance(step, Branch):
        return step.cases
    if isinstance(step, WhileLoop):
        return step.condition, step.body
    return [step.body] if isinstance(step, (Sized, ScanLoop, TileLoop)) else []


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Schedule:
    """How `graph` runs, on dense inputs and outputs that its caller provides."""

    graph: Graph
    # The steps in order. If there are several sections, each is a function of its own.
    sections: Sequence[Sequence[Step]]
    homes: Mapping[Var, Home]
    # The values that nests load as dense arrays, though they lie in another's memory.
    views: Mapping[Var, Address]
    frame_bytes: int
    slot_bytes: Sequence[Size]
    # The stored array that ends up as each output.
    results: Sequence[Var]
    # The outputs that are left in the input that they replace, each with the number of that input.
    in_place: Mapping[int, int]

    def steps(self) -> Iterator[Step]:
        return (step for section in self.sections for step in section)

    def address(self, var: Var) -> Address:
        return self.views.get(var) or Address(var)
