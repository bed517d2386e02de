"""Parsing and verifying text with MLIR's parser, and finding the line that an operation is on.

A `loc(...)` replaces the position that the parser would record. So the line of the text is found
only when an error needs it, by parsing the text again with its locations left out.
"""

from __future__ import annotations

import functools
import re
from typing import Any, TypeAlias

from tensmith.errors import CompileError, StableHLOError

# An operation, block, value, type, attribute or location of `iree.compiler.ir`.
Mlir: TypeAlias = Any

_STRING = r'"(?:[^"\\\n]+|\\.)*+"'
_LOCATION_TOKENS = re.compile(rf"{_STRING}|//[^\n]*|(?:#[\w$.]+\s*=\s*)?\bloc\s*\(|[()]")
_LONGEST_CAUSE = 300


@functools.cache
def _bindings() -> Any:
    try:
        from iree.compiler import ir
    except ImportError:
        raise CompileError(
            "compiling needs IREE's compiler: pip install 'iree-base-compiler==3.14.*'"
        ) from None
    return ir


def _parse(text: str) -> Mlir:
    # A context keeps every constant that it has seen, so each text has its own.
    context = _bindings().Context(load_on_create_dialects=[])
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    return _bindings().Module.parse(text, context)


def without_locations(text: str) -> str:
    """Return the text with no `loc(...)` and no alias of one, and everything else on its line."""
    kept, start, depth = [], 0, 0
    for token in _LOCATION_TOKENS.finditer(text):
        word = token[0]
        if word[0] in '"/':
            continue
        if depth:
            depth += -1 if word == ")" else 1
            if not depth:
                kept.append("\n" * text.count("\n", start, token.end()))
                start = token.end()
        elif len(word) > 1:
            kept.append(text[start : token.start()])
            start, depth = token.start(), 1
    return "".join([*kept, text[start:]])


def operations(parent: Mlir, *, nested: bool = False) -> list[Mlir]:
    """List the operations in the regions of `parent`, and with `nested` those inside them too.

    Iterating over a block is twenty times as slow: it tries to import a module for each operation.
    """
    ir, found = _bindings(), []
    enter = ir.WalkResult.ADVANCE
    after = enter if nested else ir.WalkResult.SKIP

    def visit(operation: Mlir) -> Any:
        found.append(operation)
        return after if len(found) > 1 else enter

    parent.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


class Parsed:
    """A text that MLIR has parsed and verified. `label` is what messages call it."""

    def __init__(self, text: str, label: str) -> None:
        self.text = text
        self.label = label
        try:
            self.module = _parse(text)
        except _bindings().MLIRError as error:
            raise self._refusal(error) from None
        self.functions: dict[str, Mlir] = {
            operation.attributes["sym_name"].value: operation
            for operation in operations(self.module.operation)
            if operation.name == "func.func"
        }

    def place(self, operation: Mlir) -> str:
        """Say where an operation is, as in "line 3 of model.mlir". This parses the text again."""
        number = operations(self.module.operation, nested=True).index(operation)
        try:
            plain = _parse(without_locations(self.text))
        except _bindings().MLIRError:
            return self.label
        return self._line(operations(plain.operation, nested=True)[number].location)

    def _line(self, location: Mlir) -> str:
        line = re.search(r'"-":(\d+)', str(location))
        return f"line {line[1]} of {self.label}" if line else self.label

    def _refusal(self, failure: Any) -> StableHLOError:
        try:
            _parse(without_locations(self.text))
        except _bindings().MLIRError as located:
            failure = located
        first = failure.error_diagnostics[0]
        error = StableHLOError(f"the text is not valid: {first.message[:_LONGEST_CAUSE]}")
        error.locate("", "reading StableHLO", self._line(first.location))
        return error
