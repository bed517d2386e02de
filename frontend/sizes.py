"""Symbolic sizes: integer polynomials over names, and over floordiv, mod, min and max of sizes.

A name stands for any integer from 0 up. A polynomial is kept in one normal form, and a constant
one is always a plain `int`. `==` on a `Dim` compares those forms; the `StrictDim` that users find
in `x.shape` raises instead when the answer depends on the names' values.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.errors import ShapeError, TraceError
from tensmith.providers import provider
from tensmith.runtime.sizes import OPERATORS, Arithmetic, Expression, fold

# These hash sizes only to tell equal ones, or to cache by them.
_OWN_CALLERS = ("tensmith", "opt_einsum", "cotengra", "autoray", "einops", "numpy", "scipy")
# Converted code makes its calls and lookups from here.
_ACTING_FOR_USERS = "tensmith.frontend.capture"
# What the name of an extent starts with; see `transforms/extents.py`.
EXTENT = "?"


class Atom(NamedTuple):
    """A factor of a term: a name (no operands), or floordiv, mod, min or max of two sizes."""

    name: str
    operands: tuple[Size, ...] = ()

    def __str__(self) -> str:
        if not self.operands:
            return self.name
        return f"{self.name}({self.operands[0]}, {self.operands[1]})"


Monomial: TypeAlias = tuple[Atom, ...]


# Enough for any power of a size that fits an int64. A larger exponent gives a traced number.
_LARGEST_EXPONENT = 64
# `bounds` tries both operands of each lone min or max, so each one doubles its work.
_MOST_CASE_SPLITS = 4


def _as_number(name: str, *, reflected: bool = False) -> Callable[[Dim, Any], Any]:
    """Make an operator that treats the size as a weak traced integer."""

    def method(self: Dim, other: Any) -> Any:
        from tensmith.frontend.tracing import size_value

        value = size_value(self)
        other = size_value(other) if isinstance(other, Dim) else other
        return getattr(operator, name)(*((other, value) if reflected else (value, other)))

    return method


def _arithmetic(
    name: str, function: Callable[[Size, Size], Size], *, reflected: bool = False
) -> Callable[[Dim, Any], Any]:
    """Make an operator that gives a size from two sizes, and a traced number otherwise."""
    fallback = _as_number(name, reflected=reflected)

    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, (int, Dim, np.integer)):
            return fallback(self, other)
        a, b = plain(self), plain(other)
        result = function(b, a) if reflected else function(a, b)
        return strict(result) if StrictDim in (type(self), type(other)) else result

    return method


def _comparison(name: str, margin: Callable[[Size, Size], Size]) -> Callable[[Dim, Any], Any]:
    """Make a comparison that holds when `margin(a, b) >= 0`."""
    fallback = _as_number(name)

    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, (int, Dim, np.integer)):
            return fallback(self, other)
        low, high = bounds(margin(plain(self), plain(other)))
        if low < 0 <= high:
            if has_extent(self, plain(other)):
                return fallback(self, other)
            raise _undecided(self, plain(other))
        return low >= 0

    return method


def _undecided(a: Size, b: Size) -> TraceError:
    return TraceError(
        f"comparing the symbolic size {a} with {b} has no answer until sizes are bound; "
        "give that axis a number, or compare ts.asarray(size) and use ts.where or ts.cond"
    )


def terms_of(size: Size) -> Iterable[tuple[Monomial, int]]:
    """List the monomials of a size, with their coefficients."""
    return size.terms if isinstance(size, Dim) else [((), size)]


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """Return a sum of terms in normal form: like terms added, and the highest degree first."""
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if all(not monomial for monomial, _ in kept):
        return sums.get((), 0)
    return Dim(tuple(sorted(kept, key=lambda term: (-len(term[0]), [str(a) for a in term[0]]))))


@functools.lru_cache(4096)
def _add(a: Size, b: Size) -> Size:
    return _collect([*terms_of(a), *terms_of(b)])


@functools.lru_cache(4096)
def _multiply(a: Size, b: Size) -> Size:
    return _collect(
        (tuple(sorted(m + n, key=str)), c * d) for m, c in terms_of(a) for n, d in terms_of(b)
    )


def _subtract(a: Size, b: Size) -> Size:
    return _add(a, _multiply(b, -1))


def _atom(name: str, *operands: Size) -> Dim:
    return Dim((((Atom(name, operands),), 1),))


def _divide(a: Size, b: Size) -> tuple[Size, Size]:
    """Return `(q, r)` with `a == q * b + r`, taking into `q` what `b` visibly divides."""
    if b == 0:
        raise ShapeError(f"the size {a} is divided by zero")
    if a == b:
        return 1, 0
    (divisor, scale), *others = terms_of(b)
    if others:
        return 0, a
    quotient = []
    for monomial, coefficient in terms_of(a):
        rest = list(monomial)
        with contextlib.suppress(ValueError):
            for atom in divisor:
                rest.remove(atom)
            if coefficient % scale == 0 or not monomial:
                quotient.append((tuple(rest), coefficient // scale))
    q = _collect(quotient)
    return q, _subtract(a, _multiply(q, b))


def _is_reduced(r: Size, b: Size) -> bool:
    """Tell whether the `r` that `_divide` left is certain to be the remainder modulo `b`."""
    if r == 0 or (isinstance(r, int) and isinstance(b, int)):
        return True
    return known(0, r) and known(r + 1, b)


def _floordiv(a: Size, b: Size) -> Size:
    q, r = _divide(a, b)
    return q if _is_reduced(r, b) else _add(q, _atom("floordiv", r, b))


def _mod(a: Size, b: Size) -> Size:
    _, r = _divide(a, b)
    return r if _is_reduced(r, b) else _atom("mod", r, b)


class Dim:
    """A size that is not a constant. Arithmetic with anything but sizes gives a traced number."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.terms,)

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        return provider("ufunc dispatch")(self, *args, **kwargs)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> Any:
        return isinstance(other, Dim) and self.terms == other.terms

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in self.terms:
            scale = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            parts += ["-" if coefficient < 0 else "+", "*".join([*scale, *map(str, monomial)])]
        return ("-" if parts[0] == "-" else "") + " ".join(parts[1:])

    @property
    def name(self) -> str | None:
        """The name, if this size is nothing but a name."""
        (monomial, coefficient), *others = self.terms
        bare = not others and coefficient == 1 and len(monomial) == 1 and not monomial[0].operands
        return monomial[0].name if bare else None

    __add__ = __radd__ = _arithmetic("add", _add)
    __mul__ = __rmul__ = _arithmetic("mul", _multiply)
    __sub__ = _arithmetic("sub", _subtract)
    __rsub__ = _arithmetic("sub", _subtract, reflected=True)
    __floordiv__ = _arithmetic("floordiv", _floordiv)
    __rfloordiv__ = _arithmetic("floordiv", _floordiv, reflected=True)
    __mod__ = _arithmetic("mod", _mod)
    __rmod__ = _arithmetic("mod", _mod, reflected=True)
    __truediv__ = _as_number("truediv")
    __rtruediv__ = _as_number("truediv", reflected=True)
    __rpow__ = _as_number("pow", reflected=True)
    __lt__ = _comparison("lt", lambda a, b: b - a - 1)
    __le__ = _comparison("le", lambda a, b: b - a)
    __gt__ = _comparison("gt", lambda a, b: a - b - 1)
    __ge__ = _comparison("ge", lambda a, b: a - b)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and 0 <= exponent <= _LARGEST_EXPONENT:
            return math.prod([self] * exponent)
        return _as_number("pow")(self, exponent)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Size:
        return strict(maximum(plain(self), -plain(self)))

    def __pos__(self) -> Dim:
        return self

    def __bool__(self) -> bool:
        return not StrictDim(self.terms) == 0

    def __index__(self) -> int:
        if has_extent(self):
            raise TraceError(
                "this length depends on traced values, and Python needs a number here; use "
                "functions that take a size, such as ts.arange, ts.zeros and ts.fori_loop"
            )
        raise TraceError(
            f"the symbolic size {self} has no value until sizes are bound; give that axis a "
            "number, or use ts functions (ts.arange, ts.zeros, ts.fori_loop), which take sizes"
        )


class StrictDim(Dim):
    """A size as users see it: `==` raises rather than guess."""

    __slots__ = ()

    def __hash__(self) -> int:
        # No number has this hash, so a lookup among numbers would miss without ever asking `==`.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith(_ACTING_FOR_USERS) or not caller.startswith(_OWN_CALLERS):
            from tensmith.frontend.source import warn

            warn(
                f"the symbolic size {self} is used as a key, and matches no number, whatever its "
                "value turns out to be; give that axis a number, or use ts.where"
            )
        return self._hash

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return str(self) == other
        if not isinstance(other, (int, Dim, np.integer)):
            numeric = isinstance(other, (float, complex)) or hasattr(other, "dtype")
            return _as_number("eq")(self, other) if numeric else NotImplemented
        low, high = bounds(_subtract(plain(self), plain(other)))
        if low <= 0 <= high and low != high:
            if has_extent(self, plain(other)):
                return _as_number("eq")(self, other)
            raise _undecided(self, plain(other))
        return low == high == 0

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        if equal is NotImplemented:
            return equal
        return not equal if isinstance(equal, bool) else ~equal


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str) -> Dim:
    """Return the size called `name`."""
    return _atom(name)


def plain(size: Any) -> Size:
    """Return an `int` or a `Dim` for anything that is an integer or a size."""
    if type(size) is int or type(size) is Dim:
        return size
    return Dim(size.terms) if isinstance(size, Dim) else operator.index(size)


def strict(size: Size) -> Size:
    """Return `size` in the form that users get."""
    return StrictDim(size.terms) if isinstance(size, Dim) else size


def product(sizes: Iterable[Size]) -> Size:
    """Return the number of elements in an array of this shape."""
    return functools.reduce(operator.mul, sizes, 1)


def _times(a: float, b: float) -> float:
    """Multiply two bounds. Unlike for floats, 0 times infinity is 0."""
    return 0 if a == 0 or b == 0 else a * b


def _atom_bounds(atom: Atom) -> tuple[float, float]:
    if not atom.operands:
        return 0, math.inf
    (a_low, a_high), (b_low, b_high) = map(bounds, atom.operands)
    if atom.name == "min":
        return min(a_low, b_low), min(a_high, b_high)
    if atom.name == "max":
        return max(a_low, b_low), max(a_high, b_high)
    if b_low < 0:
        return -math.inf, math.inf
    if atom.name == "mod":
        return 0, max(b_high - 1, 0)
    high = a_high // b_low if b_low and 0 <= a_high < math.inf else max(a_high, 0)
    return min(a_low, 0), high


@functools.lru_cache(4096)
def bounds(size: Size) -> tuple[float, float]:
    """Return a lower and an upper bound that hold for all values of the names."""
    if not isinstance(size, Dim):
        return size, size
    low: float = 0
    high: float = 0
    for monomial, coefficient in size.terms:
        ends: list[float] = [coefficient]
        for atom in monomial:
            ends = [_times(e, end) for e in (min(ends), max(ends)) for end in _atom_bounds(atom)]
        low, high = low + min(ends), high + max(ends)
    # A lone min or max equals one of its operands. Trying both sees that n - min(n, 3) >= 0.
    lone = [(m[0], c) for m, c in size.terms if len(m) == 1 and m[0].name in ("min", "max")]
    if 0 < len(lone) <= _MOST_CASE_SPLITS and lone[0][0].operands:
        atom, coefficient = lone[0]
        rest = size - coefficient * _atom(atom.name, *atom.operands)
        cases = [bounds(rest + coefficient * operand) for operand in atom.operands]
        pick = max if (atom.name == "max") == (coefficient > 0) else min
        low = max(low, pick(case[0] for case in cases))
        high = min(high, pick(case[1] for case in cases))
    return low, high


def known(small: Size, large: Size) -> bool:
    """Tell whether `small <= large` is certain. False means that it may not hold."""
    if type(small) is int and type(large) is int:
        return small <= large
    return bounds(_subtract(plain(large), plain(small)))[0] >= 0


def _nested_extremes(name: str, size: Size) -> Iterator[tuple[Size, Size]]:
    """Yield `(p, q)` for each way to write `size` as the "min" or "max" of the two."""
    for monomial, coefficient in terms_of(size):
        if coefficient == 1 and len(monomial) == 1:
            (atom,) = monomial
            if atom.name == name and atom.operands:
                rest = size - _atom(name, *atom.operands)
                p, q = (operand + rest for operand in atom.operands)
                yield p, q
                yield q, p


def _extreme(name: str, a: Size, b: Size) -> Size:
    """Return the "min" or the "max" of two sizes, in the simplest form that is certain."""
    a, b = plain(a), plain(b)
    if known(a, b):
        return a if name == "min" else b
    if known(b, a):
        return b if name == "min" else a
    # max(x, max(p, q)) needs no p if p <= x. That keeps repeated slices flat.
    for x, y in (a, b), (b, a):
        for p, q in _nested_extremes(name, y):
            is_needless = known(p, x) if name == "max" else known(x, p)
            if is_needless:
                return _extreme(name, x, q)
    return _atom(name, *sorted((a, b), key=str))


def minimum(a: Size, b: Size) -> Size:
    """Return the smaller of two sizes."""
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    """Return the larger of two sizes."""
    return _extreme("max", a, b)


def size_to_json(size: Size) -> Expression:
    """Return an integer, a name, or a list of an operator and its operands."""
    if not isinstance(size, Dim):
        return int(size)
    terms = []
    for monomial, coefficient in size.terms:
        factors: list[Any] = [coefficient] if coefficient != 1 or not monomial else []
        factors += [[name, *map(size_to_json, xs)] if xs else name for name, xs in monomial]
        terms.append(factors[0] if len(factors) == 1 else ["mul", *factors])
    return terms[0] if len(terms) == 1 else ["add", *terms]


def _apply(name: str, a: Size, b: Size) -> Size:
    result: Size = _extreme(name, a, b) if name in ("min", "max") else OPERATORS[name](a, b)
    return result


def size_from_json(expression: Expression) -> Size:
    """Invert `size_to_json`."""
    return fold(expression, Arithmetic(int, symbol, _apply))


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """Replace the names in `values`."""

    def value_of(name: str) -> Size:
        return plain(values[name]) if name in values else symbol(name)

    if not isinstance(size, Dim):
        return size
    return fold(size_to_json(size), Arithmetic(int, value_of, _apply))


def names(sizes: Iterable[Size]) -> list[str]:
    """List the names in `sizes`, in order of first appearance."""
    found: dict[str, None] = {}
    for size in sizes:
        for monomial, _ in terms_of(size):
            for atom in monomial:
                found.update(dict.fromkeys(names(atom.operands) if atom.operands else [atom.name]))
    return list(found)


def is_extent(name: str) -> bool:
    """Tell whether a name stands for a length that values decide, and not shapes."""
    return name.startswith(EXTENT)


def is_sealed(name: str) -> bool:
    """Tell whether a name is that of an extent which a `sized` node defines, such as `?0`."""
    return is_extent(name) and name[1:].isdecimal()


def has_extent(*sizes: Size) -> bool:
    """Tell whether any of the sizes depends on values."""
    return any(map(is_extent, names(sizes)))


def estimate(size: Size, each: int = 64) -> int:
    """Return a stand-in for cost models, with every name taken as `each`."""
    if isinstance(size, int):
        return size
    return max(operator.index(substitute(size, dict.fromkeys(names([size]), each))), 1)


class Requirement(NamedTuple):
    """`margin >= 0` must hold once sizes are bound. `message` says what is wrong otherwise."""

    margin: Size
    message: str


_requirements: contextvars.ContextVar[list[Requirement] | None] = contextvars.ContextVar(
    "requirements", default=None
)


@contextlib.contextmanager
def collect_requirements() -> Iterator[list[Requirement]]:
    """Gather what type rules require but cannot decide, for a module that checks it at run time.

    A graph stores no requirements: running its type rules again finds them, and with bound
    sizes decides them.
    """
    found: list[Requirement] = []
    token = _requirements.set(found)
    try:
        yield found
    finally:
        _requirements.reset(token)


def require(
    small: Size, large: Size, message: Callable[[], str], error: type[ShapeError] = ShapeError
) -> None:
    """In a type rule, insist that `small <= large`: now if that is decidable, or else later."""
    margin = plain(large) - plain(small)
    low, high = bounds(margin)
    if high < 0:
        raise error(message())
    if low >= 0:
        return
    if (found := _requirements.get()) is not None:
        found.append(Requirement(margin, message()))
    elif has_extent(margin) and not any(map(is_sealed, names([margin]))):
        provider("length check")(margin, message(), error)


def agree(a: Size, b: Size, message: Callable[[], str]) -> Size:
    """In a type rule, insist that `a == b`, and return the simpler. Two names never agree."""
    a, b = plain(a), plain(b)
    if a == b:
        return a
    if isinstance(a, Dim) and isinstance(b, Dim) and a.name and b.name:
        raise ShapeError(f"{message()}; {a} and {b} are different sizes, so give them one name")
    require(a, b, message)
    require(b, a, message)
    if has_extent(a, b):
        # The choice must not rest on how an extent is spelt, since its name changes.
        return b if has_extent(a) and not has_extent(b) else a
    return min(a, b, key=lambda size: (isinstance(size, Dim), len(str(size))))


def agree_shapes(a: Shape, b: Shape, message: Callable[[], str]) -> Shape:
    """Apply `agree` to each axis of two shapes."""
    if a == b:
        return a
    if len(a) != len(b):
        raise ShapeError(message())
    return tuple(agree(x, y, message) for x, y in zip(a, b, strict=True))
