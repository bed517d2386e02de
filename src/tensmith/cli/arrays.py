"""The arrays that `tensmith run` reads and writes. No file is ever unpickled."""

from __future__ import annotations

import io
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.cli import literals
from tensmith.errors import ArgumentError, InputError
from tensmith.runtime import files
from tensmith.runtime.signature import Array

# The endings that promise no other format than ours.
_OUTPUT_SUFFIXES = (".npz", ".npy", ".zip", ".tmp")


def _read_file(path: str) -> Array | dict[str, Array]:
    foreign = ArgumentError(
        f"{path!r} is not a .npy or .npz file, the formats that are read; write one with numpy.save"
    )
    with open(os.path.expanduser(path), "rb") as file:
        if not file.peek(6).startswith((b"\x93NUMPY", b"PK")):
            raise foreign
        try:
            content = np.load(file if file.seekable() else io.BytesIO(file.read()))
            if isinstance(content, np.ndarray):
                return content
            # Spreadsheets and PyTorch's files are zip archives too.
            if all(member.endswith(".npy") for member in content.zip.namelist()):
                return dict(content)
        except Exception as error:
            raise ArgumentError(f"{path!r} cannot be read as arrays of numbers: {error}") from None
    raise foreign


def _named_input(name: str, text: str, names: Sequence[str]) -> Any:
    """Return what `NAME=text` gives. A file of that name wins over the numbers that it spells."""
    if not os.path.exists(text):
        try:
            return literals.parse(text)
        except ValueError as error:
            if not text.strip() or literals.looks_like_numbers(text):
                raise ArgumentError(
                    f"the input {name!r} is no file, and cannot be read as numbers: {error}"
                ) from None
    content = _read_file(text)
    if not isinstance(content, dict):
        return content
    if name in content:
        return content[name]
    if len(content) != 1 or not content.keys().isdisjoint(names):
        raise InputError(f"{text!r} holds the arrays {list(content)}, and none is named {name!r}")
    return next(iter(content.values()))


def _entries(word: str, names: Sequence[str]) -> Mapping[str, Any]:
    # The longest match, since a name may hold "=" itself.
    name = max((name for name in names if word.startswith(f"{name}=")), key=len, default=None)
    if name is not None:
        return {name: _named_input(name, word[len(name) + 1 :], names)}
    if not os.path.exists(word):
        if word.startswith("=") or word in names or literals.looks_like_numbers(word):
            raise InputError(f"{word!r} is not of the form NAME=VALUE; quote text that has spaces")
        if "=" in word:
            raise InputError(
                f"there is no input {word.partition('=')[0]!r}; the inputs are {names}"
            )
    content = _read_file(word)
    if not isinstance(content, dict):
        raise InputError(f"say which input {word!r} is, as NAME={word}; the inputs are {names}")
    return content


def read_inputs(words: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
    """Return the inputs that `NAME=FILE`, `NAME=NUMBER` and `FILE.npz` give, in any order."""
    found: dict[str, Any] = {}
    for word in words:
        for name, value in _entries(word, names).items():
            if name in found:
                raise InputError(f"the input {name!r} was given twice")
            found[name] = value
    return found


def _paths(result: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Array]]:
    if isinstance(result, np.ndarray):
        yield path, result
    elif isinstance(result, dict) or hasattr(result, "_asdict"):
        for key, item in (result if isinstance(result, dict) else result._asdict()).items():
            yield from _paths(item, (*path, str(key)))
    elif isinstance(result, (tuple, list)):
        for i, item in enumerate(result):
            yield from _paths(item, (*path, str(i)) if path else (f"output_{i}",))


def named_results(result: Any) -> dict[str, Array]:
    """Name each array: `output`, `output_0`, `output_1`, ..., or its keys joined by dots."""
    found = [(".".join(path) or "output", array) for path, array in _paths(result, ())]
    if len(dict(found)) < len(found):
        return {f"output_{i}": array for i, (_, array) in enumerate(found)}
    return dict(found)


def check_output(path: str) -> None:
    """Refuse a place for the results that is none, or whose name promises another format."""
    files.check_destination(path)
    suffix = re.search(r"\.[a-z][a-z0-9]{0,7}$", path.lower())
    if suffix and suffix[0] not in _OUTPUT_SUFFIXES:
        raise ArgumentError(
            f"results cannot be written as {suffix[0]}; the formats are .npz, and .npy for "
            "one array"
        )


def write_results(path: str, results: Mapping[str, Array]) -> None:
    """Write a .npy file if `path` ends so, and otherwise a .npz file."""
    buffer = io.BytesIO()
    if not path.lower().endswith(".npy"):
        # Not through numpy.savez, whose own keywords a result may be named after.
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(results) == 1:
        np.save(buffer, next(iter(results.values())))
    else:
        raise ArgumentError(f"a .npy file holds one array, and there are {len(results)}; use .npz")
    files.write_atomically(path, buffer.getvalue())
