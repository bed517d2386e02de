"""The dtypes, which are NumPy's own, the constants, and the standard's questions about both."""

from __future__ import annotations

import builtins
import math
from typing import Any, NamedTuple

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.frontend.graph import DTYPE_NAMES, MAX_RANK
from tensmith.frontend.ops.promotion import (
    DType,
    as_dtype,
    check_device,
    check_kind,
    common_dtype,
    is_weak,
)
from tensmith.frontend.source import operation

__all__ = [
    "__array_api_version__", "__array_namespace_info__", "bool", "bool_", "can_cast", "complex128",
    "complex64", "e", "euler_gamma", "finfo", "float32", "float64", "iinfo", "inf", "int16",
    "int32", "int64", "int8", "isdtype", "nan", "newaxis", "pi", "result_type", "uint16", "uint32",
    "uint64", "uint8",
]  # fmt: skip

__array_api_version__ = "2025.12"

bool = bool_ = np.bool_
int8, int16, int32, int64 = np.int8, np.int16, np.int32, np.int64
uint8, uint16, uint32, uint64 = np.uint8, np.uint16, np.uint32, np.uint64
float32, float64 = np.float32, np.float64
complex64, complex128 = np.complex64, np.complex128

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
euler_gamma = np.euler_gamma
newaxis = None

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    """The limits of a float dtype, as Python numbers."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    tiny: float
    dtype: DType


def _own_dtype(x: Any) -> DType:
    return as_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))


@operation("finfo")
def finfo(type: Any, /) -> FloatInfo:
    """Return the limits of a float or complex dtype, or of an array's.

    >>> ts.finfo(ts.float32).eps == 2**-23
    True
    """
    check_kind(dtype := _own_dtype(type), "fc")
    info = np.finfo(dtype)
    eps, highest, lowest, tiny = map(float, (info.eps, info.max, info.min, info.tiny))
    return FloatInfo(info.bits, eps, highest, lowest, tiny, tiny, info.dtype)


@operation("iinfo")
def iinfo(type: Any, /) -> np.iinfo[Any]:
    """Return the limits of an integer dtype, or of an array's.

    >>> ts.iinfo(ts.int8).max
    127
    """
    check_kind(dtype := _own_dtype(type), "iu")
    return np.iinfo(dtype)


@operation("isdtype")
def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Tell whether `dtype` is of a kind, such as "integral", is a dtype, or is any of a tuple.

    >>> ts.isdtype(ts.float32, "real floating")
    True
    """
    if isinstance(kind, tuple):
        return any([isdtype(dtype, one) for one in kind])
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"kind must be a dtype or one of {list(_KINDS)}, not {kind!r}")
    return as_dtype(dtype).kind in _KINDS[kind]


@operation("result_type")
def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype that an operation on these arrays, dtypes and numbers gives.

    >>> ts.result_type(ts.float32, 1.0)
    dtype('float32')
    """
    if not arrays_and_dtypes:
        raise ArgumentError("expected at least one array or dtype")
    return common_dtype(
        *(x if is_weak(x) else np.empty(0, _own_dtype(x)) for x in arrays_and_dtypes)
    )


@operation("can_cast")
def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> builtins.bool:
    """Tell whether NumPy's rules allow a cast from a dtype, or an array's, to another.

    >>> ts.can_cast(ts.float64, ts.float32)
    False
    """
    return np.can_cast(_own_dtype(from_), as_dtype(to), casting)


class NamespaceInfo:
    """What the Array API's inspection functions report."""

    def capabilities(self) -> dict[str, Any]:
        """A shape that depends on values cannot leave a traced function, so it does not count."""
        return {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": MAX_RANK,
        }

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return ("cpu",)

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        check_device(device)
        defaults = {
            "real floating": "f8",
            "complex floating": "c16",
            "integral": "i8",
            "indexing": "i8",
        }
        return {kind: np.dtype(code) for kind, code in defaults.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        check_device(device)
        return {dtype.name: dtype for dtype in DTYPE_NAMES if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """Return the standard's inspection object.

    >>> ts.__array_namespace_info__().devices()
    ('cpu',)
    """
    return NamespaceInfo()
