"""From what users pass to what primitives take: one dtype, one shape, and axes from 0 up.

Types follow NumPy 2. A Python number, a size or a tracer marked `weak` has a kind but no width.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import ArgumentError, DTypeError, IndexingError, ShapeError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.graph import DTYPE_NAMES, Type
from tensmith.frontend.ops import python_integers
from tensmith.frontend.ops.foreign_arrays import warn_if_meaning_changes
from tensmith.frontend.ops.lengths import as_length
from tensmith.frontend.ops.ranges import sum_of
from tensmith.frontend.primitives import elementwise as strict
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.definition import KIND_NAMES
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.sizes import Dim, Shape, Size
from tensmith.frontend.tracing import Tracer, Value, concrete, make_tracer, size_value, type_of

ArrayLike: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]
Axes: TypeAlias = int | Sequence[int] | None

# An index that no axis reaches, and to which a size can be added without overflowing int64.
PAST_EVERY_END = 2**62
_PYTHON_NUMBERS = (bool, int, float, complex)
_WEAK_EXAMPLES = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}


def is_number(x: Any) -> bool:
    """Tell whether `x` is a Python number. `np.float64` derives from `float`, but is not one."""
    return isinstance(x, _PYTHON_NUMBERS) and not isinstance(x, np.generic)


def is_weak(x: Any) -> bool:
    """Tell whether `x` takes its width from the other operands."""
    return x.weak if isinstance(x, Tracer) else isinstance(x, Dim) or is_number(x)


def as_dtype(dtype: Any) -> DType:
    """Return the supported dtype that `dtype` spells, in native byte order."""
    if isinstance(dtype, np.dtype) and dtype in DTYPE_NAMES:
        return dtype
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        raise DTypeError(f"{dtype!r} is not a dtype; pass one such as ts.float64") from None
    return Type((), found if found.isnative else found.newbyteorder("=")).dtype


def is_symbolic(x: Any) -> bool:
    """Tell whether `x` is, or is a nested list that holds, a traced value or a size."""
    if isinstance(x, (list, tuple)):
        return any(not isinstance(item, _PYTHON_NUMBERS) and is_symbolic(item) for item in x)
    return isinstance(x, (Tracer, Dim))


def _stack_nested(items: Sequence[Any], dtype: DType | None) -> Value:
    parts = [as_value(item, dtype) for item in items]
    types = [type_of(part) for part in parts]
    shape = types[0].shape
    for other in types:
        shape = sizes.agree_shapes(
            shape, other.shape, lambda: f"a list holds the shapes {shape} and {other.shape}"
        )
    common = np.result_type(*{type.dtype for type in types})
    return shapes.concatenate([shapes.reshape(cast(x, common), (1, *shape)) for x in parts], 0)


def _as_meeting(x: Tracer, dtype: DType) -> Value:
    """Return a traced Python integer as it is where it meets values of `dtype`."""
    if dtype.kind in "fc":
        return python_integers.with_powers_in_floats(x)
    if dtype.kind in "iu" and dtype != np.int64:
        python_integers.check_fits(x, dtype)
    return x


def as_value(x: ArrayLike, dtype: Any = None) -> Value:
    """Return a tracer or a NumPy array for any array-like, cast to `dtype` if that is given.

    A NumPy array comes back as a view, by which `fresh` knows that it is not ours to hand out.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(x, (Tracer, Dim)):
        value = size_value(x) if isinstance(x, Dim) else x
        if dtype is not None and python_integers.is_python_integer(value):
            value = _as_meeting(value, dtype)
    elif is_symbolic(x):
        value = _stack_nested(x, dtype)
    else:
        value = _as_numpy(x, dtype)
    return value if dtype is None else cast(value, dtype)


def as_strong(x: ArrayLike) -> Value:
    """Return `x` with its own dtype, for a function in which NumPy makes a number an array."""
    value = as_value(x)
    return make_tracer(value.read(), value.scope) if is_weak(value) else value


def _holds_numbers(array: Value) -> bool:
    if array.dtype.kind == "O":
        return all(isinstance(item, (*_PYTHON_NUMBERS, np.number)) for item in array.flat)
    return array.dtype.kind in "biufc"


def _as_numpy(x: Any, dtype: DType | None) -> Value:
    if isinstance(x, np.ndarray) and hasattr(x, "_mask"):
        raise DTypeError("a masked array would lose its mask; pass x.filled(value) and x.mask")
    warn_if_meaning_changes(x)
    if x is None or isinstance(x, (str, bytes, dict, set)):
        raise DTypeError(f"expected an array or a number, and got {type(x).__name__}")
    try:
        if dtype is not None and is_number(x):
            with np.errstate(over="ignore"):
                return np.asarray(x, dtype)
        # Given a float dtype, NumPy would parse a list's strings and read its None as NaN.
        array = np.asarray(x)
        if dtype is not None and isinstance(x, (list, tuple)) and _holds_numbers(array):
            with np.errstate(over="ignore"):
                return np.asarray(x, dtype)
    except OverflowError as error:
        raise DTypeError(f"{error}; use a wider dtype") from None
    except TraceError:
        raise
    except ValueError as error:
        raise ShapeError(f"cannot make an array of this {type(x).__name__}: {error}") from None
    except TypeError as error:
        raise DTypeError(f"cannot make an array of this {type(x).__name__}: {error}") from None
    if array.dtype.kind in "OUS":
        raise DTypeError(
            f"expected numbers that fit a NumPy dtype, and this {type(x).__name__} gives the "
            f"dtype {array.dtype}"
        )
    if dtype is not None and array.dtype == np.float16:
        return array.astype(dtype)
    return array.astype(as_dtype(array.dtype), copy=False).view()


def dtype_of(value: Value) -> DType:
    """Return the dtype of a tracer or a NumPy array."""
    dtype: DType = value.dtype
    return dtype


def shape_of(value: Value) -> Shape:
    """Return the shape of a tracer or a NumPy array, in sizes that compare structurally."""
    shape: Shape = value.variable.type.shape if isinstance(value, Tracer) else value.shape
    return shape


def cast(value: Value, dtype: Any) -> Value:
    """Convert `value` to `dtype`, unless it has that dtype."""
    old, new = dtype_of(value), np.dtype(dtype)
    if old == new:
        return value
    if old.kind == "c" and new.kind == "b":
        return strict.ne(value, shapes.full_like(value, 0))
    if old.kind == "c" and new.kind != "c":
        raise DTypeError(f"casting {old} to {new} would drop the imaginary part; use ts.real first")
    return strict.convert(value, new)


def check_kind(dtype: DType, kinds: str) -> None:
    """Raise unless `dtype` is of one of NumPy's `kinds`, such as "iu"."""
    if dtype.kind not in kinds:
        wanted = " or ".join(dict.fromkeys(KIND_NAMES[kind] for kind in kinds))
        raise DTypeError(f"expected {wanted} values, and got {dtype}; convert them with astype")


def _operands(xs: Iterable[Any]) -> list[Any]:
    return [x if isinstance(x, Tracer) or is_number(x) else as_value(x) for x in xs]


def common_dtype(*xs: ArrayLike) -> DType:
    """Return the dtype that NumPy 2 gives to an operation on `xs`."""
    examples: set[Any] = set()
    weak = []
    for x in _operands(xs):
        if is_number(x):
            weak.append(next(kind() for kind in _PYTHON_NUMBERS if isinstance(x, kind)))
        elif is_weak(x):
            weak.append(_WEAK_EXAMPLES[dtype_of(x).kind])
        else:
            examples.add(dtype_of(x))
    return np.result_type(*examples, *weak)


def check_holds(target: Value, update: ArrayLike) -> None:
    """Raise if storing `update` in `target` would change its kind, as from float to integer."""
    own, needed = dtype_of(target), common_dtype(np.empty(0, dtype_of(target)), update)
    if not np.can_cast(needed, own, "same_kind"):
        raise DTypeError(f"an array of {own} cannot hold {needed} values; convert it with astype")


def inexact_dtype(dtype: DType) -> DType:
    """Return `dtype` if it is a float or complex one, and float64 otherwise."""
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def promote(*xs: ArrayLike) -> list[Value]:
    """Convert `xs` to their common dtype."""
    operands = _operands(xs)
    dtype = common_dtype(*operands)
    return [as_value(x, dtype) for x in operands]


def promote_inexact(*xs: ArrayLike) -> list[Value]:
    """Convert `xs` to their common dtype, or to float64 if that is bool or an integer."""
    operands = _operands(xs)
    dtype = inexact_dtype(common_dtype(*operands))
    return [as_value(x, dtype) for x in operands]


def as_real(x: ArrayLike) -> Value:
    """Return `x` as floats, for a function that takes no complex argument."""
    (value,) = promote_inexact(x)
    if (dtype := dtype_of(value)).kind == "c":
        raise DTypeError(f"expected a real argument, and got {dtype}; pass its real part")
    return value


def is_unit(size: Size) -> bool:
    """Tell whether `size` broadcasts: it is 1, or 1 unless empty, as the length of `x[:1]` is."""
    return size == 1 or isinstance(size, Dim) and sizes.known(size, 1)


def common_shape(*all_shapes: Shape) -> Shape:
    """Broadcast shapes. A named size never stretches, even if it turns out to be 1."""

    def message() -> str:
        return f"the shapes {' and '.join(map(str, all_shapes))} do not broadcast together"

    def joined(a: Size, b: Size) -> Size:
        if a == b or b == 1:
            return a
        if a == 1 or is_unit(a) != is_unit(b):
            return b if is_unit(a) else a
        return sizes.agree(a, b, message)

    result: list[Size] = [1] * max(map(len, all_shapes), default=0)
    for shape in all_shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = joined(result[axis], size)
    return tuple(result)


def stretch(value: Value, shape: Shape) -> Value:
    """Broadcast `value` to `shape`, unless it has that shape."""
    own = shape_of(value)
    if own == shape:
        return value
    if not own:
        return shapes.broadcast(value, shape, ())
    for axis, size, wanted in zip(range(len(own))[::-1], own[::-1], shape[::-1], strict=False):
        if isinstance(size, Dim) and is_unit(size) and not is_unit(wanted):
            # The slice insists on an element wherever one is needed.
            first = shapes.slice_axis(value, axis, 0, sizes.minimum(wanted, 1))
            copies = repeat_axis(first, axis, wanted, inner=True)
            value = shapes.reshape(copies, with_size(shape_of(value), axis, wanted))
    return shapes.broadcast_to(value, shape)


def repeat_axis(value: Value, axis: int, count: Size, *, inner: bool) -> Value:
    """Repeat each element along `axis` if `inner`, or else the whole axis."""
    if count == 1:
        return value
    shape, place = shape_of(value), axis + inner
    kept = [i for i in range(len(shape) + 1) if i != place]
    copies = shapes.broadcast(value, (*shape[:place], count, *shape[place:]), kept)
    return shapes.reshape(copies, with_size(shape, axis, shape[axis] * count))


def broadcast_values(*values: Value) -> list[Value]:
    """Broadcast tracers and NumPy arrays to their common shape."""
    if len(set(map(shape_of, values))) == 1:
        return list(values)
    shape = common_shape(*map(shape_of, values))
    return [stretch(value, shape) for value in values]


def as_int(x: Any, what: str) -> int:
    """Return an option that has to be a Python integer while tracing."""
    if isinstance(x, Tracer) and (x := concrete(x)) is None:
        raise TraceError(
            f"{what} must be known while tracing, and got a traced value; pass it as a static "
            "argument (static_argnums or static_argnames of jit)"
        )
    try:
        return operator.index(x)
    except TraceError:
        raise
    except TypeError:
        raise DTypeError(f"{what} must be an integer, and got {x!r}") from None


def as_size(x: Any, what: str = "a size") -> Size:
    """Return an integer, of either sign, or a symbolic size."""
    return sizes.plain(x) if isinstance(x, Dim) else as_int(x, what)


def is_traced_integer(x: Any) -> bool:
    """Tell whether `x` is one integer whose value only a call decides."""
    is_integer = isinstance(x, Tracer) and not shape_of(x) and dtype_of(x).kind in "iu"
    return is_integer and concrete(x) is None


def as_index(x: Any) -> Value:
    """Return an integer as an int64. One that is too large for that stays past every end."""
    value = as_value(x)
    if dtype_of(value) == np.uint64:
        value = strict.min_(value, shapes.full_like(value, PAST_EVERY_END))
    return cast(value, np.int64)


def _as_dimension(x: Any, what: str = "a size") -> Size:
    """Do what `as_size` does, but take a traced integer too, if it has a bound."""
    if not is_traced_integer(x):
        return as_size(x, what)
    value = as_index(x)
    length = as_length(value)
    if length is None:
        raise TraceError(
            f"{what} is traced, and has no bound to reserve memory by; give it one with "
            "min(n, bound), or pass it as a static argument (static_argnums of jit)"
        )
    if not sum_of(value).at_least(0):
        fail_if(strict.lt(value, np.int64(0)), ShapeError, f"{what} is negative: {{}}", value)
    return length


def as_count(x: Any, what: str) -> Size:
    """Return one size that is not negative."""
    count = _as_dimension(x, what)
    if sizes.known(count, -1):
        raise ShapeError(f"{what} must not be negative, and is {count}")
    return count


def as_tuple(x: Any) -> tuple[Any, ...]:
    """Return the items of a sequence or a vector, or else `(x,)`."""
    many = isinstance(x, (tuple, list, range)) or getattr(x, "ndim", 0) > 0
    return tuple(x) if many else (x,)


def as_shape(shape: Any) -> Shape:
    """Return a shape from a size or a sequence of sizes."""
    result = tuple(_as_dimension(size) for size in as_tuple(shape))
    if any(sizes.known(size, -1) for size in result):
        raise ShapeError(f"the shape {result} has a negative size")
    return result


def normalise_axis(axis: Any, ndim: int) -> int:
    """Return `axis` counted from 0."""
    number = as_int(axis, "an axis")
    if not -ndim <= number < ndim:
        raise IndexingError(f"axis {number} is out of range for an array with {ndim} axes")
    return number % ndim


def normalise_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """Return distinct axes counted from 0, in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    result = tuple(normalise_axis(axis, ndim) for axis in as_tuple(axes))
    if len(set(result)) != len(result):
        raise ShapeError(f"an axis is repeated in {axes}")
    return result


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    """Return `shape` with `size` at `axis`."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def check_rank(value: Value, low: int, high: int | None = None) -> None:
    """Raise unless `value` has `low` axes or more, and at most `high`."""
    shape = shape_of(value)
    if len(shape) < low or high is not None and len(shape) > high:
        count = f"at least {low}" if high is None else low if low == high else f"{low} to {high}"
        raise ShapeError(f"expected an array with {count} axes, and got the shape {shape}")


def check_option(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Raise unless the option `name` has one of its `choices`."""
    allowed = list(choices)
    if not isinstance(value, (str, int, type(None))) or value not in allowed:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")


def check_device(device: Any) -> None:
    """Raise unless `device` is the CPU."""
    check_option("device", device, (None, "cpu"))
