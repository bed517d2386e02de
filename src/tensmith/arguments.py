"""The arguments of a jitted function: which are static, what they are called, and their types.

Arrays and numbers are traced. Strings, dtypes, enums, classes and functions are static, as is
whatever `static_argnums` and `static_argnames` pick. Anything else is refused.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import reprlib
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, DTypeError, InputError, ShapeError, TraceError
from tensmith.frontend import sizes, trees
from tensmith.frontend.graph import Type
from tensmith.frontend.ops.foreign_arrays import warn_if_meaning_changes
from tensmith.frontend.ops.promotion import as_dtype
from tensmith.frontend.sizes import Dim, Shape, Size
from tensmith.frontend.tracing import Tracer
from tensmith.frontend.trees import is_sparse_class
from tensmith.providers import provider
from tensmith.runtime.binding import gather
from tensmith.runtime.signature import Array, as_array, convert

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
_ALWAYS_STATIC = (str, bytes, type, enum.Enum, np.dtype, np.ufunc, functools.partial)


def _as_size(size: Any) -> Size:
    if isinstance(size, str):
        if not size.isidentifier():
            raise ShapeError(f"a symbolic size must be named like a Python variable; got {size!r}")
        return sizes.symbol(size)
    if not isinstance(size, (int, np.integer, Dim)) or isinstance(size, bool):
        raise ShapeError(f"a size must be an integer, or a name such as 'n'; got {size!r}")
    if sizes.known(sizes.plain(size), -1):
        raise ShapeError(f"a size cannot be negative; got {size}; for any size use a name, as 'n'")
    return sizes.plain(size)


class Spec:
    """The shape and dtype of an argument, for `jit(f).trace`. A string is a symbolic size.

    >>> ts.Spec(("n", 3), np.float32)
    Spec(f32[n,3])
    """

    __slots__ = ("type",)

    def __init__(self, shape: Any = (), dtype: Any = np.float64) -> None:
        axes = shape if isinstance(shape, (tuple, list)) else (shape,)
        self.type = Type(map(_as_size, axes), as_dtype(dtype))

    @property
    def shape(self) -> Shape:
        return tuple(map(sizes.strict, self.type.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.type == other.type

    def __hash__(self) -> int:
        return hash(self.type)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.type.shape, self.type.dtype)

    def __repr__(self) -> str:
        return f"Spec({self.type})"


def _static_key(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), *map(_static_key, value)
    if isinstance(value, (Tracer, Dim)):
        raise TraceError(
            "a static argument must be known while tracing, and got a traced value; make it a "
            "static argument of the outer function too"
        )
    return trees.exact_key(value)


class Static:
    """An argument whose value is part of the cache key, and which the function gets as it is."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any, key: Any = None) -> None:
        self.value = value
        self.key = _static_key(value) if key is None else key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and bool(self.key == other.key)

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return reprlib.repr(self.value)


def as_leaf(value: Any, name: str) -> Static | Array:
    """Return a leaf that is no Python number as a static value, or as an array ready for use."""
    if isinstance(value, Static):
        try:
            hash(value)
        except TypeError:
            raise ArgumentError(
                f"the static argument {name!r} must be hashable, and got {value}; pass a tuple, "
                "or leave it out of static_argnums so that it is traced"
            ) from None
        return value
    is_function = isinstance(
        value, (types.FunctionType, types.BuiltinFunctionType, types.MethodType)
    )
    if is_function or isinstance(value, _ALWAYS_STATIC) or hasattr(value, "__wrapped__"):
        return Static(value)
    if isinstance(value, Spec):
        raise DTypeError(f"the input {name!r} is a Spec, which has no values; pass it to .trace")
    array = as_array(value, name)
    warn_if_meaning_changes(value)
    if array.dtype.kind == "O" and not isinstance(value, np.ndarray):
        raise DTypeError(
            f"the input {name!r} is a {type(value).__name__}, which is no array or number, and no "
            "tuple, list, dict or dataclass of those; name it in static_argnums or static_argnames"
        )
    try:
        dtype = as_dtype(array.dtype)
    except DTypeError as error:
        raise DTypeError(f"the input {name!r}: {error}") from None
    return convert(array, dtype, name)


@functools.lru_cache(1024)
def _traced_fields(kind: Any) -> tuple[str, ...]:
    """Name the fields of a named tuple, or of a dataclass that has no static ones."""
    if tuple in kind.__mro__:
        return tuple(kind._fields)
    fields = dataclasses.fields(kind)
    if any(field.metadata.get("static") for field in fields):
        raise TypeError(kind)
    return tuple(field.name for field in fields)


def gather_other(value: Any, key: list[Any], arrays: list[Array]) -> None:
    """Extend `binding.gather` to containers and static values.

    It knows only the usual types, and visits leaves in the order of `trees.flatten`.
    """
    kind: Any = type(value)
    if kind is dict:
        key += kind, tuple(value), tuple(map(type, value))
        gather(map(value.__getitem__, sorted(value)), key, arrays, gather_other)
    elif kind is tuple or kind is list:
        key += kind, len(value)
        gather(value, key, arrays, gather_other)
    elif kind is Static:
        key += kind, value.key
    elif kind is str or value is None:
        key += kind, value
    elif is_sparse_class(kind):
        parts, structure, _ = provider("sparse nodes")[0](value)
        key += kind, structure
        gather(parts, key, arrays, gather_other)
    else:
        names = _traced_fields(kind)
        if len(getattr(value, "__dict__", ())) > len(names) and trees.hidden_attributes(value):
            raise TypeError(kind)
        key.append(kind)
        gather([getattr(value, name) for name in names], key, arrays, gather_other)


def _parameters_of(
    function: Callable[..., Any], *, follow_wrapped: bool = True
) -> list[_Parameter]:
    """List a function's parameters, without annotations or defaults, which may not pickle."""
    try:
        found = inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values()
    except (TypeError, ValueError):
        return [
            _Parameter("args", _Parameter.VAR_POSITIONAL),
            _Parameter("kwargs", _Parameter.VAR_KEYWORD),
        ]
    return [
        _Parameter(x.name, x.kind, default=x.empty if x.default is x.empty else None) for x in found
    ]


class Parameters:
    """The names of a function's parameters, and which of them are static."""

    def __init__(
        self, function: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str]
    ) -> None:
        found = _parameters_of(function)
        # A decorator may take other arguments than the function whose signature it shows.
        own = _parameters_of(function, follow_wrapped=False)
        self._own = inspect.Signature(own)
        # For each place, the keyword that may fill it instead, if there is one.
        self._either = [
            parameter.name if parameter.kind is _Parameter.POSITIONAL_OR_KEYWORD else None
            for parameter in own
            if parameter.kind in _POSITIONAL
        ]
        by_kind = {parameter.kind: parameter.name for parameter in found}
        self.declared = [parameter.name for parameter in found]
        self.positional = [parameter.name for parameter in found if parameter.kind in _POSITIONAL]
        self.rest = by_kind.get(_Parameter.VAR_POSITIONAL)
        self.static_names = {names} if isinstance(names, str) else set(names)
        self.static_numbers = set(numbers) if isinstance(numbers, Iterable) else {numbers}
        self._settle_statics(takes_any_keyword=_Parameter.VAR_KEYWORD in by_kind)

    def _settle_statics(self, *, takes_any_keyword: bool) -> None:
        """Check the static parameters, and make each static both by its name and by its place."""
        count = len(self.positional)
        for name in self.static_names:
            if name not in self.declared and not takes_any_keyword:
                raise ArgumentError(
                    f"static_argnames has {name!r}, but the parameters are {self.declared}"
                )
        for number in list(self.static_numbers):
            if not isinstance(number, int) or not (self.rest or -count <= number < count):
                raise ArgumentError(
                    f"static_argnums has {number!r}, but the function has {count} positional "
                    "parameters"
                )
            if not self.rest or 0 <= number < count:
                self.static_numbers.remove(number)
                self.static_names.add(self.positional[number])
        self.static_numbers.update(
            i for i, name in enumerate(self.positional) if name in self.static_names
        )

    def names(self, count: int, keywords: Iterable[str]) -> list[str]:
        """Name `count` positional arguments, and then the keyword arguments."""
        extra = [f"{self.rest or 'args'}[{i}]" for i in range(count - len(self.positional))]
        return [*self.positional[:count], *extra, *keywords]

    def in_declared_order(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {name: kwargs[name] for name in self.declared if name in kwargs} | kwargs

    def by_position(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Respell a call with as few keywords as it needs, so that its spellings share a trace."""
        kwargs = dict(kwargs)
        for name in self._either[len(args) :]:
            if name not in kwargs:
                break
            args += (kwargs.pop(name),)
        return args, self.in_declared_order(kwargs) if len(kwargs) > 1 else kwargs

    def check_call(self, count: int, keywords: Iterable[str]) -> None:
        """Raise if an argument is missing, unknown or given twice."""
        try:
            self._own.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError as error:
            raise InputError(f"{error}; the parameters are {self.declared}") from None

    def marked(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """Return the positional and then the keyword arguments, with the static ones wrapped."""
        values = [*args, *kwargs.values()]
        count = len(args)
        for i in self.static_numbers:
            if -count <= i < count and type(args[i]) is not Static:
                values[i % count] = Static(args[i])
        for i, name in enumerate(kwargs, count):
            if name in self.static_names:
                values[i] = Static(values[i])
        return values
