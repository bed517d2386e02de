"""From graphs to the text of one IREE module, and the entries by which its functions are called."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.frontend.serialise import size_to_json
from tensmith.frontend.sizes import Size
from tensmith.lowering.codegen.module import Routine
from tensmith.runtime.module import Entry


def make_entry(number: int, routine: Routine, *, threaded: bool, reserved: Size = 0) -> Entry:
    """Describe a routine to the runtime."""
    outputs: Sequence[tuple[list[object], str]] = [
        ([size_to_json(size) for size in type.shape], type.dtype.name) for type in routine.outputs
    ]
    return Entry(
        number,
        list(routine.symbols),
        len(routine.inputs),
        outputs,
        [(size_to_json(margin), message) for margin, message in routine.requirements],
        size_to_json(routine.callee.need),
        size_to_json(reserved),
        threaded,
    )
