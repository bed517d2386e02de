"""Rewriting a `match` that only tests values as `if` and `elif`, which take traced values."""

from __future__ import annotations

import ast

from tensmith.frontend.capture.syntax.expressions import at, constant, name
from tensmith.frontend.capture.syntax.jumps import PREFIX


def _test(pattern: ast.pattern, subject: str) -> ast.expr | None:
    """Return the condition of a pattern that binds nothing, or None for any other."""
    value = name(pattern, subject)
    match pattern:
        case ast.MatchValue(value=other):
            return at(pattern, ast.Compare(value, [ast.Eq()], [other]))
        case ast.MatchSingleton(value=singleton):
            return at(pattern, ast.Compare(value, [ast.Is()], [constant(pattern, singleton)]))
        case ast.MatchAs(pattern=None, name=None):
            return constant(pattern, True)
        case ast.MatchClass(cls=kind, patterns=[], kwd_patterns=[]):
            return at(pattern, ast.Call(name(pattern, "isinstance"), [value, kind], []))
        case ast.MatchOr(patterns=patterns):
            tests = [test for part in patterns if (test := _test(part, subject))]
            return at(pattern, ast.BoolOp(ast.Or(), tests)) if len(tests) == len(patterns) else None
    return None


def as_ifs(statement: ast.stmt) -> list[ast.stmt]:
    """Return statements that do the same. Any but such a `match` stays as it is."""
    if not isinstance(statement, ast.Match):
        return [statement]
    subject, where = f"{PREFIX}subject{statement.lineno}", statement.subject
    chain: list[ast.stmt] = []
    for case in statement.cases[::-1]:
        pattern = case.pattern
        if (
            isinstance(pattern, ast.MatchAs)
            and pattern.name
            and not (pattern.pattern or case.guard)
        ):
            target = name(pattern, pattern.name, store=True)
            chain = [at(pattern, ast.Assign([target], name(pattern, subject))), *case.body]
        elif test := _test(pattern, subject):
            test = at(pattern, ast.BoolOp(ast.And(), [test, case.guard])) if case.guard else test
            chain = [at(pattern, ast.If(test, case.body, chain))]
        else:
            return [statement]
    return [at(where, ast.Assign([name(where, subject, store=True)], where)), *chain]
