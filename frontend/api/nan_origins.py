"""Following each NaN from the operation that made it, while NumPy runs a graph.

A NaN has spare bits, and a new one gets a number there: its tag. Whatever only moves elements
moves their tags, so a NaN in a result tells where it was born, and one that is discarded is never
seen again. The tag 0 means that no operation has handled the NaN yet.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.frontend.graph import Node, Source
from tensmith.frontend.primitives.elementwise import select_p
from tensmith.frontend.primitives.reduction import reduce_p
from tensmith.frontend.tracing import type_of

Array: TypeAlias = np.ndarray[Any, Any]

# What is free in a quiet float32 NaN. A conversion keeps the leading bits, so float64 uses those.
_TAG_BITS = 22
_TAG_MASK = (1 << _TAG_BITS) - 1
# A loop may make and discard NaN without end, so the records are bounded in three ways.
# One birth gives tags of their own to this many elements.
_ELEMENTS_APART = 4096
# Once this many tags are in use, a birth tells only its first element apart.
_TAGS_APART = 1 << 20
# After this many births, the later ones of a line share one record, which has only that line.
_FULL_BIRTHS = 200_000
# A message lists the values of an operand that is no larger.
_ELEMENTS_SHOWN = 16


class Birth(NamedTuple):
    """What one run of a node turned into NaN. Its tags, from `first_tag` on, stand for `places`.

    `elements` has the operands at those places, for elementwise arithmetic that made new NaN.
    Otherwise `operands` describes what the user's call was given. `context` is the caller's.
    """

    first_tag: int
    source: Source
    primitive: str
    shape: tuple[int, ...] = ()
    places: Sequence[int] | Array = ()
    elements: Sequence[Array] = ()
    operands: Sequence[str] = ()
    context: Sequence[Any] = ()


def has_nan(x: Array) -> bool:
    """Tell whether an array of any dtype holds a NaN."""
    return x.dtype.kind in "fc" and bool(np.isnan(x).any())


def _parts(x: Array) -> list[Array]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def _bits(part: Array) -> tuple[Array, int]:
    """Return a view of a real array's bits, and the lowest bit of a tag in them."""
    return part.view(f"u{part.itemsize}"), np.finfo(part.dtype).nmant - 1 - _TAG_BITS


def tags_of(x: Array) -> Array:
    """Return the tag of each element, which for a number is 0."""
    tags = np.zeros(x.shape, np.int64)
    for part in _parts(x):
        bits, shift = _bits(part)
        np.copyto(tags, (bits >> shift) & _TAG_MASK, casting="unsafe", where=np.isnan(part))
    return tags


def tagged(x: Array, tags: Array | int) -> Array:
    """Return a copy of `x` whose NaN have these tags."""
    x = np.array(x)
    for part in _parts(x):
        bits, shift = _bits(part)
        plain, _ = _bits(np.asarray(np.copysign(np.nan, part), part.dtype))
        np.copyto(bits, plain | np.asarray(tags, bits.dtype) << shift, where=np.isnan(part))
    return x


def _described(x: Array) -> str:
    if x.size <= _ELEMENTS_SHOWN:
        return str(x.tolist())
    tests = {"NaN": np.isnan, "inf": np.isinf}
    found = [f"{count} {name}" for name, test in tests.items() if (count := test(x).sum())]
    return f"{type_of(x)} with {' and '.join(found)}" if found else str(type_of(x))


class Births:
    """The records behind the tags of one run."""

    def __init__(self) -> None:
        self._births: list[Birth] = []
        self._next_tag = 1
        self._by_line: dict[Source, int] = {}

    def find(self, tag: int) -> Birth:
        """Return the birth that a tag belongs to."""
        return self._births[bisect.bisect(self._births, tag, key=lambda b: b.first_tag) - 1]

    def follow(
        self,
        node: Node,
        operands: Sequence[Array],
        result: Array,
        given: Iterable[Array],
        context: Sequence[Any],
    ) -> Array:
        """Return a node's result with a tag in each NaN. The user's call was `given` arrays."""
        tags = self._inherited(node, [x for x in operands if has_nan(x)], result)
        new = np.flatnonzero(np.isnan(result) & (tags == 0))
        if not new.size:
            return tagged(result, tags)
        birth = Birth(self._next_tag, node.source, node.primitive.name)
        if len(self._births) >= _FULL_BIRTHS:
            if node.source not in self._by_line:
                self._by_line[node.source] = self._record(birth)
            tags.flat[new] = self._by_line[node.source]
            return tagged(result, tags)
        places = new[: _ELEMENTS_APART if self._next_tag < _TAGS_APART else 1].copy()
        birth = birth._replace(shape=result.shape, places=places, context=tuple(context))
        elements = [x.flat[places] for x in operands] if node.primitive.elementwise else []
        if elements and not any(map(has_nan, elements)):
            birth = birth._replace(elements=elements)
        else:
            birth = birth._replace(operands=list(map(_described, given)))
        tags.flat[new] = self._record(birth)
        tags.flat[places] += np.arange(len(places))
        return tagged(result, tags)

    def _record(self, birth: Birth) -> int:
        self._births.append(birth)
        self._next_tag += max(len(birth.places), 1)
        return birth.first_tag

    def _inherited(self, node: Node, carriers: Sequence[Array], result: Array) -> Array:
        """Return the tags that a result has from `carriers`, the operands that hold NaN."""
        tags = np.zeros(result.shape, np.int64)
        if not carriers:
            return tags
        if node.primitive.elementwise and node.primitive is not select_p:
            for x in reversed(carriers):
                np.copyto(tags, self._known_tags(x), where=np.isnan(x))
            return tags
        if node.primitive is reduce_p:
            return np.asarray(self._known_tags(carriers[0]).max(node.params["axes"]))
        tags = self._known_tags(result)
        candidates = np.concatenate([self._known_tags(x)[np.isnan(x)] for x in carriers])
        if not tags.any() and candidates.all() and node.primitive is not select_p:
            # Such as a sort or a factorisation, which makes NaN of its own for those it is given.
            tags[...] = candidates.min()
        return tags

    def _known_tags(self, x: Array) -> Array:
        tags = tags_of(x)
        tags[tags >= self._next_tag] = 0
        return tags
