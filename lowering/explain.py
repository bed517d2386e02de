"""A short account of a compiled function, for users: its steps in order, and its memory."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator

from tensmith.frontend import sizes
from tensmith.frontend.graph import Source
from tensmith.frontend.sizes import Size
from tensmith.lowering.iree.exports import Routine
from tensmith.lowering.schedule.expressions import Reduce
from tensmith.lowering.schedule.ir import (
    Branch,
    Kernel,
    Pass,
    ScanLoop,
    Schedule,
    Sized,
    Step,
    TakeOver,
    TileLoop,
    bodies_of,
    nests_of,
)
from tensmith.lowering.schedule.storage import byte_size
from tensmith.runtime import abi

MOST_LINES = 40


def _bytes(count: Size) -> str:
    if not isinstance(count, int):
        return f"{count} bytes"
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} bytes"


def _origin(source: Source) -> str:
    return f" ({source.operation or 'made'} at {source.location})" if source.location else ""


def _kind(step: Pass) -> str:
    body = nests_of(step.parts[0])[0].tiling.body
    if any(isinstance(out, Reduce) for out in body.outputs):
        return "reduction"
    return "scatter" if body.scatters else "pass"


def _describe(step: Step, *, threaded: bool) -> str:
    assert not isinstance(step, TakeOver)
    threads = "threaded" if threaded else "one thread"
    if isinstance(step, Pass):
        origin = _origin(step.sources[0]) if step.sources else ""
        return f"fused {_kind(step)} over [{', '.join(map(str, step.shape))}], {threads}{origin}"
    name, origin = step.node.primitive.name, _origin(step.node.source)
    if isinstance(step, Kernel):
        types = ", ".join(str(var.type) for var in step.node.operands)
        return f"{name} kernel on {types}, {threads}{origin}"
    if isinstance(step, Branch):
        return f"branch with {len(step.cases)} ways, fused{origin}"
    if isinstance(step, Sized):
        return f"block in which {step.extent} is a run-time length{origin}"
    if isinstance(step, TileLoop):
        return f"loop over {step.length} rows in tiles of {step.rows}, {threads}{origin}"
    length = f" of {step.length} steps" if isinstance(step, ScanLoop) else ""
    return f"{name} loop{length}, fused into the dispatch, {threads}{origin}"


def _lines(schedule: Schedule, threaded: Collection[Step], indent: str) -> Iterator[str]:
    """List every loop and branch, and the first of the other steps."""
    skipped = collections.Counter[str]()
    steps = [step for step in schedule.steps() if not isinstance(step, TakeOver)]
    for number, step in enumerate(steps):
        if number < MOST_LINES or bodies_of(step):
            yield indent + _describe(step, threaded=step in threaded)
        else:
            skipped[f"{step.node.primitive} kernels" if isinstance(step, Kernel) else "passes"] += 1
        for body in bodies_of(step):
            yield from _lines(body, threaded, indent + "  ")
    if skipped:
        yield f"{indent}and {', '.join(f'{count} more {kind}' for kind, count in skipped.items())}"


def explain(routine: Routine, schedule: Schedule, threaded: Collection[Step]) -> str:
    """Describe one function, given the steps that use threads."""
    alone, pair = (sizes.substitute(routine.callee.need, {abi.WORKERS_SYMBOL: n}) for n in (1, 2))
    inputs, outputs = (sum(map(byte_size, types)) for types in (routine.inputs, routine.outputs))
    extra = f", and {_bytes(pair - alone)} for each further thread" if pair != alone else ""
    return "\n".join(
        [
            f"{routine.name}: 1 dispatch; every loop is fused into it. Its steps:",
            *_lines(schedule, threaded, "  "),
            f"memory: {_bytes(inputs)} of inputs, {_bytes(outputs)} of results, "
            f"{_bytes(alone)} of scratch{extra}",
        ]
    )
