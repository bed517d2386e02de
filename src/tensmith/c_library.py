"""The files of a C library: its code for each CPU, and what other builds need to use it."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

from tensmith import __version__
from tensmith.backends import lower
from tensmith.compiling import for_each_target, targets_for, write_modules
from tensmith.frontend.graph import Graph
from tensmith.lowering.c import fortran, wrapper
from tensmith.lowering.c.build import Build
from tensmith.lowering.c.header import header
from tensmith.lowering.c.interface import Interface
from tensmith.lowering.c.packages import package_files
from tensmith.lowering.c.wrapper import Kernels
from tensmith.lowering.iree.compiler import compile_object
from tensmith.lowering.target import Target
from tensmith.runtime import cpu
from tensmith.runtime.manifest import ExportedFunction


def build_library(
    name: str,
    functions: Mapping[str, ExportedFunction],
    graphs: Mapping[str, Graph],
    target: str,
    reference: Callable[[str], bytes],
    *,
    shared: bool,
) -> dict[str, bytes]:
    """Return the library's files by name. `reference(target)` makes an artifact to check it by."""
    interface, targets = Interface(name, functions), targets_for(target)
    stablehlo = write_modules(graphs)
    objects: dict[str, bytes] = {}

    def compile_kernels(machine: Target) -> Kernels:
        stem = f"{name}__{machine.cpu.replace('-', '_')}"
        lowered = lower(stablehlo, machine, public=False)
        objects[f"{machine.cpu}.o"] = compile_object(lowered.source, stem)
        return Kernels(machine, f"{stem}_library_query", lowered.entries)

    with tempfile.TemporaryDirectory(prefix="tensmith-", ignore_cleanup_errors=True) as folder:
        build = Build(interface, targets[0].architecture, Path(folder))
        sources = wrapper.sources(interface, for_each_target(graphs, targets, compile_kernels))
        libraries = [build.static_library(sources, dict(sorted(objects.items())))]
        usable = [each for each in targets if cpu.can_run(each.architecture, each.features)]
        if shared or usable:
            linked = build.shared_library()
            libraries += [linked] if shared else []
        if usable and (skipped := build.check(linked, reference(usable[-1].name))):
            warnings.warn(f"the C library {name} was not fully checked: {skipped}", stacklevel=4)
        files = {library.name: library.read_bytes() for library in libraries}
    texts = {
        f"{name}.h": header(interface, target),
        f"{name}.f90": fortran.module(interface),
        **package_files(name, __version__, shared=shared),
    }
    return files | {file: text.encode() for file, text in texts.items()}
