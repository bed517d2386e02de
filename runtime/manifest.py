"""The manifest of an artifact: its functions' signatures, and the code that it holds for them.

It is JSON, and reading it unpickles and evaluates nothing. Whatever is wrong with it is an
`ArtifactError` at once, not at the first call.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensmith.errors import ArtifactError
from tensmith.runtime import abi, container, nesting, sizes
from tensmith.runtime.inplace import Writes
from tensmith.runtime.signature import Array, Input, Signature, show_type
from tensmith.runtime.sizes import Expression

T = TypeVar("T")
FORMAT = 2
# The code of format 1 reads no monitor, and is otherwise called as today's is.
_EARLIER_CONVENTIONS = ("dce85ce27bc5edfa",)
_DTYPES = {
    dtype.name: dtype for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f d F D".split())
}
_MAX_RANK = 64


class Output(NamedTuple):
    """The type of one result."""

    dtype: np.dtype[Any]
    shape: Sequence[Expression]

    def __str__(self) -> str:
        return show_type(self.dtype, map(sizes.show, self.shape))


class ExportedFunction(NamedTuple):
    """One function. `specialisations` maps the name of each in the module to the sizes it fixes."""

    signature: Signature
    outputs: Sequence[Output]
    results: Any
    graph: int
    specialisations: Mapping[str, dict[str, int]]
    writes: Writes | None = None


class Variant(NamedTuple):
    """The code for one kind of CPU. Its `member` is None if it is the file itself.

    `hidden` lists the stored arrays that an entry takes before its inputs.
    """

    target: str
    architecture: str
    features: Sequence[str]
    member: str | None
    entries: Mapping[str, Any]
    hidden: Mapping[str, Any]


class Manifest(NamedTuple):
    """`variants` go from the CPU that needs least to the one that needs most."""

    made_by: Mapping[str, str]
    target: str
    convention: str
    functions: Mapping[str, ExportedFunction]
    variants: Sequence[Variant]
    constants: Sequence[bytes]


def convention() -> str:
    """Identify how compiled code is called. Code made for another convention must not be run."""
    numbers = {name: value for name, value in vars(abi).items() if name.isupper()}
    return hashlib.sha256(repr(sorted(numbers.items())).encode()).hexdigest()[:16]


def is_callable(manifest: Manifest) -> bool:
    """Tell whether this runtime knows how to call the stored code."""
    # Earlier code does not touch each page of a large stack frame in turn, as Windows demands.
    earlier = () if sys.platform == "win32" else _EARLIER_CONVENTIONS
    return manifest.convention in (convention(), *earlier)


def members(manifest: Manifest) -> dict[str, bytes]:
    """Return the manifest and the constants as an artifact holds them. Defaults join the latter."""
    constants = list(manifest.constants)

    def input(declared: Input, shape: Sequence[Expression]) -> dict[str, Any]:
        default = None
        if declared.default is not None:
            default = declared.dtype.name, declared.default.shape, len(constants)
            constants.append(declared.default.tobytes())
        dtype = declared.dtype.name
        return {"name": declared.name, "dtype": dtype, "shape": shape, "default": default}

    def function(stored: ExportedFunction) -> dict[str, Any]:
        signature, writes = stored.signature, stored.writes
        return {
            "inputs": list(map(input, signature.inputs, signature.shapes)),
            "parameters": {key: nesting.to_json(s) for key, s in signature.parameters.items()},
            "outputs": [{"dtype": dtype.name, "shape": shape} for dtype, shape in stored.outputs],
            "results": nesting.to_json(stored.results),
            "graph": stored.graph,
            "specialisations": stored.specialisations,
            "writes": None if writes is None else [[*writes.outputs.items()], writes.num_results],
        }

    functions = {name: function(stored) for name, stored in manifest.functions.items()}
    document = {
        "format": FORMAT,
        **manifest._asdict(),
        "functions": functions,
        "variants": [variant._asdict() for variant in manifest.variants],
        "constants": [len(data) for data in constants],
    }
    return {
        container.MANIFEST: json.dumps(document, separators=(",", ":")).encode(),
        container.CONSTANTS: b"".join(constants),
    }


@contextlib.contextmanager
def malformed(label: str, part: str) -> Iterator[None]:
    """Report whatever goes wrong while a part of an artifact is read as an `ArtifactError`."""
    try:
        yield
    except ArtifactError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise ArtifactError(f"{label} has a malformed {part} ({cause}); export it again") from None


def expect(value: Any, kind: type[T]) -> T:
    """Return `value` if it is exactly a `kind`, and if it is an integer, not negative."""
    if type(value) is not kind or isinstance(value, int) and not 0 <= value < 1 << 63:
        raise ValueError(f"expected a {kind.__name__}, and found {value!r:.40}")
    return value


def check_expression(expression: Any, symbols: Sequence[str]) -> Expression:
    """Return `expression` if it is well formed, and names nothing but `symbols`."""
    if type(expression) is list and len(expression) >= 3 and expression[0] in sizes.OPERATORS:
        return [expression[0], *(check_expression(item, symbols) for item in expression[1:])]
    if type(expression) is int or type(expression) is str and expression in symbols:
        return expression
    raise ValueError(f"{expression!r:.40} is not a size")


def _shape(document: Any, symbols: Sequence[str]) -> list[Expression]:
    if len(expect(document, list)) > _MAX_RANK:
        raise ValueError(f"a shape has more than {_MAX_RANK} axes")
    return [expect(s, int) if type(s) is int else check_expression(s, symbols) for s in document]


def stored_array(document: Any, constants: Sequence[bytes]) -> Array:
    """Return the read-only array of a dtype, a shape and the number of a constant."""
    dtype, shape, number = document
    array = np.frombuffer(constants[expect(number, int)], _DTYPES[dtype])
    return array.reshape([expect(size, int) for size in shape])


def _input(document: Any, symbols: Sequence[str], constants: Sequence[bytes]) -> Input:
    dtype = _DTYPES[document["dtype"]]
    default = None if document["default"] is None else stored_array(document["default"], constants)
    shape = [s if type(s) is int else sizes.show(s) for s in _shape(document["shape"], symbols)]
    return Input(expect(document["name"], str), tuple(shape), dtype, default)


def _nested(documents: Sequence[Any], count: int) -> list[Any]:
    positions: list[int] = []
    skeletons = [nesting.from_json(document, positions) for document in documents]
    if sorted(positions) != list(range(count)):
        raise ValueError("a nesting does not hold each array once")
    return skeletons


def _writes(document: Any, input_count: int, output_count: int) -> Writes | None:
    if document is None:
        return None
    pairs, num_results = document
    outputs = {expect(input, int): expect(output, int) for input, output in pairs}
    within = max(outputs) < input_count and max(outputs.values()) < output_count
    if not within or expect(num_results, int) > output_count:
        raise ValueError("it writes an input or reads an output that it does not have")
    return Writes(outputs, num_results)


def _function(document: Any, constants: Sequence[bytes]) -> ExportedFunction:
    shapes = [input["shape"] for input in expect(document["inputs"], list)]
    symbols = sizes.names(size for shape in shapes for size in shape if type(size) is str)
    inputs = [_input(input, symbols, constants) for input in document["inputs"]]
    if len({input.name for input in inputs}) < len(inputs):
        raise ValueError("two inputs have one name")
    outputs = [
        Output(_DTYPES[output["dtype"]], _shape(output["shape"], symbols))
        for output in expect(document["outputs"], list)
    ]
    skeletons = _nested(list(document["parameters"].values()), len(inputs))
    signature = Signature(inputs, shapes, dict(zip(document["parameters"], skeletons, strict=True)))
    specialisations = {
        name: signature.check_sizes(fixed, complete=bool(expect(fixed, dict)))
        for name, fixed in document["specialisations"].items()
    }
    if not specialisations:
        raise ValueError("a function has no code")
    writes = _writes(document.get("writes"), len(inputs), len(outputs))
    [results] = _nested([document["results"]], writes.num_results if writes else len(outputs))
    return ExportedFunction(
        signature, outputs, results, expect(document["graph"], int), specialisations, writes
    )


def _variant(document: Any) -> Variant:
    text = functools.partial(expect, kind=str)
    return Variant(
        text(document["target"]),
        text(document["architecture"]),
        list(map(text, expect(document["features"], list))),
        None if document["member"] is None else text(document["member"]),
        expect(document["entries"], dict),
        expect(document["hidden"], dict),
    )


def read(data: bytes, label: str) -> Manifest:
    """Return the manifest of an artifact whose checksum is right."""
    with malformed(label, "manifest"):
        document = json.loads(container.member(data, container.MANIFEST))
        if not 1 <= expect(document["format"], int) <= FORMAT:
            raise ArtifactError(
                f"{label} has format version {document['format']}, and this tensmith reads "
                f"versions up to {FORMAT}; upgrade tensmith, or export it again"
            )
        joined = container.member(data, container.CONSTANTS)
        ends = [0, *itertools.accumulate(expect(n, int) for n in document["constants"])]
        if ends[-1] != len(joined):
            raise ValueError("the constants have the wrong length")
        constants = [joined[start:end] for start, end in itertools.pairwise(ends)]
        functions = {name: _function(f, constants) for name, f in document["functions"].items()}
        variants = [_variant(variant) for variant in document["variants"]]
        if not functions or not variants:
            raise ValueError("it lists no function or no code")
        made_by = {name: expect(document["made_by"][name], str) for name in ("tensmith", "iree")}
        target, called = expect(document["target"], str), expect(document["convention"], str)
        return Manifest(made_by, target, called, functions, variants, constants)
