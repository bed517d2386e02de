"""What is checked about a text that we did not write, before it is parsed and before it is read.

MLIR's parser runs in our process. It recurses without a bound, and some of its verifiers abort on
what they should refuse. So a text must first pass the limits here, and then a parse in a process
of its own.
"""

from __future__ import annotations

import graphlib
import os
import re
import subprocess
from typing import NamedTuple

import numpy as np

from tensmith.errors import LimitError, StableHLOError, TensmithError
from tensmith.frontend.tracing import MAX_NODES
from tensmith.lowering.stablehlo.read.attributes import read_attribute
from tensmith.lowering.stablehlo.read.parsing import Mlir, Parsed, operations, without_locations

MAX_BYTES = 1 << 30
MAX_BRACKETS = 256
# The most text that the aliases in one alias's definition may stand for.
MAX_ALIASED = 1 << 20
# The body of one of these is applied many times, so their nesting multiplies the work.
MAX_NESTED_BODIES = 2
_APPLY_A_BODY = frozenset(
    f"stablehlo.{name}"
    for name in "map reduce reduce_window scatter select_and_scatter sort".split()
)
_PARSE_SECONDS = 20
_PARSED_PER_SECOND = 1 << 20

_STRINGS_AND_COMMENTS = re.compile(r'"(?:[^"\\\n]+|\\.)*+"|//[^\n]*')
_ALIAS = re.compile(r"[#!][\w$.-]+")
_ALIAS_DEFINITION = re.compile(rf"({_ALIAS.pattern})\s*=")
_MESH = re.compile(r"^[ \t]*sdy\.mesh\b.*", re.MULTILINE)
_SHARDING = re.compile(r"\bsdy\.(?:sharding_constraint|reshard) (%\S+) <.*?> : ")


def without_sharding(text: str) -> str:
    """Drop the hints of JAX's partitioner, whose syntax IREE does not know. No line moves."""
    if "sdy." not in text:
        return text
    return _SHARDING.sub(r"stablehlo.convert \1 : ", _MESH.sub("", text))


def _refusal(error: TensmithError, label: str, code: str = "", offset: int = 0) -> TensmithError:
    line = code.count("\n", 0, offset) + 1
    error.locate("", "reading StableHLO", f"line {line} of {label}" if code else label)
    return error


def check_size(size: int, label: str) -> None:
    """Refuse a text of this many bytes, if that is past the limit."""
    if size > MAX_BYTES:
        message = f"the text has {size:,} bytes, and the limit is {MAX_BYTES:,}"
        raise _refusal(LimitError(f"{message}; pass large arrays as arguments"), label)


def screen(text: str, label: str) -> None:
    """Raise unless it is safe to parse `text` in this process. It may still be invalid."""
    check_size(len(text), label)
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        cause = StableHLOError(f"the character {text[error.start]!a} is not valid")
        raise _refusal(cause, label, text, error.start) from None
    code = _STRINGS_AND_COMMENTS.sub('""', text)
    _check_brackets(code, label)
    _check_aliases(code, label)
    # To find the line of a fault, the text is parsed once more without its locations.
    if not _parses_elsewhere(data, label):
        _parses_elsewhere(without_locations(text).encode(), label)


def _check_brackets(code: str, label: str) -> None:
    characters = np.frombuffer(code.replace("->", "  ").encode("ascii", "replace"), np.uint8)
    steps = np.zeros(256, np.int8)
    steps[list(b"([{<")], steps[list(b")]}>")] = 1, -1
    places = np.flatnonzero(steps[characters])
    depths = np.cumsum(steps[characters[places]], dtype=np.int32)
    too_deep = depths - np.minimum.accumulate(np.minimum(depths, 0)) > MAX_BRACKETS
    if too_deep.any():
        error = LimitError(f"brackets nest more than {MAX_BRACKETS} deep")
        raise _refusal(error, label, code, places[too_deep.argmax()])


def _check_aliases(code: str, label: str) -> None:
    """Aliases nest without brackets, and each can double what the one before stands for."""
    depths: dict[str, int] = {}
    lengths: dict[str, int] = {}
    definitions = list(_ALIAS_DEFINITION.finditer(code))
    ends = [found.start() for found in definitions[1:]] + [len(code)]
    for found, end in zip(definitions, ends, strict=False):
        body = code[found.end() : end]
        # The module may follow. A definition ends before the line on which that starts.
        body = re.split(r"\n\s*(?:module\b|func\.func\b|\"\"\()", body, maxsplit=1)[0]
        used = [name for name in _ALIAS.findall(body) if name in depths]
        depths[found[1]] = 1 + max(map(depths.__getitem__, used), default=0)
        aliased = sum(map(lengths.__getitem__, used))
        lengths[found[1]] = len(body) + aliased
        if depths[found[1]] > MAX_BRACKETS or aliased > MAX_ALIASED:
            error = LimitError(
                f"the alias {found[1]} is made of others that nest more than {MAX_BRACKETS} deep, "
                f"or stand for more than {MAX_ALIASED:,} characters"
            )
            raise _refusal(error, label, code, found.start())


def _parses_elsewhere(data: bytes, label: str) -> bool:
    """Tell whether a text is valid, and raise if the parser does not come to an end with it."""
    from iree.compiler.tools.binaries import find_tool

    command = [find_tool("iree-opt"), "-", "-o", os.devnull, "--allow-unregistered-dialect"]
    command += ["--mlir-elide-elementsattrs-if-larger=16", "--mlir-disable-threading"]
    seconds = _PARSE_SECONDS + len(data) // _PARSED_PER_SECOND
    quiet = subprocess.DEVNULL
    try:
        status = subprocess.run(
            command, input=data, stdout=quiet, stderr=quiet, timeout=seconds
        ).returncode
    except subprocess.TimeoutExpired:
        raise _refusal(
            LimitError(f"the text takes more than {seconds} s to parse"), label
        ) from None
    if status not in (0, 1):
        raise _refusal(
            StableHLOError("the text is malformed in a way that stops MLIR's parser"), label
        )
    return status == 0


class _Extent(NamedTuple):
    """What something holds once calls are inlined: its operations, and how deep bodies nest."""

    operations: int
    bodies: int


def _callees(operation: Mlir) -> list[str]:
    if operation.name == "func.call":
        return [read_attribute(operation, "callee")]
    if operation.name == "stablehlo.composite":
        return [read_attribute(operation, "decomposition")]
    is_custom = operation.name == "stablehlo.custom_call"
    return list(read_attribute(operation, "called_computations", ())) if is_custom else []


def check_inlined(parsed: Parsed, function: str) -> None:
    """Refuse a function that would be too large with its calls inlined, without inlining them."""
    calls: dict[str, list[str]] = {}
    pending = [function]
    while pending:
        name = pending.pop()
        if name in parsed.functions and name not in calls:
            inside = operations(parsed.functions[name], nested=True)
            calls[name] = [callee for operation in inside for callee in _callees(operation)]
            pending += calls[name]
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as cycle:
        name = cycle.args[1][0]
        error = StableHLOError(f"the function @{name} calls itself; recursion is not supported")
        raise _refusal(error, parsed.place(parsed.functions[name])) from None
    extents: dict[str, _Extent] = {}
    for name in filter(calls.__contains__, order):
        extents[name] = extent = _extent(parsed.functions[name], extents)
        if extent.operations > MAX_NODES:
            cause = f"has more than {MAX_NODES:,} operations once its calls are inlined"
        elif extent.bodies > MAX_NESTED_BODIES:
            cause = f"nests reductions, scatters or sorts more than {MAX_NESTED_BODIES} deep"
        else:
            continue
        error = LimitError(f"the function @{name} {cause}")
        raise _refusal(error, parsed.place(parsed.functions[name]))


def _extent(operation: Mlir, functions: dict[str, _Extent]) -> _Extent:
    callees = [functions[name] for name in _callees(operation) if name in functions]
    inside = operations(operation) if len(operation.regions) else []
    parts = [*callees, *(_extent(each, functions) for each in inside)]
    has_body = operation.name in _APPLY_A_BODY or callees and operation.name.endswith("custom_call")
    deepest = max((part.bodies for part in parts), default=0)
    return _Extent(1 + sum(part.operations for part in parts), deepest + bool(has_body))
