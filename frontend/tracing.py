"""Primitives, and the scopes that record their uses.

`Primitive.bind` adds a node to the innermost open scope. With no scope open it computes with
NumPy, unless an operand stems from a placeholder: such nodes belong to no scope, and a `Program`
finds them by walking back from its outputs. The open scope is local to the thread.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.errors import LimitError, TensmithError, TraceError
from tensmith.frontend import sizes, source
from tensmith.frontend.constants import frozen
from tensmith.frontend.graph import Graph, Node, Source, Type, Var, ancestors, map_params
from tensmith.frontend.sizes import Dim, Size
from tensmith.providers import provider

MAX_NODES = 2_000_000
MAX_DEPTH = 64

# A `Tracer` or a NumPy array: what strict operations and rules take and return.
Value: TypeAlias = Any


class Tracer:
    """A value that is being traced. `scope` is None if it stems from placeholders alone."""

    __slots__ = ("__weakref__", "scope", "variable", "weak")

    def __init__(self, variable: Var, scope: Scope | None) -> None:
        self.variable = variable
        self.scope = scope
        self.weak = False

    @property
    def type(self) -> Type:
        return self.variable.type

    def read(self) -> Var:
        """Return the variable that an operation on this value reads."""
        return self.variable


def make_tracer(var: Var, scope: Scope | None) -> Tracer:
    """Return a new `Array` for `var`."""
    tracer: Tracer = provider("tracer class")(var, scope)
    return tracer


def type_of(value: Value) -> Type:
    """Return the type of a tracer, a NumPy array or a NumPy scalar."""
    return value.variable.type if isinstance(value, Tracer) else Type(value.shape, value.dtype)


@dataclasses.dataclass(frozen=True, slots=True)
class Linear:
    """In a transpose rule, stands for an operand that the result is linear in."""

    type: Type


PRIMITIVES: dict[str, Primitive] = {}


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Primitive:
    """An operation and its rules. Its name and parameters are part of the artifact format.

    With `multiple`, every result, tangent and cotangent of a result below is a list.

    type_rule(*types, **params) -> type. Checks sizes with `sizes.agree` and `sizes.require`.
    numpy_rule(*arrays, **params) -> array. May return a view, and never writes to an operand.
    jvp(primals, tangents, **params) -> (result, tangent). None is a zero tangent, and at least
        one is not None. A primitive whose results are never inexact needs no rule.
    transpose(cotangent, *operands, **params) -> a cotangent or None for each operand. The linear
        operands are `Linear`. It is the adjoint under `real(vdot(a, b))`.
    batch(operands, batched, **params) -> result. An operand that is `batched`, and at least one
        is, has the batch as its axis 0. So does every result, unless `batch` returns `Batched`.

    Few primitives need the other rules.

    is_linear(linear, **params) -> bool. Whether `transpose` applies, given which operands are
        linear. Without it, it always does.
    expansion(node) -> graph. Ordinary operations that lowering puts in place of the node.
    narrow(used, **params) -> (places, parameters), or None. A cheaper way to get only the results
        at these places, given which are used.
    planes(*pairs, **params) -> pair or plane. An elementwise primitive on complex operands, in
        real arithmetic; see `primitives.planes`.
    keeps_zeros. A zero cotangent stays zero, whatever the operands are. That is taken for granted
        of an elementwise primitive. Without `reach`, it also says that a linear one only copies.
    reach(*masks, **params) -> mask. For a linear use, which elements of the result are made from
        the elements that are set in booleans, given in place of the inexact operands.
    cost. The work for each element, where an addition is 1 and a view 0, or else a function from
        a node to all of its work. Without it, as much as an elementary function.

    An `effect` acts outside the graph, where its first operand, a boolean, is true; see
    `Node.has_effect`. It is `multiple`, and may have no results.

    These are for a primitive with bodies. It `runs_bodies` unless they are only kept for a rule.

    layout(**params) -> `transforms.bodies.Layout`. How the operands reach the bodies.
    more_consts(count, rewrite, **params) -> the parameters that change when it gains `count`
        first consts, other than the bodies, which go through `rewrite`, and `num_consts`.
    split(operands, unknown, prices, **params) -> (results, unknown). It is called in a trace,
        with at least one unknown operand, and each unknown result must come from a node that
        reads one; see `transforms.partial_eval`.
    running(node) -> the places at which `transpose` takes a `transforms.reverse.Running` operand.
    """

    name: str
    type_rule: Callable[..., Any]
    numpy_rule: Callable[..., Any]
    jvp: Callable[..., Any] | None = None
    transpose: Callable[..., Any] | None = None
    batch: Callable[..., Any] | None = None
    multiple: bool = False
    elementwise: bool = False
    _: dataclasses.KW_ONLY
    is_linear: Callable[..., bool] | None = None
    expansion: Callable[[Node], Graph] | None = None
    narrow: Callable[..., tuple[Sequence[int], Mapping[str, Any]] | None] | None = None
    planes: Callable[..., Any] | None = None
    keeps_zeros: bool = False
    reach: Callable[..., Any] | None = None
    cost: float | Callable[[Node], float] | None = None
    effect: bool = False
    runs_bodies: bool = True
    layout: Callable[..., Any] | None = None
    more_consts: Callable[..., dict[str, Any]] | None = None
    split: Callable[..., tuple[list[Value], list[bool]]] | None = None
    running: Callable[[Node], Sequence[int]] | None = None

    def __post_init__(self) -> None:
        assert self.name not in PRIMITIVES, self.name
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_primitive, (self.name,)

    def result_types(self, types: Iterable[Type], params: Mapping[str, Any]) -> list[Type]:
        result = self.type_rule(*types, **params)
        return list(result) if self.multiple else [result]

    def compute(self, arrays: Sequence[Any], params: Mapping[str, Any]) -> list[Any]:
        """Run the NumPy rule. As in compiled code, overflow and NaN raise no warning."""
        with np.errstate(all="ignore"):
            result = self.numpy_rule(*arrays, **params)
        return [np.asarray(r) for r in result] if self.multiple else [np.asarray(result)]

    def apply(self, operands: Sequence[Value], params: Mapping[str, Any]) -> list[Value]:
        """Do what `bind` does, and return a list however many results there are."""
        scope = _open.scope
        if scope is not None:
            return scope.record(self, [scope.lift(x) for x in operands], params)
        if any(isinstance(x, Tracer) for x in operands) or _has_symbols(params):
            node = _new_node(self, [_unscoped(x) for x in operands], params)
            _add_companions(node)
            return [make_tracer(var, None) for var in node.results]
        self.result_types(map(type_of, operands), params)
        return self.compute(operands, params)

    def bind(self, /, *operands: Value, **params: Any) -> Any:
        """Apply the primitive to tracers or NumPy arrays of exactly the types that it takes."""
        results = self.apply(operands, params)
        return results if self.multiple else results[0]


class Batched(NamedTuple):
    """What a batching rule returns when only some of its results have the batch axis."""

    results: Sequence[Value]
    batched: Sequence[bool]


def find_primitive(name: str) -> Primitive:
    """Look a primitive up by name, in a process that may not have imported it yet."""
    if name not in PRIMITIVES:
        provider("primitive loader")()
    return PRIMITIVES[name]


constant_p = Primitive("constant", lambda *, value: type_of(value), lambda *, value: value, cost=0)
size_p = Primitive(
    "size", lambda *, size: Type((), np.int64), lambda *, size: np.int64(size), cost=0
)


def size_value(size: Size) -> Value:
    """Return a size as a number: a weak int64 scalar."""
    value = size_p.bind(size=sizes.plain(size))
    if isinstance(value, Tracer):
        value.weak = True
    return value


def _has_symbols(params: Mapping[str, Any]) -> bool:
    return any(
        isinstance(item, Dim)
        for value in params.values()
        for item in (value if isinstance(value, tuple) else (value,))
    )


def _new_node(primitive: Primitive, operands: Sequence[Var], params: Mapping[str, Any]) -> Node:
    types = primitive.result_types([var.type for var in operands], params)
    return Node(primitive, operands, params, types, source.current.source or source.caller())


def _escaped() -> TraceError:
    return TraceError(
        "a traced value is used outside the trace that made it, or in another thread; "
        "return it from the function instead of storing it"
    )


def _unscoped(value: Value) -> Var:
    """Return the variable for an operand of a node that stems from placeholders."""
    if not isinstance(value, Tracer):
        return _new_node(constant_p, (), {"value": frozen(value)}).results[0]
    if value.scope is not None:
        raise _escaped()
    return value.read()


class Extent(NamedTuple):
    """A length that values decide, while it is traced: `size` is `length`, within its bound."""

    name: str
    size: Size
    length: Var
    source: Source


class Scope:
    """The nodes of a function that is being traced, and what it took from outer scopes.

    It also has the `extents` that it defines, and the conditions on them that it has `checked`.
    """

    def __init__(self, parent: Scope | None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 1
        self.nodes: list[Node] = []
        self.captures: dict[Var, Var] = {}
        self.captured: list[Tracer] = []
        self.known: dict[Var, Any] = {}
        self.extents: dict[Hashable, Extent] = {}
        self.checked: set[Size] = set()
        self.serials: Iterator[int] = parent.serials if parent else itertools.count()
        if self.depth > MAX_DEPTH:
            raise LimitError(f"transforms and loops nest more than {MAX_DEPTH} deep")

    def outwards(self) -> Iterator[Scope]:
        """Yield this scope, and then each that is around it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def outer(self, var: Var) -> Tracer | None:
        """Return the value of an outer scope that an input of this one stands for, if any."""
        pairs = zip(self.captures.values(), self.captured, strict=True)
        return None if var.node else next((outer for inner, outer in pairs if inner is var), None)

    def record(
        self, primitive: Primitive, operands: Sequence[Var], params: Mapping[str, Any]
    ) -> list[Value]:
        if len(self.nodes) >= MAX_NODES:
            raise LimitError(
                f"the function has more than {MAX_NODES:,} operations; if a long Python loop has "
                "unrolled, write it with ts.scan or ts.fori_loop"
            )
        node = _new_node(primitive, operands, params)
        self.nodes.append(node)
        return [make_tracer(var, self) for var in node.results]

    def lift(self, value: Value) -> Var:
        """Return this scope's variable for `value`, capturing or copying it as needed."""
        if not isinstance(value, Tracer):
            self.nodes.append(_new_node(constant_p, (), {"value": frozen(value)}))
            return self.nodes[-1].results[0]
        var = value.read()
        if value.scope is self:
            return var
        if var not in self.captures:
            owner = self.parent
            while owner is not None and owner is not value.scope:
                owner = owner.parent
            if owner is not value.scope:
                raise _escaped()
            self.captures[var] = Var(var.type)
            self.captured.append(make_tracer(var, value.scope))
        return self.captures[var]


class _Open(threading.local):
    scope: Scope | None = None
    # The rest serve `_add_companions`, while no scope is open.
    # What stands for the public call that the running `interpret` is part of.
    interpreting: object = None
    # The same for the call that made the last node, and the nodes with an effect that it has made.
    last_call: object = None
    effects: list[Node]


_open = _Open()


def _add_companions(node: Node) -> None:
    """Tie a node that is in no scope to the effects of the public call that made it; see `Node`."""
    call = _open.interpreting or source.current.source
    if call is None or call is not _open.last_call:
        _open.last_call, _open.effects = call, []
    node.companions = _open.effects
    if node.has_effect:
        _open.effects.append(node)


def current_scope() -> Scope | None:
    """Return the innermost open scope, or None outside a trace."""
    return _open.scope


@contextlib.contextmanager
def reopened(scope: Scope | None) -> Iterator[None]:
    """Record for a while in a scope that is around the open one, or in none."""
    saved, _open.scope = _open.scope, scope
    try:
        yield
    finally:
        _open.scope = saved


def stage(value: Value) -> Value:
    """Return a new tracer for `value` in a trace, and `value` itself outside one."""
    scope = _open.scope
    return value if scope is None else make_tracer(scope.lift(value), scope)


class Closure(NamedTuple):
    """A traced function. The graph's inputs are the `captured` values, then its own."""

    graph: Graph
    captured: list[Value]


def trace(
    function: Callable[..., Iterable[Value]],
    types: Iterable[Type],
    *,
    known: Sequence[Any] = (),
    during: str = "tracing",
) -> Closure:
    """Call `function` on fresh tracers, and return what it did.

    `known` has a NumPy array or None for each input, for `concrete` to work from.
    """
    scope = Scope(_open.scope)
    inputs = [Var(type) for type in types]
    scope.known = {v: x for v, x in zip(inputs, known, strict=False) if x is not None}
    saved = source.current.stage
    _open.scope, source.current.stage = scope, during
    try:
        results = function(*[make_tracer(var, scope) for var in inputs])
        outputs = [scope.lift(result) for result in results]
    finally:
        _open.scope, source.current.stage = scope.parent, saved
        scope.known = {}
    graph = Graph([*scope.captures.values(), *inputs], scope.nodes, outputs)
    if scope.extents:
        graph = provider("extent sealer")(graph, scope.extents.values())
    return Closure(graph, scope.captured)


def trace_closed(function: Callable[..., Iterable[Value]], types: Iterable[Type]) -> Graph:
    """Trace a function that reads nothing but its arguments and NumPy arrays."""
    graph, captured = trace(function, types)
    assert not captured
    return graph


def concrete(value: Value) -> Any:
    """Return `value` as a NumPy array if constants and known inputs decide it, or else None."""
    if not isinstance(value, Tracer):
        return value
    var, scope = value.read(), value.scope
    known = scope.known if scope else {}
    outer = dict(zip(scope.captures.values(), scope.captured, strict=True)) if scope else {}
    nodes = ancestors([var], known.__contains__)
    for leaf in [var, *(operand for node in nodes for operand in node.operands)]:
        if leaf.node is None and leaf not in known:
            found = concrete(outer[leaf]) if leaf in outer else None
            if found is None:
                return None
            known[leaf] = found
    for node in nodes:
        if node.has_effect or _has_symbols(node.params):
            return None
        results = node.primitive.compute([known[v] for v in node.operands], node.params)
        known.update(zip(node.results, results, strict=True))
    return known[var]


def replay(node: Node, operands: Sequence[Value]) -> list[Value]:
    """Apply a node's primitive to other operands."""
    return node.primitive.apply(operands, node.params)


def interpret(
    graph: Graph,
    arguments: Sequence[Any],
    step: Callable[[Node, list[Any]], Sequence[Any]] = replay,
) -> list[Any]:
    """Walk `graph`, where `step(node, operands)` gives a node's results in any representation.

    By default this runs the graph on NumPy arrays, or inlines it into the open scope. What `step`
    binds or raises carries the node's source. A value is dropped after its last use.
    """
    values = dict(zip(graph.inputs, arguments, strict=True))
    last = {var: node for node in graph.nodes for var in node.operands}
    for var in graph.outputs:
        last.pop(var, None)
    saved, outer_call = source.current.source, _open.interpreting
    _open.interpreting = outer_call or saved or object()
    try:
        for node in graph.nodes:
            source.current.source = node.source
            results = step(node, [values[var] for var in node.operands])
            values.update(zip(node.results, results, strict=True))
            for var in node.operands:
                if last.get(var) is node:
                    values.pop(var, None)
    except TensmithError as error:
        error.locate(node.source.operation, source.current.stage, node.source.location)
        raise
    finally:
        source.current.source, _open.interpreting = saved, outer_call
    return [values[var] for var in graph.outputs]


def evaluate(graph: Graph, arrays: Sequence[Any]) -> list[Any]:
    """Run `graph` with NumPy, whether or not a scope is open."""
    return interpret(graph, arrays, lambda node, xs: node.primitive.compute(xs, node.params))


def _specialised_type(type: Type, values: Mapping[str, Size]) -> Type:
    return Type([sizes.substitute(size, values) for size in type.shape], type.dtype)


def _results_of_no_steps(
    node: Node, operands: Sequence[Value], values: Mapping[str, Size]
) -> list[Value] | None:
    """Return the results of a scan that has no steps at these sizes, or None for any other node."""
    layout, length = node.primitive.layout, node.params.get("length")
    if layout is None or length is None or sizes.substitute(length, values) != 0:
        return None
    _, _, carry, _ = layout(**node.params).operands(operands)
    ys: list[Any] = [_specialised_type(var.type, values) for var in node.results[len(carry) :]]
    if not all(isinstance(size, int) and size >= 0 for y in ys for size in y.shape):
        return None
    return [*carry, *(stage(np.zeros(y.shape, y.dtype)) for y in ys)]


def specialise(graph: Graph, values: Mapping[str, Size]) -> Graph:
    """Replace named sizes throughout. The type rules run again, and check what they deferred.

    A body that never runs need not fit the sizes. That is a loop of no steps, which may index an
    empty array, or a branch that these sizes rule out, as `if len(x) > 1` does.
    """

    def bind(item: Size | Graph) -> Size | Graph:
        if isinstance(item, Graph):
            return specialise(item, values)
        return sizes.substitute(item, values)

    def step(node: Node, operands: list[Value]) -> list[Value]:
        if (results := _results_of_no_steps(node, operands, values)) is not None:
            return results
        try:
            return node.primitive.apply(operands, map_params(node.params, bind))
        except TensmithError:
            index = concrete(operands[0]) if node.primitive.name == "cond" else None
            if index is None:
                raise
        branches = node.params["branches"]
        taken = branches[np.clip(index, 0, len(branches) - 1)]
        return interpret(specialise(taken, values), operands[1:])

    types = [_specialised_type(type, values) for type in graph.input_types]
    return trace(lambda *xs: interpret(graph, xs, step), types, during="binding sizes").graph
