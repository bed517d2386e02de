"""What a C library offers: its identifiers, prototypes and statuses.

Users' names reach it only as safe identifiers, and as quoted ASCII in notes.
"""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.runtime import sizes
from tensmith.runtime.manifest import ExportedFunction, Output

# A status's number is its place here, and programs are compiled against those.
STATUSES = {
    "OK": "success",
    "BAD_SIZES": "the sizes are negative, too large, not stored, or unfit for the computation",
    "NO_MEMORY": "the scratch memory could not be allocated",
    "BAD_CPU": "this CPU lacks an instruction that the library needs",
    "NULL_BUFFER": "a buffer that has elements is NULL",
    "CHECK_FAILED": "the computation raised an error, as by a failed assert",
}
_ELEMENTS = {
    "bool": "bool",
    "float32": "float",
    "float64": "double",
    "complex64": "float",
    "complex128": "double",
}


class Buffer(NamedTuple):
    """A parameter that points to an array. Its `intent` is "in", "out" or "inout"."""

    identifier: str
    type: Output
    intent: str
    name: str

    def __str__(self) -> str:
        const = "const " if self.intent == "in" else ""
        return f"{const}{_element(self.type.dtype)} *{self.identifier}"


class Prototype(NamedTuple):
    """A public function. `sizes` maps each symbolic size to its parameter.

    `arrays` has the parameter for each input and each output of the compiled code, so one that is
    written in place is there twice. `notes` describe the function and its parameters.
    """

    identifier: str
    sizes: Mapping[str, str]
    arrays: list[Buffer]
    notes: list[str]

    @property
    def buffers(self) -> list[Buffer]:
        return list({array.identifier: array for array in self.arrays}.values())

    def __str__(self) -> str:
        parameters = [f"int64_t {identifier}" for identifier in self.sizes.values()]
        parameters += map(str, self.buffers)
        return f"int {self.identifier}({', '.join(parameters) or 'void'})"


class Interface:
    """The public names of the library `name`."""

    def __init__(self, name: Any, functions: Mapping[str, ExportedFunction]) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
            raise ArgumentError(
                f"the library cannot be named {name!r}; use a letter, then letters, digits or '_'"
            )
        self.name = name
        self.functions = functions
        self.prototypes: dict[str, Prototype] = {}
        self._owners = {self.status(status): "a status" for status in STATUSES}
        for function, exported in functions.items():
            identifier = f"{name}_{_word(function)}"
            if owner := self._owners.get(identifier):
                raise ArgumentError(
                    f"{function!r} and {owner} would both be {identifier} in C; rename one"
                )
            self._owners[identifier] = repr(function)
            self.prototypes[function] = _prototype(identifier, function, exported)

    def status(self, status: str) -> str:
        """Return the macro of one of the `STATUSES`."""
        return f"{self.name.upper()}_{status}"

    def service(self, word: str) -> str:
        """Name one of the library's own functions. An exported one has first call on a name."""
        identifier = f"{self.name}_{word}"
        while identifier in self._owners:
            identifier += "_"
        return identifier


def quoted(text: str) -> str:
    """Spell `text` in ASCII on one line, without what could end a comment or form a trigraph."""
    return json.dumps(text).replace("/", "\\u002f").replace("??", "?\\u003f")


def _element(dtype: np.dtype[Any]) -> str:
    return f"{dtype.name}_t" if dtype.kind in "iu" else _ELEMENTS[dtype.name]


def _word(text: str) -> str:
    """Drop the accents of `text`, and turn whatever else C does not allow into underscores."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^A-Za-z0-9_]+", "_", "".join(letters))


def _distinct(names: Iterable[tuple[str, str]]) -> list[str]:
    """Return an identifier for each prefix and name. The prefix keeps it from C's own words."""
    found: dict[str, None] = {}
    for prefix, name in names:
        identifier = f"{prefix}_{_word(name).strip('_')}"
        while identifier in found:
            identifier += f"_{len(found)}"
        found[identifier] = None
    return list(found)


def _result_paths(skeleton: Any, path: str, found: dict[int, str]) -> dict[int, str]:
    if isinstance(skeleton, int):
        found[skeleton] = path
    elif isinstance(skeleton, (dict, list, tuple)):
        keys = getattr(skeleton, "_fields", range(len(skeleton)))
        items = skeleton.items() if isinstance(skeleton, dict) else zip(keys, skeleton, strict=True)
        for key, item in items:
            inner = f"{path}.{key}" if isinstance(key, str) else f"{path}[{key}]"
            _result_paths(item, inner, found)
    return found


def _arrays(exported: ExportedFunction) -> list[Buffer]:
    signature, writes = exported.signature, exported.writes
    written = {output: input for input, output in writes.outputs.items()} if writes else {}
    intents = ["inout" if i in written.values() else "in" for i in range(len(signature.inputs))]
    identifiers = _distinct(zip(intents, (input.name for input in signature.inputs), strict=True))
    inputs = [
        Buffer(identifiers[i], Output(input.dtype, signature.shapes[i]), intents[i], input.name)
        for i, input in enumerate(signature.inputs)
    ]
    paths = _result_paths(exported.results, "result", {})
    outputs = [
        inputs[written[i]] if i in written else Buffer(f"out_{i}", output, "out", paths[i])
        for i, output in enumerate(exported.outputs)
    ]
    return [*inputs, *outputs]


def _prototype(identifier: str, name: str, exported: ExportedFunction) -> Prototype:
    symbols = exported.signature.symbols
    words = dict(zip(symbols, _distinct(("dim", symbol) for symbol in symbols), strict=True))
    prototype = Prototype(identifier, words, _arrays(exported), [quoted(name)])
    notes = [f"{word}: the size {quoted(size)}" for size, word in words.items()]
    notes += [
        f"{buffer.identifier}: {quoted(buffer.name)}, {quoted(str(buffer.type))[1:-1]}"
        for buffer in prototype.buffers
    ]
    if stored := [fixed for fixed in exported.specialisations.values() if fixed]:
        notes.append(f"only for {quoted('; '.join(map(sizes.show_values, stored)))[1:-1]}")
    prototype.notes.extend(f"  {note}" for note in notes)
    return prototype
