"""Memory inside a kernel: pointers, strided arrays and mutable variables. Nothing is checked.

Offsets and strides count elements. Complex memory is two planes with the same offsets, and a bool
is a byte.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith.lowering.codegen.values import (
    ADDRESS,
    BOOL,
    INDEX,
    Complex,
    Index,
    Number,
    Value,
    mlir_type,
    real_dtype,
)

if TYPE_CHECKING:
    from tensmith.frontend.sizes import Shape
    from tensmith.lowering.codegen.builder import Builder

# An offset below this can be written into an address's instruction. A larger one is an operand.
_LITERAL_OFFSETS = 1 << 28
# MLIR's numbers for the orderings of atomic accesses.
_ACQUIRE, _RELEASE = 4, 5


def is_constant(index: Any, value: int) -> bool:
    """Tell whether `index` is known now to equal `value`."""
    return isinstance(index, int) and index == value


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Pointer:
    """The address of an element. `p + n` moves it, and `p[n]` reads or writes a scalar."""

    planes: tuple[Value, ...]
    dtype: np.dtype[Any]

    @property
    def k(self) -> Builder:
        return self.planes[0].k

    @property
    def real(self) -> Pointer:
        return Pointer(self.planes[:1], real_dtype(self.dtype))

    @property
    def imag(self) -> Pointer:
        return Pointer(self.planes[1:], real_dtype(self.dtype))

    @property
    def _stored(self) -> np.dtype[Any]:
        return np.dtype(np.uint8) if self.dtype == BOOL else real_dtype(self.dtype)

    def cast(self, dtype: Any) -> Pointer:
        """Point to the same bytes as another real dtype."""
        return Pointer(self.planes[:1], np.dtype(dtype))

    def __add__(self, offset: Index) -> Pointer:
        if is_constant(offset, 0):
            return self
        if isinstance(offset, Value):
            index, types = offset.astype(INDEX).name, "(!llvm.ptr, i64)"
        elif abs(offset) < _LITERAL_OFFSETS:
            index, types = str(offset), "(!llvm.ptr)"
        else:
            index, types = self.k.value(offset).name, "(!llvm.ptr, i64)"
        tail = f"[{index}] : {types} -> !llvm.ptr, {mlir_type(self._stored)}"
        moved = [self.k.pure(f"llvm.getelementptr {p.name}{tail}", ADDRESS) for p in self.planes]
        return Pointer(tuple(moved), self.dtype)

    def __getitem__(self, offset: Index) -> Number:
        return self.load(offset)

    def __setitem__(self, offset: Index, value: Any) -> None:
        self.store(value, offset)

    def load(self, offset: Index = 0, lanes: int = 1, *, stride: Index = 1) -> Number:
        """Read `lanes` elements, `stride` apart. A vector `offset` gathers."""
        k = self.k
        if len(self.planes) == 2:
            return Complex(*(p.load(offset, lanes, stride=stride) for p in (self.real, self.imag)))
        if isinstance(offset, Value) and offset.lanes > 1:
            return k.vector([self[offset.lane(i)] for i in range(offset.lanes)])
        start = self + offset
        if lanes > 1 and not is_constant(stride, 1):
            return start._load_strided(lanes, stride)
        stored, address = self._stored, start.planes[0]
        text = f"<{{alignment = {stored.itemsize} : i64}}> : (!llvm.ptr) -> "
        text = f'"llvm.load"({address.name}) {text}{mlir_type(stored, lanes)}'
        return k.effect(text, stored, lanes).astype(self.dtype)

    def _load_strided(self, lanes: int, stride: Index) -> Number:
        if is_constant(stride, 0):
            return self[0].splat(lanes)
        if is_constant(stride, -1):
            return self.load(1 - lanes, lanes).shuffle(range(lanes - 1, -1, -1))
        if is_constant(stride, 2):
            # The two loads overlap, so that nothing past the last element is read.
            picks = [2 * i + (2 * i >= lanes) for i in range(lanes)]
            return self.load(0, lanes).shuffle(picks, self.load(lanes - 1, lanes))
        return self.k.vector([self[stride * i if i else 0] for i in range(lanes)])

    def store(self, value: Any, offset: Index = 0, *, stride: Index = 1) -> None:
        """Write a scalar or a vector, as `load` reads one."""
        k = self.k
        value = k.value(value, self.dtype)
        if len(self.planes) == 2:
            self.real.store(value.real, offset, stride=stride)
            self.imag.store(value.imag, offset, stride=stride)
            return
        assert value.dtype == self.dtype, f"{value.dtype} is stored in {self.dtype}"
        start = self + offset
        if value.lanes > 1 and not is_constant(stride, 1):
            for i in range(value.lanes):
                start[stride * i if i else 0] = value.lane(i)
            return
        value, address = value.astype(self._stored), start.planes[0]
        alignment = f"<{{alignment = {value.dtype.itemsize} : i64}}>"
        operands = f"({value.name}, {address.name})"
        k.emit(f'"llvm.store"{operands} {alignment} : ({value.type}, !llvm.ptr) -> ()')

    def atomic_load(self) -> Value:
        """Read an int64 that other threads write, and then see what they wrote before it."""
        order = f"<{{alignment = 8 : i64, ordering = {_ACQUIRE} : i64}}>"
        text = f'"llvm.load"({self.planes[0].name}) {order} : (!llvm.ptr) -> i64'
        return self.k.effect(text, INDEX)

    def atomic_store(self, value: Index) -> None:
        """Write an int64 for `atomic_load`."""
        operands = f"({self.k.value(value).name}, {self.planes[0].name})"
        order = f"<{{alignment = 8 : i64, ordering = {_RELEASE} : i64}}>"
        self.k.emit(f'"llvm.store"{operands} {order} : (i64, !llvm.ptr) -> ()')

    def atomic_update(self, operation: str, value: Index) -> Value:
        """Change an int64 by "add", "sub" or "xchg", and return what it held."""
        operands = f"{self.planes[0].name}, {self.k.value(value).name}"
        text = f"llvm.atomicrmw {operation} {operands} acq_rel : !llvm.ptr, i64"
        return self.k.effect(text, INDEX)

    def prefetch(self, offset: Index = 0) -> None:
        """Ask for a cache line. The address need not be valid."""
        # LLVM's hints: for reading, to be kept in every cache, and of data.
        hints = [self.k.constant(hint, np.int32) for hint in (0, 3, 1)]
        for plane in (self + offset).planes:
            self.k.call_intrinsic("prefetch", [plane, *hints], None)


def row_major(shape: Sequence[Any]) -> tuple[Any, ...]:
    """Return the strides of a dense array."""
    strides: list[Any] = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A strided array. Indexing reads or writes a scalar, or gives a view as in NumPy.

    Negative indices do not wrap and slices are not clamped. `sizes` is the shape as the graph has
    it (ints and symbolic sizes), for sizing scratch memory; only a rule's own buffers have it.
    """

    pointer: Pointer
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    sizes: Shape = ()

    @staticmethod
    def dense(pointer: Pointer, shape: Sequence[Index]) -> Buffer:
        return Buffer(pointer, tuple(shape), row_major(shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pointer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def real(self) -> Buffer:
        return dataclasses.replace(self, pointer=self.pointer.real)

    @property
    def imag(self) -> Buffer:
        return dataclasses.replace(self, pointer=self.pointer.imag)

    @property
    def T(self) -> Buffer:
        """The view with the last two axes swapped."""
        return self.transpose([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def transpose(self, axes: Sequence[int]) -> Buffer:
        shape = tuple(self.shape[axis] for axis in axes)
        sizes = tuple(self.sizes[axis] for axis in axes) if self.sizes else ()
        return Buffer(self.pointer, shape, tuple(self.strides[axis] for axis in axes), sizes)

    def batched(self, rank: int) -> Buffer:
        """View a dense array as one batch axis followed by its last `rank` axes."""
        split = self.ndim - rank
        count: Any = 1
        size: Any = 1
        for axis in range(split):
            count, size = count * self.shape[axis], size * (self.sizes[axis] if self.sizes else 1)
        shape = (count, *self.shape[split:])
        sizes = (size, *self.sizes[split:]) if len(self.sizes) == self.ndim else ()
        return Buffer(self.pointer, shape, row_major(shape), sizes)

    def dynamic(self) -> Buffer:
        """Forget the constant sizes, and strides but 1, so that one `@kernel` serves them all."""
        value = self.pointer.k.value
        strides = tuple(s if is_constant(s, 1) else value(s) for s in self.strides)
        return Buffer(self.pointer, tuple(map(value, self.shape)), strides)

    def at(self, *index: Index) -> Pointer:
        """Return the address of an element. Missing indices are 0."""
        fixed: int = 0
        moving: Index = 0
        for i, stride in zip(index, self.strides, strict=False):
            if isinstance(i, int) and isinstance(stride, int):
                fixed += i * stride
            elif not is_constant(i, 0) and not is_constant(stride, 0):
                moving = moving + i * stride
        return self.pointer + moving + fixed

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        index += (slice(None),) * (self.ndim - len(index))
        starts, shape, strides = [], [], []
        for item, size, stride in zip(index, self.shape, self.strides, strict=True):
            if isinstance(item, slice):
                assert item.step is None
                start = 0 if item.start is None else item.start
                shape.append((size if item.stop is None else item.stop) - start)
                strides.append(stride)
                item = start
            starts.append(item)
        pointer = self.at(*starts)
        return Buffer(pointer, tuple(shape), tuple(strides)) if shape else pointer[0]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.at(*(index if isinstance(index, tuple) else (index,)))[0] = value

    def load(self, *index: Index, lanes: int, axis: int = -1) -> Number:
        """Read a vector that starts at `index` and runs along `axis`."""
        return self.at(*index).load(0, lanes, stride=self.strides[axis])

    def store(self, value: Any, *index: Index, axis: int = -1) -> None:
        self.at(*index).store(value, stride=self.strides[axis])


class Variable:
    """A register that loops and branches can change: `total.value += x`."""

    __slots__ = ("dtype", "lanes", "slots")

    def __init__(self, k: Builder, initial: Number) -> None:
        self.dtype, self.lanes = initial.dtype, initial.lanes
        self.slots = [k.function.slot(part.type) for part in self._parts(initial)]
        self.value = initial

    def _parts(self, value: Number) -> list[Value]:
        return [value.real, value.imag] if self.dtype.kind == "c" else [value]

    @property
    def value(self) -> Number:
        dtype = real_dtype(self.dtype)
        tail = f": !llvm.ptr -> {mlir_type(dtype, self.lanes)}"
        parts = [s.k.effect(f"llvm.load {s.name} {tail}", dtype, self.lanes) for s in self.slots]
        return Complex(*parts) if len(parts) == 2 else parts[0]

    @value.setter
    def value(self, value: Any) -> None:
        k = self.slots[0].k
        parts = self._parts(k.value(value, self.dtype))
        for slot, part in zip(self.slots, parts, strict=True):
            assert part.dtype == real_dtype(self.dtype), f"{part.dtype} is put in {self.dtype}"
            part = part.splat(self.lanes)
            k.emit(f"llvm.store {part.name}, {slot.name} : {part.type}, !llvm.ptr")
