"""Our generated code beside what IREE's own code generator makes of `Program.stablehlo()`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np

import tensmith as ts
from benchmarks.harness import Case, Peer

FLAGS = ["--iree-input-demote-f64-to-f32=false", "--iree-llvmcpu-target-cpu=host"]


def _iree_peer(function: Callable[..., Any], driver: str) -> Peer:
    """Compile the StableHLO text on the first call. Its arguments are bound ahead."""

    def prepare(*arguments: Any) -> Callable[[], Any]:
        config, loaded = iree.runtime.Config(driver), list[Any]()
        inputs = iree.runtime.VmVariantList(len(arguments))
        for array in arguments:
            inputs.push_ref(iree.runtime.asdevicearray(config.device, array)._buffer_view)

        def call() -> Any:
            if not loaded:
                text = ts.jit(function).trace(*arguments).stablehlo()
                blob = iree.compiler.compile_str(
                    text, input_type="stablehlo", target_backends=["llvm-cpu"], extra_args=FLAGS
                )
                module = iree.runtime.VmModule.copy_buffer(config.vm_instance, blob)
                modules = [*config.default_vm_modules, module]
                context = iree.runtime.VmContext(config.vm_instance, modules=modules)
                loaded.extend([context, module.lookup_function("main")])
            results = iree.runtime.VmVariantList(1)
            loaded[0].invoke(loaded[1], inputs, results)
            view = results.get_as_object(0, iree.runtime.HalBufferView)
            return iree.runtime.DeviceArray(config.device, view, implicit_host_transfer=True)

        return call

    return Peer(prepare)


def cases() -> Iterator[Case]:
    """Yield one row for each kind of work, on the IREE driver that suits it."""
    normal = np.random.default_rng(0).standard_normal

    def loop(a: Any, x: Any) -> Any:
        return ts.fori_loop(0, 2_000, lambda _, x: x + 1e-3 * (a @ x), x)

    def layers(x: Any) -> Any:
        for width in range(100, 80, -1):
            x = x[:, :width] / ts.sum(x * x, axis=1, keepdims=True) ** 0.5
        return x

    rows: dict[str, tuple[Any, ...]] = {
        "chain, 2^16": (lambda x, y: (x * y + 2) * x, normal((2, 1 << 16)), "local-task"),
        "exp, 2^18": (ts.exp, [normal(1 << 18)], "local-task"),
        "sum of squares, 2^20": (lambda x: ts.sum(x * x), [normal(1 << 20)], "local-task"),
        "product, 512": (ts.matmul, normal((2, 512, 512)), "local-task"),
        "2,000 small steps": (loop, [normal((3, 3)), normal(3)], "local-sync"),
        "20 small layers": (layers, [normal((32, 101))], "local-sync"),
    }
    for name, (function, arguments, driver) in rows.items():
        yield Case(name, function, list(arguments), {"IREE": _iree_peer(function, driver)})
