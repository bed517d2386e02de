"""The C around a program's kernel objects.

A whole program is one kernel that reads a context (see `runtime/abi.py`), so nothing of IREE's
runtime is needed: a function checks its sizes, allocates the arena, and calls the best kernel that
the CPU can run.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tensmith.errors import CompileError
from tensmith.lowering.c.header import STATUSES, Prototype, prototypes
from tensmith.lowering.target import Target
from tensmith.runtime import abi
from tensmith.runtime.manifest import ExportedFunction
from tensmith.runtime.module import Entry
from tensmith.runtime.sizes import Arithmetic, Expression, fold

_CALLING = """
typedef int (*kernel)(const void *environment, const void *dispatch, const void *workgroup);
typedef const void *(*query)(uint32_t version, const void *environment);

/* The start of iree_hal_executable_library_v0_t, in version 6 of IREE's library interface. */
struct library {
  const void *header;
  struct { uint32_t count; const void *symbols; } imports;
  struct { uint32_t count; const kernel *kernels; } exports;
};

/* Arithmetic on sizes, as in Python. An overflow sets *bad. */
#define SIZE(name) static inline int64_t checked_##name(int *bad, int64_t a, int64_t b)
SIZE(add) { *bad |= __builtin_add_overflow(a, b, &a); return a; }
SIZE(mul) { *bad |= __builtin_mul_overflow(a, b, &a); return a; }
SIZE(min) { (void)bad; return a < b ? a : b; }
SIZE(max) { (void)bad; return a > b ? a : b; }
SIZE(floordiv) {
  if (b == -1) return checked_mul(bad, a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
SIZE(mod) { return checked_add(bad, a, checked_mul(bad, checked_floordiv(bad, a, b), -b)); }

/* Fill in the context, whose sizes are in place, and run function `number` with a fresh arena. */
static int run(query find, int64_t number, int64_t arena_bytes, int64_t *context, int size_count,
               const void *const *buffers, int buffer_count) {
  static const int64_t unused[64];
  const struct library *library = (const struct library *)find(6, unused);
  const int64_t cell = (int64_t)(intptr_t)context;
  const void *bindings[1] = {&cell};
  const void *dispatch[8] = {0, 0, 0, 0, bindings};
  char *memory = (uint64_t)arena_bytes < (1ull << 47) ? malloc((size_t)arena_bytes + 64) : 0;
  if (!memory) return NO_MEMORY;
  context[FUNCTION] = number;
  context[TEAM] = context[INDIRECTION] = 0;
  context[WORKERS] = 1;
  context[ARENA] = ((int64_t)(intptr_t)memory + 63) & -64;
  context[ARRAYS] = (int64_t)(intptr_t)&context[HEADER + size_count];
  for (int i = 0; i < buffer_count; i++) {
    context[HEADER + size_count + i] = (int64_t)(intptr_t)&buffers[i];
  }
  const uint64_t mode = float_mode();
  set_float_mode(KERNEL_MODE);
  library->exports.kernels[0](unused, dispatch, unused);
  set_float_mode(mode);
  free(memory);
  return OK;
}
"""

# Kernels run with denormals flushed, rounding to nearest and no traps, whatever the caller has set.
_MACHINES = {
    "x86_64": """
#include <cpuid.h>

enum { KERNEL_MODE = 0x9FC0 };
static uint64_t float_mode(void) {
  uint32_t mode;
  __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
  return mode;
}
static void set_float_mode(uint64_t mode) {
  const uint32_t word = (uint32_t)mode;
  __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}

/* The level of the x86-64 psABI, from 1 to 4, that the CPU and the system support. */
static int find_level(void) {
  unsigned a, b, c, d, basic = 0, extended = 0, structured = 0, state = 0;
  if (__get_cpuid(1, &a, &b, &c, &d)) basic = c;
  if (__get_cpuid(0x80000001, &a, &b, &c, &d)) extended = c;
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) structured = b;
  if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(state), "=d"(d) : "c"(0));
  if (~basic & (bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B)) {
    return 1;
  }
  if (~basic & (bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) || ~extended & bit_LZCNT ||
      ~structured & (bit_AVX2 | bit_BMI | bit_BMI2) || ~state & 0x6) {
    return 2;
  }
  const unsigned wide = bit_AVX512F | bit_AVX512CD | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
  return ~structured & wide || ~state & 0xE0 ? 3 : 4;
}

/* cpuid is slow in a virtual machine, so its answer is kept. */
static int level(void) {
  static int kept;
  int found = __atomic_load_n(&kept, __ATOMIC_RELAXED);
  if (!found) __atomic_store_n(&kept, found = find_level(), __ATOMIC_RELAXED);
  return found;
}
""",
    "aarch64": """
enum { KERNEL_MODE = 1 << 24 };
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
  return mode;
}
static void set_float_mode(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
static int level(void) { return 1; }
""",
}
_LEVELS = {"generic": 1, "x86-64": 1, "x86-64-v2": 2, "x86-64-v3": 3, "x86-64-v4": 4}
_LAYOUT = ("FUNCTION", "TEAM", "WORKERS", "ARENA", "INDIRECTION", "ARRAYS", "HEADER")


class Kernels(NamedTuple):
    """One object file: its CPU, the function that it exports, and the entries of its code."""

    target: Target
    query: str
    entries: Mapping[str, Entry]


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


def _call(kernels: Kernels, entry: Entry, prototype: Prototype) -> Iterator[str]:
    words = {**prototype.sizes, abi.WORKERS_SYMBOL: "1"}
    count = len(entry.symbols)
    for margin, _ in entry.requirements:
        yield f"if ({_size(margin, words)} < 0) return BAD_SIZES;"
    yield f"const int64_t arena_bytes = {_size(entry.arena, words)};"
    yield "if (bad) return BAD_SIZES;"
    for i, name in enumerate(entry.symbols):
        yield f"context[HEADER + {i}] = {words[name]};"
    arrays = f"buffers, {len(prototype.buffers)}"
    yield f"return run({kernels.query}, {entry.number}, arena_bytes, context, {count}, {arrays});"


def _body(
    prototype: Prototype, stored: ExportedFunction, objects: Sequence[Kernels]
) -> Iterator[str]:
    words, buffers = prototype.sizes, prototype.buffers
    yield f"const void *const buffers[] = {{{', '.join(b.identifier for b in buffers) or 0}}};"
    yield f"int64_t context[HEADER + {len(words) + len(buffers)}];"
    yield f"int bad = {' || '.join(f'{word} < 0' for word in words.values()) or 0}, absent = 0;"
    for buffer in buffers:
        dtype, shape = buffer.type
        size = _size(["mul", dtype.itemsize, *shape, 1], words)
        yield f"absent |= {size} != 0 && !{buffer.identifier};"
    yield "if (bad) return BAD_SIZES;"
    yield "if (absent) return NULL_BUFFER;"
    for name, fixed in stored.specialisations.items():
        tests = [f"{words[size]} == {_size(value, words)}" for size, value in fixed.items()]
        yield f"if ({' && '.join(tests) or 1}) {{"
        for kernels in reversed(objects):
            yield f"  if (level() >= {_LEVELS[kernels.target.cpu]}) {{"
            yield from (f"    {line}" for line in _call(kernels, kernels.entries[name], prototype))
            yield "  }"
        yield "  return BAD_CPU;"
        yield "}"
    yield "return BAD_SIZES;"


def source(
    library: str, functions: Mapping[str, ExportedFunction], objects: Sequence[Kernels]
) -> str:
    """Return the C that defines the header's functions. The least demanding object comes first."""
    lines = [
        "#include <stdbool.h>\n#include <stdint.h>\n#include <stdlib.h>\n",
        f"enum {{ {', '.join(STATUSES)} }};",
        f"enum {{ {', '.join(f'{name} = {getattr(abi, name)}' for name in _LAYOUT)} }};",
        _MACHINES[objects[0].target.architecture],
        _CALLING,
        *(f"const void *{kernels.query}(uint32_t, const void *);" for kernels in objects),
    ]
    for name, prototype in prototypes(library, functions).items():
        body = _body(prototype, functions[name], objects)
        lines += ["", f"{prototype} {{", *(f"  {line}" for line in body), "}"]
    return "\n".join([*lines, ""])
