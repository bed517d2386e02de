"""`jit`: trace a function once for each kind of call, and run it compiled.

A kind of call is the keywords, the nesting, the static values, the shapes and dtypes of the arrays
and the types of the Python numbers. A function keeps its last `MAX_REMEMBERED` traces, and as many
shortcuts to them under the key that `gather` makes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, overload

import numpy as np

from tensmith import pickling, updates
from tensmith.arguments import Parameters, Spec, Static, as_leaf, gather_other
from tensmith.errors import ArgumentError, TensmithError, TraceError
from tensmith.executable import Executable, checked_backend
from tensmith.frontend import source, tracing, trees
from tensmith.frontend.api.inlining import inline_call, result_builder, result_leaves
from tensmith.frontend.api.python_state import call_jitted, may_reach_tracer
from tensmith.frontend.capture.neighbours import meet_neighbours
from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.graph import Graph, Source, Type
from tensmith.frontend.ops.promotion import as_value, is_weak
from tensmith.frontend.ops.python_integers import check_whole, is_python_integer
from tensmith.frontend.ops.views import line_that_needs_c_order
from tensmith.frontend.primitives.overwrite import mark_overwrites
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer, Value, current_scope, type_of
from tensmith.frontend.trees import TreeDef
from tensmith.loop_notes import log_unrolled_loops
from tensmith.number_checks import with_number_checks
from tensmith.runtime import nesting
from tensmith.runtime.binding import (
    WEAK_DTYPES,
    ArgumentBinder,
    Gathered,
    Nester,
    Runner,
    gather,
    remember,
    same_types,
)
from tensmith.runtime.inplace import Writes, are_unconverted, run_in_place
from tensmith.runtime.signature import Array, Input, convert

if TYPE_CHECKING:
    from tensmith.profiling import Profile
    from tensmith.program import Program

P = ParamSpec("P")
Rest = ParamSpec("Rest")


class _FlatCall(NamedTuple):
    """The arguments of one call, flat."""

    positional: int
    keywords: tuple[str, ...]
    leaves: list[Any]
    treedef: TreeDef

    def nested(self, leaves: Sequence[Any]) -> list[Any]:
        return list(trees.unflatten(self.treedef, leaves))


class _Trace(NamedTuple):
    """A traced call. The graph takes what it `captured`, then the arguments that are not static."""

    graph: Graph
    captured: list[Value]
    treedef: TreeDef
    writes: Writes | None
    needs_c_order: Source | None
    loops: source.LoopNotes

    def graph_to_compile(self) -> Graph:
        return mark_overwrites(self.graph, self.writes.outputs) if self.writes else self.graph


class _Compiled(NamedTuple):
    """The code of a trace. `names` are those of its inputs."""

    code: Runner
    nest: Nester
    names: list[str]
    trace: _Trace

    def run(self, arrays: Sequence[Array], given: Sequence[Any] | None = None) -> list[Array]:
        """Run on `arrays`, which were made from what the caller has `given`, or are that."""
        given = arrays if given is None else given
        trace = self.trace
        if trace.needs_c_order is not None:
            updates.check_c_order(trace.needs_c_order, self.names, given)
        if trace.writes is None:
            return self.code(arrays)
        return run_in_place(self.code, trace.writes, self.names, arrays, given)


class Jitted(ArgumentBinder, Generic[P]):
    """What `jit` returns: a function that compiles itself when it is called."""

    __name__: str
    __qualname__: str
    _parameters: Parameters

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any: ...

    def __init__(
        self,
        function: Callable[P, Any],
        static_argnums: int | Iterable[int],
        static_argnames: str | Iterable[str],
        check: bool,
        inplace: bool | None = None,
        convert: bool = True,
        backend: str = "tuned",
    ) -> None:
        if not callable(function):
            raise ArgumentError(f"expected a function, and got a {type(function).__name__}")
        if inplace not in (None, False, True):
            raise ArgumentError(f"inplace must be True or False, not {inplace!r}")
        parameters = Parameters(function, static_argnums, static_argnames)
        self.__setstate__((function, parameters, check, inplace, convert, checked_backend(backend)))

    def __getstate__(self) -> tuple[Any, ...]:
        options = self._inplace, self._convert, self._backend
        return self._function, self._parameters, self._check, *options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__init__()
        self._function, self._parameters, self._check, *options = state
        # The first release pickled no options.
        inplace, convert, backend = options or (None, True, "tuned")
        self._inplace: bool | None = inplace
        self._convert: bool = convert
        self._backend: str = backend
        self._has_warned = False
        self.__name__ = self.__qualname__ = type(self._function).__name__
        functools.update_wrapper(self, self._function, updated=())
        self._traces: dict[tuple[Any, ...], _Compiled] = {}
        # The arguments of the last compile, in words, by which the log explains the next one.
        self._last: dict[str, str] | None = None

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.reduce_function(self)

    def __repr__(self) -> str:
        return f"jit({self.__qualname__})"

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Jitted[P]: ...
    @overload
    def __get__(
        self: Jitted[Concatenate[Any, Rest]], instance: object, owner: type | None = None
    ) -> _Method[Rest]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    _is_inlined = staticmethod(current_scope)

    def _gather(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], key: list[Any], arrays: list[Array]
    ) -> None:
        parameters = self._parameters
        values: Sequence[Any] = args
        if kwargs:
            args, kwargs = parameters.by_position(args, kwargs)
            key += kwargs
            values = parameters.marked(args, kwargs)
        elif parameters.static_numbers:
            values = parameters.marked(args, kwargs)
        gather(values, key, arrays, gather_other)

    def _bind_and_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], gathered: Gathered | None
    ) -> Any:
        call = self._flatten(*self._parameters.by_position(args, kwargs))
        if current_scope() is not None or any(isinstance(x, (Tracer, Dim)) for x in call.leaves):
            return self._inline(call)
        return self._call(call, gathered)

    def _flatten(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _FlatCall:
        values = self._parameters.marked(args, kwargs)
        return _FlatCall(len(args), tuple(kwargs), *trees.flatten(values))

    def _names(self, call: _FlatCall) -> list[str]:
        """Name each leaf of a call, as in `params.w`."""
        roots = self._parameters.names(call.positional, call.keywords)
        values = zip(call.nested([0] * len(call.leaves)), roots, strict=True)
        return [name for value, root in values for name in trees.leaf_names(value, root)]

    def _converted(self, call: _FlatCall, i: int) -> Any:
        """Return a leaf as a `Static` or an array. Its name is looked up only for an error."""
        leaf = call.leaves[i]
        dtype = WEAK_DTYPES.get(type(leaf))
        try:
            return as_leaf(leaf, "") if dtype is None else np.array(leaf, dtype)
        except (TensmithError, OverflowError):
            name = self._names(call)[i]
        return as_leaf(leaf, name) if dtype is None else convert(leaf, dtype, name)

    def _call(self, call: _FlatCall, gathered: Gathered | None) -> Any:
        """Find or make the trace of a call, and run it."""
        leaves = [self._converted(call, i) for i in range(len(call.leaves))]
        arrays = [leaf for leaf in leaves if not isinstance(leaf, Static)]
        key = self._key(call, leaves)
        found = self._traces.get(key)
        if found is None:
            trace = self._trace(call, leaves)
            if trace.captured:
                return _inlined(trace, call, leaves)
            found = self._compile(trace, call, leaves)
            remember(self._traces, key, found)
        given = _not_static(call.leaves, leaves)
        if gathered is not None and same_types(gathered.arrays, arrays):
            if found.trace.writes is None and found.trace.needs_c_order is None:
                self._leave_shortcut(gathered, found.code, found.nest)
            elif are_unconverted(gathered.arrays, given):
                self._leave_shortcut(gathered, found.run, found.nest)
        return found.nest(found.run(arrays, given))

    def _key(self, call: _FlatCall, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """Return the kind of a call, given its converted `leaves`."""
        kinds = [
            leaf if isinstance(leaf, Static) else (type_of(leaf), *self._manner(given))
            for leaf, given in zip(leaves, call.leaves, strict=True)
        ]
        return call.keywords, call.treedef, *kinds

    def _manner(self, given: Any) -> tuple[bool, bool]:
        """Tell whether an argument is weak, and whether its updates are to reach the caller."""
        is_scalar = np.isscalar(given) or getattr(given, "is_scalar", False)
        return is_weak(given), bool(self._inplace) and not is_scalar and not is_weak(given)

    def _trace(self, call: _FlatCall, leaves: Sequence[Any]) -> _Trace:
        """Trace the function. Each leaf is a `Static`, a `Spec` or a value."""
        self._parameters.check_call(call.positional, call.keywords)
        meet_neighbours()
        traced = [i for i, leaf in enumerate(leaves) if not isinstance(leaf, Static)]
        found: list[tuple[TreeDef, Writes | None, Source | None]] = []

        def run(*inputs: Tracer) -> list[Value]:
            given = [leaf.value if isinstance(leaf, Static) else None for leaf in leaves]
            arguments = updates.Arguments(lambda place: self._names(call)[traced[place]])
            for i, input in zip(traced, inputs, strict=True):
                input.weak, is_written_back = self._manner(call.leaves[i])
                arguments.add(input, is_written_back)
                given[i] = input
            values = call.nested(given)
            kwargs = dict(zip(call.keywords, values[call.positional :], strict=True))
            result = call_jitted(self._function, values[: call.positional], kwargs)
            outputs, treedef = result_leaves(result, f"the result of {self.__name__}")
            for output in filter(is_python_integer, outputs):
                check_whole(output)
            writes = None
            if self._inplace:
                outputs, writes = arguments.with_final_values(outputs)
            elif self._inplace is None and not self._has_warned:
                self._has_warned = arguments.warn_of_lost_update(outputs)
            # A view that is read after a write may rely on C order, which is asked about next.
            for output in outputs:
                if isinstance(output, Tracer):
                    output.read()
            found.append((treedef, writes, line_that_needs_c_order()))
            return outputs

        with source.converting(self._convert, self._check) as loops:
            graph, captured = tracing.trace(run, [_type_of(leaves[i]) for i in traced])
        return _Trace(graph, captured, *found[0], loops)

    def _inline(self, call: _FlatCall) -> Any:
        """Make a call on traced values part of the open trace, or of a Program."""
        leaves = [
            as_value(leaf) if isinstance(leaf, (Tracer, Dim)) else self._converted(call, i)
            for i, leaf in enumerate(call.leaves)
        ]
        # Under a transform the function is the one that was compiled, whatever has changed since
        # in what it closes over, unless that has become a value of the transform's.
        compiled = self._traces.get(self._key(call, leaves))
        statics = [leaf.value for leaf in leaves if isinstance(leaf, Static)]
        if compiled is None or may_reach_tracer(self._function, *statics):
            return _inlined(self._trace(call, leaves), call, leaves)
        if source.current.loops is not None:
            source.current.loops.update(compiled.trace.loops)
        return _inlined(compiled.trace, call, leaves)

    def _compile(self, trace: _Trace, call: _FlatCall, leaves: Sequence[Any]) -> _Compiled:
        graph = trace.graph
        arguments = list(zip(self._names(call), call.leaves, leaves, strict=True))
        traced = [(name, given) for name, given, leaf in arguments if not isinstance(leaf, Static)]
        names = [name for name, _ in traced]
        if self._check:
            from tensmith.frontend.api.checking import run_checked

            run: Runner = functools.partial(run_checked, drop_rules(graph), names)
        else:
            kinds = {name: _describe(given, leaf) for name, given, leaf in arguments}
            last, self._last = self._last, kinds
            log_unrolled_loops(self.__name__, graph, trace.loops)
            marked, reason = trace.graph_to_compile(), _reason(last, kinds)
            run = Executable(marked, self.__name__, reason, backend=self._backend).run
        numbers = {i: name for i, (name, given) in enumerate(traced) if type(given) in (int, float)}
        run = with_number_checks(run, graph, numbers) if numbers else run
        return _Compiled(run, result_builder(trace.treedef), names, trace)

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> Profile:
        """Time such a call, and report the time and the bytes of each line, slowest first.

        It compiles the function with timers, and calls that at least twice. No argument changes.

        >>> report = ts.jit(lambda a: ts.sin(a @ a)).profile(np.ones((50, 50)))
        >>> "share" in str(report), report.seconds > 0
        (True, True)
        """
        from tensmith.profiling import profile

        call = self._flatten(*self._parameters.by_position(args, kwargs))
        leaves = [self._converted(call, i) for i in range(len(call.leaves))]
        trace = self._trace(call, leaves)
        if trace.captured or current_scope() is not None:
            raise TraceError("profile runs the function, so it cannot be used while tracing")
        arrays = _not_static(leaves, leaves)
        return profile(trace.graph_to_compile(), self.__name__, arrays, self._backend)

    def trace(self, /, *args: Any, **kwargs: Any) -> Program:
        """Return the function as a `Program`. Each array is given as a `Spec` or an example.

        Static arguments are fixed here, and are no inputs of the program.

        >>> p = ts.jit(lambda x, w: x @ w).trace(ts.Spec(("n", 3)), np.ones(3))
        >>> p.inputs
        (x: f64[n,3], w: f64[3])
        """
        from tensmith.program import Program, make_input

        call = self._flatten(args, self._parameters.in_declared_order(kwargs))
        leaves = [
            leaf if isinstance(leaf, (Spec, Tracer)) else self._converted(call, i)
            for i, leaf in enumerate(call.leaves)
        ]
        trace = self._trace(call, leaves)
        if trace.captured:
            raise TraceError(
                f"{self.__name__} closes over a placeholder or a traced value, which a Program "
                "could not be given; pass that value as an argument"
            )
        inputs: list[Input] = []
        marks: list[Any] = []
        for name, leaf in zip(self._names(call), leaves, strict=True):
            if isinstance(leaf, Static):
                marks.append(leaf.value if isinstance(leaf.value, str) else ...)
            else:
                marks.append(nesting.Position(len(inputs)))
                inputs.append(make_input(name, _type_of(leaf)))
        roots = self._parameters.names(call.positional, call.keywords)
        parameters = {
            root: tree
            for root, tree in zip(roots, call.nested(marks), strict=True)
            if not (tree is None or tree is ... or isinstance(tree, str))
        }
        return Program.from_graph(
            trace.graph,
            inputs,
            parameters,
            trace.treedef,
            self.__name__,
            writes=trace.writes,
            loops=trace.loops,
            backend=self._backend,
        )


class _Method(Generic[P]):
    """A jitted method of one object. Unless that is a dataclass or a named tuple, it is static."""

    def __init__(self, function: Jitted[...], instance: Any) -> None:
        self.__func__ = function
        self.__self__ = instance
        self.__name__ = function.__name__

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return functools.partial(self.__func__._function, self.__self__)

    def _first(self) -> Any:
        instance = self.__self__
        if nesting.is_container(instance):
            return instance
        return Static(instance, self if type(instance).__hash__ is None else None)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Method):
            return False
        return self.__func__ is other.__func__ and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self.__func__(self._first(), *args, **kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> Program:
        return self.__func__.trace(self._first(), *args, **kwargs)

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> Profile:
        return self.__func__.profile(self._first(), *args, **kwargs)


def _not_static(items: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
    """Return the items in the places of the `leaves` that are not static."""
    return [x for x, leaf in zip(items, leaves, strict=True) if not isinstance(leaf, Static)]


def _inlined(trace: _Trace, call: _FlatCall, leaves: Sequence[Any]) -> Any:
    """Make a call part of the open trace."""
    outputs = inline_call(trace.graph, [*trace.captured, *_not_static(leaves, leaves)])
    results = updates.write_back(trace.writes, _not_static(call.leaves, leaves), outputs)
    return trees.unflatten(trace.treedef, results)


def _type_of(leaf: Any) -> Type:
    return leaf.type if isinstance(leaf, Spec) else type_of(leaf)


def _describe(given: Any, leaf: Any) -> str:
    if isinstance(leaf, Static):
        return repr(leaf)
    return f"a Python {type(given).__name__}" if is_weak(given) else str(type_of(leaf))


def _reason(last: dict[str, str] | None, kinds: dict[str, str]) -> str:
    """Say how a call differs from the last one that was traced."""
    if last is None:
        return "its first call"
    changes = [
        f"{name} changed from {last.get(name, 'absent')} to {kinds.get(name, 'absent')}"
        for name in last | kinds
        if last.get(name) != kinds.get(name)
    ]
    return "; ".join(changes[:5]) or "the nesting, the keywords or a static object changed"


@overload
def jit(
    f: Callable[P, Any],
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    check: bool = False,
    *,
    inplace: bool | None = None,
    convert: bool = True,
    backend: str = "tuned",
) -> Jitted[P]: ...
@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    check: bool = False,
    inplace: bool | None = None,
    convert: bool = True,
    backend: str = "tuned",
) -> Callable[[Callable[P, Any]], Jitted[P]]: ...
@source.operation("jit", "reading its options")
def jit(
    f: Callable[..., Any] | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    check: bool = False,
    *,
    inplace: bool | None = None,
    convert: bool = True,
    backend: str = "tuned",
) -> Jitted[...] | Callable[[Callable[..., Any]], Jitted[...]]:
    """Compile `f` on its first call, once for each set of shapes and dtypes. Also a decorator.

    A static argument reaches `f` as it is, and each new value compiles again. With `check`, the
    graph runs uncompiled, and raises at the line of a bad index, or of a NaN that reaches a result.

    With `inplace=True`, what `f` writes to its arguments reaches the caller's arrays. Otherwise
    those never change, and unless `inplace=False` says so, a lost update gives a warning. With
    `convert=False`, Python's `if`, `while` and `for` cannot take traced values.

    `backend` says what compiles the function's StableHLO: "tuned" is our passes and code generator,
    and "iree" is IREE's own pipeline.

    >>> @ts.jit(static_argnames="power")
    ... def moment(x, power):
    ...     return ts.mean(x**power)
    >>> moment(np.array([1.0, 3.0]), power=2)
    array(5.)
    """
    if f is None:
        return lambda f: jit(
            f,
            static_argnums,
            static_argnames,
            check,
            inplace=inplace,
            convert=convert,
            backend=backend,
        )
    return Jitted(f, static_argnums, static_argnames, check, inplace, convert, backend)
