"""`custom_jvp`, `custom_vjp` and `checkpoint`.

A rule is traced with its function, while what it closes over is still in scope. The custom calls
inside a rule are traced only when a higher derivative needs them, since they may go on for ever.
They take the closed-over values of the outer call as operands, so those stay within reach.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec

from tensmith.errors import ArgumentError, InputError, ShapeError, TraceError
from tensmith.frontend import sizes, trees
from tensmith.frontend.api.derivatives import matching
from tensmith.frontend.api.functions import (
    Flat,
    Function,
    Tree,
    as_argument,
    check_callable,
    closed_over,
    conformed,
    is_uncompiled,
    joint_captures,
    like,
    positions,
    trace_known,
)
from tensmith.frontend.control import checkpoint_map, custom
from tensmith.frontend.graph import Graph
from tensmith.frontend.primitives.elementwise import stop_gradient
from tensmith.frontend.source import call_user, operation
from tensmith.frontend.tracing import (
    Closure,
    Scope,
    Tracer,
    Value,
    current_scope,
    stage,
    trace,
    type_of,
)
from tensmith.frontend.transforms.forward import is_inexact, or_zeros
from tensmith.frontend.transforms.lists import chosen, cut, merge, others, spread

P = ParamSpec("P")


class _Tracing(threading.local):
    """The order of the rule that is being traced, or 0, and the consts of its call."""

    order = 0
    consts: Sequence[Value] = ()


_tracing = _Tracing()


@contextlib.contextmanager
def _inside_rule(order: int, consts: Sequence[Value]) -> Iterator[None]:
    saved = _tracing.order, _tracing.consts
    _tracing.order, _tracing.consts = order, consts
    try:
        yield
    finally:
        _tracing.order, _tracing.consts = saved


def _trace_within(home: Scope | None, function: Function, types: Sequence[Any]) -> Closure:
    """Trace `function` as if inside `home`, which may have ended, so it can capture from there."""
    scopes: list[Any] = []

    def relocated(*values: Value) -> list[Value]:
        scopes.append(current_scope())
        actual, scopes[0].parent = scopes[0].parent, home
        try:
            return [stage(result) for result in function(*values)]
        finally:
            scopes[0].parent = actual

    closure = trace(relocated, types)
    scopes[0].parent = home
    return closure


def _pair(result: Any, what: str) -> tuple[Tree, Tree]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise ShapeError(f"{what}, and returned {trees.structure(result)}")
    return result[0], result[1]


def _filled(flat: Flat, values: Sequence[Value]) -> Tree:
    """Return the tree of tangents or cotangents, given those of the inexact values."""
    found = spread(values, map(is_inexact, flat.types))
    return flat.rebuild(map(or_zeros, found, flat.types), statics=False)


def _inexact(flat: Flat, found: Sequence[Value | None]) -> list[Value]:
    return [or_zeros(x, t) for x, t in zip(found, flat.types, strict=True) if is_inexact(t)]


def _same_result(tree: Tree, outputs: Flat) -> list[Value]:
    outputs.check_structure(Flat(tree, "result"), "the result that the rule returns")

    def check(i: int, leaf: Any) -> Value:
        name, type = functools.partial(outputs.leaf_name, i), type_of(outputs.values[i])
        return conformed(
            leaf,
            type,
            lambda found: f"{name()} is {type} from the function and {found} from its rule",
        )

    return [check(i, leaf) for i, leaf in enumerate(outputs.data_of(tree))]


def _direct(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Flat | None:
    """Return the result of an uncompiled call, or None if the call must be traced."""
    if is_uncompiled(trees.tree_leaves((args, kwargs))):
        result = Flat(call_user(function, *args, **kwargs), "result", static=True)
        if is_uncompiled(result.values):
            return result
    return None


class _Custom:
    """A function with a derivative of the user's. `_apply_rule` tells the two kinds apart."""

    def __init__(self, f: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        like(f, type(self).__name__)(self)
        self.f = f
        self.nondiff_argnums = nondiff_argnums
        self.rules: tuple[Function, ...] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tree:
        raise NotImplementedError

    def _apply_rule(
        self, fixed: list[bool], args: list[Any], inputs: Flat, tangents: list[Value], outputs: Flat
    ) -> list[Value]:
        """Return the results, and then the tangents of the inexact ones."""
        raise NotImplementedError

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = inspect.signature(self.f).bind(*args, **kwargs)
        except ValueError:  # A built-in function may have no signature.
            if not kwargs:
                return args
        except TypeError as error:
            raise InputError(str(error)) from None
        else:
            passed = set(bound.kwargs)
            bound.apply_defaults()
            if not passed.intersection(bound.kwargs):
                return bound.args
        raise InputError("a custom rule takes arguments by position, so none may be keyword-only")

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tree:
        if (direct := _direct(self.f, args, kwargs)) is not None:
            return direct.result(direct.values)
        args = self._positional(args, kwargs)
        places = positions(self.nondiff_argnums, len(args), "nondiff_argnums")
        fixed = [i in places for i in range(len(args))]
        statics = [_map_tracers(_without_gradient, arg) for arg in chosen(args, fixed)]
        inputs = Flat(tuple(others(args, fixed)), "arguments", static=True)
        found: list[Flat] = []

        def function(*values: Value) -> list[Value]:
            result = call_user(self.f, *merge(fixed, statics, inputs.arguments(values)))
            found.append(Flat(result, "result"))
            return found[0].values

        def rule(*values: Value) -> list[Value]:
            primals, tangents = cut(values, len(inputs.values))
            arguments = merge(fixed, statics, inputs.arguments(primals))
            return self._apply_rule(fixed, arguments, inputs, tangents, found[0])

        body = trace_known(function, inputs.values)
        consts, deferred = _defer(rule, body, inputs)
        graph = closed_over(body, consts)
        return found[0].result(
            custom.custom_jvp(consts + inputs.values, graph, deferred, len(consts))
        )


def _map_tracers(function: Callable[[Tracer], Value], tree: Tree) -> Tree:
    """Replace the tracers in `tree`. One that has none stays the same object."""
    if not any(isinstance(leaf, Tracer) for leaf in trees.tree_leaves(tree)):
        return tree
    return trees.tree_map(lambda x: function(x) if isinstance(x, Tracer) else x, tree)


def _without_gradient(x: Tracer) -> Value:
    return as_argument(stop_gradient(x), x.weak)


def _defer(rule: Function, body: Closure, inputs: Flat) -> tuple[list[Value], custom.Rule]:
    """Return the consts of a custom call, and its rule."""
    order, home = _tracing.order + 1, current_scope()
    consts = joint_captures(_tracing.consts, body.captured)
    tangents = [type for type in inputs.types if is_inexact(type)]
    names = body.graph.size_names()

    def build() -> Graph:
        with _inside_rule(order, consts):
            closure = _trace_within(home, rule, inputs.types + tangents)
        if len(joint_captures(consts, closure.captured)) > len(consts):
            raise TraceError(
                "a custom rule within another closes over a traced value that its function "
                "does not use; pass that value as an argument"
            )
        return closed_over(closure, consts)

    if order == 1:
        # If the rule fails, `build` reports that when a derivative is asked for.
        with contextlib.suppress(Exception):
            count = -1
            while count < len(consts):
                with _inside_rule(order, consts):
                    closure = trace_known(rule, inputs.values, tangents)
                count, consts = len(consts), joint_captures(consts, closure.captured)
            graph = closed_over(closure, consts)
            return consts, custom.Rule(lambda: graph, order, {*names, *graph.size_names()})
    shapes = [size for x in consts for size in x.type.shape]
    return consts, custom.Rule(build, order, {*names, *sizes.names(shapes)})


class custom_jvp(_Custom):
    """Give `f` a forward derivative of your own. Reverse mode transposes it.

    The rule takes the arguments at `nondiff_argnums`, then `(primals, tangents)`, and returns
    `(result, tangent)`. It must be linear in the tangents, and may call the function.

    >>> @ts.custom_jvp
    ... def staircase(x):
    ...     return ts.round(x)
    >>> @staircase.defjvp
    ... def straight_through(primals, tangents):
    ...     return staircase(*primals), tangents[0]
    >>> ts.value_and_grad(staircase)(1.25)
    (array(1.), array(1.))
    """

    def defjvp(self, rule: Function) -> Function:
        """Set the rule, and return it."""
        check_callable(rule, "defjvp")
        self.rules = (rule,)
        return rule

    @operation("custom_jvp")
    def __call__(self, /, *args: Any, **kwargs: Any) -> Tree:
        return self._call(args, kwargs)

    def _apply_rule(
        self, fixed: list[bool], args: list[Any], inputs: Flat, tangents: list[Value], outputs: Flat
    ) -> list[Value]:
        if not self.rules:
            raise ArgumentError("the function has no derivative yet; give it one with defjvp")
        primals = tuple(others(args, fixed))
        returned = call_user(
            self.rules[0], *chosen(args, fixed), primals, _filled(inputs, tangents)
        )
        result, tangent = _pair(returned, "the rule must return a pair (result, tangent)")
        results = _same_result(result, outputs)
        return results + _inexact(outputs, matching(tangent, outputs, "tangent", optional=True))


class custom_vjp(_Custom):
    """Give `f` a reverse derivative of your own: the adjoint under `real(vdot(a, b))`.

    `forward` takes the arguments of `f` and returns `(result, residuals)`. `backward` takes the
    arguments at `nondiff_argnums`, then `(residuals, cotangent)`, and returns a tuple with a
    cotangent, or None for zero, for each other argument. Forward mode works if that is linear.

    >>> @ts.custom_vjp
    ... def clip_gradient(x):
    ...     return x
    >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (ts.clip(g, -1.0, 1.0),))
    >>> ts.grad(lambda x: 5 * clip_gradient(x))(2.0)
    array(1.)
    """

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Set the two rules."""
        check_callable(fwd, "defvjp")
        check_callable(bwd, "defvjp")
        self.rules = (fwd, bwd)

    @operation("custom_vjp")
    def __call__(self, /, *args: Any, **kwargs: Any) -> Tree:
        return self._call(args, kwargs)

    def _apply_rule(
        self, fixed: list[bool], args: list[Any], inputs: Flat, tangents: list[Value], outputs: Flat
    ) -> list[Value]:
        if not self.rules:
            raise ArgumentError("the function has no derivative yet; give it one with defvjp")
        fwd, bwd = self.rules
        returned = call_user(fwd, *args)
        result, residuals = _pair(returned, "the forward rule must return (result, residuals)")
        results, arguments = _same_result(result, outputs), others(args, fixed)

        def backward(*seeds: Value) -> list[Value]:
            parts = call_user(bwd, *chosen(args, fixed), residuals, _filled(outputs, seeds))
            if not isinstance(parts, (tuple, list)) or len(parts) != len(arguments):
                raise ShapeError(
                    "the backward rule must return a tuple with a cotangent for each of the "
                    f"{len(arguments)} arguments, and returned {trees.structure(parts)}"
                )
            whole = tuple(
                trees.tree_map(lambda _: None, argument) if part is None else part
                for part, argument in zip(parts, arguments, strict=True)
            )
            return _inexact(inputs, matching(whole, inputs, "cotangent", optional=True))

        graph, saved = trace(backward, [type for type in outputs.types if is_inexact(type)])
        return results + custom.custom_linear(saved + tangents, graph.pruned(), len(saved))


@operation("checkpoint")
def _checkpoint(f: Function, static_argnums: Any, args: Any, kwargs: Any) -> Tree:
    if (direct := _direct(f, args, kwargs)) is not None:
        return direct.result(direct.values)
    fixed = positions(static_argnums, len(args), "static_argnums")
    found: list[Flat] = []

    def entered(tree: Tree) -> Tree:
        return _map_tracers(lambda x: as_argument(stage(x), x.weak), tree)

    # Whatever `f` reads, as an argument or not, is captured and so becomes an operand.
    def function() -> list[Value]:
        own = [arg if i in fixed else entered(arg) for i, arg in enumerate(args)]
        found.append(Flat(call_user(f, *own, **entered(kwargs)), "result", static=True))
        return found[0].values

    graph, captured = trace(function, [])
    return found[0].result(checkpoint_map.checkpoint(*captured, body=graph.pruned()))


def checkpoint(f: Callable[P, Tree], static_argnums: int | Sequence[int] = ()) -> Callable[P, Tree]:
    """Return `f`, for which reverse mode saves the arguments alone, and computes the rest again.

    >>> ts.grad(ts.checkpoint(lambda x: ts.sin(ts.sin(x))))(0.0)
    array(1.)
    """
    return like(f, "checkpoint")(
        lambda *args, **kwargs: _checkpoint(f, static_argnums, args, kwargs)
    )
