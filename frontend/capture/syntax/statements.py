"""Rewriting a function's statements, so that each `if` and loop is decided at trace time.

The block of such a statement becomes an inner function, which shares the variables through
`nonlocal`, and a hook runs or traces it. `continue`, `break` and `return` set the variable `JUMP`,
and whatever follows them runs only if that is clear.
"""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any

from tensmith.frontend.capture.syntax import matches, names, sources
from tensmith.frontend.capture.syntax.expressions import (
    Expressions,
    at,
    constant,
    name,
    parameters,
)
from tensmith.frontend.capture.syntax.jumps import JUMP, PREFIX, RESULT, Jump
from tensmith.frontend.capture.syntax.names import LOOPS, Exits, Liveness, Names, own_nodes

_BLOCK, _ITEM = PREFIX + "block", PREFIX + "step"
# A constant that becomes the code from which the function was converted.
_ORIGINAL = PREFIX + "original"
_TRIES = (ast.Try, ast.TryStar)
# A function that uses one of these sees its own frame, so it must stay as it is.
_FRAME_READERS = frozenset(["eval", "exec", "locals", "vars"])
_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
}  # fmt: skip
_JUMPS = {ast.Continue: Jump.CONTINUE, ast.Break: Jump.BREAK, ast.Return: Jump.RETURN}


def _blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, names.SCOPES):
        return []
    parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    fields = ("body", "orelse", "finalbody")
    return [getattr(part, field) for part in parts for field in fields if hasattr(part, field)]


def _jumps(block: Iterable[ast.stmt]) -> set[Jump]:
    """Return the ways in which control may jump out of a block."""
    found = set()
    for statement in block:
        if type(statement) in _JUMPS:
            found.add(_JUMPS[type(statement)])
        elif isinstance(statement, LOOPS):
            found |= _jumps(statement.body) & {Jump.RETURN} | _jumps(statement.orelse)
        else:
            found.update(*map(_jumps, _blocks_of(statement)))
    return found


def _depth(block: Iterable[ast.stmt]) -> int:
    """Return how deeply loops nest in a block."""
    depths = (isinstance(x, LOOPS) + _depth(inner) for x in block for inner in _blocks_of(x))
    return max(depths, default=0)


def _always_jumps(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    return type(last) in _JUMPS


def _nest_tails(block: list[ast.stmt]) -> None:
    """Move what follows `if c: return` into its `else`, which spares a second branch."""
    for i, statement in enumerate(block):
        if isinstance(statement, ast.If) and block[i + 1 :]:
            sides = statement.body, statement.orelse
            if len(staying := [side for side in sides if not _always_jumps(side)]) == 1:
                staying[0] += block[i + 1 :]
                del block[i + 1 :]
        for inner in _blocks_of(statement):
            _nest_tails(inner)


def _replace_matches(block: list[ast.stmt]) -> None:
    block[:] = [x for statement in block for x in matches.as_ifs(statement)]
    for statement in block:
        for inner in _blocks_of(statement):
            _replace_matches(inner)


def _yields(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in nodes)


def _keeps_own_control(nodes: Sequence[ast.AST]) -> bool:
    """Tell whether not all of a function's blocks can become functions of their own."""
    finals = own_nodes(x for node in nodes if isinstance(node, _TRIES) for x in node.finalbody)
    return any(isinstance(node, tuple(_JUMPS)) for node in finals) or _yields(nodes)


def _is_self_contained(statement: ast.stmt) -> bool:
    """Tell a branch or a loop that control leaves only at its end."""
    is_control = isinstance(statement, (ast.If, ast.Assert, *LOOPS))
    return (
        is_control and not _jumps([statement]) and not _keeps_own_control([*own_nodes([statement])])
    )


class _Function:
    """The rewriting of one function."""

    def __init__(self, definition: ast.FunctionDef, expressions: Expressions) -> None:
        _replace_matches(definition.body)
        nodes = list(own_nodes(definition.body))
        self._expressions, self._hook = expressions, expressions.hook
        self._definition = definition
        self._globals = {x for node in nodes if isinstance(node, ast.Global) for x in node.names}
        self._outer = {x for node in nodes if isinstance(node, ast.Nonlocal) for x in node.names}
        self._scopes = [node for node in nodes if isinstance(node, names.SCOPES)]
        has_control = any(isinstance(node, (ast.If, ast.Assert, *LOOPS)) for node in nodes)
        self._converts = has_control and not _keeps_own_control(nodes)
        # Such a function still has each statement converted that nothing jumps or yields out of.
        self._converts_parts = has_control and not self._converts
        self._always = names.read_later(nodes) if has_control else frozenset()
        if self._converts_parts:
            self._always |= names.read(*definition.body) | names.assigned(definition.body)
        self._liveness = Liveness()
        self._count = 0
        inner = [statement for statement in definition.body if type(statement) is not ast.Return]
        self._flags_returns = self._converts and Jump.RETURN in _jumps(inner)
        self._has_loop_jumps = any(isinstance(node, (ast.Break, ast.Continue)) for node in nodes)

    @property
    def _has_jumps(self) -> bool:
        return self._flags_returns or self._converts and self._has_loop_jumps

    def rewrite(self) -> None:
        where, body = self._definition, self._definition.body
        has_blocks = self._converts or self._converts_parts or self._scopes
        variables = self._variables(body) if has_blocks else frozenset()
        if self._flags_returns and not _always_jumps(body):
            body.append(at(body[-1], ast.Return(None)))
        if self._has_jumps:
            _nest_tails(body)
        start = self._declarations(where, frozenset())
        if variables:
            # This never runs. It makes them variables of this function, for `nonlocal` to find.
            never: list[ast.stmt] = [self._assign(where, x, None) for x in sorted(variables)]
            start.append(at(where, ast.If(constant(where, False), never, [])))
        if self._has_jumps or self._converts_parts:
            start.append(self._assign(where, JUMP, int(Jump.NONE)))
        if self._flags_returns:
            start.append(self._assign(where, RESULT, self._hook(where, "no_result")))
        inner = (node for scope in self._scopes for node in ast.walk(scope))
        if shared := {x for node in inner if isinstance(node, ast.Nonlocal) for x in node.names}:
            own = shared & {
                *variables,
                *(x.arg for x in ast.walk(where.args) if type(x) is ast.arg),
            }
            start.append(self._call(where, "made_variables", self._cells(where, own)))
        last = body[-1]
        where.body = start + self._block(body, Exits(always=self._always))
        if self._flags_returns:
            where.body.append(at(last, ast.Return(self._hook(last, "load", name(last, RESULT)))))

    def _variables(self, roots: Iterable[ast.AST]) -> Names:
        return names.assigned(roots) - self._globals - self._outer

    def _declarations(self, where: ast.AST, variables: Names) -> list[ast.stmt]:
        kinds: list[tuple[Any, Iterable[str]]] = [
            (ast.Global, self._globals),
            (ast.Nonlocal, variables | self._outer),
        ]
        return [at(where, kind(sorted(declared))) for kind, declared in kinds if declared]

    def _assign(self, where: ast.AST, target: str, value: Any) -> ast.stmt:
        value = value if isinstance(value, ast.expr) else constant(where, value)
        return at(where, ast.Assign([name(where, target, store=True)], value))

    def _call(self, where: ast.AST, hook: str, *arguments: ast.expr) -> ast.stmt:
        return at(where, ast.Expr(self._hook(where, hook, *arguments)))

    def _cells(self, where: ast.AST, variables: Iterable[str]) -> ast.expr:
        """Return a lambda whose closure is these variables."""
        loads: list[ast.expr] = [name(where, x) for x in sorted(variables)]
        return at(where, ast.Lambda(parameters(where), at(where, ast.Tuple(loads, ast.Load()))))

    def _shared(self, roots: Sequence[ast.AST]) -> Names:
        """Return the variables that a block made from `roots` shares with the function."""
        flags = [JUMP] * self._has_jumps + [RESULT] * self._flags_returns
        return self._variables(roots).union(flags)

    def _define(
        self, where: ast.AST, body: list[ast.stmt], shared: Names, *arguments: str
    ) -> tuple[ast.stmt, ast.expr]:
        """Return the definition of a block as a function, and its name."""
        self._count += 1
        label = f"{_BLOCK}{self._count}"
        body = [*self._declarations(where, shared), *body, at(where, ast.Pass())]
        extra: dict[str, Any] = {"type_params": []} if sys.version_info >= (3, 12) else {}
        function = ast.FunctionDef(label, parameters(where, *arguments), body, [], **extra)
        return at(where, function), name(where, label)

    def _block(self, block: Sequence[ast.stmt], exits: Exits) -> list[ast.stmt]:
        """Rewrite statements, and put those after one that may jump behind a test of `JUMP`."""
        afters = [exits.after] * len(block)
        if self._converts and any(_blocks_of(x) or type(x) is ast.Assert for x in block):
            for i in range(len(block) - 1, 0, -1):
                afters[i - 1] = self._liveness.before([block[i]], exits.then(afters[i]))
        result: list[ast.stmt] = []
        for i, statement in enumerate(block):
            may_jump = self._has_jumps and _jumps([statement])
            result += self._statement(statement, exits.then(afters[i]))
            if may_jump and block[i + 1 :]:
                return result + self._unless_jumped(block[i + 1], block[i + 1 :], exits)
        return result

    def _branch(
        self,
        where: ast.AST,
        hook: str,
        test: ast.expr,
        sides: list[Any],
        shared: Names,
        exits: Exits,
    ) -> list[ast.stmt]:
        (first, on_true), (second, on_false) = (self._define(where, x, shared) for x in sides)
        ways = [*exits[: Jump.RETURN], frozenset([RESULT])]
        live = tuple(shared & (way | exits.always | {JUMP, RESULT}) for way in ways)
        site = constant(where, (tuple(sorted(shared)), live))
        # The hook returns the block that is to run, so that a recursion takes few frames.
        chosen = self._hook(where, hook, test, on_true, on_false, site)
        return [first, second, at(where, ast.Expr(at(where, ast.Call(chosen, [], []))))]

    def _unless_jumped(
        self, where: ast.AST, block: Sequence[ast.stmt], exits: Exits, *otherwise: ast.stmt
    ) -> list[ast.stmt]:
        shared = self._shared(block)
        sides = [self._block(block, exits), list(otherwise)]
        return self._branch(_head(where), "unless_jumped", name(where, JUMP), sides, shared, exits)

    def _if(self, statement: ast.If, exits: Exits) -> list[ast.stmt]:
        shared, where = self._shared(statement.body + statement.orelse), statement.test
        sides = [self._block(side, exits) for side in (statement.body, statement.orelse)]
        return self._branch(where, "branch", self._expressions.test(where), sides, shared, exits)

    def _loop(self, loop: ast.For | ast.While, exits: Exits) -> list[ast.stmt]:
        where = names.head(loop)
        shared = self._shared([*loop.body, loop.target if isinstance(loop, ast.For) else where])
        between = self._liveness.between_steps(loop, exits)
        taken = self._liveness.in_step(loop, exits, between)
        kept = between | exits.after if Jump.BREAK in _jumps(loop.body) else between
        site = constant(
            where, (tuple(sorted(shared)), shared & taken, shared & kept, _depth(loop.body))
        )
        jumps, original = _jumps(loop.body), constant(where, _ORIGINAL)
        body = self._block(loop.body, Exits(between, between, exits.after, exits.always))
        if isinstance(loop, ast.For):
            step = at(where, ast.Assign([loop.target], name(where, _ITEM)))
            start = self._notes([loop.target]) + [step]
            step.targets = [self._expressions.visit(loop.target)]
            definition, block = self._define(where, start + body, shared, _ITEM)
            iterable = self._expressions.iterable(where)
            result = [definition, self._call(where, "for_loop", iterable, block, site, original)]
        else:
            answer = [*self._notes([where]), at(where, ast.Return(self._expressions.test(where)))]
            (first, test), (second, block) = (
                self._define(where, x, shared) for x in (answer, body)
            )
            result = [first, second, self._call(where, "while_loop", test, block, site, original)]
        if not jumps - {Jump.CONTINUE}:
            return result + self._block(loop.orelse, exits)
        clear = self._assign(where, JUMP, self._hook(where, "after_loop", name(where, JUMP)))
        if not loop.orelse:
            return [*result, clear]
        return result + self._unless_jumped(loop.orelse[0], loop.orelse, exits, clear)

    def _notes(self, roots: Sequence[ast.AST]) -> list[ast.stmt]:
        """Announce the assignments under `roots` to variables that are not this function's."""
        if not self._globals and not self._outer:
            return []
        where, targets = roots[0], names.assigned(roots)
        if not targets & (self._globals | self._outer):
            return []
        labels = constant(where, tuple(sorted(targets & self._globals)))
        return [self._call(where, "rebinding", self._cells(where, targets & self._outer), labels)]

    def _augmented(self, statement: ast.AugAssign) -> ast.stmt:
        target, rewrite = statement.target, self._expressions
        operator = constant(statement, _OPERATORS[type(statement.op)])
        if isinstance(target, ast.Name):
            old, value = name(target, target.id), rewrite.visit(statement.value)
            return self._assign(
                statement, target.id, self._hook(statement, "updated", old, operator, value)
            )
        place = rewrite.visit(target)
        update = self._hook(statement, "updater", place.value, place.slice, operator)
        return at(
            statement,
            ast.Expr(at(statement, ast.Call(update, [rewrite.visit(statement.value)], []))),
        )

    def _try(self, statement: ast.Try | ast.TryStar, exits: Exits) -> list[ast.stmt]:
        inside = self._liveness.inside_try(statement, exits) if self._converts else exits
        may_jump = self._has_jumps and _jumps(statement.body)
        statement.body = self._block(statement.body, inside)
        if statement.handlers:
            where = _head(statement)
            caught = [x.type or name(where, "BaseException") for x in statement.handlers]
            later = at(
                where, ast.Lambda(parameters(where), at(where, ast.Tuple(caught, ast.Load())))
            )
            manager = ast.withitem(self._hook(where, "catching", later))
            statement.body = [at(where, ast.With([manager], statement.body))]
        for handler in statement.handlers:
            handler.body = self._block(handler.body, inside)
        if may_jump and statement.orelse:
            statement.orelse = self._unless_jumped(statement.orelse[0], statement.orelse, inside)
        else:
            statement.orelse = self._block(statement.orelse, inside)
        statement.finalbody = self._block(statement.finalbody, inside)
        return [statement]

    def _compound(self, statement: Any, exits: Exits) -> list[ast.stmt]:
        """Rewrite a statement with blocks that keeps its own control flow."""
        parts = [statement, *getattr(statement, "cases", ())]
        for part in parts:
            for field in ("iter", "target", "subject", "guard"):
                if getattr(part, field, None):
                    setattr(part, field, self._expressions.visit(getattr(part, field)))
        if isinstance(statement, ast.For):
            statement.iter = self._hook(statement.iter, "live", statement.iter)
        elif isinstance(statement, (ast.If, ast.While)):
            statement.test = self._expressions.known(statement.test, "generator")
        for item in getattr(statement, "items", ()):
            self._expressions.generic_visit(item)
        for block in _blocks_of(statement):
            block[:] = self._block(block, exits)
        return [statement]

    def _simple(self, statement: ast.stmt) -> list[ast.stmt]:
        rewrite = self._expressions
        match statement:
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return [at(statement, ast.Pass())]
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return self._simple(at(statement, ast.Assign([target], value)))
            case ast.Assign():
                statement.value = rewrite.kept(statement.value)
                statement.targets = list(map(rewrite.visit, statement.targets))
            case ast.AugAssign():
                return [self._augmented(statement)]
            case ast.Raise(exc=ast.expr() as error):
                statement.exc = self._hook(statement, "raising", rewrite.message(error))
            case ast.Return(value=value):
                statement.value = value and rewrite.kept(value)
                if self._flags_returns:
                    jump = self._assign(statement, JUMP, int(Jump.RETURN))
                    return [self._assign(statement, RESULT, statement.value), jump]
            case ast.Break() | ast.Continue() if self._converts:
                return [self._assign(statement, JUMP, int(_JUMPS[type(statement)]))]
            case _:
                return [rewrite.visit(statement)]
        return [statement]

    def _statement(self, statement: ast.stmt, exits: Exits) -> list[ast.stmt]:
        if self._converts_parts and not self._converts and _is_self_contained(statement):
            self._converts = True
            result = self._statement(statement, exits)
            self._converts = False
            return result
        if isinstance(statement, ast.Assert) and self._converts:
            return (
                [at(statement, ast.Pass())]
                if sys.flags.optimize
                else self._assert(statement, exits)
            )
        if isinstance(statement, LOOPS) and self._converts:
            return self._loop(statement, exits)
        if not _blocks_of(statement):
            return self._notes([statement]) + self._simple(statement)
        if isinstance(statement, ast.If) and self._converts:
            return self._notes([statement.test]) + self._if(statement, exits)
        if isinstance(statement, _TRIES):
            return self._try(statement, exits)
        return self._notes([statement]) + self._compound(statement, exits)

    def _assert(self, statement: ast.Assert, exits: Exits) -> list[ast.stmt]:
        message = [statement.msg] if statement.msg else []
        error = at(statement, ast.Call(name(statement, "AssertionError"), message, []))
        fails = at(statement.test, ast.UnaryOp(ast.Not(), statement.test))
        return self._if(at(statement, ast.If(fails, [at(statement, ast.Raise(error))], [])), exits)


def _head(statement: Any) -> ast.AST:
    """Return a position on the first line of a statement alone."""
    head = at(statement, ast.Pass())
    head.end_lineno, head.end_col_offset = statement.lineno, statement.col_offset
    return head


def _renamed(code: CodeType, original: CodeType, scope: str) -> CodeType:
    """Give blocks the name of their function, and inner functions their own qualified names."""
    is_own = code.co_name.startswith(PREFIX) or scope == ""
    qualified = original.co_qualname if is_own else f"{scope}.{code.co_name}"
    is_class = not code.co_flags & inspect.CO_OPTIMIZED
    inner = qualified if is_class else f"{qualified}.<locals>"
    constants = [_renamed(x, original, inner) if type(x) is CodeType else x for x in code.co_consts]
    constants = [original if type(x) is str and x == _ORIGINAL else x for x in constants]
    label = original.co_name if is_own else code.co_name
    return code.replace(co_name=label, co_qualname=qualified, co_consts=tuple(constants))


def _reads_its_frame(code: CodeType, definition: sources.Definition) -> bool:
    if _FRAME_READERS.isdisjoint(code.co_names):
        return False
    calls = (node for node in ast.walk(definition) if isinstance(node, ast.Call))
    named = ((getattr(call.func, "id", ""), call.args) for call in calls)
    return any(x in _FRAME_READERS and not (x == "vars" and args) for x, args in named)


def converted(code: CodeType, globals: dict[str, Any]) -> CodeType | None:
    """Return code whose further free variables are hooks, or None if there is no source."""
    definition = sources.definition_of(code, globals)
    if definition is None or _reads_its_frame(code, definition):
        return None
    is_method = code.co_argcount and "__class__" in code.co_freevars
    expressions = Expressions(code.co_varnames[0] if is_method else None)
    if isinstance(definition, ast.Lambda):
        definition.body = expressions.kept(definition.body)
    else:
        _Function(definition, expressions).rewrite()
    hooks = sorted(expressions.hooks.difference(code.co_freevars))
    return _renamed(sources.compiled(definition, code, hooks), code, "")
