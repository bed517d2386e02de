"""A readable account of what the code generator made of a program."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from tensmith.frontend import sizes
from tensmith.frontend.graph import Source
from tensmith.frontend.sizes import Size
from tensmith.lowering.emit.emit_graph import Record
from tensmith.lowering.iree.module import Routine
from tensmith.lowering.schedule.steps import Call, Nest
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


def _describe(record: Record) -> str:
    step, threads = record.step, "threaded" if record.threaded else "one thread"
    if isinstance(step, Nest):
        kind = "reduction" if step.reduced else "scatter" if step.scatters else "pass"
        node = step.roots[0].target.node if step.roots else None
        shape = f"[{', '.join(map(str, step.shape))}]"
        return f"fused {kind} over {shape}, {threads}{_origin(node.source) if node else ''}"
    node, name = step.node, step.node.primitive.name
    if name == "cond":
        return f"branch with {len(record.bodies)} ways, fused{_origin(node.source)}"
    if record.bodies:
        length = f" of {node.params['length']} steps" if name == "scan" else ""
        return f"{name} loop{length}, fused into the dispatch, {threads}{_origin(node.source)}"
    types = ", ".join(str(var.type) for var in node.operands)
    return f"{name} kernel on {types}, {threads}{_origin(node.source)}"


def _lines(records: Sequence[Record], indent: str) -> Iterator[str]:
    """List every loop and branch, and the first of the other steps."""
    skipped = collections.Counter[str]()
    for i, record in enumerate(records):
        if i < MOST_LINES or record.bodies:
            yield f"{indent}{_describe(record)}"
        else:
            step = record.step
            skipped[f"{step.node.primitive} kernels" if isinstance(step, Call) else "passes"] += 1
        for body in record.bodies:
            yield from _lines(body, indent + "  ")
    if skipped:
        yield f"{indent}and {', '.join(f'{count} more {kind}' for kind, count in skipped.items())}"


def explain(routine: Routine, records: Sequence[Record]) -> str:
    """Describe one function: its steps in order, and its memory."""
    alone, pair = (sizes.substitute(routine.callee.need, {abi.WORKERS_SYMBOL: n}) for n in (1, 2))
    inputs, outputs = (sum(map(byte_size, types)) for types in (routine.inputs, routine.outputs))
    extra = f", and {_bytes(pair - alone)} for each further thread" if pair != alone else ""
    return "\n".join(
        [
            f"{routine.name}: 1 dispatch; every loop is fused into it. Its steps:",
            *_lines(records, "  "),
            f"memory: {_bytes(inputs)} of inputs, {_bytes(outputs)} of results, "
            f"{_bytes(alone)} of scratch{extra}",
        ]
    )
