"""The primitives that act on the world: `check`, `print` and `callback`.

The first operand says for which items the node acts. It is a boolean scalar until `vmap` gives it
axes, which then lead every other operand and result too. `tensmith/effects.py` has what they do.
"""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith import effects
from tensmith.errors import ArgumentError, DTypeError, ShapeError, TraceError
from tensmith.frontend import sizes, source
from tensmith.frontend.graph import Type
from tensmith.frontend.primitives.costs import one_pass
from tensmith.frontend.primitives.shape import Flags, Operands, checked_type, with_batch
from tensmith.frontend.sizes import Dim, Shape
from tensmith.frontend.tracing import Primitive, Value, size_value


def _check_items(enabled: Type, values: Sequence[Type]) -> None:
    if enabled.dtype != np.bool_:
        raise DTypeError(f"the condition must be boolean, and is {enabled.dtype}")
    for value in values:
        if value.ndim < enabled.ndim:
            raise ShapeError(f"the value {value} lacks the axes of its condition, {enabled}")
        sizes.agree_shapes(
            value.shape[: enabled.ndim],
            enabled.shape,
            lambda: f"the value {value} does not start with the axes of its condition, {enabled}",
        )


def literal_format(text: str) -> str:
    """Return the format that gives `text`."""
    return text.replace("{", "{{").replace("}", "}}")


def check_format(format: Any, count: int) -> None:
    """Raise unless `str.format` can fill `format` from `count` values, and read nothing else."""
    if not isinstance(format, str):
        raise ArgumentError(f"the format must be a string, and is a {type(format).__name__}")
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(format) if field is not None]
    except ValueError as error:
        raise ArgumentError(f"the format {format!r} is malformed: {error}") from None
    for place, field in enumerate(fields):
        if field and not field.isdecimal() or int(field or place) >= count:
            raise ArgumentError(
                f"the format {format!r} has the field {{{field}}}, and there are {count} values; "
                "write {} or {0} for a value, and {{ for a brace"
            )


def _check_type(failed: Type, *values: Type, format: str | None, **_: Any) -> list[Type]:
    _check_items(failed, values)
    if format is not None:
        check_format(format, len(values))
    return []


def _print_type(enabled: Type, *values: Type, format: str) -> list[Type]:
    return _check_type(enabled, *values, format=format)


def _callback_type(
    enabled: Type, *values: Type, shapes: Sequence[Shape], dtypes: Sequence[Any], **_: Any
) -> list[Type]:
    _check_items(enabled, values)
    pairs = zip(shapes, dtypes, strict=True)
    return [checked_type((*enabled.shape, *shape), dtype) for shape, dtype in pairs]


def _define(name: str, type_rule: Any, numpy_rule: Any, **more: Any) -> Primitive:
    def jvp(primals: Operands, tangents: Operands, **params: Any) -> tuple[list[Value], list[Any]]:
        results = primitive.apply(primals, params)
        if any(np.dtype(dtype).kind in "fc" for dtype in params.get("dtypes", ())):
            raise TraceError(
                "a callback has no derivative of its own; give it one with ts.custom_vjp or "
                "ts.custom_jvp, or pass its arguments through ts.stop_gradient"
            )
        return results, [None] * len(results)

    def batch(operands: Operands, batched: Flags, **params: Any) -> list[Value]:
        return primitive.apply(with_batch(operands, batched), params)

    primitive = Primitive(
        name, type_rule, numpy_rule, jvp, None, batch, multiple=True, effect=True, **more
    )
    return primitive


check_p = _define("check", _check_type, effects.raise_if, cost=one_pass)
print_p = _define("print", _print_type, effects.print_values)
callback_p = _define("callback", _callback_type, effects.call_back)


def as_operand(value: Any) -> Value:
    """Return a traced value, an array, a number or a size as a primitive takes it."""
    if isinstance(value, Dim):
        return size_value(value)
    return value if hasattr(value, "dtype") else np.asarray(value)


def fail_if(condition: Value, error: type[Exception], format: str | None, *values: Any) -> None:
    """Stop the call where the boolean scalar `condition` holds, and raise `error` in Python.

    The message is `format.format(*values)`. Without a format, the values are the exception's
    arguments. If the condition has axes, they lead each value too, and the first item that fails
    is reported.
    """
    if isinstance(condition, (bool, np.bool_, np.ndarray)) and not np.any(condition):
        return
    where = source.current.source or source.caller()
    check_p.bind(
        *map(as_operand, (condition, *values)),
        error=effects.error_names(error),
        format=format,
        operation=where.operation,
        location=where.location,
    )
