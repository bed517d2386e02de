"""Views that rearrange an array: reshapes, transposes, splits and their kin.

Such a view is a chain of strict operations, each of which has a plain inverse. A reshape is a view
only where NumPy's strides allow it, so those are worked out too.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import ArgumentError, TraceError
from tensmith.frontend import aliasing, sizes, source
from tensmith.frontend.aliasing import Memory, Writable
from tensmith.frontend.graph import Node, Source, Var, ancestors
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.sizes import Shape
from tensmith.frontend.tracing import Scope, Tracer, Value, current_scope, replay, type_of

Strided = np.ndarray[Any, Any]

# For each operation: the operand that would have given another result, from the old operand.
_INVERSES: dict[str, Callable[..., Value]] = {
    "reshape": lambda old, new, **_: strict.reshape(new, type_of(old).shape),
    "transpose": lambda old, new, permutation: strict.transpose(
        new, strict.inverse_permutation(permutation)
    ),
    "slice": lambda old, new, starts, shape, steps: strict.update_slice(old, new, starts, steps),
    "real": lambda old, new: e.complex_(new, e.imag(old)),
    "imag": lambda old, new: e.complex_(e.real(old), new),
}
_READ_ONLY = frozenset(["broadcast_to", "diagonal", "linalg.diagonal", "sliding_window_view"])
_RESHAPES = frozenset(["ravel", "reshape"])
# NumPy gives the results of these in C order, whatever their operands' is.
_IN_C_ORDER = frozenset(["dot", "matmul", "operator @", "outer", "tensordot"])

# For an outermost scope: the first line that relied on its inputs being in C order.
_relied_on_c_order: weakref.WeakKeyDictionary[Scope, Source] = weakref.WeakKeyDictionary()


def _numbers(shape: Shape) -> list[int]:
    return [sizes.estimate(size) for size in shape]


def _strided(shape: Sequence[int], strides: Sequence[int]) -> Strided:
    """Return an array with no memory behind it, on which NumPy can work out strides."""
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides, writeable=False)


def _in_c_order(shape: Shape) -> Strided:
    numbers = _numbers(shape)
    return _strided(numbers, [int(np.prod(numbers[axis + 1 :])) for axis in range(len(numbers))])


def line_that_needs_c_order() -> Source | None:
    """Return where the open trace shared memory through a reshape that needs C-ordered inputs."""
    scope = current_scope()
    return None if scope is None else _relied_on_c_order.get(scope)


def _may_be_transposed(value: Tracer) -> bool:
    """Tell whether NumPy might lay out `value`, a result, in another order than C's."""

    def is_settled(var: Var) -> bool:
        is_product = var.node is not None and var.node.source.operation in _IN_C_ORDER
        return var.type.ndim < 2 or is_product

    nodes, scope = ancestors([value.variable], is_settled), value.scope
    if any(node.primitive.name == "transpose" for node in nodes):
        return True
    read = {value.variable, *(var for node in nodes for var in node.operands)}
    inputs = [var for var in read if var.node is None and not is_settled(var)]
    # Even a vector that the caller passes may have gaps.
    is_input = value.variable.node is None
    if scope is None or not (inputs or is_input):
        return False
    _relied_on_c_order.setdefault([*scope.outwards()][-1], source.caller())
    return any(
        outer is not None and _may_be_transposed(outer) for outer in map(scope.outer, inputs)
    )


class _Rearranged:
    """The lens of the function `name`, which made the variable `last` from `first`."""

    __slots__ = ("_first", "_get", "_last", "_name", "_unsure_of")

    def __init__(self, name: str, get: Callable[[Value], Value], first: Var, last: Var) -> None:
        self._name, self._get, self._first, self._last = name, get, first, last
        self._unsure_of: Tracer | None = None

    @property
    def is_exact(self) -> bool:
        is_sure = self._unsure_of is None or self._unsure_of.type.ndim < 2
        return is_sure and self._name not in ("imag", "real")

    def assume_c_order(self, memory: Memory) -> None:
        """Note that this is a view only if NumPy has `memory` in C order. A write will check."""
        self._unsure_of = None if memory.is_in_c_order else memory.origin

    def _check_order(self) -> None:
        if self._unsure_of is not None and _may_be_transposed(self._unsure_of):
            raise TraceError(
                f"an array and its {self._name} are both used after a write, and whether they "
                "share memory depends on how NumPy lays out an array that stems from a "
                "transpose; take .copy() of the array before, or of the result"
            )
        self._unsure_of = None

    def _chain(self) -> list[Node]:
        nodes, var = [], self._last
        while var is not self._first and var.node is not None:
            nodes.append(var.node)
            if var.node.primitive.name not in _INVERSES:
                break
            (var,) = var.node.operands
        return nodes[::-1]

    def get(self, whole: Value) -> Value:
        self._check_order()
        return self._get(whole)

    def put(self, whole: Value, part: Value) -> Value:
        self._check_order()
        chain = self._chain()
        if self._name in _READ_ONLY or any(n.primitive.name not in _INVERSES for n in chain):
            raise ArgumentError(
                f"the view that {self._name} gives is read-only; write to a copy, or index the "
                "array itself"
            )
        olds = [whole]
        for node in chain[:-1]:
            olds += replay(node, olds[-1:])
        for node, old in zip(chain[::-1], olds[: len(chain)][::-1], strict=True):
            part = _INVERSES[node.primitive.name](old, part, **node.params)
        return part

    def strided(self, whole: Strided) -> Strided:
        for node in self._chain():
            name, shape = node.primitive.name, _numbers(node.results[0].type.shape)
            if name == "reshape":
                whole = np.reshape(whole, shape, copy=False)
            elif name == "transpose":
                whole = whole.transpose(node.params["permutation"])
            elif name == "slice":
                whole = _strided(shape, np.multiply(whole.strides, node.params["steps"]).tolist())
            elif name in ("real", "imag"):
                whole = _strided(shape, [2 * stride for stride in whole.strides])
            else:
                whole = _strided(shape, [0] * len(shape))
        return whole


def lens_of(rearrange: Callable[[Value], Value], example: Tracer) -> aliasing.Lens:
    """Return the lens of a function that only reshapes and transposes arrays like `example`."""
    whole = aliasing.fresh(example)
    return _Rearranged("rearranging", rearrange, whole.variable, rearrange(whole).variable)


def _is_copied(name: str, base: Writable, lens: _Rearranged) -> bool:
    """Tell whether the strides of `base` make NumPy's `reshape` or `ravel` copy it."""
    try:
        whole = _in_c_order(base.memory.origin.type.shape)
        for step in base.path:
            whole = step.strided(whole)
        part = lens.strided(whole)
    except ValueError:
        return True
    return name == "ravel" and not part.flags.c_contiguous


def mark_rearranged(name: str, view: Any, base: Any, get: Callable[[Value], Value]) -> None:
    """Record that `view` is `get(base)`, for which NumPy's function `name` does not copy."""
    if not isinstance(base, Writable) or not isinstance(view, Writable) or base.is_scalar:
        return
    is_element = name == "unstack" and not view.type.shape
    is_new_zeros = name == "imag" and base.type.dtype.kind != "c"
    if is_element or is_new_zeros:
        return
    lens = _Rearranged(name, get, base.read(), view.variable)
    if name in _RESHAPES:
        if _is_copied(name, base, lens):
            return
        lens.assume_c_order(base.memory)
    aliasing.mark_view(view, base, lens)
