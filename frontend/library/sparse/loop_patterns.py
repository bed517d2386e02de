"""The pattern of a loop over elements, in a time that follows the elements that it touches.

The body is run once, for all steps together, as `vmap` would. Counters are solved for beforehand,
and the carried floats are kept in stores, whose accesses are logged and then replayed in order.
A value is what it is in `patterns`, or `Each` if it differs between the steps, or `Stored`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.frontend.graph import Graph, Node, Var
from tensmith.frontend.library.sparse import accesses, sets
from tensmith.frontend.library.sparse.accesses import Log, Steps, Stored, Unsuited, afford
from tensmith.frontend.library.sparse.sets import Array, is_pattern
from tensmith.frontend.tracing import interpret, replay, specialise, trace_closed
from tensmith.frontend.transforms.batching import vectorise
from tensmith.frontend.transforms.bodies import layout_of
from tensmith.frontend.transforms.subgraphs import extract

# Gives the results of a node, by the rules of `patterns`.
Rule: TypeAlias = Callable[[Node, list[Any]], Sequence[Any]]

READS = frozenset(["gather", "dynamic_slice", "slice"])
WRITES = frozenset(["scatter", "dynamic_update_slice", "update_slice"])
# Counters that depend on one another take a round each to find.
_ROUNDS = 6


class Each(NamedTuple):
    """A pattern or a known array for each run of a body, along the first axis."""

    values: Array


def _taken(x: Any, runs: Array) -> Any:
    """Return a value as the given runs have it."""
    if isinstance(x, Stored):
        return x._replace(starts=x.starts[runs])
    if isinstance(x, Each):
        afford(len(runs) * (x.values.size // max(len(x.values), 1)))
        return Each(x.values[runs])
    return x


def _varies(x: Any) -> bool:
    """Tell whether a value depends on the inputs."""
    return isinstance(x, Stored) or is_pattern(x.values if isinstance(x, Each) else x)


def _is_float(var: Var) -> bool:
    return var.type.dtype.kind in "fc"


def _size(var: Var) -> int:
    assert isinstance(var.type.size, int)
    return var.type.size


@functools.lru_cache(256)
def with_length(body: Graph, extent: str, length: int) -> Graph:
    """Return the body of a `sized` node for one length."""
    return specialise(body, {extent: max(length, 0)})


def _with_late_writes(graph: Graph) -> Graph:
    """Put off each write until its result is used, so that reads of the old array come first."""
    nodes: list[Node] = []
    waiting: dict[Var, Node] = {}
    for node in graph.nodes:
        nodes += [waiting.pop(var) for var in node.operands if var in waiting]
        if node.primitive.name in WRITES:
            waiting[node.results[0]] = node
        else:
            nodes.append(node)
    return Graph(graph.inputs, [*nodes, *waiting.values()], graph.outputs)


def _conjuncts(condition: Graph) -> Graph:
    """Return the graph of the tests that a condition joins with `and`."""
    tests, pending = [], list(condition.outputs)
    while pending:
        var = pending.pop()
        if var.node is not None and var.node.primitive.name == "and":
            pending += var.node.operands
        else:
            tests.append(var)
    return extract(condition, condition.inputs, tests, effects=False)


class _Counts(NamedTuple):
    """The steps that each run of a loop takes: just so many, or at most."""

    counts: Array
    is_exact: bool


class _Walk(NamedTuple):
    """Runs graphs for all of `steps` at once."""

    rule: Rule
    log: Log
    steps: Steps

    def run(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        return interpret(_with_late_writes(graph), arguments, self.step)

    def step(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        name, primitive = node.primitive.name, node.primitive
        if name in ("scan", "while") and (results := self.loop(node, operands)) is not None:
            return results
        if name == "cond" or name == "sized" and operands[0] is not None:
            return self.branches(node, operands)
        if primitive.expansion and any(node.bodies()):
            return self.run(primitive.expansion(node), operands)
        if operands and isinstance(operands[0], Stored):
            if name == "reshape":
                return operands
            if name in READS | WRITES:
                return [self.access(node, operands)]
        return self.batched(node, list(map(self.loaded, operands, node.operands)))

    def spread(self, x: Any) -> Array:
        """Return a value that is neither None nor `Stored` with an axis for the runs."""
        is_shared = not isinstance(x, Each)
        return np.broadcast_to(x, (self.steps.size, *x.shape)) if is_shared else x.values

    def loaded(self, x: Any, var: Var) -> Any:
        """Return a value that is not `Stored`."""
        if not isinstance(x, Stored):
            return x
        x.check()
        return Each(self.log.read(self.steps, x, accesses.all_places(var.type.shape)))

    def as_sets(self, x: Any, var: Var) -> Array:
        return self.spread(self.loaded(x, var) if _varies(x) else sets.filled(var.type.shape))

    def batched(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        flags = [isinstance(x, Each) for x in operands]
        if not any(flags):
            return self.rule(node, operands)
        if not any(map(_varies, operands)) and any(x is None for x in operands):
            return [None] * len(node.results)
        afford(self.steps.size * max(map(_size, node.results), default=0))
        alone = trace_closed(lambda *xs: replay(node, xs), [var.type for var in node.operands])
        graph, differ = vectorise(alone, self.steps.size, flags)
        arrays = [x.values if isinstance(x, Each) else x for x in operands]
        results = zip(interpret(graph, arrays, self.rule), differ, strict=True)
        return [Each(x) if flag and x is not None else x for x, flag in results]

    def access(self, node: Node, operands: list[Any]) -> Any:
        array, is_read = operands[0], node.primitive.name in READS
        array.check()
        indices = operands[1 if is_read else 2 :]
        if any(index is None for index in indices):
            raise Unsuited
        places = accesses.places_of(node, list(map(self.spread, indices)))
        if is_read:
            return Each(self.log.read(self.steps, array, places))
        items, mode = self.as_sets(operands[1], node.operands[1]), node.params.get("mode", "set")
        self.log.write(self.steps, array, places, items, adds=mode != "set")
        return array.renewed()

    def branches(self, node: Node, operands: list[Any]) -> list[Any]:
        """Run each branch for the runs that take it, or for all if that is not known."""
        (index, *arguments), bodies = operands, list(node.bodies())
        if index is None:
            ways = [(body, np.arange(self.steps.size)) for body in bodies]
        elif node.primitive.name == "cond":
            chosen = np.clip(self.spread(index), 0, len(bodies) - 1)
            ways = [(bodies[i], np.flatnonzero(chosen == i)) for i in np.unique(chosen)]
        else:
            lengths, extent = self.spread(index), node.params["extent"]
            ways = [
                (with_length(bodies[0], extent, n), np.flatnonzero(lengths == n))
                for n in np.unique(lengths).tolist()
            ]
        before = {x.store: x.store.version for x in arguments if isinstance(x, Stored)}
        written, outcomes = set(), []
        for body, runs in ways:
            steps = self.steps.within(runs)._replace(doubts=self.steps.doubts + (index is None))
            walk = self._replace(steps=steps)
            results = walk.run(body, [_taken(x, runs) for x in arguments])
            for x in results:
                if isinstance(x, Stored):
                    x.check()
            written |= {store for store in before if store.version is not before[store]}
            for store, version in before.items():
                store.version = version
            outcomes.append([(walk, runs, x) for x in results])
        for store in written:
            store.version = object()
        columns = zip(*outcomes, strict=True) if outcomes else [()] * len(node.results)
        return [self.met(*pair, arguments) for pair in zip(columns, node.results, strict=True)]

    def met(self, outcomes: Sequence[tuple[_Walk, Array, Any]], var: Var, given: list[Any]) -> Any:
        """Join one result of the branches."""
        values = [x for _, _, x in outcomes]
        for old in given:
            if isinstance(old, Stored) and values:
                if all(isinstance(x, Stored) and x.store is old.store for x in values):
                    return old._replace(version=old.store.version)
        is_doubtful = any(walk.steps.doubts > self.steps.doubts for walk, _, _ in outcomes)
        varies = any(map(_varies, values))
        if not varies and (is_doubtful or any(x is None for x in values)):
            return None
        afford(self.steps.size * _size(var))
        shape: Any = (self.steps.size, *var.type.shape)
        result = sets.filled(shape).copy() if varies else np.zeros(shape, var.type.dtype)
        for walk, runs, x in outcomes:
            now = x._replace(version=x.store.version) if isinstance(x, Stored) else x
            result[runs] = (
                sets.union(result[runs], walk.as_sets(now, var)) if varies else walk.spread(x)
            )
        return Each(result)

    def inner(self, counts: Array) -> tuple[_Walk, Array, Array]:
        """Return the walk of a loop's steps, the run that each belongs to, and its number there."""
        afford(int(counts.sum()))
        parents = np.repeat(np.arange(self.steps.size), counts)
        numbers = np.arange(len(parents)) - (np.cumsum(counts) - counts)[parents]
        times = np.full(len(parents), next(self.log.clock)), numbers
        return self._replace(steps=self.steps.within(parents, *times)), parents, numbers

    def counters(
        self, body: Graph, counts: Array, consts: list[Any], carry: list[Any], rows: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        """Return the carried integers at the start of each step, and after the last, where known.

        All steps are run on a guess, which is right if each gives what the next one starts with.
        If not, the next guess alternates between two: that each step adds to its input as much as
        it just did, which finds a counter; and that it starts with what the step before just gave.
        """
        walk, parents, numbers = self._replace(log=Log()).inner(counts)
        firsts = np.arange(len(parents)) - numbers
        variables = body.inputs[len(consts) : len(consts) + len(carry)]
        carry = [None if _is_float(var) else x for x, var in zip(carry, variables, strict=True)]
        now, after = [_taken(x, parents) for x in carry], list(carry)
        moving = [i for i, x in enumerate(carry) if x is not None]
        moving = [i for i in moving if body.outputs[i] is not variables[i]]
        graph = extract(body, body.inputs, [body.outputs[i] for i in moving], effects=False)
        fixed = [None if _varies(x) else _taken(x, parents) for x in consts]
        rows = [None if _varies(x) else x for x in rows]
        for attempt in range(_ROUNDS):
            is_right = True
            for i, result in zip(moving, walk.run(graph, [*fixed, *now, *rows]), strict=True):
                if result is None or now[i] is None:
                    # What was computed from a value that has just become unknown must be redone.
                    is_right = is_right and now[i] is None
                    now[i] = after[i] = None
                    continue
                afford(len(parents) * _size(variables[i]))
                old, new, start = walk.spread(now[i]), walk.spread(result), self.spread(carry[i])
                guess = np.roll(new, 1, 0)
                guess[numbers == 0] = start[counts > 0]
                after[i] = Each(start.copy())
                after[i].values[counts > 0] = new[numbers == counts[parents] - 1]
                if not np.array_equal(guess, old):
                    gains = new.astype(np.int64) - old
                    totals = np.cumsum(gains, 0) - gains
                    added = (start[parents] + totals - totals[firsts]).astype(old.dtype)
                    is_right, now[i] = False, Each(guess if attempt % 2 else added)
            if is_right:
                return now, after
        raise Unsuited

    def counts_of_while(self, node: Node, consts: list[Any], carry: list[Any]) -> _Counts | None:
        """Try ever more steps, until a known part of the condition has failed in each run."""
        limit, tests = 2, _conjuncts(node.params["cond"])
        while True:
            counts = np.full(self.steps.size, limit)
            now, _ = self.counters(node.params["body"], counts, consts, carry, [])
            walk, parents, _ = self._replace(log=Log()).inner(counts)
            fixed = [None if _varies(x) else _taken(x, parents) for x in consts]
            known = [walk.spread(x) for x in walk.run(tests, [*fixed, *now]) if x is not None]
            if not known:
                return None
            goes_on = np.all(known, 0).reshape(self.steps.size, limit)
            if not goes_on.all(1).any():
                return _Counts(goes_on.argmin(1), len(known) == len(tests.outputs))
            limit *= 4

    def counts_of_scan(self, length: int, control: list[Any]) -> _Counts:
        is_exact = all(count is not None for count in control)
        if control and is_exact:
            return _Counts(np.clip(self.spread(control[0]), 0, length), True)
        return _Counts(np.full(self.steps.size, length), is_exact)

    def loop(self, node: Node, operands: list[Any]) -> list[Any] | None:
        """Return the results of a loop, or None if nothing bounds the number of its steps."""
        control, consts, carry, xs = layout_of(node).operands(operands)
        if node.primitive.name == "scan":
            counts, is_exact = self.counts_of_scan(node.params["length"], control)
        elif (found := self.counts_of_while(node, consts, carry)) is not None:
            counts, is_exact = found
        else:
            return None
        body, kept = node.params["body"], node.results[: len(carry)]
        xs = list(map(self.loaded, xs, node.operands[len(operands) - len(xs) :]))
        has_sets = any(map(_varies, operands))
        stores = {
            i: self.stored(carry[i], var)
            for i, var in enumerate(kept)
            if has_sets and _is_float(var)
        }
        walk, parents, numbers = self.inner(counts)
        rows = counts[parents] - 1 - numbers if node.params.get("reverse") else numbers
        xs = [x if x is None else Each(self.spread(x)[parents, rows]) for x in xs]
        # Going backwards from a row that is not known, a counter tells nothing.
        is_lost = not is_exact and node.params.get("reverse")
        now, after = self.counters(
            body, counts, consts, [None] * len(carry) if is_lost else carry, xs
        )
        if not is_exact:
            walk = walk._replace(steps=walk.steps._replace(doubts=walk.steps.doubts + 1))
            after = [None] * len(carry)
        now = [_taken(stores[i], parents) if i in stores else x for i, x in enumerate(now)]
        results = walk.run(body, [*(_taken(x, parents) for x in consts), *now, *xs])
        for x in consts:
            # A write to its store would have reached the next step.
            if isinstance(x, Stored):
                x.check()
        ys = list(map(walk.loaded, results[len(carry) :], body.outputs[len(carry) :]))
        walk.pass_on([(now[i], results[i], kept[i]) for i in stores])
        after = [stores[i].renewed() if i in stores else x for i, x in enumerate(after)]
        stacks = zip(ys, node.results[len(carry) :], strict=True)
        return after + [self.stacked(walk, y, var, (parents, rows)) for y, var in stacks]

    def stored(self, x: Any, var: Var) -> Stored:
        """Return the store of a carry that starts as `x`."""
        if isinstance(x, Stored):
            x.check()
            return x.renewed()
        array = self.log.new_store(self.steps, _size(var))
        if _varies(x):
            places = accesses.all_places(var.type.shape)
            self.log.write(self.steps, array, places, self.spread(x), adds=False)
        return array

    def pass_on(self, carries: list[tuple[Stored, Any, Var]]) -> None:
        """Put each result of a step in the store of its carry, unless it is there."""
        moves = []
        for array, result, var in carries:
            if isinstance(result, Stored) and result.store is array.store:
                result.check()
            else:
                moves.append(
                    (array, accesses.all_places(var.type.shape), self.as_sets(result, var))
                )
        for array, places, items in moves:
            self.log.write(self.steps, array, places, items, adds=False)

    def stacked(self, walk: _Walk, y: Any, var: Var, places: tuple[Array, Array]) -> Any:
        if y is None:
            return None
        afford(self.steps.size * _size(var))
        shape: Any = (self.steps.size, *var.type.shape)
        result = sets.filled(shape).copy() if _varies(y) else np.zeros(shape, var.type.dtype)
        result[places] = walk.spread(y)
        return Each(result)


def at_once(node: Node, operands: list[Any], rule: Rule) -> list[Any] | None:
    """Return the results of a `scan` or a `while`, or None if it cannot be followed in this way."""
    walk = _Walk(rule, Log(), Steps(1))
    try:
        results = walk.loop(node, operands)
    except Unsuited:
        return None
    if results is None:
        return None
    contents = walk.log.replay()

    def finished(x: Any, var: Var) -> Any:
        if isinstance(x, Stored):
            return contents[x.starts[0] :][: _size(var)].reshape(var.type.shape)
        x = x.values[0, ...] if isinstance(x, Each) else x
        return np.asarray(_resolved(x), object) if is_pattern(x) else x

    return list(map(finished, results, node.results))


_resolved = np.frompyfunc(accesses.resolved, 1, 1)
