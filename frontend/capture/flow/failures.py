"""Exceptions and messages under a traced condition, which belong to the run and not the trace."""

from __future__ import annotations

import builtins
import contextlib
import re
import string
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensmith.errors import IndexingError, LimitError
from tensmith.frontend import source
from tensmith.frontend.capture import holders, shadows
from tensmith.frontend.capture.flow import facts, regions
from tensmith.frontend.capture.flow.regions import Refusal, state
from tensmith.frontend.graph import Source
from tensmith.frontend.primitives.effects import fail_if, literal_format
from tensmith.frontend.tracing import Tracer, Value

# A constant, or a value with its format and its conversion.
Piece = str | tuple[Any, str, str | None]
_CONVERSIONS: dict[str | None, Callable[[Any], Any]] = {"r": repr, "s": str, "a": ascii}
_PERCENT_FIELD = re.compile(r"%([-+ 0#]*\d*(?:\.\d+)?)([diseEfFgGr])")


class Text(str):
    """A string with traced values in it. It reads as their types, and can be filled in later."""

    template: str
    values: list[Value]

    def _warn(self) -> None:
        source.warn(
            f"the string {self.template!r} is made of traced values, which it shows only when it "
            "is raised or printed; to compare it or look it up, make those arguments static"
        )

    def __eq__(self, other: object) -> bool:
        self._warn()
        return super().__eq__(other)

    def __hash__(self) -> int:
        self._warn()
        return super().__hash__()


def check_shown(value: Any) -> None:
    """Give up the loops on trial if they make a string of what Python would have the value of."""
    if regions.may_unroll():
        if any(isinstance(x, Tracer) and facts.is_plain(x) for x in holders.reached(value)):
            regions.unroll_for("makes a string of a value that changes")


def text(is_message: bool, *pieces: Piece) -> str:
    """Join the pieces of an f-string."""
    shown, template, values = [], [], []
    for piece in pieces:
        value, spec, conversion = (piece, "", None) if isinstance(piece, str) else piece
        value = facts.settled(value)
        if not is_message:
            check_shown(value)
        shown.append(format(_CONVERSIONS.get(conversion, lambda x: x)(value), spec))
        if isinstance(value, Text):
            template.append(value.template)
            values += value.values
        elif isinstance(value, Tracer):
            template.append(f"{{:{spec}}}")
            values.append(value)
        else:
            template.append(literal_format(shown[-1]))
    if not values:
        return "".join(shown)
    result = Text("".join(shown))
    result.template, result.values = "".join(template), values
    return result


def formatted(is_message: bool, template: str, /, *args: Any, **kwargs: Any) -> str:
    """Do `template.format(*args, **kwargs)`."""
    if not is_message:
        check_shown((args, kwargs))
    if not any(isinstance(x, Tracer) for x in (*args, *kwargs.values())):
        return template.format(*args, **kwargs)
    formatter, count = string.Formatter(), 0
    pieces: list[Piece] = []
    for literal, field, spec, conversion in formatter.parse(template):
        pieces.append(literal)
        if field is not None:
            if not field or field[0] in ".[":
                field, count = f"{count}{field}", count + 1
            pieces.append((formatter.get_field(field, args, kwargs)[0], spec or "", conversion))
    return text(is_message, *pieces)


def percent(is_message: bool, template: str, given: Any) -> str:
    """Do `template % given`."""
    values = given if isinstance(given, tuple) else (given,)
    if not is_message:
        check_shown(given)
    fields = _PERCENT_FIELD.split(template)
    if not any(isinstance(x, Tracer) for x in values) or len(fields) != 3 * len(values) + 1:
        return str(template % given)
    pieces: list[Piece] = [fields[0] % ()]
    for value, flags, code, literal in zip(values, *(fields[i::3] for i in (1, 2, 3)), strict=True):
        value = facts.settled(value)
        spec = "" if code in "disr" else flags.replace("-", "<") + code
        pieces += [
            (value, spec, None) if isinstance(value, Tracer) else f"%{flags}{code}" % (value,)
        ]
        pieces.append(literal % ())
    return text(is_message, *pieces)


def _template(values: Iterable[Any], separator: str) -> tuple[str, list[Value]]:
    pieces: list[Piece] = [
        x for value in values for x in (separator, (shadows.present(value), "", None))
    ]
    joined = text(True, *pieces[1:])
    return (
        (joined.template, joined.values)
        if isinstance(joined, Text)
        else (literal_format(joined), [])
    )


def print_(*values: Any, sep: str | None = " ", end: str | None = "\n", **options: Any) -> None:
    """Do `print`. Where traced values decide whether it is reached, it prints at run time."""
    regions.unroll_for("calls print")
    if regions.innermost() is None:
        return builtins.print(*map(facts.settled, values), sep=sep, end=end, **options)
    from tensmith.frontend.api import effects

    template, traced = _template(values, " " if sep is None else sep)
    return effects.print(template + literal_format((end or "").removesuffix("\n")), *traced)


def raising(error: Any) -> Any:
    """Note what a `raise` statement is about to raise, and return it."""
    is_class = isinstance(error, type) and issubclass(error, BaseException)
    error = error() if is_class else error
    state.session.raised = error, source.caller("raise")
    return error


@contextlib.contextmanager
def catching(classes: Callable[[], Any]) -> Iterator[None]:
    """Surround the body of a `try` statement whose handlers catch `classes()`."""
    regions.unroll_for("has a try statement")
    state.session.handlers.append(classes)
    try:
        yield
    finally:
        state.session.handlers.pop()


def is_caught(kind: type[Exception]) -> bool:
    """Tell whether a `try` statement that is running would catch an exception of this class."""
    return any(issubclass(kind, classes()) for classes in state.session.handlers)


def fail_as_python(condition: Value, kind: type[Exception], message: str) -> None:
    """Have the call raise where one of Python's or NumPy's own operations would."""
    if is_caught(kind):
        message += "; compiled code cannot catch this, so test for it with `if` instead of `try`"
    fail_if(condition, kind, message)


def _line_of(error: Exception) -> Source:
    lines = []
    trace = error.__traceback__
    while trace is not None:
        if not source.is_library(trace.tb_frame):
            lines.append(Source("", trace.tb_frame.f_code.co_filename, trace.tb_lineno))
        trace = trace.tb_next
    return lines[-1] if lines else source.caller()


def origin_of(error: Exception) -> Source | None:
    """Return where `error` comes from if Python would raise it too, and None if it is ours."""
    raised, state.session.raised = state.session.raised, None
    if raised is not None and raised[0] is error:
        return raised[1]
    is_from_values = isinstance(error, (IndexError, ZeroDivisionError))
    if isinstance(error, IndexingError):
        is_from_values = "out of range" in str(error)
    return _line_of(error) if is_from_values and not isinstance(error, LimitError) else None


def has_traced_values(error: Exception) -> bool:
    return any(isinstance(x, (Tracer, Text)) for x in error.args)


def fail_at_run_time(condition: Value, error: Exception, where: Source) -> None:
    """Have the call raise what the trace has just caught, if `condition` holds."""
    if is_caught(type(error)):
        raise Refusal(
            regions.error(
                f"traced values decide whether the {type(error).__name__} at {where.location} is "
                "raised, and compiled code cannot catch it; test the condition with `if` instead "
                "of `try`"
            )
        )
    arguments = error.args
    with source.operating(where):
        if all(isinstance(x, (Tracer, int, float, complex)) for x in arguments):
            fail_if(condition, type(error), None, *arguments)
        else:
            template, values = _template(arguments, ", ")
            fail_if(
                condition,
                IndexError if type(error) is IndexingError else type(error),
                template,
                *values,
            )
