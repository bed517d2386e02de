"""Writing StableHLO: values with operators, and the lines and regions that they add.

An operator here means exactly the StableHLO operation, so integer `/` and `%` truncate. A Python
number takes the type of the other operand.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.graph import DTYPE_NAMES, Type

# A longer constant is written as hexadecimal bytes.
_READABLE_ELEMENTS = 64
_ELEMENTS = {"bool": "i1", "c64": "complex<f32>", "c128": "complex<f64>"}


def spell(type: Type) -> str:
    """Return a tensor type as text."""
    name = DTYPE_NAMES[type.dtype]
    element = _ELEMENTS.get(name, name.replace("u", "ui"))
    return f"tensor<{''.join(f'{size}x' for size in type.shape)}{element}>"


def integers(values: Iterable[Any]) -> str:
    """Return an attribute that holds a list of integers."""
    text = ", ".join(map(str, values))
    return f"array<i64: {text}>" if text else "array<i64>"


def _literal(value: Any) -> str:
    if value.ndim:
        return f"[{', '.join(map(_literal, value))}]"
    if value.dtype.kind == "c":
        return f"({_literal(value.real)}, {_literal(value.imag)})"
    if value.dtype.kind != "f":
        return str(value).lower()
    if np.isfinite(value):
        return np.format_float_scientific(float(value), trim="0")
    return f"0x{int(value.view(f'u{value.itemsize}')):X}"


def _binary(name: str, *, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return self.like(other).apply(name, self) if reflected else self.apply(name, other)

    return method


def _comparison(direction: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: self.writer.op(
        "compare",
        [self, self.like(other)],
        Type(self.shape, np.bool_),
        comparison_direction=f"#stablehlo<comparison_direction {direction}>",
    )


class Tensor:
    """A value in the text."""

    __slots__ = ("name", "type", "writer")
    __array_ufunc__ = None

    def __init__(self, writer: Writer, name: str, type: Type) -> None:
        self.writer = writer
        self.name = name
        self.type = type

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    def like(self, other: Any) -> Tensor:
        """Return a number as a tensor of this type, and a tensor as it is."""
        return other if isinstance(other, Tensor) else self.writer.full(self.type, other)

    def apply(self, name: str, *others: Any) -> Tensor:
        """Apply an operation whose operands and result all have this type."""
        names = ", ".join(x.name for x in [self, *map(self.like, others)])
        return self.writer.define(f"stablehlo.{name} {names} : {spell(self.type)}", [self.type])[0]

    def retype(self, name: str, dtype: Any, *others: Tensor) -> Tensor:
        """Apply an elementwise operation whose result has another dtype."""
        return self.writer.op(name, [self, *others], Type(self.shape, dtype))

    def astype(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.retype("convert", dtype)

    def view(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.retype("bitcast_convert", dtype)

    def choose(self, on_true: Any, on_false: Any) -> Tensor:
        """Select by this mask. One of the choices may be a number."""
        model = on_true if isinstance(on_true, Tensor) else on_false
        operands = [self, model.like(on_true), model.like(on_false)]
        return self.writer.op("select", operands, model.type)

    def clamp(self, last: int) -> Tensor:
        return self.apply("minimum", last).apply("maximum", 0)

    def reshape(self, *shape: int) -> Tensor:
        result = Type(shape, self.dtype)
        return self if result == self.type else self.writer.op("reshape", [self], result)

    def broadcast(self, shape: Sequence[Any], axes: Iterable[int]) -> Tensor:
        result = Type(shape, self.dtype)
        if result == self.type:
            return self
        return self.writer.op(
            "broadcast_in_dim", [self], result, broadcast_dimensions=integers(axes)
        )

    def transpose(self, permutation: Sequence[int]) -> Tensor:
        if list(permutation) == sorted(permutation):
            return self
        result = Type([self.shape[axis] for axis in permutation], self.dtype)
        return self.writer.op("transpose", [self], result, permutation=integers(permutation))

    def reverse(self, axes: Sequence[int]) -> Tensor:
        if not axes:
            return self
        if self.dtype.kind == "u":
            # IREE reverses only signed integers.
            return self.view(f"i{self.dtype.itemsize}").reverse(axes).view(self.dtype)
        return self.writer.op("reverse", [self], self.type, dimensions=integers(axes))

    __add__ = __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__ = __rmul__ = _binary("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __mod__ = _binary("remainder")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __le__ = _comparison("LT"), _comparison("LE")
    __gt__, __ge__ = _comparison("GT"), _comparison("GE")
    equals, differs = _comparison("EQ"), _comparison("NE")

    def __neg__(self) -> Tensor:
        return 0 - self if self.dtype.kind == "u" else self.apply("negate")

    def __abs__(self) -> Tensor:
        return self if self.dtype.kind == "u" else self.apply("abs")

    def __invert__(self) -> Tensor:
        return self.apply("not")


class Writer:
    """The lines of the region that is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers = itertools.count()

    def fresh(self, type: Type) -> Tensor:
        return Tensor(self, f"%{next(self.numbers)}", type)

    def define(self, text: str, types: Sequence[Type]) -> list[Tensor]:
        results = [self.fresh(type) for type in types]
        self.lines += f"{', '.join(x.name for x in results)} = {text}".split("\n")
        return results

    def ops(
        self,
        name: str,
        operands: Sequence[Tensor],
        types: Sequence[Type],
        regions: Sequence[str] = (),
        **attributes: str,
    ) -> list[Tensor]:
        """Add an operation in MLIR's generic form. A name with no dialect is StableHLO's."""
        name = name if "." in name else f"stablehlo.{name}"
        text = f'"{name}"({", ".join(x.name for x in operands)})'
        if regions:
            text += f" ({', '.join(regions)})"
        if attributes:
            text += f" {{{', '.join(f'{key} = {value}' for key, value in attributes.items())}}}"
        taken, made = (", ".join(map(spell, ts)) for ts in ([x.type for x in operands], types))
        return self.define(f"{text} : ({taken}) -> ({made})", types)

    def op(
        self,
        name: str,
        operands: Sequence[Tensor],
        type: Type,
        regions: Sequence[str] = (),
        **attributes: str,
    ) -> Tensor:
        return self.ops(name, operands, [type], regions, **attributes)[0]

    def block(
        self, types: Iterable[Type], body: Callable[..., Sequence[Tensor]], terminator: str
    ) -> tuple[str, list[str], Sequence[Tensor]]:
        """Run `body` on fresh arguments. Return their declaration, its lines and its results."""
        arguments = [self.fresh(type) for type in types]
        outer, self.lines = self.lines, []
        results = body(*arguments)
        names, spelt = ", ".join(x.name for x in results), [spell(x.type) for x in results]
        self.lines.append(f"{terminator} {names} : {', '.join(spelt)}" if results else terminator)
        lines, self.lines = [f"  {line}" for line in self.lines], outer
        return ", ".join(f"{x.name}: {spell(x.type)}" for x in arguments), lines, results

    def region(self, types: Iterable[Type], body: Callable[..., Sequence[Tensor]]) -> str:
        """Return a region as text. It may use the values around it."""
        declared, lines, _ = self.block(types, body, "stablehlo.return")
        return "\n".join(["{", *([f"^bb0({declared}):"] if declared else []), *lines, "}"])

    def constant(self, value: Any) -> Tensor:
        array = np.asarray(value)
        type = Type(array.shape, array.dtype)
        if array.size > _READABLE_ELEMENTS and array.dtype.kind != "b":
            text = f'"0x{array.astype(array.dtype.newbyteorder("<")).tobytes().hex()}"'
        else:
            text = _literal(array) if array.size else ""
        return self.define(f"stablehlo.constant dense<{text}> : {spell(type)}", [type])[0]

    def full(self, type: Type, value: Any) -> Tensor:
        text = _literal(np.asarray(value, type.dtype))
        return self.define(f"stablehlo.constant dense<{text}> : {spell(type)}", [type])[0]

    def iota(self, shape: Sequence[Any], axis: int) -> Tensor:
        return self.op("iota", [], Type(shape, np.int64), iota_dimension=f"{axis} : i64")

    def loop(
        self,
        initial: Sequence[Tensor],
        cond: Callable[..., Sequence[Tensor]],
        body: Callable[..., Sequence[Tensor]],
    ) -> list[Tensor]:
        types = [x.type for x in initial]
        return self.ops("while", initial, types, [self.region(types, f) for f in (cond, body)])
