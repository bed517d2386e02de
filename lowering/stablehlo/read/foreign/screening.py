"""What is checked about a text that we did not write, before it is parsed.

MLIR's parser runs in our process. It recurses without a bound, and some of its verifiers abort on
what they should refuse. So a text must first pass the limits here, and then a parse in a process
of its own.
"""

from __future__ import annotations

import os
import re
import subprocess

import numpy as np

from tensmith.errors import LimitError, StableHLOError, TensmithError
from tensmith.lowering.stablehlo.read.parsing import without_locations

MAX_BYTES = 1 << 30
MAX_BRACKETS = 256
# The most text that the aliases in one alias's definition may stand for.
MAX_ALIASED = 1 << 20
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


def refusal(error: TensmithError, label: str, code: str = "", offset: int = 0) -> TensmithError:
    """Return `error` with its place: `label`, and in `code` the line at `offset`."""
    line = code.count("\n", 0, offset) + 1
    error.locate("", "reading StableHLO", f"line {line} of {label}" if code else label)
    return error


def check_size(size: int, label: str) -> None:
    """Refuse a text of this many bytes, if that is past the limit."""
    if size > MAX_BYTES:
        message = f"the text has {size:,} bytes, and the limit is {MAX_BYTES:,}"
        raise refusal(LimitError(f"{message}; pass large arrays as arguments"), label)


def screen(text: str, label: str) -> None:
    """Raise unless it is safe to parse `text` in this process. It may still be invalid."""
    check_size(len(text), label)
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        cause = StableHLOError(f"the character {text[error.start]!a} is not valid")
        raise refusal(cause, label, text, error.start) from None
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
        raise refusal(error, label, code, places[too_deep.argmax()])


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
            raise refusal(error, label, code, found.start())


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
        raise refusal(LimitError(f"the text takes more than {seconds} s to parse"), label) from None
    if status not in (0, 1):
        raise refusal(
            StableHLOError("the text is malformed in a way that stops MLIR's parser"), label
        )
    return status == 0
