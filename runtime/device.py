"""IREE's runtime, through its private modules. No other file reaches them.

The public package `iree.runtime` wraps the same bindings, and takes far longer to import.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

# How the file name of the bindings' shared library starts, and a symbol that it has.
LIBRARY_PREFIX, LIBRARY_SYMBOL = "_runtime.", "PyInit__runtime"
_ELEMENT_KINDS = {"b": "BOOL", "i": "INT", "u": "UINT", "f": "FLOAT", "c": "COMPLEX"}


def runtime_version() -> str:
    """Return the version of the installed iree-base-runtime, without a pre-release suffix."""
    version: str = importlib.import_module("iree._runtime_libs.version").VERSION
    return version.partition("rc")[0]


class Cell(NamedTuple):
    """One word in IREE's memory, and the lists with which `invoke` passes it to a function."""

    word: Any
    arguments: Any
    results: Any


class Device:
    """IREE's virtual machine and its synchronous CPU device."""

    def __init__(self) -> None:
        self._iree = iree = importlib.import_module("iree._runtime_libs._runtime")
        iree.disable_leak_checker()
        self._instance = iree.VmInstance()
        self._device = iree.create_hal_driver("local-sync").create_default_device()
        self._hal = iree.create_hal_module(self._instance, self._device)

    def load(self, blob: bytes) -> Any:
        """Return IREE's module for the bytes of a `.vmfb`."""
        return self._iree.VmModule.copy_buffer(self._instance, blob)

    def new_invoker(self, module: Any) -> Callable[..., None]:
        """Return `invoke(function, arguments, results)` of a new context. It is not reentrant."""
        context = self._iree.VmContext(self._instance, modules=[self._hal, module])
        invoke: Callable[..., None] = context.invoke
        return invoke

    def _tensor(self, array: Any) -> Any:
        """Copy an array into IREE's memory."""
        iree, kind, bits = self._iree, array.dtype.kind, 8 * array.dtype.itemsize
        return self._device.allocator.allocate_buffer_copy(
            iree.MemoryType.DEVICE_LOCAL | iree.MemoryType.HOST_VISIBLE,
            iree.BufferUsage.DEFAULT | iree.BufferUsage.MAPPING,
            self._device,
            array,
            getattr(iree.HalElementType, f"{_ELEMENT_KINDS[kind]}_{bits}"),
        )

    def call(
        self,
        invoke: Callable[..., None],
        function: Any,
        arrays: Sequence[Any],
        outputs: Sequence[tuple[Sequence[int], str]],
    ) -> list[Any]:
        """Call a function of tensors, and copy out its results, given their shapes and dtypes."""
        iree = self._iree
        arguments, results = iree.VmVariantList(len(arrays)), iree.VmVariantList(len(outputs))
        for array in arrays:
            arguments.push_ref(self._tensor(array))
        invoke(function, arguments, results)
        views = [results.get_as_object(i, iree.HalBufferView) for i in range(len(outputs))]
        return [
            np.array(view.map().asarray(shape, np.dtype(dtype)))
            for view, (shape, dtype) in zip(views, outputs, strict=True)
        ]

    def new_cell(self) -> Cell:
        iree, view = self._iree, self._tensor(np.zeros(1, np.int64))
        arguments = iree.VmVariantList(1)
        arguments.push_ref(view)
        return Cell(view.map().asarray([1], np.dtype(np.uint64)), arguments, iree.VmVariantList(1))
