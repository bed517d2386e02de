"""Tests of what a number is, in a function that cannot be converted.

`flag is True`, `np.isscalar(x)` and `isinstance(x, float)` ask a traced value nothing, and are
false of it. Without the source, only the bytecode shows that they are there.
"""

from __future__ import annotations

import collections
import dis
import itertools
import types
from collections.abc import Iterator
from typing import Any

from tensmith.frontend import source, trees
from tensmith.frontend.graph import Source
from tensmith.frontend.tracing import Tracer

_NUMBER_TYPES = frozenset("bool int float complex Number Integral Real Complex".split())


def _blind_tests(code: types.CodeType, *, has_flag: bool) -> Iterator[tuple[int, str]]:
    """Yield the line of each test, and how it is written."""
    names: dict[int, set[str]] = collections.defaultdict(set)
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        line = step.positions and step.positions.lineno or code.co_firstlineno
        if step.opcode in dis.hasname:
            names[line].add(step.argval)
        loads_bool = "CONST" in before.opname and before.argrepr in ("True", "False")
        if has_flag and loads_bool and step.opname == "IS_OP":
            yield line, f"`is {before.argrepr}`"
    for line, used in names.items():
        if "isscalar" in used:
            yield line, "np.isscalar"
        elif not used.isdisjoint(["isinstance", "type"]) and used & _NUMBER_TYPES:
            yield line, "a test of the type"


def warn_of_blind_test(function: Any, arguments: Any) -> None:
    """Warn if `function` is given a traced Python number, and may ask what that is."""
    code = getattr(function, "__code__", None)
    numbers = [x for x in trees.tree_leaves(arguments) if isinstance(x, Tracer) and x.weak]
    if numbers and isinstance(code, types.CodeType):
        has_flag = any(x.type.dtype.kind == "b" for x in numbers)
        for line, test in itertools.islice(_blind_tests(code, has_flag=has_flag), 1):
            source.warn(
                f"{test} does not take a traced number for a Python one, since {code.co_name} is "
                "not converted; make that argument static (static_argnames of jit)",
                Source("", code.co_filename, line),
            )
