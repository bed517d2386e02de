"""The order in which an einsum multiplies its operands.

The default search counts its effort in steps, not seconds, and uses integer labels and its own
random generator, so one expression gets one path in every process.
"""

from __future__ import annotations

import collections
import functools
import math
import operator
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensmith.errors import ArgumentError
from tensmith.frontend.primitives.contraction import Labels

# Each step names positions in the list of operands, which it removes; its result is appended.
Path: TypeAlias = tuple[tuple[int, ...], ...]

# Writing an element and reading it again takes about as long as this many multiply-adds.
_TRAFFIC = 8
# Up to this many tensors are ordered exactly.
_EXACT = 7
# The search takes a step (about a microsecond) for this many multiply-adds, and no more than so
# many steps: a compiled contraction runs many times.
_WORK_PER_STEP = 100
_MOST_STEPS = 1_000_000
# Greedy trials get this share of the steps, and there are at most so many. Refining gets the rest.
_GREEDY_SHARE, _MOST_TRIALS = 0.25, 128
# The steps that one greedy trial takes for each operand.
_GREEDY_STEPS = 80


class Network(NamedTuple):
    """The labels of each operand and of the result, and the size of label `i` at `extents[i]`."""

    inputs: tuple[Labels, ...]
    output: Labels
    extents: tuple[int, ...]

    def size(self, labels: Iterable[int]) -> int:
        return math.prod([self.extents[label] for label in labels])


class Step(NamedTuple):
    """One product, of tensors numbered with the operands first and then the steps' results."""

    left: int
    right: int
    labels: Labels
    multiplications: int


def steps(network: Network, path: Path) -> list[Step]:
    """Spell out a path as pairwise products. A step of several tensors runs left to right."""
    labels = list(network.inputs)
    uses = collections.Counter(label for term in (*labels, network.output) for label in term)
    live = list(range(len(labels)))
    found = []
    for positions in path:
        left, *others = [live[position] for position in positions]
        for position in sorted(positions, reverse=True):
            del live[position]
        for right in others:
            both = dict.fromkeys(labels[left] + labels[right])
            uses.subtract(labels[left] + labels[right])
            kept = tuple(label for label in both if uses[label])
            uses.update(kept)
            found.append(Step(left, right, kept, network.size(both)))
            left = len(labels)
            labels.append(kept)
        live.append(left)
    return found


def find_path(network: Network, optimize: Any) -> Path:
    """Return a valid path for anything that opt_einsum or NumPy takes as `optimize`."""
    count = len(network.inputs)
    limit = None
    if isinstance(optimize, (list, tuple)) and optimize and isinstance(optimize[0], str):
        if optimize[0] == "einsum_path":
            return _checked(optimize[1:], count)
        if len(optimize) == 2 and isinstance(optimize[1], (int, float)):
            optimize, limit = optimize
    if optimize is False or optimize is None:
        return (tuple(range(count)),)
    if optimize is True or isinstance(optimize, str):
        return _named(network, "auto" if optimize is True else optimize, limit)
    if hasattr(optimize, "get_path"):
        return _checked(optimize.get_path(), count)
    if not callable(optimize):
        return _checked(optimize, count)
    if count < 3:
        return (tuple(range(count)),)
    from opt_einsum import get_symbol

    inputs = [frozenset(map(get_symbol, term)) for term in network.inputs]
    extents = {get_symbol(label): size for label, size in enumerate(network.extents)}
    return _checked(optimize(inputs, frozenset(map(get_symbol, network.output)), extents), count)


def _checked(path: Any, count: int) -> Path:
    try:
        result = tuple(tuple(map(operator.index, step)) for step in path)
    except TypeError:
        raise ArgumentError(
            "optimize must be a name such as 'auto', a path such as [(0, 1), (0, 1)] or an "
            f"optimizer object, and is {path!r}"
        ) from None
    for step in result:
        if not step or len(set(step)) < len(step) or not all(0 <= i < count for i in step):
            raise ArgumentError(
                f"the path's step {step} must name different positions among the {count} "
                "tensors that are left; a step removes its operands and appends its result"
            )
        count -= len(step) - 1
    if count > 1:
        raise ArgumentError(f"the path leaves {count} tensors; add steps until one is left")
    return result


@functools.lru_cache(256)
def _named(network: Network, name: str, limit: int | None) -> Path:
    count = len(network.inputs)
    if name == "auto" and count < 3:
        return (tuple(range(count)),)
    if name == "auto" and limit is None:
        return _Search(network).run()
    from opt_einsum.paths import get_path_fn

    try:
        search = get_path_fn(name)
    except KeyError:
        raise ArgumentError(
            f"optimize={name!r} is not known; use 'auto', 'greedy', 'optimal', 'dp', 'auto-hq', "
            "another of opt_einsum's names, a path or an optimizer object"
        ) from None
    if count < 3:
        return (tuple(range(count)),)
    # opt_einsum's random searches reseed the global generator.
    state = random.getstate()
    try:
        inputs, extents = list(map(frozenset, network.inputs)), dict(enumerate(network.extents))
        return _checked(search(inputs, frozenset(network.output), extents, limit), count)
    finally:
        random.setstate(state)


def _bits(mask: int) -> Iterator[int]:
    """Yield the place of each bit that is set, lowest first."""
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class _Search:
    """Randomised greedy trials, then exact reordering of the best tree's costly corners.

    A tensor is the bit mask of the operands under it, a set of labels is a bit mask too, and a
    tree maps each intermediate tensor to its two factors.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.root = (1 << len(network.inputs)) - 1
        self.labels = {
            1 << i: sum(1 << label for label in term) for i, term in enumerate(network.inputs)
        }
        # The operands that have each label. The result counts as one that nothing contains.
        self.holders = [0] * len(network.extents)
        for i, term in enumerate((*network.inputs, network.output)):
            for label in term:
                self.holders[label] |= 1 << i
        self.sizes: dict[int, int] = {}
        self.random = random.Random(0)
        self.spent = 0

    def size(self, labels: int) -> int:
        if labels not in self.sizes:
            self.sizes[labels] = self.network.size(_bits(labels))
        return self.sizes[labels]

    def cost(self, left: int, right: int) -> int:
        """Return the cost of one product, and note the labels that its result keeps."""
        a, b, joined = self.labels[left], self.labels[right], left | right
        if joined not in self.labels:
            done = sum(1 << i for i in _bits(a & b) if not self.holders[i] & ~joined)
            self.labels[joined] = (a | b) ^ done
        return self.size(a | b) + _TRAFFIC * self.size(self.labels[joined])

    def total(self, tree: Mapping[int, tuple[int, int]]) -> int:
        return sum(self.cost(*tree[tensor]) for tensor in sorted(tree))

    def exact(self, leaves: Sequence[int]) -> tuple[int, dict[int, tuple[int, int]]]:
        """Return the cost of the cheapest tree over `leaves`, and that tree.

        The lists have an entry for each subset of the leaves, as a bit mask: its tensor, the cost
        of making that, and one of the two subsets that it is best made from.
        """
        tensor, best, split = [0], [0], [0]
        for subset in range(1, 1 << len(leaves)):
            rest = subset & (subset - 1)
            tensor.append(tensor[rest] | leaves[(subset ^ rest).bit_length() - 1])
            least, choice, part = 0, 0, rest
            while part:
                cost = best[part] + best[subset ^ part]
                if not choice or cost < least:
                    cost += self.cost(tensor[subset ^ part], tensor[part])
                    if not choice or cost < least:
                        least, choice = cost, part
                part = (part - 1) & rest
            best.append(least)
            split.append(choice)
        self.spent += 3 ** len(leaves) // 2
        tree, pending = {}, [len(tensor) - 1]
        while pending:
            subset = pending.pop()
            if part := split[subset]:
                tree[tensor[subset]] = tensor[subset ^ part], tensor[part]
                pending += [subset ^ part, part]
        return best[-1], tree

    def greedy(self, weight: float, temperature: float) -> dict[int, tuple[int, int]]:
        """Always multiply the pair whose result outgrows `weight` times its factors the least.

        `temperature` scales the noise that makes one trial differ from the next.
        """
        from opt_einsum.paths import ssa_greedy_optimize

        def score(result: int, left: int, right: int, *_: Any) -> float:
            # The weight is taken in 64ths, since the sizes may be too large for a float.
            growth = result * 64 - round(weight * 64) * (left + right)
            noise = temperature * math.log(self.random.expovariate(1) + 1e-300)
            return math.log(abs(growth) + 1) * (1 if growth > 0 else -1) + noise

        inputs, output, extents = self.network
        pairs = ssa_greedy_optimize(
            list(map(frozenset, inputs)), frozenset(output), dict(enumerate(extents)), cost_fn=score
        )
        tensors, tree = [1 << i for i in range(len(inputs))], {}
        for left, right in pairs:
            tensors.append(tensors[left] | tensors[right])
            tree[tensors[-1]] = tensors[left], tensors[right]
        self.spent += _GREEDY_STEPS * len(inputs)
        return tree

    def budget(self, cost: int) -> int:
        return min(cost // _WORK_PER_STEP, _MOST_STEPS)

    def refine(self, tree: dict[int, tuple[int, int]]) -> None:
        """Reorder subtrees until none improves, or the budget is spent."""
        cost, seen, improved = self.total(tree), set(), True
        while improved:
            improved = False
            for top in sorted(tree, key=lambda tensor: -self.cost(*tree[tensor])):
                if self.spent > self.budget(cost):
                    return
                inner, leaves = [], [top]
                while len(leaves) < _EXACT and (open_ := [t for t in leaves if t in tree]):
                    inner.append(max(open_, key=lambda tensor: self.cost(*tree[tensor])))
                    leaves.remove(inner[-1])
                    leaves += tree[inner[-1]]
                if len(leaves) < 3 or frozenset(leaves) in seen:
                    continue
                seen.add(frozenset(leaves))
                least, subtree = self.exact(leaves)
                gain = sum(self.cost(*tree[tensor]) for tensor in inner) - least
                if gain > 0:
                    for tensor in inner:
                        del tree[tensor]
                    tree.update(subtree)
                    cost, improved = cost - gain, True

    def run(self) -> Path:
        if len(self.network.inputs) <= _EXACT:
            return self.path(self.exact(list(self.labels))[1])
        trials = [self.greedy(1, 0)]
        least = self.total(trials[0])
        while self.spent < _GREEDY_SHARE * self.budget(least) and len(trials) < _MOST_TRIALS:
            trials.append(self.greedy(self.random.uniform(0, 3), 10 ** self.random.uniform(-2, 0)))
            least = min(least, self.total(trials[-1]))
        distinct = {self.total(tree): tree for tree in trials}
        finalists = [distinct[cost] for cost in sorted(distinct)]
        for tree in finalists:
            self.refine(tree)
        return self.path(min(finalists, key=self.total))

    def path(self, tree: Mapping[int, tuple[int, int]]) -> Path:
        """List the products depth first, so that few intermediates are alive at once."""
        order, pending = [], [self.root]
        while pending:
            if (tensor := pending.pop()) in tree:
                order.append(tensor)
                pending += sorted(tree[tensor], key=int.bit_count, reverse=True)
        live, path = [1 << i for i in range(len(self.network.inputs))], []
        for tensor in reversed(order):
            path.append(tuple(sorted(map(live.index, tree[tensor]))))
            del live[path[-1][1]], live[path[-1][0]]
            live.append(tensor)
        return tuple(path)
