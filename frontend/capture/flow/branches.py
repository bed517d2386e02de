"""Python's `if` and conditional expressions, where the condition may be traced.

A traced branch traces each side as a region. Whatever a side changed becomes a result of `cond`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import CellType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.errors import LimitError, ShapeError
from tensmith.frontend import sizes, source
from tensmith.frontend.aliasing import Memory, Unavailable, UnavailableError
from tensmith.frontend.api.functions import closed_over, joint_captures
from tensmith.frontend.capture import purity, shadows, special_methods
from tensmith.frontend.capture.flow import arithmetic, facts, failures, joins, links, regions
from tensmith.frontend.capture.flow.contents import (
    Contents,
    contents_of,
    new_contents,
    side_by_side,
)
from tensmith.frontend.capture.flow.joins import NOTHING, Kind, TracedJump
from tensmith.frontend.capture.flow.links import LinkLabel
from tensmith.frontend.capture.flow.regions import MISSING, Facts, Place, Region
from tensmith.frontend.capture.syntax.jumps import JUMP, RESULT, Jump
from tensmith.frontend.control.branch import cond
from tensmith.frontend.graph import Graph, Source
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.promotion import cast
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import (
    MAX_DEPTH,
    Closure,
    Tracer,
    Value,
    current_scope,
    make_tracer,
    reopened,
    size_value,
    trace,
)
from tensmith.frontend.transforms.lists import chosen
from tensmith.frontend.transforms.subgraphs import extract, needed_inputs

Block: TypeAlias = Callable[[], Any]
# The variables that a statement assigns, and those of them that are live after each kind of jump.
Site: TypeAlias = tuple[Sequence[str], Sequence[frozenset[str]]]
# The levels of nesting that are left for what the innermost branch does.
_ROOM_INSIDE = 8


def weak(value: Tracer) -> Tracer:
    """Return a traced scalar as a Python number."""
    result = make_tracer(value.read(), value.scope)
    result.weak = True
    return result


@source.operation("bool")
def _traced_truth(value: Tracer | Dim) -> bool | Tracer:
    if isinstance(value, Dim):
        is_zero_possible = sizes.bounds(sizes.plain(value))[0] <= 0
        return weak(e.not_equal(size_value(value), 0)) if is_zero_possible else True
    if value.type.size != 1:
        raise ShapeError(
            f"the truth of an array needs one element, and got {value.type}; use any() or all()"
        )
    if (known := facts.decided(value)) is not None:
        return bool(known)
    return weak(cast(strict.reshape(value, ()), np.bool_))


def truth(value: Any) -> Any:
    """Return `bool(value)`, traced if it cannot be known yet."""
    if value is True or value is False:
        return value
    if isinstance(value, (Tracer, Dim)):
        return _traced_truth(value)
    if type(value) not in purity.SIMPLE_TYPES:
        if method := special_methods.converted(value, "bool"):
            return truth(method(value))
    return bool(value)


class _Side:
    """One side of a traced branch. `failure` is set if it ends by raising."""

    def __init__(self, block: Block, variables: Sequence[Place]) -> None:
        self.region = Region()
        self.failure: tuple[Exception, Source] | None = None
        # Whether it does nothing but raise, with no traced value in the exception.
        self.is_bare = False
        self._block = block
        for place in variables:
            self.region.note(place, is_variable=True)

    def run(self) -> None:
        with self.region.opened():
            try:
                self._block()
            except SystemExit:
                raise regions.error(
                    "compiled code cannot end the process; raise an exception in this branch"
                ) from None
            except Exception as error:
                if (where := failures.origin_of(error)) is None:
                    raise
                self.is_bare = not self.region.scope.nodes and not failures.has_traced_values(error)
                self.failure = error, where
                failures.fail_at_run_time(np.True_, error, where)
            if any(region.is_optional for region in regions.outwards()):
                facts.look_for_overflow(self.region)

    def final(self, place: Place) -> Any:
        """Return what this side left in a place. Its region must be closed."""
        return self.region.replaced.get(place.identity, (place, place.get()))[1]

    def contents(self, place: Place, whole: frozenset[int] | None = None) -> Contents:
        """Take apart what this side left in a place. Without `whole`, it joins with nothing."""
        with self.region.opened():
            value = place.get()
            return new_contents(value, self.region) if whole is None else contents_of(value, whole)


class _Output(NamedTuple):
    """A result of the `cond`: what each side gives for it, a leaf or a memory."""

    kind: Kind
    sides: Sequence[Any]


class _Joined(NamedTuple):
    """A place after the branch. Its leaves are values, or labels of outputs."""

    place: Place
    contents: Contents
    labels: dict[int, Hashable]


class _Branch:
    """The tracing of one branch."""

    def __init__(self, variables: Sequence[Place], live: Sequence[frozenset[str]]) -> None:
        self._variables, self._live = variables, live
        self._jump = next((place for place in variables if live and place.name == JUMP), None)
        self._sides: list[_Side] = []
        self._outputs: dict[Hashable, _Output] = {}
        self._joined: list[_Joined] = []
        self._whole: list[tuple[Place, Any]] = []
        self._facts: dict[Hashable, list[Facts]] = {}
        self._names: dict[Hashable, str] = {}
        self._where = source.caller()

    def _jump_kinds(self, side: _Side) -> frozenset[int]:
        if side.failure is not None:
            return frozenset()
        return joins.jump_kinds(self._jump and side.final(self._jump))

    def _is_needed(self, side: _Side, place: Place) -> bool:
        kinds = self._jump_kinds(side)
        if place.identity not in side.region.variables or not self._live:
            return bool(kinds)
        return any(place.name in self._live[kind] for kind in kinds)

    def _join_leaves(self, place: Place, sides: Sequence[Contents]) -> _Joined | str:
        """Plan the outputs for a place, or say how its two values differ."""
        first, second = sides[0].like(sides[1]), sides[1].like(sides[0])
        if first.treedef is not None and second.treedef is not None:
            if not first.treedef.matches(second.treedef):
                return self._difference(*(side.final(place) for side in self._sides))
        leaves = []
        outputs: dict[Hashable, _Output] = {}
        labels: dict[int, Hashable] = {}
        for i, pair in enumerate(zip(first.leaves, second.leaves, strict=True)):
            real = [leaf for leaf in pair if leaf is not NOTHING] or [NOTHING]
            leaves.append(real[0])
            is_lasting = len(real) == 2 or joins.is_lasting(real[0], self._sides[0].region.scope)
            if is_lasting and joins.is_same(real[0], real[-1]):
                continue
            a, b = joins.kind_of(real[0]), joins.kind_of(real[-1])
            if any(
                joins.varies_in(x, side.region.scope) for x in (a, b) if x for side in self._sides
            ):
                return "has a length that is decided inside"
            kind = a and b and joins.joined(a, b)
            if kind is None or not all(joins.fits(leaf, kind) for leaf in real):
                return self._difference(real[0], real[-1])
            labels[i] = place.identity, i
            outputs[labels[i]] = _Output(kind, pair)
        self._outputs.update(outputs)
        self._names.update(dict.fromkeys(outputs, place.name))
        containers = [x for side in sides for x in side.containers]
        return _Joined(place, first._replace(leaves=leaves, containers=containers), labels)

    def _difference(self, a: Any, b: Any) -> str:
        a, b = (x.value if isinstance(x, joins.Perhaps) else x for x in (a, b))
        return f"is {joins.describe(a)} on one side and {joins.describe(b)} on the other side of"

    def _plan_place(self, place: Place) -> None:
        needed = [self._is_needed(side, place) for side in self._sides]
        values = chosen([side.final(place) for side in self._sides], needed)
        unavailable = [value for value in values if isinstance(value, Unavailable)]
        if not values or unavailable:
            self._whole.append((place, unavailable[0] if unavailable else MISSING))
            return
        is_unchanged = all(value is place.get() for value in values)
        is_shared = len(values) == 2 and values[0] is values[1]
        if is_unchanged or is_shared:
            self._whole.append((place, values[0]))
            return
        if all(needed):
            sides = side_by_side(*(functools.partial(x.contents, place) for x in self._sides))
        else:
            sides = [
                side.contents(place) if is_needed else Contents([NOTHING], None)
                for side, is_needed in zip(self._sides, needed, strict=True)
            ]
        is_variable = place.identity in self._sides[0].region.variables
        joined = self._join_leaves(place, sides)
        if isinstance(joined, _Joined) and (is_variable or 0 not in joined.labels):
            self._joined.append(joined)
            return
        problem = joined if isinstance(joined, str) else "is assigned on only one side of"
        message = (
            f"{joins.subject(place.name)} {problem} the branch at {self._where.location}, which "
            "traced values decide; give it one shape and dtype on both sides, or make the "
            "condition depend on static arguments only"
        )
        if not is_variable:
            raise regions.error(message, kind=UnavailableError)
        self._whole.append((place, Unavailable(message)))

    def _plan(self) -> None:
        """Decide the outputs for places and memory. Neither side's changes are in force."""
        places = {
            i: place for side in self._sides for i, (place, _) in side.region.replaced.items()
        }
        for place in places.values():
            self._plan_place(place)
        for side in self._sides:
            for memory, value in () if side.failure else side.region.overwritten.items():
                if isinstance(value, Unavailable):
                    self._whole.append((memory, value))  # type: ignore[arg-type]
                self._outputs[memory] = _Output(Kind(memory.origin.type, False), [memory, memory])

    def _relations(self, number: int) -> dict[LinkLabel, Value]:
        side = self._sides[number]
        with reopened(side.region.scope), side.region.opened():
            leaves = {label: self._outputs[label].sides[number] for label in self._names}
            arrays = {label: shadows.traced(leaf) for label, leaf in leaves.items()}
            return links.relations(arrays, lambda memory: not side.region.is_around(memory))

    def _plan_links(self) -> None:
        found = self._relations(0), self._relations(1)
        for label in found[0] | found[1]:
            kind = label.kind(self._outputs[label.own].kind)
            self._outputs[label] = _Output(kind, [side.get(label, label.absent) for side in found])

    def _results_of(self, number: int) -> list[Value]:
        side, results = self._sides[number], []
        with side.region.opened():
            for label, (kind, leaves) in self._outputs.items():
                leaf = NOTHING if side.failure else leaves[number]
                if isinstance(leaf, Memory):
                    leaf = NOTHING if isinstance(leaf.value, Unavailable) else leaf.read()
                results.append(joins.as_kind(leaf, kind))
                self._facts.setdefault(label, []).append(facts.of(results[-1]))
            arithmetic.check_integers(side.region, results)
        return results

    def _bind(self, test: Tracer, closures: Sequence[Closure]) -> dict[Hashable, Value]:
        """Add the `cond`. What depends on no argument gets one of its own, so that it stays so."""
        captured = joint_captures(*(closure.captured for closure in closures))
        graphs = [closed_over(closure, captured) for closure in closures[::-1]]
        index, test_facts = cast(test, np.int64), facts.of(test)
        plain = [
            test_facts.reach is not None and all(x.reach is not None for x in self._facts[label])
            for label in self._outputs
        ]
        results: dict[Hashable, Value] = {}
        if any(plain):
            used = list(
                map(any, zip(*(needed_inputs(graph, plain) for graph in graphs), strict=True))
            )
            parts = [
                extract(g, chosen(g.inputs, used), chosen(g.outputs, plain), effects=False)
                for g in graphs
            ]
            values = cond(index, *chosen(captured, used), branches=parts)
            results.update(zip(chosen(self._outputs, plain), values, strict=True))
            for label, value in results.items():
                reach = max(x.reach or 0.0 for x in self._facts[label])
                facts.declare(value, Facts(reach, facts.of(value).cost))
        rest = [not flag for flag in plain]
        parts = [Graph(g.inputs, g.nodes, chosen(g.outputs, rest)).pruned() for g in graphs]
        if any(part.outputs or part.nodes for part in parts):
            values = cond(index, *captured, branches=parts)
            results.update(zip(chosen(self._outputs, rest), values, strict=True))
        return results

    def _finish(self, results: dict[Hashable, Value]) -> None:
        """Make the changes that the two sides stand for."""
        for label in self._outputs:
            value = results[label]
            value.weak = self._outputs[label].kind.is_weak
            if isinstance(label, Memory):
                label.store(value)
            elif isinstance(label, LinkLabel):
                links.connect(label, value, results, self._names[label.own])
            else:
                joins.note_widened(value, self._names[label], self._outputs[label].sides)
        for place, contents, labels in self._joined:
            leaves = [
                results[labels[i]] if i in labels else x for i, x in enumerate(contents.leaves)
            ]
            value = contents.rebuilt(leaves)
            if place.name == JUMP:
                value = joins.as_jump(value, frozenset().union(*map(self._jump_kinds, self._sides)))
            made = [side.region.made for side in self._sides]
            if older := [x for x in contents.containers if not any(id(x) in ids for ids in made)]:
                joins.freeze(place.name, *older, *contents_of(value, contents.whole).containers)
            elif contents.containers:
                for container in contents_of(value, contents.whole).containers:
                    regions.made(container)
            self._whole.append((place, value))
        for target, value in self._whole:
            if isinstance(target, Memory):
                target.store(value)
            elif target.identity in self._sides[0].region.variables:
                target.set(value)
            else:
                regions.assign(target, value)

    def trace(self, test: Tracer, on_true: Block, on_false: Block) -> Block:
        """Trace both sides, and return what is left to run."""
        outside = current_scope()
        if outside is not None and outside.depth >= MAX_DEPTH - _ROOM_INSIDE:
            raise regions.error(
                "branches that traced values decide nest too deeply; a function cannot call "
                "itself under such a condition, so write it as a loop, or name the argument that "
                "ends the recursion in static_argnums",
                kind=LimitError,
            )
        regions.state.session.has_traced_branch |= not facts.is_plain(test)
        closures: list[Closure] = []

        def side(block: Block) -> _Side:
            self._sides.append(_Side(block, self._variables))
            self._sides[-1].run()
            return self._sides[-1]

        def second() -> list[Value]:
            side(on_false)
            with reopened(outside):
                self._plan()
            self._plan_links()
            return self._results_of(1)

        def first() -> list[Value]:
            if side(on_true).failure is not None:
                return []
            # The first side's scope stays unfinished until the outputs are known.
            with reopened(outside):
                closures.append(trace(second, []))
            return self._results_of(0)

        closures.insert(0, trace(first, []))
        if failure := self._sides[0].failure:
            # The call ends on that side, so the other needs no branch.
            if self._sides[0].is_bare:
                failures.fail_at_run_time(test, *failure)
            else:
                self._bind(test, [*closures, trace(lambda: [], [])])
            return on_false
        self._finish(self._bind(test, closures))
        return _nothing


def _nothing() -> None:
    pass


def branch(test: Any, on_true: Block, on_false: Block, site: Site) -> Block:
    """Do an `if` statement, and return the block that is still to be run."""
    test = truth(test)
    if test is True or test is False:
        return on_true if test else on_false
    shared = regions.variables_of(on_true)
    return _Branch([shared[name] for name in site[0]], site[1]).trace(test, on_true, on_false)


def guarded(variables: dict[str, Place], block: Block, otherwise: Block, site: Site) -> Block:
    """Do `block` unless a jump, which traced values decide, is under way."""
    place = variables[JUMP]
    jump: TracedJump = place.get()

    def starting_with(value: Any, block: Block) -> None:
        place.set(value)
        block()

    on_clear = functools.partial(starting_with, int(Jump.NONE), block)
    on_jump = functools.partial(
        starting_with, joins.as_jump(jump.code, jump.kinds - {Jump.NONE}), otherwise
    )
    test = truth(jump.code == 0)
    if test is True or test is False:
        return on_clear if test else on_jump
    return _Branch([variables[name] for name in site[0]], site[1]).trace(test, on_clear, on_jump)


def unless_jumped(jump: Any, block: Block, otherwise: Block, site: Site) -> Block:
    """Do the statements after one that may jump, and return the block that is still to be run."""
    if type(jump) is not TracedJump or Jump.NONE not in jump.kinds:
        return otherwise if jump else block
    return guarded(regions.variables_of(block), block, otherwise, site)


def choice(test: Any, on_true: Block, on_false: Block, assigned: Sequence[Place] = ()) -> Any:
    """Return `on_true() if test else on_false()`, which may change the variables `assigned`."""
    test = truth(test)
    if test is True or test is False:
        return on_true() if test else on_false()
    place = Place(CellType(), None, RESULT)
    sides = lambda: place.set(on_true()), lambda: place.set(on_false())
    _Branch([place, *assigned], ()).trace(test, *sides)()
    if isinstance(value := place.get(), Unavailable):
        raise regions.error(value.message, kind=UnavailableError)
    return value
