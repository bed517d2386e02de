"""From the words of `tensmith compile` to Programs. Only the file that they name is executed."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import pathlib
import re
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from tensmith.arguments import Spec
from tensmith.errors import ArgumentError, InputError, TensmithError
from tensmith.frontend.graph import DTYPE_NAMES
from tensmith.jitted import Jitted, jit
from tensmith.program import Program

_DTYPES = {name: dtype for dtype, short in DTYPE_NAMES.items() for name in (short, dtype.name)}
_NUMBER = re.compile(r"[0-9]{1,18}")
# How other tools spell an axis of any size. Here they are names, so two would be one size.
_ANY_SIZE = ("none", "null", "any", "_")


def _fault_in_shape(words: Sequence[str]) -> str | None:
    for axis, word in enumerate(words):
        if not (_NUMBER.fullmatch(word) or word.isidentifier()):
            return f"the size {word!r} is no whole number, and no name such as n"
        if axis > 0 and len(word) > 1 and word.startswith("0"):
            return f"the size {word!r} looks like a group of thousands; write 1,000 as 1000"
        if word.lower() in _ANY_SIZE and word in words[:axis]:
            return f"{word} twice would be one size; give each axis a name, as in [n,m] or [n,n]"
    return None


def parse_input(text: str) -> tuple[str, Spec]:
    """Read `x=f64[n,3]`. A scalar is `x=f64` or `x=f64[]`."""
    found = re.fullmatch(r"([^=]+)=\s*(\w+)\s*(?:\[([^\[\]]*)\]\s*)?", text)
    if not found or not found[1].strip().isidentifier():
        raise ArgumentError(f"--input {text!r} is not of the form NAME=TYPE, as in 'x=f64[n,3]'")
    if found[2] not in _DTYPES:
        known = ", ".join(DTYPE_NAMES.values())
        raise ArgumentError(f"--input {text!r}: {found[2]!r} is not a dtype; use one of {known}")
    words = [word.strip() for word in (found[3] or "").split(",")]
    words = words if words[-1] else words[:-1]
    if fault := _fault_in_shape(words):
        raise ArgumentError(f"--input {text!r}: {fault}")
    shape = [word if word.isidentifier() else int(word) for word in words]
    return found[1].strip(), Spec(shape, _DTYPES[found[2]])


def parse_sizes(text: str) -> dict[str, int]:
    """Read `n=8,m=3`."""
    found: dict[str, int] = {}
    for part in text.split(","):
        name, _, value = map(str.strip, part.partition("="))
        if not name.isidentifier() or not _NUMBER.fullmatch(value) or name in found:
            raise ArgumentError(f"--size {text!r} must give each size once, as in n=8,m=3")
        found[name] = int(value)
    return found


@contextlib.contextmanager
def _users_code(doing: str) -> Iterator[None]:
    """Report a fault in the user's code on one line, with the last of the user's lines."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, TensmithError) and error.location:
            raise
        libraries = ("tensmith", "numpy", "runpy", "importlib", "contextlib")
        lines = [
            f", at {frame.f_code.co_filename}:{line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries
        ]
        where = lines[-1] if lines else ""
        raise ArgumentError(f"{type(error).__name__}: {error} (while {doing}{where})") from None


def _is_stablehlo(path: str) -> bool:
    """Tell whether a file is named as StableHLO is, or else exists and is not Python."""
    return path.endswith((".mlir", ".mlirbc")) or os.path.isfile(path) and not path.endswith(".py")


def _imported(path: str, function: str) -> tuple[str, Program]:
    from tensmith.importing import from_stablehlo

    return path, from_stablehlo(pathlib.Path(path), function)


def _find(location: str) -> tuple[str, Any]:
    source, _, name = location.rpartition(":")
    if _is_stablehlo(location):
        return _imported(location, "main")
    if not source or not name:
        raise ArgumentError(
            f"{location!r} is not of the form FILE.py:NAME or FILE.mlir, as in model.py:loss"
        )
    if source.endswith((".mlir", ".mlirbc")):
        return _imported(source, name)
    is_file = source.endswith(".py") or os.path.basename(source) != source
    if is_file:
        os.stat(source)
    # As when Python runs a script, the modules beside it can be imported.
    sys.path.insert(0, os.path.dirname(os.path.abspath(source)) if is_file else os.getcwd())
    with _users_code(f"loading {source}"):
        names = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
    if name not in names:
        raise ArgumentError(f"{source} defines no {name!r}")
    return name, names[name]


def _traced(name: str, function: Any, inputs: Sequence[str]) -> Program:
    specs: dict[str, Spec] = {}
    for parameter, spec in map(parse_input, inputs):
        if specs.setdefault(parameter, spec) is not spec:
            raise InputError(f"--input gives {parameter!r} twice")
    with _users_code(f"reading the parameters of {name}"):
        parameters = inspect.signature(function).parameters
    unknown = [key for key in specs if key not in parameters]
    if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        raise InputError(f"{name} has no parameter {unknown[0]!r}; it has {list(parameters)}")
    args = []
    for key, p in parameters.items():
        is_required = p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        if is_required and key not in specs:
            raise InputError(f"{name} needs the type of {key!r}, as in --input '{key}=f64[n,3]'")
        if p.kind is p.POSITIONAL_ONLY:
            args.append(specs.pop(key, p.default))
    with _users_code(f"tracing {name}"):
        return (function if isinstance(function, Jitted) else jit(function)).trace(*args, **specs)


def program_from(location: str, inputs: Sequence[str], grads: Sequence[str]) -> Program:
    """Return the function at `location` as a Program or, with `grads`, its gradient."""
    name, found = _find(location)
    if isinstance(found, Program) and inputs:
        raise ArgumentError(f"{name} is a Program, which has its inputs already; leave out --input")
    if not callable(found):
        raise ArgumentError(f"{name} is a {type(found).__name__}, not a function or a Program")
    program = found if isinstance(found, Program) else _traced(name, found, inputs)
    wrt = [word.strip() for words in grads for word in words.split(",")]
    return program.grad(wrt if len(wrt) > 1 else wrt[0]) if wrt else program
