"""The hook that every call in converted code goes through, and the way into converted code."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

from tensmith.errors import TraceError
from tensmith.frontend import aliasing, source, trees
from tensmith.frontend.aliasing import Unavailable, UnavailableError
from tensmith.frontend.capture import holders, hooks, purity, shadows, shortcuts, wrappers
from tensmith.frontend.capture.array import Array
from tensmith.frontend.capture.blind_tests import warn_of_blind_test
from tensmith.frontend.capture.deep_calls import more_frames
from tensmith.frontend.capture.flow import failures, joins, regions
from tensmith.frontend.capture.flow.joins import Perhaps
from tensmith.frontend.capture.flow.regions import Refusal, Session, state
from tensmith.frontend.capture.syntax.statements import converted
from tensmith.frontend.tracing import Tracer, current_scope

Function = Callable[..., Any]
# A derivative or a loop plainly takes copies. For these a lost update might come as a surprise.
_MAY_SURPRISE = ("vmap", "checkpoint", "cond", "switch", "custom_jvp", "custom_vjp")
# These look at the frame that calls them.
_FRAME_READERS = (dir, globals, super, vars)


class _Globals:
    """A module's variables, as an argument that is no part of a cache's key."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0


# Code objects from two files may be equal, so the file is part of the key.
@functools.lru_cache(4096)
def _converted_code(code: types.CodeType, file: str, globals: _Globals) -> types.CodeType | None:
    variables, globals.variables = globals.variables, {}
    try:
        return converted(code, variables)
    except RecursionError:
        # A generated formula of hundreds of terms nests too deeply for a walk of its tree.
        return None


def _converted(function: types.FunctionType) -> Function | None:
    """Return the converted form of a Python function, or None if it has none."""
    original = function.__code__
    code = _converted_code(original, original.co_filename, _Globals(function.__globals__))
    if code is None:
        return None
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(
        [cells[name] if name in cells else hooks.cell_of(name) for name in code.co_freevars]
    )
    result = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def _with_note(function: types.FunctionType, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except TraceError as error:
        error.add_note(
            f"{function.__qualname__} is traced as it is, since it uses eval, exec or locals, has "
            "a very long expression, or has no source; put it in a file or a notebook's cell, and "
            "import it again if the file has changed"
        )
        raise


def _unconverted(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    regions.unroll_for(f"calls {function.__name__}, which cannot be converted,")
    warn_of_blind_test(function, (args, kwargs))
    if regions.innermost() is not None:
        if purity.may_assign(function.__code__):
            purity.note_effect(function, function.__name__)
        # A write to a NumPy array must go to its shadow, where the region records it.
        args = tuple(shadows.traced(x) if joins.is_mutable(x) else x for x in args)
    if not shadows.exist():
        return _with_note(function, args, kwargs)
    purity.check_sees_no_shadow(function)
    with holders.showing_shadows([*args, *kwargs.values()]):
        return _with_note(function, *shadows.present_inside((args, kwargs)))


def _holds_traced(arguments: Any) -> bool:
    leaves = trees.tree_leaves(arguments)
    fields = [field for leaf in leaves for field in getattr(leaf, "__dict__", {}).values()]
    return any(isinstance(shadows.present(x), Tracer) for x in leaves + fields)


def _carefully(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    from tensmith.frontend.capture import library_calls

    return library_calls.prepared(function, callee)(*args, **kwargs)


def _of_library(function: Function) -> Function:
    if id(function) in map(id, _FRAME_READERS) or shortcuts.is_free_method(function):
        return function
    carefully = functools.partial(_carefully, function)
    return shortcuts.find(function, carefully) or carefully


def _installed(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Call another package's function, which is converted only if traced values reach it."""
    if _holds_traced((args, kwargs)) and (own := _converted(function)):
        return own(*args, **kwargs)
    return _carefully(function, *args, **kwargs)


def _python_function(function: types.FunctionType) -> Function:
    if purity.is_library(function):
        return wrappers.unwrapped(function, callee) or _of_library(function)
    is_installed = "-packages" in function.__code__.co_filename
    if is_installed and purity.package_of(function) not in state.session.packages:
        return functools.partial(_installed, function)
    own = _converted(function)
    if own is not None and function.__code__.co_flags & inspect.CO_GENERATOR:
        return lambda *args, **kwargs: regions.made(own(*args, **kwargs))
    return own or functools.partial(_unconverted, function)


def _record(kind: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make an instance of a dataclass, with its `__post_init__` in converted form."""
    instance = regions.made(object.__new__(kind))
    # The `__init__` that `dataclass` wrote finds this before the class's own.
    vars(instance)["__post_init__"] = functools.partial(callee(kind.__post_init__), instance)
    kind.__init__(instance, *args, **kwargs)
    del vars(instance)["__post_init__"]
    return instance


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make an instance of one of the user's classes."""
    is_plain = type(kind).__call__ is type.__call__ and kind.__new__ is object.__new__
    init = kind.__init__
    # The `__init__` that `dataclass` generates has no file.
    is_generated = getattr(getattr(init, "__code__", None), "co_filename", "") == "<string>"
    is_dataclass = is_plain and is_generated and dataclasses.is_dataclass(kind)
    is_error = issubclass(kind, BaseException) and not is_generated
    if (is_plain and not is_dataclass or is_error) and isinstance(init, types.FunctionType):
        instance = regions.made(kind.__new__(kind, *args) if is_error else object.__new__(kind))
        callee(init)(instance, *args, **kwargs)
        return instance
    if is_dataclass and hasattr(kind, "__post_init__") and "__slots__" not in vars(kind):
        return _record(kind, args, kwargs)
    is_record = is_dataclass or issubclass(kind, (tuple, BaseException))
    if not is_record and not is_plain or hasattr(kind, "__post_init__"):
        regions.unroll_for(f"makes a {kind.__name__}")
    return regions.made(kind(*args, **kwargs))


def callee(function: Any) -> Function:
    """Return what converted code calls in place of `function`."""
    if (shortcut := shortcuts.known.get(id(function))) is not None:
        return shortcut
    kind = type(function)
    if kind is types.FunctionType:
        return _python_function(function)
    if kind is types.MethodType:
        if type(function.__self__) is Array and function.__name__ not in ("item", "tolist"):
            return shortcuts.of_ours(function, functools.partial(_carefully, function))
        if not purity.is_library(function.__func__):
            return functools.partial(callee(function.__func__), function.__self__)
        if inner := wrappers.unwrapped(function.__func__, callee):
            return functools.partial(inner, function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if kind is Unavailable or kind is Perhaps:
        message = getattr(function, "message", "only some ways to this line assign the function")
        raise regions.error(message, kind=UnavailableError)
    if isinstance(function, type):
        if not purity.is_library(function):
            return functools.partial(_construct, function)
    elif kind not in purity.SIMPLE_TYPES:
        if method := purity.own_method(function, "__call__"):
            return functools.partial(callee(method), function)
        if inner := wrappers.unwrapped(function, callee):
            return inner
    return _of_library(function)


def message_callee(function: Any) -> Function:
    """Do what `callee` does, in a statement that raises or prints."""
    if isinstance(getattr(function, "__self__", None), str) and function.__name__ == "format":
        return functools.partial(failures.formatted, True, function.__self__)
    if function is str or function is repr:
        return lambda value="": failures.text(True, (value, "", function.__name__[0]))
    return callee(function)


def _warn_of_lost_update(operation: str, arguments: Any, result: Any) -> None:
    scope, results = current_scope(), trees.tree_leaves(result)
    for memory in map(aliasing.written_memory, trees.tree_leaves(arguments)):
        if memory and memory.scope is scope and not aliasing.is_returned(memory, results):
            message = (
                f"this updates an argument of a function under ts.{operation}, which works on a "
                "copy, so the caller's array does not change; return the new values"
            )
            return source.warn(message, memory.written_at)
    return None


@contextlib.contextmanager
def _session(function: Any) -> Iterator[None]:
    """Start afresh for an outermost trace, and end what only converted code can raise."""
    scope, saved = current_scope(), state.session
    if scope is not None and saved.root is not (root := [*scope.outwards()][-1]):
        state.session = Session(root)
    state.session.packages.add(purity.package_of(getattr(function, "__func__", function)))
    try:
        yield
    except Refusal as refusal:
        if state.session is saved:
            raise
        raise refusal.error.with_traceback(refusal.__traceback__) from None
    finally:
        state.session = saved


def call_user(operation: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function that the user gave to `operation`, converted if a trace is open."""
    if current_scope() is None:
        return function(*args, **kwargs)
    with _session(function), shadows.table_for_call():
        if source.current.converts:
            with more_frames():
                result = callee(function)(*args, **kwargs)
        else:
            regions.unroll_for("calls a function with convert=False")
            warn_of_blind_test(function, (args, kwargs))
            result = function(*args, **kwargs)
        result = shadows.present_inside(result)
        state.session.raised = None
    if operation in _MAY_SURPRISE:
        _warn_of_lost_update(operation, (args, kwargs), result)
    return result
