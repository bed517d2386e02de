"""Python's `for` and `while`: which stay loops, and which Python runs while tracing.

A loop that traced values control must stay one. Any other that is long enough is tried, and is
unrolled if the difference could be seen. A trial has no side effects, since a region stops them.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sized
from types import CodeType
from typing import Any

from tensmith.errors import LimitError, ShapeError
from tensmith.frontend import source
from tensmith.frontend.aliasing import Unavailable, UnavailableError
from tensmith.frontend.capture import shadows
from tensmith.frontend.capture.flow import branches, regions
from tensmith.frontend.capture.flow.branches import truth, weak
from tensmith.frontend.capture.flow.joins import TracedJump
from tensmith.frontend.capture.flow.regions import MISSING, Place, Refusal, Unroll, state
from tensmith.frontend.capture.flow.rolling import Loop, Rolling
from tensmith.frontend.capture.flow.steps import Steps, steps_of
from tensmith.frontend.capture.syntax.jumps import JUMP, RESULT, Jump
from tensmith.frontend.graph import Source
from tensmith.frontend.ops import elementwise as e
from tensmith.frontend.ops import ranges
from tensmith.frontend.primitives.effects import fail_if

# A loop is short, and better unrolled, up to so many steps. The key is the depth of those inside.
_SHORT = {0: 8, 1: 3}
# Short loops make no more copies of a line than this.
_MOST_COPIES = 32
# Running a step or two in Python may settle the types, as when `total = 0` meets an array.
_MOST_PEELED = 2
# Up to about so many steps, compiling a loop as it was written takes longer than it saves.
_FEW = 100
# An iterator may never end by itself, so a traced `break` cannot guard its steps for ever.
_MOST_GUARDED = 2000


def cleared(jump: Any, kind: int = Jump.BREAK) -> Any:
    """Return the variable for jumps once one of this kind has arrived."""
    if type(jump) is not TracedJump:
        return int(Jump.NONE) if jump == kind else jump
    kinds = jump.kinds - {kind} | {Jump.NONE}
    if kind not in jump.kinds or len(kinds) == 1:
        return jump if kind not in jump.kinds else int(Jump.NONE)
    return TracedJump(weak(e.where(jump.code == int(kind), 0, jump.code)), kinds)


class _Running:
    """A loop that has been reached. A statement is part of the `original` code."""

    def __init__(self, loop: Loop, original: CodeType | None, code: CodeType | None = None) -> None:
        self.loop, self._original = loop, original
        self._needs_no_hooks = False
        self._code = code or loop.body.__code__
        self._variables = regions.variables_of(loop.body) if JUMP in loop.assigned else {}
        self._jump: Place | None = self._variables.get(JUMP)
        self._peeled = 0
        self.reason = ""

    def is_clear(self) -> Any:
        """Tell whether no `break` or `return` has been reached. The answer may be traced."""
        jump = self._jump and self._jump.get()
        if type(jump) is not TracedJump:
            return not jump
        return Jump.NONE in jump.kinds and truth(jump.code == 0)

    def step(self, *item: Any) -> None:
        self.loop.body(*item)
        if self._jump is not None:
            self._jump.set(cleared(self._jump.get(), Jump.CONTINUE))

    def guarded_step(self, item: Any) -> None:
        """Make a step unless a traced `break` or `return` has been reached."""
        kept = self.loop.kept | {JUMP, RESULT}
        site = self.loop.assigned, [kept] * len(Jump)
        branches.guarded(self._variables, lambda: self.step(item), lambda: None, site)()

    def run_natively(self, steps: Steps | None) -> bool:
        """Run the rest as it was written if a trial has shown that to be safe, and tell whether."""
        is_worth_it = steps is None or len(steps.counters or ()) * 10**self.loop.inner_depth > _FEW
        if not (self._needs_no_hooks and self._original and is_worth_it) or regions.innermost():
            return False
        self._needs_no_hooks = False
        from tensmith.frontend.capture.syntax.native import native_loop

        if (loop := native_loop(self._original, self.loop.body)) is None:
            return False
        if loop(steps) and self._jump is not None:
            self._jump.set(int(Jump.BREAK))
        return True

    def _taken_values(self) -> list[Any]:
        variables = regions.variables_of(self.loop.body)
        return [variables[name].get() for name in self.loop.taken]

    def _has_unset(self) -> bool:
        return any(
            x is MISSING or x is None or type(x) is Unavailable for x in self._taken_values()
        )

    def _may_settle(self, error: BaseException) -> bool:
        """Tell whether a trial that failed so might succeed after a step in Python."""
        if isinstance(error, UnavailableError):
            return True
        return isinstance(error, Exception) and self._has_unset()

    def starts_with_a_stand_in(self, error: Exception) -> bool:
        """Tell whether a loop failed because a variable is still None or 0 in its first step."""
        has_number = any(type(x) in (int, float) for x in self._taken_values())
        return self._has_unset() or has_number and isinstance(error, UnavailableError)

    def _is_worth_trying(self) -> bool:
        """Tell whether to try again. A loop that keeps failing is tried ever more rarely."""
        failures, code = state.session.failures, self._code
        if regions.may_unroll() or self._peeled or code not in failures:
            return True
        count, self.reason = failures[code]
        failures[code] = count + 1, self.reason
        is_power_of_two = count.bit_count() == 1
        return is_power_of_two

    def try_rolling(self, rolling: Callable[[], Rolling], *arguments: Any) -> bool | None:
        """Try to keep the rest a loop. None means that it is worth another try after a step."""
        if not self._is_worth_trying():
            return False
        attempt, notes = rolling(), _notes()
        earlier = dict(notes)
        try:
            with shadows.on_trial():
                attempt.run(*arguments)
        except (Unroll, Refusal, Exception) as error:
            if isinstance(error, Unroll) and error.region is not attempt.region or attempt.is_bound:
                raise
            notes.clear()
            notes.update(earlier)
            self.reason, self._needs_no_hooks = _reason(error), attempt.needs_no_hooks
            if self._peeled < _MOST_PEELED and self._may_settle(error):
                self._peeled += 1
                return None
            if not regions.may_unroll():
                code = self._code
                state.session.failures[code] = (
                    state.session.failures.get(code, (1,))[0],
                    self.reason,
                )
            return False
        state.session.failures.pop(self._code, None)
        return True

    def note(self, statement: str, is_rolled: bool) -> None:
        """Record what became of the loop, for `explain`."""
        key = Source(statement, self._code.co_filename, self._code.co_firstlineno), is_rolled
        _notes().setdefault(key, "" if is_rolled else self.reason)


def _notes() -> source.LoopNotes:
    return {} if source.current.loops is None else source.current.loops


def _reason(error: BaseException) -> str:
    if isinstance(error, Unroll):
        return error.reason
    cause = error.error if isinstance(error, Refusal) else error
    problem, _, rest = str(cause).partition("; ")
    where = getattr(cause, "location", None)
    return f"cannot be traced as one ({problem}{f', at {where}' if where and rest else ''})"


def _iterate(running: _Running, items: Iterable[Any]) -> None:
    """Run a `for` in Python."""
    guarded = 0
    for item in items:
        if running.is_clear() is True:
            running.step(item)
        elif guarded < _MOST_GUARDED or isinstance(items, Sized):
            running.guarded_step(item)
            guarded += 1
        else:
            error = LimitError(
                f"traced values decide when this loop ends, and it is unrolled because it "
                f"{running.reason}; it has not ended after {_MOST_GUARDED:,} steps"
            )
            error.locate("for", "tracing", regions.here())
            raise error
        if running.is_clear() is False:
            return


def _is_short(loop: Loop, counters: range) -> bool:
    if source.current.checks:
        # check=True can name the step only of what stays a loop.
        return len(counters) <= 1
    most = min(_SHORT.get(loop.inner_depth, 1), _MOST_COPIES // state.session.copies)
    return len(counters) <= max(most, 1)


@source.operation("for")
def _require_a_step(steps: Steps, error: Exception) -> None:
    """Have the call raise unless a loop, whose first step is traced by itself, makes one."""
    if not ranges.sum_of(steps.count).at_least(1):
        problem = str(error).partition("; ")[0].replace("{", "{{").replace("}", "}}")
        message = f"this loop makes no step, and is compiled for one or more, since {problem}"
        fail_if(e.equal(steps.count, 0), ShapeError, message)


def _roll_for(running: _Running, steps: Steps) -> Steps | None:
    """Keep a `for` a loop if it must or can be. Return the steps that are left for Python."""

    def step(counter: Any) -> Any:
        running.step(steps.item(counter))
        return running.is_clear()

    def rolling() -> Rolling:
        is_optional = steps.counters is not None
        return Rolling(running.loop, steps, step, running.is_clear(), is_optional=is_optional)

    if steps.counters is None:
        attempt = rolling()
        try:
            with shadows.on_trial():
                attempt.run()
            return None
        except Exception as error:
            # A loop around this one, if it can be unrolled, also copes with no step at all.
            is_safe = ranges.sum_of(steps.count).at_least(1) or not regions.may_unroll()
            if attempt.is_bound or not is_safe or not running.starts_with_a_stand_in(error):
                raise
            _require_a_step(steps, error)
        running.step(steps.item(steps.start))
        steps = dataclasses.replace(steps, start=steps.start + steps.step)
        if running.is_clear() is not False:
            rolling().run()
        return None
    while (outcome := running.try_rolling(rolling)) is None:
        _iterate(running, [steps.item(steps.start)])
        steps = dataclasses.replace(steps, start=steps.start + steps.step)
        if not steps.counters or running.is_clear() is False:
            return Steps(0, 0)
    return None if outcome else steps


def for_loop(
    iterable: Any,
    body: Callable[[Any], None],
    site: tuple[Any, ...],
    original: CodeType | None = None,
    *,
    code: CodeType | None = None,
) -> None:
    """Do a `for` statement, but for its `else`. `code` is on its line, if `body` is not."""
    running = _Running(Loop(body, *site), original, code)
    steps, session = steps_of(iterable), state.session
    copies = session.copies
    if steps is None:
        is_short = type(iterable) in (list, tuple) and len(iterable) <= _SHORT[0]
        other = (
            f"runs over an object of the type {type(iterable).__name__}, not a range or an array"
        )
        running.reason = "is short" if is_short else other
    elif (counters := steps.counters) is not None and _is_short(running.loop, counters):
        running.reason = "is short"
        session.copies *= max(len(counters), 1)
    elif (steps := _roll_for(running, steps)) is None:
        running.note("for", True)
        return
    running.note("for", False)
    if steps is not None and running.run_natively(steps):
        return
    try:
        _iterate(running, iterable if steps is None else steps)
    finally:
        session.copies = copies


def while_loop(
    test: Callable[[], Any], body: Callable[[], None], site: tuple[Any, ...], original: CodeType
) -> None:
    """Do a `while` statement, but for its `else`."""
    running = _Running(Loop(body, *site), original)
    running.reason = "is short"
    answers: list[Any] = [True]

    def answer() -> Any:
        answers[0] = truth(test())
        return answers[0]

    def goes_on() -> Any:
        is_clear = running.is_clear()
        if is_clear is True or is_clear is False:
            return is_clear and answer()
        variables = regions.variables_of(body)
        return branches.choice(is_clear, answer, lambda: False, [variables[x] for x in site[0]])

    def step(counter: Any) -> Any:
        running.step()
        return goes_on()

    # While Python can decide the condition, the loop is tried once it has proved not to be short.
    next_try: int | None = _SHORT.get(running.loop.inner_depth, 1)
    for count in itertools.count():
        if (go := goes_on()) is False:
            break
        rolling = functools.partial(Rolling, running.loop, None, step, go, is_optional=go is True)
        was_true = answers[0] is True

        def is_endless() -> bool:
            return was_true and answers[0] is True

        if go is not True:
            rolling().run(is_endless)
            return running.note("while", True)
        if count == next_try:
            if outcome := running.try_rolling(rolling, is_endless):
                return running.note("while", True)
            next_try = count + 1 if outcome is None else None
        running.step()
        if running.is_clear() is True and running.run_natively(None):
            break
    return running.note("while", False)
