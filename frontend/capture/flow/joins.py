"""What a variable holds after two ways through the code have met again.

Two leaves of it (see `contents`) join if they are the same object, or are numbers or arrays of one
shape and dtype. A Python number takes the dtype of the other, as it would in NumPy.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.aliasing import UnavailableError, Writable, fresh
from tensmith.frontend.capture import holders, shadows
from tensmith.frontend.capture.flow import regions
from tensmith.frontend.capture.flow.regions import Place, state
from tensmith.frontend.capture.syntax.jumps import RESULT, Jump
from tensmith.frontend.graph import DTYPE_NAMES, Type
from tensmith.frontend.ops.promotion import as_value, common_dtype, is_number, is_weak
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Scope, Tracer, Value, type_of

# Stands for a value that nothing will read, and so joins with any other.
NOTHING: Any = type("Nothing", (), {})()


def nothing() -> Any:
    """Return what a function's result is until it returns."""
    return NOTHING


@dataclasses.dataclass(frozen=True, slots=True)
class Perhaps:
    """What a variable holds if only some ways have assigned it."""

    is_bound: Value
    value: Any


@dataclasses.dataclass(frozen=True, slots=True)
class TracedJump:
    """What the variable for jumps holds if traced values decide it. `code` is one of `kinds`."""

    code: Value
    kinds: frozenset[int]


def jump_kinds(jump: Any) -> frozenset[int]:
    """Return the values that the variable for jumps may have."""
    return jump.kinds if isinstance(jump, TracedJump) else frozenset([jump or Jump.NONE])


def as_jump(code: Value, kinds: Iterable[int]) -> Any:
    """Return what the variable for jumps holds, given the values that `code` may have."""
    kinds = frozenset(kinds)
    return TracedJump(code, kinds) if len(kinds) > 1 else int(min(kinds, default=Jump.NONE))


class Kind(NamedTuple):
    """The type of a leaf, and whether it is a Python number."""

    type: Type
    is_weak: bool


FLAG = Kind(Type((), np.bool_), True)


def kind_of(leaf: Any) -> Kind | None:
    """Return the kind of a number or an array, and None for any other leaf."""
    if isinstance(leaf, (np.ndarray, np.generic)):
        is_data = leaf.dtype in DTYPE_NAMES and not isinstance(leaf, np.matrix)
        return Kind(type_of(leaf), False) if is_data and not hasattr(leaf, "_mask") else None
    if isinstance(leaf, Tracer):
        return Kind(leaf.type, leaf.weak)
    is_small = is_number(leaf) and (not isinstance(leaf, int) or -(2**63) <= leaf < 2**63)
    # A member of an `IntEnum` is more than its number.
    if isinstance(leaf, Dim) or is_small and not hasattr(type(leaf), "__members__"):
        return Kind(Type((), np.int64 if isinstance(leaf, Dim) else common_dtype(leaf)), True)
    return None


def joined(a: Kind, b: Kind) -> Kind | None:
    """Return the kind that holds values of both, if there is one."""
    if a == b:
        return a
    if a.is_weak or b.is_weak:
        examples = [k.type.dtype.type(0).item() if k.is_weak else k.type.dtype for k in (a, b)]
        kind = Kind(Type((), np.result_type(*examples)), a.is_weak and b.is_weak)
        return None if a.type.shape or b.type.shape else kind
    if a.type.dtype != b.type.dtype or sizes.has_extent(*a.type.shape, *b.type.shape):
        return None
    try:
        return Kind(Type(sizes.agree_shapes(a.type.shape, b.type.shape, str), a.type.dtype), False)
    except ShapeError:
        return None


def varies_in(kind: Kind, scope: Scope) -> bool:
    """Tell whether the shape of `kind` depends on values that only `scope` has."""
    own = {extent.name for extent in scope.extents.values()}
    return bool(own) and not own.isdisjoint(sizes.names(kind.type.shape))


def fits(leaf: Any, kind: Kind) -> bool:
    """Tell whether a Python number keeps its value in `kind`."""
    try:
        return not is_number(leaf) or as_value(leaf, kind.type.dtype) is not None
    except DTypeError:
        return False


def as_kind(leaf: Any, kind: Kind) -> Value:
    """Return the present value of a leaf, in the open scope, as an input or output of `kind`."""
    if leaf is NOTHING:
        return fresh(strict.zeros(kind.type))
    value = as_value(shadows.traced(leaf), kind.type.dtype)
    return fresh(value if type_of(value) == kind.type else strict.reshape(value, kind.type.shape))


def is_same(a: Any, b: Any) -> bool:
    """Tell whether two leaves cannot be told apart."""
    if a is b:
        return True
    for array, other in (a, b), (b, a):
        if isinstance(array, np.ndarray) and isinstance(other, Tracer):
            return shadows.has_shadow(array) and shadows.traced(array) is other
    is_value = type(a) is type(b) and isinstance(
        a, (int, float, complex, str, np.generic, slice, range)
    )
    return is_value and repr(a) == repr(b) and "Array(" not in repr(a)


def is_mutable(leaf: Any) -> bool:
    """Tell whether a leaf is an array that operators change in place."""
    if isinstance(leaf, np.ndarray):
        return kind_of(leaf) is not None
    return isinstance(leaf, Writable) and not leaf.is_scalar


def is_lasting(leaf: Any, scope: Scope, variables: Iterable[Place] = ()) -> bool:
    """Tell whether a leaf from the end of a body means the same outside the body's `scope`.

    What it closes over of the body's `variables` is looked after by itself.
    """

    def is_inner(value: Any) -> bool:
        if isinstance(value, np.ndarray):
            return shadows.has_shadow(value) and is_inner(shadows.traced(value).memory.origin)
        own = value.scope if isinstance(value, Tracer) else None
        return own is not None and own.depth >= scope.depth

    if isinstance(leaf, (Tracer, np.ndarray)):
        return not is_mutable(leaf) and not is_inner(leaf)
    return not any(map(is_inner, holders.reached(leaf, [place.owner for place in variables])))


def note_widened(value: Tracer, name: str, leaves: Iterable[Any]) -> None:
    """Note that in Python `value` would have the type of one of `leaves`, if that is another."""
    kinds = {own for leaf in leaves if (own := kind_of(leaf))} | {kind_of(value)}
    if len(kinds) > 1 and not value.type.shape:
        state.session.widened[id(value)] = value, name, kinds


def ask_python(value: Any, question: Callable[[Any], Any]) -> Any:
    """Ask about the class that `value` would have if it were not traced, by an example of that."""

    def example(kind: Kind) -> Any:
        array = np.zeros((), kind.type.dtype)
        return array.item() if kind.is_weak else array if is_mutable(value) else array[()]

    if not isinstance(value, (Tracer, Dim)):
        return question(value)
    state.session.own_calls += 1
    _, name, kinds = state.session.widened.get(id(value), (value, "", [kind_of(value)]))
    answer, *others = {question(example(kind)) for kind in kinds}
    if others:
        regions.unroll_for(f"tests the type of {subject(name)}, which changes,")
        raise regions.error(
            f"traced values decide the type of {subject(name)}, so it cannot be tested; give it "
            "one type on every way to this line",
            kind=UnavailableError,
        )
    return answer


def freeze(name: str, *containers: Any) -> None:
    """Refuse changes to containers of which traced values decide which one `name` has."""
    state.session.frozen.update((id(x), (x, subject(name))) for x in containers)


def describe(value: Any) -> str:
    """Say what a variable holds, for a message."""
    if (kind := kind_of(value)) is not None and not is_weak(value):
        return (
            "an array whose length values decide"
            if sizes.has_extent(*kind.type.shape)
            else str(kind.type)
        )
    if kind is not None:
        return f"a Python {type(kind.type.dtype.type(0).item()).__name__}"
    if isinstance(value, (tuple, list)):
        return f"a {type(value).__name__} of {len(value)}"
    return (
        repr(value)
        if value is None or isinstance(value, (str, int, enum.Enum))
        else f"a {type(value).__name__}"
    )


def subject(name: str) -> str:
    """Name a variable in a message."""
    return "the result" if name == RESULT else repr(name)
