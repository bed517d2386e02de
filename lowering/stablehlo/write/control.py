"""The StableHLO form of branches, loops and effects.

A region uses a loop's constants and a branch's operands where they stand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.frontend.control.scan import Loop
from tensmith.frontend.graph import Graph, Type
from tensmith.frontend.sizes import Size, symbol
from tensmith.frontend.transforms.lists import chosen, cut, merge, others
from tensmith.lowering.stablehlo.spelling import PARAMETERS
from tensmith.lowering.stablehlo.write.forms import decomposition, standard
from tensmith.lowering.stablehlo.write.moving import take_window
from tensmith.lowering.stablehlo.write.text import Tensor
from tensmith.lowering.stablehlo.write.walk import ModuleWriter


@standard("cond")
def _cond(
    w: ModuleWriter, results: list[Type], index: Tensor, *operands: Tensor, branches: Any
) -> list[Tensor]:
    # A negative index would take the last branch.
    index = index.clamp(len(branches) - 1).astype(np.int32)
    regions = [w.region([], lambda: w.graph(branch, operands)) for branch in branches]
    return w.ops("case", [index], results, regions)


@standard("while")
def _while(
    w: ModuleWriter,
    results: list[Type],
    *operands: Tensor,
    cond: Graph,
    body: Graph,
    num_consts: int,
    **params: Any,
) -> list[Tensor]:
    consts, carry = cut(operands, num_consts)
    return w.loop(
        carry,
        lambda *carry: w.graph(cond, [*consts, *carry]),
        lambda *carry: w.graph(body, [*consts, *carry]),
        **{PARAMETERS: w.parameters(params)},
    )


def over_rows(
    count: Tensor,
    carry: Sequence[Tensor],
    xs: Sequence[Tensor],
    ys: Sequence[Type],
    step: Callable[..., Sequence[Tensor]],
    *,
    reverse: bool = False,
) -> list[Tensor]:
    """Loop `step(*carry, *rows of xs) -> (*carry, *rows of ys)`. Return the carry and the ys."""
    w = count.writer

    def body(done: Tensor, *state: Tensor) -> list[Tensor]:
        i, zero = count - done - 1 if reverse else done, done.like(0)

        def row_of(x: Tensor) -> Tensor:
            row = x.shape[1:]
            if 0 in x.shape:
                return w.full(Type(row, x.dtype), 0)
            return take_window(x, [i, *[zero] * len(row)], (1, *row)).reshape(*row)

        def with_row(y: Tensor, row: Tensor) -> Tensor:
            if 0 in y.shape:
                return y
            operands = [y, row.reshape(1, *row.shape), i, *[zero] * len(row.shape)]
            return w.op("dynamic_update_slice", operands, y.type)

        before, stacks = cut(state, len(carry))
        after, rows = cut(step(*before, *map(row_of, xs)), len(carry))
        return [done + 1, *after, *map(with_row, stacks, rows)]

    initial = [count.like(0), *carry, *(w.full(type, 0) for type in ys)]
    return w.loop(initial, lambda done, *_: [done < count], body)[1:]


@decomposition("scan")
def _scan(w: ModuleWriter, results: list[Type], *operands: Tensor, **params: Any) -> list[Tensor]:
    loop = Loop(**params)
    given, consts, carry, xs = loop.operands(operands)
    return over_rows(
        given[0].clamp(loop.length) if given else w.size(loop.length),
        carry,
        xs,
        loop.results(results)[1],
        lambda *state: w.call(loop.body, [*consts, *state]),
        reverse=loop.reverse,
    )


@decomposition("map")
def _map(
    w: ModuleWriter, results: list[Type], *operands: Tensor, body: Graph, batched: Any, size: Size
) -> list[Tensor]:
    def lane(*rows: Tensor) -> list[Tensor]:
        return w.call(body, merge(batched, rows, others(operands, batched)))

    return over_rows(w.size(size), [], chosen(operands, batched), results, lane)


@decomposition("sized")
def _sized(
    w: ModuleWriter, results: Any, length: Tensor, *operands: Tensor, extent: str, branches: Any
) -> list[Tensor]:
    w.sizes[symbol(extent)] = length.apply("maximum", 0)
    return w.call(branches[0], operands)


# StableHLO has no way to fail. With this decomposition, any other compiler runs on past a check.
decomposition("check")(lambda w, results, *operands, **params: [])
