"""From a graph to loaded code, through the caches.

The lowering code and the compiler are imported only when a module has to be compiled. The cache
key therefore covers their files and versions without importing them.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensmith.errors import ArgumentError, TensmithError
from tensmith.frontend import serialise, source
from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.graph import Graph
from tensmith.frontend.transforms.large_constants import hoist_constants
from tensmith.runtime import cache, cpu, disk_cache
from tensmith.runtime.binding import Runner
from tensmith.runtime.cache import Slot, tick
from tensmith.runtime.function import bind_sizes
from tensmith.runtime.signature import Array

BACKENDS = ("tuned", "iree")


def checked_backend(name: object) -> str:
    """Return the name of a back end, or raise."""
    if not isinstance(name, str) or name not in BACKENDS:
        raise ArgumentError(f"there is no backend {name!r}; choose 'tuned' or 'iree'")
    return name


def _package_folders(name: str) -> list[str]:
    spec = importlib.util.find_spec(name)
    return list(spec.submodule_search_locations or []) if spec else []


@functools.cache
def _toolchain() -> bytes:
    """Return a digest of what decides a module besides its graph: our code, IREE's and the CPU."""
    paths = [
        os.path.join(folder, package, "version.py")
        for folder in _package_folders("iree")
        for package in ("compiler", "_runtime_libs")
    ]
    here = os.path.dirname(__file__)
    paths += [os.path.join(here, name) for name in ("backends.py", "compiling.py")]
    for package in ("frontend", "lowering", "runtime"):
        for root in _package_folders(f"tensmith.{package}"):
            found = [os.path.join(at, name) for at, _, names in os.walk(root) for name in names]
            paths += sorted(path for path in found if path.endswith(".py"))
    result = hashlib.sha256(" ".join([cpu.architecture(), *sorted(cpu.features())]).encode())
    for path in filter(os.path.exists, paths):
        with open(path, "rb") as file:
            result.update(file.read())
    return result.digest()


def _outside_code(graph: Graph) -> bytes:
    """Return the graph's generated code if a rule from outside tensmith writes any of it.

    Such a rule may call anything, so nothing less tells whether it has changed.
    """
    rules = sys.modules.get("tensmith.lowering.codegen.rules")
    outside = rules.OUTSIDE_RULES if rules else None
    if not outside or not any(node.primitive.name in outside for node in graph.walk()):
        return b""
    from tensmith.backends import lower
    from tensmith.lowering.stablehlo.write.module import write_module
    from tensmith.lowering.target import resolve_target

    return lower({"main": write_module(graph)}, resolve_target("host"), public=False).text.encode()


class Executable:
    """A graph that is compiled for this machine when it is needed, and again after an eviction.

    `name` and `reason` go to the log, and `input_names` into the StableHLO.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        reason: str,
        *,
        input_names: Sequence[str] = (),
        backend: str = "tuned",
    ) -> None:
        self._graph, self.hidden = hoist_constants(drop_rules(graph.pruned()))
        program = f"{backend} {serialise.digest(self._graph)}".encode()
        self._key = hashlib.sha256(_toolchain() + program + _outside_code(self._graph)).hexdigest()
        self._backend = backend
        self._input_names = [*[""] * len(self.hidden), *input_names]
        self._name = name
        self._reason = reason
        self.slot = Slot()

    def run(self, arrays: Sequence[Array], sizes: Sequence[int] = ()) -> list[Array]:
        """Call the code on arrays that have been checked."""
        slot = self.slot
        function = slot.function
        if function is None:
            function = self.load()
        else:
            slot.used = tick()
        hidden = self.hidden
        results: list[Array] = function([*hidden, *arrays] if hidden else arrays, sizes)
        return results

    def load(self) -> Callable[..., Any]:
        """Take the code from a cache, or compile it."""
        self.slot, function = cache.fetch(self._key, self._build)
        return function

    def bind(self, sizes: dict[str, int]) -> Runner:
        """Return the code for these sizes, once it has been loaded."""
        return bind_sizes(self.run, self.slot.entry, sizes)

    def _build(self) -> Slot:
        from tensmith.runtime.module import Entry, Module

        data, stored = disk_cache.fetch(self._key, self._compile)
        if stored:
            cache.count("disk_hits")
        header, _, blob = data.partition(b"\n")
        entry = Entry.from_json(json.loads(header))
        return Slot(Module(blob).function(entry), entry, len(blob))

    def _compile(self) -> bytes:
        from tensmith.compiling import compile_for_host

        try:
            blob, entry = compile_for_host(
                self._graph, self._input_names, self._backend, self._name, self._reason
            )
        except TensmithError as error:
            error.locate(self._name, "compiling", source.caller().location)
            raise
        cache.count("compiles")
        return json.dumps(entry.to_json()).encode() + b"\n" + blob
