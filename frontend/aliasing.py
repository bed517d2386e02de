"""Which traced arrays would share memory in NumPy, so that no write ever goes unseen.

A write replaces the variable that an array stands for, which every name for that array sees.
Whatever else NumPy would have changed, be it an argument, a base or a view, raises instead.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from tensmith.errors import TraceError
from tensmith.frontend import source
from tensmith.frontend.graph import Var
from tensmith.frontend.tracing import Scope, Tracer, Value, current_scope, stage

_WAY_OUT = "write to a copy (x = x.copy()), or use x = ts.at(x)[index].set(value)"


class Writable(Tracer):
    """A tracer that can be assigned to.

    A view has a `_base`, which is never a view itself, and is valid while their `_writes` agree.
    `x[1:] += v` changes a view and then stores it in its base. Between the two steps the base
    holds the view as `_pending`, and cannot be read.
    """

    __slots__ = ("_argument", "_base", "_index", "_pending", "_wrapped", "_writes")

    def __init__(self, variable: Var, scope: Scope | None) -> None:
        super().__init__(variable, scope)
        self._argument = variable.node is None
        self._base: Writable | None = None
        self._index: tuple[Any] | None = None
        self._pending: tuple[Writable, str] | None = None
        self._wrapped: weakref.ref[Any] | None = None
        self._writes = 0

    def read(self) -> Var:
        if self._pending is not None:
            raise TraceError(
                f"a view of this array was changed in place at {self._pending[1]}, and a trace "
                "does not write through views; index the array itself, as in x[1:] += v"
            )
        if self._base is not None and self._base._writes != self._writes:
            raise TraceError(
                "this array is a view (a slice, reshape or transpose) of an array that was "
                "written to afterwards; take the view after the write, or .copy() it before"
            )
        return self.variable


def mark_view(view: Any, base: Any, index: tuple[Any] | None = None) -> None:
    """Record that in NumPy `view` shares memory with `base`. `index` holds the subscript."""
    if isinstance(view, Writable) and isinstance(base, Writable) and view is not base:
        view._base = base if base._base is None else base._base
        view._writes = view._base._writes
        view._index = index if base._base is None else None


def mark_wrapper(array: Any, wrapped: np.ndarray[Any, Any]) -> None:
    """Record that uncompiled, `array` would be the NumPy array `wrapped` itself."""
    if isinstance(array, Writable):
        array._wrapped = weakref.ref(
            wrapped if type(wrapped.base) is not np.ndarray else wrapped.base
        )


def fresh(value: Value) -> Value:
    """Return `value` as a result: not weak, writable, and sharing memory with nothing."""
    if current_scope() is None and not isinstance(value, Tracer):
        array = np.asarray(value)
        return array if array.flags.owndata and array.flags.writeable else array.copy()
    if not isinstance(value, Tracer) or value.scope is not current_scope():
        value = stage(value)
    result = type(value)(value.read(), value.scope)
    result._argument = False
    return result


def _is_borrowed(array: Writable) -> bool:
    return array._argument or array._wrapped is not None and array._wrapped() is not None


def _check_owned(array: Writable, what: str) -> None:
    if _is_borrowed(array):
        owner = "an argument of the function" if array._argument else "a NumPy array"
        raise TraceError(f"{what} {owner}, which a compiled function never changes; {_WAY_OUT}")
    if array.scope is not current_scope():
        raise TraceError(
            f"{what} an array from outside the function that is being traced; pass it in as "
            f"the carry or an operand, and return the new value, or {_WAY_OUT}"
        )


def _through_view() -> TraceError:
    return TraceError(
        "cannot write to a view (a slice, reshape or transpose), since NumPy would change its "
        f"base too; index the base in one step (x[i, j] rather than x[i][j]), or {_WAY_OUT}"
    )


def begin_write(array: Writable, index: Any, value: Any) -> None:
    """Raise unless `array[index] = value` changes `array` alone."""
    if array._base is not None:
        raise _through_view()
    _check_owned(array, "cannot write to")
    if array._pending is not None and array._pending[0] is value:
        if value._index is not None and value._index[0] is index:
            array._pending = None


def finish_write(array: Writable, value: Tracer) -> None:
    """Make `array` stand for `value`, and retire its views."""
    array.variable, array.weak = value.read(), False
    array._writes += 1


def update_in_place(array: Writable, value: Tracer) -> Tracer:
    """Return what the name is bound to after an operator such as `+=` gave `value`."""
    base = array._base
    if base is not None:
        if array._index is None:
            raise _through_view()
        _check_owned(base, "cannot write to a view of")
        _check_owned(array, "cannot write to")
        base._writes += 1
        base._pending = array, source.caller().location
    elif _is_borrowed(array) or not array.type.shape:
        array._writes += 1
        return value
    else:
        _check_owned(array, "cannot write to")
    finish_write(array, value)
    return array


def is_scalar(array: Writable) -> bool:
    """Tell whether `array` acts as a number does, which no operator changes in place."""
    return not array.type.shape and array._base is None
