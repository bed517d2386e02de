"""Calling a function that IREE's own pipeline compiled.

It takes IREE's tensors, so each array is copied on its way in and on its way out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.errors import LimitError
from tensmith.runtime import abi
from tensmith.runtime.monitor import Monitor
from tensmith.runtime.process import process

# Every such module has this function. It takes the monitor's words, for the effects of later calls.
SET_MONITOR = "__tensmith_set_monitor"
# What IREE reports when the monitor says that a call is to stop.
STOPPED_MESSAGE = "tensmith: a check failed, or a print or a callback raised"


class _Context:
    """One of IREE's contexts, which serves one call at a time, and the monitor that it holds."""

    def __init__(self, module: Any, sites: Sequence[Sequence[Any]]) -> None:
        self.invoke = process.device.new_invoker(module)
        words = np.zeros(abi.MONITOR, np.int64)
        self.monitor = Monitor(words.data.cast("B").cast("q")) if sites else None
        if self.monitor:
            self.monitor.sites[0] = sites
            process.device.call(self.invoke, module.lookup_function(SET_MONITOR), [words], [])


def tensor_function(
    module: Any,
    name: str,
    outputs: Sequence[tuple[Sequence[int], str]],
    sites: Sequence[Sequence[Any]],
) -> Callable[..., list[Any]]:
    """Return `call(arrays, sizes=())` for a public function of a loaded module."""
    function, idle = module.lookup_function(name), list[_Context]()

    def call(arrays: Sequence[Any], sizes: tuple[int, ...] = ()) -> list[Any]:
        try:
            context = idle.pop()
        except IndexError:
            context = _Context(module, sites)
        if process.exiting_thread:
            process.park_unless_exiting_thread()
        process.busy_frames.add(context)
        try:
            results = process.device.call(context.invoke, function, arrays, outputs)
        except (RuntimeError, ValueError) as error:
            if context.monitor and STOPPED_MESSAGE in str(error):
                raise context.monitor.failure() from None
            if "RESOURCE_EXHAUSTED" in str(error):
                raise LimitError("the call needs more memory than the system gives") from None
            raise
        finally:
            process.busy_frames.discard(context)
        idle.append(context)
        return results

    return call
