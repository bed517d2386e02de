"""`load`: an artifact as functions that can be called.

No code runs until the checksum, the manifest and the CPU have been checked. Code that this runtime
cannot load is compiled again from the stored graphs, which is the only use of the compiler here.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensmith.errors import ArtifactError, CompileError, InputError, ShapeError
from tensmith.providers import provider
from tensmith.runtime import abi, container, cpu, manifest, nesting
from tensmith.runtime.binding import Runner
from tensmith.runtime.function import Function, bind_sizes
from tensmith.runtime.manifest import (
    ExportedFunction,
    Manifest,
    Variant,
    check_expression,
    expect,
    stored_array,
)
from tensmith.runtime.module import Entry, Module
from tensmith.runtime.signature import Array, Input, show_name
from tensmith.runtime.sizes import show_values

# Gives the code of one specialisation, for the sizes of a call.
SizeBinder = Callable[[dict[str, int]], Runner]
# Workers get the same model with every task, and keep the last few that are no larger than this.
MAX_KEPT, MAX_KEPT_BYTES = 8, 1 << 26


class _NoSuchFunction(InputError, KeyError):
    __str__ = Exception.__str__


class LoadedFunction(Function):
    """One function of a loaded artifact."""

    def __init__(
        self, name: str, stored: ExportedFunction, code: Mapping[str, SizeBinder], data: bytes
    ) -> None:
        super().__init__(stored.signature, nesting.nester(stored.results), stored.writes)
        self.__name__ = name
        self.stored = stored
        self._code = code
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_function, (self._data, self.__name__)

    def __repr__(self) -> str:
        return describe(self.__name__, self.stored)

    def runner(self, sizes: dict[str, int]) -> Runner:
        specialisations = self.stored.specialisations
        for name, fixed in specialisations.items():
            if not fixed or fixed == sizes:
                return self._code[name](sizes)
        raise ShapeError(
            f"{self.__name__!r} is not stored for {show_values(sizes)}, only for "
            f"{' and '.join(map(show_values, specialisations.values()))}; export it with these "
            "sizes too, or with sizes=None for all sizes"
        )


def describe(name: str, stored: ExportedFunction) -> str:
    """Return a function's signature on one line."""
    results = stored.outputs[: stored.writes.num_results] if stored.writes else stored.outputs
    text = f"{show_name(name)}{stored.signature} -> ({', '.join(map(str, results))})"
    if stored.writes:
        written = (show_name(stored.signature.inputs[i].name) for i in stored.writes.outputs)
        text += f", writing to {', '.join(written)}"
    return text


class Model(Mapping[str, LoadedFunction]):
    """The functions of an artifact, by name. With one function, the model itself can be called.

    `target` is the kind of CPU whose code was chosen, or "host" if the code was compiled again.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self, data: bytes, contents: Manifest, code: Mapping[str, SizeBinder], target: str
    ):
        self.target = target
        self._data = data
        self._functions = {
            name: LoadedFunction(name, stored, code, data)
            for name, stored in contents.functions.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._data,)

    def __repr__(self) -> str:
        return f"Model({'; '.join(map(repr, self.values()))})"

    def __len__(self) -> int:
        return len(self._functions)

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getitem__(self, name: str) -> LoadedFunction:
        if name not in self._functions:
            raise _NoSuchFunction(f"there is no function {name!r}; the model has {list(self)}")
        return self._functions[name]

    def _only(self) -> LoadedFunction:
        if len(self._functions) > 1:
            raise InputError(
                f"the model has the functions {list(self)}; choose one, as in "
                f"model[{next(iter(self))!r}]"
            )
        return next(iter(self._functions.values()))

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The inputs of the only function."""
        return self._only().inputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._only()(*args, **kwargs)


def choose_variant(contents: Manifest, label: str) -> Variant:
    """Return the fastest code that this CPU can run."""
    native = [v for v in contents.variants if v.architecture == cpu.architecture()]
    usable = [variant for variant in native if not cpu.missing(variant.features)]
    if usable:
        return usable[-1]
    if native:
        fault = f"lacks {', '.join(cpu.missing(native[0].features))}"
    else:
        fault = f"is {cpu.architecture()}"
    raise ArtifactError(
        f"{label} holds code for {contents.variants[0].target}, and this CPU {fault}; export it "
        'with target="portable" on this kind of machine, or name a target that it can run'
    )


def _checked_entry(
    document: Any, stored: ExportedFunction, fixed: Mapping[str, int], hidden: int
) -> Entry:
    entry = Entry.from_json(document)
    free = [name for name in stored.signature.symbols if name not in fixed]
    counts = hidden + len(stored.signature.inputs), len(stored.outputs)
    if (expect(entry.input_count, int), len(entry.outputs)) != counts:
        raise ValueError("the code and the signature disagree")
    expect(entry.number, int)
    if not set(expect(entry.symbols, list)).issubset(free):
        raise ValueError("the code takes a size that no input has")
    for (shape, dtype), output in zip(entry.outputs, stored.outputs, strict=True):
        if (dtype, len(expect(shape, list))) != (output.dtype.name, len(output.shape)):
            raise ValueError("the code and the signature disagree about a result")
    written = stored.writes.outputs if stored.writes else {}
    if any(written.get(input - hidden) != output for input, output in entry.overwritten):
        raise ValueError("the code and the signature disagree about what is written")
    expressions = [size for shape, _ in entry.outputs for size in shape]
    for expression in [*expressions, *(margin for margin, _ in entry.requirements)]:
        check_expression(expression, entry.symbols)
    for expression in entry.arena, entry.reserved:
        check_expression(expression, [*entry.symbols, abi.WORKERS_SYMBOL])
    return entry


def _preceded(call: Callable[..., list[Array]], hidden: list[Array]) -> Callable[..., list[Array]]:
    return (lambda arrays, sizes=(): call([*hidden, *arrays], sizes)) if hidden else call


def _stored_code(
    data: bytes, label: str, contents: Manifest, variant: Variant
) -> dict[str, SizeBinder]:
    if not manifest.is_callable(contents):
        raise _Outdated("another version of tensmith calls its code differently")
    with manifest.malformed(label, "manifest"):
        blob = data if variant.member is None else container.member(data, variant.member)
        hidden = {
            name: [
                stored_array(array, contents.constants) for array in variant.hidden.get(name, ())
            ]
            for name in variant.entries
        }
        entries = {
            name: _checked_entry(variant.entries[name], stored, fixed, len(hidden[name]))
            for stored in contents.functions.values()
            for name, fixed in stored.specialisations.items()
        }
    try:
        module = Module(blob)
    except ArtifactError as error:
        raise _Outdated(str(error)) from None
    return {
        name: functools.partial(bind_sizes, _preceded(module.function(entry), hidden[name]), entry)
        for name, entry in entries.items()
    }


class _Outdated(Exception):
    """The stored code is sound, but not for this runtime."""


def _recompiled(data: bytes, label: str, contents: Manifest, cause: str) -> dict[str, SizeBinder]:
    try:
        binders: dict[str, SizeBinder] = provider("artifact recompiler")(data, label, contents)
        return binders
    except (ImportError, CompileError) as error:
        versions = contents.made_by
        raise ArtifactError(
            f"{label} cannot run as it is ({cause}), and compiling it again failed ({error}); "
            f"install tensmith=={versions['tensmith']} and iree-base-runtime=={versions['iree']}, "
            "which made it, or tensmith with all its dependencies (iree-base-compiler is one)"
        ) from None


def load(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Model:
    """Load an artifact from a path or from bytes. It is native code, so load only what you trust.

    >>> import pathlib, tempfile
    >>> x = ts.placeholder("x", (2,))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ts.export(pathlib.Path(folder, "f.vmfb"), ts.Program(x + 1), target="host")
    ...     model = ts.runtime.load(pathlib.Path(folder, "f.vmfb"))
    >>> model(x=[1.0, 2.0])
    array([2., 3.])
    """
    data, label = container.read(source)
    contents = manifest.read(data, label)
    variant = choose_variant(contents, label)
    try:
        return Model(data, contents, _stored_code(data, label, contents, variant), variant.target)
    except _Outdated as error:
        cause = str(error)
    return Model(data, contents, _recompiled(data, label, contents, cause), "host")


_load_kept = functools.lru_cache(MAX_KEPT)(load)


def _restore(data: bytes) -> Model:
    return _load_kept(data) if len(data) <= MAX_KEPT_BYTES else load(data)


def _restore_function(data: bytes, name: str) -> LoadedFunction:
    return _restore(data)[name]
