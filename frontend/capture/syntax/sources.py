"""Finding the syntax tree of a function's code, in a file or a notebook's cell.

A file may have been edited since it was imported. So a tree counts only if compiling it gives the
same instructions again, which also tells apart two lambdas on one line.
"""

from __future__ import annotations
import __future__

import ast
import dis
import linecache
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

# These vary with what the rest of the module imports, or only say where a jump lands.
_IGNORED = {dis.opmap[name] for name in ("CACHE", "EXTENDED_ARG", "NOP", "PUSH_NULL")}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_GLOBAL, _ATTRIBUTE = dis.opmap["LOAD_GLOBAL"], dis.opmap["LOAD_ATTR"]
_METHOD = dis.opmap.get("LOAD_METHOD")
_FLAGGED = {_GLOBAL} if sys.version_info < (3, 12) else {_GLOBAL, _ATTRIBUTE}
_OUTER = "_ts_outer"


def _fingerprint(code: CodeType) -> tuple[Any, ...]:
    pairs = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    instructions = [
        (_ATTRIBUTE if op == _METHOD else op, 0 if op in _JUMPS else arg >> (op in _FLAGGED))
        for op, arg in pairs
        if op not in _IGNORED
    ]
    constants = [
        _fingerprint(x) if isinstance(x, CodeType) else (type(x), x if x == x else None)
        for x in code.co_consts
        # A docstring's indentation varies, and a class's body holds its qualified name.
        if not isinstance(x, str) or "\n" not in x and "<locals>" not in x
    ]
    return instructions, constants, code.co_names, code.co_varnames, code.co_freevars


def _parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _own_lines(code: CodeType, lines: Sequence[str]) -> str:
    """Return the lines of a definition, at their own numbers. A whole file is slow to parse."""
    first = code.co_firstlineno - 1
    indent = len(lines[first]) - len(lines[first].lstrip())
    end = max([first + 1, *(line for _, _, line in code.co_lines() if line)])
    for line in lines[end:]:
        text = line.lstrip()
        if text and text[0] not in "#)]}" and len(line) - len(text) <= indent:
            break
        end += 1
    head = "\n" * (first - 1) + "if 1:\n" if indent and first else "\n" * first
    return head + "".join(lines[first:end])


def _candidates(tree: ast.AST | None, code: CodeType) -> Iterator[Definition]:
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            if node.lineno == code.co_firstlineno:
                yield node
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if code.co_firstlineno == min([node.lineno, *(x.lineno for x in node.decorator_list)]):
                yield node


def _class_name(code: CodeType) -> str:
    """Return the innermost class around a function, or an empty string."""
    parts = code.co_qualname.split(".")
    pairs = zip(parts, parts[1:], strict=False)
    classes = [name for name, after in pairs if "<locals>" not in (name, after)]
    return next((name for name in reversed(classes) if name.isidentifier()), "")


def _mangle(definition: Definition, class_name: str) -> None:
    """Spell out the private names, as the compiler does inside a class."""

    def mangled(name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__")
        return f"_{class_name.lstrip('_')}{name}" if is_private else name

    for node in ast.walk(definition):
        if isinstance(node, ast.Name):
            node.id = mangled(node.id)
        elif isinstance(node, ast.Attribute):
            node.attr = mangled(node.attr)
        elif isinstance(node, ast.arg):
            node.arg = mangled(node.arg)


def _strip(definition: Definition) -> None:
    """Drop what runs when a function is defined. The function object has its results."""
    arguments = definition.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(definition, ast.FunctionDef):
        definition.decorator_list, definition.returns = [], None
        vars(definition)["type_params"] = []


def compiled(definition: Definition, code: CodeType, more_free: Sequence[str] = ()) -> CodeType:
    """Compile a definition with the file, the name and the free variables of `code`, and more."""
    free = [*code.co_freevars, *more_free]
    text = f"def {_OUTER}({', '.join(free)}): pass"
    module = ast.parse(text)
    outer: Any = module.body[0]
    if isinstance(definition, ast.Lambda):
        outer.body = [ast.copy_location(ast.Expr(definition), definition)]
    else:
        # Under its own name, a function that calls itself would find a local of the outer one.
        definition.name, outer.body = f"{_OUTER}_function", [definition]
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        result: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        result = next(x for x in result.co_consts if isinstance(x, CodeType))
    return result


def _is_rewritten_by_pytest(code: CodeType) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return "@pytest_ar" in code.co_names or any(map(_is_rewritten_by_pytest, inner))


def _is_source_of(definition: Definition, code: CodeType) -> bool:
    try:
        again = compiled(definition, code)
    except SyntaxError:
        return False
    return _is_rewritten_by_pytest(code) or _fingerprint(again) == _fingerprint(code)


def _interactive_lines(code: CodeType) -> list[str]:
    """Return what was typed at Python's own prompt, which newer versions keep by code object."""
    return list(getattr(linecache, "_getlines_from_code", lambda code: [])(code))


def definition_of(code: CodeType, globals: dict[str, Any]) -> Definition | None:
    """Return the tree that `code` was compiled from, or None if that cannot be had."""
    for attempt in range(2):
        if attempt:
            # The module may have been edited and reloaded since its lines were cached.
            linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, globals) or _interactive_lines(code)
        if len(lines) < code.co_firstlineno:
            continue
        for text in _own_lines(code, lines), "".join(lines):
            for definition in _candidates(_parse(text), code):
                _strip(definition)
                if "__" in text and (class_name := _class_name(code)):
                    _mangle(definition, class_name)
                if _is_source_of(definition, code):
                    return definition
    return None
