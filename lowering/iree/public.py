"""Public functions, which any IREE runtime can call with ordinary tensors.

One checks the tensors' sizes, builds a context (see `runtime/abi.py`) at the start of its arena by
one small dispatch for each size and array, and runs the routine on one thread.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensmith.errors import CompileError
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.sizes import Dim, Size, size_to_json
from tensmith.lowering.iree.exports import Routine, context_bytes
from tensmith.lowering.iree.interface import EXECUTABLE, LIBRARY, NOTE, PUT, SEAL, START, Export
from tensmith.runtime import abi
from tensmith.runtime.sizes import Arithmetic, fold

# No address space is larger.
_MOST_BYTES = 1 << 47


def quoted(text: str) -> str:
    """Spell any text as an MLIR string."""
    data = text.encode(errors="surrogatepass")
    spelled = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
    return f'"{"".join(spelled)}"'


def _tensor(type: Type, unsigned: str = "i") -> str:
    """Spell a tensor type, in which the name of an unsigned type starts with `unsigned`."""
    kind, bits = type.dtype.kind, 8 * type.dtype.itemsize
    special = {"b": "i1", "u": f"{unsigned}{bits}", "c": f"complex<f{bits // 2}>"}
    axes = "".join("?x" if isinstance(size, Dim) else f"{size}x" for size in type.shape)
    return f"tensor<{axes}{special.get(kind, f'{kind}{bits}')}>"


def _declared(type: Type) -> str:
    """Spell a type in a signature. Dispatches take no unsigned types, so only callers see those."""
    seen = f" {{iree.abi.encoding = {_tensor(type, 'ui')}}}" if type.dtype.kind == "u" else ""
    return _tensor(type) + seen


class _Host:
    """The text of a public function, which IREE's virtual machine runs."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.symbols: dict[str, str] = {}

    def define(self, text: str) -> str:
        self.lines.append(f"%{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def number(self, value: int, type: str = "i64") -> str:
        return self.define(f"arith.constant {value} : {type}")

    def binary(self, name: str, a: str, b: str) -> str:
        return self.define(f"arith.{name} {a}, {b} : i64")

    def size(self, size: Size) -> str:
        arithmetic = Arithmetic(self.number, self.symbols.__getitem__, self._apply, self._if_zero)
        return fold(size_to_json(size), arithmetic)

    def _apply(self, name: str, a: str, b: str) -> str:
        if name == "mod":
            return self.binary("subi", a, self.binary("muli", self._apply("floordiv", a, b), b))
        return self.binary(f"{name}i" if name in ("add", "mul") else f"{name}si", a, b)

    def _if_zero(self, test: str, a: str, b: str) -> str:
        is_zero = self.define(f"arith.cmpi eq, {test}, {self.number(0)} : i64")
        return self.define(f"arith.select {is_zero}, {a}, {b} : i64")

    def index(self, size: Size) -> str:
        return self.define(f"arith.index_cast {self.size(size)} : i64 to index")

    def insist(self, test: str, a: str, b: str, message: str) -> None:
        holds = self.define(f"arith.cmpi {test}, {a}, {b} : i64")
        self.lines.append(f"cf.assert {holds}, {quoted(message)}")

    def extent(self, tensor: str, type: Type, axis: int) -> str:
        return self.define(f"tensor.dim {tensor}, {self.number(axis, 'index')} : {_tensor(type)}")

    def sized(self, type: Type, given: str | None = None) -> str:
        """Spell a tensor type with the values of its run-time sizes.

        Those of a `given` tensor are its own. IREE would believe any others, and drop the checks.
        """
        extents = [
            self.extent(given, type, axis) if given else self.index(size)
            for axis, size in enumerate(type.shape)
            if isinstance(size, Dim)
        ]
        return _tensor(type) + (f"{{{', '.join(extents)}}}" if extents else "")

    def read_sizes(self, routine: Routine) -> None:
        """Take each name's value from an input, and check all else against those."""
        found = []
        for i, type in enumerate(routine.inputs):
            for axis, size in enumerate(type.shape):
                if isinstance(size, Dim):
                    extent = self.extent(f"%in{i}", type, axis)
                    value = self.define(f"arith.index_cast {extent} : index to i64")
                    found.append((value, size, f"axis {axis} of input {i} must have size {size}"))
                    self.symbols.setdefault(size.name or "", value)
        if missing := [name for name in routine.symbols if name not in self.symbols]:
            raise CompileError(
                f"no input of {routine.name!r} has an axis of size {missing[0]}, so one module "
                "cannot serve all sizes; give `sizes`"
            )
        for value, size, message in found:
            self.insist("eq", value, self.size(size), message)

    def refuse_overflow(self, extents: Sequence[Size]) -> None:
        """Keep each product of names in these sizes so far from 2**63 that sums cannot wrap."""
        terms = dict.fromkeys(t for size in extents if isinstance(size, Dim) for t in size.terms)
        for monomial, coefficient in terms:
            self.refuse_overflow([size for atom in monomial for size in atom.operands])
            room = self.number(_MOST_BYTES // abs(coefficient))
            for atom in monomial:
                factor = self.size(Dim((((atom,), 1),)))
                self.insist("sle", factor, room, "the sizes are too large")
                room = self.binary("divsi", room, self.binary("maxsi", factor, self.number(1)))


class _Tensor(NamedTuple):
    """A value of the public function, and its type with the values of its run-time sizes."""

    name: str
    type: str


class _Arena:
    """The tensor that holds the context and the scratch memory. Each dispatch hands it on."""

    def __init__(self, host: _Host, size: Size) -> None:
        type = host.sized(Type([size], np.int8))
        self.host, self.tensor = host, _Tensor(host.define(f"flow.tensor.empty : {type}"), type)

    def dispatch(
        self,
        export: Export,
        numbers: Sequence[int | str] = (),
        array: _Tensor | None = None,
        *,
        writes_array: bool = False,
    ) -> _Tensor | None:
        """Call an export on the arena and perhaps an array, and return what became of the array."""
        host, constant = self.host, f"i{LIBRARY.constant_bits}"
        constants = [host.number(n, constant) if isinstance(n, int) else n for n in numbers]
        tensors = [self.tensor, *([array] if array else [])]
        operands = ", ".join([*constants, *(tensor.name for tensor in tensors)])
        types = ", ".join([*[constant] * len(constants), *(tensor.type for tensor in tensors)])
        written = tensors if writes_array else tensors[:1]
        ties = ", ".join(f"{tensor.name} as {tensor.type}" for tensor in written)
        results = [
            tensor._replace(name=f"%{word}{len(host.lines)}")
            for word, tensor in zip(("arena", "array"), written, strict=False)
        ]
        call = f"flow.dispatch @{EXECUTABLE}::@native::@{export.name}({operands})"
        host.lines.append(f"{', '.join(r.name for r in results)} = {call} : ({types}) -> ({ties})")
        self.tensor = results[0]
        return results[1] if writes_array else array

    def put(self, slot: int, value: str) -> None:
        """Store a word of the context. It travels as two constants."""
        host, bits = self.host, LIBRARY.constant_bits
        halves = value, host.binary("shrui", value, host.number(bits))
        self.dispatch(
            PUT, [slot, *(host.define(f"arith.trunci {h} : i64 to i{bits}") for h in halves)]
        )


def public_function(number: int, routine: Routine) -> str:
    """Return the text of the function that calls the routine with this number."""
    host, arrays = _Host(), [*routine.inputs, *routine.outputs]
    # After the sizes come the table of arrays, and then the word that each of its entries leads to.
    table = abi.HEADER + len(routine.symbols)
    words = table + 2 * len(arrays)
    scratch = sizes.substitute(routine.callee.need, {abi.WORKERS_SYMBOL: 1})
    arena_bytes = context_bytes(routine) + scratch
    host.read_sizes(routine)
    margins = [requirement.margin for requirement in routine.requirements]
    host.refuse_overflow([arena_bytes, *margins, *(type.size for type in routine.outputs)])
    for margin, message in routine.requirements:
        host.insist("sge", host.size(margin), host.number(0), message)
    arena = _Arena(host, arena_bytes)
    for slot, name in enumerate(routine.symbols, abi.HEADER):
        arena.put(slot, host.symbols[name])

    def note(position: int, tensor: _Tensor, *, is_output: bool) -> _Tensor:
        slots = [table + position, table + len(arrays) + position]
        if arrays[position].size != 0:
            return arena.dispatch(NOTE, slots, tensor, writes_array=is_output) or tensor
        # An empty array has no address to note, but its word must still lead somewhere.
        arena.dispatch(NOTE, slots, arena.tensor)
        return tensor

    def new_output(number: int) -> _Tensor:
        spelled = host.sized(routine.outputs[number])
        empty = _Tensor(host.define(f"flow.tensor.empty : {spelled}"), spelled)
        return note(len(routine.inputs) + number, empty, is_output=True)

    # IREE copies an argument that is written, so the caller's own buffer never changes.
    written = {}
    for i, type in enumerate(routine.inputs):
        given = _Tensor(f"%in{i}", host.sized(type, f"%in{i}"))
        noted = note(i, given, is_output=i in routine.overwritten)
        if i in routine.overwritten:
            written[routine.overwritten[i]] = noted
            # The code never uses that output's own address, but may read it.
            note(len(routine.inputs) + routine.overwritten[i], noted, is_output=False)
    outputs = [written.get(number) or new_output(number) for number in range(len(routine.outputs))]
    arena.dispatch(START, [number, table, words])
    for i, type in enumerate(routine.outputs):
        if type.size != 0:
            outputs[i] = arena.dispatch(SEAL, [], outputs[i], writes_array=True) or outputs[i]
    return _function_text(routine, host.lines, [tensor.name for tensor in outputs])


def _function_text(routine: Routine, lines: Sequence[str], returned: Sequence[str]) -> str:
    types = ", ".join(map(_tensor, routine.outputs))
    body = "\n  ".join(
        [*lines, f"return {', '.join(returned)} : {types}" if returned else "return"]
    )
    parameters = ", ".join(f"%in{i}: {_declared(type)}" for i, type in enumerate(routine.inputs))
    results = ", ".join(map(_declared, routine.outputs))
    return f"func.func @{quoted(routine.name)}({parameters}) -> ({results}) {{\n  {body}\n}}"
