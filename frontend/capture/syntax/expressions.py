"""Rewriting expressions into calls of hooks, each at the position of what it replaces.

The functions, lambdas and classes inside a function stay as they are, until they are called.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, TypeVar

from tensmith.frontend.capture.syntax.jumps import PREFIX
from tensmith.frontend.capture.syntax.names import own_nodes

N = TypeVar("N", bound=ast.AST)
_LOAD, _STORE = ast.Load(), ast.Store()
_TIED_TO_THE_FRAME = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_COMPARISONS = {
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip


def at(where: Any, node: N) -> N:
    """Give a new node the position of an old one."""
    new: Any = node
    new.lineno, new.col_offset = where.lineno, where.col_offset
    new.end_lineno, new.end_col_offset = where.end_lineno, where.end_col_offset
    return node


def constant(where: ast.AST, value: Any) -> ast.expr:
    return at(where, ast.Constant(value))


def name(where: ast.AST, identifier: str, *, store: bool = False) -> ast.Name:
    return at(where, ast.Name(identifier, _STORE if store else _LOAD))


def parameters(where: ast.AST, *names: str) -> ast.arguments:
    return ast.arguments([], [at(where, ast.arg(x)) for x in names], None, [], [], None, [])


def _can_be_deferred(nodes: Sequence[ast.expr]) -> bool:
    return not any(isinstance(node, _TIED_TO_THE_FRAME) for node in own_nodes(nodes))


class Expressions(ast.NodeTransformer):
    """Rewrites the expressions of a function whose first parameter is `first`, if it has one."""

    def __init__(self, first: str | None) -> None:
        self.hooks: set[str] = set()
        self._first = first
        self._in_message = False

    def hook(self, where: ast.AST, hook: str, *arguments: ast.expr) -> ast.expr:
        """Return a call of the hook of this name."""
        self.hooks.add(PREFIX + hook)
        return at(where, ast.Call(name(where, PREFIX + hook), list(arguments), []))

    def owner(self, node: ast.expr) -> ast.expr:
        """Rewrite what is indexed, called or asked for an attribute. Its hook does the loading."""
        result: ast.expr = node if type(node) is ast.Name else self.visit(node)
        return result

    def test(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _can_be_deferred(node.values[1:]):
            return self._logic(node, [self.hook(x, "truth", self.test(x)) for x in node.values])
        result: ast.expr = self.visit(node)
        return result

    def kept(self, node: ast.expr) -> ast.expr:
        """Rewrite a value that is assigned or returned, and may be a new NumPy array or list."""
        if isinstance(node, ast.Tuple):
            node.elts = list(map(self.kept, node.elts))
            return node
        is_new = isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Compare))
        return self.hook(node, "computed", self.visit(node)) if is_new else self.visit(node)

    def message(self, node: ast.AST) -> Any:
        """Rewrite what is raised or printed, whose text is wanted only when the code runs."""
        saved, self._in_message = self._in_message, True
        result = self.visit(node)
        self._in_message = saved
        return result

    def iterable(self, node: ast.expr) -> ast.expr:
        """Rewrite what a loop runs over, so that `zip` and its kin give what can stay a loop."""
        if not isinstance(node, ast.Call) or not isinstance(node.func, (ast.Name, ast.Attribute)):
            result: ast.expr = self.visit(node)
            return result
        called = node.func.id if isinstance(node.func, ast.Name) else node.func.attr
        if called not in ("zip", "enumerate", "reversed", "product", "count", "ndindex"):
            return self.visit_Call(node)
        node.args = list(map(self.iterable, node.args))
        node.keywords = list(map(self.visit, node.keywords))
        node.func = self.hook(node.func, "stepper", self.visit(node.func))
        return node

    def _later(self, node: ast.expr) -> ast.expr:
        return at(node, ast.Lambda(parameters(node), node))

    def _logic(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        hook, result = "both" if isinstance(node.op, ast.And) else "either", operands[-1]
        for operand in reversed(operands[:-1]):
            result = self.hook(node, hook, operand, self._later(result))
        return result

    def _untouched(self, node: N) -> N:
        return node

    visit_Constant = visit_Lambda = visit_FunctionDef = _untouched
    visit_AsyncFunctionDef = visit_ClassDef = _untouched
    # A pattern admits no calls.
    visit_MatchValue = visit_MatchClass = visit_MatchMapping = _untouched

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.hook(node, "load", node) if type(node.ctx) is ast.Load else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner, attribute = self.owner(node.value), constant(node, node.attr)
        if type(node.ctx) is ast.Load:
            return self.hook(node, "attribute", owner, attribute)
        return at(node, ast.Subscript(self.hook(node, "attributes", owner), attribute, node.ctx))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        owner, index = self.owner(node.value), self.visit(node.slice)
        if type(node.ctx) is ast.Load:
            return self.hook(node, "item", owner, index)
        return at(node, ast.Subscript(self.hook(node, "items", owner), index, node.ctx))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        called = node.func.id if isinstance(node.func, ast.Name) else None
        if called == "super" and not node.args and self._first:
            node.args = [name(node, "__class__"), name(node, self._first)]
            return node
        if called == "sum" and (total := self._sum(node)):
            return total
        rewrite = self.message if called == "print" else self.visit
        node.args, node.keywords = list(map(rewrite, node.args)), list(map(rewrite, node.keywords))
        hook = "message_callee" if self._in_message else "callee"
        node.func = self.hook(node.func, hook, self.owner(node.func))
        return node

    def _sum(self, node: ast.Call) -> ast.expr | None:
        """Rewrite `sum(f(i) for i in steps if g(i))`, which is a loop, or return None."""
        match node:
            case ast.Call(args=[ast.GeneratorExp() | ast.ListComp() as terms], keywords=[]):
                loop, *inner = terms.generators
            case _:
                return None
        targets = loop.target.elts if isinstance(loop.target, ast.Tuple) else [loop.target]
        names = [x.id for x in targets if isinstance(x, ast.Name)]
        if inner or len(set(names)) < len(targets) or not _can_be_deferred([terms]):
            return None

        def function(body: ast.expr) -> ast.expr:
            return at(node, ast.Lambda(parameters(node, *names), body))

        tests = [*loop.ifs, constant(node, True), constant(node, True)][: max(len(loop.ifs), 2)]
        return self.hook(
            node,
            "total",
            node.func,
            self.iterable(loop.iter),
            constant(node, isinstance(loop.target, ast.Tuple)),
            function(self.visit(terms.elt)),
            function(self.test(at(node, ast.BoolOp(ast.And(), tests)))),
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_be_deferred(node.values[1:]):
            return self.generic_visit(node)
        return self._logic(node, list(map(self.visit, node.values)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self.hook(node, "negation", self.test(node.operand))
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        left = node.left
        node.left, node.right = self.visit(left), self.visit(node.right)
        if type(node.op) is ast.Mod and type(left) is ast.Constant and type(left.value) is str:
            return self.hook(node, "percent", constant(node, self._in_message), left, node.right)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_be_deferred([node.body, node.orelse]):
            return self.generic_visit(node)
        sides = [self._later(self.visit(side)) for side in (node.body, node.orelse)]
        return self.hook(node, "choice", self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        operators = tuple(_COMPARISONS[type(op)] for op in node.ops)
        with_none = getattr(node.comparators[0], "value", ...) is None
        is_plain = len(operators) == 1 and (with_none or not operators[0].startswith(("i", "not")))
        if is_plain or not _can_be_deferred(node.comparators):
            return self.generic_visit(node)
        left, rest = self.visit(node.left), [self._later(self.visit(x)) for x in node.comparators]
        return self.hook(node, "comparison", constant(node, operators), left, *rest)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        def part(value: ast.expr) -> ast.expr:
            if not isinstance(value, ast.FormattedValue):
                return value
            conversion = constant(node, chr(value.conversion) if value.conversion > 0 else None)
            spec = self.visit(value.format_spec) if value.format_spec else constant(node, "")
            return at(node, ast.Tuple([self.visit(value.value), spec, conversion], _LOAD))

        return self.hook(node, "text", constant(node, self._in_message), *map(part, node.values))

    def _display(self, node: ast.expr) -> ast.AST:
        self.generic_visit(node)
        is_target = type(getattr(node, "ctx", _LOAD)) is not ast.Load
        return node if is_target else self.hook(node, "made", node)

    visit_List = visit_Dict = visit_Set = _display
    visit_ListComp = visit_DictComp = visit_SetComp = visit_GeneratorExp = _display
