"""Programs: graphs with named inputs and symbolic sizes, from placeholders or from a function.

The order of the inputs is the order of their declaration, whatever the graph does with them.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith import pickling, updates
from tensmith.arguments import Spec
from tensmith.errors import DTypeError, InputError, ShapeError, TraceError
from tensmith.executable import Executable, checked_backend
from tensmith.frontend import sizes, tracing, trees
from tensmith.frontend.api.inlining import inline_call, result_builder, result_leaves
from tensmith.frontend.capture.array import Array
from tensmith.frontend.graph import Graph, Type, Var, ancestors
from tensmith.frontend.ops.promotion import as_value, cast, is_symbolic, is_weak
from tensmith.frontend.primitives.overwrite import mark_overwrites
from tensmith.frontend.sizes import size_to_json
from tensmith.frontend.source import LoopNotes, operation
from tensmith.frontend.tracing import Tracer, Value, interpret, type_of
from tensmith.frontend.transforms.derivatives import forward_graph, vjp_graph
from tensmith.frontend.transforms.forward import is_inexact
from tensmith.frontend.trees import TreeDef
from tensmith.loop_notes import describe_loops
from tensmith.runtime import nesting
from tensmith.runtime.binding import Runner, remember
from tensmith.runtime.function import Function, Prepared
from tensmith.runtime.inplace import Writes
from tensmith.runtime.signature import Input, Signature, convert, show_name
from tensmith.runtime.sizes import show_values

if TYPE_CHECKING:
    from tensmith.backends import Lowered
    from tensmith.profiling import Profile

_PLAIN = frozenset([np.ndarray, float, int])
_declarations = itertools.count()


class _Placeholder(Var):
    __slots__ = ("input", "serial")

    def __init__(self, type: Type, input: Input) -> None:
        super().__init__(type)
        self.input = input
        self.serial = next(_declarations)


def _signature(inputs: Sequence[Input], parameters: Mapping[str, Any]) -> Signature:
    shapes = [[size_to_json(size) for size in input.shape] for input in inputs]
    return Signature(inputs, shapes, nesting.skeleton_of(parameters))


def make_input(name: str, type: Type, default: Any = None) -> Input:
    """Return an input. Its default is checked, and is a copy that nothing can change."""
    if not isinstance(name, str) or not name or any("\ud800" <= c <= "\udfff" for c in name):
        raise InputError(f"the name of an input must be text that is not empty; got {name!r}")
    shape = tuple(map(sizes.strict, type.shape))
    if default is not None:
        default = convert(default, type.dtype, name).copy()
        default.flags.writeable = False
        _signature([Input(name, shape, type.dtype)], {}).read_sizes([default.shape])
    return Input(name, shape, type.dtype, default)


@operation("placeholder", "building a Program")
def placeholder(name: str, shape: Any = (), dtype: Any = np.float64, default: Any = None) -> Array:
    """Declare an input of a `Program`. A string in `shape` is a symbolic size.

    >>> x = ts.placeholder("x", ("n",), default=[1.0, 2.0])
    >>> ts.Program(ts.sum(x * x))()
    array(5.)
    """
    type = Spec(shape, dtype).type
    return Array(_Placeholder(type, make_input(name, type, default)), None)


def _declared(inputs: Iterable[Any]) -> list[_Placeholder]:
    found = [x.variable if isinstance(x, Tracer) else None for x in inputs]
    declared = [var for var in found if isinstance(var, _Placeholder)]
    if len(declared) < len(found):
        raise InputError("`inputs` must list what ts.placeholder returned, and nothing else")
    return declared


def _output_variable(value: Value) -> Var:
    if not isinstance(value, Tracer):
        return tracing.trace_closed(lambda: [value], []).outputs[0]
    if value.scope is not None:
        raise TraceError(
            "an output was computed inside a traced function; build a Program from placeholders "
            "outside it, or use ts.jit(f).trace"
        )
    return value.read()


def _flat_parameters(inputs: Sequence[Input], start: int = 0) -> dict[str, Any]:
    return {input.name: nesting.Position(i) for i, input in enumerate(inputs, start)}


class Program(Function):
    """A computation with named inputs, which compiles itself for the sizes that it is called with.

    `outputs` is any nesting of values that stem from placeholders. The inputs are the placeholders
    that they use, in order of creation, unless `inputs` lists them. `backend` is as for `jit`.

    >>> a, b = ts.placeholder("a", ("n",)), ts.placeholder("b", ("n",))
    >>> ts.Program(b - a)(a=[10.0], b=[1.0])
    array([-9.])
    """

    graph: Graph
    backend: str
    # What became of the Python loops of the function that was traced, if there was one.
    _loops: LoopNotes | None = None

    @operation("Program", "building a Program")
    def __init__(
        self, outputs: Any, inputs: Iterable[Array] | None = None, *, backend: str = "tuned"
    ) -> None:
        values, treedef = result_leaves(outputs, "outputs")
        results = [_output_variable(value) for value in values]
        nodes = ancestors(results)
        read = dict.fromkeys([*results, *(var for node in nodes for var in node.operands)])
        used = [var for var in read if isinstance(var, _Placeholder)]
        if inputs is None:
            declared = sorted(used, key=lambda var: var.serial)
        else:
            declared = _declared([inputs] if isinstance(inputs, Tracer) else inputs)
        if unlisted := set(used).difference(declared):
            names = ", ".join(repr(var.input.name) for var in used if var in unlisted)
            raise InputError(f"the outputs use {names}, which `inputs` does not list; add it there")
        named = [var.input for var in declared]
        graph = Graph(declared, nodes, results)
        parameters, backend = _flat_parameters(named), checked_backend(backend)
        self.__setstate__((graph, named, parameters, treedef, "Program", None, backend))

    @classmethod
    def from_graph(
        cls,
        graph: Graph,
        inputs: Sequence[Input],
        parameters: dict[str, Any],
        treedef: TreeDef,
        name: str,
        *,
        writes: Writes | None = None,
        backend: str = "tuned",
        loops: LoopNotes | None = None,
    ) -> Program:
        """Wrap a graph. `parameters` are trees that hold the `Position` of each input."""
        program = object.__new__(cls)
        program.__setstate__((graph.pruned(), inputs, parameters, treedef, name, writes, backend))
        program._loops = loops
        return program

    def __getstate__(self) -> tuple[Any, ...]:
        options = self.writes, self.backend
        return self.graph, self.inputs, self._parameters, self._treedef, self.__name__, *options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.graph, inputs, self._parameters, self._treedef, self.__name__, *options = state
        # The first release pickled no options.
        writes, self.backend = options or (None, "tuned")
        groups = [name for name, tree in self._parameters.items() if nesting.is_container(tree)]
        for name, count in collections.Counter([*groups, *(x.name for x in inputs)]).items():
            if count > 1:
                raise InputError(f"two inputs are named {name!r}; give each its own name")
        signature = _signature(inputs, self._parameters)
        super().__init__(signature, result_builder(self._treedef), writes)
        for name in self.graph.size_names():
            if name not in self.signature.symbols:
                raise ShapeError(
                    f"the size {name} is needed, but no input has an axis of just that size; "
                    "list the placeholder that has it in `inputs`"
                )
        self._executables: dict[tuple[int, ...], Executable] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce_by_value(self)

    def __repr__(self) -> str:
        results = ", ".join(map(str, self._results.output_types))
        return f"Program{self.signature} -> ({results})"

    def __str__(self) -> str:
        lines = self.graph.lines([show_name(input.name) for input in self.inputs])
        return "\n".join([repr(self), *itertools.islice(lines, 1, None)])

    @property
    def _results(self) -> Graph:
        """The graph without the outputs that only update inputs. Derivatives are of this."""
        graph = self.graph
        if self.writes is None:
            return graph
        return Graph(graph.inputs, graph.nodes, graph.outputs[: self.writes.num_results]).pruned()

    @property
    def result_skeleton(self) -> Any:
        """The nesting of the results, with the position of each in place of it."""
        positions = map(nesting.Position, range(self._treedef.num_leaves))
        return nesting.skeleton_of(trees.unflatten(self._treedef, positions))

    @operation("Program.with_backend", "building a Program")
    def with_backend(self, backend: str) -> Program:
        """Return the same program, to be compiled by this back end.

        >>> ts.Program(ts.placeholder("x") + 1).with_backend("iree").backend
        'iree'
        """
        return Program.from_graph(
            self.graph,
            self.inputs,
            self._parameters,
            self._treedef,
            self.__name__,
            writes=self.writes,
            loops=self._loops,
            backend=checked_backend(backend),
        )

    def specialised(self, values: Mapping[str, Any]) -> Graph:
        """Return the graph to compile, with the given sizes bound. The others stay symbolic."""
        checked = self.signature.check_sizes(values, complete=False)
        graph = tracing.specialise(self.graph, checked) if checked else self.graph
        return mark_overwrites(graph, self.writes.outputs) if self.writes else graph

    def _new_executable(self, values: Mapping[str, int], reason: str) -> Executable:
        names = [input.name for input in self.inputs]
        graph = self.specialised(values)
        return Executable(graph, self.__name__, reason, input_names=names, backend=self.backend)

    def _executable(self, values: dict[str, int]) -> Executable:
        key = tuple(values.values())
        found = self._executables.get(key)
        if found is None:
            reason = f"the sizes {show_values(values)} are new" if values else "its first use"
            found = self._new_executable(values, reason)
            remember(self._executables, key, found)
        return found

    def runner(self, sizes: dict[str, int]) -> Runner:
        return self._executable(sizes).run

    def _call(self, values: list[Any]) -> Any:
        if _PLAIN.issuperset(map(type, values)) or not any(map(is_symbolic, values)):
            return super()._call(values)
        arguments = [_traced_input(x, input) for x, input in zip(values, self.inputs, strict=True)]
        shapes = [type_of(argument).shape for argument in arguments]
        found = self.signature.read_sizes(shapes)
        graph = tracing.specialise(self.graph, found) if found else self.graph
        for input, wanted, shape in zip(self.inputs, graph.input_types, shapes, strict=True):
            if wanted.shape != shape:
                raise ShapeError(
                    f"the input {input.name!r} must have the shape {wanted.shape}; got {shape}"
                )
        return self._nest(updates.write_back(self.writes, values, inline_call(graph, arguments)))

    def prepare(self, /, dynamic: bool | int = False, **sizes: int) -> Prepared:
        """Compile for these sizes now, and return the function that takes them.

        With `dynamic=True`, one module serves every value of the sizes that are not given.

        >>> x = ts.placeholder("x", ("n",))
        >>> total = ts.Program(ts.sum(x)).prepare(dynamic=True)
        >>> total([1.0, 2.0]), total([1.0, 2.0, 3.0])
        (array(3.), array(6.))
        """
        if not isinstance(dynamic, bool) and "dynamic" in self.signature.symbols:
            dynamic, sizes = False, {**sizes, "dynamic": dynamic}
        values = self.signature.check_sizes(sizes, complete=not dynamic)
        if len(values) == len(self.signature.symbols):
            executable = self._executable(values)
        else:
            executable = self._new_executable(values, "one for all sizes")
        executable.load()
        again = functools.partial(self.prepare, bool(dynamic), **values)
        return Prepared(self, values, executable.bind, again)

    def _positions(self, wrt: str | Sequence[str]) -> tuple[list[int], TreeDef]:
        """Return the inputs that `wrt` names, and the nesting of their derivatives."""
        known = self._parameters | _flat_parameters(self.inputs)
        names = wrt if isinstance(wrt, (list, tuple)) else [wrt]
        for name in names:
            if not isinstance(name, str) or name not in known:
                raise InputError(f"there is no input {name!r}; the inputs are {self.signature}")
        chosen = tuple(known[name] for name in names) if names is wrt else known[names[0]]
        only = trees.tree_map(lambda x: x if isinstance(x, nesting.Position) else None, chosen)
        marks, treedef = trees.flatten(only)
        positions = [mark.index for mark in marks]
        if not positions or len(set(positions)) < len(positions):
            raise InputError(f"`wrt` must name at least one input, and none twice; got {wrt!r}")
        for input in (self.inputs[i] for i in positions):
            if input.dtype.kind not in "fc":
                raise DTypeError(
                    f"the input {input.name!r} is {input.dtype}, which has no derivative; "
                    "declare it as a float"
                )
        return positions, treedef

    def _derived(
        self,
        kind: str,
        graph: Graph,
        extra: Sequence[Input],
        treedef: TreeDef,
        groups: dict[str, Any] | None = None,
    ) -> Program:
        parameters = self._parameters | (groups or _flat_parameters(extra, len(self.inputs)))
        inputs = [*self.inputs, *extra]
        name = f"{kind} of {self.__name__}"
        return Program.from_graph(
            graph, inputs, parameters, treedef, name, loops=self._loops, backend=self.backend
        )

    def _pullback(self, wrt: str | Sequence[str]) -> tuple[Graph, TreeDef]:
        """Return the graph from the inputs and a seed for each inexact result to the cotangents."""
        positions, treedef = self._positions(wrt)
        varied = [i in positions for i in range(len(self.inputs))]
        seeded = list(map(is_inexact, self._results.output_types))
        graph = vjp_graph(self._results, varied, seeded)
        cotangents = dict(zip(sorted(positions), graph.outputs[len(seeded) :], strict=True))
        return Graph(graph.inputs, graph.nodes, [cotangents[i] for i in positions]), treedef

    def _check_free(self, names: Iterable[str], cure: str) -> None:
        for name in names:
            if name in self._parameters or any(input.name == name for input in self.inputs):
                raise InputError(f"there is an input named {name!r} already; {cure}")

    @operation("Program.grad", "building a Program")
    def grad(self, wrt: str | Sequence[str]) -> Program:
        """Return the gradient of a real scalar result. A list of names gives a tuple.

        >>> x = ts.placeholder("x", ("n",))
        >>> ts.Program(ts.sum(x**2)).grad("x")([1.0, 2.0])
        array([2., 4.])
        """
        types = self._results.output_types
        if len(types) != 1 or types[0].shape or types[0].dtype.kind != "f":
            error = DTypeError if len(types) == 1 and not types[0].shape else ShapeError
            raise error(
                f"a gradient needs one real scalar result, and the results are {types}; "
                "reduce them to one, or use .vjp"
            )
        pullback, treedef = self._pullback(wrt)
        seed = np.ones((), types[0].dtype)
        graph = tracing.trace_closed(
            lambda *xs: interpret(pullback, [*xs, tracing.stage(seed)]), self.graph.input_types
        )
        return self._derived("grad", graph, [], treedef)

    @operation("Program.vjp", "building a Program")
    def vjp(self, wrt: str | Sequence[str], seed_name: str = "seed") -> Program:
        """Return the pullback. It has an input for each result: `seed`, or `seed_0`, `seed_1`, ...

        The seed of a lone scalar result defaults to 1.

        >>> x = ts.placeholder("x", ("n",))
        >>> ts.Program(x**2).vjp("x")(x=[1.0, 2.0], seed=[1.0, 10.0])
        array([ 2., 40.])
        """
        types = self._results.output_types
        inexact = {i: type for i, type in enumerate(types) if is_inexact(type)}
        if not inexact:
            raise DTypeError(f"no result has a derivative, since they are {types}")
        if len(types) == 1:
            seeds = [make_input(seed_name, types[0], None if types[0].shape else 1)]
        else:
            seeds = [make_input(f"{seed_name}_{i}", type) for i, type in inexact.items()]
        self._check_free([seed.name for seed in seeds], "choose another with seed_name=")
        graph, treedef = self._pullback(wrt)
        return self._derived("vjp", graph, seeds, treedef)

    @operation("Program.jvp", "building a Program")
    def jvp(self, wrt: str | Sequence[str], prefix: str = "tangent_") -> Program:
        """Return the tangents of the results. Each input in `wrt` adds one, `tangent_<name>`.

        A second derivative needs another `prefix` for those names.

        >>> x = ts.placeholder("x", ("n",))
        >>> ts.Program(ts.sum(x**2)).jvp("x")(x=[1.0, 2.0], tangent_x=[0.0, 1.0])
        array(4.)
        """
        positions, nested = self._positions(wrt)
        types = self.graph.input_types
        tangents = [make_input(f"{prefix}{self.inputs[i].name}", types[i]) for i in positions]
        self._check_free([tangent.name for tangent in tangents], "pass another prefix")
        count, results = len(types), self._treedef.num_leaves
        varied = [i in positions for i in range(count)]
        graph = forward_graph(self._results, varied, [True] * results)
        given = dict(zip(sorted(positions), graph.inputs[count:], strict=True))
        inputs = [*graph.inputs[:count], *(given[i] for i in positions)]
        graph = Graph(inputs, graph.nodes, graph.outputs[results:])
        marks = trees.unflatten(nested, map(nesting.Position, range(count, len(inputs))))
        named = [(wrt, marks)] if isinstance(wrt, str) else zip(wrt, marks, strict=True)
        groups = {f"{prefix}{name}": tree for name, tree in named}
        self._check_free(groups, "pass another prefix")
        return self._derived("jvp", graph, tangents, self._treedef, groups)

    def _lowered(self, sizes: Mapping[str, int]) -> Lowered:
        from tensmith.backends import lower
        from tensmith.lowering.target import resolve_target

        texts = {"main": self.stablehlo(**sizes)}
        return lower(texts, resolve_target("host"), public=False, backend=self.backend)

    def stablehlo(self, /, **sizes: int) -> str:
        """Return the StableHLO that is compiled. Sizes that are left out stay symbolic.

        Its public `main` takes the inputs in order.

        >>> x = ts.placeholder("x", ("n",))
        >>> "stablehlo.multiply" in ts.Program(x * x).stablehlo(n=4)
        True
        """
        from tensmith.lowering.stablehlo.write.module import write_module

        return write_module(self.specialised(sizes), [input.name for input in self.inputs])

    def mlir(self, /, **sizes: int) -> str:
        """Return the text that IREE is given. Sizes that are left out stay symbolic.

        >>> x = ts.placeholder("x", ("n",))
        >>> "hal.executable" in ts.Program(x * x).mlir(n=4)
        True
        """
        return self._lowered(sizes).text

    def stages(self, /, **sizes: int) -> dict[str, str]:
        """Return the text after each stage of compiling, in order, from StableHLO to the module.

        >>> x = ts.placeholder("x", ("n",))
        >>> first, *passes, schedule, last = ts.Program(x * x).stages(n=4)
        >>> first, schedule, last
        ('stablehlo', 'schedule', 'mlir')
        """
        return {"stablehlo": self.stablehlo(**sizes), **self._lowered(sizes).stages()}

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time such a call, and report the time and the bytes of each line, slowest first.

        >>> x = ts.placeholder("x", ("n",))
        >>> ts.Program(ts.sort(x)).profile(x=np.ones(1000)).seconds > 0
        True
        """
        from tensmith.profiling import profile

        arrays = self.signature.converted(self.signature.arrange(args, kwargs))
        shapes = tuple(array.shape for array in arrays)
        sizes = self.signature.read_sizes(shapes)
        self.signature.check_derived(shapes, sizes)
        return profile(self.specialised(sizes), self.__name__, arrays, self.backend)

    def explain(self, /, **sizes: int) -> str:
        """Describe the compiled code: its loops, its kernels and the memory that it needs.

        >>> x = ts.placeholder("x", ("n",))
        >>> "memory" in ts.Program(ts.cumsum(x * x)).explain(n=1000).lower()
        True
        """
        return "\n".join([*describe_loops(self._loops or {}), self._lowered(sizes).explain()])


def _traced_input(value: Any, input: Input) -> Value:
    """Convert one argument of a Program that is being inlined."""
    if not is_symbolic(value):
        return convert(value, input.dtype, input.name)
    traced = as_value(value)
    dtype = type_of(traced).dtype
    weak = is_weak(value) and np.result_type(input.dtype, dtype.type(0).item()) == input.dtype
    if not weak and not np.can_cast(dtype, input.dtype):
        raise DTypeError(
            f"the input {input.name!r} must be {input.dtype} or cast safely; got {dtype}; "
            "if that loss is meant, use astype"
        )
    return cast(traced, input.dtype)
