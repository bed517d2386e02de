"""The tables of kernels: native code for whole arrays, and for the elements of fused functions.

Every module under `lowering/kernels` is imported, so a rule only has to be defined there.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., None])
G = TypeVar("G", bound=Callable[..., Any])


class Rule(NamedTuple):
    write: Callable[..., None]
    strided: bool


_RULES: dict[str, Rule] = {}
# The primitives whose rules are not in our own files, so that the cache key must cover their code.
OUTSIDE_RULES: set[str] = set()


def _note_origin(primitive: str, write: Callable[..., Any]) -> None:
    if not getattr(getattr(write, "func", write), "__module__", "").startswith("tensmith."):
        OUTSIDE_RULES.add(primitive)


def kernel_rule(primitive: str, *, strided: bool = False) -> Callable[[F], F]:
    """Register `f(k, operands, results, **params)`, which takes two lists of `Buffer`.

    Results are dense, uninitialised, and overlap nothing. Operands must not be written. They are
    dense unless the rule is `strided`: then a transpose, slice or broadcast reaches it as a view,
    with any strides, 0 and negative ones too. Only elements are aligned. The rule is not called
    if every result is known to be empty, but a run-time size may be 0. Its code is placed inline,
    perhaps in a loop or a parallel task, and its `k.scratch` ends with it.
    """

    def register(write: F) -> F:
        _note_origin(primitive, write)
        _RULES[primitive] = Rule(write, strided)
        return write

    return register


# `f(k, *operands, **params) -> result`, by the primitive's name.
ELEMENTARY_RULES: dict[str, Callable[..., Any]] = {}


def elementary_rule(primitive: str) -> Callable[[G], G]:
    """Register the code of an elementwise primitive on floats, which fuses with its neighbours.

    It takes and gives float32 or float64 values of any number of lanes.
    """

    def register(write: G) -> G:
        _note_origin(primitive, write)
        ELEMENTARY_RULES[primitive] = write
        return write

    return register


@functools.cache
def kernel_rules() -> dict[str, Rule]:
    """Return the rules by the primitive's name."""
    package: Any = importlib.import_module("tensmith.lowering.kernels")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _RULES
