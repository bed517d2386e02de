"""Which public operation is running, and on which of the user's lines it was called.

The outermost public call wins, so an error inside a composite names what the user typed.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from tensmith.errors import TensmithError, TraceError
from tensmith.frontend.graph import Source
from tensmith.providers import provider

P = ParamSpec("P")
R = TypeVar("R")
# The packages whose lines are not the user's.
LIBRARIES = frozenset(
    "tensmith numpy scipy opt_einsum optree autoray cotengra einops quimb "
    "contextlib functools".split()
)

# How NumPy's message starts when it is given a traced value for a shape.
_HIDDEN_SIZE = re.compile(r"expected a sequence of integers or a single integer, got 'Array\(")


# Maps (the line of a Python loop, whether it stayed a loop) to the reason why it was unrolled.
LoopNotes = dict[tuple[Source, bool], str]


class _Current(threading.local):
    source: Source | None = None
    stage = "running uncompiled"
    on_return: list[Callable[[], object]] | None = None
    # Whether `call_user` converts a function's source.
    converts = True
    # Whether the trace is for `check=True`, which names the steps of a loop only if it stays one.
    checks = False
    # Where the Python loops that are traced are recorded, if anywhere.
    loops: LoopNotes | None = None


current = _Current()
# For each file, the record by which `warnings` shows a line's warning only once.
_shown: dict[str, dict[Any, Any]] = {}


def is_library(frame: FrameType) -> bool:
    """Tell whether a frame is not the user's."""
    return frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES


def caller(operation: str = "") -> Source:
    """Return the innermost line on the call stack that is not in a library."""
    frame: FrameType | None = sys._getframe(1)
    # This is `is_library`, written out because every traced operation comes through here.
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
        frame = frame.f_back
    if frame is None:
        return Source(operation)
    return Source(operation, frame.f_code.co_filename, frame.f_lineno)


def warn(message: str, where: Source | None = None) -> None:
    """Warn at a line of the user's, by default the one that is running."""
    where = where or caller()
    text, shown = f"{message} (at {where.location})", _shown.setdefault(where.file, {})
    warnings.warn_explicit(text, UserWarning, where.file, where.line, registry=shown)


def operation(name: str, stage: str = "") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Mark a public function: its nodes and its errors carry `name` and the caller's line.

    `stage` is for one that neither traces nor computes.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            if current.source is not None:
                return function(*args, **kwargs)
            source = current.source = caller(name)
            try:
                return function(*args, **kwargs)
            except TensmithError as error:
                if error.stage is not None:
                    raise
                symbolic = any(hasattr(arg, "scope") for arg in args)
                during = stage or ("tracing" if symbolic else current.stage)
                error.locate(name, during, source.location)
                # Without our own frames, the traceback ends at the user's line.
                raise error.with_traceback(None) from error.__cause__
            finally:
                current.source = None

        return wrapper

    return decorate


@contextlib.contextmanager
def operating(where: Source | None) -> Iterator[None]:
    """Have the nodes that are made in here carry `where`."""
    saved, current.source = current.source, where
    try:
        yield
    finally:
        current.source = saved


@contextlib.contextmanager
def converting(converts: bool, checks: bool = False) -> Iterator[LoopNotes]:
    """Switch conversion on or off for a trace, and give the record of its loops."""
    saved = current.converts, current.checks, current.loops
    notes: LoopNotes = {} if current.loops is None else current.loops
    current.converts, current.checks, current.loops = converts, checks or current.checks, notes
    try:
        yield notes
    finally:
        current.converts, current.checks, current.loops = saved


def when_function_returns(action: Callable[[], object]) -> None:
    """Have `action` run once the user's function that `call_user` is calling has returned."""
    if current.on_return is not None:
        current.on_return.append(action)


def _is_part_of_a_composite(function: Callable[..., Any]) -> bool:
    """Tell a loop's body or the like in our library, whose nodes belong to the running call."""
    module = getattr(function, "__module__", None) or ""
    return module.startswith("tensmith.frontend.library.") and not hasattr(function, "__wrapped__")


def call_user(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call the user's function from inside an operation, so that its own lines are recorded."""
    if _is_part_of_a_composite(function):
        return function(*args, **kwargs)
    saved = current.source, current.on_return
    name = current.source.operation if current.source else ""
    actions: list[Callable[[], object]] = []
    current.source, current.on_return = None, actions
    try:
        result: R = provider("function caller")(name, function, args, kwargs)
        for action in actions:
            action()
        return result
    except ValueError as error:
        # NumPy wraps what `ndarray[i] = traced` raises in an error that does not name the cure.
        if isinstance(error.__cause__, TraceError) and not isinstance(error, TensmithError):
            raise error.__cause__ from None
        raise
    except AttributeError as error:
        if dataclasses.is_dataclass(error.obj):
            error.add_note("Only the fields of a dataclass are passed to a traced function.")
        raise
    except TypeError as error:
        # `np.zeros(n)` discards the error that a traced `n` raises.
        if _HIDDEN_SIZE.match(str(error)):
            raise TraceError(
                f"NumPy needs a size as a number ({error}); name the argument in static_argnums"
            ).with_traceback(error.__traceback__) from None
        raise
    finally:
        current.source, current.on_return = saved
