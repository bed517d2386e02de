"""`from_stablehlo`: a Program from what any producer of StableHLO wrote.

The text is not trusted. It is screened before it is parsed, its calls are weighed before they are
inlined, and what it claims of our primitives is checked once it is read.
"""

from __future__ import annotations

import collections
import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from tensmith.errors import ArgumentError, StableHLOError
from tensmith.executable import checked_backend
from tensmith.frontend import trees
from tensmith.frontend.graph import Type
from tensmith.frontend.source import operation
from tensmith.lowering.stablehlo.read.foreign import screening
from tensmith.lowering.stablehlo.read.foreign.call_graph import check_inlined
from tensmith.lowering.stablehlo.read.foreign.claims import check_sizes, read_and_check
from tensmith.lowering.stablehlo.read.foreign.polymorphism import inferred_inputs, wrapped_names
from tensmith.lowering.stablehlo.read.module import Function, read_module
from tensmith.lowering.stablehlo.read.walk import Reader
from tensmith.program import Program, make_input
from tensmith.runtime.inplace import Writes
from tensmith.runtime.nesting import Position

Source: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike[str]

_ARTIFACT_MAGIC = b"ML\xefR"
_ARTIFACT_SECONDS = 120
# IREE cannot undo an artifact's versioning. jaxlib can, in a process that damage may bring down.
_ARTIFACT_TO_TEXT = """
import sys
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy, stablehlo
with ir.Context() as context:
    sdy.register_dialect(context)
    module = stablehlo.deserialize_portable_artifact(context, sys.stdin.buffer.read())
    sys.stdout.buffer.write(module.operation.get_asm(enable_debug_info=True).encode())
"""


def _artifact_text(data: bytes, label: str) -> bytes:
    if importlib.util.find_spec("jaxlib") is None:
        raise StableHLOError(
            f"{label} is a portable artifact, and reading one needs jaxlib: "
            "pip install jaxlib, or pass the module as text"
        )
    command = [sys.executable, "-P", "-c", _ARTIFACT_TO_TEXT]
    try:
        return subprocess.run(
            command, input=data, capture_output=True, check=True, timeout=_ARTIFACT_SECONDS
        ).stdout
    except subprocess.SubprocessError:
        raise StableHLOError(
            f"{label} is not a portable artifact that this jaxlib can read; it is damaged, "
            "or from a later release of StableHLO"
        ) from None


def _decoded(data: bytes, label: str) -> str:
    screening.check_size(len(data), label)
    if data.startswith(_ARTIFACT_MAGIC):
        data = _artifact_text(data, label)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise StableHLOError(
            f"line {line} of {label} is not UTF-8; save the text as UTF-8 or, of a "
            "jax.export.Exported, pass mlir_module() or mlir_module_serialized"
        ) from None


def _text_and_label(source: Source) -> tuple[str, str]:
    if isinstance(source, (bytes, bytearray, memoryview)):
        return _decoded(bytes(source), "the data"), "the text"
    if not isinstance(source, (str, os.PathLike)):
        raise ArgumentError(
            f"expected StableHLO as text, a path or bytes, and got a {type(source).__name__}; "
            "for a function written in JAX, use ts.from_jax"
        )
    # Every function has a brace.
    is_text = isinstance(source, str) and ("{" in source or "\n" in source or not source.strip())
    if isinstance(source, str) and is_text and not os.path.isfile(source):
        return source.removeprefix("\ufeff"), "the text"
    path = Path(source)
    screening.check_size(path.stat().st_size, str(path))
    return _decoded(path.read_bytes(), str(path)), str(path)


def read_foreign(text: str, function: str, label: str) -> Function:
    """Read one function of a text that anybody may have written."""
    wrapped: list[str] = []

    def inputs(reader: Reader, name: str) -> list[Type]:
        check_inlined(reader.parsed, name)
        types = inferred_inputs(reader, name)
        wrapped.extend(wrapped_names(reader, len(types)) if name == "main" else ())
        return types

    screening.screen(text := screening.without_sharding(text), label)
    found = read_module(text, function, label=label, inputs=inputs, rule=read_and_check)
    check_sizes(found.graph)
    return found._replace(names=wrapped or found.names)


def _input_names(given: Sequence[str]) -> list[str]:
    """Keep the names that the text gives once, and number the other inputs."""
    numbered = [f"arg{i}" for i in range(len(given))]
    counts, reserved = collections.Counter(given), {"", *numbered}
    pairs = zip(given, numbered, strict=True)
    return [name if counts[name] == 1 and name not in reserved else own for name, own in pairs]


@operation("from_stablehlo", "reading StableHLO")
def from_stablehlo(source: Source, function: str = "main", backend: str = "tuned") -> Program:
    """Return a function of a StableHLO module as a `Program`.

    `source` is text, a path, or the bytes of a portable artifact, which need jaxlib. Inputs keep
    the names that the text gives them, and are otherwise `arg0`, `arg1` and so on. One result comes
    bare, and several as a tuple. `backend` is as for `jit`.

    >>> p = ts.from_stablehlo('''
    ... func.func @main(%x: tensor<f64> loc("x")) -> tensor<f64> {
    ...   %y = stablehlo.multiply %x, %x : tensor<f64>
    ...   return %y : tensor<f64>
    ... }''')
    >>> p(x=3.0), p.grad("x")(3.0)
    (array(9.), array(6.))
    """
    if not isinstance(function, str):
        raise ArgumentError(f"function must be a name, such as 'main'; got {function!r}")
    backend = checked_backend(backend)
    text, label = _text_and_label(source)
    graph, given, overwritten = read_foreign(text, function, label)
    names, count = _input_names(given), len(graph.outputs)
    inputs = list(map(make_input, names, graph.input_types))
    parameters = {name: Position(i) for i, name in enumerate(names)}
    results = trees.structure(0 if count == 1 else (0,) * count)
    writes = Writes(overwritten, count) if overwritten else None
    return Program.from_graph(
        graph, inputs, parameters, results, function, writes=writes, backend=backend
    )
