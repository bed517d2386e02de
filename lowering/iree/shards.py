"""Cutting a module's text into its host program and shards of native code.

Given the whole text, IREE walks the native code in dozens of passes that have nothing to do, and
compiles it on one core together with a maths library that it never calls. Shards skip all that.
"""

from __future__ import annotations

import re
from typing import NamedTuple

CODE_START, CODE_END = "builtin.module {\n", "\n}\n}\n} // the end of the native code\n"
# A shard has at least so many lines, which pays for starting a compiler.
SHARD_LINES = 800
_NAME = re.compile(r"@\w+")


class Parts(NamedTuple):
    """The text up to the native code, its definitions by name, and the host functions."""

    head: str
    definitions: dict[str, str]
    tail: str

    @property
    def exports(self) -> list[str]:
        return [name for name, text in self.definitions.items() if text.startswith("llvm.func @")]


def split(text: str) -> Parts:
    head, _, rest = text.partition(CODE_START)
    code, _, tail = rest.partition(CODE_END)
    items = re.split(r"\n(?=llvm\.)", code)
    return Parts(head, {re.findall(_NAME, item[:200])[0]: item for item in items}, tail)


def _to_object(head: str, file: str) -> str:
    """Make the executable go to `<file>.o`, with nothing linked into it."""
    keys = f'link_embedded = false, link_static = true, static_library_output = "{file}.o", '
    return head.replace("target_triple =", f"{keys}target_triple =")


def host_text(parts: Parts) -> str:
    """Return the module with exports that do nothing, for the real code to replace."""
    body = "{\n%0 = llvm.mlir.constant(0 : i32) : i32\nllvm.return %0 : i32\n}"
    signature = "(%a: !llvm.ptr, %b: !llvm.ptr, %c: !llvm.ptr) -> i32"
    stubs = "\n".join(f"llvm.func {name}{signature} {body}" for name in parts.exports)
    return _to_object(parts.head, "host") + CODE_START + stubs + CODE_END + parts.tail


def with_code(host: str, parts: Parts, elf: bytes) -> str:
    """Put the linked shards into the compiled host program."""
    [format] = re.findall(r'"embedded-elf-\w+"', parts.head)
    binary = f'format = {format}, data = dense<"0x{elf.hex()}"> : vector<{len(elf)}xi8>'
    before, after = re.split(r'format = "static", data = dense<[^>]*> : vector<\w+>', host)
    return before + binary + after


def shard_texts(parts: Parts, most: int, library: str) -> dict[str, str]:
    """Return modules by the name of their object file. The first, `library`, has the exports.

    A function that is never inlined is in one shard. The others, and the tables, are in each shard
    that uses them.
    """
    texts = parts.definitions
    uses = {name: [*dict.fromkeys(_NAME.findall(text))][1:] for name, text in texts.items()}
    apart = [
        name
        for name, text in texts.items()
        if "no_inline, sym" in text[: text.find("\n")] and text.startswith("llvm.func")
    ]
    inlined: dict[str, int] = dict.fromkeys(apart, 0)
    weight: dict[str, int] = {}
    for name, text in texts.items():
        weight[name] = text.count("\n") + sum(inlined[used] for used in _NAME.findall(text)[1:])
        inlined.setdefault(name, weight[name])
    count = max(1, min(most, sum(weight[name] for name in apart) // SHARD_LINES))
    home, loads = dict.fromkeys(parts.exports, 0), [0] * count
    for name in sorted(apart, key=lambda name: -weight[name]):
        home[name] = loads.index(min(loads))
        loads[home[name]] += weight[name]
    members = [{name for name in home if home[name] == i} for i in range(count)]
    for i, found in enumerate(members):
        for name in reversed(texts):
            if name in found and home.get(name, i) == i:
                found.update(uses[name])
    shared = {name for i, found in enumerate(members) for name in found if home.get(name, i) != i}

    def spell(name: str, shard: int) -> str:
        if name not in shared:
            return texts[name]
        signature = re.sub(r"%\w+: | \{llvm.noalias\}", "", texts[name].partition(" attributes")[0])
        if home[name] != shard:
            return signature.replace(" internal ", " hidden ")
        # IREE hides every function of an object file, but not an alias of one.
        own = f"{name}_own"
        return (
            f"{texts[name].replace(name, own, 1)}\n"
            f"llvm.mlir.alias weak hidden {name} : i8 {{\n"
            f"%0 = llvm.mlir.addressof {own} : !llvm.ptr\nllvm.return %0 : !llvm.ptr\n}}"
        )

    def code(shard: int) -> str:
        text = "\n".join(spell(name, shard) for name in texts if name in members[shard])
        own = {name: f"{name}_own" for name in shared if home[name] == shard}
        return re.sub(r"(?<=llvm.call )@\w+", lambda found: own.get(found[0], found[0]), text)

    bare = parts.head[: parts.head.index("hal.executable.export")]
    names = [library, *(f"shard{i}" for i in range(1, count))]
    return {
        file: re.sub(
            r"private @\w+ \{", f"public @{file} {{", _to_object(bare if i else parts.head, file)
        )
        + CODE_START
        + code(i)
        + f"{CODE_END}}}\n"
        for i, file in enumerate(names)
    }
