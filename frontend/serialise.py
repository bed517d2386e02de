"""Graphs as versioned JSON with raw constants, and their digest.

The same program gives the same document in every process. A document holds no result types:
reading one runs the type rules again, so a graph that reads without an error is well typed.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.graph import Graph, Node, Source, Type, Var
from tensmith.frontend.sizes import Dim, size_from_json, size_to_json
from tensmith.frontend.tracing import find_primitive

VERSION = 1


@dataclasses.dataclass(slots=True)
class Writer:
    """Collects graphs, each after its bodies, and constants, each once."""

    sources: bool = False
    graphs: list[Any] = dataclasses.field(default_factory=list)
    constants: dict[bytes, int] = dataclasses.field(default_factory=dict)
    _numbers: dict[Graph, int] = dataclasses.field(default_factory=dict)

    def add(self, graph: Graph) -> int:
        """Return the graph's place in `graphs`."""
        if graph not in self._numbers:
            number = graph.numbering()
            nodes = [
                [
                    node.primitive.name,
                    [number[var] for var in node.operands],
                    {key: self._parameter(node.params[key]) for key in sorted(node.params)},
                    *([node.source.operation] if self.sources else []),
                ]
                for node in graph.nodes
            ]
            inputs = [[t.dtype.name, list(map(size_to_json, t.shape))] for t in graph.input_types]
            outputs = [number[var] for var in graph.outputs]
            self._numbers[graph] = len(self.graphs)
            self.graphs.append({"inputs": inputs, "nodes": nodes, "outputs": outputs})
        return self._numbers[graph]

    def constant(self, array: np.ndarray[Any, Any]) -> int:
        """Return the place of the array's bytes in `constants`."""
        return self.constants.setdefault(array.tobytes(), len(self.constants))

    def document(self) -> dict[str, Any]:
        return {"version": VERSION, "graphs": self.graphs}

    def _parameter(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int) or isinstance(value, str):
            return value
        if isinstance(value, tuple):
            return [self._parameter(item) for item in value]
        if isinstance(value, np.ndarray):
            return {"array": [value.dtype.name, value.shape, self.constant(value)]}
        if isinstance(value, np.generic):
            return self._parameter(value.item())
        if isinstance(value, float):
            return {"float": value.hex()}
        if isinstance(value, complex):
            return {"complex": [value.real.hex(), value.imag.hex()]}
        if isinstance(value, Dim):
            return {"size": size_to_json(value)}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, Graph):
            return {"graph": self.add(value)}
        raise TypeError(f"a parameter of type {type(value).__name__} cannot be stored")


def digest(graph: Graph) -> str:
    """Return a hash of what `graph` computes. Source lines are no part of it."""
    writer = Writer()
    writer.add(graph)
    lengths = [len(data) for data in writer.constants]
    result = hashlib.sha256(json.dumps([writer.document(), lengths]).encode())
    for data in writer.constants:
        result.update(data)
    return result.hexdigest()


def read(document: Any, constants: Sequence[bytes]) -> list[Graph]:
    """Return the graphs of a `Writer.document`, given its constants in order."""
    if document["version"] != VERSION:
        raise ValueError(f"the graph format has version {document['version']!r}, not {VERSION}")
    graphs: list[Graph] = []
    readers: dict[str, Callable[[Any], Any]] = {
        "array": lambda a: np.frombuffer(constants[a[2]], a[0]).reshape(a[1]),
        "float": float.fromhex,
        "complex": lambda parts: complex(*map(float.fromhex, parts)),
        "size": size_from_json,
        "dtype": np.dtype,
        "graph": graphs.__getitem__,
    }

    def parameter(value: Any) -> Any:
        if isinstance(value, dict):
            ((kind, content),) = value.items()
            return readers[kind](content)
        return tuple(map(parameter, value)) if isinstance(value, list) else value

    for stored in document["graphs"]:
        inputs = [Var(Type(map(size_from_json, shape), dtype)) for dtype, shape in stored["inputs"]]
        values = list(inputs)
        nodes = []
        for name, numbers, stored_params, *operation in stored["nodes"]:
            primitive = find_primitive(name)
            operands = [values[i] for i in numbers]
            params = {key: parameter(value) for key, value in stored_params.items()}
            types = primitive.result_types([var.type for var in operands], params)
            nodes.append(Node(primitive, operands, params, types, Source(*operation)))
            values += nodes[-1].results
        graphs.append(Graph(inputs, nodes, [values[i] for i in stored["outputs"]]))
    return graphs
