"""Einstein summation of any number of operands, as a path of pairwise `dot`s.

Diagonals, broadcast axes and labels that only one operand has are dealt with first, so the path
search and the products see a plain network. A symbolic size counts as 64 in the search.
"""

from __future__ import annotations

import collections
import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensmith.errors import ArgumentError, DTypeError, ShapeError
from tensmith.frontend import sizes
from tensmith.frontend.graph import MAX_RANK
from tensmith.frontend.ops import paths
from tensmith.frontend.ops.products import contract, factors
from tensmith.frontend.ops.promotion import as_dtype, as_value, cast, check_option
from tensmith.frontend.ops.public import array_function
from tensmith.frontend.primitives.contraction import Labels
from tensmith.frontend.primitives.elementwise import eq, masked
from tensmith.frontend.primitives.indexing import gather
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, iota, positions, reshape, transpose
from tensmith.frontend.sizes import Shape, Size
from tensmith.frontend.source import operation
from tensmith.frontend.tracing import Value, type_of

__all__ = ["einsum", "einsum_path"]

# The labels of one operand as the user wrote them: characters or any hashable values, and `...`.
Term: TypeAlias = list[Any]


@dataclasses.dataclass(frozen=True, slots=True)
class _EllipsisAxis:
    """The label of an axis that `...` stands for, counted from the right."""

    position: int

    def __repr__(self) -> str:
        return f"'...' (its axis {self.position})"


def _parse_term(text: str) -> Term:
    before, dots, after = text.partition("...")
    for character in before + after:
        if character in ".->,":
            raise ArgumentError(
                f"{character!r} in {text!r} is not a label; write the subscripts as "
                "'ij,jk->ik', with at most one '...' for each operand"
            )
    return [*before, *([...] if dots else []), *after]


def _parse_list(labels: Any) -> Term:
    try:
        term = [x if x is ... or not hasattr(x, "__index__") else operator.index(x) for x in labels]
        hash(tuple(term))
    except TypeError:
        raise ArgumentError(
            "give subscripts and then operands, as in einsum('ij,j->i', a, x), or a list of "
            "labels after each operand, as in einsum(a, [0, 1], x, [1], [0]); found "
            f"{type(labels).__name__} in place of a list of labels"
        ) from None
    if term.count(...) > 1:
        raise ArgumentError(f"the labels {labels!r} have more than one '...'")
    return term


def _parse(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Term], Term | None]:
    """Return the operands, their terms, and the result's term if one is given."""
    if len(arguments) < 2:
        raise ArgumentError("subscripts and at least one operand are needed")
    if not isinstance(arguments[0], (str, bytes)):
        terms = [_parse_list(labels) for labels in arguments[1::2]]
        output = _parse_list(arguments[-1]) if len(arguments) % 2 else None
        return arguments[: 2 * len(terms) : 2], terms, output
    text, *operands = arguments
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    left, arrow, right = text.replace(" ", "").partition("->")
    terms = [_parse_term(part) for part in left.split(",")]
    if len(terms) != len(operands):
        raise ArgumentError(
            f"the subscripts {text!r} have {len(terms)} terms for {len(operands)} operands"
        )
    return operands, terms, _parse_term(right) if arrow else None


def _expand(term: Term, count: int) -> Term:
    if ... not in term:
        return term
    at = term.index(...)
    return [*term[:at], *map(_EllipsisAxis, range(-count, 0)), *term[at + 1 :]]


def _show(term: Term) -> str:
    parts = ["..." if label is ... else label for label in term]
    return repr("".join(parts) if all(isinstance(part, str) for part in parts) else parts)


def _spell_out(
    terms: Sequence[Term], output: Term | None, shapes: Sequence[Shape]
) -> tuple[list[Term], Term]:
    """Give every axis of the operands and of the result a label of its own."""
    inputs, hidden = [], 0
    for i, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        extra = len(shape) - len(term) + (... in term)
        if extra < 0 or (extra and ... not in term):
            raise ShapeError(
                f"operand {i} has the shape {shape}, which does not fit its labels {_show(term)}; "
                "give one label for each axis, or use '...'"
            )
        inputs.append(_expand(term, extra))
        hidden = max(hidden, extra)
    uses = collections.Counter(label for term in terms for label in term if label is not ...)
    if output is None:
        try:
            output = [..., *sorted(label for label, count in uses.items() if count == 1)]
        except TypeError:
            raise ArgumentError("the labels have no order; list those of the result") from None
    for label in output:
        if label is not ... and label not in uses:
            raise ArgumentError(f"the result's label {label!r} is in no operand")
    if hidden and ... not in output:
        raise ArgumentError(
            "the operands have axes under '...' and the result has no '...'; add it, or label "
            "those axes to sum over them"
        )
    return inputs, _expand(output, hidden)


def _extents(inputs: Sequence[Term], shapes: Sequence[Shape]) -> dict[Any, Size]:
    """Return the size of each label. Size 1 broadcasts between operands, but not within one."""
    extent: dict[Any, Size] = {}
    owner: dict[Any, int] = {}
    for i, (term, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[Any, Size] = {}
        for label, size in zip(term, shape, strict=True):
            own[label] = sizes.agree(
                own.get(label, size),
                size,
                lambda: (
                    f"the label {label!r} is repeated in operand {i}, of shape {shape}, with the "
                    f"sizes {own[label]} and {size}"
                ),
            )
        for label, size in own.items():
            if extent.get(label, 1) == 1:
                extent[label], owner[label] = size, i
            elif size != 1:
                extent[label] = sizes.agree(
                    extent[label],
                    size,
                    lambda: (
                        f"the label {label!r} has size {extent[label]} in operand {owner[label]}, "
                        f"of shape {shapes[owner[label]]}, and size {size} in operand {i}, of "
                        f"shape {shape}"
                    ),
                )
    return extent


class _Expression(NamedTuple):
    """An einsum with numbered labels. None in `axes` marks an axis of size 1 that is dropped.

    `shape` has an axis for each distinct label of the result, and `places` tells which of those
    each of the result's own axes is.
    """

    axes: list[list[int | None]]
    network: paths.Network
    shape: Shape
    places: list[int]
    names: list[Any]


def _analyse(terms: Sequence[Term], output: Term | None, shapes: Sequence[Shape]) -> _Expression:
    inputs, written = _spell_out(terms, output, shapes)
    output = list(dict.fromkeys(written))
    extent = _extents(inputs, shapes)
    # With so many labels, those of size 1 could push an intermediate past the limit on rank.
    names = [label for label, size in extent.items() if size != 1 or len(extent) <= MAX_RANK]
    number = {label: i for i, label in enumerate(names)}
    axes = [
        [
            None if size == 1 and extent[label] != 1 else number.get(label)
            for label, size in zip(term, shape, strict=True)
        ]
        for term, shape in zip(inputs, shapes, strict=True)
    ]
    result = tuple(number[label] for label in output if label in number)
    distinct = [[label for label in dict.fromkeys(term) if label is not None] for term in axes]
    uses = collections.Counter(label for term in (*distinct, result) for label in term)
    network = paths.Network(
        tuple(tuple(label for label in term if uses[label] > 1) for term in distinct),
        result,
        tuple(max(sizes.estimate(extent[label]), 1) for label in names),
    )
    shape = tuple(extent[label] for label in output)
    return _Expression(axes, network, shape, list(map(output.index, written)), names)


def _reduced(x: Value, axes: Sequence[int | None], kept: Labels) -> Value:
    """Take an operand to the labels `kept`: drop unit axes, take diagonals, and sum the rest."""
    labels = [label for label in axes if label is not None]
    if len(labels) < len(axes):
        pairs = zip(axes, type_of(x).shape, strict=True)
        x = reshape(x, tuple(size for label, size in pairs if label is not None))
    for label, count in collections.Counter(labels).items():
        if count > 1:
            order = sorted(range(len(labels)), key=lambda axis: labels[axis] != label)
            x = transpose(x, order)
            x = gather(x, *[iota(type_of(x).shape[0])] * count)
            labels = [labels[axis] for axis in order[count - 1 :]]
    if summed := tuple(axis for axis, label in enumerate(labels) if label not in kept):
        x = reduce(x, "max" if type_of(x).dtype == np.bool_ else "sum", summed)
        labels = [label for label in labels if label in kept]
    return transpose(x, [labels.index(label) for label in kept])


def _on_diagonals(x: Value, places: Sequence[int]) -> Value:
    """Put axis `places[i]` of `x` along axis `i`, with zeros where its copies disagree."""
    if len(places) == type_of(x).ndim:
        return x
    shape = tuple(type_of(x).shape[place] for place in places)
    result = broadcast(x, shape, [places.index(axis) for axis in range(type_of(x).ndim)])
    for axis, place in enumerate(places):
        if (first := places.index(place)) != axis:
            result = masked(eq(positions(shape, first), positions(shape, axis)), result)
    return result


def _values(operands: Sequence[Any], dtype: Any, casting: Any) -> list[Value]:
    values = [as_value(x) for x in operands]
    if dtype is None:
        return factors(*values)
    dtype = as_dtype(dtype)
    check_option("casting", casting, ("no", "equiv", "safe", "same_kind", "unsafe"))
    for i, x in enumerate(values):
        found = type_of(x).dtype
        if not np.can_cast(found, dtype, casting):
            raise DTypeError(
                f"operand {i} is {found}, which does not cast to {dtype} under "
                f"casting={casting!r}; convert it first"
            )
    return [cast(x, dtype) for x in values]


@array_function("einsum")
def einsum(*operands: Any, optimize: Any = "auto", dtype: Any = None, casting: str = "safe") -> Any:
    """Multiply the operands, and sum over the labels that the result lacks.

    The arguments are subscripts and then operands, or each operand followed by a list of labels.
    Any character but `.`, `,`, `-`, `>` and a space is a label. `optimize` is one of opt_einsum's
    names, a path, or an optimizer object; `"auto"` searches longer the costlier the contraction.
    A label that is repeated in the result, as in `"i->ii"`, fills a diagonal.

    >>> ts.einsum("ij,jk,k->i", np.eye(2), [[1, 2], [3, 4]], [1, 10])
    array([21., 43.])
    >>> ts.einsum([[1, 2], [3, 4]], [0, 0])
    array(5)
    """
    arrays, terms, output = _parse(operands)
    values = _values(arrays, dtype, casting)
    axes, network, shape, places, _ = _analyse(terms, output, [type_of(x).shape for x in values])
    labels = list(network.inputs)
    tensors = dict(enumerate(map(_reduced, values, axes, labels)))
    steps = paths.steps(network, paths.find_path(network, optimize))
    for step in steps:
        kept = network.output if step is steps[-1] else step.labels
        a, b = tensors.pop(step.left), tensors.pop(step.right)
        tensors[len(labels)] = contract(a, b, labels[step.left], labels[step.right], kept)
        labels.append(kept)
    (result,) = tensors.values()
    result = transpose(result, [labels[-1].index(label) for label in network.output])
    result = result if type_of(result).ndim == len(shape) else reshape(result, shape)
    return _on_diagonals(result, places)


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class PathInfo:
    """The cost of a path: its multiply-adds, and the elements of its largest intermediate."""

    multiplications: int
    largest_intermediate: int
    steps: tuple[str, ...]

    def __repr__(self) -> str:
        totals = (
            f"multiply-adds: {self.multiplications:,}",
            f"largest intermediate: {self.largest_intermediate:,} elements",
        )
        return "\n".join(totals + self.steps)


def _describe(expression: _Expression, steps: Sequence[paths.Step]) -> Iterator[str]:
    terms = [*expression.network.inputs, *(step.labels for step in steps[:-1])]
    shown = [
        _show([expression.names[label] for label in term])
        for term in (*terms, expression.network.output)
    ]
    for step, result in zip(steps, shown[len(expression.axes) :], strict=False):
        yield f"  {shown[step.left]}, {shown[step.right]} -> {result}: {step.multiplications:,}"


@operation("einsum_path")
def einsum_path(*operands: Any, optimize: Any = "auto") -> tuple[list[Any], PathInfo]:
    """Return the path that `einsum` would take, in NumPy's form, and its cost.

    Only shapes are read, so an operand may be a `Spec` or a placeholder.

    >>> a, x = np.ones((10, 10)), np.ones(10)
    >>> path, info = ts.einsum_path("ij,jk,k->i", a, a, x)
    >>> path, info.multiplications
    (['einsum_path', (1, 2), (0, 1)], 200)
    """
    arrays, terms, output = _parse(operands)
    shapes = [
        tuple(
            sizes.symbol(size) if isinstance(size, str) else sizes.plain(size)
            for size in (x if hasattr(x, "shape") else as_value(x)).shape
        )
        for x in arrays
    ]
    expression = _analyse(terms, output, shapes)
    network = expression.network
    path = paths.find_path(network, optimize)
    steps = paths.steps(network, path)
    info = PathInfo(
        sum(step.multiplications for step in steps),
        max(network.size(term) for term in (network.output, *(step.labels for step in steps))),
        tuple(_describe(expression, steps)),
    )
    return ["einsum_path", *path], info
