"""The Python side of a call that can be stopped: checks, prints, callbacks and signals.

Compiled code reaches it through the words before its context (see `abi.py`). A request for an
effect is the number of its `Site`, and then for each operand and each result the address of each
plane and the size of each axis. Whatever is raised here stops the call, and is raised from it.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith import effects
from tensmith.effects import Array
from tensmith.runtime import abi, native

_Handler = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))
_ACTIONS: dict[str, Callable[..., list[Array]]] = {
    "check": effects.raise_if,
    "print": effects.print_values,
    "callback": effects.call_back,
}


class Site(NamedTuple):
    """One check, print or callback of a function. An array is described by its dtype and rank."""

    kind: str
    params: Mapping[str, Any]
    operands: Sequence[tuple[str, int]]
    results: Sequence[tuple[str, int]]

    def summary(self) -> str:
        """Describe a check without its values, for a caller that has no Python."""
        error = self.params["error"][0].partition("#")[0]
        message = f": {self.params['format']}" if self.params["format"] else ""
        return f"{error}{message} (at {self.params['location']})"


def _planes(words: Iterator[int], dtype: str, rank: int) -> list[Array]:
    """View the next array of a request: one plane, or a real and an imaginary one."""
    part = np.zeros((), dtype).real.dtype
    addresses = [next(words) for _ in range(1 if part == dtype else 2)]
    shape = [next(words) for _ in range(rank)]
    memory = ctypes.c_char * (part.itemsize * math.prod(shape))
    views = [memoryview(memory.from_address(address)) for address in addresses]
    return [np.frombuffer(view, part).reshape(shape) for view in views]


def _joined(planes: Sequence[Array], dtype: str) -> Array:
    """Copy an array out of the call's memory, which the compiled code will use again."""
    array = planes[0].astype(dtype)
    if len(planes) == 2:
        array.imag = planes[1]
    return array


def _perform(site: Site, words: Iterator[int]) -> None:
    kind, params, operand_types, result_types = site
    operands = [_joined(_planes(words, dtype, rank), dtype) for dtype, rank in operand_types]
    results = [_planes(words, dtype, rank) for dtype, rank in result_types]
    if kind == "callback":
        shapes = [planes[0].shape[operands[0].ndim :] for planes in results]
        params = {**params, "shapes": shapes, "dtypes": [dtype for dtype, _ in result_types]}
    for planes, value in zip(results, _ACTIONS[kind](*operands, **params), strict=True):
        for plane, part in zip(planes, (value.real, value.imag), strict=False):
            plane[...] = part


def _server(
    handle: Callable[[Any], None], raised: list[BaseException]
) -> Generator[None, Any, None]:
    """Grant requests until one fails.

    Python runs a signal's handler as soon as it runs anything. A function would be interrupted
    before its `try`, and ctypes would swallow the exception. A generator resumes inside it.
    """
    try:
        while True:
            request = yield
            handle(request)
            request[0] = abi.GRANTED
    except GeneratorExit:
        raise
    except BaseException as error:
        raised.append(error)
    while True:
        yield


class Monitor:
    """Fills in the `words` before a context, and serves its calls until one is stopped.

    `sites[0]` are those of the running call, and `stopped[0]` is not 0 once it has been stopped.
    """

    def __init__(self, words: memoryview) -> None:
        sites: list[Sequence[Any]] = [()]
        self.sites, self.stopped = sites, words[abi.STOPPED :]
        self._raised: list[BaseException] = []

        def perform(request: Any) -> None:
            rest = iter(request)
            _perform(Site(*sites[0][next(rest)]), rest)

        # A helper thread may fail a check while the caller polls, so each has its own server.
        self._on_effect, self._on_poll = self._start(perform), self._start(lambda request: None)
        words[abi.ON_EFFECT] = native.address_of(self._on_effect)
        words[abi.ON_POLL] = native.address_of(self._on_poll)
        words[abi.THREAD_ID] = native.address_of(ctypes.pythonapi.PyThread_get_thread_ident)
        # Only the main thread handles signals.
        words[abi.POLLING_THREAD] = threading.main_thread().ident or 0

    def _start(self, handle: Callable[[Any], None]) -> Any:
        server = _server(handle, self._raised)
        next(server)
        return _Handler(server.send)

    def failure(self) -> BaseException:
        """Return what stopped the call. A second Ctrl-C may have cut its recording short."""
        return self._raised.pop() if self._raised else KeyboardInterrupt()
