"""`export` and `export_c`: Programs as files that run without the compiler.

A file is replaced only once its new content is complete.
"""

from __future__ import annotations

import functools
import json
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tensmith import __version__
from tensmith.errors import ArgumentError, LimitError, ShapeError
from tensmith.executable import Executable
from tensmith.frontend import serialise, tracing
from tensmith.frontend.api.effects import without_python
from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.sizes import size_to_json
from tensmith.frontend.source import operation
from tensmith.frontend.transforms.large_constants import hoist_constants
from tensmith.program import Program
from tensmith.runtime import container, device, files, manifest
from tensmith.runtime.manifest import ExportedFunction, Manifest, Output, Variant

if TYPE_CHECKING:
    from tensmith.runtime.model import SizeBinder

Programs: TypeAlias = Program | Mapping[str, Program]
Sizes: TypeAlias = Iterable[Mapping[str, int]] | Mapping[str, int] | None


class _Exported(NamedTuple):
    """What a file holds: signatures, the graph of each specialisation, and the graphs as data."""

    functions: dict[str, ExportedFunction]
    graphs: dict[str, Graph]
    writer: serialise.Writer
    backend: str


def _is_text(name: object) -> bool:
    """Tell whether a name can be stored: a string with no NUL and no lone surrogate."""
    return isinstance(name, str) and not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in name)


def _named(programs: Programs) -> dict[str, Program]:
    named = dict(programs) if isinstance(programs, Mapping) else {"main": programs}
    if not named:
        raise ArgumentError("there is nothing to export; pass a Program, or a dict of them")
    for name, program in named.items():
        if not isinstance(program, Program):
            raise ArgumentError(
                f"{name!r} is a {type(program).__name__}, not a Program; make one of a function "
                "with ts.jit(f).trace(ts.Spec(shape), ...)"
            )
        if not _is_text(name) or not name or name.startswith("__"):
            raise ArgumentError(
                f"a function cannot be named {name!r}; use text that does not start with '__'"
            )
    return named


def _shared_backend(named: Mapping[str, Program]) -> str:
    (backend, name), *others = {program.backend: name for name, program in named.items()}.items()
    if others:
        raise ArgumentError(
            f"a file has one back end, but {name!r} has {backend!r} and {others[0][1]!r} has "
            f"{others[0][0]!r}; export them apart, or change one with .with_backend"
        )
    return backend


def _size_choices(sizes: Sizes, programs: Iterable[Program]) -> list[Mapping[str, int]] | None:
    if sizes is None:
        return None
    choices = (
        list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, Mapping) else [sizes]
    )
    if not choices or not all(isinstance(choice, Mapping) for choice in choices):
        raise ArgumentError(f"sizes must be None, or a list such as [{{'n': 8}}]; got {sizes!r}")
    symbols = dict.fromkeys(name for program in programs for name in program.signature.symbols)
    if unknown := [name for choice in choices for name in choice if name not in symbols]:
        known = ", ".join(symbols) or "none"
        raise ShapeError(f"there is no size {unknown[0]!r}; the symbolic sizes are: {known}")
    return choices


def _specialisations(
    name: str, program: Program, choices: list[Mapping[str, int]] | None
) -> dict[str, dict[str, int]]:
    """Name each specialisation in the module. A lone one has the name of its function."""
    signature = program.signature
    found = {}
    for choice in choices or []:
        fixed = signature.check_sizes({s: choice[s] for s in signature.symbols if s in choice})
        found["".join([name, *(f"__{size}_{value}" for size, value in fixed.items())])] = fixed
    return found if len(found) > 1 else {name: next(iter(found.values()), {})}


def _stored_type(type: Type) -> Output:
    return Output(type.dtype, list(map(size_to_json, type.shape)))


def _collect(programs: Programs, sizes: Sizes) -> _Exported:
    named = _named(programs)
    choices = _size_choices(sizes, named.values())
    result = _Exported({}, {}, serialise.Writer(sources=True), _shared_backend(named))
    for name, program in named.items():
        graph = without_python(drop_rules(program.specialised({})))
        specialisations = _specialisations(name, program, choices)
        for symbol, fixed in specialisations.items():
            if symbol in result.graphs:
                raise ArgumentError(f"two functions would be named {symbol!r}; rename one")
            result.graphs[symbol] = tracing.specialise(graph, fixed) if fixed else graph
        outputs = list(map(_stored_type, graph.output_types))
        number = result.writer.add(graph)
        result.functions[name] = ExportedFunction(
            program.signature,
            outputs,
            program.result_skeleton,
            number,
            specialisations,
            program.writes,
        )
    return result


def _variants(exported: _Exported, target: str) -> tuple[list[Variant], dict[str, bytes]]:
    """Compile for each CPU. Return the variants, and their modules by member ("" is the file)."""
    from tensmith.compiling import compile_variants, targets_for

    # iree-run-module needs the constants inside the first module. The others share the stored ones.
    machines, further, hidden = targets_for(target), {}, {}
    for name, graph in exported.graphs.items() if len(machines) > 1 else ():
        further[name], arrays = hoist_constants(graph)
        hidden[name] = [(a.dtype.name, a.shape, exported.writer.constant(a)) for a in arrays]
    variants: list[Variant] = []
    blobs = {}
    modules = compile_variants(exported.graphs, further, machines, exported.backend)
    for machine, (blob, entries) in zip(machines, modules, strict=True):
        member = f"tensmith/{machine.name}.vmfb" if variants else None
        calls = {name: entry.to_json() for name, entry in entries.items()}
        needs = machine.name, machine.architecture, machine.features
        variants.append(Variant(*needs, member, calls, hidden if variants else {}))
        blobs[member or ""] = blob
    return variants, blobs


def _artifact(exported: _Exported, target: str) -> bytes:
    variants, blobs = _variants(exported, target)
    made_by = {"tensmith": __version__, "iree": device.runtime_version()}
    constants = list(exported.writer.constants)
    members = manifest.members(
        Manifest(made_by, target, manifest.convention(), exported.functions, variants, constants)
    )
    members[container.GRAPHS] = json.dumps(exported.writer.document()).encode()
    for name, limit in container.LIMITS.items():
        if len(members[name]) > limit:
            raise LimitError(
                f"{name} would have {len(members[name]):,} bytes, and the limit is {limit:,}; "
                "put fewer functions or sizes in one file"
            )
    return container.pack(blobs.pop(""), members | blobs)


def _check_path(path: object) -> None:
    if not isinstance(path, (str, os.PathLike)):
        raise ArgumentError(f"the first argument must be a path; got a {type(path).__name__}")


@operation("export", "exporting")
def export(
    path: str | os.PathLike[str], programs: Programs, sizes: Sizes = None, target: str = "portable"
) -> None:
    """Write one Program, named "main", or a dict of them to a file for `tensmith.runtime.load`.

    `sizes` lists the specialisations to store, and None stores one module for all sizes. `target`
    is "portable" (every CPU of this architecture), "host", or a name such as "aarch64".

    >>> import pathlib, tempfile
    >>> x = ts.placeholder("x", ("n",))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.vmfb")
    ...     ts.export(path, {"total": ts.Program(ts.sum(x))}, target="host")
    ...     ts.runtime.load(path)["total"]([1.0, 2.0])
    array(3.)
    """
    _check_path(path)
    files.check_destination(path)
    files.write_atomically(path, _artifact(_collect(programs, sizes), target))


@operation("export_c", "exporting")
def export_c(
    directory: str | os.PathLike[str],
    programs: Programs,
    name: str = "model",
    sizes: Sizes = None,
    target: str = "portable",
    *,
    shared: bool = False,
) -> None:
    """Write `<name>.h` and `lib<name>.a`, a C library that needs only libc and libm.

    With them come a Fortran module, a pkg-config file, a CMake package and, if it is to be
    `shared` too, `lib<name>.so`.

    It runs `cc` and `ar`, or what `CC` and `AR` name. `sizes` and `target` are as for `export`.

    >>> import os, tempfile
    >>> x = ts.placeholder("x", ("n",))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ts.export_c(folder, {"total": ts.Program(ts.sum(x))}, name="sums", target="host")
    ...     sorted(os.listdir(folder))
    ['libsums.a', 'sums.f90', 'sums.h', 'sums.pc', 'sumsConfig.cmake']
    """
    from tensmith.c_library import build_library

    _check_path(directory)
    exported = _collect(programs, sizes)
    if exported.backend != "tuned":
        raise ArgumentError(
            f"what backend={exported.backend!r} compiles needs IREE's runtime, which a C library "
            "does not link; export .with_backend('tuned')"
        )
    reference = functools.partial(_artifact, exported)
    built = build_library(
        name, exported.functions, exported.graphs, target, reference, shared=shared
    )
    os.makedirs(directory, exist_ok=True)
    for file, data in built.items():
        files.write_atomically(os.path.join(directory, file), data)
    if not shared and os.path.exists(older := os.path.join(directory, f"lib{name}.so")):
        warnings.warn(
            f"{older} is from an earlier export, and -l{name} would link that; remove it, or "
            "pass shared=True",
            stacklevel=3,
        )


def recompile(data: bytes, label: str, contents: Manifest) -> dict[str, SizeBinder]:
    """Compile the graphs of an artifact for this machine, through the module cache."""
    with manifest.malformed(label, "graph"):
        document = json.loads(container.member(data, container.GRAPHS))
        stored_graphs = serialise.read(document, contents.constants)
        graphs: dict[str, Graph] = {}
        for function in contents.functions.values():
            graph, signature = stored_graphs[function.graph], function.signature
            declared = zip((x.dtype for x in signature.inputs), signature.shapes, strict=True)
            if list(map(_stored_type, graph.input_types)) != list(declared):
                raise ValueError("it does not take the inputs in the manifest")
            for name, fixed in function.specialisations.items():
                graphs[name] = tracing.specialise(graph, fixed)
        entries = contents.variants[0].entries.values()
        backend = "iree" if any(entry.get("public_name") for entry in entries) else "tuned"
    code, reason = {}, f"this runtime cannot load the code in {label}"
    for name, graph in graphs.items():
        executable = Executable(graph, name, reason, backend=backend)
        executable.load()
        code[name] = executable.bind
    return dict(code)
