"""How arguments and results are nested, without the front end's trees.

A skeleton is the nesting itself, made of dicts, lists, tuples and named tuples, with each array
replaced by its position. None and strings stand for themselves, and `...` for any other value that
was fixed when the function was traced.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensmith.errors import ArgumentError, InputError


def is_container(value: Any) -> bool:
    """Tell whether `value` is something that a skeleton can look into."""
    is_sparse = hasattr(value, "tocoo")
    return is_sparse or isinstance(value, (Mapping, tuple, list)) or dataclasses.is_dataclass(value)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _like(container: tuple[Any, ...] | list[Any], items: list[Any]) -> Any:
    kind: Any = type(container)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _named_tuple(name: str, fields: Sequence[str]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


class Position:
    """Marks where an array goes, in a tree that `skeleton_of` is given."""

    def __init__(self, index: int) -> None:
        self.index = index


def skeleton_of(tree: Any) -> Any:
    """Return the skeleton of a tree whose arrays are `Position`s. Dataclasses become dicts."""
    if isinstance(tree, Position):
        return tree.index
    if isinstance(tree, Mapping):
        return {key: skeleton_of(item) for key, item in tree.items()}
    if isinstance(tree, (tuple, list)):
        return _like(tree, [skeleton_of(item) for item in tree])
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return skeleton_of(_fields(tree))
    return tree if tree is None or isinstance(tree, str) else ...


def fill(skeleton: Any, leaves: Sequence[Any]) -> Any:
    """Put `leaves` in their places."""
    if isinstance(skeleton, int):
        return leaves[skeleton]
    if isinstance(skeleton, dict):
        return {key: fill(item, leaves) for key, item in skeleton.items()}
    if isinstance(skeleton, (tuple, list)):
        return _like(skeleton, [fill(item, leaves) for item in skeleton])
    return skeleton


def nester(
    skeleton: Any, general: Callable[[Sequence[Any]], Any] | None = None
) -> Callable[[Sequence[Any]], Any]:
    """Return the quickest function that nests flat results. `general` does what `fill` cannot."""
    if type(skeleton) is int:
        return operator.itemgetter(skeleton)
    if type(skeleton) is tuple and all(type(x) is int and x == i for i, x in enumerate(skeleton)):
        return tuple
    return general or functools.partial(fill, skeleton)


def _sparse_fields(matrix: Any, skeleton: dict[Any, Any], name: str) -> dict[Any, Any]:
    """Return what a sparse matrix of SciPy's has under the keys of `skeleton`."""
    match(skeleton.get("format", ...), matrix.format, f"{name}.format", [])
    return {key: getattr(matrix, str(key), None) for key in skeleton}


def match(skeleton: Any, value: Any, name: str, found: list[tuple[int, Any]]) -> None:
    """Append each array of the argument `name` to `found`, with its position."""
    if isinstance(skeleton, int):
        found.append((skeleton, value))
    elif isinstance(skeleton, dict):
        items = _fields(value) if dataclasses.is_dataclass(value) else value
        if hasattr(items, "tocoo"):
            items = _sparse_fields(items, skeleton, name)
        if not isinstance(items, Mapping) or items.keys() != skeleton.keys():
            came = f"the keys {list(items)}" if isinstance(items, Mapping) else _kind(value)
            raise InputError(f"the input {name!r} must have the keys {list(skeleton)}; got {came}")
        for key, item in skeleton.items():
            match(item, items[key], f"{name}.{key}", found)
    elif isinstance(skeleton, (tuple, list)):
        fields = getattr(skeleton, "_fields", None)
        if fields and getattr(value, "_fields", fields) != fields:
            raise InputError(
                f"the input {name!r} must have the fields {fields}; got {value._fields}"
            )
        if not isinstance(value, (tuple, list)) or len(value) != len(skeleton):
            raise InputError(
                f"the input {name!r} must be a tuple or list of {len(skeleton)}; got {_kind(value)}"
            )
        for i, item in enumerate(skeleton):
            match(item, value[i], f"{name}[{i}]", found)
    elif skeleton is not ... and not (isinstance(value, type(skeleton)) and value == skeleton):
        raise InputError(
            f"the input {name!r} was fixed as {skeleton!r} when it was traced; trace it again "
            "to change that"
        )


def _kind(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, (tuple, list)) else ""
    return f"a {type(value).__name__}{length}"


def to_json(skeleton: Any) -> Any:
    """Return a skeleton as the manifest stores it."""
    if isinstance(skeleton, dict):
        return {"dict": [[_key_to_json(key), to_json(item)] for key, item in skeleton.items()]}
    if hasattr(skeleton, "_fields"):
        return {"named": [type(skeleton).__name__, skeleton._fields, list(map(to_json, skeleton))]}
    if isinstance(skeleton, (tuple, list)):
        return {"list" if isinstance(skeleton, list) else "tuple": list(map(to_json, skeleton))}
    return {"fixed": None} if skeleton is ... else skeleton


def _key_to_json(key: Any) -> Any:
    if isinstance(key, tuple):
        return [_key_to_json(item) for item in key]
    if key is None or isinstance(key, (str, int, float)):
        return key
    raise ArgumentError(
        f"the dict key {key!r} cannot be stored in an artifact; use strings, numbers or tuples"
    )


def _key_from_json(key: Any) -> Any:
    return tuple(map(_key_from_json, key)) if isinstance(key, list) else key


def from_json(document: Any, positions: list[int]) -> Any:
    """Invert `to_json`, and append the positions that it meets to `positions`."""
    if type(document) is int:
        positions.append(document)
    if document is None or type(document) in (int, str):
        return document
    ((kind, content),) = document.items()
    if kind == "dict":
        return {_key_from_json(key): from_json(item, positions) for key, item in content}
    if kind == "named":
        name, fields, items = content
        return _named_tuple(name, fields)(*[from_json(item, positions) for item in items])
    if kind == "fixed":
        return ...
    return {"list": list, "tuple": tuple}[kind](from_json(item, positions) for item in content)
