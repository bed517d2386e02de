"""What an uncompiled loop or branch passes where a traced one passes a weak array.

A plain Python number has the right type rules and the wrong arithmetic: `1 / i` raises at 0, and
`~(i > 1)` is a negative integer. These are Python numbers that compute as 0-d arrays do.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_COUNTING = "add sub mul truediv floordiv mod pow lshift rshift neg pos".split()
_REFLECTED = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
_OTHER_OPERATORS = "lt le gt ge eq ne neg pos abs invert".split()


def _plain(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_plain, x))
    if type(x) is dict:
        return {name: _plain(item) for name, item in x.items()}
    return x.built_in(x) if isinstance(x, _Weak) else x


class _Weak:
    """NumPy takes only the exact built-in types as weak, so it is handed those."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_plain(operands), **_plain(options))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_plain(args), **_plain(kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(_plain(self)), name)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(_plain(self))[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return weak_number, (_plain(self),)


class _Flag:
    """The base of a weak bool, which is what comparing weak numbers gives. `bool` is final."""

    def __init__(self, value: bool) -> None:
        self._value = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._value, dtype)

    def __bool__(self) -> bool:
        return self._value

    def __int__(self) -> int:
        return int(self._value)

    def __float__(self) -> float:
        return float(self._value)

    def __repr__(self) -> str:
        return repr(self._value)

    def __format__(self, specification: str) -> str:
        return format(self._value, specification)

    def __hash__(self) -> int:
        return hash(self._value)


def _method(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(*operands: Any) -> Any:
        plain = _plain(operands[::-1] if reflected else operands)
        if not all(type(x) in (bool, int, float, complex) for x in plain):
            return function(*plain)
        # As weak arrays do, count with booleans, and give a float for a power that int64 lacks.
        if name in _COUNTING:
            plain = [int(x) if type(x) is bool else x for x in plain]
        if name == "pow" and all(type(x) is int for x in plain):
            if plain[1] < 0 or abs(plain[0]) ** min(plain[1], 64) >= 1 << 63:
                plain = [plain[0], float(plain[1])]
        with np.errstate(all="ignore"):
            return weak_number(function(*map(np.asarray, plain)))

    return method


_METHODS = {
    **{f"__{name}__": _method(name) for name in _REFLECTED + _OTHER_OPERATORS},
    **{f"__r{name}__": _method(name, reflected=True) for name in _REFLECTED},
    "__divmod__": lambda a, b: (a // b, a % b),
    "__rdivmod__": lambda b, a: (a // b, a % b),
}
_CLASSES = {
    kind: type(
        base.__name__, (_Weak, base), {**_METHODS, "__hash__": base.__hash__, "built_in": base}
    )
    for kind, base in {"i": int, "u": int, "f": float, "c": complex}.items()
}
_CLASSES["b"] = type(
    "bool", (_Weak, _Flag), {**_METHODS, "__hash__": _Flag.__hash__, "built_in": bool}
)


def weak_number(value: Any) -> Any:
    """Return a scalar as a weak number."""
    array = np.asarray(value)
    return _CLASSES[array.dtype.kind](array.item())
