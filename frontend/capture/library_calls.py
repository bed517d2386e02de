"""Calls from converted code to Python's, NumPy's and SciPy's functions, and to our own.

With no traced argument each runs as it is. With one, our function of the same meaning stands in.
"""

from __future__ import annotations

import functools
import itertools
import sys
import types
from typing import Any

import numpy as np

from tensmith.errors import TraceError
from tensmith.frontend import trees
from tensmith.frontend.aliasing import recording
from tensmith.frontend.capture import (
    holders,
    purity,
    python_functions,
    python_numbers,
    rows,
    shadows,
    sparse_calls,
    spellings,
)
from tensmith.frontend.capture.flow import contents, facts, failures, joins, regions, steps
from tensmith.frontend.capture.spellings import Function
from tensmith.frontend.capture.wrappers import Converter
from tensmith.frontend.ops.joining import stack
from tensmith.frontend.ops.promotion import is_symbolic
from tensmith.frontend.tracing import Tracer, stage
from tensmith.providers import provider

_ARRAY_METHODS_THAT_WRITE = frozenset(["fill", "partition", "put", "resize", "sort", "__setitem__"])
_FUNCTIONS_THAT_WRITE = frozenset(
    ["copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"]
)
_HIGHER_ORDER = (
    filter, map, max, min, sorted, functools.reduce, itertools.accumulate, itertools.starmap,
    trees.tree_map, np.apply_along_axis, np.fromfunction, np.piecewise,
)  # fmt: skip
# What these give is a new container or iterator.
_MAKERS = (dict, enumerate, filter, iter, list, map, reversed, set, sorted, zip)
# These read the elements of an array only when they are asked for.
_LAZY = (enumerate, filter, iter, map, zip)
# NumPy's functions that make an array of their first argument before anything else.
_STACKING = frozenset(
    "argmax argmin array asarray cumsum diff max mean median min prod std sum var".split()
)
# NumPy and SciPy raise LinAlgError in these, where ours give NaN.
_FACTORISING = frozenset(["cho_factor", "cholesky", "inv", "solve"])
_MAKING_PACKAGES = ("collections", "itertools")
_COPYING = ("copy", "deepcopy", "replace", "split", "tolist")
_SHOWING = (ascii, format, hash, id, repr, str)


def _is_among(function: Any, functions: tuple[Any, ...]) -> bool:
    return id(function) in map(id, functions)


def _without_garbage(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return `np.zeros` for `np.empty`, so that every trace of a function gives the same graph."""
    if function is np.ndarray and len(args) <= 2 and kwargs.keys() <= {"shape", "dtype"}:
        return np.zeros
    if function is np.empty or function is np.empty_like:
        return np.zeros if function is np.empty else np.zeros_like
    return function


def _written_places(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[int | str]:
    """List the places of the arguments that a function of NumPy's writes to."""
    places: list[int | str] = ["out"] if kwargs.get("out") is not None else []
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return [*places, *range(function.nin, len(args))]
    writes_first = name in _FUNCTIONS_THAT_WRITE and not isinstance(owner, np.ndarray)
    if writes_first or isinstance(owner, np.ufunc) and name == "at":
        return [0] if args else [*itertools.islice(kwargs, 1)]
    if name == "nan_to_num" and kwargs.get("copy") is False:
        return [0]
    return [2] if function is np.dot and len(args) == 3 else places


def _shadowed(target: Any, is_traced: bool) -> Any:
    """Return the shadow of a NumPy array that is about to be written to, if it needs one."""
    if isinstance(target, tuple):
        return tuple(_shadowed(part, is_traced) for part in target)
    if not isinstance(target, np.ndarray):
        return target
    needs_shadow = (
        is_traced or shadows.has_shadow(target) or regions.is_foreign(shadows.root_of(target))
    )
    return shadows.writable(target) if needs_shadow else target


def _note_made(function: Any, result: Any, given: list[Any]) -> None:
    """Tell the open region of the new objects in a result, which it may then change."""
    older = [shadows.root_of(x) for x in given if isinstance(x, np.ndarray)]
    package = purity.home_of(function)
    if package in ("numpy", "scipy", "copy") or isinstance(function, np.ufunc):
        for part in result if isinstance(result, (tuple, list)) else [result]:
            if isinstance(part, np.ndarray) and not _is_among(shadows.root_of(part), tuple(older)):
                regions.made(shadows.root_of(part))
    is_copy = getattr(function, "__name__", "") in _COPYING
    is_maker = (
        _is_among(function, _MAKERS) or package in _MAKING_PACKAGES and isinstance(function, type)
    )
    if (is_copy or is_maker) and not any(result is x for x in given):
        regions.made(result)


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _variable_with(value: Any) -> str:
    """Return the name of one of the user's variables that holds `value`, or an empty string."""
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("tensmith."):
        frame = frame.f_back
    variables = {**frame.f_globals, **frame.f_locals} if frame else {}
    return next((name for name, x in reversed(variables.items()) if x is value), "")


def _check_effects(function: Any, given: list[Any]) -> None:
    """Stop or report a side effect, in a region."""
    if (container := purity.changed_container(function)) is not None:
        regions.unroll_for(f"changes a {type(container).__name__} ({function.__name__})", container)
        is_refused = regions.is_foreign(container)
        regions.changing(
            container, _variable_with(container) if is_refused else "", function.__name__
        )
    elif function is next and given and not regions.is_foreign(given[0]):
        return
    elif purity.is_random(function) or not purity.is_pure(function):
        purity.note_effect(function, _name_of(function))
    elif any(purity.has_own_operators(x) for x in trees.tree_leaves(given)):
        regions.unroll_for(f"passes an object with special methods to {_name_of(function)}")
    elif _is_among(function, _SHOWING) and any(
        isinstance(x, Tracer) for x in trees.tree_leaves(given)
    ):
        regions.unroll_for(f"calls {function.__name__} on a value that changes")
    elif purity.package_of(function) == "scipy" and any(
        isinstance(x, types.FunctionType) for x in given
    ):
        regions.unroll_for(f"passes a function to {_name_of(function)}")


def _scipy_method_name(function: Any) -> tuple[str, str] | None:
    """Name a method of one of SciPy's objects, or such an object that is called."""
    kind = type(getattr(function, "__self__", function))
    if purity.package_of(kind) != "scipy":
        return None
    module = kind.__module__.partition("._")[0]
    return module, f"{kind.__name__}.{getattr(function, '__name__', '__call__')}"


def _as_it_is(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function that we have no counterpart of. It may only need operators, or constants."""
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError, AttributeError) as error:
        args, kwargs = trees.tree_map(facts.settled, (args, kwargs))
        if is_symbolic(trees.tree_leaves((args, kwargs))):
            name = purity.public_name(function) or _scipy_method_name(function)
            if name is None or not isinstance(error, TraceError) and name[0].startswith("numpy"):
                raise
            raise spellings.lacking(spellings.spelling(*name)) from None
    return function(*args, **kwargs)


def _with_traced(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, (np.ndarray, np.generic)):
        array = shadows.traced(owner) if owner.ndim else stage(np.asarray(owner))
        return getattr(array, function.__name__)(*args, **kwargs)
    if (for_sparse := sparse_calls.stand_in(function)) is not None:
        return for_sparse(*args, **kwargs)
    if isinstance(owner, str) and function.__name__ == "format":
        return failures.formatted(False, owner, *args, **kwargs)
    if (function is str or function is repr) and len(args) == 1:
        return failures.text(False, (args[0], "", function.__name__[0]))
    if _is_among(function, _SHOWING):
        return function(*map(facts.settled, args), **kwargs)
    package = purity.home_of(function)
    if package not in ("numpy", "scipy") and not isinstance(function, np.ufunc):
        return (
            _as_it_is(function, args, kwargs)
            if package in ("math", "cmath")
            else function(*args, **kwargs)
        )
    from tensmith.frontend.capture import stand_ins

    ours = stand_ins.stand_in(function)
    return _as_it_is(function, args, kwargs) if ours is None else ours(*args, **kwargs)


def _plainly(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call with no traced argument. A function that SciPy calls back may still give one."""
    try:
        return function(*args, **kwargs)
    except TraceError as error:
        name = purity.public_name(function)
        is_scipys = name is not None and name[0].startswith("scipy")
        if not (name and is_scipys and sparse_calls.takes_function([*args, *kwargs.values()])):
            raise
        from tensmith.frontend.capture import stand_ins

        if (ours := stand_ins.stand_in(function)) is None:
            raise spellings.lacking(spellings.spelling(*name)) from error
    return ours(*args, **kwargs)


def _note_lists(given: Any) -> None:
    """Count a use of each list that a library could reach."""
    if recording.journal is not None:
        for value in holders.reached([x for x in given if not isinstance(x, Tracer)]):
            if type(value) is list:
                regions.note_use(value)


def _with_rows_stacked(function: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Spare the graph a node for each item of a list that a loop has filled."""
    name = getattr(function, "__name__", "")
    is_stacking = name in _STACKING and purity.home_of(function) in ("numpy", "tensmith")
    if args and is_stacking and type(args[0]) is list and rows.has_rows(args[0]):
        return rows.stacked(args[0]), *args[1:]
    return args


def _stack(function: Function, arrays: Any, axis: int = 0, **options: Any) -> Any:
    if options or type(arrays) is not list or not rows.has_rows(arrays):
        return function(arrays, axis, **options)
    return np.moveaxis(rows.stacked(shadows.present_inside(arrays)), 0, axis).copy()


def _check_factors(function: Any, matrix: Any, result: Any) -> None:
    """Have the call raise where a `try` statement is waiting for a matrix that is of no use."""
    is_theirs = ".linalg" in str(getattr(function, "__module__", ""))
    if (
        is_theirs
        and function.__name__ in _FACTORISING
        and failures.is_caught(np.linalg.LinAlgError)
    ):
        failed = np.isfinite(matrix).all() & ~np.isfinite(trees.tree_leaves(result)[0]).all()
        message = "the matrix is singular, or not positive definite"
        failures.fail_as_python(failed, np.linalg.LinAlgError, message)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that is not converted."""
    owner = getattr(function, "__self__", None)
    if function is getattr and len(args) == 3 and python_functions.lacks(*args[:2]):
        return args[2]
    if _is_among(function, _LAZY):
        args = tuple(map(steps.live, args))
    if type(owner) in (list, dict, set):
        _note_lists([owner] if type(owner) is list and function.__name__ != "append" else [])
        # Their methods only keep and hand back what they are given.
        return _call(function, owner, args, kwargs)
    _note_lists([*args, *kwargs.values()])
    if not shadows.exist() or function is setattr:
        return _call(function, owner, args, kwargs)
    if isinstance(owner, np.ndarray) and (array := shadows.present(owner)) is not owner:
        return prepared(getattr(array, function.__name__), lambda x: x)(*args, **kwargs)
    with holders.showing_shadows([function, *args, *kwargs.values()]):
        args, kwargs = shadows.present_inside((args, kwargs))
        return _call(function, owner, args, kwargs)


def _call(function: Any, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args = _with_rows_stacked(function, args)
    given = [*args, *kwargs.values()]
    if recording.journal is not None:
        _check_effects(function, given)
    elif owner is not None and purity.changed_container(function) is not None:
        regions.check_not_frozen(owner)
    is_traced = is_symbolic(given) or sparse_calls.holds_traced_entries(given)
    if isinstance(owner, np.ndarray) and function.__name__ in _ARRAY_METHODS_THAT_WRITE:
        function = getattr(_shadowed(owner, is_traced), function.__name__)
    if places := _written_places(function, args, kwargs):
        args = tuple(_shadowed(x, is_traced) if i in places else x for i, x in enumerate(args))
        kwargs = {k: _shadowed(x, is_traced) if k in places else x for k, x in kwargs.items()}
        is_traced = is_symbolic([*args, *kwargs.values()])
    function = _without_garbage(function, args, kwargs)
    result = _with_traced(function, args, kwargs) if is_traced else _plainly(function, args, kwargs)
    if is_traced and args and regions.state.session.handlers:
        _check_factors(function, args[0], result)
    if recording.journal is not None and not isinstance(result, Tracer):
        _note_made(function, result, [owner, *given])
    return shadows.present(result)


def _higher_order(function: Any, convert: Converter, /, *args: Any, **kwargs: Any) -> Any:
    def converted(x: Any) -> Any:
        return convert(x) if callable(x) and not isinstance(x, Tracer) else x

    if not _is_among(function, (max, min, sorted)):
        args = tuple(map(converted, args))
    if kwargs.get("key") is not None:
        kwargs["key"] = convert(kwargs["key"])
    if _is_among(function, (max, min, sorted)):
        return _always(python_functions.ALWAYS[function], *args, **kwargs)
    return (_ours if function is trees.tree_map else call)(function, *args, **kwargs)


def _vectorized(function: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    if not is_symbolic(args) or kwargs or function.signature or function.excluded:
        regions.unroll_for("calls a function made by np.vectorize")
        return call(function, *args, **kwargs)
    from tensmith.frontend.capture import stand_ins

    return stand_ins.vectorized(function.pyfunc, args, function.otypes)


def _as_made(result: Any, given: Any) -> Any:
    """Tell the open region of the containers that one of our functions has built."""
    if recording.journal is not None and not isinstance(result, Tracer):
        older = contents.ids_of(holders.reached(given))
        for container in contents.contents_of(result, older).containers:
            regions.made(container)
    return result


def _ours(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    regions.state.session.own_calls += 1
    if getattr(function, "__name__", "") == "asarray" and args and joins.is_mutable(args[0]):
        args = shadows.traced(args[0]), *args[1:]
        regions.state.session.adopted.add(args[0].memory)
    if "out" in kwargs:
        kwargs["out"] = _shadowed(kwargs["out"], True)
    _note_lists([*args, *kwargs.values()])
    args, kwargs = shadows.present_inside((args, kwargs))
    return _as_made(function(*_with_rows_stacked(function, args), **kwargs), (args, kwargs))


def _always(ours: Function, /, *args: Any, **kwargs: Any) -> Any:
    _note_lists(args)
    return ours(*map(shadows.present_inside, args), **kwargs)


def stepper(function: Any) -> Function:
    """Return what a loop calls in place of `zip` or its kin."""

    def call(*args: Any, **kwargs: Any) -> Any:
        found = steps.combined(function, args, kwargs)
        return found or provider("function converter")(function)(*args, **kwargs)

    return call


def prepared(function: Any, convert: Converter) -> Function:
    """Return what converted code calls in place of a function that is not the user's."""
    if _is_among(function, _HIGHER_ORDER):
        return functools.partial(_higher_order, function, convert)
    if isinstance(function, (type, types.BuiltinFunctionType, types.FunctionType)):
        if function in python_numbers.ON_NUMBERS:
            return functools.partial(python_numbers.on_numbers, function)
        if function in python_functions.ALWAYS:
            return functools.partial(_always, python_functions.ALWAYS[function])
        if function is print:
            return failures.print_
        if function.__name__ == "prange":
            return python_functions.ALWAYS[range]
    if isinstance(owner := getattr(function, "__self__", None), Tracer):
        if function.__name__ in ("item", "tolist"):
            return functools.partial(getattr(python_numbers, function.__name__), owner)
    if isinstance(function, np.vectorize):
        return functools.partial(_vectorized, function)
    package = purity.package_of(getattr(function, "__func__", function))
    is_ours = package == "tensmith" or type(function).__module__.startswith("tensmith.")
    result = functools.partial(_ours if is_ours else call, function)
    return functools.partial(_stack, result) if _is_among(function, (np.stack, stack)) else result
