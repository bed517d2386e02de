"""Which variables a statement reads and assigns, and which are live before it.

A variable is live where some path reads it before assigning it. The answers may say too much, and
never too little.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Names: TypeAlias = frozenset[str]

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)
_NONE: Names = frozenset()


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes under `roots`, but not those inside a function or a class."""
    stack = list(roots)
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, SCOPES):
            stack += ast.iter_child_nodes(node)


def read(*roots: ast.AST | None) -> Names:
    """Return the names that are read anywhere under `roots`."""
    nodes = (node for root in roots if root for node in ast.walk(root))
    return frozenset(n.id for n in nodes if type(n) is ast.Name and type(n.ctx) is not ast.Store)


def assigned(roots: Iterable[ast.AST]) -> Names:
    """Return the function's variables that may be assigned or deleted under `roots`."""
    found: set[str | None] = set()
    of_comprehensions: set[ast.AST] = set()
    for node in own_nodes(roots):
        if isinstance(node, ast.Name):
            if type(node.ctx) is not ast.Load and node not in of_comprehensions:
                found.add(node.id)
        elif isinstance(node, ast.comprehension):
            of_comprehensions.update(ast.walk(node.target))
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            found.add(node.rest)
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            found.add(getattr(node, "name", None))
    return frozenset(name for name in found if name)


def read_later(nodes: Sequence[ast.AST]) -> Names:
    """Return the names that the closures and stored generators among `nodes` may read."""
    consumed = {x for node in nodes if isinstance(node, ast.Call) for x in node.args}
    lazy = [x for x in nodes if isinstance(x, ast.GeneratorExp) and x not in consumed]
    found = set(read(*lazy))
    for scope in (node for node in nodes if isinstance(node, SCOPES)):
        inner = list(ast.walk(scope))
        parameters = getattr(scope, "args", None)
        own = {x.arg for x in ast.walk(parameters) if type(x) is ast.arg} if parameters else set()
        found |= read(scope).difference(own) | read(parameters)
        found.update(name for x in inner if type(x) is ast.Nonlocal for name in x.names)
    return frozenset(found)


def head(loop: ast.For | ast.While) -> ast.expr:
    """Return what a loop runs over, or its condition."""
    return loop.iter if isinstance(loop, ast.For) else loop.test


def _certainly_assigned(target: ast.AST) -> Names:
    if isinstance(target, (ast.Tuple, ast.List)):
        return _NONE.union(*map(_certainly_assigned, target.elts))
    return frozenset([target.id]) if isinstance(target, ast.Name) else _NONE


class Exits(NamedTuple):
    """What is live after a block, where `continue` and `break` lead, and wherever one goes."""

    after: Names = _NONE
    on_continue: Names = _NONE
    on_break: Names = _NONE
    always: Names = _NONE

    def then(self, after: Names) -> Exits:
        return self._replace(after=after)


class Liveness:
    """The analysis of one function. It must see each statement before that is rewritten."""

    def __init__(self) -> None:
        self._reads: dict[ast.AST, Names] = {}

    def _read(self, node: ast.AST) -> Names:
        if node not in self._reads:
            self._reads[node] = read(node)
        return self._reads[node]

    def before(self, block: Sequence[ast.stmt], exits: Exits) -> Names:
        """Return what is live at the start of a block."""
        live = exits.after
        for statement in reversed(block):
            live = self._before(statement, exits.then(live))
        return live | exits.always

    def in_step(self, loop: ast.For | ast.While, exits: Exits, between: Names = _NONE) -> Names:
        """Return what one step of a loop may take from the last, if `between` is live after it."""
        live = self.before(loop.body, Exits(between, between, exits.after, exits.always))
        if isinstance(loop, ast.While):
            return live
        return live - _certainly_assigned(loop.target) | self._read(loop.target) | exits.always

    def between_steps(self, loop: ast.For | ast.While, exits: Exits) -> Names:
        """Return what is live where a loop decides whether to go on."""
        test = self._read(loop.test) if isinstance(loop, ast.While) else _NONE
        return self.in_step(loop, exits) | self.before(loop.orelse, exits) | test

    def inside_try(self, statement: ast.stmt, exits: Exits) -> Exits:
        """Return the exits of each block of a `try`, any of which may be left at any point."""
        aside = exits.after | exits.on_continue | exits.on_break
        rest = [x for name in ("handlers", "orelse", "finalbody") for x in getattr(statement, name)]
        return exits._replace(always=exits.always | aside | self._all_read(rest))

    def _all_read(self, roots: Sequence[ast.AST]) -> Names:
        nodes = [node for root in roots for node in ast.walk(root)]
        return read(*roots) | assigned(x.target for x in nodes if isinstance(x, ast.AugAssign))

    def _before(self, statement: ast.stmt, exits: Exits) -> Names:
        after = exits.after
        match statement:
            case ast.Assign(targets=targets):
                return after.difference(*map(_certainly_assigned, targets)) | self._read(statement)
            case ast.AnnAssign(target=target, value=value) if value:
                return after - _certainly_assigned(target) | self._read(statement)
            case ast.AugAssign(target=target):
                return after | _certainly_assigned(target) | self._read(statement)
            case ast.FunctionDef(name=name):
                return after - {name} | self._read(statement)
            case ast.Return() | ast.Raise():
                return self._read(statement)
            case ast.Continue():
                return exits.on_continue
            case ast.Break():
                return exits.on_break
            case ast.If(test=test, body=body, orelse=orelse):
                return self._read(test) | self.before(body, exits) | self.before(orelse, exits)
            case ast.For(iter=iterable):
                return self._read(iterable) | self.between_steps(statement, exits)
            case ast.While():
                return self.between_steps(statement, exits)
            case ast.With(items=items, body=body):
                return read(*items) | self.before(body, exits)
            case ast.Try() | ast.TryStar() | ast.Match():
                return after | exits.on_continue | exits.on_break | self._all_read([statement])
        return after | self._read(statement)
