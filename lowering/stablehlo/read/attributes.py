"""MLIR's types, attributes and locations as Python values.

The bindings have no classes for StableHLO's own attributes, so those are read from their text.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import DTypeError, StableHLOError
from tensmith.frontend.graph import Source, Type
from tensmith.lowering.stablehlo.read.parsing import Mlir
from tensmith.lowering.stablehlo.spelling import ELEMENT_NAMES

_DTYPES = {name: dtype for dtype, name in ELEMENT_NAMES.items()}
_ENUM = re.compile(r"#\w+<\w+ (\w+)>")
_FIELD = re.compile(r"(\w+) = (?:\[([^\]]*)\]|([\w.+-]+))")
_DENSE = re.compile(r"dense<(.*)> : tensor<((?:\d+x)*)(.*)>\)", re.DOTALL)
_NUMBER = re.compile(r"0x[0-9A-Fa-f]+|[-+]?\d[\d.]*(?:[eE][-+]?\d+)?")


class Declared(NamedTuple):
    """A tensor type as the text gives it. None in `shape` is a `?`."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]

    def fixed_shape(self) -> tuple[int, ...]:
        """Return the shape, which must have no `?`."""
        if None in self.shape:
            raise StableHLOError("the result has a size that nothing in the text decides")
        return tuple(size for size in self.shape if size is not None)

    def admits(self, type: Type) -> bool:
        """Tell whether a value of `type` can be of this type."""
        if type.dtype != self.dtype:
            return False
        if type.shape == self.shape:
            return True
        return type.ndim == len(self.shape) and all(
            declared in (None, size) or not isinstance(size, int)
            for declared, size in zip(self.shape, type.shape, strict=True)
        )


def read_dtype(name: str) -> np.dtype[Any]:
    """Return the dtype of an element type."""
    if name not in _DTYPES:
        raise DTypeError(
            f"the element type {name} is not supported; use i1, an integer of 8 to 64 bits, "
            "f32, f64 or a complex of those"
        )
    return _DTYPES[name]


def read_type(type: Mlir) -> Declared | None:
    """Return a tensor type, or None for a token or a tuple."""
    if str(type).startswith(("!stablehlo.token", "tuple<")):
        return None
    if _kind(type) != "RankedTensorType":
        raise StableHLOError(f"the type {type} is not a tensor of known rank")
    shape = tuple(None if size < 0 else size for size in type.shape)
    return Declared(shape, read_dtype(str(type.element_type)))


def read_source(location: Mlir) -> Source:
    """Return the outermost name and the innermost line in a location. Either may be missing."""
    name, pending = "", [location]
    while pending:
        location = pending.pop()
        kind = _kind(location)
        if kind == "FileLineColLoc":
            return Source(name, location.filename, location.start_line)
        if kind == "NameLoc":
            name = name or location.name_str
            pending.append(location.child_loc)
        elif kind == "CallSiteLoc":
            pending += [location.caller, location.callee]
        elif kind == "FusedLoc":
            pending += reversed(location.locations)
    return Source(name)


def read_attribute(operation: Mlir, name: str, default: Any = None) -> Any:
    """Return an attribute of an operation, as `Operation.attribute` describes."""
    attributes = operation.attributes
    if name not in attributes:
        return default
    try:
        attribute = attributes[name]
    except TypeError:
        # The bindings refuse to hand over complex elements, but they print them.
        named = (attributes[i] for i in range(len(attributes)))
        return _printed_elements(str(next(each for each in named if each.name == name)))
    return _value(attribute)


def _kind(thing: Mlir) -> str:
    return type(thing).__name__


def _value(attribute: Mlir) -> Any:
    return _READERS.get(_kind(attribute), _printed)(attribute)


def _elements(attribute: Mlir) -> Any:
    element = str(attribute.type.element_type)
    dtype = np.dtype(np.int64) if element == "index" else read_dtype(element)
    view = np.asarray(attribute)
    # The copy outlives the context that the view points into.
    copy = np.array(view.flat[0] if attribute.is_splat and view.size else view, dtype)
    return np.broadcast_to(copy, view.shape)


def _printed_elements(text: str) -> Any:
    found = _DENSE.search(text)
    if found is None:
        raise StableHLOError("a constant is not written as dense<...>")
    body, extents, element = found.groups()
    shape, dtype = tuple(map(int, extents.split("x")[:-1])), read_dtype(element)
    if body.startswith('"'):
        values = np.frombuffer(bytes.fromhex(body[3:-1]), dtype)
    else:
        part = np.finfo(dtype).dtype
        values = np.array([_float(x, part) for x in _NUMBER.findall(body)], part).view(dtype)
    return np.broadcast_to(values.reshape(() if values.size == 1 else shape), shape)


def _float(text: str, dtype: np.dtype[Any]) -> Any:
    if text.startswith("0x"):
        return np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)
    return dtype.type(text)


def _field(items: str, word: str) -> Any:
    if word:
        return int(word) if word.lstrip("-").isdigit() else word
    return tuple(_field("", item) for item in items.replace(",", " ").split())


def _printed(attribute: Mlir) -> Any:
    text = str(attribute)
    if text.startswith(("dense_resource", "sparse")):
        raise StableHLOError("a constant is not written as dense<...>")
    if enum := _ENUM.fullmatch(text):
        return enum[1]
    if text.startswith("#stablehlo.") and not text.startswith("#stablehlo.conv"):
        return {key: _field(items, word) for key, items, word in _FIELD.findall(text)}
    return text


def _string(attribute: Mlir) -> str:
    try:
        text: str = attribute.value_bytes.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        # A custom call may keep any bytes in a string.
        text = attribute.value_bytes.decode("latin-1")
    return text


def _dictionary(attribute: Mlir) -> dict[str, Any]:
    entries = (attribute[i] for i in range(len(attribute)))
    return {entry.name: _value(entry.attr) for entry in entries}


_READERS: dict[str, Callable[[Mlir], Any]] = {
    **dict.fromkeys(
        ["BoolAttr", "IntegerAttr", "FloatAttr", "FlatSymbolRefAttr"],
        lambda attribute: attribute.value,
    ),
    **dict.fromkeys(["DenseI64ArrayAttr", "DenseI32ArrayAttr", "DenseBoolArrayAttr"], tuple),
    **dict.fromkeys(
        ["DenseElementsAttr", "DenseIntElementsAttr", "DenseFPElementsAttr"], _elements
    ),
    "StringAttr": _string,
    "ArrayAttr": lambda attribute: tuple(_value(attribute[i]) for i in range(len(attribute))),
    "DictAttr": _dictionary,
    "UnitAttr": lambda attribute: True,
}
