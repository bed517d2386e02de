"""Run-time numbers inside a kernel: scalars and vectors, real and complex.

Operators emit code. A Python number takes the other operand's dtype, and a scalar is repeated to
meet a vector. Anything else must match: convert with `astype`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensmith.frontend.primitives.elementwise import real_dtype as real_dtype

if TYPE_CHECKING:
    from tensmith.lowering.codegen.builder import Builder
    from tensmith.lowering.codegen.functions import Function

BOOL, INDEX = np.dtype(np.bool_), np.dtype(np.int64)
ADDRESS = np.dtype(object)


@functools.cache
def mlir_type(dtype: np.dtype[Any], lanes: int = 1) -> str:
    """Spell a register type. Signedness lives in the operations, not in the type."""
    if dtype == ADDRESS:
        return "!llvm.ptr"
    name = "i1" if dtype == BOOL else f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return name if lanes == 1 else f"vector<{lanes}x{name}>"


def _for_dtype(names: str, dtype: np.dtype[Any]) -> str:
    """Pick the float, the signed or the unsigned one of three names. Booleans are unsigned."""
    floating, signed, unsigned = names.split()
    return {"f": floating, "i": signed}.get(dtype.kind, unsigned)


def _operator(
    names: str, *, reflected: bool = False, neutral: int | None = None
) -> Callable[[Value, Any], Any]:
    """`names` has the float, signed and unsigned instruction. `x op neutral` is `x` for ints."""

    def method(self: Value, other: Any) -> Any:
        if not isinstance(other, (Value, int, float, np.integer, np.floating, np.bool_)):
            return NotImplemented
        if self.dtype.kind in "iu" and isinstance(other, int) and other == neutral:
            return self
        a, b = self.k.match(*((other, self) if reflected else (self, other)))
        name = _for_dtype(names, a.dtype)
        assert name != "-", f"no such operation on {a.dtype}"
        return self.k.pure(f"llvm.{name} {a.name}, {b.name} : {a.type}", a.dtype, a.lanes)

    return method


def _comparison(names: str) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        if isinstance(other, Complex):
            return NotImplemented
        a, b = self.k.match(self, other)
        instruction = "fcmp" if a.dtype.kind == "f" else "icmp"
        test = f'{instruction} "{_for_dtype(names, a.dtype)}"'
        return self.k.pure(f"llvm.{test} {a.name}, {b.name} : {a.type}", BOOL, a.lanes)

    return method


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda self: self.k.intrinsic(name, self)


class Value:
    """A real scalar (`lanes == 1`) or vector. Integer `//` and `%` truncate, and trap on 0.

    A product that feeds a sum may be fused with it; `rounded` prevents that.
    """

    __slots__ = ("dtype", "function", "k", "lanes", "literal", "local_name")
    __array_ufunc__ = None

    def __init__(
        self, k: Builder, name: str, dtype: np.dtype[Any], lanes: int = 1, literal: str = ""
    ) -> None:
        self.k = k
        self.function: Function = k.function
        self.local_name = name
        self.dtype = dtype
        self.lanes = lanes
        self.literal = literal

    @property
    def name(self) -> str:
        """The value's name in the function that is being written, which may have to capture it."""
        function = self.k.function
        return self.local_name if function is self.function else function.reach(self).local_name

    @property
    def type(self) -> str:
        return mlir_type(self.dtype, self.lanes)

    def __repr__(self) -> str:
        return f"Value({self.type})"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth yet; use k.when or k.select")

    def __hash__(self) -> int:
        return id(self)

    __add__ = _operator("fadd add add", neutral=0)
    __radd__ = _operator("fadd add add", reflected=True, neutral=0)
    __sub__ = _operator("fsub sub sub", neutral=0)
    __rsub__ = _operator("fsub sub sub", reflected=True)
    __mul__ = _operator("fmul mul mul", neutral=1)
    __rmul__ = _operator("fmul mul mul", reflected=True, neutral=1)
    __truediv__ = _operator("fdiv - -")
    __rtruediv__ = _operator("fdiv - -", reflected=True)
    __floordiv__ = _operator("- sdiv udiv", neutral=1)
    __rfloordiv__ = _operator("- sdiv udiv", reflected=True)
    __mod__ = _operator("- srem urem")
    __rmod__ = _operator("- srem urem", reflected=True)
    __and__ = __rand__ = _operator("- and and")
    __or__ = __ror__ = _operator("- or or", neutral=0)
    __xor__ = __rxor__ = _operator("- xor xor", neutral=0)
    __lshift__ = _operator("- shl shl", neutral=0)
    __rlshift__ = _operator("- shl shl", reflected=True)
    __rshift__ = _operator("- ashr lshr", neutral=0)
    __rrshift__ = _operator("- ashr lshr", reflected=True)
    __lt__ = _comparison("olt slt ult")
    __le__ = _comparison("ole sle ule")
    __gt__ = _comparison("ogt sgt ugt")
    __ge__ = _comparison("oge sge uge")

    def __eq__(self, other: object) -> Any:
        return _comparison("oeq eq eq")(self, other)

    def __ne__(self, other: object) -> Any:
        return _comparison("une ne ne")(self, other)

    sqrt = _intrinsic("sqrt")
    # These four need `target.rounds`.
    floor = _intrinsic("floor")
    ceil = _intrinsic("ceil")
    trunc = _intrinsic("trunc")
    rint = _intrinsic("roundeven")

    def __neg__(self) -> Value:
        if self.dtype.kind != "f":
            negated: Value = 0 - self
            return negated
        return self.k.pure(f"llvm.fneg {self.name} : {self.type}", self.dtype, self.lanes)

    def __invert__(self) -> Value:
        return self ^ self.k.constant(-1, self.dtype)  # type: ignore[no-any-return]

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return self.k.intrinsic("fabs", self)
        larger: Value = self.k.maximum(self, -self) if self.dtype.kind == "i" else self
        return larger

    def copysign(self, sign: Value) -> Value:
        return self.k.intrinsic("copysign", self, sign)

    def rounded(self) -> Value:
        """Return this value, rounded now: what uses it cannot be fused with what made it."""
        return self.k.intrinsic("arithmetic.fence", self) if self.k.target.fma else self

    # What makes a real number pass for a complex one, so that one algorithm serves both.
    @property
    def real(self) -> Value:
        return self

    @property
    def imag(self) -> Value:
        zero: Value = self.k.constant(0, self.dtype, self.lanes)
        return zero

    def conj(self) -> Value:
        return self

    def abs2(self) -> Value:
        """Return the squared modulus."""
        return self * self  # type: ignore[no-any-return]

    def abs1(self) -> Value:
        """Return `|real| + |imag|`."""
        return abs(self)

    def _cast(self, instruction: str, dtype: np.dtype[Any], lanes: int) -> Value:
        target = mlir_type(dtype, lanes)
        if target == self.type:
            return Value(self.k, self.name, dtype, lanes, self.literal)
        return self.k.pure(
            f"llvm.{instruction} {self.name} : {self.type} to {target}", dtype, lanes
        )

    def astype(self, dtype: Any) -> Value:
        """Convert by value. A float that the integer type cannot hold gives some integer."""
        old, new = self.dtype, np.dtype(dtype)
        if new == BOOL:
            truth: Value = self if old == BOOL else self != 0
            return truth
        wider = old == BOOL or new.itemsize > old.itemsize
        if old.kind == "f" and new.kind != "f":
            cast = self._cast("fptosi" if new.kind == "i" else "fptoui", new, self.lanes)
            return self.k.pure(f"llvm.freeze {cast.name} : {cast.type}", new, self.lanes)
        if new.kind != "f":
            name = ("sext" if old.kind == "i" else "zext") if wider else "trunc"
        elif old.kind == "f":
            name = "fpext" if wider else "fptrunc"
        else:
            name = "sitofp" if old.kind == "i" else "uitofp"
        return self._cast(name, new, self.lanes)

    def view(self, dtype: Any) -> Value:
        """Read the same bits as another dtype. The lanes change if its width differs."""
        dtype = np.dtype(dtype)
        return self._cast("bitcast", dtype, self.lanes * self.dtype.itemsize // dtype.itemsize)

    def splat(self, lanes: int) -> Value:
        """Repeat a scalar in every lane."""
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes meet {lanes}"
        first: Value = self.k.constant(0, self.dtype, lanes).with_lane(0, self)
        return first.shuffle([0] * lanes)

    def lane(self, index: Index) -> Value:
        """Extract one lane. A scalar is its own every lane."""
        if self.lanes == 1:
            return self
        position = self.k.value(index).name
        text = f"llvm.extractelement {self.name}[{position} : i64] : {self.type}"
        return self.k.pure(text, self.dtype)

    def with_lane(self, index: Index, scalar: Value) -> Value:
        """Return this vector with one lane replaced."""
        if self.lanes == 1:
            return scalar
        position = self.k.value(index).name
        text = f"llvm.insertelement {scalar.name}, {self.name}[{position} : i64] : {self.type}"
        return self.k.pure(text, self.dtype, self.lanes)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes from this vector, followed by `other` of the same type."""
        other = self if other is None else other
        if list(picks) == list(range(self.lanes)):
            return self
        if self.lanes == 1 or len(picks) == 1:
            sources = [(self, other)[pick // self.lanes].lane(pick % self.lanes) for pick in picks]
            gathered: Value = self.k.vector(sources)
            return gathered
        a, b = (self._opaque(), other._opaque()) if len(picks) > self.lanes else (self, other)
        text = f"llvm.shufflevector {a.name}, {b.name} {list(picks)} : {self.type}"
        result = self.k.pure(text, self.dtype, len(picks))
        return result._opaque() if len(picks) < self.lanes else result

    def _opaque(self) -> Value:
        """Hide from LLVM where a part of a register came from. That takes no instruction.

        IREE 3.14's x86 back end joins two permutations of such 64-bit parts into one, and may
        lose an operand in doing so.
        """
        if self.dtype.itemsize != 8 or self.lanes >= self.k.target.lanes(self.dtype):
            return self
        return self.k.intrinsic("arithmetic.fence", self.view(np.float64)).view(self.dtype)

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes pairwise into a scalar."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        pairs = combine(self.shuffle(range(half)), self.shuffle(range(half, 2 * half)))
        folded = pairs.fold(combine)
        return combine(folded, self.lane(self.lanes - 1)) if self.lanes % 2 else folded

    def sum(self) -> Value:
        return self.fold(lambda a, b: a + b)

    def any(self) -> Value:
        """Tell whether a lane of a boolean vector is set."""
        if self.lanes == 1:
            return self
        return self.k.call_intrinsic("vector.reduce.or", [self], BOOL)

    def all(self) -> Value:
        return ~(~self).any()


class Complex:
    """A complex scalar or vector, held as two real ones. It has the methods of `Value`."""

    __slots__ = ("imag", "real")
    __array_ufunc__ = None

    def __init__(self, real: Value, imag: Value) -> None:
        self.real, self.imag = real.k.match(real, imag)

    @property
    def k(self) -> Builder:
        return self.real.k

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"c{2 * self.real.dtype.itemsize}")

    @property
    def lanes(self) -> int:
        return self.real.lanes

    def map(self, function: Callable[[Value], Value]) -> Complex:
        """Apply `function` to both parts."""
        return Complex(function(self.real), function(self.imag))

    def __add__(self, other: Any) -> Complex:
        if isinstance(other, (Complex, complex)):
            return Complex(self.real + other.real, self.imag + other.imag)
        return Complex(self.real + other, self.imag)

    def __sub__(self, other: Any) -> Complex:
        return self.__add__(-other)

    def __rsub__(self, other: Any) -> Complex:
        return (-self).__add__(other)

    def __mul__(self, other: Any) -> Complex:
        if not isinstance(other, (Complex, complex)):
            return self.map(lambda part: part * other)
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return self.map(lambda part: part / other)
        # Scaling by the divisor's larger part keeps its squared modulus in range.
        scale = self.k.maximum(abs(other.real), abs(other.imag))
        unit = other / scale
        return self.__mul__(unit.conj() / unit.abs2()).map(lambda part: part / scale)

    def __rtruediv__(self, other: Any) -> Complex:
        return Complex(*self.k.match(other, self.k.constant(0, self.real.dtype))) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Complex:
        return self.map(Value.__neg__)

    def __eq__(self, other: Any) -> Any:
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __abs__(self) -> Value:
        scale = self.k.maximum(abs(self.real), abs(self.imag))
        plain = (scale == 0) | (scale == np.inf)
        modulus: Value = self.k.select(plain, scale, scale * (self / scale).abs2().sqrt())
        return modulus

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def abs2(self) -> Value:
        return self.real.abs2() + self.imag.abs2()  # type: ignore[no-any-return]

    def abs1(self) -> Value:
        return abs(self.real) + abs(self.imag)  # type: ignore[no-any-return]

    def astype(self, dtype: Any) -> Complex:
        return self.map(lambda part: part.astype(real_dtype(dtype)))

    def splat(self, lanes: int) -> Complex:
        return self.map(lambda part: part.splat(lanes))

    def lane(self, index: Index) -> Complex:
        return self.map(lambda part: part.lane(index))

    def shuffle(self, picks: Sequence[int], other: Complex | None = None) -> Complex:
        other = self if other is None else other
        return Complex(self.real.shuffle(picks, other.real), self.imag.shuffle(picks, other.imag))

    def sum(self) -> Complex:
        return self.map(Value.sum)


# An integer that is known now, or at run time.
Index: TypeAlias = int | Value
# A `Value` or a `Complex`, in code that is written once for both.
Number: TypeAlias = Any
