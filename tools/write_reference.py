"""Write docs/reference.md from the public functions' signatures and docstrings."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensmith as ts

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
HEAD = """# API reference

Every public name, with its arguments and the first sentence of its docstring. `help(ts.name)` has
the rest, and an example. `python tools/write_reference.py` writes this page.
"""
SECTIONS = {
    "tensmith.errors": "Errors",
    "tensmith.frontend.api": "Transforms and control flow",
    "tensmith.frontend.trees": "Transforms and control flow",
    "tensmith.frontend": "Arrays",
    "tensmith": "Compiling and exporting",
}


def _arguments(item: Any) -> str:
    if inspect.isclass(item) and issubclass(item, (Exception, ts.Array)):
        return ""
    signature = inspect.signature(item)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    text = re.sub(r"<class '(?:numpy\.)?(\w+)'>|dtype\('(\w+)'\)", r"\1\2", text)
    return re.sub(r"<[^<>]* at 0x\w+>", "...", text)


def _row(name: str, item: Any) -> str:
    paragraph = " ".join((inspect.getdoc(item) or "").partition("\n\n")[0].split())
    summary = re.split(r"(?<=\.) (?=[A-Z`])", paragraph)[0].replace("|", "\\|")
    return f"| `{name}{_arguments(item)}` | {summary} |"


def _is_documented(item: Any) -> bool:
    return callable(item) and getattr(item, "__module__", "").startswith("tensmith")


def _tables() -> Iterator[tuple[str, list[str]]]:
    found: dict[str, list[str]] = {title: [] for title in reversed(SECTIONS.values())}
    for name in ts.__all__:
        if _is_documented(item := getattr(ts, name)):
            title = next(t for start, t in SECTIONS.items() if item.__module__.startswith(start))
            found[title].append(_row(f"ts.{name}", item))
    found["Compiling and exporting"] += [
        _row(f"Program.{name}", item)
        for name, item in vars(ts.Program).items()
        if name in "prepare grad vjp jvp explain profile stablehlo mlir stages".split()
    ]
    yield from found.items()
    for space in "linalg", "fft", "special", "stats", "nn", "random", "debug", "runtime":
        module = getattr(ts, space)
        items = {name: getattr(module, name) for name in sorted(module.__all__)}
        rows = [_row(name, item) for name, item in items.items() if _is_documented(item)]
        yield f"`tensmith.{space}`", rows


def page() -> str:
    """Return the page's text."""
    tables = [
        "\n".join([f"## {title}\n", "| Name | Summary |", "|---|---|", *rows, ""])
        for title, rows in _tables()
    ]
    plain = (float, type, np.dtype, type(None))
    others = [
        n for n in ts.__all__ if isinstance(x := getattr(ts, n), plain) and not _is_documented(x)
    ]
    constants = f"## Dtypes and constants\n\nNumPy's own: {', '.join(f'`{n}`' for n in others)}.\n"
    return "\n".join([HEAD, *tables, constants])


if __name__ == "__main__":
    PAGE.write_text(page())
