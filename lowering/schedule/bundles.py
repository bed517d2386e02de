"""Finding the accesses of a nest that touch neighbouring elements, and so can move as one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TypeVar

from tensmith.frontend.graph import Var
from tensmith.lowering.schedule.indices import Affine

T = TypeVar("T")


def find_bundles(accesses: Iterable[tuple[T, Var, Affine]], longest: int) -> list[list[T]]:
    """Group accesses to consecutive elements of one array. Each bundle has at least two."""
    families: dict[object, dict[int, T]] = {}
    for item, array, index in accesses:
        if isinstance(index.constant, int) and array.type.dtype.kind != "b":
            families.setdefault((array, index.terms), {})[index.constant] = item
    bundles = []
    for family in families.values():
        places = sorted(family)
        for _, group in itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
            run = [family[place] for _, place in group]
            bundles += [run[i : i + longest] for i in range(0, len(run), longest)]
    return [bundle for bundle in bundles if len(bundle) > 1]
