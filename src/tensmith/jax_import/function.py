"""What `from_jax` returns. It flattens each call, and hands it to `jit` of a flat function."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from tensmith import pickling
from tensmith.arguments import Parameters
from tensmith.executable import checked_backend
from tensmith.frontend import trees
from tensmith.frontend.graph import Graph
from tensmith.frontend.ops.promotion import as_value, is_weak
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value
from tensmith.jax_import import graphs, pytrees
from tensmith.jax_import.pytrees import Structure
from tensmith.jitted import Jitted, jit
from tensmith.program import Program, make_input
from tensmith.runtime.binding import remember
from tensmith.runtime.nesting import Position

if TYPE_CHECKING:
    from tensmith.profiling import Profile


@dataclasses.dataclass
class _Results:
    """The results of a flat function. Their structure may depend on the arguments' shapes."""

    arrays: list[Any]
    structure: Structure = dataclasses.field(metadata={"static": True})


class JaxFunction:
    """A function written in JAX, which compiles itself when it is called."""

    __name__: str
    __qualname__: str
    _parameters: Parameters

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: int | Iterable[int],
        static_argnames: str | Iterable[str],
        options: dict[str, Any],
    ) -> None:
        self.__setstate__(
            (function, Parameters(function, static_argnums, static_argnames), options)
        )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._function, self._parameters, self._options

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._function, self._parameters, self._options = state
        self.__name__ = self.__qualname__ = type(self._function).__name__
        functools.update_wrapper(self, self._function, updated=())
        checked_backend(self._options.get("backend", "tuned"))
        self._jit = jit(**{**self._options, "inplace": False, "convert": False})
        self._by_structure: dict[tuple[Any, ...], Jitted[...]] = {}

    def __repr__(self) -> str:
        return f"from_jax({self.__qualname__})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.reduce_function(self)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args, kwargs = self._parameters.by_position(args, kwargs)
        arrays, structure = self._flatten(args, kwargs)
        results = self._flat_function(structure, tuple(kwargs))(*arrays)
        return results.structure.filled(results.arrays)[0]

    def _flatten(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Structure]:
        values = self._parameters.marked(args, kwargs)
        return pytrees.flatten(values, lambda: self._parameters.names(len(args), kwargs))

    def _flat_function(self, structure: Structure, keywords: tuple[str, ...]) -> Jitted[...]:
        key = structure, keywords, jax.config.jax_enable_x64
        found = self._by_structure.get(key)
        if found is None:

            def flat(*arrays: Value) -> _Results:
                return self._import(structure, keywords, arrays)

            flat.__name__ = self.__name__
            found = self._jit(flat)
            remember(self._by_structure, key, found)
        return found

    @operation("from_jax")
    def _import(
        self, structure: Structure, keywords: tuple[str, ...], arrays: Sequence[Value]
    ) -> _Results:
        positional = len(structure.treedef.children()) - len(keywords)
        self._parameters.check_call(positional, keywords)
        structures = []

        def flat(*arrays: Any) -> list[Any]:
            values = structure.filled(arrays)
            kwargs = dict(zip(keywords, values[positional:], strict=True))
            result = self._function(*values[:positional], **kwargs)
            results, nesting = pytrees.flatten([result], lambda: ["result"])
            structures.append(nesting)
            return results

        # JAX puts the name in the source of each operation.
        flat.__name__ = self.__name__
        weak = [flag or is_weak(x) for x, flag in zip(arrays, structure.weak_arrays(), strict=True)]
        return _Results(graphs.apply(flat, list(map(as_value, arrays)), weak), structures[0])

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time such a call, and report the time and the bytes of each line, slowest first."""
        args, kwargs = self._parameters.by_position(args, kwargs)
        arrays, structure = self._flatten(args, kwargs)
        return self._flat_function(structure, tuple(kwargs)).profile(*arrays)

    def trace(self, /, *args: Any, **kwargs: Any) -> Program:
        """Return the function as a `Program`. Each array is given as a `Spec` or an example.

        The program takes and gives a class of pytree as a dict of its parts, and a typed random key
        as its data.
        """
        kwargs = self._parameters.in_declared_order(kwargs)
        arrays, structure = self._flatten(args, kwargs)
        flat = self._flat_function(structure, tuple(kwargs)).trace(*arrays)
        roots = self._parameters.names(len(args), kwargs)
        given = pytrees.plain(structure.filled(_positions(len(arrays)), keys=False), ...)
        parameters = {
            root: tree for root, tree in zip(roots, given, strict=True) if tree not in (None, ...)
        }
        names = {
            leaf.index: name
            for root, tree in parameters.items()
            for leaf, name in zip(
                trees.tree_leaves(tree), trees.leaf_names(tree, root), strict=True
            )
            if leaf is not ...
        }
        inputs = [make_input(names[i], type) for i, type in enumerate(flat.graph.input_types)]
        results = flat._nest(_positions(len(flat.graph.outputs)))
        places, treedef = trees.flatten(
            pytrees.plain(results.structure.filled(results.arrays, keys=False)[0], None)
        )
        outputs = [flat.graph.outputs[place.index] for place in places]
        graph = Graph(flat.graph.inputs, flat.graph.nodes, outputs)
        return Program.from_graph(
            graph, inputs, parameters, treedef, self.__name__, backend=flat.backend
        )


def _positions(count: int) -> list[Any]:
    """Return what stands in for so many arrays."""
    return list(map(Position, range(count)))
