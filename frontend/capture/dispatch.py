"""NumPy's own functions on traced values: each goes to the function of ours with its meaning.

Names are matched, since ours are NumPy's. An option that ours lacks raises, unless it has NumPy's
default or concerns only memory layout.
"""

from __future__ import annotations

import dis
import functools
import inspect
import operator
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensmith.errors import ShapeError, TraceError
from tensmith.frontend import sizes, source
from tensmith.frontend.capture import spellings
from tensmith.frontend.capture.scipy_adapters import ADAPTERS
from tensmith.frontend.capture.spellings import Function
from tensmith.frontend.library import namespace as ts
from tensmith.frontend.ops import indexing, reductions
from tensmith.frontend.ops.promotion import as_value, check_holds, shape_of
from tensmith.frontend.ops.public import array_function as public
from tensmith.frontend.ops.public import sharing
from tensmith.frontend.ops.views import mark_rearranged
from tensmith.frontend.sizes import Dim
from tensmith.frontend.tracing import Tracer, Value

_KEYWORDS = {"a_min": "min", "a_max": "max", "newshape": "shape", "correction": "ddof"}
_LAYOUT_OPTIONS = frozenset(["subok", "casting", "kind", "like", "check_finite", "workers"])
_SYMBOLS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//",
    "remainder": "%", "power": "**", "matmul": "@", "bitwise_and": "&", "bitwise_or": "|",
    "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>", "equal": "==",
    "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip
_ON_SIZES: dict[str, Function] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "equal": operator.eq,
    "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le,
    "greater": operator.gt, "greater_equal": operator.ge,
    "minimum": lambda a, b: sizes.strict(sizes.minimum(a, b)),
    "maximum": lambda a, b: sizes.strict(sizes.maximum(a, b)),
}  # fmt: skip
_REDUCTIONS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min",
    "logical_and": "all", "logical_or": "any", "fmax": "nanmax", "fmin": "nanmin",
}  # fmt: skip
_UPDATES = {
    "add": "add",
    "subtract": "subtract",
    "multiply": "multiply",
    "maximum": "max",
    "minimum": "min",
}


def _store(target: Any, value: Value, index: Any = ...) -> Any:
    if not isinstance(target, Tracer):
        raise TraceError(
            "cannot write a traced value into a NumPy array; use the result that is returned, "
            "or make the array with ts.zeros or ts.asarray"
        )
    target[index] = value  # type: ignore[index]
    return target


def store_result(name: str, out: Any, result: Value, where: Any = True) -> Any:
    """Put the result of the function `name` in its `out=`, and return that."""

    @source.operation(name)
    def store() -> Any:
        check_holds(as_value(out), result)
        return _store(out, result if where is True else ts.where(where, result, out))

    return store()


def _hermitian(name: str) -> Function:
    def function(a: Any, UPLO: str = "L") -> Any:
        return spellings.find("numpy.linalg", name)(a, UPLO=UPLO)

    return function


def _cholesky(a: Any, *, upper: bool = False) -> Value:
    from tensmith.frontend.library.linalg.solves import numpy_cholesky

    return numpy_cholesky(a, upper=upper)


def _sums_nothing(arguments: Any) -> bool:
    """Tell whether an einsum of one operand keeps all its labels, for which NumPy gives a view."""
    if isinstance(arguments[0], str):
        labels, *output = arguments[0].replace(" ", "").replace(".", "").split("->")
    else:
        labels, *output = arguments[1:]
    return set(labels) == set(output[0]) if output else len(set(labels)) == len(labels)


def _einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Value:
    if dtype is not None:
        operands = tuple(ts.asarray(x, dtype) if hasattr(x, "dtype") else x for x in operands)
    result = ts.einsum(*operands, optimize="auto" if isinstance(optimize, bool) else optimize)
    arrays = [x for x in operands if hasattr(x, "dtype")]
    if len(arrays) == 1 and result.ndim and _sums_nothing(operands):
        (array,) = arrays

        def again(whole: Value) -> Value:
            return ts.einsum(*(whole if x is array else x for x in operands))

        mark_rearranged("einsum", result, array, again)
    return result


def _viewing(module: str, name: str, when: Function) -> Function:
    """Stand for a function of which NumPy's returns a view, or its very argument, `when` so."""

    def function(x: Any, *args: Any, **kwargs: Any) -> Value:
        result = spellings.find(module, name)(x, *args, **kwargs)
        if when(*args, **kwargs):
            mark_rearranged(
                name, result, x, lambda y: spellings.find(module, name)(y, *args, **kwargs)
            )
        return result

    return function


@source.operation("copyto")
def _copyto(dst: Any, src: Any, where: Any = True) -> None:
    store_result("copyto", dst, src, where)


@source.operation("put")
def _put(a: Any, ind: Any, v: Any) -> None:
    a.flat[ind] = v


@source.operation("putmask")
def _putmask(a: Any, mask: Any, values: Any) -> None:
    repeated = ts.copy(a)
    repeated.flat[:] = values
    _store(a, ts.where(mask, repeated, a))


@source.operation("fill_diagonal")
def _fill_diagonal(a: Any, val: Any) -> None:
    steps = ts.arange(functools.reduce(sizes.minimum, shape_of(a)))
    _store(a, val, (steps,) * a.ndim)


@source.operation("put_along_axis")
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    _store(arr, indexing.put_along_axis(arr, indices, values, axis))


@public("linalg.cond")
def _condition(x: Any, p: Any = None) -> Value:
    from tensmith.frontend.library.linalg import namespace as linalg

    if p in (None, 2, -2):
        values = linalg.svdvals(x)
        large, small = values[..., 0], values[..., -1]
        ratio = ts.divide(small, large) if p == -2 else ts.divide(large, small)
    else:
        ratio = ts.multiply(linalg.matrix_norm(x, ord=p), linalg.matrix_norm(linalg.inv(x), ord=p))
    singular = ts.logical_and(ts.isnan(ratio), ts.all(ts.equal(x, x), (-2, -1)))
    return ts.where(singular, np.inf, ratio)


def _diagonal_indices(arr: Any) -> Any:
    if all(isinstance(size, int) for size in arr.shape):
        return np.diag_indices_from(np.broadcast_to(0, arr.shape))
    if arr.ndim < 2 or len(set(shape_of(arr))) > 1:
        raise ShapeError(f"diag_indices_from: the axes must have one size, and are {arr.shape}")
    return (ts.arange(arr.shape[0]),) * arr.ndim


def _from_shape(function: Function) -> Function:
    return lambda x, *args, **kwargs: function(np.broadcast_to(0, x.shape), *args, **kwargs)


_OWN: dict[tuple[str, str], Function] = {
    ("numpy", "einsum"): _einsum,
    ("numpy", "diff"): _viewing("numpy", "diff", lambda n=1, **_: n == 0),
    ("numpy", "diag"): lambda v, k=0: (sharing(ts.diagonal) if v.ndim == 2 else ts.diag)(v, k),
    ("numpy", "copyto"): _copyto,
    ("numpy", "put"): _put,
    ("numpy", "putmask"): _putmask,
    ("numpy", "fill_diagonal"): _fill_diagonal,
    ("numpy", "put_along_axis"): _put_along_axis,
    ("numpy", "diag_indices_from"): _diagonal_indices,
    ("numpy", "tril_indices_from"): _from_shape(np.tril_indices_from),
    ("numpy", "triu_indices_from"): _from_shape(np.triu_indices_from),
    ("numpy", "matvec"): public("matvec")(
        lambda a, x: ts.matmul(a, as_value(x)[..., None])[..., 0]
    ),
    ("numpy", "vecmat"): public("vecmat")(
        lambda x, a: ts.matmul(ts.conj(x)[..., None, :], a)[..., 0, :]
    ),
    ("numpy.linalg", "cholesky"): _cholesky,
    ("numpy.linalg", "cond"): _condition,
    ("numpy.linalg", "eigh"): _hermitian("eigh"),
    ("numpy.linalg", "eigvalsh"): _hermitian("eigvalsh"),
    ("numpy.linalg", "matrix_transpose"): sharing(ts.matrix_transpose),
    ("numpy.linalg", "matrix_power"): _viewing("numpy.linalg", "matrix_power", lambda n: n == 1),
    ("numpy.linalg", "multi_dot"): public("multi_dot")(
        lambda arrays: functools.reduce(ts.dot, arrays)
    ),
}


def counterpart(module: str, name: str) -> Function:
    """Return the function that does on traced values what theirs of this name does, or raise."""
    if (module, name) not in ADAPTERS:
        return _OWN.get((module, name)) or spellings.find(module, name)
    if (adapter := ADAPTERS[module, name]) is None:
        raise spellings.lacking(spellings.spelling(module, name))
    return adapter


def has_counterpart(module: str, name: str) -> bool:
    """Tell whether `counterpart` knows of a function."""
    is_listed = (module, name) in _OWN or (module, name) in ADAPTERS
    return is_listed or spellings.namesake(module, name) is not None


@functools.lru_cache(1024)
def _parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        # Older NumPy gives no signature for what it writes in C. Ours take the same arguments.
        return _parameters(lambda *args, **kwargs: None)


def _asks_for_nothing(name: str, value: Any, default: Any) -> bool:
    """Tell an option that can be dropped: it has its default, or concerns only memory layout."""
    if value is default or isinstance(value, (str, int)) and value == default:
        return True
    if name == "order":
        return value in ("C", "F", "A", "K")
    return name in _LAYOUT_OPTIONS or name.startswith("overwrite_")


def _translate(
    theirs: Function, ours: Function, args: Any, kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments for `ours`: what NumPy requires by position, the rest by name."""
    declared, accepted = _parameters(theirs), _parameters(ours)
    slots = [p for p in declared.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    by_position = sum(p.kind == p.POSITIONAL_ONLY for p in accepted.values())
    named = {**{p.name: x for p, x in zip(slots, args, strict=False)}, **kwargs}
    # What goes to `*args` can only follow arguments that are passed by position.
    surplus = args[len(slots) :]
    positional = []
    for i, slot in enumerate(slots):
        is_required = slot.default is slot.empty
        has_no_keyword = slot.kind == slot.POSITIONAL_ONLY or i < by_position
        is_given = slot.name in named and slot.name != "out"
        if not is_given or not (is_required or has_no_keyword or surplus):
            break
        positional.append(named.pop(slot.name))
    options = {}
    for name, value in named.items():
        if value is vars(np)["_NoValue"]:
            continue
        default = declared[name].default if name in declared else None
        our_name = name if name in accepted else _KEYWORDS.get(name, name)
        # An option that ours lacks is kept if it matters, so that `_call` refuses it.
        if our_name in accepted or not _asks_for_nothing(name, value, default):
            options[our_name] = value
    return [*positional, *surplus], options


def _call(spelling: str, ours: Function, args: Any, options: Mapping[str, Any]) -> Any:
    accepted = _parameters(ours)
    if not any(p.kind == p.VAR_KEYWORD for p in accepted.values()):
        for name in options:
            if name not in accepted:
                raise spellings.refusal(
                    spelling, f"the option {name}= is not supported on traced values"
                )
    return ours(*args, **options)


def array_function(self: Any, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
    """Run a function such as `np.concatenate` or `np.linalg.solve` on traced arguments."""
    return call_counterpart(function, function.__module__, function.__name__, args, kwargs)


def call_counterpart(function: Function, module: str, name: str, args: Any, kwargs: Any) -> Any:
    """Run ours for `function`, whose public name is given, on the arguments that it takes."""
    ours = counterpart(module, name)
    positional, options = _translate(function, ours, args, kwargs)
    out = options.pop("out", None)
    result = _call(spellings.spelling(module, name), ours, positional, options)
    return result if out is None else store_result(name, out, result)


def _from_operator() -> bool:
    """Tell whether the ufunc was reached by an operator, as in `ndarray += traced`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tensmith."):
        frame = frame.f_back
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("BINARY_OP", "COMPARE_OP")


def _warn_if_shared(target: np.ndarray[Any, Any]) -> None:
    """Warn unless the NumPy array is freed on this line, as it is if no other name has it."""
    line = source.caller()

    def warn() -> None:
        source.warn(
            "this operator cannot put traced values in a NumPy array, so it only rebinds one "
            "name, and others keep the old values; make the array with ts.zeros or ts.array",
            line,
        )

    def freed() -> None:
        if source.caller().location != line.location:
            warn()

    watch = weakref.finalize(target.base if type(target.base) is np.ndarray else target, freed)
    watch.atexit = False
    source.when_function_returns(lambda: warn() if watch.detach() else None)


def _rebound(ours: Function, target: Any, other: Any) -> Value:
    """Return what `target += other` would have put in the NumPy array `target`."""
    result = ours(target, other)
    check_holds(target, result)
    _warn_if_shared(target)
    return ts.astype(ts.broadcast_to(result, target.shape), target.dtype)


def _call_ufunc(
    name: str, spelling: str, ours: Function, inputs: Any, options: dict[str, Any]
) -> Any:
    outs, where = options.pop("out", None), options.pop("where", True)
    options = {
        k: v for k, v in options.items() if k not in (*_LAYOUT_OPTIONS, "order") and v is not None
    }
    if name in _SYMBOLS and _from_operator():
        function = ours if outs is None else functools.partial(_rebound, ours)
        return source.operation(f"operator {_SYMBOLS[name]}{'=' * bool(outs)}")(function)(*inputs)
    if "dtype" in options:
        dtype = options.pop("dtype")
        inputs = inputs if np.dtype(dtype).kind == "b" else [ts.asarray(x, dtype) for x in inputs]
    if outs is None and where is not True:
        raise spellings.refusal(
            spelling, "where= without out= leaves elements undefined; use ts.where"
        )
    result = _call(spelling, ours, inputs, options)
    if outs is None:
        return result
    if len(outs) > 1:
        raise spellings.refusal(spelling, "several out= arrays are not supported; use the results")
    return store_result(name, outs[0], result, where)


def _outer(ours: Function, a: Any, b: Any) -> Value:
    first, second = as_value(a), as_value(b)
    return ours(ts.reshape(first, shape_of(first) + (1,) * second.ndim), second)


def _accumulate(op: str, x: Any, axis: int = 0, dtype: Any = None) -> Value:
    if op in ("all", "any"):
        op, dtype = "prod" if op == "all" else "sum", np.bool_
    return reductions.accumulate(op, x, axis, dtype)


def _ufunc_method(name: str, method: str, ours: Function) -> Function | None:
    if method == "outer":
        return public(f"{name}.outer")(functools.partial(_outer, ours))
    if method == "reduce" and name in _REDUCTIONS:
        return functools.partial(getattr(ts, _REDUCTIONS[name]), axis=0)
    if method == "reduce" and name == "logaddexp":
        return functools.partial(spellings.find("scipy.special", "logsumexp"), axis=0)
    if method == "accumulate" and name in _REDUCTIONS and name not in ("fmax", "fmin"):
        return public(f"{name}.accumulate")(functools.partial(_accumulate, _REDUCTIONS[name]))
    if method == "at" and name in _UPDATES:

        def update(x: Any, index: Any, values: Any) -> None:
            _store(x, getattr(ts.at(x)[index], _UPDATES[name])(values))

        return source.operation(f"{name}.at")(update)
    return None


def _is_size(x: Any) -> bool:
    # A NumPy integer reaches a comparison as an array with no axes.
    whole = isinstance(x, np.ndarray) and x.ndim == 0 and x.dtype.kind in "iu"
    return whole or isinstance(x, (int, np.integer, Dim))


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Run a ufunc of NumPy or SciPy, or a method of one, on traced values or symbolic sizes."""
    name = ufunc.__name__
    if method == "__call__" and not options and name in _ON_SIZES and all(map(_is_size, inputs)):
        return _ON_SIZES[name](*(x if isinstance(x, Dim) else int(x) for x in inputs))
    owners = [
        m for m in ("numpy", "scipy.special") if getattr(sys.modules.get(m), name, None) is ufunc
    ]
    module = owners[0] if owners else "ufunc"
    ours, spelling = counterpart(module, name), spellings.spelling(module, name)
    if method == "__call__":
        return _call_ufunc(name, spelling, ours, inputs, options)
    function = _ufunc_method(name, method, ours)
    if function is None:
        raise spellings.refusal(
            f"{spelling}.{method}", "this is not supported on traced values; use ts.scan"
        )
    outs = options.pop("out", None)
    options = {k: v for k, v in options.items() if k == "axis" or v is not None}
    result = _call(f"{spelling}.{method}", function, inputs, options)
    return result if outs is None else store_result(name, outs[0], result)
