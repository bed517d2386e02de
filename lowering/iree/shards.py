"""Cutting a module into its host program and shards of native code.

Given the whole text, IREE walks the native code in dozens of passes that have nothing to do, and
compiles it on one core together with a maths library that it never calls. Shards skip all that.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from tensmith.lowering.codegen.functions import Definition, Linkage
from tensmith.lowering.iree.module import ModuleSource

# A shard has at least so many lines, which pays for starting a compiler.
SHARD_LINES = 800


def host_text(source: ModuleSource) -> str:
    """Return the module with exports that do nothing, for the real code to replace."""
    signature = "(%a: !llvm.ptr, %b: !llvm.ptr, %c: !llvm.ptr) -> i32"
    body = "{\n%0 = llvm.mlir.constant(0 : i32) : i32\nllvm.return %0 : i32\n}"
    stubs = [f"llvm.func @{export.name}{signature} {body}" for export in source.exports]
    return source.with_code(stubs, object_file="host")


def with_binary(compiled_host: str, source: ModuleSource, elf: bytes) -> str:
    """Put the linked shards in place of the stubs, in what IREE made of `host_text`."""
    data = f'dense<"0x{elf.hex()}"> : vector<{len(elf)}xi8>'
    before, after = re.split(r'format = "static", data = dense<[^>]*> : vector<\w+>', compiled_host)
    return f'{before}format = "{source.target.isa.iree_format}", data = {data}{after}'


def shard_texts(source: ModuleSource, most: int, library: str) -> dict[str, str]:
    """Return modules by the name of their object file. The first, `library`, has the exports.

    A function that is never inlined has its home in one shard. The others, and the tables, are in
    each shard that uses them.
    """
    homes = _homes(source.definitions, most)
    members = [_members(source.definitions, homes, i) for i in range(max(homes.values()) + 1)]
    shared = {name for i, names in enumerate(members) for name in names if homes.get(name, i) != i}

    def code(shard: int) -> Iterator[str]:
        for definition in source.definitions:
            if definition.name not in members[shard]:
                continue
            is_here = homes.get(definition.name, shard) == shard
            yield definition.text() if is_here else _imported(definition)
            if is_here and definition.name in shared:
                yield _exported(definition)

    texts = {}
    for shard in range(len(members)):
        name = f"shard{shard}" if shard else library
        bare = source._replace(exports=[] if shard else source.exports, functions=[])
        texts[name] = bare.with_code(code(shard), object_file=name, library=name)
    return texts


def _homes(definitions: Sequence[Definition], most: int) -> dict[str, int]:
    """Share out the functions that are never inlined: the longest first, each to the least full."""
    inlined_lines: dict[str, int] = {}
    apart: dict[str, int] = {}
    for definition in definitions:
        lines = definition.body.count("\n") + sum(inlined_lines.get(n, 0) for n in definition.uses)
        (apart if definition.linkage is Linkage.APART else inlined_lines)[definition.name] = lines
    loads = [0] * max(1, min(most, sum(apart.values()) // SHARD_LINES))
    homes = {own.name: 0 for own in definitions if own.linkage is Linkage.EXPORT}
    for name in sorted(apart, key=lambda name: -apart[name]):
        homes[name] = loads.index(min(loads))
        loads[homes[name]] += apart[name]
    return homes


def _members(definitions: Sequence[Definition], homes: Mapping[str, int], shard: int) -> set[str]:
    """Name all that a shard defines or refers to. A definition comes after those that it uses."""
    names = {name for name, home in homes.items() if home == shard}
    for definition in reversed(definitions):
        if definition.name in names and homes.get(definition.name, shard) == shard:
            names.update(definition.uses)
    return names


def _exported(function: Definition) -> str:
    """Let other shards reach a function. IREE hides every function of an object, but no alias."""
    return (
        f"llvm.mlir.alias weak hidden {function.name}_shared : i8 {{\n"
        f"%0 = llvm.mlir.addressof {function.name} : !llvm.ptr\nllvm.return %0 : !llvm.ptr\n}}"
    )


def _imported(function: Definition) -> str:
    """Stand in for a function of another shard, by one that only calls it and is inlined."""
    name, result, types = function.name, function.result, ", ".join(function.parameters)
    names = [f"%p{i}" for i in range(len(function.parameters))]
    parameters = ", ".join(
        f"{p}: {type}" for p, type in zip(names, function.parameters, strict=True)
    )
    call = f"llvm.call {name}_shared({', '.join(names)}) : ({types}) -> {result or '()'}"
    body = f"%r = {call}\nllvm.return %r : {result}" if result else f"{call}\nllvm.return"
    arrow = f" -> {result}" if result else ""
    return (
        f"llvm.func hidden {name}_shared({types}){arrow}\n"
        f"llvm.func internal {name}({parameters}){arrow} "
        f'attributes {{always_inline, sym_visibility = "private"}} {{\n{body}\n}}'
    )
