"""Writing StableHLO: values with operators, and the lines and regions that they add.

An operator here means exactly the StableHLO operation, so integer `/` and `%` truncate. A Python
number or a size takes the type of the other operand. Where a shape is symbolic, the dynamic form
of an operation is written, with that shape computed from the values of the named sizes.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import LimitError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.sizes import Atom, Dim, Size
from tensmith.lowering.stablehlo.spelling import ELEMENT_NAMES

INDEX = Type((), np.int64)
# A longer constant is written as hexadecimal bytes.
_READABLE_ELEMENTS = 64


@functools.lru_cache(4096)
def spell(type: Type) -> str:
    """Return a tensor type as text."""
    if any(isinstance(size, int) and size.bit_length() > 63 for size in type.shape):
        raise LimitError(f"an array {type} is past the limit of 2**47 elements; slice the work")
    extents = "".join("?x" if isinstance(size, Dim) else f"{size}x" for size in type.shape)
    return f"tensor<{extents}{ELEMENT_NAMES[type.dtype]}>"


def is_static(*shapes: Iterable[Size]) -> bool:
    """Tell whether every size in these shapes is a number."""
    return not any(isinstance(size, Dim) for shape in shapes for size in shape)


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
    if math.isfinite(value):
        # MLIR takes a number for a float only if it has a point.
        text = repr(float(value))
        return text if "." in text else text.replace("e", ".0e")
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

    __slots__ = ("name", "spelt", "type", "writer")
    __array_ufunc__ = None

    def __init__(self, writer: Writer, name: str, type: Type) -> None:
        self.writer = writer
        self.name = name
        self.type = type
        self.spelt = spell(type)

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
        return self.writer.plain(name, [self, *map(self.like, others)], self.type)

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

    def clamp(self, last: Size) -> Tensor:
        """Return the nearest of `0, ..., last` to each element."""
        return self.writer.op("clamp", [self.like(0), self, self.like(last)], self.type)

    def cast(self, type: Type) -> Tensor:
        """Return this as `type`, which differs at most in the sizes that it leaves open."""
        return self if spell(type) == self.spelt else self.writer.op("convert", [self], type)

    def reshape(self, *shape: Size) -> Tensor:
        result = Type(shape, self.dtype)
        return self if result == self.type else self.writer.shaped("reshape", [self], result)

    def broadcast(self, shape: Sequence[Size], axes: Iterable[int]) -> Tensor:
        result = Type(shape, self.dtype)
        if result == self.type:
            return self
        return self.writer.shaped(
            "broadcast_in_dim", [self], result, broadcast_dimensions=integers(axes)
        )

    def transpose(self, permutation: Sequence[int]) -> Tensor:
        if list(permutation) == sorted(permutation):
            return self
        result = Type([self.shape[axis] for axis in permutation], self.dtype)
        return self.writer.op("transpose", [self], result, permutation=integers(permutation))

    def reverse(self, axes: Sequence[int]) -> Tensor:
        return self.writer.reverse(self, axes) if axes else self

    def barrier(self) -> Tensor:
        """Return this, as a value that no compiler may look behind."""
        return self.writer.barrier(self)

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
        return self.apply("negate")

    def __abs__(self) -> Tensor:
        return self if self.dtype.kind == "u" else self.apply("abs")

    def __invert__(self) -> Tensor:
        return self.apply("not")


class Writer:
    """The lines of the function that is being written.

    `location` ends each new line. `sizes` has the sizes that the open regions have computed, and
    from the start those with a name.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.indent = "    "
        self.location = ""
        self.numbers = itertools.count()
        self.sizes = collections.ChainMap[Size | tuple[Size, ...], Tensor]()

    def fresh(self, type: Type) -> Tensor:
        return Tensor(self, f"%{next(self.numbers)}", type)

    def define(self, text: str, types: Sequence[Type]) -> list[Tensor]:
        """Add an operation, given its text after the `=`."""
        results = [self.fresh(type) for type in types]
        assigned = f"{names(results)} = " if results else ""
        self.lines.append(f"{self.indent}{assigned}{text}{self.location}")
        return results

    def plain(self, name: str, operands: Sequence[Tensor], type: Type) -> Tensor:
        """Add an elementwise operation with no attributes."""
        result = self.fresh(type)
        spelt = result.spelt
        if name == "complex" or operands[0].spelt != spelt or operands[-1].spelt != spelt:
            spelt = signature(operands, [type])
        text = f"{result.name} = stablehlo.{name} {names(operands)} : {spelt}"
        self.lines.append(f"{self.indent}{text}{self.location}")
        return result

    def ops(
        self,
        name: str,
        operands: Sequence[Tensor],
        types: Sequence[Type],
        regions: Sequence[str] = (),
        /,
        **attributes: str,
    ) -> list[Tensor]:
        """Add one of StableHLO's operations in MLIR's generic form."""
        text = f'"stablehlo.{name}"({names(operands)})'
        if regions:
            text += f" ({', '.join(regions)})"
        if attributes:
            text += f" {{{', '.join(f'{key} = {value}' for key, value in attributes.items())}}}"
        return self.define(f"{text} : {signature(operands, types)}", types)

    def op(
        self,
        name: str,
        operands: Sequence[Tensor],
        type: Type,
        regions: Sequence[str] = (),
        /,
        **attributes: str,
    ) -> Tensor:
        return self.ops(name, operands, [type], regions, **attributes)[0]

    def shaped(
        self, name: str, operands: Sequence[Tensor], type: Type, /, **attributes: str
    ) -> Tensor:
        """Add an operation whose dynamic form takes the result's shape as its last operand."""
        if is_static(type.shape):
            return self.op(name, operands, type, **attributes)
        return self.op(f"dynamic_{name}", [*operands, self.shape(type.shape)], type, **attributes)

    def barrier(self, x: Tensor) -> Tensor:
        return self.op("optimization_barrier", [x], x.type)

    def reverse(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.op("reverse", [x], x.type, dimensions=integers(axes))

    def terminate(self, terminator: str, results: Sequence[Tensor]) -> None:
        returned = f" {names(results)} : {', '.join(x.spelt for x in results)}" if results else ""
        self.lines.append(f"{self.indent}{terminator}{returned}")

    def region(self, types: Iterable[Type], body: Callable[..., Sequence[Tensor]]) -> str:
        """Return a region as text. It may use the values around it."""
        arguments = [self.fresh(type) for type in types]
        declared = ", ".join(f"{x.name}: {x.spelt}" for x in arguments)
        outer = self.lines, self.indent, self.sizes
        self.lines = ["{", f"{self.indent}^bb0({declared}):"] if declared else ["{"]
        self.indent, self.sizes = f"{self.indent}  ", self.sizes.new_child()
        self.terminate("stablehlo.return", body(*arguments))
        lines = self.lines
        self.lines, self.indent, self.sizes = outer
        return "\n".join([*lines, f"{self.indent}}}"])

    def loop(
        self,
        initial: Sequence[Tensor],
        cond: Callable[..., Sequence[Tensor]],
        body: Callable[..., Sequence[Tensor]],
        /,
        **attributes: str,
    ) -> list[Tensor]:
        types = [x.type for x in initial]
        regions = [self.region(types, f) for f in (cond, body)]
        return self.ops("while", initial, types, regions, **attributes)

    def constant(self, value: Any) -> Tensor:
        array = np.asarray(value)
        type = Type(array.shape, array.dtype)
        if array.size > _READABLE_ELEMENTS and array.dtype.kind != "b":
            text = f'"0x{array.astype(array.dtype.newbyteorder("<")).tobytes().hex()}"'
        else:
            text = _literal(array) if array.size else ""
        return self.define(f"stablehlo.constant dense<{text}> : {spell(type)}", [type])[0]

    def full(self, type: Type, value: Any) -> Tensor:
        """Return a number or a size everywhere."""
        if isinstance(value, Dim):
            return self.size(value).astype(type.dtype).broadcast(type.shape, ())
        if not is_static(type.shape):
            return self.full(Type((), type.dtype), value).broadcast(type.shape, ())
        with np.errstate(over="ignore"):
            text = _literal(np.asarray(value, type.dtype)) if type.size else ""
        return self.define(f"stablehlo.constant dense<{text}> : {spell(type)}", [type])[0]

    def iota(self, shape: Sequence[Size], axis: int) -> Tensor:
        return self.shaped("iota", [], Type(shape, np.int64), iota_dimension=f"{axis} : i64")

    def size(self, size: Size) -> Tensor:
        """Return the value of a size."""
        if not isinstance(size, Dim):
            return self.full(INDEX, size)
        if size not in self.sizes:
            terms = []
            for monomial, coefficient in size.terms:
                factors = [self.size(coefficient)] if coefficient != 1 or not monomial else []
                terms.append(
                    functools.reduce(Tensor.__mul__, factors + [*map(self._atom, monomial)])
                )
            self.sizes[size] = functools.reduce(Tensor.__add__, terms)
        return self.sizes[size]

    def shape(self, shape: Sequence[Size]) -> Tensor:
        """Return sizes as a vector."""
        shape = tuple(shape)
        if is_static(shape):
            return self.constant(np.array(shape, np.int64))
        if shape not in self.sizes:
            self.sizes[shape] = self.vector([self.size(size) for size in shape])
        return self.sizes[shape]

    def vector(self, scalars: Sequence[Tensor]) -> Tensor:
        parts, type = [x.reshape(1) for x in scalars], Type([len(scalars)], np.int64)
        return self.op("concatenate", parts, type, dimension="0 : i64") if parts[1:] else parts[0]

    def _atom(self, atom: Atom) -> Tensor:
        if not atom.operands:
            return self.sizes[sizes.symbol(atom.name)]
        a, b = map(self.size, atom.operands)
        if atom.name in ("min", "max"):
            return a.apply(f"{atom.name}imum", b)
        if all(sizes.known(0, size) for size in atom.operands):
            return a / b if atom.name == "floordiv" else a % b
        return self.rounded_down(atom.name, a, b)

    def rounded_down(self, name: str, a: Tensor, b: Tensor) -> Tensor:
        """Return the "floordiv" or the "mod" of sizes that may be negative."""
        raise NotImplementedError


def names(values: Iterable[Tensor]) -> str:
    """Return values as a list of operands."""
    return ", ".join([x.name for x in values])


def signature(operands: Iterable[Tensor], types: Iterable[Type]) -> str:
    """Return the type of an operation."""
    return f"({', '.join([x.spelt for x in operands])}) -> ({', '.join(map(spell, types))})"
