"""An exported C library on all threads, beside the same function under `jit`."""

from __future__ import annotations

import ctypes
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensmith as ts
from benchmarks.harness import Case, plain_peer


def _through_c(function: Callable[..., Any]) -> Callable[..., Any]:
    """Export a function on its first call. Its one result is shaped like its last argument."""

    @functools.cache
    def build(*shapes: tuple[int, ...]) -> tuple[Any, Any]:
        program = ts.jit(function).trace(*map(ts.Spec, shapes))
        with tempfile.TemporaryDirectory() as folder:
            ts.export_c(folder, program, target="host", shared=True)
            library = ctypes.CDLL(Path(folder, "libmodel.so"))
        library.model_set_threads(ts.get_num_threads())
        return library, np.empty(shapes[-1])

    def call(*arrays: Any) -> Any:
        library, result = build(*(array.shape for array in arrays))
        if status := library.model_main(*(array.ctypes for array in (*arrays, result))):
            raise RuntimeError(f"the library returned the status {status}")
        return result

    return call


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for name, function in {"product": ts.matmul, "solve": ts.linalg.solve}.items():
        peers = {"jit": plain_peer(ts.jit(function), threaded=True)}
        arguments = list(rng.standard_normal((2, 1024, 1024)))
        yield Case(f"{name}, 1024", function, arguments, peers, {"jit": 0.87}, compiler=_through_c)
