"""Common divisors and multiples of integers."""

from __future__ import annotations

from tensmith.frontend.api.loops import while_loop
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import reductions
from tensmith.frontend.ops.promotion import ArrayLike
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.tracing import Value

__all__ = ["gcd", "lcm"]


def _euclid_step(pair: tuple[Value, Value]) -> tuple[Value, Value]:
    a, b = pair
    # A finished pair stays as it is, since a remainder by 0 is 0.
    return e.where(e.equal(b, 0), a, b), e.remainder(a, b)


@array_function("gcd")
def gcd(x1: ArrayLike, x2: ArrayLike, /) -> Value:
    """Return the greatest common divisor, element by element.

    >>> ts.gcd([12, -18, 0], 8)
    array([4, 2, 8])
    """
    start = tuple(e.operands(x1, x2, kinds="iu"))
    return e.abs(while_loop(lambda pair: reductions.any(pair[1]), _euclid_step, start)[0])


@array_function("lcm")
def lcm(x1: ArrayLike, x2: ArrayLike, /) -> Value:
    """Return the least common multiple, element by element.

    >>> ts.lcm([12, -18, 0], 8)
    array([24, 72,  0])
    """
    a, b = e.operands(x1, x2, kinds="iu")
    return e.multiply(e.floor_divide(e.abs(a), gcd(a, b)), e.abs(b))
