"""NumPy arrays that traced values are written to.

Such an array keeps its old contents, and gets a shadow: a `Memory` that has the new ones. Converted
code asks for the `present` form of each value that it loads, and so finds the shadow through every
name and every view. Until that first write the array stays NumPy's.
"""

from __future__ import annotations

import contextlib
import gc
import threading
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend import aliasing, source, trees
from tensmith.frontend.aliasing import Memory, Path, Writable
from tensmith.frontend.capture.flow import regions
from tensmith.frontend.capture.indexed import Subscript
from tensmith.frontend.ops import manipulation, views
from tensmith.frontend.ops.promotion import as_value
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.tracing import Scope, Tracer, current_scope, reopened, stage

NumPyArray: TypeAlias = np.ndarray[Any, Any]
# The operation that a shadow's first value comes from.
ORIGIN = "NumPy array"


def root_of(array: NumPyArray) -> NumPyArray:
    """Return the array that owns the memory of a view."""
    root, base = array, array.base
    while base is not None:
        root = base if isinstance(base, np.ndarray) else root
        base = getattr(base, "base", None)
    return root


def _in_memory_order(root: NumPyArray) -> NumPyArray:
    axes = sorted(range(root.ndim), key=lambda axis: -root.strides[axis])
    return np.asarray(root if root.flags.c_contiguous else root.transpose(axes))


def _is_in_step(array: NumPyArray, root: NumPyArray) -> bool:
    """Tell whether each element of `array` is one element of `root`, and `root` has no gaps."""
    aligned = not any(stride % root.itemsize for stride in array.strides)
    return array.dtype == root.dtype and aligned and _in_memory_order(root).flags.c_contiguous


def _as_slices(
    array: NumPyArray, whole: NumPyArray, offset: int
) -> tuple[list[Any], list[int]] | None:
    """Return the subscript of `whole` that has the elements of `array`, and the axes' order."""
    index: list[Any] = list(map(int, np.unravel_index(offset, whole.shape)))
    axes = []
    for size, stride in zip(array.shape, array.strides, strict=True):
        if size == 1:
            continue
        fitting = [
            i for i, own in enumerate(whole.strides) if whole.shape[i] > 1 and stride % own == 0
        ]
        if not stride or not fitting or fitting[0] in axes:
            return None
        axis = fitting[0]
        step = stride // whole.strides[axis]
        last = index[axis] + (size - 1) * step
        if not 0 <= last < whole.shape[axis]:
            return None
        index[axis] = slice(index[axis], last + 1 if step > 0 else last - 1 if last else None, step)
        axes.append(axis)
    return index, [sorted(axes).index(axis) for axis in axes]


def _path_to(array: NumPyArray, whole: NumPyArray, value: Tracer) -> Path:
    """Return the lenses that take `array` from `whole`, for which `value` stands."""
    # No lens may keep the array alive, since `table_for_call` looks at which arrays still are.
    shape = array.shape
    offset = (array.ctypes.data - whole.ctypes.data) // whole.itemsize if array.size else 0
    if not offset and array.shape == whole.shape and array.flags.c_contiguous:
        return ()
    if array.size and (found := _as_slices(array, whole, offset)):
        index, order = found
        part = Subscript((*index, ...))
        if order == sorted(order) and len(order) == array.ndim:
            return (part,)
        return part, views.lens_of(
            lambda x: strict.reshape(strict.transpose(x, order), shape), part.get(value)
        )
    flat = views.lens_of(manipulation.ravel, value)
    if array.flags.c_contiguous:
        part = Subscript(slice(offset, offset + array.size))
        return (
            flat,
            part,
            views.lens_of(lambda x: strict.reshape(x, shape), part.get(flat.get(value))),
        )
    steps = [stride // whole.itemsize for stride in array.strides]
    return flat, Subscript(offset + np.tensordot(steps, np.indices(array.shape), 1))


def _refuse_write(is_item: bool) -> None:
    raise ArgumentError("assignment destination is read-only")


class _Shadow:
    """The memory that stands for a NumPy array, as long as the function of `scope` is traced."""

    def __init__(self, root: NumPyArray, scope: Scope | None) -> None:
        self.root = weakref.ref(root)
        with reopened(scope):
            self.memory = Memory(self._constant(root))
        self.memory.is_in_c_order = True
        self.memory.guard = None if root.flags.writeable else _refuse_write
        self._views: dict[Any, Writable] = {}

    @source.operation(ORIGIN)
    def _constant(self, root: NumPyArray) -> Any:
        whole = as_value(_in_memory_order(root))
        first = np.array(whole.flat[0]) if whole.size else np.zeros((), whole.dtype)
        data = _in_memory_order(root).tobytes()
        self._seen = hash(data)
        if whole.size > 1 and data == data[: whole.itemsize] * whole.size:
            return strict.broadcast(stage(first), whole.shape, ())
        return stage(whole)

    @property
    def is_written(self) -> bool:
        return self.memory.value is not self.memory.origin

    def renew(self, root: NumPyArray) -> None:
        """Start again from the array's own contents, if those have changed."""
        if self.is_written or hash(_in_memory_order(root).tobytes()) != self._seen:
            with reopened(self.memory.scope):
                self.memory.origin = self.memory.value = self._constant(root)

    def view(self, array: NumPyArray, root: NumPyArray) -> Writable:
        """Return the traced array for a view. One view always gives one object."""
        key = array.ctypes.data, array.shape, array.strides
        if key not in self._views:
            with reopened(self.memory.scope):
                origin = self.memory.origin
                path = _path_to(array, _in_memory_order(root), origin)
                for lens in path:
                    origin = lens.get(origin)
                view = self._views[key] = aliasing.fresh(origin)
            view.attach(self.memory, path, seen=self.memory.origin)
        return self._views[key]


class _Tables(threading.local):
    # By the `id` of the NumPy array. Each function that `call_user` calls has a table.
    stack: list[tuple[Scope | None, dict[int, _Shadow]]] = []
    count = 0


_tables = _Tables()


def _find(root: NumPyArray) -> _Shadow | None:
    for _, table in _tables.stack:
        shadow = table.get(id(root))
        if shadow is not None and shadow.root() is root:
            return shadow if shadow.is_written or regions.is_open(shadow.memory.scope) else None
    return None


def exist() -> bool:
    """Tell whether any array has a shadow."""
    return _tables.count > 0


def has_shadow(array: NumPyArray) -> bool:
    return _tables.count > 0 and _find(root_of(array)) is not None


def present(value: Any) -> Any:
    """Return the traced array for a NumPy array that was written to, and anything else as it is."""
    if not _tables.count or not isinstance(value, np.ndarray):
        return value
    root = root_of(value)
    shadow = _find(root)
    if shadow is None:
        return value
    shadow.memory.note_read()
    return _view(shadow, value, root) if shadow.is_written else value


def present_inside(tree: Any) -> Any:
    """Apply `present` to the leaves of a tree. If nothing changes, it stays the same object."""
    if not _tables.count or isinstance(tree, (Tracer, np.ndarray, int, float, str)):
        return present(tree)
    leaves, treedef = trees.flatten(tree)
    now = list(map(present, leaves))
    is_changed = any(new is not old for new, old in zip(now, leaves, strict=True))
    return trees.unflatten(treedef, now) if is_changed else tree


def _view(shadow: _Shadow, array: NumPyArray, root: NumPyArray) -> Writable:
    if root.dtype.kind == "c" and array.dtype == root.real.dtype and array.size:
        whole = _in_memory_order(root)
        offset = array.ctypes.data - whole.ctypes.data
        is_imaginary = bool(offset % root.itemsize)
        if whole.flags.c_contiguous and not any(x % root.itemsize for x in array.strides):
            start = offset - offset % root.itemsize
            both = shadow.view(
                np.ndarray(array.shape, root.dtype, whole, start, array.strides), root
            )
            return getattr(both, "imag" if is_imaginary else "real")  # type: ignore[no-any-return]
    if not _is_in_step(array, root):
        raise regions.error(
            "this NumPy array is a view, with another dtype or with gaps, of memory that traced "
            "values are written to; make the view after the first such write, or take a .copy()"
        )
    return shadow.view(array, root)


def writable(array: Any) -> Any:
    """Return the traced array for a NumPy array, which gets a shadow if it has none."""
    if not isinstance(array, np.ndarray):
        return array
    root = root_of(array)
    shadow = _find(root)
    if shadow is None:
        scope, table = _tables.stack[-1] if _tables.stack else (current_scope(), {})
        births = (
            region.made[id(root)][1] for region in regions.outwards() if id(root) in region.made
        )
        birth = next(births, scope)
        shadow = table[id(root)] = _Shadow(root, birth if regions.is_open(birth) else scope)
        _tables.count += 1
    elif not shadow.is_written:
        shadow.renew(root)
    return _view(shadow, array, root)


def traced(value: Any) -> Any:
    """Do what `writable` does for an array that is only to be read for now."""
    if not isinstance(value, np.ndarray):
        return value
    return (
        writable(value) if _is_in_step(value, root_of(value)) else stage(as_value(present(value)))
    )


def array_of(memory: Memory) -> NumPyArray | None:
    """Return the NumPy array that `memory` is the shadow of, if any."""
    shadows = (shadow for _, table in _tables.stack for shadow in table.values())
    return next((shadow.root() for shadow in shadows if shadow.memory is memory), None)


def give_back(memory: Memory, values: NumPyArray) -> None:
    """Put the values that a shadow turned out to have into its array, which is NumPy's again."""
    root = array_of(memory)
    shadow = None if root is None else _find(root)
    assert root is not None and shadow is not None
    _in_memory_order(root)[...] = values
    shadow.renew(root)


@contextlib.contextmanager
def on_trial() -> Iterator[None]:
    """Drop the shadows that were made in here, if that ends with an exception."""
    table = _tables.stack[-1][1]
    before = dict(table)
    try:
        yield
    except BaseException:
        table.clear()
        table.update(before)
        raise


def _outliving(table: dict[int, _Shadow]) -> list[_Shadow]:
    made = {key for region in regions.outwards() for key in region.made}
    written = [shadow for key, shadow in table.items() if shadow.is_written and key not in made]
    return [shadow for shadow in written if shadow.root() is not None]


@contextlib.contextmanager
def table_for_call() -> Iterator[None]:
    """Keep the shadows of one call, and warn at its end of those whose arrays are not its own."""
    table: dict[int, _Shadow] = {}
    saved = _tables.stack
    _tables.stack = [*saved, (current_scope(), table)]
    try:
        yield
        # An array of the function's own may linger in a cycle, most likely a young one.
        for generation in (1, 2):
            if _outliving(table):
                gc.collect(generation)
        for shadow in _outliving(table)[:1]:
            regions.unroll_for("writes to a NumPy array from outside")
            source.warn(
                "this writes traced values to a NumPy array from outside the function; the "
                "function sees them, but the array does not change; make the array inside, or "
                "pass it as an argument with inplace=True",
                shadow.memory.written_at,
            )
    finally:
        _tables.stack = saved
        _tables.count = sum(len(table) for _, table in saved)
