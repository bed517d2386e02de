"""StableHLO's `rng_bit_generator`. The specification leaves the bits open, and these are XLA's.

The algorithms are from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (SC 2011).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith.errors import ShapeError
from tensmith.frontend.graph import Type
from tensmith.frontend.library.random.generator import threefry
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import shape as shapes
from tensmith.frontend.primitives.shape import broadcast, full_like, reshape, slice_axis
from tensmith.frontend.sizes import Size
from tensmith.frontend.tracing import Value, size_value, type_of
from tensmith.lowering.stablehlo.read.foreign.bits import shifted_left, shifted_right
from tensmith.lowering.stablehlo.read.rules import reads, reads_custom_call
from tensmith.lowering.stablehlo.read.walk import Operation

_PHILOX_ROUNDS = 10
_PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def _halves(words: Value) -> list[Value]:
    """Return the low and the high uint32 of each uint64."""
    return [e.convert(part, np.uint32) for part in (words, shifted_right(words, 32))]


def _joined(low: Value, high: Value) -> Value:
    return e.or_(e.convert(low, np.uint64), shifted_left(e.convert(high, np.uint64), 32))


def _stacked(parts: Sequence[Value], axis: int) -> Value:
    shape = type_of(parts[0]).shape
    return shapes.concatenate([reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in parts], axis)


def _counting(first: Value, count: Size) -> tuple[Value, Value]:
    """Return `count` counters from `first` on, and the next one."""
    steps, all_steps = (e.convert(x, np.uint64) for x in (shapes.iota(count), size_value(count)))
    return e.add(broadcast(first, (count,), ()), steps), e.add(first, all_steps)


def rng_bit_generator(state: Value, result: Type, algorithm: str) -> list[Value]:
    """Return the next state, and random bits. A state is a uint64 key and its counter."""
    type = type_of(state)
    if type.dtype != np.uint64 or type.shape not in ((2,), (3,)):
        raise ShapeError(f"the state of a generator must be u64[2] or u64[3], and is {type}")
    words = [reshape(slice_axis(state, 0, i, 1), ()) for i in range(int(type.shape[0]))]
    words, bits = (_threefry if algorithm == "THREE_FRY" else _philox)(words, result)
    bits = e.convert(bits, f"u{result.dtype.itemsize}")
    return [_stacked(words, 0), e.bitcast(bits, result.dtype)]


def _threefry(state: Sequence[Value], result: Type) -> tuple[list[Value], Value]:
    key, counter, *unused = state

    def encrypted(count: Size) -> tuple[list[Value], tuple[Value, Value]]:
        counters, following = _counting(counter, count)
        # Our generator takes the high half of a counter as its first word, and XLA the low half.
        swapped = _joined(*_halves(counters)[::-1])
        return [key, following, *unused], threefry(_stacked(_halves(key), 0), swapped)

    if result.dtype.itemsize == 8:
        state, words = encrypted(result.size)
        return state, reshape(_joined(*words), result.shape)
    # The two words of a counter lie side by side along the first even axis, or else the longest.
    shape = list(result.shape or (1,))
    even = [axis for axis, size in enumerate(shape) if size % 2 == 0]
    axis = even[0] if even else shape.index(max(shape))
    halved = Type([*shape[:axis], (shape[axis] + 1) // 2, *shape[axis + 1 :]], np.uint32)
    state, words = encrypted(halved.size)
    both = _stacked([reshape(word, halved.shape) for word in words], axis + 1)
    both = reshape(both, [*shape[:axis], 2 * halved.shape[axis], *shape[axis + 1 :]])
    return state, reshape(slice_axis(both, axis, 0, shape[axis]), result.shape)


def _philox(state: Sequence[Value], result: Type) -> tuple[list[Value], Value]:
    # The counter has 128 bits. In a state of two words, the key is also its upper half.
    key, low, high = state[0], state[1], state[2 % len(state)]
    per_counter = 2 if result.dtype.itemsize == 8 else 4
    count = (result.size + per_counter - 1) // per_counter
    lows, next_low = _counting(low, count)

    def carried(lows: Value) -> Value:
        first, upper = (broadcast(x, type_of(lows).shape, ()) for x in (low, high))
        return e.add(upper, e.convert(e.lt(lows, first), np.uint64))

    words, keys = [*_halves(lows), *_halves(carried(lows))], _halves(key)
    for _ in range(_PHILOX_ROUNDS):
        (low0, high0), (low1, high1) = (
            _halves(e.times(e.convert(word, np.uint64), multiplier))
            for word, multiplier in zip(words[::2], _PHILOX_MULTIPLIERS, strict=True)
        )
        key0, key1 = (broadcast(k, (count,), ()) for k in keys)
        words = [
            e.xor(e.xor(high1, words[1]), key0),
            low1,
            e.xor(e.xor(high0, words[3]), key1),
            low0,
        ]
        keys = [e.add(k, full_like(k, n)) for k, n in zip(keys, _PHILOX_KEY_STEPS, strict=True)]
    if per_counter == 2:
        words = [_joined(*words[:2]), _joined(*words[2:])]
    bits = slice_axis(reshape(_stacked(words, 1), (count * per_counter,)), 0, 0, result.size)
    return [key, next_low, carried(next_low)][: len(state)], reshape(bits, result.shape)


@reads("stablehlo.rng_bit_generator")
@reads_custom_call("stablehlo.dynamic_rng_bit_generator")
def _rng_bit_generator(operation: Operation) -> list[Value]:
    (state, *dynamic), declared = operation.operands, operation.declared(1)
    result = Type(operation.sizes(*dynamic) if dynamic else declared.fixed_shape(), declared.dtype)
    return rng_bit_generator(state, result, operation.attribute("rng_algorithm"))
