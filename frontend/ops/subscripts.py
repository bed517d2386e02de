"""NumPy's subscripts, read and written as slices, gathers and scatters.

An index that is known is checked here. A traced one wraps if it is negative, and otherwise reaches
its primitive as it is, so an index out of range there is always the user's mistake.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, IndexingError, ShapeError, TraceError
from tensmith.frontend import sizes
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.manipulation import moveaxis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_value,
    cast,
    check_holds,
    common_shape,
    dtype_of,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.slices import Window, resolve_slice, wrap_index
from tensmith.frontend.primitives import indexing as dynamic
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.sizes import Dim, Shape, Size
from tensmith.frontend.tracing import Tracer, Value, concrete

_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "set": lambda old, new: new,
    "add": e.add,
    "mul": e.multiply,
    "min": e.minimum,
    "max": e.maximum,
}
# A longer history is not searched for constants, or tracing would take quadratic time.
_SEARCHED_NODES = 32


def _cheaply_known(value: Value) -> Any:
    if not isinstance(value, Tracer):
        return value
    stack = [value.read()]
    for _ in range(_SEARCHED_NODES):
        if not stack:
            return concrete(value)
        node = stack.pop().node
        stack += node.operands if node else ()
    return None


def _out_of_range(index: Any, axis: int, size: Size) -> IndexingError:
    return IndexingError(f"index {index} is out of range for axis {axis}, of size {size}")


def as_indices(x: ArrayLike) -> Value:
    """Return an array of integers. An empty list counts as one."""
    value = as_value(x)
    if isinstance(x, (list, tuple)) and 0 in shape_of(value):
        return cast(value, np.int64)
    if dtype_of(value).kind not in "iu":
        raise IndexingError(f"indices must be integers, and got {dtype_of(value)}; use astype(int)")
    return value


def check_from_start(index: Value, size: Size, what: str) -> None:
    """Refuse known indices outside `range(size)`, for functions that do not count from the end."""
    known = _cheaply_known(index)
    if known is not None and known.size:
        for end in (int(known.min()), int(known.max())):
            if end < 0 or sizes.known(size, end):
                raise IndexingError(
                    f"index {end} is out of range for {what}; it must be from 0 to {size - 1}"
                )


def wrapped_indices(index: Value, size: Size, axis: int, *, checked: bool = True) -> Value:
    """Return integers as int64 positions in an axis, counted from its start."""
    known = _cheaply_known(index) if checked else None
    if known is not None and known.size and isinstance(size, int):
        for end in (int(known.min()), int(known.max())):
            if not -size <= end < size:
                raise _out_of_range(end, axis, size)
    if dtype_of(index) == np.uint64:
        index = e.minimum(index, 2**62)
    if dtype_of(index).kind == "u" or known is not None and not np.any(known < 0):
        return cast(index, np.int64)
    index = cast(index, np.int64)
    return e.where(e.less(index, 0), e.add(index, size), index)


def _item(item: Any) -> Any:
    """Return None, an ellipsis, a slice, a size, or an array of integers or booleans."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, (int, np.integer, Dim)) and not isinstance(item, bool):
        return sizes.plain(item)
    try:
        value = as_value(item)
    except DTypeError:
        if hasattr(item, "__index__"):
            return sizes.plain(item)
        raise IndexingError(
            f"cannot index with {item!r}; use integers, slices, ..., None or arrays"
        ) from None
    return value if dtype_of(value).kind == "b" else as_indices(item)


def _is_array(item: Any) -> bool:
    return isinstance(item, (Tracer, np.ndarray))


def _is_mask(item: Any) -> bool:
    return _is_array(item) and dtype_of(item).kind == "b"


def _span(item: Any) -> int:
    """Return how many axes an item of a subscript takes up."""
    return 0 if item is None or item is Ellipsis else int(item.ndim) if _is_mask(item) else 1


def _items(index: Any, shape: Shape) -> list[Any]:
    """Return the items of a subscript, with a slice for each axis that it leaves out.

    The ellipsis stays, because even an empty one parts the index arrays on either side of it.
    """
    items = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    dots = [i for i, item in enumerate(items) if item is Ellipsis]
    missing = len(shape) - sum(map(_span, items))
    if len(dots) > 1:
        raise IndexingError("an index may hold only one ellipsis")
    if missing < 0:
        raise IndexingError(f"{len(shape) - missing} indices are too many for the shape {shape}")
    place = dots[0] if dots else len(items)
    items[place:place] = [slice(None)] * missing
    axis = 0
    for item in items:
        if _is_mask(item):
            own, covered = shape_of(item), shape[axis : axis + item.ndim]
            # NumPy and the standard let an empty axis of a mask stand for any size.
            fitted = tuple(b if a == 0 else a for a, b in zip(own, covered, strict=True))
            try:
                sizes.agree_shapes(
                    fitted, covered, lambda: f"a mask of {own} cannot index {covered}"
                )
            except ShapeError as error:
                raise IndexingError(*error.args) from None
        axis += _span(item)
    return items


def is_view(index: Any, result: Value) -> bool:
    """Tell whether NumPy gives a view for this subscript. A traced scalar may be a Python int."""
    items = index if isinstance(index, tuple) else (index,)
    copies = any(
        isinstance(item, (list, tuple, range, bool)) or _is_mask(item) or getattr(item, "ndim", 0)
        for item in items
    )
    return not copies and (result.ndim > 0 or any(item is Ellipsis for item in items))


@dataclasses.dataclass(slots=True)
class _Selection:
    """A subscript, as steps. The array gets the shape `padded`, and is cut to `windows`.

    `arrays` then index some axes, the axes in `sliced` stay, and the rest have one element and go.
    The indices' own axes come after `place` of the sliced ones.
    """

    padded: list[Size] = dataclasses.field(default_factory=list)
    windows: list[Window] = dataclasses.field(default_factory=list)
    arrays: dict[int, Value] = dataclasses.field(default_factory=dict)
    sliced: list[int] = dataclasses.field(default_factory=list)
    index_shape: Shape = ()
    place: int = 0

    def add(self, size: Size, window: Window) -> int:
        self.padded.append(size)
        self.windows.append(window)
        return len(self.padded) - 1

    def add_array(self, index: Value, size: Size, axis: int, checked: bool) -> None:
        window = Window(0, size)
        if checked and isinstance(size, Dim) and isinstance(index, np.ndarray) and index.size:
            # A window that spans the constant indices has them checked once sizes are bound.
            reach = max(int(index.max()) + 1, -int(index.min()))
            window = Window(0, sizes.maximum(size, reach))
        self.arrays[self.add(size, window)] = wrapped_indices(
            index, window.length, axis, checked=checked
        )

    @property
    def starts(self) -> list[Size]:
        return [window.start for window in self.windows]

    @property
    def lengths(self) -> list[Size]:
        return [window.length for window in self.windows]

    @property
    def steps(self) -> list[int]:
        return [window.step for window in self.windows]

    @property
    def shape(self) -> Shape:
        kept = [self.windows[axis].length for axis in self.sliced]
        return (*kept[: self.place], *self.index_shape, *kept[self.place :])

    @property
    def order(self) -> list[int]:
        """The axes that remain of the cut array, ranked so that the indexed ones lead."""
        remaining = sorted([*self.arrays, *self.sliced])
        return [remaining.index(axis) for axis in (*self.arrays, *self.sliced)]

    @property
    def is_dynamic_window(self) -> bool:
        """Whether the indices are scalars that a gather could reach only by rearranging."""
        whole = self.windows == [Window(0, size) for size in self.padded]
        leading = whole and list(self.arrays) == list(range(len(self.arrays)))
        plain = all(self.windows[axis] == Window(0, self.padded[axis]) for axis in self.arrays)
        return not self.index_shape and not leading and plain and set(self.steps) == {1}

    def dynamic_window(self) -> tuple[list[Value], list[Size]]:
        starts = [self.arrays.get(i, start) for i, start in enumerate(self.starts)]
        lengths = [1 if i in self.arrays else n for i, n in enumerate(self.lengths)]
        return [as_value(start) for start in starts], lengths

    def cut(self, x: Value) -> Value:
        """Cut the windows from the padded array, and bring the indexed axes to the front."""
        block = strict.slice(x, self.starts, self.lengths, self.steps)
        remaining = [self.windows[axis].length for axis in sorted([*self.arrays, *self.sliced])]
        return strict.transpose(strict.reshape(block, remaining), self.order)

    def indices(self) -> list[Value]:
        return [stretch(index, self.index_shape) for index in self.arrays.values()]

    def in_range(self) -> Value:
        tests = [
            e.logical_and(e.greater_equal(index, 0), e.less(index, self.windows[axis].length))
            for axis, index in self.arrays.items()
        ]
        return functools.reduce(e.logical_and, tests)

    def index_axes(self) -> tuple[range, range]:
        """Where the indices' own axes are in a gather's result, and where NumPy has them."""
        count = len(self.index_shape)
        return range(count), range(self.place, self.place + count)


def _is_adjacent(items: list[Any]) -> bool:
    advanced = [
        i for i, item in enumerate(items) if _is_array(item) or isinstance(item, (int, Dim))
    ]
    return not advanced or advanced[-1] - advanced[0] < len(advanced)


def _mask_indices(mask: Value) -> tuple[Any, ...]:
    known = concrete(mask)
    if known is None:
        raise TraceError(
            "the shape of x[mask] depends on the values of the mask; use ts.where(mask, x, other), "
            "a reduction with where=mask, or ts.at(x)[mask].add(scalar) and its kin"
        )
    return np.nonzero(np.atleast_1d(known))


def _select(items: list[Any], shape: Shape, *, checked: bool = True) -> _Selection:
    selection, axis, place = _Selection(), 0, None
    for item in items:
        if place is None and (_is_array(item) or isinstance(item, (int, Dim))):
            place = len(selection.sliced)
        if item is None:
            selection.sliced.append(selection.add(1, Window(0, 1)))
        elif isinstance(item, slice):
            selection.sliced.append(selection.add(shape[axis], resolve_slice(item, shape[axis])))
        elif _is_mask(item):
            covered = shape[axis : axis + item.ndim] or (1,)
            for size, index in zip(covered, _mask_indices(item), strict=True):
                selection.add_array(index, size, axis, checked)
        elif _is_array(item) or item is not Ellipsis and not checked:
            selection.add_array(as_indices(item), shape[axis], axis, checked)
        elif item is not Ellipsis:
            if sizes.known(shape[axis], item) or sizes.known(item + shape[axis], -1):
                raise _out_of_range(item, axis, shape[axis])
            selection.add(shape[axis], Window(wrap_index(item, shape[axis]), 1))
        axis += _span(item)
    try:
        selection.index_shape = common_shape(*map(shape_of, selection.arrays.values()))
    except ShapeError as error:
        raise IndexingError(f"of the index arrays, {error}") from None
    selection.place = place if place is not None and _is_adjacent(items) else 0
    return selection


def read(x: Value, index: Any, fill: ArrayLike = None) -> Value:
    """Return `x[index]`, with `fill`, if that is given, where an index is out of range."""
    selection = _select(_items(index, shape_of(x)), shape_of(x), checked=fill is None)
    x = strict.reshape(x, selection.padded)
    if not selection.arrays:
        return selection.cut(x)
    if fill is None and selection.is_dynamic_window:
        starts, lengths = selection.dynamic_window()
        return strict.reshape(dynamic.dynamic_slice(x, *starts, shape=lengths), selection.shape)
    block, indices = selection.cut(x), selection.indices()
    if fill is None:
        return moveaxis(dynamic.gather(block, *indices), *selection.index_axes())
    filler, limits = as_value(fill, dtype_of(x)), shape_of(block)[: len(indices)]
    if 0 in limits:
        return stretch(filler, selection.shape)
    found = dynamic.gather(
        block, *(dynamic.clamp(i, n - 1) for i, n in zip(indices, limits, strict=True))
    )
    inside = strict.broadcast(
        stretch(selection.in_range(), selection.index_shape),
        shape_of(found),
        range(len(selection.index_shape)),
    )
    inside, found = (moveaxis(v, *selection.index_axes()) for v in (inside, found))
    return e.where(inside, found, filler)


def _without_leading_ones(value: Value, ndim: int) -> Value:
    shape = shape_of(value)
    while len(shape) > ndim and shape[0] == 1:
        shape = shape[1:]
    return strict.reshape(value, shape)


def _write_masked(x: Value, items: list[Any], value: Value, mode: str) -> Value | None:
    """Write through a traced mask by selecting, if `value` does not run along the mask."""
    arrays = [i for i, item in enumerate(items) if _is_array(item) and item.ndim or _is_mask(item)]
    if len(arrays) != 1 or not _is_mask(mask := items[arrays[0]]) or not isinstance(mask, Tracer):
        return None
    before, after = items[: arrays[0]], items[arrays[0] + 1 :]
    trailing = sum(item is None or isinstance(item, slice) for item in after)
    value = _without_leading_ones(value, 0)
    if 0 in shape_of(mask) or value.ndim > (trailing if _is_adjacent(items) else 0):
        return None
    index = (*before, *[slice(None)] * len(shape_of(mask)), *after)
    old = read(x, index)
    chosen = strict.reshape(mask, shape_of(mask) + (1,) * trailing)
    return write(x, index, e.where(chosen, _COMBINE[mode](old, value), old), "set")


def _write_dynamic_window(x: Value, selection: _Selection, value: Value, mode: str) -> Value:
    starts, lengths = selection.dynamic_window()
    old = dynamic.dynamic_slice(x, *starts, shape=lengths)
    new = _COMBINE[mode](old, strict.reshape(value, lengths))
    return dynamic.dynamic_update_slice(x, e.where(selection.in_range(), new, old), *starts)


def write(x: Value, index: Any, update: ArrayLike, mode: str) -> Value:
    """Return `x` with `update` set at, or combined by `mode` with, `x[index]`."""
    shape, dtype = shape_of(x), dtype_of(x)
    if mode != "set":
        check_holds(x, update)
    if dtype.kind == "b":
        mode = {"add": "max", "mul": "min"}.get(mode, mode)
    items, value = _items(index, shape), as_value(update, dtype)
    if (masked := _write_masked(x, items, value, mode)) is not None:
        return masked
    selection = _select(items, shape)
    value = stretch(_without_leading_ones(value, len(selection.shape)), selection.shape)
    x = strict.reshape(x, selection.padded)
    if not selection.arrays:
        block = value if mode == "set" else _COMBINE[mode](selection.cut(x), value)
    elif selection.is_dynamic_window:
        return strict.reshape(_write_dynamic_window(x, selection, value, mode), shape)
    else:
        updates = moveaxis(value, *reversed(selection.index_axes()))
        block = dynamic.scatter(selection.cut(x), updates, *selection.indices(), mode=mode)
        block = strict.transpose(block, strict.inverse_permutation(selection.order))
    block = strict.reshape(block, selection.lengths)
    if selection.windows != [Window(0, size) for size in selection.padded]:
        block = strict.update_slice(x, block, selection.starts, selection.steps)
    return strict.reshape(block, shape)
