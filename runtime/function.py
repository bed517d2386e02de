"""Calling compiled code by its signature."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from tensmith.errors import ShapeError
from tensmith.runtime.binding import ArgumentBinder, Gathered, Nester, Runner, remember, same_types
from tensmith.runtime.inplace import Writes, are_unconverted, run_in_place
from tensmith.runtime.signature import Array, Input, Signature
from tensmith.runtime.sizes import evaluate, show_values

if TYPE_CHECKING:
    from tensmith.runtime.module import Entry


def bind_sizes(run: Callable[..., list[Array]], entry: Entry, sizes: dict[str, int]) -> Runner:
    """Check `sizes` against what the code of `entry` takes for granted, and pass them to `run`."""
    for margin, message in entry.requirements:
        if evaluate(margin, sizes) < 0:
            raise ShapeError(f"{message}, with {show_values(sizes)}")
    values = tuple(sizes[name] for name in entry.symbols)
    return (lambda arrays: run(arrays, values)) if values else run


class Function(ArgumentBinder):
    """A compiled function with named inputs. Subclasses say where the code comes from.

    `writes` says which inputs it changes, if any.
    """

    def __init__(self, signature: Signature, nest: Nester, writes: Writes | None = None) -> None:
        super().__init__()
        self.signature = signature
        self.writes = writes
        self._nest = nest
        self._runners: dict[tuple[Any, ...], Runner] = {}

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The inputs in order, each with `.name`, `.shape`, `.dtype` and `.default`."""
        return self.signature.inputs

    def runner(self, sizes: dict[str, int]) -> Runner:
        """Return the code for these sizes, which takes checked arrays and gives flat results."""
        raise NotImplementedError

    def _bind_and_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], gathered: Gathered | None
    ) -> Any:
        values = self.signature.arrange(args, kwargs)
        if gathered is None:
            return self._call(values)
        arrays = self.signature.converted(values)
        run = self._checked_runner(arrays)
        if self.writes is not None:
            if not are_unconverted(arrays, values) or not self._writes_to_arrays(values):
                return self._call(values)
            run = functools.partial(self._run_in_place, run)
        reorder = self._reordering(len(args), list(kwargs))
        if reorder is None and same_types(gathered.arrays, arrays):
            self._leave_shortcut(gathered, run, self._nest)
        elif reorder is not None and same_types(reorder(gathered.arrays), arrays):
            self._leave_shortcut(gathered, lambda given: run(reorder(given)), self._nest)
        return self._nest(run(arrays))

    def _reordering(
        self, positional: int, keywords: Sequence[str]
    ) -> Callable[[Sequence[Array]], list[Array]] | None:
        """Return what makes the inputs of such a call's arguments, or None if they are those."""
        by_keyword = {name: place for place, name in enumerate(keywords, positional)}
        # For each input, the place of its argument, or else its default.
        sources = self.signature.arrange(range(positional), by_keyword)
        if all(type(source) is int and source == i for i, source in enumerate(sources)):
            return None
        return lambda given: [given[x] if type(x) is int else x for x in sources]

    def _checked_runner(self, arrays: Sequence[Array]) -> Runner:
        shapes = tuple([array.shape for array in arrays])
        run = self._runners.get(shapes)
        if run is None:
            sizes = self.signature.read_sizes(shapes)
            self.signature.check_derived(shapes, sizes)
            remember(self._runners, shapes, run := self.runner(sizes))
        return run

    def _call(self, values: list[Any]) -> Any:
        arrays = self.signature.converted(values)
        run = self._checked_runner(arrays)
        if self.writes is None:
            return self._nest(run(arrays))
        return self._nest(self._run_in_place(run, arrays, values))

    def _writes_to_arrays(self, values: Sequence[Any]) -> bool:
        assert self.writes is not None
        return all(isinstance(values[place], ndarray) for place in self.writes.outputs)

    def _run_in_place(
        self, run: Runner, arrays: Sequence[Array], given: Sequence[Any] | None = None
    ) -> list[Array]:
        assert self.writes is not None
        names = [input.name for input in self.inputs]
        return run_in_place(run, self.writes, names, arrays, given or arrays)


class Prepared(Function):
    """A function that is compiled already, with some or all of its sizes `fixed`.

    `bind` gives the code for the sizes of a call, and `again()` prepares it in another process.
    """

    def __init__(
        self,
        source: Function,
        fixed: dict[str, int],
        bind: Callable[[dict[str, int]], Runner],
        again: Callable[[], Prepared],
    ) -> None:
        super().__init__(source.signature, source._nest, source.writes)
        self._fixed = fixed
        self._bind = bind
        self._again = again

    def __reduce__(self) -> tuple[Any, ...]:
        return self._again, ()

    def __repr__(self) -> str:
        return f"Prepared{self.signature} for {show_values(self._fixed) or 'any sizes'}"

    def runner(self, sizes: dict[str, int]) -> Runner:
        if not self._fixed.items() <= sizes.items():
            raise ShapeError(
                f"this function was prepared for {show_values(self._fixed)}, and the inputs have "
                f"{show_values(sizes)}; call the Program itself, or prepare it with dynamic=True"
            )
        return self._bind(sizes)
