"""Named inputs: which argument goes where, what it converts to, and the sizes that it sets.

Compiled code checks nothing, so every array passes through `convert` and has its shape checked,
or has the very type and layout of one that did.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import DTypeError, InputError, ShapeError
from tensmith.runtime import nesting, sizes
from tensmith.runtime.sizes import Expression

Array: TypeAlias = np.ndarray[Any, Any]
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@dataclasses.dataclass(frozen=True, slots=True, eq=False, repr=False)
class Input:
    """One array that a function takes. A symbolic size in `shape` equals its text, as `"n"`."""

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    default: Array | None = None

    def __repr__(self) -> str:
        optional = "" if self.default is None else " = default"
        return f"{show_name(self.name)}: {show_type(self.dtype, self.shape)}{optional}"


def show_name(name: str) -> str:
    """Return a name that stays on one line."""
    return name if name.isprintable() else repr(name)


def show_type(dtype: np.dtype[Any], shape: Iterable[Any]) -> str:
    """Return a type as messages and the command line spell it: `f64[n,3]`."""
    name = f"{dtype.kind}{8 * dtype.itemsize}" if dtype.kind in "iufc" else str(dtype)
    return f"{name}[{','.join(map(str, shape))}]"


def _is_python_data(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_is_python_data, value))
    return isinstance(value, (int, float, complex, range)) and not isinstance(value, np.generic)


def as_array(value: Any, name: str) -> Array:
    """Return any array-like as a NumPy array, unless that would lose part of its meaning."""
    if isinstance(value, np.ndarray) and hasattr(value, "_mask"):
        raise DTypeError(
            f"the input {name!r} is a masked array, whose mask would be lost; "
            "pass its .filled(value), and the mask as another input"
        )
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ShapeError(f"the input {name!r} is not a rectangular array: {error}") from None


def convert(value: Any, dtype: np.dtype[Any], name: str) -> Array:
    """Return `value` as a contiguous, aligned, native array of `dtype`, if that is safe."""
    if type(value) is np.ndarray and value.dtype == dtype:
        flags = value.flags
        return value if flags.c_contiguous and flags.aligned else value.copy()
    if type(value) is float and dtype.kind in "fc":
        return np.array(value, dtype)
    array = as_array(value, name)
    if array.dtype != dtype and not np.can_cast(array.dtype, dtype):
        # Python numbers are weak: they take any dtype of their own kind or a wider one.
        rank = _KIND_RANKS.get(array.dtype.kind, 1) if array.size else 0
        if not _is_python_data(value) or rank > _KIND_RANKS[dtype.kind]:
            numeric = array.dtype.kind in _KIND_RANKS
            came = array.dtype.name if numeric or array is value else type(value).__name__
            message = f"the input {name!r} must be {dtype} or cast safely; got {came}"
            if numeric:
                message += f"; if that loss is meant, pass np.asarray(...).astype(np.{dtype})"
            raise DTypeError(message)
        try:
            array = np.array(value, dtype)
        except (OverflowError, TypeError) as error:
            message = f"the input {name!r} does not fit {dtype}: {error}"
            if dtype == np.int64:
                message += "; for a larger integer, pass np.uint64(...) or float(...)"
            raise DTypeError(message) from None
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


class Signature:
    """The inputs of a function, and the parameters that group them.

    `shapes` are the inputs' shapes as expressions, and `parameters` maps each name that a caller
    may give to its skeleton. Every symbol is, on its own, the size of an axis of some input.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        shapes: Sequence[Sequence[Expression]],
        parameters: Mapping[str, Any],
    ) -> None:
        self.inputs = tuple(inputs)
        self.shapes = shapes
        self.parameters = parameters
        self.symbols = sizes.names(size for shape in shapes for size in shape if type(size) is str)
        self._leaves = {input.name: i for i, input in enumerate(inputs)}
        self._names = {**parameters, **self._leaves}
        self._nested = parameters != self._leaves

    def __str__(self) -> str:
        return f"({', '.join(map(repr, self.inputs))})"

    def arrange(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return the argument for each input, in order. Nested ones may also be given flat."""
        if not (kwargs or self._nested) and len(args) == len(self.inputs):
            return list(args)
        nested = self._nested and len(args) <= len(self.parameters)
        order = self.parameters if nested and any(map(nesting.is_container, args)) else self._leaves
        if len(args) > len(order):
            raise InputError(f"{len(args)} arguments were given for the inputs {self}")
        found: list[tuple[int, Any]] = []
        for (name, skeleton), value in zip(order.items(), args, strict=False):
            nesting.match(skeleton, value, name, found)
        for name, value in kwargs.items():
            if name not in self._names:
                raise InputError(f"there is no input {name!r}; the inputs are {self}")
            nesting.match(self._names[name], value, name, found)
        given = dict(found)
        if len(given) < len(found):
            places = [place for place, _ in found]
            twice = next(place for place in places if places.count(place) > 1)
            raise InputError(f"the input {self.inputs[twice].name!r} was given twice")
        if len(given) < len(self.inputs):
            given.update(self._defaults(given))
        return [given[i] for i in range(len(self.inputs))]

    def _defaults(self, given: Mapping[int, Any]) -> dict[int, Any]:
        """Return the default of each input that is not given, by its place."""
        absent = {i: input for i, input in enumerate(self.inputs) if i not in given}
        if missing := [repr(input.name) for input in absent.values() if input.default is None]:
            subject = "input {} is" if len(missing) == 1 else "inputs {} are"
            raise InputError(
                f"the {subject.format(', '.join(missing))} missing; the inputs are {self}"
            )
        return {i: input.default for i, input in absent.items()}

    def read_sizes(self, shapes: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
        """Return the symbols' values, given the shape of each argument."""
        values: dict[str, Any] = {}
        origins: dict[str, int] = {}
        for i, (declared, shape) in enumerate(zip(self.shapes, shapes, strict=True)):
            if len(declared) != len(shape):
                raise self._misfit(i, shape, f"; it has {len(shape)} axes, not {len(declared)}")
            for size, length in zip(declared, shape, strict=True):
                if type(size) is int and size != length:
                    raise self._misfit(i, shape, "")
                if type(size) is str:
                    first = origins.setdefault(size, i)
                    if values.setdefault(size, length) != length:
                        origin = self.inputs[first]
                        source = f"the input {origin.name!r}"
                        if origin.default is not None:
                            source += " (or its default)"
                        raise self._misfit(i, shape, f", but {source} sets {size}={values[size]}")
        return values

    def check_derived(self, shapes: Sequence[tuple[int, ...]], values: Mapping[str, int]) -> None:
        """Check the sizes that are computed from symbols, such as `3*n`."""
        for i, (declared, shape) in enumerate(zip(self.shapes, shapes, strict=True)):
            for size, length in zip(declared, shape, strict=True):
                if type(size) is list and sizes.evaluate(size, values) != length:
                    raise self._misfit(i, shape, f", with {sizes.show_values(values)}")

    def _misfit(self, i: int, shape: tuple[Any, ...], reason: str) -> ShapeError:
        declared = ", ".join(map(sizes.show, self.shapes[i])) + "," * (len(self.shapes[i]) == 1)
        return ShapeError(
            f"the input {self.inputs[i].name!r} must have the shape ({declared}); "
            f"got {shape}{reason}"
        )

    def converted(self, values: Sequence[Any]) -> list[Array]:
        """Convert one value for each input to an array that compiled code can read."""
        return [convert(x, i.dtype, i.name) for x, i in zip(values, self.inputs, strict=True)]

    def check_sizes(self, values: Mapping[str, Any], *, complete: bool = True) -> dict[str, int]:
        """Check sizes that a user gave by name, and return them in the order of `symbols`."""
        known = ", ".join(self.symbols) or "none"
        for name, value in values.items():
            if name not in self.symbols:
                raise ShapeError(f"there is no size {name!r}; the symbolic sizes are: {known}")
            if not isinstance(value, (int, np.integer)) or isinstance(value, bool) or value < 0:
                raise ShapeError(f"the size {name} must be an integer from 0 up; got {value!r}")
        if complete and (missing := [name for name in self.symbols if name not in values]):
            raise ShapeError(f"no value was given for the size {', '.join(missing)}")
        return {name: operator.index(values[name]) for name in self.symbols if name in values}
