"""A loop as it was written, for Python to run at full speed when it involves no traced value."""

from __future__ import annotations

import ast
import types
from collections.abc import Callable
from typing import Any

from tensmith.frontend.capture.syntax import names, sources
from tensmith.frontend.capture.syntax.expressions import at, constant, name
from tensmith.frontend.capture.syntax.jumps import PREFIX

_STEPS = PREFIX + "steps"


def _definition(original: types.CodeType, block: Any) -> ast.FunctionDef | None:
    """Return a function that runs the loop whose body became `block`, and tells if it broke."""
    whole = sources.definition_of(original, block.__globals__)
    nodes = list(names.own_nodes(whole.body)) if isinstance(whole, ast.FunctionDef) else []
    line = block.__code__.co_firstlineno
    loops = [x for x in nodes if isinstance(x, names.LOOPS) and names.head(x).lineno == line]
    if len(loops) != 1:
        return None
    (loop,) = loops
    # `super()` finds its object among the arguments of the function that it is in.
    if "super" in names.read(loop) or any(
        type(x) is ast.Return for x in names.own_nodes(loop.body)
    ):
        return None
    if isinstance(loop, ast.For):
        loop.iter = name(loop.iter, _STEPS)
    loop.orelse = [at(loop, ast.Return(constant(loop, False)))]
    globals_ = {x for node in nodes if isinstance(node, ast.Global) for x in node.names}
    declared = [("global", globals_), ("nonlocal", names.assigned([loop]) - globals_)]
    lines = [f" {word} {', '.join(sorted(group))}" for word, group in declared if group]
    function: Any = ast.parse("\n".join([f"def loop({_STEPS}):", *lines, " return True"])).body[0]
    function.body.insert(-1, loop)
    return function  # type: ignore[no-any-return]


def native_loop(original: types.CodeType, block: Any) -> Callable[[Any], bool] | None:
    """Return the loop of `original` whose converted body is `block`, on the same variables."""
    if (definition := _definition(original, block)) is None:
        return None
    try:
        code = sources.compiled(definition, block.__code__)
    except SyntaxError:
        return None
    cells = dict(zip(block.__code__.co_freevars, block.__closure__ or (), strict=True))
    code = code.replace(co_name=original.co_name, co_qualname=original.co_qualname)
    closure = tuple(cells[variable] for variable in code.co_freevars)
    return types.FunctionType(code, block.__globals__, closure=closure)
