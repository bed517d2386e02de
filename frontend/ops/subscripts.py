"""NumPy's subscripts, read and written as slices, gathers and scatters.

An index that is known is checked here. A traced one wraps if it is negative, and otherwise reaches
its primitive as it is, so an index out of range there is always the user's mistake. A traced mask,
or a slice with a traced end, selects an axis whose length is an extent.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensmith.errors import DTypeError, IndexingError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import MAX_RANK, Node, Var
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops.lengths import true_positions
from tensmith.frontend.ops.manipulation import moveaxis
from tensmith.frontend.ops.promotion import (
    ArrayLike,
    as_index,
    as_value,
    cast,
    check_holds,
    common_shape,
    dtype_of,
    shape_of,
    stretch,
)
from tensmith.frontend.ops.ranges import sum_of
from tensmith.frontend.ops.slices import (
    Window,
    has_traced_end,
    resolve_slice,
    resolve_traced_slice,
    wrap_index,
)
from tensmith.frontend.ops.value_checks import cheaply_known
from tensmith.frontend.primitives import indexing as dynamic
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.effects import check_p, fail_if
from tensmith.frontend.sizes import Dim, Shape, Size
from tensmith.frontend.tracing import Tracer, Value, concrete

_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "set": lambda old, new: new,
    "add": e.add,
    "mul": e.multiply,
    "min": e.minimum,
    "max": e.maximum,
}
_OUT_OF_RANGE = "index {{}} is out of range for axis {}, of size {{}}"
_raising = contextvars.ContextVar("raising", default=False)


@contextlib.contextmanager
def raising() -> Iterator[None]:
    """Make a traced index that is out of range raise from the call, as it does in NumPy.

    Otherwise a read takes the nearest element, and a write is dropped.
    """
    token = _raising.set(True)
    try:
        yield
    finally:
        _raising.reset(token)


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
    known = cheaply_known(index)
    if known is not None and known.size:
        for end in (int(known.min()), int(known.max())):
            if end < 0 or sizes.known(size, end):
                raise IndexingError(
                    f"index {end} is out of range for {what}; it must be from 0 to {size - 1}"
                )


def _is_within(index: Value, low: Size, high: Size) -> bool:
    """Tell whether `index` is one integer that is certain to lie from `low` to `high`."""
    return not shape_of(index) and sum_of(index).at_least(low) and sum_of(index).at_most(high)


def _raise_unless_in_range(index: Value, size: Size, axis: int) -> None:
    if not _is_within(index, -size, size - 1):
        outside = e.logical_or(e.less(index, -size), e.greater_equal(index, size))
        message = _OUT_OF_RANGE.format(axis)
        fail_if(outside, IndexingError, message, index, stretch(as_index(size), shape_of(index)))


def checked_index(node: Node) -> tuple[Var, Var] | None:
    """Return the index and the size of the axis, if a node raises where that is out of range."""
    is_check = node.primitive is check_p and node.operands[0].type.shape == ()
    if is_check and node.params["format"] in map(_OUT_OF_RANGE.format, range(MAX_RANK)):
        return node.operands[1], node.operands[2]
    return None


def wrapped_indices(index: Value, size: Size, axis: int, *, checked: bool = True) -> Value:
    """Return integers as int64 positions in an axis, counted from its start."""
    known = cheaply_known(index) if checked else None
    if known is not None and known.size and isinstance(size, int):
        for end in (int(known.min()), int(known.max())):
            if not -size <= end < size:
                raise _out_of_range(end, axis, size)
    is_unsigned, index = dtype_of(index).kind == "u", as_index(index)
    if checked and _raising.get() and (known is None or isinstance(size, Dim)):
        _raise_unless_in_range(index, size, axis)
    if is_unsigned or known is not None and not np.any(known < 0):
        return index
    if not shape_of(index) and sum_of(index).at_least(0):
        return index
    if not shape_of(index) and sum_of(index).at_most(-1):
        return e.add(index, size)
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

    def add_mask(self, mask: Value, covered: Shape, axis: int, checked: bool) -> None:
        known = concrete(mask)
        if known is None:
            # The axes of a traced mask are indexed as one.
            size = sizes.product(covered)
            self.arrays[self.add(size, Window(0, size))] = true_positions(mask)
            return
        for size, index in zip(covered, np.nonzero(np.atleast_1d(known)), strict=True):
            self.add_array(index, size, axis, checked)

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

    @property
    def stays_in_range(self) -> bool:
        """Whether no index can be out of range where a write happens."""
        pairs = self.arrays.items()
        return all(_is_within(x, 0, self.windows[axis].length - 1) for axis, x in pairs)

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


def _is_advanced(item: Any) -> bool:
    """Tell an array or an integer, which NumPy broadcasts against each other as indices."""
    return _is_array(item) or isinstance(item, (int, Dim))


def _is_adjacent(items: list[Any]) -> bool:
    """Tell whether the advanced indices are neighbours. Otherwise NumPy puts their axes first."""
    advanced = [i for i, item in enumerate(items) if _is_advanced(item)]
    return not advanced or advanced[-1] - advanced[0] < len(advanced)


def _select(items: list[Any], shape: Shape, *, checked: bool = True) -> _Selection:
    """Turn a subscript into steps. Unless it is `checked`, an index may be out of range."""
    selection, axis, place = _Selection(), 0, None
    for item in items:
        if place is None and _is_advanced(item):
            place = len(selection.sliced)
        if item is None:
            selection.sliced.append(selection.add(1, Window(0, 1)))
        elif isinstance(item, slice):
            selection.sliced.append(selection.add(shape[axis], resolve_slice(item, shape[axis])))
        elif _is_mask(item):
            covered = shape[axis : axis + item.ndim] or (1,)
            selection.add_mask(item, covered, axis, checked)
        elif _is_array(item) or (item is not Ellipsis and not checked):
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


@dataclasses.dataclass(slots=True)
class _Block:
    """The part of an array that a subscript with a traced slice reaches, at run-time `starts`.

    `items` is the subscript that is left, for that part. `tests` tell whether the scalar indices
    that are now among the starts are in range, where that is not certain.
    """

    starts: list[Value] = dataclasses.field(default_factory=list)
    shape: list[Size] = dataclasses.field(default_factory=list)
    items: list[Any] = dataclasses.field(default_factory=list)
    tests: list[Value] = dataclasses.field(default_factory=list)

    def add(self, start: Value | Size, length: Size) -> None:
        self.starts.append(as_index(start))
        self.shape.append(length)

    def add_item(self, item: Any, axes: Shape, checked: bool) -> None:
        is_scalar = isinstance(item, (int, Dim)) or _is_array(item) and not item.ndim
        if has_traced_end(item):
            start, length, step = resolve_traced_slice(item, axes[0])
            self.add(start, length)
            item = slice(None, None, step)
        elif isinstance(item, slice) and (window := resolve_slice(item, axes[0])).step == 1:
            self.add(window.start, window.length)
            item = slice(None)
        elif is_scalar and checked and not _is_mask(item):
            index = wrapped_indices(as_indices(item), axes[0], len(self.starts))
            if not _is_within(index, 0, axes[0] - 1):
                self.tests.append(e.logical_and(e.greater_equal(index, 0), e.less(index, axes[0])))
            self.add(index, 1)
            item = 0
        else:
            for size in axes:
                self.add(0, size)
        self.items.append(item)

    def cut(self, x: Value) -> Value:
        return dynamic.dynamic_slice(x, *self.starts, shape=self.shape)


def _block(items: list[Any], shape: Shape, *, checked: bool = True) -> _Block:
    block = _Block()
    for item in items:
        block.add_item(item, shape[len(block.starts) :][: _span(item)], checked)
    return block


def read(x: Value, index: Any, fill: ArrayLike = None) -> Value:
    """Return `x[index]`, with `fill`, if that is given, where an index is out of range."""
    items = _items(index, shape_of(x))
    if any(map(has_traced_end, items)):
        block = _block(items, shape_of(x), checked=fill is None)
        return read(block.cut(x), tuple(block.items), fill)
    selection = _select(items, shape_of(x), checked=fill is None)
    x = strict.reshape(x, selection.padded)
    if not selection.arrays:
        return selection.cut(x)
    if fill is None and selection.is_dynamic_window:
        starts, lengths = selection.dynamic_window()
        return strict.reshape(dynamic.dynamic_slice(x, *starts, shape=lengths), selection.shape)
    part, indices = selection.cut(x), selection.indices()
    if fill is None:
        return moveaxis(dynamic.gather(part, *indices), *selection.index_axes())
    filler, limits = as_value(fill, dtype_of(x)), shape_of(part)[: len(indices)]
    if 0 in limits:
        return stretch(filler, selection.shape)
    found = dynamic.gather(
        part, *(dynamic.clamp(i, n - 1) for i, n in zip(indices, limits, strict=True))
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
    arrays = [i for i, x in enumerate(items) if _is_mask(x) or (_is_array(x) and x.ndim)]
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
    if not (_raising.get() or selection.stays_in_range):
        new = e.where(selection.in_range(), new, old)
    return dynamic.dynamic_update_slice(x, new, *starts)


def _write_block(x: Value, block: _Block, value: Value, mode: str) -> Value:
    old = block.cut(x)
    new = write(old, tuple(block.items), value, mode)
    if block.tests and not _raising.get():
        new = e.where(functools.reduce(e.logical_and, block.tests), new, old)
    return dynamic.dynamic_update_slice(x, new, *block.starts)


def write(x: Value, index: Any, update: ArrayLike, mode: str) -> Value:
    """Return `x` with `update` set at, or combined by `mode` with, `x[index]`."""
    shape, dtype = shape_of(x), dtype_of(x)
    if mode != "set":
        check_holds(x, update)
    if dtype.kind == "b":
        mode = {"add": "max", "mul": "min"}.get(mode, mode)
    items, value = _items(index, shape), as_value(update, dtype)
    if any(map(has_traced_end, items)):
        return _write_block(x, _block(items, shape), value, mode)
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
