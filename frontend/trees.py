"""Nested tuples, lists, dicts, named tuples and dataclasses of arrays.

`None` is a node with no leaves. A dict's leaves come in the order of its sorted keys, and a
rebuilt dict has the order of the original. A dataclass needs no registration; a field with
`metadata={"static": True}` is part of the structure and no leaf. A sparse matrix holds its three
arrays.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend import source
from tensmith.providers import provider

_NAMESPACE = "tensmith"
_registered: set[type] = set()
_registering = threading.Lock()


@functools.cache
def _optree() -> ModuleType:
    import optree

    return optree


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def exact_key(value: Any) -> Any:
    """Return a key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind in (int, bool, str):
        return kind, value
    if isinstance(value, tuple):
        return kind, *map(exact_key, value)
    if isinstance(value, frozenset):
        return kind, frozenset(map(exact_key, value))
    if isinstance(value, (float, complex, np.inexact, slice, range)):
        return kind, repr(value)
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(kind)]
        return kind, value, *(exact_key(x) if _is_hashable(x) else type(x) for x in parts)
    return kind, value


class TreeDef:
    """The structure of a tree.

    `==` also compares what a function can see besides: the order of each dict's keys, and the exact
    types of those keys and of static fields.
    """

    __slots__ = ("key_orders", "spec")

    def __init__(self, spec: Any, key_orders: tuple[tuple[Any, ...], ...]) -> None:
        self.spec = spec
        self.key_orders = key_orders

    @property
    def num_leaves(self) -> int:
        return int(self.spec.num_leaves)

    def matches(self, other: TreeDef) -> bool:
        """Tell whether the leaves of the two correspond one to one."""
        return bool(self.spec == other.spec)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeDef):
            return False
        return self.spec == other.spec and self.key_orders == other.key_orders

    def __hash__(self) -> int:
        return hash(self.spec)

    def __repr__(self) -> str:
        return repr(unflatten(self, [_Leaf()] * self.num_leaves))

    def __reduce__(self) -> tuple[Any, ...]:
        # By example, since the process that loads it has not met our dataclasses yet.
        return _from_example, (unflatten(self, [0] * self.num_leaves),)


def _from_example(example: Any) -> TreeDef:
    return flatten_data(example)[1]


class _Leaf:
    def __repr__(self) -> str:
        return "*"


@functools.lru_cache(1024)
def _static_fields(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls) if field.metadata.get("static"))


@functools.lru_cache(1024)
def _class_attributes(cls: type) -> tuple[str, ...]:
    """Name what a dataclass has besides its fields, and that an instance may override."""
    fields = {field.name for field in dataclasses.fields(cls)}
    return tuple(
        name
        for base in cls.__mro__
        for name, value in vars(base).items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(value, functools.cached_property)
    )


def hidden_attributes(node: Any) -> list[str]:
    """Name what a dataclass's instance overrides of its class. Rebuilding it loses those."""
    cls: type = type(node)
    own = getattr(node, "__dict__", {})
    return [x for x in _class_attributes(cls) if x in own and own[x] is not getattr(cls, x, None)]


def _register(cls: type) -> None:
    fields, static = dataclasses.fields(cls), _static_fields(cls)
    names = tuple(field.name for field in fields if field.name not in static)

    def take_apart(node: Any) -> tuple[Any, ...]:
        children = [getattr(node, name) for name in names]
        return children, tuple(getattr(node, name) for name in static), names

    def put_together(metadata: tuple[Any, ...], children: Iterable[Any]) -> Any:
        # Not through __init__: a gradient or a batch need not pass the class's own checks.
        node: Any = object.__new__(cls)
        for name, value in zip(static + names, (*metadata, *children), strict=True):
            object.__setattr__(node, name, value)
        return node

    _register_node(cls, take_apart, put_together)


def _register_node(
    cls: type, take_apart: Callable[..., Any], put_together: Callable[..., Any]
) -> None:
    with _registering:
        if cls not in _registered:
            _optree().register_pytree_node(
                cls,
                take_apart,
                put_together,
                path_entry_type=_optree().GetAttrEntry,
                namespace=_NAMESPACE,
            )
            _registered.add(cls)


@functools.lru_cache(1024)
def is_sparse_class(cls: type) -> bool:
    """Tell a class of sparse matrices, SciPy's or ours, without importing either."""
    homes = "scipy.sparse.", "tensmith.frontend.library.sparse."
    return hasattr(cls, "tocoo") and any(base.__module__.startswith(homes) for base in cls.__mro__)


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeDef]:
    """Return the leaves of `tree` and its structure."""
    key_orders = []

    def visit(node: Any) -> bool:
        if is_leaf is not None and is_leaf(node):
            return True
        cls: type = type(node)
        if cls is dict:
            key_orders.append(exact_key(tuple(node)))
        elif is_sparse_class(cls) and cls not in _registered:
            _register_node(cls, *provider("sparse nodes"))
        elif hasattr(cls, "__dataclass_fields__"):
            if cls not in _registered:
                _register(cls)
            if static := _static_fields(cls):
                key_orders.append(exact_key(tuple(getattr(node, name) for name in static)))
            for name in hidden_attributes(node):
                source.warn(
                    f"{name!r} is no field of {cls.__name__}, so the class's value of it is used "
                    "and not this instance's; declare it as a field, with an annotation"
                )
        return False

    try:
        leaves, spec = _optree().tree_flatten(tree, visit, namespace=_NAMESPACE)
    except RecursionError:
        raise ArgumentError("a container holds itself, or is nested too deeply") from None
    return leaves, TreeDef(spec, tuple(key_orders))


class _Text:
    """A string as a node with no leaves. It is rebuilt as the plain string."""

    def __init__(self, text: str) -> None:
        self.text = text


def flatten_data(tree: Any) -> tuple[list[Any], TreeDef]:
    """Do what `flatten` does, with the strings inside `tree` as part of its structure."""
    leaves, treedef = flatten(tree)
    if isinstance(tree, str) or not any(isinstance(leaf, str) for leaf in leaves):
        return leaves, treedef
    _register_node(_Text, lambda node: ((), node.text), lambda text, _: text)
    return flatten(unflatten(treedef, [_Text(x) if isinstance(x, str) else x for x in leaves]))


def unflatten(treedef: TreeDef, leaves: Iterable[Any]) -> Any:
    """Build a tree of the given structure from its leaves."""
    return treedef.spec.unflatten(leaves)


def structure(tree: Any) -> TreeDef:
    """Return the structure of `tree`."""
    return flatten(tree)[1]


def subtrees(treedef: TreeDef, tree: Any) -> list[Any] | None:
    """Return what `tree` holds where `treedef` has its leaves, or None if it does not fit."""
    try:
        return list(treedef.spec.flatten_up_to(tree))
    except ValueError:
        return None


def leaf_names(tree: Any, root: str, is_leaf: Callable[[Any], bool] | None = None) -> list[str]:
    """Name each leaf of a tree or a `TreeDef` by its path, as in `params.w` or `layers[0].b`."""

    def part(step: Any) -> str:
        key = getattr(step, "field", step.entry)
        return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"

    treedef = tree if isinstance(tree, TreeDef) else flatten(tree, is_leaf)[1]
    return [root + "".join(map(part, path)) for path in treedef.spec.accessors()]


def tree_leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """Return the leaves of nested tuples, lists, dicts, named tuples and dataclasses.

    >>> ts.tree_leaves({"b": (2, 3), "a": 1, "c": None})
    [1, 2, 3]
    """
    return flatten(tree, is_leaf)[0]


def tree_map(
    f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Apply `f` to each leaf of `tree`, and to what the `rest` hold at the same place.

    >>> ts.tree_map(lambda w, g: w - g, {"w": 3, "b": (5, 7)}, {"w": 1, "b": (1, 2)})
    {'w': 2, 'b': (4, 5)}
    """
    leaves, treedef = flatten(tree, is_leaf)
    columns = [leaves]
    for other in rest:
        column = subtrees(treedef, other)
        if column is None:
            raise ArgumentError(
                f"tree_map: the trees must have one structure, but {treedef} and "
                f"{structure(other)} differ"
            )
        columns.append(column)
    return unflatten(treedef, [f(*row) for row in zip(*columns, strict=True)])
