"""Taking what a variable holds apart into leaves, and putting it together with other leaves.

Tuples, lists, dicts, dataclasses and instances of the user's plain classes are taken apart. One
that is the same object on every way through the code stays whole, and so keeps its identity.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

from tensmith.frontend import trees
from tensmith.frontend.aliasing import Unavailable
from tensmith.frontend.api.python_state import attributes_of
from tensmith.frontend.capture import purity, shadows
from tensmith.frontend.capture.flow.joins import NOTHING, Perhaps, TracedJump, is_lasting
from tensmith.frontend.capture.flow.regions import MISSING, Region
from tensmith.frontend.trees import TreeDef


@dataclasses.dataclass(frozen=True, slots=True)
class _Instance:
    """An instance of a plain class, as a tree."""

    attributes: dict[str, Any]
    kind: type = dataclasses.field(metadata={"static": True})


@functools.lru_cache(1024)
def _is_plain_class(kind: Any) -> bool:
    """Tell whether the attributes of an instance are all that there is to it."""
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    has_no_hooks = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
    return bool(bases) and has_no_hooks and not any(map(purity.is_from_a_package, bases))


def _has_more_than_fields(record: Any) -> bool:
    """Tell a dataclass's instance of which a tree would lose attributes."""
    return not getattr(record, "__dict__", {}).keys() <= record.__dataclass_fields__.keys()


def _with_instances(tree: Any, whole: Container[int]) -> Any:
    """Return `tree` with a new instance for each `_Instance`."""

    def restored(node: Any) -> Any:
        if type(node) is not _Instance:
            return node
        instance: Any = object.__new__(node.kind)
        for name, value in node.attributes.items():
            object.__setattr__(instance, name, _with_instances(value, whole))
        return instance

    return trees.tree_map(restored, tree, is_leaf=lambda x: type(x) is _Instance or id(x) in whole)


class Contents(NamedTuple):
    """A variable's value, taken apart. The first leaf says whether the variable is bound.

    `treedef` is None if there is no value. `containers` are the lists and such that can change.
    `whole` has the `id` of each that is a leaf instead.
    """

    leaves: list[Any]
    treedef: TreeDef | None
    containers: Sequence[Any] = ()
    whole: frozenset[int] = frozenset()
    has_instances: bool = False

    def like(self, other: Contents) -> Contents:
        """Return this, with a leaf for each of `other`'s if it has no value."""
        if self.treedef is not None:
            return self
        leaves = [self.leaves[0], *[NOTHING] * (len(other.leaves) - 1)]
        return other._replace(leaves=leaves, containers=())

    def rebuilt(self, leaves: Sequence[Any]) -> Any:
        """Return what the variable holds with other leaves."""
        is_bound, *rest = leaves
        if is_bound is False or is_bound is NOTHING:
            return MISSING
        value = NOTHING if self.treedef is None else trees.unflatten(self.treedef, rest)
        if self.has_instances:
            value = _with_instances(value, self.whole)
        return value if is_bound is True else Perhaps(is_bound, value)


def contents_of(value: Any, whole: frozenset[int] = frozenset()) -> Contents:
    """Take apart what a variable holds, but for the containers whose `id` is in `whole`."""
    is_bound, value = (value.is_bound, value.value) if type(value) is Perhaps else (True, value)
    if value is MISSING or value is NOTHING:
        return Contents([value is NOTHING], None)
    value = value.code if type(value) is TracedJump else value
    containers: list[Any] = []
    instances: set[int] = set()

    def stays(node: Any) -> bool:
        return id(node) in whole or isinstance(node, Unavailable)

    def note(node: Any) -> bool:
        is_record = dataclasses.is_dataclass(node) and not isinstance(node, type)
        if is_record and _is_plain_class(node.__class__) and _has_more_than_fields(node):
            return True
        can_change = is_record and not node.__dataclass_params__.frozen
        if (can_change or isinstance(node, (list, dict))) and not stays(node):
            containers.append(node)
        return stays(node)

    def is_instance(leaf: Any) -> bool:
        return _is_plain_class(leaf.__class__) and not stays(leaf) and id(leaf) not in instances

    def opened(leaf: Any) -> Any:
        if not is_instance(leaf):
            return leaf
        instances.add(id(leaf))
        containers.append(leaf)
        pairs = attributes_of(leaf).items()
        return _Instance({k: trees.tree_map(opened, x, is_leaf=note) for k, x in pairs}, type(leaf))

    leaves, treedef = trees.flatten(value, note)
    if any(map(is_instance, leaves)):
        leaves, treedef = trees.flatten(trees.unflatten(treedef, map(opened, leaves)), stays)
    present = [is_bound, *map(shadows.present, leaves)]
    return Contents(present, treedef, containers, whole, bool(instances))


def ids_of(containers: Iterable[Any]) -> frozenset[int]:
    return frozenset(map(id, containers))


def side_by_side(*takers: Callable[[frozenset[int]], Contents]) -> list[Contents]:
    """Take two values apart, by a `contents_of` for each. What they share in a place is whole."""
    first, second = (take(frozenset()) for take in takers)
    shared = ids_of(first.containers) & ids_of(second.containers)
    while shared:
        found = [take(shared) for take in takers]
        pairs = zip(*(contents.leaves for contents in found), strict=False)
        moved = ids_of(x for pair in pairs if pair[0] is not pair[1] for x in pair)
        if shared.isdisjoint(moved):
            return found
        shared -= moved
    return [first, second]


def new_contents(value: Any, region: Region) -> Contents:
    """Take apart what a region leaves, if it joins with nothing. Older containers stay whole."""
    contents = contents_of(value)
    unknown = (x for x in contents.containers if id(x) not in region.made)
    older = ids_of(x for x in unknown if is_lasting(x, region.scope))
    return contents_of(value, older) if older else contents
