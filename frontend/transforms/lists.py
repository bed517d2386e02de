"""Cutting and joining the flat lists that graphs take and return."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def cut(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Return a part for each count, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(items[start : start + count]))
        start += count
    return [*parts, list(items[start:])]


def chosen(items: Iterable[T], flags: Iterable[bool]) -> list[T]:
    """Return the items whose flag is set."""
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def others(items: Iterable[T], flags: Iterable[bool]) -> list[T]:
    """Return the items whose flag is not set."""
    return [item for item, flag in zip(items, flags, strict=True) if not flag]


def merge(flags: Iterable[bool], flagged: Iterable[T], rest: Iterable[T]) -> list[T]:
    """Undo `chosen` and `others`."""
    sources = iter(rest), iter(flagged)
    return [next(sources[flag]) for flag in flags]


def spread(items: Iterable[T], flags: Iterable[bool]) -> list[T | None]:
    """Undo `chosen`, with None for what it left out."""
    source = iter(items)
    return [next(source) if flag else None for flag in flags]


def present(items: Iterable[object]) -> list[bool]:
    """Flag the items that are not None."""
    return [item is not None for item in items]


def either(*rows: Sequence[bool]) -> list[bool]:
    """Flag the places that any row flags."""
    return [any(column) for column in zip(*rows, strict=True)]


def fixpoint(
    flags: Sequence[bool], attempt: Callable[[list[bool]], tuple[T, Sequence[bool]]]
) -> tuple[T, list[bool]]:
    """Grow a carry's flags until a step sets no other. Return the last attempt and the flags."""
    current = list(flags)
    while True:
        result, after = attempt(current)
        if (grown := either(current, after)) == current:
            return result, current
        current = grown
