"""`x.flat`: the elements of a traced array as one axis, read from and written to the array."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.tracing import Value


class Flat:
    """What NumPy's `flatiter` is, but for its position: each loop over it starts afresh."""

    __slots__ = ("base",)

    def __init__(self, base: Any) -> None:
        self.base = base

    def __len__(self) -> int:
        return len(self.copy())

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Value:
        return self.copy()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        elements = self.copy()
        if np.ndim(value):
            # NumPy repeats the values, or drops the last ones, until they fit.
            shape = elements[index].shape
            value = np.ravel(value)
            if [*map(sizes.plain, value.shape)] != [*map(sizes.plain, shape)]:
                value = np.take(value, np.arange(np.prod(shape)).reshape(shape) % value.size)
        elements[index] = value
        self.base[...] = elements.reshape(self.base.shape)

    def copy(self) -> Value:
        return self.base.flatten()
