"""The C around a program's kernel objects.

A whole program is one kernel that reads a context (see `runtime/abi.py`), so nothing of IREE's
runtime is needed: a function checks its sizes, allocates the arena, and calls the best kernel that
the CPU can run. The parts that are the same in every library are in `text/`.
"""

from __future__ import annotations

import importlib.resources
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tensmith.errors import CompileError
from tensmith.lowering.c.interface import STATUSES, Interface, Prototype
from tensmith.lowering.codegen.builder import ALIGNMENT
from tensmith.lowering.iree.interface import LIBRARY
from tensmith.lowering.target import Target
from tensmith.runtime import abi
from tensmith.runtime.manifest import ExportedFunction
from tensmith.runtime.module import Entry
from tensmith.runtime.monitor import Site
from tensmith.runtime.sizes import Arithmetic, Expression, fold

_SHARED = """\
#define LIBRARY(word) {name}__##word
#define SET_THREADS {set_threads}
#define LAST_ERROR {last_error}
/* What the library's two objects share. */
#pragma GCC visibility push(hidden)
extern int64_t LIBRARY(team), LIBRARY(workers);
int64_t LIBRARY(helper_loop)(void);
#pragma GCC visibility pop
"""


class Kernels(NamedTuple):
    """One object file: its CPU, the function that it exports, and the entries of its code."""

    target: Target
    query: str
    entries: Mapping[str, Entry]

    @property
    def usable(self) -> str:
        """The C that tells whether this CPU can run the object."""
        return f"level() >= {self.target.level}"


def _text(name: str) -> str:
    return importlib.resources.files(__package__).joinpath("text", name).read_text("ascii")


def _common(interface: Interface) -> list[str]:
    """Return the lines that start both sources."""
    numbers = {name: n for name, n in vars(abi).items() if name.isupper() and type(n) is int}
    numbers |= {name: number for number, name in enumerate(STATUSES)}
    numbers |= {
        "ARENA_ALIGNMENT": ALIGNMENT,
        "LIBRARY_VERSION": LIBRARY.version,
        "BINDINGS_WORD": LIBRARY.bindings_word,
    }
    services = {word: interface.service(word) for word in ("set_threads", "last_error")}
    return [
        "#define _POSIX_C_SOURCE 200809L\n#include <stdbool.h>\n#include <stdint.h>\n",
        *(f"enum {{ {name} = {number} }};" for name, number in numbers.items()),
        _SHARED.format(name=interface.name, **services),
    ]


def _int64(number: int) -> str:
    if abs(number) >= 1 << 63:
        raise CompileError(f"the size {number} does not fit C's int64_t")
    return f"INT64_C({number})"


def _size(expression: Expression, words: Mapping[str, str]) -> str:
    """Return the C for a size, in which each name is one of `words`."""
    arithmetic = Arithmetic(
        number=_int64,
        name=words.__getitem__,
        apply=lambda name, a, b: f"checked_{name}(&bad, {a}, {b})",
        if_zero=lambda test, a, b: f"({test} == 0 ? {a} : {b})",
    )
    return fold(expression, arithmetic)


def _string(text: str) -> str:
    """Spell any text as a C string, in UTF-8."""
    data = text.encode(errors="backslashreplace")
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'


def _block(opening: str, lines: Iterator[str]) -> str:
    return "\n".join([f"{opening} {{", *(textwrap.indent(line, "  ") for line in lines), "}"])


def _call(kernels: Kernels, entry: Entry, prototype: Prototype) -> Iterator[str]:
    words = {**prototype.sizes, abi.WORKERS_SYMBOL: "context[WORKERS]"}
    errors = ", ".join(_string(Site(*site).summary()) for site in entry.sites)
    yield f"static const char *const errors[] = {{{errors or 0}}};"
    for margin, _ in entry.requirements:
        yield f"if ({_size(margin, words)} < 0) return BAD_SIZES;"
    yield f"context[FUNCTION] = {entry.number};"
    yield f"context[WORKERS] = {'worker_count()' if entry.threaded else 1};"
    for i, name in enumerate(entry.symbols):
        yield f"context[HEADER + {i}] = {words[name]};"
    yield f"const int64_t arena_bytes = {_size(entry.arena, words)};"
    yield "if (bad) return BAD_SIZES;"
    counts = f"{len(entry.symbols)}, {len(prototype.arrays)}"
    fields = f"{kernels.query}, context, arena_bytes, {counts}, buffers, errors"
    yield f"return run((struct call){{{fields}}});"


def _best_call(name: str, prototype: Prototype, objects: Sequence[Kernels]) -> Iterator[str]:
    for kernels in reversed(objects):
        yield _block(f"if ({kernels.usable})", _call(kernels, kernels.entries[name], prototype))
    yield "return BAD_CPU;"


def _body(
    prototype: Prototype, exported: ExportedFunction, objects: Sequence[Kernels]
) -> Iterator[str]:
    words, arrays = prototype.sizes, prototype.arrays
    yield f"const void *const buffers[] = {{{', '.join(b.identifier for b in arrays) or 0}}};"
    yield f"int64_t words[MONITOR + HEADER + {len(words) + len(arrays)}] = {{0}};"
    yield "int64_t *context = words + MONITOR;"
    yield f"int bad = {' || '.join(f'{word} < 0' for word in words.values()) or 0}, absent = 0;"
    for buffer in prototype.buffers:
        dtype, shape = buffer.type
        size = _size(["mul", dtype.itemsize, *shape, 1], words)
        yield f"absent |= {size} != 0 && !{buffer.identifier};"
    yield "if (bad) return BAD_SIZES;"
    yield "if (absent) return NULL_BUFFER;"
    for name, fixed in exported.specialisations.items():
        tests = [f"{words[size]} == {_size(value, words)}" for size, value in fixed.items()]
        yield _block(f"if ({' && '.join(tests) or 1})", _best_call(name, prototype, objects))
    yield "return BAD_SIZES;"


def _helper_loop(objects: Sequence[Kernels]) -> Iterator[str]:
    for kernels in reversed(objects):
        yield f"if ({kernels.usable}) return find_helper_loop({kernels.query});"
    yield "return 0;"


def sources(interface: Interface, objects: Sequence[Kernels]) -> dict[str, str]:
    """Return the C that defines the header's functions, by file. The least object comes first."""
    calls = [
        *_common(interface),
        _text(f"{objects[0].target.architecture}.c"),
        _text("calling.c"),
        *(f"const void *{kernels.query}(uint32_t, const void *);" for kernels in objects),
        _block("\nint64_t LIBRARY(helper_loop)(void)", _helper_loop(objects)),
    ]
    for name, prototype in interface.prototypes.items():
        calls.append(_block(f"\n{prototype}", _body(prototype, interface.functions[name], objects)))
    threads = [*_common(interface), _text("threads.c")]
    return {"calls.c": "\n".join([*calls, ""]), "threads.c": "\n".join(threads)}
