"""The kernel builder: Python that reads as an algorithm, and emits it as MLIR's LLVM dialect.

    @kernel()
    def norm(k: Builder, x: Buffer) -> Value:
        total = k.variable(0, real_dtype(x.dtype))
        with k.loop(x.shape[0]) as i:
            total.value += x[i].abs2()
        return total.value.sqrt()

A Python loop unrolls, and `k.loop` stays a loop; LLVM neither unrolls nor vectorises. A value made
inside a loop or branch ends with it, so results leave through a `Variable` or memory. Sizes are an
`Index`: an `int` when they are known now, and otherwise a `Value`.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Dim, Size, size_to_json
from tensmith.frontend.transforms.extents import ceiling
from tensmith.lowering.codegen import host, team
from tensmith.lowering.codegen.functions import (
    Callee,
    Definition,
    Function,
    Linkage,
    cover,
    kernel,
    result_type,
)
from tensmith.lowering.codegen.memory import Buffer, Pointer, Variable, is_constant, row_major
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
from tensmith.lowering.target import Target
from tensmith.runtime import abi
from tensmith.runtime.monitor import Site
from tensmith.runtime.sizes import Arithmetic, fold

__all__ = [
    "Buffer",
    "Builder",
    "Complex",
    "Index",
    "Number",
    "Pointer",
    "Value",
    "Variable",
    "is_constant",
    "kernel",
    "real_dtype",
]

BYTE = np.dtype(np.uint8)
# Scratch arrays start at a cache line, which is also the widest vector.
ALIGNMENT = 64


def _literal(number: Any, dtype: np.dtype[Any]) -> str:
    if dtype == BOOL:
        return "true" if number else "false"
    if dtype.kind == "f":
        with np.errstate(all="ignore"):
            bits = int(np.array(number, dtype).view(f"u{dtype.itemsize}"))
        return f"0x{bits:0{2 * dtype.itemsize}X}"
    assert number == int(number), f"{number} is no {dtype}"
    # MLIR's integers have no sign, so any number is wrapped into the signed range.
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


class Builder:
    """Collects the functions and tables of one module. `symbols` are the run-time sizes' names."""

    function: Function

    def __init__(self, target: Target) -> None:
        self.target = target
        self.symbols: Sequence[str] = ()
        self.definitions: list[Definition] = []
        # The name of each definition, by its body, and by the instruction that takes its address.
        self.names: dict[str, str] = {}
        self.addressed: dict[str, str] = {}
        self.kernels: dict[Any, tuple[Callee, Any]] = {}
        self.written_in_place: set[Any] = set()
        # Rises whenever a parallel region is emitted, or a function that has one is called.
        self.regions = 0
        # The checks, prints and callbacks of the graph that is being emitted.
        self.sites: list[Site] = []

    # Instructions

    def emit(self, text: str) -> None:
        self.function.lines.append(text)

    def effect(self, text: str, dtype: np.dtype[Any], lanes: int = 1) -> Value:
        """Emit an instruction that has a result."""
        value = Value(self, self.function.fresh(), dtype, lanes)
        self.function.lines.append(f"{value.local_name} = {text}")
        return value

    def pure(self, text: str, dtype: np.dtype[Any], lanes: int = 1) -> Value:
        """Emit an instruction that depends on its operands alone, unless its result is at hand."""
        for available in self.function.available:
            if (value := available.get(text)) is not None:
                return value if value.dtype == dtype else Value(self, value.name, dtype, lanes)
        value = available[text] = self.effect(text, dtype, lanes)
        return value

    def call_intrinsic(
        self,
        name: str,
        operands: Sequence[Value],
        dtype: np.dtype[Any] | None,
        lanes: int = 1,
        *,
        pure: bool = True,
    ) -> Value:
        """Call `llvm.<name>` with operands and a result of any types."""
        names, types = ", ".join(v.name for v in operands), ", ".join(v.type for v in operands)
        text = f'llvm.call_intrinsic "llvm.{name}"({names}) : ({types}) -> '
        if dtype is None:
            self.emit(text + "()")
            return operands[0]
        return (self.pure if pure else self.effect)(text + mlir_type(dtype, lanes), dtype, lanes)

    def intrinsic(self, name: str, *operands: Any) -> Value:
        """Call `llvm.<name>` with operands and a result of one type."""
        matched = self.match(*operands)
        return self.call_intrinsic(name, matched, matched[0].dtype, matched[0].lanes)

    # Values

    def constant(self, number: Any, dtype: Any, lanes: int = 1) -> Number:
        """Return a constant. A sequence gives one lane for each of its items."""
        dtype = np.dtype(dtype)
        if dtype.kind == "c":
            parts = np.real(number), np.imag(number)
            return Complex(*(self.constant(part, real_dtype(dtype), lanes) for part in parts))
        items = list(number) if np.ndim(number) else [number]
        lanes = max(lanes, len(items))
        text, type = ", ".join(_literal(item, dtype) for item in items), mlir_type(dtype, lanes)
        if lanes > 1:
            text = f"dense<[{text}]> : {type}" if len(items) > 1 else f"dense<{text}> : {type}"
        elif dtype != BOOL:
            text = f"{text} : {type}"
        return self.function.early(
            f"llvm.mlir.constant({text}) : {type}", dtype, lanes, literal=True
        )

    def value(self, item: Any, dtype: Any = None) -> Number:
        """Make a run-time value of a size, or of a number (by default int64, bool or float64)."""
        if isinstance(item, (Value, Complex)):
            return item
        if isinstance(item, Dim):
            return self.size(item)
        return self.constant(item, np.asarray(item).dtype if dtype is None else dtype)

    def match(self, *items: Any) -> list[Value]:
        """Bring real values and Python numbers to one dtype and one number of lanes."""
        values = [item for item in items if isinstance(item, Value)] or [self.value(items[0])]
        dtype, lanes = values[0].dtype, max(value.lanes for value in values)
        assert all(v.dtype == dtype for v in values), f"dtypes differ: {[v.dtype for v in values]}"
        return [
            item.splat(lanes) if isinstance(item, Value) else self.constant(item, dtype, lanes)
            for item in items
        ]

    def vector(self, scalars: Sequence[Number]) -> Number:
        """Put scalars side by side."""
        if isinstance(scalars[0], Complex):
            parts = [s.real for s in scalars], [s.imag for s in scalars]
            return Complex(*map(self.vector, parts))
        result = self.constant(0, scalars[0].dtype, len(scalars))
        for i, scalar in enumerate(scalars):
            result = result.with_lane(i, scalar)
        return result

    def iota(self, lanes: int, dtype: Any = INDEX) -> Value:
        """Return the vector 0, 1, 2, ..."""
        return self.constant(range(lanes), dtype)  # type: ignore[no-any-return]

    def select(self, condition: Value | bool, a: Any, b: Any) -> Number:
        """Choose lane by lane. Pointers can be chosen too."""
        if not isinstance(condition, Value):
            return a if condition else b
        if isinstance(a, Pointer):
            planes = zip(a.planes, b.planes, strict=True)
            return Pointer(tuple(self.select(condition, p, q) for p, q in planes), a.dtype)
        if isinstance(a, Complex) or isinstance(b, Complex):
            parts = (a.real, b.real), (a.imag, b.imag)
            return Complex(*(self.select(condition, p, q) for p, q in parts))
        a, b = self.match(a, b)
        if a.lanes < condition.lanes:
            a, b = a.splat(condition.lanes), b.splat(condition.lanes)
        text = f"llvm.select {condition.name}, {a.name}, {b.name} : {condition.type}, {a.type}"
        return self.pure(text, a.dtype, a.lanes)

    def minimum(self, a: Any, b: Any) -> Number:
        """Return `a if a < b else b`, so `b` where either is NaN. Two ints give an int."""
        return self.select(a < b, a, b)

    def maximum(self, a: Any, b: Any) -> Number:
        """Return `a if a > b else b`, so `b` where either is NaN. Two ints give an int."""
        return self.select(a > b, a, b)

    def fma(self, a: Any, b: Any, c: Any) -> Number:
        """Return `a * b + c`, rounded once if `target.fma`."""
        if isinstance(a, Complex) and isinstance(b, Complex):
            real = self.fma(-a.imag, b.imag, self.fma(a.real, b.real, c.real))
            return Complex(real, self.fma(a.imag, b.real, self.fma(a.real, b.imag, c.imag)))
        if any(isinstance(x, Complex) for x in (a, b, c)) or not self.target.fma:
            return a * b + c
        a, b, c = self.match(a, b, c)
        return self.intrinsic("fma", a, b, c) if a.dtype.kind == "f" else a * b + c

    def variable(self, initial: Any, dtype: Any = None, lanes: int = 1) -> Variable:
        """Make a mutable register, of the type of `initial` unless that is a Python number."""
        value = self.value(initial, dtype)
        return Variable(self, value.splat(max(lanes, value.lanes)))

    def size(self, size: Size) -> Index:
        """Return a size of the graph, computed from the call's sizes if it is symbolic."""

        def lookup(name: str) -> Value:
            if name == abi.WORKERS_SYMBOL:
                return self.header(abi.WORKERS)
            if sizes.is_extent(name):
                return self.function.extent(name)
            return self.header(abi.HEADER + self.symbols.index(name))

        def apply(name: str, a: Index, b: Index) -> Any:
            if name in ("min", "max"):
                return self.minimum(a, b) if name == "min" else self.maximum(a, b)
            if name in ("add", "mul"):
                return a + b if name == "add" else a * b
            # The machine's division rounds toward zero, and Python's down.
            rest = a % b
            behind = self.value((rest != 0) & ((rest ^ b) < 0)).astype(INDEX)
            return a // b - behind if name == "floordiv" else rest + behind * b

        def if_zero(test: Index, a: Index, b: Index) -> Any:
            return self.select(test == 0, a, b)

        folded: Index = fold(size_to_json(size), Arithmetic(int, lookup, apply, if_zero))
        return folded

    @contextlib.contextmanager
    def extent(self, name: str, length: Value) -> Iterator[None]:
        """Give an extent its number, for the sizes in the block."""
        self.function.defined[name] = length
        yield
        del self.function.defined[name]

    def header(self, slot: int) -> Value:
        """Read a word of the call's context."""
        place = f"{self.function.context.name}[{slot}] : (!llvm.ptr) -> !llvm.ptr, i64"
        address = self.function.early(f"llvm.getelementptr {place}", ADDRESS)
        return self.function.early(f"llvm.load {address.name} : !llvm.ptr -> i64", INDEX)

    # Control flow

    @contextlib.contextmanager
    def _region(self) -> Iterator[None]:
        self.function.available.append({})
        yield
        self.function.available.pop()

    @contextlib.contextmanager
    def loop(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
        """Loop as `range` does. A `step` that is not known now must be positive."""
        first, last = map(self.value, (0, start) if stop is None else (start, stop))
        head, i = self.function.fresh("^"), Value(self, self.function.fresh(), INDEX)
        self.emit(f"llvm.br {head}({first.name} : i64)")
        self.emit(f"{head}({i.name}: i64):")
        with self._until(head):
            self.leave(i <= last if isinstance(step, int) and step < 0 else i >= last)
            yield i
            self.emit(f"llvm.br {head}({(i + step).name} : i64)")

    @contextlib.contextmanager
    def forever(self) -> Iterator[None]:
        """Loop until `leave` says otherwise."""
        head = self.function.fresh("^")
        self.emit(f"llvm.br {head}")
        self.emit(f"{head}:")
        with self._until(head):
            yield
            self.emit(f"llvm.br {head}")

    @contextlib.contextmanager
    def _until(self, head: str) -> Iterator[None]:
        self.function.exits.append(f"{head}_end")
        with self._region():
            yield
        self.emit(f"{self.function.exits.pop()}:")

    def leave(self, condition: Value | bool = True) -> None:
        """Break out of the innermost loop if `condition` holds."""
        rest = self.function.fresh("^")
        self.emit(f"llvm.cond_br {self.value(condition).name}, {self.function.exits[-1]}, {rest}")
        self.emit(f"{rest}:")

    def return_if(self, stopped: Value | bool) -> None:
        """Leave a function that has no results, and its callers too. The call has been stopped."""
        label = self.function.fresh("^")
        self.emit(
            f"llvm.cond_br {self.value(stopped).name} weights([1, 1000]), {label}, {label}_on"
        )
        self.function.lines += [f"{label}:", "llvm.return", f"{label}_on:"]
        self.function.stops = True

    @contextlib.contextmanager
    def when(self, condition: Value | bool, *, rare: bool = False) -> Iterator[None]:
        """Run the block if a scalar `condition` holds. `otherwise` may follow at once."""
        label, weights = self.function.fresh("^"), " weights([1, 1000])" if rare else ""
        self.emit(f"llvm.cond_br {self.value(condition).name}{weights}, {label}, {label}_else")
        self.emit(f"{label}:")
        with self._region():
            yield
        jump = f"llvm.br {label}_end"
        self.function.lines += [jump, f"{label}_else:", jump, f"{label}_end:"]

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        lines = self.function.lines
        assert lines[-3].endswith("_else:"), "code stands between when and otherwise"
        ending = lines[-2:]
        del lines[-2:]
        with self._region():
            yield
        lines += ending

    # Threads

    @property
    def threaded(self) -> bool:
        """Whether `parallel` uses threads here. Inside a parallel task it does not."""
        return self.function.threaded

    @property
    def workers(self) -> Index:
        """The number of threads that `parallel` may use. Results must not depend on it."""
        return self.header(abi.WORKERS) if self.threaded else 1

    @contextlib.contextmanager
    def parallel(self, count: Index, *, alternates: bool = False) -> Iterator[Value]:
        """Run the block for each task from 0 to `count`, on any threads, and wait for all.

        That costs about a microsecond, and next to nothing if `count` turns out to be 1. A thread
        takes neighbouring tasks, then steals. Each task has its own `scratch`. `alternates` is for
        a kernel that is often run on the same large matrix again; see `team.py`.
        """
        if not self.threaded or (isinstance(count, int) and count <= 1):
            with self.loop(count) as task, self.frame():
                yield task
            return
        with self.writing(Function(self, threaded=False, parent=self.function)) as inner:
            inner.slots = inner.parameter(ADDRESS)
            yield inner.parameter(INDEX)
            callee = self.finish("task", [], inline=False)
        slots = self._hand_over(inner)
        self.regions += 1
        self.function.forks = True
        share = (callee.need + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
        with self.frame():
            stacks = self._reserve(share * sizes.symbol(abi.WORKERS_SYMBOL))
            job = self.address_of(callee.name), slots, stacks.planes[0]
            team.share_out(
                self,
                *job,
                self.value(share),
                self.value(count),
                stops=callee.stops,
                alternates=alternates,
            )
        if callee.stops:
            self.return_if(host.is_stopped(self))

    @contextlib.contextmanager
    def outlined(self) -> Iterator[None]:
        """Put the block in a function of its own, which keeps LLVM's time linear."""
        with self.writing(Function(self, threaded=self.threaded, parent=self.function)) as inner:
            inner.slots = inner.parameter(ADDRESS)
            yield
            callee = self.finish("section", [], inline=False)
        self.call(callee, [self._hand_over(inner)])

    def _hand_over(self, inner: Function) -> Value:
        """Store the values that an inner function took from outside, and return their address."""
        slots = Pointer((self.function.slot("i64", inner.captured_bytes // 8 + 1),), BYTE)
        for value, offset, _ in inner.captured.values():
            operands = f"({value.name}, {(slots + offset).planes[0].name})"
            types = f"({value.type}, !llvm.ptr) -> ()"
            self.emit(f'"llvm.store"{operands} <{{alignment = 8 : i64}}> : {types}')
        return slots.planes[0]

    # Memory

    def _reserve(self, count: Size) -> Pointer:
        """Take `count` bytes of scratch memory. After a run-time size, the code must align them."""
        function, count = self.function, ceiling(count)
        start = Pointer((function.stack,), BYTE) + self.size(function.top)
        if isinstance(function.top, Dim):
            text = f"llvm.ptrtoint {start.planes[0].name} : !llvm.ptr to i64"
            start += -self.pure(text, INDEX) & ALIGNMENT - 1
            function.top += ALIGNMENT
        function.top += -(-count // ALIGNMENT) * ALIGNMENT if isinstance(count, int) else count
        function.need = cover(function.need, function.top)
        return start

    def scratch(self, dtype: Any, *shape: Size) -> Buffer:
        """Reserve dense, aligned, uninitialised memory until the function or `frame` ends.

        The shape is ints and symbolic sizes, never run-time values: a kernel that is shared
        between sizes takes its workspace from its caller. An extent takes the room of its bound.
        """
        dtype, count = np.dtype(dtype), sizes.product(shape) * real_dtype(dtype).itemsize
        planes = [self._reserve(count).planes[0] for _ in range(1 + (dtype.kind == "c"))]
        extents, strides = (tuple(map(self.size, s)) for s in (shape, row_major(shape)))
        return Buffer(Pointer(tuple(planes), dtype), extents, strides, shape)

    @contextlib.contextmanager
    def frame(self) -> Iterator[None]:
        """Give back, at the block's end, the scratch memory reserved inside it."""
        function, top = self.function, self.function.top
        yield
        function.top = top

    def local(self, dtype: Any, *shape: int) -> Buffer:
        """Reserve a small array on the machine stack. With constant indices it is registers."""
        dtype, count = np.dtype(dtype), functools.reduce(operator.mul, shape, 1)
        element = mlir_type(BYTE if dtype == BOOL else real_dtype(dtype))
        planes = [self.function.slot(element, count) for _ in range(1 + (dtype.kind == "c"))]
        return Buffer(Pointer(tuple(planes), dtype), shape, row_major(shape), shape)

    def table(self, array: np.ndarray[Any, Any]) -> Buffer:
        """Store a constant array in the module."""
        planes = []
        for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
            data = part.tobytes() or b"\0"
            contents = f'(dense<"0x{data.hex()}"> : tensor<{len(data)}xi8>)'
            text = f"{contents} {{alignment = 64 : i64}} : !llvm.array<{len(data)} x i8>"
            planes.append(self.address_of(self.define("table", Definition(Linkage.TABLE, text))))
        pointer = Pointer(tuple(planes), array.dtype)
        return Buffer(pointer, array.shape, row_major(array.shape), array.shape)

    def pointer(self, address: Value, dtype: Any) -> Pointer:
        """Turn an integer into a pointer."""
        plane = self.pure(f"llvm.inttoptr {address.name} : i64 to !llvm.ptr", ADDRESS)
        return Pointer((plane,), np.dtype(dtype))

    # Functions

    def define(self, hint: str, definition: Definition) -> str:
        """Add a function or a table to the module, unless it is there, and return its name."""
        if definition.body not in self.names:
            name = f"@{re.sub('[^A-Za-z0-9_]', '', hint)}_{len(self.names)}"
            self.names[definition.body] = name
            self.definitions.append(definition._replace(name=name))
        return self.names[definition.body]

    def address_of(self, name: str) -> Value:
        text = f"llvm.mlir.addressof {name} : !llvm.ptr"
        self.addressed[text] = name
        return self.function.early(text, ADDRESS, literal=True)

    @contextlib.contextmanager
    def writing(self, function: Function) -> Iterator[Function]:
        """Send instructions to a new function."""
        saved, self.function = getattr(self, "function", function), function
        function.context, function.stack = function.parameter(ADDRESS), function.parameter(ADDRESS)
        yield function
        self.function = saved

    def finish(
        self, hint: str, results: Sequence[Value], *, inline: bool | None, distinct: bool = False
    ) -> Callee:
        """End the function that is being written, and add it to the module."""
        attributes = {None: "", True: "always_inline, ", False: "no_inline, "}[inline]
        attributes += 'sym_visibility = "private"'
        if self.target.isa.probes_stack:
            attributes += ', passthrough = [["probe-stack", "inline-asm"]]'
        function, linkage = self.function, Linkage.APART if inline is False else Linkage.INLINABLE
        name = self.define(
            hint, function.definition(linkage, results, attributes, distinct=distinct)
        )
        return Callee(
            name, results, function.need, function.forks, function.stops, (*function.extents,)
        )

    def call(self, callee: Callee, arguments: Sequence[Value]) -> list[Value]:
        """Call a finished function, and return its results."""
        with self.frame():
            stack = (
                self.function.stack if callee.need == 0 else self._reserve(callee.need).planes[0]
            )
        self.function.uses.append(callee.name)
        self.regions += callee.forks
        self.function.forks |= callee.forks
        lengths = map(self.function.extent, callee.extents)
        passed = [self.function.context, stack, *arguments, *lengths]
        names, types = ", ".join(v.name for v in passed), ", ".join(v.type for v in passed)
        returned = result_type(callee.results)
        text = f"llvm.call {callee.name}({names}) : ({types}) -> {returned}"
        if not callee.results:
            self.emit(text)
            if callee.stops:
                self.return_if(host.is_stopped(self))
            return []
        result = self.effect(text, callee.results[0].dtype, callee.results[0].lanes)
        if len(callee.results) == 1:
            return [result]
        return [
            self.effect(f"llvm.extractvalue {result.name}[{i}] : {returned}", r.dtype, r.lanes)
            for i, r in enumerate(callee.results)
        ]
