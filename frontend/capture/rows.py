"""The items of a list that a loop has filled: rows of one array, which is all that is computed.

A row enters the graph only when it is used by itself. Stacking the list gives the array again.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tensmith.frontend import aliasing, source
from tensmith.frontend.capture.array import Array
from tensmith.frontend.graph import Type, Var
from tensmith.frontend.ops import joining, subscripts
from tensmith.frontend.ops.promotion import as_strong
from tensmith.frontend.tracing import Scope, Tracer, Value, reopened


class Row(Array):
    """`whole[index]`, as an array or a number of its own."""

    __slots__ = ("_is_read", "index", "whole")

    def __init__(self, variable: Var, scope: Scope | None) -> None:
        super().__init__(variable, scope)
        self.whole: Tracer | None = None
        self.index: tuple[int, ...] = ()
        self._is_read = False

    def read(self) -> Var:
        if self.whole is not None and not self._is_read:
            self._is_read = True
            with reopened(self.scope), source.operating(source.current.source or source.caller()):
                self.variable = aliasing.fresh(subscripts.read(self.whole, self.index)).variable
        return super().read()


def rows_of(whole: Tracer, nesting: Sequence[type], *, is_weak: bool) -> Any:
    """Return the rows of an array, in a list or a tuple for each of its first axes."""
    unread = Var(Type(whole.type.shape[len(nesting) :], whole.type.dtype))

    def part(index: tuple[int, ...]) -> Any:
        if len(index) < len(nesting):
            count: Any = whole.type.shape[len(index)]
            return nesting[len(index)](part((*index, i)) for i in range(count))
        row = Row(unread, whole.scope)
        row.whole, row.index, row.weak = whole, index, is_weak
        return row

    return part(())


def _origin(item: Any) -> tuple[Any, tuple[int, ...]] | None:
    """Return the array and the index of a row that is unchanged, or of a whole list of such."""
    if type(item) is Row:
        is_unchanged = item.whole is not None and aliasing.written_memory(item) is None
        return (item.whole, item.index) if is_unchanged else None
    if type(item) not in (list, tuple) or not item or not (first := _origin(item[0])):
        return None
    whole, index = first[0], first[1][:-1]
    if not first[1] or len(item) != whole.type.shape[len(index)]:
        return None
    origins = map(_origin, item)
    is_whole = all(x and x[0] is whole and x[1] == (*index, i) for i, x in enumerate(origins))
    return (whole, index) if is_whole else None


def has_rows(value: Any) -> bool:
    """Tell whether a list or a tuple holds rows, at any depth."""
    if type(value) not in (list, tuple):
        return type(value) is Row
    return any(map(has_rows, value))


def stacked(items: Any) -> Value:
    """Return `np.array(items)`, with a slice in the graph for each run of rows."""
    if not has_rows(items) or type(items) is Row:
        return as_strong(items)
    origins = list(map(_origin, items))
    if not any(origins) and len({type(x) is tuple and len(x) for x in items}) == 1:
        if type(items[0]) is tuple:
            return joining.stack([stacked(column) for column in zip(*items, strict=True)], 1)

    def run_of(place: int) -> Any:
        origin = origins[place]
        if not origin or not origin[1]:
            return place
        return id(origin[0]), origin[1][:-1], origin[1][-1] - place

    parts = []
    for run, group in itertools.groupby(range(len(items)), run_of):
        first, *rest = group
        if isinstance(run, int) or (origin := origins[first]) is None:
            parts.append(joining.stack([stacked(items[first])]))
        else:
            whole, (*index, start) = origin
            parts.append(subscripts.read(whole, (*index, slice(start, start + 1 + len(rest)))))
    return joining.concatenate(parts)
