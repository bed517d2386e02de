"""A program that calls each function of a C library and of an artifact on the same made-up inputs.

Its arguments are the artifact, the shared library and the C name of each function. It prints what
it could not check, and fails if the two differ.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensmith.errors import LimitError, ShapeError
from tensmith.lowering.c.interface import STATUSES
from tensmith.runtime import load
from tensmith.runtime.model import LoadedFunction
from tensmith.runtime.signature import Array
from tensmith.runtime.sizes import evaluate


def _candidates(symbols: Sequence[str]) -> Iterator[dict[str, int]]:
    """Yield sizes to try, of which a function may accept only some."""
    yield {name: 5 + i for i, name in enumerate(symbols)}
    for size in (6, 1, 2, 3, 4, 8, 12, 16, 60, 128):
        yield dict.fromkeys(symbols, size)


def _inputs(function: LoadedFunction, sizes: dict[str, int]) -> list[Array]:
    random = np.random.default_rng(0)
    arrays = []
    for input, declared in zip(function.inputs, function.signature.shapes, strict=True):
        shape = tuple(max(evaluate(size, sizes), 0) for size in declared)
        data: Any = random.uniform(0.5, 1.5, shape)
        if input.default is not None and input.default.shape == shape:
            data = input.default
        elif input.dtype.kind == "c":
            data = data + 1j * random.uniform(-1, 1, shape)
        elif input.dtype.kind != "f":
            data = random.integers(0, 3, shape)
        arrays.append(np.array(data).astype(input.dtype))
    return arrays


def _agrees(function: LoadedFunction, native: Any, sizes: dict[str, int]) -> bool:
    arrays = _inputs(function, sizes)
    function.signature.check_derived([array.shape for array in arrays], sizes)
    run = function.runner(sizes)
    copies = [array.copy() for array in arrays]
    results = [
        np.ones([evaluate(size, sizes) for size in shape], dtype)
        for dtype, shape in function.stored.outputs
    ]
    for input, output in function.writes.outputs.items() if function.writes else ():
        results[output] = copies[input]
    # An input that is written is passed once.
    pointers = {id(array): array.ctypes for array in (*copies, *results)}.values()
    status = native(*map(ctypes.c_int64, sizes.values()), *pointers)
    try:
        expected = run(arrays)
    except MemoryError:
        raise
    except Exception:
        # Made-up inputs may well fail one of the function's own checks.
        return bool(status == list(STATUSES).index("CHECK_FAILED"))
    pairs = zip(results, expected, strict=True)
    return not status and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def main(artifact: str, library: str, *symbols: str) -> None:
    try:
        code = ctypes.CDLL(library)
    except OSError as error:
        # The folder may forbid running code, or the library need a sanitizer's runtime.
        print(f"it cannot be loaded here ({error})")
        return
    for (name, function), symbol in zip(load(artifact).items(), symbols, strict=True):
        for fixed in function.stored.specialisations.values():
            for sizes in [fixed] if fixed else _candidates(function.signature.symbols):
                try:
                    if not _agrees(function, code[symbol], sizes):
                        sys.exit(f"{name!r} gives other results than the same program as a .vmfb")
                    break
                except (ShapeError, LimitError, MemoryError):
                    continue
            else:
                print(f"no sizes were found at which {name!r} can run here.")


if __name__ == "__main__":
    main(*sys.argv[1:])
