"""Loading and storing variables, items and attributes in converted code."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend import source
from tensmith.frontend.aliasing import Unavailable, UnavailableError, recording
from tensmith.frontend.capture import (
    calls,
    indexed,
    purity,
    shadows,
    sparse_calls,
    special_methods,
)
from tensmith.frontend.capture.array import Array
from tensmith.frontend.capture.flat import Flat
from tensmith.frontend.capture.flow import facts, failures, joins, regions
from tensmith.frontend.capture.flow.joins import Perhaps
from tensmith.frontend.capture.flow.regions import Place
from tensmith.frontend.graph import Var
from tensmith.frontend.ops import subscripts
from tensmith.frontend.ops.promotion import is_symbolic, is_weak
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.tracing import Tracer

_IN_PLACE = {name: getattr(operator, f"i{name}") for name in special_methods.ARITHMETIC}
_PLAIN = purity.SIMPLE_TYPES - {list}
_ROUNDING = ("int", "math.ceil", "math.floor", "math.trunc")
_UNCHECKED = contextlib.nullcontext()
_INDEXED_PLAINLY = (Array, tuple)
# Assigning to these attributes of an array writes to its elements.
_PARTS = ("flat", "imag", "real")


@source.operation("reading a variable")
def _if_bound(value: Perhaps) -> Any:
    message = "a variable is read that no statement has assigned on the way here"
    fail_if(e.not_(value.is_bound), UnboundLocalError, message)
    return value.value


def load(value: Any) -> Any:
    """Return what converted code is to see for a value that it has fetched."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        regions.note_use(value)
        return value
    if isinstance(value, np.ndarray):
        return shadows.present(value)
    if kind is Perhaps:
        return load(_if_bound(value))
    if kind is Unavailable:
        raise regions.error(value.message, kind=UnavailableError)
    if sparse_calls.is_sparse(value):
        return sparse_calls.present(value)
    purity.check_use(value)
    return value


def computed(value: Any) -> Any:
    """Note the result of an operator, which is new if it is a NumPy array or a list."""
    return regions.made(value) if type(value) is np.ndarray or type(value) is list else value


def attribute(owner: Any, name: str) -> Any:
    """Return `getattr(owner, name)`. The user's properties are converted."""
    if name == "__class__" and is_weak(owner):
        return joins.ask_python(owner, type)
    if type(owner) not in _PLAIN:
        owner = load(owner)
        if sparse_calls.is_sparse(owner):
            sparse_calls.check_attribute(owner, name)
        found = getattr(type(owner), name, None)
        if isinstance(found, property) and found.fget and not purity.is_library(found.fget):
            return load(calls.callee(found.fget)(owner))
        if isinstance(found, functools.cached_property) and name not in vars(owner):
            regions.unroll_for(f"fills in the cached property {name!r}", owner)
        if name == "flat" and isinstance(owner, np.ndarray):
            is_foreign = regions.is_foreign(shadows.root_of(owner)) and joins.kind_of(owner)
            owner = shadows.writable(owner) if is_foreign else owner
    return load(getattr(owner, name))


def append(target: list[Any], value: Any) -> None:
    """Do `target.append(value)`."""
    region = regions.innermost()
    if regions.is_foreign(target) and region is not None and region.growth is not None:
        regions.check_not_frozen(target)
        if region.growth.append(region, target, value):
            return
    calls.callee(target.append)(value)


def appender(owner: Any) -> Callable[..., Any]:
    """Return `owner.append`, where `owner` has just been loaded."""
    if type(owner) is not list:
        return calls.callee(attribute(owner, "append"))
    regions.note_use(owner, -1)
    return functools.partial(append, owner)


def _is_under_traced_control() -> bool:
    """Tell whether this line is in a loop or a branch that plain tracing would have refused."""
    has_branch = regions.state.session.has_traced_branch
    return any(not x.is_optional and (has_branch or x.loop is not None) for x in regions.outwards())


def _is_rounded(var: Var, depth: int = 6) -> bool:
    """Tell an integer that stems from Python's `int` of a traced value, or from its kin."""
    node = var.node
    if node is None or not depth:
        return False
    is_own = node.source.operation in _ROUNDING
    return is_own or any(_is_rounded(operand, depth - 1) for operand in node.operands)


def _checks_range(array: Any, index: Any) -> contextlib.AbstractContextManager[None]:
    """Have a traced index raise if it is out of range, but where plain tracing clamps it."""
    traced = [item for item in indexed.items_of(index) if isinstance(item, Tracer)]
    if not traced:
        return _UNCHECKED
    is_counted = recording.journal is not None and any(map(facts.is_plain, traced))
    is_pythons = is_counted or any(x.weak and _is_rounded(x.read()) for x in traced)
    memory = array.memory if getattr(array, "has_memory", False) else None
    is_numpys = memory is not None and type(shadows.array_of(memory)) is np.ndarray
    is_numpys = is_numpys and memory not in regions.state.session.adopted
    if is_pythons or is_numpys or _is_under_traced_control() or failures.is_caught(IndexError):
        return subscripts.raising()
    return _UNCHECKED


def _is_traced_index(index: Any) -> bool:
    is_plain = type(index) is int or type(index) is tuple and {int} == set(map(type, index))
    return not is_plain and is_symbolic(indexed.parts_of(index))


def _numpy_item(array: np.ndarray[Any, Any], index: Any) -> Any:
    if _is_traced_index(index):
        # What a transform passes on untraced is a subclass, and is indexed as a traced array is.
        with subscripts.raising() if type(array) is np.ndarray else _checks_range(None, index):
            return shadows.traced(array)[index]
    result = array[index]
    if recording.journal is not None and type(result) is np.ndarray:
        root = shadows.root_of(result)
        is_copy = root is not shadows.root_of(array)
        if is_copy:
            regions.made(root)
    return result


def item(owner: Any, index: Any) -> Any:
    """Return `owner[index]`."""
    if type(index) is int and type(owner) in _INDEXED_PLAINLY:
        return load(owner[index])
    owner = load(owner)
    if isinstance(owner, np.ndarray):
        return _numpy_item(owner, index)
    if isinstance(owner, Tracer):
        with _checks_range(owner, index):
            return owner[index]  # type: ignore[index]
    if type(owner) is np.flatiter and (_is_traced_index(index) or shadows.has_shadow(owner.base)):
        owner = Flat(shadows.traced(owner.base))
    if type(owner) is Flat:
        return item(owner.copy(), index)
    index = facts.settled(index) if isinstance(owner, dict) else index
    is_table = type(owner) is dict or isinstance(owner, (list, tuple, range))
    if is_table and isinstance(index, Tracer):
        from tensmith.frontend.capture import tables

        return load(tables.read(owner, index))
    if owner is np.r_ or owner is np.c_:
        if is_symbolic(parts := list(indexed.items_of(index))):
            return calls.callee(np.hstack if owner is np.r_ else np.column_stack)(parts)
    if method := purity.own_method(owner, "__getitem__"):
        return load(calls.callee(method)(owner, index))
    result = owner[index]
    return regions.made(result) if type(index) is slice and type(owner) is list else load(result)


def _is_written_in_trace(array: np.ndarray[Any, Any], *operands: Any) -> bool:
    """Tell whether a write to a NumPy array must go to its shadow."""
    if joins.kind_of(array) is None:
        if array.dtype.kind != "O" and is_symbolic(operands):
            raise regions.error(
                f"traced values cannot be written to a NumPy array of the dtype {array.dtype}; use "
                "one of plain numbers, or a dataclass of arrays in place of a structured array"
            )
        regions.changing(shadows.root_of(array), "", "item assignment")
        return False
    is_foreign = recording.journal is not None and regions.is_foreign(shadows.root_of(array))
    return is_foreign or shadows.has_shadow(array) or is_symbolic(operands)


def _store_item(owner: Any, index: Any, value: Any) -> None:
    if isinstance(owner, np.ndarray):
        value = shadows.present_inside(value)
        if _is_written_in_trace(owner, value, *indexed.parts_of(index)):
            owner = shadows.writable(owner)
    elif type(owner) is np.flatiter and _is_written_in_trace(
        owner.base, value, *indexed.parts_of(index)
    ):
        owner = Flat(shadows.writable(owner.base))
    if isinstance(owner, (Tracer, Flat)):
        with _checks_range(getattr(owner, "base", owner), index):
            owner[index] = shadows.present_inside(value)  # type: ignore[index]
    elif isinstance(owner, np.ndarray):
        owner[index] = value
    elif method := purity.own_method(owner, "__setitem__"):
        calls.callee(method)(owner, index, value)
    elif type(owner) in (list, dict, OrderedDict) and type(index) is not slice:
        regions.check_not_frozen(owner)
        index = facts.settled(index)
        if isinstance(index, Tracer):
            from tensmith.frontend.capture import tables

            return tables.write(owner, index, value)
        if type(owner) is list:
            index = range(len(owner))[index]
        regions.assign(Place(owner, index, f"[{index!r}]"), value)
    else:
        regions.changing(owner, "", "item assignment")
        owner[index] = value


def _store_attribute(owner: Any, name: str, value: Any) -> None:
    found = getattr(type(owner), name, None)
    if name in _PARTS and isinstance(owner, np.ndarray):
        value = shadows.present_inside(value)
        setattr(
            shadows.writable(owner) if _is_written_in_trace(owner, value) else owner, name, value
        )
    elif isinstance(found, property) and found.fset and not purity.is_library(found.fset):
        calls.callee(found.fset)(owner, value)
    elif isinstance(owner, (Tracer, np.ndarray)) or purity.own_method(owner, "__setattr__"):
        if not isinstance(owner, Tracer):
            regions.changing(owner, "", f"setting .{name}")
        setattr(owner, name, value)
    else:
        regions.check_not_frozen(owner)
        regions.assign(Place(owner, name, f".{name}", is_attribute=True), value)


class Items:
    """Stands for `owner` in the target `owner[index]`."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = load(owner)

    def __getitem__(self, index: Any) -> Any:
        return item(self.owner, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _store_item(self.owner, index, value)

    def __delitem__(self, index: Any) -> None:
        regions.changing(self.owner, "", "del")
        del self.owner[index]


class Attributes(Items):
    """Stands for `owner` in the target `owner.name`."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        return attribute(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        _store_attribute(sparse_calls.origin(self.owner), name, value)

    def __delitem__(self, name: str) -> None:
        regions.changing(self.owner, "", "del")
        delattr(self.owner, name)


def _is_number(value: Any) -> bool:
    return not value.type.shape if isinstance(value, Tracer) else np.isscalar(value)


def updated(old: Any, operator: str, value: Any) -> Any:
    """Return what an augmented assignment stores, once it has changed `old` if that is mutable."""
    target = load(old)
    if sparse_calls.is_sparse(target) and operator in ("mul", "truediv") and _is_number(value):
        updater(Attributes(target), "data", operator)(value)
        return old
    if isinstance(target, np.ndarray):
        value = shadows.present_inside(value)
        target = shadows.writable(target) if _is_written_in_trace(target, value) else target
    elif type(target) not in purity.SIMPLE_TYPES or type(target) in (list, dict, set):
        if method := purity.own_method(target, f"__i{operator}__"):
            return calls.callee(method)(target, value)
        if hasattr(target, f"__i{operator}__") and not isinstance(target, Tracer):
            regions.changing(target, "", "an augmented assignment")
    is_traced_number = isinstance(target, Tracer) and not joins.is_mutable(target)
    if is_traced_number or not hasattr(target, f"__i{operator}__"):
        if purity.has_own_operators(target) or purity.has_own_operators(value):
            return special_methods.binary(operator, target, value)
    result = _IN_PLACE[operator](target, value)
    # The variable keeps its NumPy array, which stands for the shadow.
    return old if result is target and isinstance(old, np.ndarray) else result


def updater(target: Items, key: Any, operator: str) -> Callable[[Any], None]:
    """Begin `target[key] op= value`, and return what finishes it once it has the value."""
    old = target[key]

    def finish(value: Any) -> None:
        new = updated(old, operator, value)
        is_view = isinstance(old, np.ndarray) and isinstance(target.owner, np.ndarray)
        if not (is_view and new is old and shadows.root_of(old) is shadows.root_of(target.owner)):
            target[key] = new

    return finish


def rebinding(closure: Callable[[], Any], global_names: Sequence[str]) -> None:
    """Announce assignments to the `nonlocal` variables of `closure`, and to globals."""
    if (region := regions.innermost()) is not None:
        places = [Place(closure.__globals__, name, name) for name in global_names]
        for place in (*regions.variables_of(closure).values(), *places):
            if regions.is_foreign(place.owner):
                region.note(place)


def made_variables(closure: Callable[[], Any]) -> None:
    """Announce the variables of a function that has just been called, which `closure` has."""
    for place in regions.variables_of(closure).values():
        regions.made(place.owner)
