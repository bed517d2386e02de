"""Calling code that writes to its inputs.

Such code gives the final value of each written input as an output. It treats its inputs as
separate, so arguments that overlap are refused, before anything changes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import InputError
from tensmith.runtime.binding import Runner
from tensmith.runtime.signature import Array


class Writes(NamedTuple):
    """`outputs` maps the place of each written input to the output that has its final value.

    The first `num_results` outputs are the function's results. One of those may be in the map, if
    the function returns the input itself.
    """

    outputs: Mapping[int, int]
    num_results: int


def _check_target(target: Any, array: Array, name: str) -> None:
    """Raise unless the caller's `target` can take the final value of `array`, made from it."""
    if not isinstance(target, np.ndarray) or not np.can_cast(target.dtype, array.dtype, "equiv"):
        found = target.dtype if isinstance(target, np.ndarray) else type(target).__name__
        raise InputError(
            f"the function writes to {name!r}, so that must be a NumPy array of {array.dtype}, "
            f"and is {found}"
        )
    if not target.flags.writeable:
        raise InputError(f"the function writes to {name!r}, which is read-only; pass a copy")
    axes = zip(target.strides, target.shape, strict=True)
    is_broadcast = any(stride == 0 and size > 1 for stride, size in axes)
    if is_broadcast and target.size:
        raise InputError(f"the function writes to {name!r}, whose elements overlap; pass a copy")


def run_in_place(
    run: Runner, writes: Writes, names: Sequence[str], arrays: Sequence[Array], given: Sequence[Any]
) -> list[Array]:
    """Run code on `arrays`, which were made from the caller's `given`, and update those."""
    for place in writes.outputs:
        target = given[place]
        if target is not arrays[place] or not target.flags.writeable:
            _check_target(target, arrays[place], names[place])
        for other_place, other in enumerate(given):
            if other_place != place and isinstance(other, np.ndarray):
                if np.may_share_memory(target, other) and np.shares_memory(target, other):
                    raise InputError(
                        f"the function writes to {names[place]!r}, which shares memory with "
                        f"{names[other_place]!r}; pass a copy of one of them"
                    )
    outputs = run(arrays)
    for place, output in writes.outputs.items():
        if outputs[output] is not given[place]:
            given[place][...] = outputs[output]
            outputs[output] = given[place]
    return outputs[: writes.num_results]


def are_unconverted(arrays: Sequence[Array], given: Sequence[Any]) -> bool:
    """Tell whether each array that the caller gave reaches the code as itself."""
    pairs = zip(arrays, given, strict=True)
    return all(array is own or not isinstance(own, np.ndarray) for array, own in pairs)
