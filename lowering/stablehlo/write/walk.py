"""The walk over a graph, which writes each node in its form, and the functions that those need.

A function other than `main` takes the values of the sizes that it uses before its operands, as in
JAX's polymorphic exports. Each body and each distinct decomposition is written once.
"""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import TensmithError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Graph, Node, Source, Type
from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.planes import Pair, Plane
from tensmith.frontend.primitives.shape import broadcast_p
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Primitive, Value, constant_p
from tensmith.lowering.stablehlo.parameters import write_parameters
from tensmith.lowering.stablehlo.spelling import (
    ALIAS,
    PARAMETERS,
    PREFIX,
    SAME,
    SHAPE,
    SIZE_NAME,
    WRITTEN,
    quoted,
)
from tensmith.lowering.stablehlo.write.forms import DECOMPOSITIONS, STANDARD, Rule, from_formula
from tensmith.lowering.stablehlo.write.text import (
    INDEX,
    Tensor,
    Writer,
    is_static,
    names,
    signature,
)

# Constants of up to this many elements are compared, which costs less than writing one again.
_SMALL = 1024


class Callee(NamedTuple):
    """A function that has been written: its symbol, the sizes that it takes, and its types."""

    symbol: str
    size_names: Sequence[str]
    inputs: Sequence[Type]
    results: Sequence[Type]


def _readable(text: str) -> str:
    """Quote a name for a location, which must be valid Unicode."""
    return quoted(text.encode(errors="backslashreplace").decode())


def _by_planes(primitive: Primitive) -> Rule:
    def function(*zs: Value, **params: Any) -> Value:
        assert primitive.planes is not None
        pairs = [Pair(Plane(e.real(z)), Plane(e.imag(z))) for z in zs]
        result = primitive.planes(*pairs, **params)
        if isinstance(result, Pair):
            return e.complex_(result.re.value, result.im.value)
        return result.value

    return from_formula(function)


def _decomposition(node: Node) -> Rule | None:
    """Return the rule that spells a node out in other operations, if there is one."""
    primitive, expansion = node.primitive, node.primitive.expansion
    if primitive.planes is not None and node.operands[0].type.dtype.kind == "c":
        return DECOMPOSITIONS.get(f"complex {primitive.name}") or _by_planes(primitive)
    if primitive.name in DECOMPOSITIONS or expansion is None:
        return DECOMPOSITIONS.get(primitive.name)

    def expanded(w: ModuleWriter, _: Any, /, *operands: Tensor, **params: Any) -> Any:
        results = w.call(expansion(node), operands)
        return results if primitive.multiple else results[0]

    return expanded


def _repeated_constant(node: Node, operands: Sequence[Tensor]) -> Hashable:
    """Return what identifies a small constant, or a scalar's broadcast, and otherwise None.

    These are most of the nodes of an unrolled loop, so a graph has each only once in the text.
    """
    if node.primitive is constant_p:
        value = node.params["value"]
        return (node.results[0].type, value.tobytes()) if value.size <= _SMALL else None
    is_splat = node.primitive is broadcast_p and not node.params["axes"]
    return (operands[0], node.params["shape"]) if is_splat else None


class ModuleWriter(Writer):
    """The functions of a module."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: list[str] = []
        self._locations: dict[Source, str] = {}
        self._callees: dict[Hashable, Callee] = {}
        self._needed: dict[Graph, list[str]] = {}
        self._serials: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)

    def text(self) -> str:
        """Return the module, with the function that was finished last as its first."""
        aliases = [
            f"#loc{i} = loc({_readable(operation)}({_readable(file)}:{max(line or 0, 0)}:0))"
            for i, (operation, file, line) in enumerate(self._locations)
        ]
        return "\n".join([*aliases, "module @tensmith {", *reversed(self.functions), "}", ""])

    # Graphs and nodes.

    def graph(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Write the nodes of a graph where the writer stands."""
        outer = self.location
        values = dict(zip(graph.inputs, arguments, strict=True))
        written: dict[Hashable, Sequence[Tensor]] = {}
        for node in graph.nodes:
            operands = [values[var] for var in node.operands]
            key = _repeated_constant(node, operands)
            self.location = self.locate(node.source)
            try:
                results = written.get(key) or self.node(node, operands)
            except TensmithError as error:
                error.locate(node.source.operation, "compiling", node.source.location)
                raise
            if key is not None:
                written[key] = results
            for var, result in zip(node.results, results, strict=True):
                values[var] = result
        self.location = outer
        return [values[var] for var in graph.outputs]

    def node(self, node: Node, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """Write one node."""
        name, types = node.primitive.name, [var.type for var in node.results]
        same = SAME.get(name)
        if same is not None and operands[0].type.dtype.kind in same.kinds:
            return [self.plain(same.operation, operands, types[0])]
        # An empty window may lie anywhere, which StableHLO does not allow.
        if all(0 in type.shape for type in types) and not node.has_effect:
            return [self.full(type, 0) for type in types]
        written = self._by_rule(STANDARD[name], node, operands) if name in STANDARD else None
        if written is not None:
            return written
        rule = _decomposition(node)
        if rule is None:
            return self.custom_call(node, operands)
        return self.composite(node, operands, rule)

    def custom_call(self, node: Node, operands: Sequence[Tensor]) -> list[Tensor]:
        """Write a node that StableHLO cannot say at all, so that only our reader knows it."""
        attributes = {
            "call_target_name": quoted(PREFIX + node.primitive.name),
            "has_side_effect": str(node.has_effect).lower(),
            PARAMETERS: self.parameters(node.params),
        }
        return self.ops("custom_call", operands, [var.type for var in node.results], **attributes)

    def composite(self, node: Node, operands: Sequence[Tensor], rule: Rule) -> list[Tensor]:
        """Write a node under its primitive's name, with a function that computes the same."""
        name, inputs = node.primitive.name, [x.type for x in operands]
        attributes = self.parameters(node.params)
        key = name, attributes, *inputs
        if key not in self._callees:
            self._callees[key] = self.function(
                re.sub(r"^(?=\d|main$)|\W", "_", name, flags=re.ASCII),
                inputs,
                lambda *xs: self.decompose(rule, node, xs),
                node,
            )
        callee = self._callees[key]
        given = self._arguments(callee, operands)
        listed = f"composite_attributes = {attributes}, " if node.params else ""
        return self.define(
            f"stablehlo.composite {quoted(PREFIX + name)} {names(given)} "
            f"{{{listed}decomposition = {callee.symbol}}} : {signature(given, callee.results)}",
            callee.results,
        )

    def decompose(self, rule: Rule, node: Node, operands: Sequence[Tensor]) -> list[Tensor]:
        """Spell a node out in other operations."""
        results = self._by_rule(rule, node, operands)
        assert results is not None
        pairs = zip(results, node.results, strict=True)
        return [Tensor(self, x.cast(var.type).name, var.type) for x, var in pairs]

    def _by_rule(self, rule: Rule, node: Node, operands: Sequence[Tensor]) -> list[Tensor] | None:
        if node.primitive.multiple:
            types = [var.type for var in node.results]
            results: list[Tensor] | None = rule(self, types, *operands, **node.params)
            return results
        result = rule(self, node.results[0].type, *operands, **node.params)
        return None if result is None else [result]

    def parameters(self, params: Mapping[str, Any]) -> str:
        """Return parameters as an attribute. Each graph among them becomes a function."""
        return write_parameters(params, lambda graph: self._body(graph).symbol) if params else "{}"

    def rounded_down(self, name: str, a: Tensor, b: Tensor) -> Tensor:
        rule = from_formula(e.floor_divide if name == "floordiv" else e.remainder)
        result: Tensor = rule(self, INDEX, a, b)
        return result

    def locate(self, source: Source) -> str:
        """Return what ends the lines that are written for a node from this source."""
        found = self._locations.get(source)
        if found is None:
            found = self._locations[source] = f" loc(#loc{len(self._locations)})"
        return found

    # Functions.

    def call(self, graph: Graph, operands: Sequence[Tensor]) -> list[Tensor]:
        """Call a graph, as a function of the module."""
        callee = self._body(graph)
        given = self._arguments(callee, operands)
        text = f"func.call {callee.symbol}({names(given)}) : {signature(given, callee.results)}"
        return self.define(text, callee.results)

    def _body(self, graph: Graph) -> Callee:
        if graph not in self._callees:
            self._callees[graph] = self.function(
                "body", graph.input_types, lambda *xs: self.graph(graph, xs), graph
            )
        return self._callees[graph]

    def _arguments(self, callee: Callee, operands: Sequence[Tensor]) -> list[Tensor]:
        values = [self.size(sizes.symbol(name)) for name in callee.size_names]
        return [*values, *map(Tensor.cast, operands, callee.inputs)]

    def function(
        self,
        name: str,
        inputs: Sequence[Type],
        body: Callable[..., Sequence[Tensor]],
        subject: Graph | Node,
        input_names: Sequence[str] = (),
        overwritten: Mapping[int, int] | None = None,
    ) -> Callee:
        """Write the function that computes `subject`. It is private unless it is "main".

        `overwritten` maps an input to the result that takes its place.
        """
        public = name == "main"
        needed = self._size_names([*inputs, subject])
        axes = {
            size.name: (i, axis)
            for i, type in enumerate(inputs if public else ())
            for axis, size in enumerate(type.shape)
            if isinstance(size, Dim)
        }
        passed = [size for size in needed if size not in axes]
        outer = self.lines, self.indent, self.location, self.numbers, self.sizes
        self.lines, self.indent, self.location, self.numbers = [], "    ", "", itertools.count()
        self.sizes = collections.ChainMap(
            {sizes.symbol(size): self.fresh(INDEX) for size in passed}
        )
        declared = [
            f"{x.name}: {x.spelt} {{{SIZE_NAME} = {quoted(size)}}}"
            for x, size in zip(self.sizes.values(), passed, strict=True)
        ]
        arguments = [self.fresh(type) for type in inputs]
        aliases = map((overwritten or {}).get, range(len(inputs)))
        declared += map(self._declaration, arguments, [*input_names, *[""] * len(inputs)], aliases)
        for size in (size for size in needed if size in axes):
            self.sizes[sizes.symbol(size)] = self._measure(arguments[axes[size][0]], axes[size][1])
        results = body(*arguments)
        self.terminate("return", results)
        symbol = "@main" if public else f"@{name}_{next(self._serials[name])}"
        header = f"func.func {'public' if public else 'private'} {symbol}({', '.join(declared)})"
        returned = ", ".join(x.spelt for x in results)
        self.functions.append("\n".join([f"  {header} -> ({returned}) {{", *self.lines, "  }"]))
        self.lines, self.indent, self.location, self.numbers, self.sizes = outer
        return Callee(symbol, passed, inputs, [x.type for x in results])

    def _size_names(self, items: Iterable[Any]) -> list[str]:
        """List the named sizes that types, parameters and graphs need from around them."""
        found: list[str] = []
        for item in items:
            if isinstance(item, Dim):
                found += sizes.names([item])
            elif isinstance(item, Type):
                found += self._size_names(item.shape)
            elif isinstance(item, tuple) and not {int}.issuperset(map(type, item)):
                found += self._size_names(item)
            elif isinstance(item, Node):
                # A `sized` node defines its extent.
                defined = item.params.get("extent")
                found += [x for x in self._size_names(item.params.values()) if x != defined]
            elif isinstance(item, Graph):
                if item not in self._needed:
                    nodes = [
                        node
                        for node in item.nodes
                        if node.params and node.primitive is not constant_p
                    ]
                    self._needed[item] = self._size_names([*item.input_types, *nodes])
                found += self._needed[item]
        return list(dict.fromkeys(found))

    def _declaration(self, argument: Tensor, name: str, alias: int | None) -> str:
        attributes = [] if alias is None else [f"{ALIAS} = {alias} : i32", f"{WRITTEN} = true"]
        if not is_static(argument.shape):
            attributes.append(self.parameters({SHAPE: argument.shape})[1:-1])
        text = f"{argument.name}: {argument.spelt}"
        if attributes:
            text += f" {{{', '.join(attributes)}}}"
        return f"{text} loc({_readable(name)})" if name else text

    def _measure(self, x: Tensor, axis: int) -> Tensor:
        size = self.op("get_dimension_size", [x], Type((), np.int32), dimension=f"{axis} : i64")
        return size.astype(np.int64)
