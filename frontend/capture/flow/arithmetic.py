"""Where Python's own numbers part from a machine's: division by zero, and integers past 64 bits.

A loop that Python could have run, and whose integers might outgrow 64 bits, is unrolled; see
`facts`. In any other, the integers that feed back from step to step are checked as the code runs.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensmith.frontend import source
from tensmith.frontend.capture.flow import facts, failures, regions
from tensmith.frontend.capture.flow.regions import Region, state
from tensmith.frontend.graph import Node, Var, ancestors
from tensmith.frontend.ops import ranges
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.ops.python_integers import is_python_integer
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.tracing import Scope, Tracer, make_tracer
from tensmith.frontend.transforms.sums import is_integer

_DIVISIONS = frozenset(["/", "//", "%", "divmod"])
# The low bits of these depend only on the low bits of their operands.
_WRAPPING = frozenset(["add", "sub", "mul", "neg", "xor", "or", "not", "shift_left"])
_MULTIPLYING = frozenset(["mul", "pow", "integer_pow", "shift_left"])
_TOO_LARGE = (
    "a Python integer in a compiled loop has outgrown 64 bits; use a float, or np.uint64 where it "
    "is meant to wrap around"
)


def _may_be_zero(divisor: Any) -> bool:
    if not isinstance(divisor, Tracer):
        return False
    if divisor.type.dtype.kind != "i":
        return True
    return not (ranges.sum_of(divisor).at_least(1) or ranges.sum_of(divisor).at_most(-1))


def _check_root(base: Any, exponent: Any) -> None:
    """Raise where Python would take a complex root, unless plain tracing has always given NaN."""
    if not isinstance(base, Tracer) or type(exponent) is not float or exponent.is_integer():
        return
    node = base.variable.node
    is_converted = node is not None and node.source.operation.startswith(("float", "item", "math."))
    if base.type.dtype.kind != "c" and (
        is_converted or regions.innermost() and facts.is_plain(base)
    ):
        message = "a root of the negative number {} is complex in Python; write complex(x) first"
        fail_if(as_value(base) < 0, ValueError, message, base)


def note_operator(symbol: str, operands: tuple[Any, ...], result: Any) -> None:
    """Follow an operator whose operands are all Python's numbers, and some of them traced."""
    region = regions.innermost()
    if symbol in _DIVISIONS and (region or state.session.handlers) and _may_be_zero(operands[1]):
        divisor = operands[1]
        # A float that stems from an argument is divided by as NumPy's is, unless that would show.
        is_strict = divisor.type.dtype.kind == "i" or facts.is_plain(divisor)
        if symbol == "/" and is_python_integer(divisor):
            divisor = as_value(divisor, np.float64)
        if region and is_strict or failures.is_caught(ZeroDivisionError):
            failures.fail_as_python(divisor == 0, ZeroDivisionError, "division by zero")
    if symbol == "**":
        _check_root(*operands)
    if region is not None and isinstance(result, Tracer) and is_integer(result.variable):
        region.integers.add(result.variable)


def _is_carried(var: Var, scope: Scope | None) -> bool:
    known = state.session.is_carried

    def of_input(var: Var) -> bool:
        if var not in known:
            outer = scope and is_integer(var) and scope.outer(var)
            known[var] = isinstance(outer, Tracer) and _is_carried(outer.variable, outer.scope)
        return known[var]

    for node in ancestors([var], lambda other: other in known or not is_integer(other)):
        is_carried = any(is_integer(x) and of_input(x) for x in node.operands)
        known.update((result, is_carried) for result in node.results if is_integer(result))
    return of_input(var)


def _keeps_low_bits(node: Node, scope: Scope) -> bool:
    """Tell a mask, or the remainder by a power of two, for which wrapping around does no harm."""
    if node.primitive.name not in ("and", "remainder") or not is_integer(node.results[0]):
        return False
    first, second = (ranges.sum_of(make_tracer(var, scope)).number for var in node.operands)
    if node.primitive.name == "and":
        return any(mask is not None and mask >= 0 for mask in (first, second))
    return second is not None and second > 0 and second.bit_count() == 1


def _may_overflow(node: Node, scope: Scope) -> bool:
    """Tell whether a result may grow by a factor in each step. Counting up never gets that far."""
    carried = [_is_carried(var, scope) for var in node.operands]
    name, result = node.primitive.name, make_tracer(node.results[0], scope)
    if not (any(carried) if name in _MULTIPLYING else name in ("add", "sub") and all(carried)):
        return False
    if regions.may_unroll() and facts.is_plain(result):
        return False
    return None in ranges.range_of(result)


def _check(node: Node, scope: Scope) -> None:
    with source.operating(node.source):
        reals = [e.convert(make_tracer(var, scope), np.dtype(float)) for var in node.operands]
        if node.primitive.name == "shift_left":
            estimate = reals[0] * 2.0 ** reals[1]
        else:
            estimate = node.primitive.bind(*reals, **node.params)
        fail_if(abs(estimate) >= facts.INTEGER_LIMIT, OverflowError, _TOO_LARGE)


def check_integers(region: Region, outputs: Iterable[Any]) -> None:
    """Have the call raise where a Python integer of the region overflows, and that matters."""
    if not region.integers:
        return
    scope = region.scope
    exact = {x.read() for x in outputs if isinstance(x, Tracer)}
    doubtful = []
    for node in scope.nodes[::-1]:
        is_integer_operator = bool(node.results) and node.results[0] in region.integers
        if is_integer_operator and node.results[0] not in exact:
            if node.primitive.name in _WRAPPING or node.primitive.name in _MULTIPLYING:
                continue
        if not _keeps_low_bits(node, scope):
            exact.update(node.operands)
        if is_integer_operator and _may_overflow(node, scope):
            doubtful.append(node)
    for node in doubtful[::-1]:
        _check(node, scope)
