"""Numbers and arrays on the command line, as Python, NumPy and JSON print them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_REAL = r"(?:(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?|infinity|inf|nan)"
# NumPy pads a complex number inside, as in `1. +2.j`.
_NUMBER = rf"[-+]?{_REAL}(?:j|\s*[-+]\s*{_REAL}\s*j|\s*[-+]j)?"
_TOKEN = re.compile(
    rf"\s*([][(),]|(?:true|false|{_NUMBER})(?![^][(),\s])|[^][(),\s]+)", re.IGNORECASE
)
# What `repr` puts around NumPy's values. The input's own dtype decides, so that is dropped.
_WRAPPERS = re.compile(
    r"\b(?:np\.|numpy\.)?(?:array|bool_?|(?:u?int|float|complex)\d+)(?=\()"
    r"|,\s*dtype=[\w.]+|,\s*shape=\([\d, ]*\)|\bnp\.(?=True_|False_|inf|nan)|(?<=True)_|(?<=False)_"
)
_CLOSERS = {"[": "]", "(": ")"}
_END = ""
_MAX_DEPTH = 64


def looks_like_numbers(text: str) -> bool:
    """Tell whether text that cannot be read was meant as numbers, and not as a file's name."""
    starts_as_numbers = re.match(r"\s*(?:[\[(]|[-+−]?\.?\d)", text)
    has_file_suffix = re.search(r"\.[a-z]{2,}$", text)
    return bool(starts_as_numbers and not has_file_suffix)


def _number(token: str) -> bool | int | float | complex:
    if token.lower() in ("true", "false"):
        return token.lower() == "true"
    if token == "...":
        raise ValueError("'...' stands for numbers that were left out when it was printed")
    if re.fullmatch(r"[-+]?0\d+", token) and len(token.lstrip("+-")) == 3:
        raise ValueError(f"{token!r} looks like a group of thousands; write 1,000 as 1000")
    for kind in (int, float, complex):
        try:
            number: int | float | complex = kind("".join(token.split()))
        except ValueError:
            continue
        return number
    raise ValueError(f"{token!r} is not a number")


def _group(tokens: Iterator[str], closer: str, depth: int) -> Any:
    """Read items up to `closer`. Without square brackets, one item with no comma is itself."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"it has more than {_MAX_DEPTH} axes")
    items: list[Any] = []
    separators = set()
    after_item = False
    while (token := next(tokens, _END)) != closer:
        if token in (_END, "]", ")"):
            raise ValueError("its brackets do not match; put quotes around text that has spaces")
        if token == ",":
            if not after_item:
                raise ValueError("a comma has no number before it")
            separators.add("comma")
        else:
            if after_item:
                separators.add("space")
            nested = token in _CLOSERS
            items.append(_group(tokens, _CLOSERS[token], depth + 1) if nested else _number(token))
        after_item = token != ","
    if len(separators) > 1:
        raise ValueError("it has both commas and spaces between numbers; a decimal takes a point")
    is_alone = closer != "]" and len(items) == 1 and not separators
    return items[0] if is_alone else items


def parse(text: str) -> Any:
    """Return the number or the nested lists that `text` spells, or raise a `ValueError`.

    >>> parse("[[1. .5]  [inf 1+2j]]"), parse("1,2"), parse("+5")
    ([[1.0, 0.5], [inf, (1+2j)]], [1, 2], 5)
    """
    tokens = _TOKEN.findall(_WRAPPERS.sub("", text.replace("\N{MINUS SIGN}", "-")))
    if not tokens:
        raise ValueError("it is empty")
    return _group(iter(tokens), _END, 0)
