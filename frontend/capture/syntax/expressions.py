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
# What a loop may run over and stay a loop. The first kind takes more of those.
_OF_STEPS = frozenset("enumerate pairwise product reversed zip".split())
_STEPPERS = _OF_STEPS | {"arange", "count", "ndenumerate", "ndindex", "repeat"}
_CONSUMERS = frozenset("all any fsum len max min prod sum".split())
# The usual names of modules whose functions write to no array unasked.
_LIBRARIES = frozenset(["math", "np", "ts"])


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


def _called(node: ast.Call) -> str:
    """Return the last name of what is called, or an empty string."""
    return getattr(node.func, "id", "") or getattr(node.func, "attr", "")


def _may_write(node: ast.expr) -> bool:
    """Tell whether an expression calls what may be a function of the user's."""
    calls = (x.func for x in ast.walk(node) if isinstance(x, ast.Call))
    return any(getattr(getattr(x, "value", x), "id", "") not in _LIBRARIES for x in calls)


def _pattern(target: ast.expr) -> Any:
    """Return None for a name, and a tuple of patterns for a target that is unpacked."""
    return tuple(map(_pattern, target.elts)) if isinstance(target, ast.Tuple) else None


def _names(target: ast.expr) -> list[str]:
    """List the names in a target, in order. Anything else counts as an empty one."""
    if isinstance(target, ast.Tuple):
        return [own for part in target.elts for own in _names(part)]
    return [getattr(target, "id", "")]


def _can_be_clauses(node: ast.GeneratorExp | ast.ListComp) -> bool:
    """Tell whether the parts of a comprehension can be lambdas, with no change of meaning."""
    targets = [_names(loop.target) for loop in node.generators]
    are_names = all(all(own) and len(set(own)) == len(own) for own in targets)
    # A closure would see the last value of a target, and not its own.
    has_closure = any(isinstance(x, ast.Lambda) for x in ast.walk(node.elt))
    is_lazy = isinstance(node.elt, ast.GeneratorExp)
    return are_names and not has_closure and not is_lazy and _can_be_deferred([node])


def _is_simple(node: ast.GeneratorExp | ast.ListComp) -> bool:
    """Tell a list comprehension that has one item for each step of one loop."""
    loop, *inner = node.generators
    return isinstance(node, ast.ListComp) and not inner and not loop.ifs and _can_be_clauses(node)


class Expressions(ast.NodeTransformer):
    """Rewrites the expressions of a function whose first parameter is `first`, if it has one."""

    def __init__(self, first: str | None) -> None:
        self.hooks: set[str] = set()
        self._first = first
        self._in_message = False
        # The expressions of which an array is made at once.
        self._stacked: set[ast.expr] = set()

    def hook(self, where: ast.AST, hook: str, *arguments: ast.expr) -> ast.expr:
        """Return a call of the hook of this name."""
        self.hooks.add(PREFIX + hook)
        return at(where, ast.Call(name(where, PREFIX + hook), list(arguments), []))

    def owner(self, node: ast.expr) -> ast.expr:
        """Rewrite what is indexed, called or asked for an attribute. Its hook does the loading."""
        result: ast.expr = node if type(node) is ast.Name else self.visit(node)
        return result

    def operand(self, node: ast.expr, hook: str = "operand") -> ast.expr:
        """Rewrite what an operator takes."""
        return node if type(node) is ast.Constant else self.hook(node, hook, self.owner(node))

    def _left_operand(self, node: ast.expr, right: ast.expr) -> ast.expr:
        return self.operand(node, "waiting_operand" if _may_write(right) else "operand")

    def known(self, node: ast.expr, place: str) -> ast.expr:
        """Rewrite a condition that Python itself acts on, in a kind of `place`."""
        return self.hook(node, "known_truth", self.test(node), constant(node, place))

    def test(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _can_be_deferred(node.values[1:]):
            return self._logic(node, [self.hook(x, "truth", self.test(x)) for x in node.values])
        result: ast.expr = self.visit(node)
        return result

    def kept(self, node: Any) -> Any:
        """Rewrite a value that is kept or passed on, and may be a new NumPy array or list."""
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
        if not isinstance(node, ast.Call) or _called(node) not in _STEPPERS:
            result: ast.expr = self.visit(node)
            return result
        node.args = list(
            map(self.iterable if _called(node) in _OF_STEPS else self.visit, node.args)
        )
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
        match node.args:
            case [ast.GeneratorExp() | ast.ListComp() as terms, *rest] if _called(
                node
            ) in _CONSUMERS and _can_be_clauses(terms):
                form = "list" if type(terms) is ast.ListComp else "generator"
                function, form = self.visit(node.func), "rows" if _is_simple(terms) else form
                clause = self._clauses(terms.generators, terms.elt)
                node.func = self.hook(node, "consumer", function, clause, constant(node, form))
                node.args, node.keywords = (
                    [*map(self.visit, rest)],
                    [*map(self.visit, node.keywords)],
                )
                return node
        if _called(node) in ("array", "asarray") and node.args:
            self._stacked.add(node.args[0])
        rewrite = self.message if called == "print" else self.kept
        node.args, node.keywords = list(map(rewrite, node.args)), list(map(rewrite, node.keywords))
        if isinstance(node.func, ast.Attribute) and node.func.attr == "append":
            node.func = self.hook(node.func, "appender", self.visit(node.func.value))
            return node
        hook = "message_callee" if self._in_message else "callee"
        node.func = self.hook(node.func, hook, self.owner(node.func))
        return node

    def _clauses(self, loops: Sequence[ast.comprehension], term: ast.expr) -> ast.expr:
        """Return the clauses of a comprehension as objects, each with the rest as a lambda."""
        if not loops:
            return self.kept(term)  # type: ignore[no-any-return]
        loop, *inner = loops
        where, rest = loop.target, self._clauses(inner, term)
        for test in loop.ifs[::-1]:
            rest = self.hook(test, "filter", self.test(test), self._later(rest))
        function = at(where, ast.Lambda(parameters(where, *_names(where)), rest))
        shape = constant(where, _pattern(where)), constant(where, len(inner))
        return self.hook(where, "clause", self.iterable(loop.iter), *shape, function)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _is_simple(node):
            return self._display(node)
        if is_stacked := node in self._stacked:
            self._stacked.add(node.elt)
        clause = self._clauses(node.generators, node.elt)
        return self.hook(node, "listed", clause, constant(node, is_stacked))

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        node.target = self.visit(node.target)
        node.iter = self.hook(node.iter, "live", self.iterable(node.iter))
        node.ifs = [self.known(test, "comprehension") for test in node.ifs]
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_be_deferred(node.values[1:]):
            return self.generic_visit(node)
        return self._logic(node, list(map(self.visit, node.values)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self.hook(node, "negation", self.test(node.operand))
        node.operand = self.operand(node.operand)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        left, right = node.left, node.right
        if type(node.op) is not ast.Mod:
            node.left, node.right = self._left_operand(left, right), self.operand(right)
        elif type(left) is ast.Constant and type(left.value) is str:
            is_message = constant(node, self._in_message)
            return self.hook(node, "percent", is_message, left, self.visit(right))
        else:
            node.left, node.right = self.operand(left, "template_operand"), self.operand(right)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_be_deferred([node.body, node.orelse]):
            return self.generic_visit(node)
        sides = [self._later(self.visit(side)) for side in (node.body, node.orelse)]
        return self.hook(node, "choice", self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        operators = tuple(_COMPARISONS[type(op)] for op in node.ops)
        if len(operators) == 1:
            (operator,), left, (right,) = operators, node.left, node.comparators
            if isinstance(left, ast.Call) and _called(left) == "type" and len(left.args) == 1:
                parts = [self.visit(x) for x in (left.func, left.args[0], right)]
                return self.hook(node, "class_test", constant(node, operator), *parts)
            if getattr(right, "value", ...) is None and operator in ("is", "is not"):
                return self.generic_visit(node)
            if operator not in ("is", "is not", "in", "not in"):
                node.left, node.comparators = self._left_operand(left, right), [self.operand(right)]
                return node
        if not _can_be_deferred(node.comparators):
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
    visit_DictComp = visit_SetComp = visit_GeneratorExp = _display
