"""Python's lists, tuples and dicts under a traced index or key."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from tensmith.frontend import source
from tensmith.frontend.capture import rows
from tensmith.frontend.capture.flow import branches, facts, joins, regions
from tensmith.frontend.capture.flow.regions import Facts, Place
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import subscripts
from tensmith.frontend.ops.promotion import as_value, is_symbolic
from tensmith.frontend.primitives import shape as strict
from tensmith.frontend.primitives.effects import fail_if
from tensmith.frontend.tracing import Tracer, stage

# A store by a traced index touches every item, so a longer list had better be an array.
_MOST_STORED = 256


def _common_kind(values: Sequence[Any]) -> joins.Kind | None:
    kinds = [joins.kind_of(value) for value in values]
    return functools.reduce(lambda a, b: a and b and joins.joined(a, b), kinds) if kinds else None


def _refuse_write(is_item: bool) -> None:
    raise regions.error(
        "this array was taken from a list by a traced index, so a write could not reach the "
        "list's own; stack the list into one array before"
    )


def _place_of(table: dict[Any, Any], key: Tracer) -> Tracer:
    """Return the number of a dict's key. The call raises KeyError if it has none such."""
    if facts.is_plain(key):
        regions.unroll_for("looks up a key that changes")
    keys = list(table)
    if key.type.shape or (kind := _common_kind(keys)) is None or kind.type.shape:
        raise regions.error("a dict can take a traced key only if all of its keys are numbers")
    found = e.equal(key, as_value(keys))
    fail_if(e.logical_not(found.any()), KeyError, None, key)
    return found.argmax()  # type: ignore[no-any-return]


@source.operation("indexing")
def read(table: Any, index: Tracer) -> Any:
    """Return `table[index]`."""
    name = type(table).__name__
    if isinstance(table, dict):
        index, table = _place_of(table, index), list(table.values())
    if (known := facts.decided(index)) is not None:
        return table[operator.index(known[()])]
    kind, is_traced = _common_kind(table), is_symbolic(table)
    is_alike = len(set(map(joins.kind_of, table))) == 1
    if facts.is_plain(index) and (not kind or kind.type.shape or not is_alike or is_traced):
        regions.unroll_for(f"indexes a {name}")
    if kind is None:
        raise regions.error(
            f"a {name} can take a traced index only if it holds numbers, or arrays of one shape "
            "and dtype; make it an array before, or use ts.switch"
        )
    if rows.has_rows(table):
        stacked = as_value(rows.stacked(table), kind.type.dtype)
    elif is_traced or kind.type.shape:
        parts = [strict.reshape(joins.as_kind(x, kind), (1, *kind.type.shape)) for x in table]
        stacked = strict.concatenate(parts, 0)
    else:
        stacked = stage(as_value(table, kind.type.dtype))
    with subscripts.raising():
        result = stacked[index]
    result.weak = kind.is_weak
    if kind.type.shape:
        result.memory.guard = _refuse_write
    elif facts.is_plain(result):
        reach = max(facts.of(x).reach or 0 for x in table)
        facts.declare(result, Facts(reach, facts.of(result).cost))
    return result


@source.operation("item assignment")
def write(table: Any, index: Tracer, value: Any) -> None:
    """Do `table[index] = value`, where that is a list or a dict of numbers."""
    name = type(table).__name__
    if facts.is_plain(index):
        regions.unroll_for(f"assigns to a {name} by an index that changes")
    keys = list(table if isinstance(table, dict) else range(len(table)))
    kind = _common_kind([value, *(table[key] for key in keys)])
    if kind is None or kind.type.shape or len(keys) > _MOST_STORED:
        raise regions.error(
            f"a {name} can be assigned to by a traced index only if it holds at most "
            f"{_MOST_STORED} numbers; make it an array before"
        )
    place = _place_of(table, index) if isinstance(table, dict) else read(keys, index)
    for number, key in enumerate(keys):
        new = e.where(place == number, *(joins.as_kind(x, kind) for x in (value, table[key])))
        regions.assign(Place(table, key, f"[{key!r}]"), branches.weak(new) if kind.is_weak else new)
