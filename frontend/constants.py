"""The arrays that graphs hold: copies that nothing can change.

Equal large arrays are one copy, across all graphs, for as long as any of them is in use.
"""

from __future__ import annotations

import weakref
import zlib
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
# A larger constant is shared between graphs, and reaches compiled code as an input.
LARGE_BYTES = 8192
# Arrays are compared so many bytes at a time, since a comparison makes an array of its own.
_COMPARED_BYTES = 1 << 20
# The large arrays, by shape, dtype and checksum. An entry lives as long as its array.
_in_use: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _same_bits(first: Array, second: Array) -> bool:
    a, b = _bytes_of(first), _bytes_of(second)
    starts = range(0, len(a), _COMPARED_BYTES)
    return first is second or all(
        np.array_equal(a[at : at + _COMPARED_BYTES], b[at : at + _COMPARED_BYTES]) for at in starts
    )


def _copy(value: Any) -> Array:
    copy = np.array(value, order="C", dtype=value.dtype.newbyteorder("="))
    copy.flags.writeable = False
    return copy


def frozen(value: Any) -> Array:
    """Return a read-only, contiguous and native array that has the bits of `value`."""
    if value.nbytes <= LARGE_BYTES:
        return _copy(value)
    is_ready = value.flags.c_contiguous and value.dtype.isnative
    array = np.asarray(value) if is_ready else _copy(value)
    key = array.shape, array.dtype, zlib.crc32(_bytes_of(array).data)
    other = _in_use.get(key)
    if other is not None and _same_bits(other, array):
        return other
    copy = _in_use[key] = _copy(array) if is_ready else array
    return copy
