"""`Array`, the symbolic value that a traced function sees. It is spelled as a NumPy array is."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, DTypeError, ShapeError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.aliasing import Writable
from tensmith.frontend.capture import indexed
from tensmith.frontend.capture.flat import Flat
from tensmith.frontend.capture.sparse_operands import is_asked_by_sparse_operator, with_sparse
from tensmith.frontend.graph import ancestors
from tensmith.frontend.ops import creation, indexing, manipulation, reductions
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.promotion import (
    DType,
    as_value,
    cast,
    check_device,
    check_holds,
    common_dtype,
    is_weak,
    shape_of,
)
from tensmith.frontend.ops.public import array_function, renamed, sharing
from tensmith.frontend.sizes import Dim, Shape, Size
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Tracer, Value, concrete

Method = Callable[..., Any]
_API_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_COUNTING = frozenset(["+", "-", "*", "/", "//", "%", "**", "<<", ">>"])


def _later(module: str, name: str) -> Method:
    """Stand for a function whose module is costly to import, and is not always needed."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(f"tensmith.frontend.{module}"), name)(
            *args, **kwargs
        )

    return call


_note_operator = _later("capture.flow.arithmetic", "note_operator")
_store_result = _later("capture.dispatch", "store_result")


def _is_operand(x: Any) -> bool:
    if isinstance(x, (Tracer, int, float, complex, Dim, list, tuple, range)):
        return True
    return hasattr(x, "__array__") and getattr(x, "__array_ufunc__", True) is not None


def _is_python_int(x: Array) -> bool:
    return x.weak and x.dtype.kind == "i"


def _as_python_would(symbol: str, xs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Python counts with its booleans, and gives a float for a negative integer power."""
    kind = common_dtype(*xs).kind
    if symbol in _COUNTING and kind == "b":
        return (as_value(xs[0], np.int64), *xs[1:])
    if symbol == "**" and kind == "i" and isinstance(xs[1], int) and xs[1] < 0:
        return as_value(xs[0], np.float64), xs[1]
    return xs


def _operator(symbol: str, function: Method, *, reflected: bool = False) -> Method:
    @operation(symbol if symbol.isidentifier() else f"operator {symbol}")
    def method(*xs: Any) -> Any:
        if not all(map(_is_operand, xs)):
            return with_sparse(symbol, xs, reflected)
        if symbol == "*" and isinstance(xs[-1], (list, tuple)) and _is_python_int(xs[0]):
            return xs[-1] * operator.index(xs[0])
        xs = xs[::-1] if reflected else xs
        if not all(map(is_weak, xs)):
            return function(*xs)
        result = function(*_as_python_would(symbol, xs))
        _note_operator(symbol, xs, result)
        for part in result if isinstance(result, tuple) else (result,):
            part.weak = True
        return result

    return method


def _equality(symbol: str, function: Method) -> Method:
    """Make `==` or `!=`. As in NumPy, each element of an array differs from None and from text."""
    compare = _operator(symbol, function)

    def method(self: Array, other: Any) -> Any:
        if self.ndim and (other is None or isinstance(other, str)):
            return creation.full(self.shape, symbol == "!=")
        return compare(self, other)

    return method


def _operators(symbol: str, function: Method) -> tuple[Method, Method, Method]:
    """Return the plain, the reflected and the in-place form of an operator."""
    plain = _operator(symbol, function)

    @operation(f"operator {symbol}=")
    def in_place(self: Array, other: Any) -> Any:
        result = plain(self, other)
        if result is NotImplemented or self.is_scalar:
            return result
        own, found = self.type.shape, shape_of(result)
        sizes.agree_shapes(own, found, lambda: f"a result of shape {found} does not fit in {own}")
        check_holds(self, result)
        self.overwrite(cast(result, self.dtype))
        return self

    return plain, _operator(symbol, function, reflected=True), in_place


def _method(name: str, function: Method) -> Method:
    """Make a method that takes the options which NumPy passes on, if they ask for nothing."""

    def method(self: Array, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = function(self, *args, **kwargs)
        return result if out is None else _store_result(name, out, result)

    return method


def _of_number(function: Method) -> Method:
    """Keep a weak value weak under a method that Python's numbers have too."""

    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        result = function(self, *args, **kwargs)
        if self.weak:
            result.weak = True
        return result

    return method


def _refusal(name: str, spelling: str) -> Method:
    """Stand for a use of a NumPy attribute that a trace cannot follow."""

    @operation(name)
    def refuse(self: Array, value: Any = None) -> None:
        raise TraceError(f"a traced array does not support this; write {spelling}")

    return refuse


def _part_setter(name: str) -> Method:
    """Make the setter of an attribute that stands for elements of the array."""

    @operation(f"setting .{name}")
    def write(self: Array, part: Any, value: Any) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise DTypeError(f"an array of {self.dtype} has no imaginary part to set")
        part[...] = value

    # The part is taken outside the operation, since only the user's own call makes a view.
    return lambda self, value: write(self, getattr(self, name), value)


def _packed(arguments: tuple[Any, ...]) -> Any:
    """Read `x.reshape(2, 3)` as `x.reshape((2, 3))`."""
    return arguments[0] if len(arguments) == 1 else arguments


def _is_constant(value: Tracer) -> bool:
    var, scope = value.read(), value.scope
    outer = dict(zip(scope.captures.values(), scope.captured, strict=True)) if scope else {}
    used = {var, *(operand for node in ancestors([var]) for operand in node.operands)}
    return all(leaf.node or leaf in outer and _is_constant(outer[leaf]) for leaf in used)


class Array(Writable):
    """A traced array: it has a shape and a dtype, and no values yet.

    >>> ts.placeholder("x", ("n", 3))[:, 1:].T.shape
    (2, n)
    """

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 1000
    device = "cpu"

    @property
    def shape(self) -> Shape:
        return tuple(map(sizes.strict, self.type.shape))

    @shape.setter
    def shape(self, shape: Any) -> None:
        _refusal("setting .shape", "x = x.reshape(shape)")(self)

    @property
    def dtype(self) -> DType:
        return self.variable.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.variable.type.shape)

    @property
    def size(self) -> Size:
        return sizes.strict(self.type.size)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Size:
        return self.size * self.itemsize

    @property
    def at(self) -> indexing.Indexer:
        return indexing.at(self)

    T = property(sharing(renamed("T", manipulation.transpose)))
    mT = property(sharing(renamed("mT", manipulation.matrix_transpose)))
    real = property(_of_number(sharing(e.real)), _part_setter("real"))
    imag = property(_of_number(sharing(e.imag)), _part_setter("imag"))
    flat = property(Flat, _part_setter("flat"))

    def __repr__(self) -> str:
        return f"Array({self.type}{', weak' if self.weak else ''})"

    def __format__(self, specification: str) -> str:
        return repr(self)

    __add__, __radd__, __iadd__ = _operators("+", e.add)
    __sub__, __rsub__, __isub__ = _operators("-", e.subtract)
    __mul__, __rmul__, __imul__ = _operators("*", e.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators("/", e.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("//", e.floor_divide)
    __mod__, __rmod__, __imod__ = _operators("%", e.remainder)
    __pow__, __rpow__, __ipow__ = _operators("**", e.pow)
    __matmul__, __rmatmul__, __imatmul__ = _operators("@", _later("ops.products", "matmul"))
    __and__, __rand__, __iand__ = _operators("&", e.bitwise_and)
    __or__, __ror__, __ior__ = _operators("|", e.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators("^", e.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators("<<", e.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(">>", e.bitwise_right_shift)
    __divmod__ = _operator("divmod", e.divmod)
    __rdivmod__ = _operator("divmod", e.divmod, reflected=True)
    __eq__ = _equality("==", e.equal)
    __ne__ = _equality("!=", e.not_equal)
    __lt__ = _operator("<", e.less)
    __le__ = _operator("<=", e.less_equal)
    __gt__ = _operator(">", e.greater)
    __ge__ = _operator(">=", e.greater_equal)
    __neg__ = _operator("-", e.negative)
    __pos__ = _operator("+", e.positive)
    __invert__ = _operator("~", e.bitwise_invert)
    __abs__ = _operator("abs", e.abs)

    @_of_number
    def __round__(self, ndigits: int | None = None) -> Value:
        return e.round(self, ndigits) if ndigits is not None else e.round(self).astype(np.int64)

    @operation("indexing")
    def __getitem__(self, index: Any) -> Value:
        return indexed.read(self, index)

    @operation("item assignment")
    def __setitem__(self, index: Any, value: Any) -> None:
        indexed.write(self, index, value)

    @operation("len")
    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("an array with no axes has no length, and cannot be iterated over")
        size = self.type.shape[0]
        if isinstance(size, Dim):
            raise TraceError(
                f"the length is the symbolic size {size}, and Python needs a number; "
                "use x.shape[0], and loop with ts.scan or ts.vmap"
            )
        return size

    @operation("iteration")
    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))

    @operation("in")
    def __contains__(self, item: Any) -> bool:
        return bool(reductions.any(self == item))

    def _known(self, need: str, way_out: str, *, exact: bool = False) -> Any:
        """Return the values. A float that is `exact` would carry no derivative, so is refused."""
        differentiable = exact and self.dtype.kind in "fc" and not _is_constant(self)
        values = None if differentiable else concrete(self)
        if values is None:
            raise TraceError(f"{need} needs the value of a traced {self.type}; {way_out}")
        return values

    def _number(self, need: str, way_out: str, *, exact: bool = False) -> Any:
        values = self._known(need, way_out, exact=exact)
        if values.size != 1:
            raise ShapeError(f"{need} needs one element, and got {self.shape}; use any() or all()")
        return values.item()

    @operation("bool")
    def __bool__(self) -> bool:
        way_out = "use ts.where, ts.cond or ts.while_loop, & | ~ on masks, or static_argnums"
        return bool(self._number("Python's `if`, `while`, `and`, `or` or `not`", way_out))

    @operation("int")
    def __int__(self) -> int:
        return int(self._number("a Python int", "use x.astype(int), or static_argnums"))

    @operation("index")
    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise DTypeError(f"an index or size must be one integer, and got {self.type}")
        way_out = (
            "name the argument in static_argnums, loop with ts.fori_loop, "
            "or index ts.asarray(table) rather than a list or a NumPy array"
        )
        return operator.index(self._number("a size, range or index in Python", way_out))

    def _inexact(self) -> Any:
        way_out = (
            "use x.astype(float), functions of ts or np rather than math, and ts.zeros rather "
            "than np.zeros for an array that you assign to"
        )
        return self._number("a Python number", way_out, exact=True)

    @operation("float")
    def __float__(self) -> float:
        return float(self._inexact())

    @operation("complex")
    def __complex__(self) -> complex:
        return complex(self._inexact())

    @operation("item")
    def item(self) -> Any:
        """Return the one element as a Python number, if constants decide it."""
        return self._inexact()

    @operation("tolist")
    def tolist(self) -> Any:
        """Return nested lists of Python numbers, if constants decide them."""
        return self._known("a list of numbers", "use list(x) or ts.unstack", exact=True).tolist()

    @operation("conversion to NumPy")
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if is_asked_by_sparse_operator():
            return np.empty((), object)
        hint = "; if it is a size, name the argument in static_argnums"
        raise TraceError(
            f"a traced {self.type} has no values to put in a NumPy array; write ts.array([x, y]) "
            "for np.array, ts.asarray(x) for np.asarray, ts.asarray(table)[i] to index a NumPy "
            "array, ts.zeros for an array that you assign to, and ts.stack for a list of arrays"
            + (hint if _is_python_int(self) else "")
        )

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        return self.__array__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    __array_ufunc__ = _later("capture.dispatch", "array_ufunc")
    __array_function__ = _later("capture.dispatch", "array_function")

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in _API_VERSIONS:
            raise ArgumentError(f"version {api_version!r} of the Array API is not supported")
        return importlib.import_module("tensmith")

    @operation("to_device")
    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        """Return this array. The only device is "cpu"."""
        check_device(device)
        return self

    def __copy__(self) -> Value:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Value:
        return self.copy()

    def __reduce__(self) -> Any:
        raise TraceError("a traced value cannot be pickled; pickle a Program or a jitted function")

    def copy(self, order: str = "C") -> Value:
        """Return an array that can be written to without changing this one."""
        result = creation.copy(self)
        if order == "C" and self.ndim > 1:
            result.memory.is_in_c_order = True
        return result

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Value:
        """Convert to `dtype`."""
        return creation.astype(self, dtype, copy=copy)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Value:
        """Give the same elements another shape."""
        return sharing(manipulation.reshape)(self, _packed(shape), order, copy=copy)

    def transpose(self, *axes: Any) -> Value:
        """Put the axes in the order given, or else reverse them."""
        return sharing(manipulation.transpose)(self, _packed(axes) if axes else None)

    @array_function("flatten")
    def flatten(self, order: str = "C") -> Value:
        """Return a copy of the elements as a vector."""
        return manipulation.ravel(self, order)

    @operation("view")
    def view(self, dtype: Any = None) -> Value:
        """Return another array with the same memory. It must have the same dtype."""
        if dtype is not None and np.dtype(dtype) != self.dtype:
            raise TraceError("a traced array has no view with another dtype; use astype")
        return self[...]

    def conj(self) -> Value:
        """Return the complex conjugate. As in NumPy, a real array is its own."""
        return e.conj(self) if self.dtype.kind == "c" else self

    conjugate = _of_number(conj)

    @operation("fill")
    def fill(self, value: Any) -> None:
        """Set every element to `value`."""
        self[...] = value

    @operation("sort")
    def sort(self, axis: int = -1, kind: str | None = None) -> None:
        """Sort in place."""
        self[...] = _later("ops.searching", "sort")(self, axis, kind)

    ravel = sharing(manipulation.ravel)
    squeeze = sharing(manipulation.squeeze)
    swapaxes = sharing(manipulation.swapaxes)
    diagonal = sharing(indexing.diagonal)
    trace = _method("trace", indexing.trace)
    take = _method("take", indexing.take)
    clip = _method("clip", e.clip)
    round = _method("round", e.round)
    sum = _method("sum", reductions.sum)
    prod = _method("prod", reductions.prod)
    max = _method("max", reductions.max)
    min = _method("min", reductions.min)
    mean = _method("mean", reductions.mean)
    var = _method("var", reductions.var)
    std = _method("std", reductions.std)
    all = _method("all", reductions.all)
    any = _method("any", reductions.any)
    argmax = _method("argmax", reductions.argmax)
    argmin = _method("argmin", reductions.argmin)
    cumsum = _method("cumsum", reductions.cumsum)
    cumprod = _method("cumprod", reductions.cumprod)
    dot = _later("ops.products", "dot")
    repeat = _later("ops.padding", "repeat")
    argsort = _later("ops.searching", "argsort")
    nonzero = _later("ops.searching", "nonzero")
    searchsorted = _later("ops.searching", "searchsorted")
