"""The functions of a kernel module, and `@kernel`, which emits a piece of code once.

Every function takes two hidden pointers first: the call's context, and the start of the scratch
memory that it and its callees may use. Functions with the same text are emitted once.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from tensmith.frontend import sizes
from tensmith.frontend.sizes import Dim, Size
from tensmith.lowering.codegen.memory import Buffer, Pointer
from tensmith.lowering.codegen.values import ADDRESS, INDEX, Complex, Value

if TYPE_CHECKING:
    from tensmith.lowering.codegen.builder import Builder

F = TypeVar("F", bound=Callable[..., Any])


def cover(a: Size, b: Size) -> Size:
    """Return a size that is at least both, without nesting one `max` inside another."""
    if sizes.known(a, b):
        return b
    if sizes.known(b, a):
        return a
    ours, theirs = dict(sizes.terms_of(a)), dict(sizes.terms_of(b))
    total: Size = 0
    for monomial in {**ours, **theirs}:
        term = Dim(((monomial, 1),)) if monomial else 1
        if not sizes.known(0, term):
            return sizes.plain(a + b)
        total += term * max(ours.get(monomial, 0), theirs.get(monomial, 0))
    return total


class Linkage(enum.Enum):
    """What a definition is, which decides the shards that it goes into."""

    TABLE = enum.auto()
    # A function that LLVM may inline, and one that it may not.
    INLINABLE = enum.auto()
    APART = enum.auto()
    EXPORT = enum.auto()


class Definition(NamedTuple):
    """A function or a table of the module. `body` is all of its text that follows its name.

    `uses` has the name of another definition for each time that it is mentioned. `parameters` and
    `result` are a function's types.
    """

    linkage: Linkage
    body: str
    uses: Sequence[str] = ()
    parameters: Sequence[str] = ()
    result: str = ""
    name: str = ""

    def text(self) -> str:
        if self.linkage is Linkage.TABLE:
            return f"llvm.mlir.global private constant {self.name}{self.body}"
        visibility = "" if self.linkage is Linkage.EXPORT else "internal "
        return f"llvm.func {visibility}{self.name}{self.body}"


class Function:
    """A function that is being written.

    `top` is the scratch memory in use at this point, and `need` the most that was, in bytes. A
    function with a `parent` may use the parent's values: they are passed in an array of slots.
    """

    context: Value
    stack: Value
    slots: Value

    def __init__(self, k: Builder, *, threaded: bool, parent: Function | None = None) -> None:
        self.k = k
        self.threaded = threaded
        self.parent = parent
        self.parameters: list[Value] = []
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.count = 0
        self.uses: list[str] = []
        # Values by their instruction: those of the prologue, and those of each open block.
        self.everywhere: dict[str, Value] = {}
        self.available: list[dict[str, Value]] = [{}]
        # The label after each open loop.
        self.exits: list[str] = []
        # By the id of a parent's value: that value, its offset among the slots, and the copy here.
        self.captured: dict[int, tuple[Value, int, Value]] = {}
        self.captured_bytes = 0
        # The extents that it defines at this point, and those that it takes as last parameters.
        self.defined: dict[str, Value] = {}
        self.extents: dict[str, Value] = {}
        self.forks = False
        # Whether it may return early, because the call has been stopped.
        self.stops = False
        self.top: Size = 0
        self.need: Size = 0

    @property
    def in_loop(self) -> bool:
        """Whether the code being written is inside a loop, here or in the parent."""
        return bool(self.exits) or (self.parent is not None and self.parent.in_loop)

    def fresh(self, sigil: str = "%") -> str:
        self.count += 1
        return f"{sigil}v{self.count}"

    def parameter(self, dtype: Any, lanes: int = 1) -> Value:
        self.parameters.append(Value(self.k, self.fresh(), dtype, lanes))
        return self.parameters[-1]

    def extent(self, name: str) -> Value:
        """Return the number of an extent, which comes from the caller unless it is defined here."""
        if name in self.defined:
            return self.defined[name]
        if self.parent is not None:
            return self.parent.extent(name)
        if name not in self.extents:
            self.extents[name] = self.parameter(INDEX)
        return self.extents[name]

    def early(self, text: str, dtype: Any, lanes: int = 1, *, literal: bool = False) -> Value:
        """Define a value once, at the function's start."""
        if text not in self.everywhere:
            self.everywhere[text] = Value(self.k, self.fresh(), dtype, lanes)
            self.prologue.append(f"{self.everywhere[text].local_name} = {text}")
            if text in self.k.addressed:
                self.uses.append(self.k.addressed[text])
        name = self.everywhere[text].local_name
        return Value(self.k, name, dtype, lanes, text if literal else "")

    def slot(self, type: str, count: int = 1) -> Value:
        """Reserve room on the machine stack."""
        value, length = Value(self.k, self.fresh(), ADDRESS), self.k.value(count).name
        self.prologue.append(f"{value.name} = llvm.alloca {length} x {type} : (i64) -> !llvm.ptr")
        return value

    def reach(self, value: Value) -> Value:
        """Return this function's copy of another function's value."""
        if value.literal:
            return self.early(value.literal, value.dtype, value.lanes, literal=True)
        assert self.parent is not None, "a @kernel uses a value that is not among its arguments"
        if id(value) not in self.captured:
            place = f"[{self.captured_bytes}] : (!llvm.ptr) -> !llvm.ptr, i8"
            address = self.early(f"llvm.getelementptr {self.slots.name}{place}", ADDRESS)
            text = f'"llvm.load"({address.name}) <{{alignment = 8 : i64}}> : (!llvm.ptr) -> '
            copy = self.early(text + value.type, value.dtype, value.lanes)
            self.captured[id(value)] = value, self.captured_bytes, copy
            self.captured_bytes += 8 * value.lanes
        return self.captured[id(value)][2]

    def definition(
        self, linkage: Linkage, results: Sequence[Value], attributes: str, *, distinct: bool
    ) -> Definition:
        """End the function. It has no name yet."""
        k, returned = self.k, result_type(results)
        if len(results) > 1:
            packed = k.effect(f"llvm.mlir.poison : {returned}", ADDRESS)
            for i, result in enumerate(results):
                text = f"llvm.insertvalue {result.name}, {packed.name}[{i}] : {returned}"
                packed = k.effect(text, ADDRESS)
            results = [packed]
        k.emit(f"llvm.return {results[0].name} : {returned}" if results else "llvm.return")
        parameters = ", ".join(
            f"{p.local_name}: {p.type}"
            + (" {llvm.noalias}" if distinct and i > 1 and p.dtype == ADDRESS else "")
            for i, p in enumerate(self.parameters)
        )
        arrow = f" -> {returned}" if results else ""
        body = "\n  ".join(self.prologue + self.lines)
        text = f"({parameters}){arrow} attributes {{{attributes}}} {{\n  {body}\n}}"
        types = [parameter.type for parameter in self.parameters]
        return Definition(linkage, text, self.uses, types, returned if results else "")


def result_type(results: Sequence[Value]) -> str:
    """Spell what a function returns."""
    types = ", ".join(result.type for result in results)
    return f"!llvm.struct<({types})>" if len(results) > 1 else types or "()"


class Callee(NamedTuple):
    """A finished function. `results` only tell the types.

    It takes `need` bytes of scratch memory, `forks` if it has a parallel region, and `stops` if it
    may return early. Its last parameters are the numbers of its `extents`.
    """

    name: str
    results: Sequence[Value]
    need: Size
    forks: bool
    stops: bool
    extents: Sequence[str]


def _rebuild(item: Any, replace: Callable[[Value], Any]) -> Any:
    """Copy nested arguments, with `replace` applied to each run-time value in order."""
    if isinstance(item, Value):
        return replace(item)
    if isinstance(item, Complex):
        return item.map(replace)
    if isinstance(item, (tuple, list)):
        parts = [_rebuild(part, replace) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    if isinstance(item, Pointer):
        return Pointer(_rebuild(item.planes, replace), item.dtype)
    if isinstance(item, Buffer):
        pointer, shape, strides = _rebuild((item.pointer, item.shape, item.strides), replace)
        return Buffer(pointer, shape, strides, item.sizes)
    return item


def _describe(item: Any, values: list[Value]) -> Any:
    """Return what is static about nested arguments, and collect the rest in `values`."""
    if isinstance(item, Value):
        values.append(item)
        return Value, item.dtype, item.lanes
    if isinstance(item, Complex):
        return Complex, _describe((item.real, item.imag), values)
    if isinstance(item, (tuple, list)):
        return type(item), *(_describe(part, values) for part in item)
    if isinstance(item, (Pointer, Buffer)):
        fields = [getattr(item, field.name) for field in dataclasses.fields(item)]
        return type(item), _describe(fields, values)
    return type(item), item


def kernel(
    *, inline: bool | None = False, distinct: bool = False, if_repeated: bool = False
) -> Callable[[F], F]:
    """Make `f(k, ...)` a function of the module, emitted once for each kind of arguments.

    Values, pointers and buffers, also in tuples and lists, are passed at run time. All else must
    be hashable, and selects a version: pass `k.value(n)` or `buffer.dynamic()` to share one
    between sizes. `f` may return values, also nested. `inline=None` lets LLVM choose. `distinct`
    promises that what one pointer argument writes, no other reaches. With `if_repeated`, the first
    use of each version is written in place.
    """

    def decorate(write: F) -> F:
        @functools.wraps(write)
        def call(k: Builder, *args: Any, **kwargs: Any) -> Any:
            arguments, values = (args, tuple(kwargs.items())), list[Value]()
            key = write, k.threaded, tuple(k.symbols), _describe(arguments, values)
            if if_repeated and key not in k.written_in_place:
                k.written_in_place.add(key)
                return write(k, *args, **kwargs)
            if key not in k.kernels:
                with k.writing(Function(k, threaded=k.threaded)) as function:
                    inner, options = _rebuild(
                        arguments, lambda v: function.parameter(v.dtype, v.lanes)
                    )
                    returned, results = write(k, *inner, **dict(options)), list[Value]()
                    _describe(returned, results)
                    callee = k.finish(write.__name__, results, inline=inline, distinct=distinct)
                k.kernels[key] = callee, returned
            callee, returned = k.kernels[key]
            outcome: Iterator[Value] = iter(k.call(callee, values))
            return _rebuild(returned, lambda _: next(outcome))

        return cast(F, call)

    return decorate
