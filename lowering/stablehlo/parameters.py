"""A primitive's parameters as an attribute, and back.

A bool, an integer, a string and a tuple are MLIR's own. Anything else is a dictionary with one
entry, whose key says what it is, and None is an empty one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensmith.errors import LimitError
from tensmith.frontend.graph import Graph
from tensmith.frontend.sizes import Dim, Size, size_from_json, size_to_json
from tensmith.lowering.stablehlo.spelling import quoted

# A short product of sums can stand for any number of terms.
MAX_TERMS = 4096


def write_parameters(params: Mapping[str, Any], function: Callable[[Graph], str]) -> str:
    """Return a dictionary attribute. `function` writes a graph, and gives its symbol."""
    keys = (key if key.isascii() and key.isidentifier() else quoted(key) for key in params)
    values = (write_value(value, function) for value in params.values())
    entries = map("{} = {}".format, keys, values)
    return f"{{{', '.join(entries)}}}"


def write_value(value: Any, function: Callable[[Graph], str]) -> str:
    """Return one parameter as an attribute."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, bool) or isinstance(value, int) and value.bit_length() < 64:
        return str(value).lower()
    if isinstance(value, (tuple, list)):
        return f"[{', '.join(write_value(item, function) for item in value)}]"
    if isinstance(value, Graph):
        return f"{{graph = {function(value)}}}"
    return write_parameters(_tagged(value), function)


def _tagged(value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    if isinstance(value, int):
        return {"integer": hex(value)}
    if isinstance(value, float):
        return {"float": repr(value)}
    if isinstance(value, complex):
        return {"complex": repr(value)}
    if isinstance(value, Dim):
        return {"size": size_to_json(value)}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, np.ndarray):
        return {"array": (value.dtype.name, value.shape, value.tobytes().hex())}
    raise TypeError(f"a parameter of type {type(value).__name__} cannot be written")


def read_parameters(
    attribute: Mapping[str, Any], graph: Callable[[str], Graph] | None = None
) -> dict[str, Any]:
    """Invert `write_parameters`, given the attribute as Python values. `graph` reads a function."""
    readers = {**_READERS, "graph": graph} if graph else _READERS

    def value(item: Any) -> Any:
        if not isinstance(item, dict):
            return tuple(map(value, item)) if isinstance(item, tuple) else item
        return next((readers[kind](content) for kind, content in item.items()), None)

    return {key: value(item) for key, item in attribute.items()}


def _size(document: Any) -> Size:
    def as_lists(item: Any) -> Any:
        return list(map(as_lists, item)) if isinstance(item, tuple) else item

    if _term_count(document) > MAX_TERMS:
        raise LimitError(f"a size has more than {MAX_TERMS} terms once it is multiplied out")
    return size_from_json(as_lists(document))


def _term_count(document: Any) -> int:
    """Return a bound on the terms of a size, those inside its atoms included."""
    if not isinstance(document, tuple):
        return 1
    counts = [min(_term_count(operand), MAX_TERMS + 1) for operand in document[1:]]
    return math.prod(counts) if document[0] == "mul" else sum(counts)


_READERS: dict[str, Callable[[Any], Any]] = {
    "integer": lambda text: int(text, 16),
    "float": float,
    "complex": complex,
    "size": _size,
    "dtype": np.dtype,
    "array": lambda parts: np.frombuffer(bytes.fromhex(parts[2]), parts[0]).reshape(parts[1]),
}
