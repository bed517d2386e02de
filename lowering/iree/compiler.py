"""Running IREE's compiler. It can abort, so it runs in processes of its own.

The shards of native code and the host program compile side by side. IREE's linker joins the
shards into an embedded ELF, which takes the place of the host program's empty one.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensmith.errors import CompileError
from tensmith.lowering.iree import shards
from tensmith.lowering.iree.interface import CALL, LIBRARY
from tensmith.lowering.iree.module import ModuleSource
from tensmith.runtime.threads import thread_count

# With these, iree-compile takes a module's whole text as well.
FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-const-eval=false",
    "--iree-opt-strip-assertions=false",
    "--iree-stream-resource-min-offset-alignment=16",
    "--mlir-disable-threading",
    "--mlir-print-op-on-diagnostic=false",
    "--verify=false",
)
_TO_HAL = "--compile-to=hal"
_NATIVE = ("--compile-from=executable-targets", _TO_HAL)
# Each shard is a process with a copy of the compiler.
_MOST_SHARDS = 8
_LINK = (
    "-flavor gnu -o code.so -shared -static -nostdlib --no-undefined --gc-sections --discard-all "
    "--strip-debug --build-id=none --hash-style=sysv --threads=1 -z now -z relro"
).split()
# The compiled host program of a module with no public function, by its text: one for each target.
_plain_hosts: dict[str, str] = {}


class _Failure(Exception):
    """A tool's exit status and what it printed."""


@functools.cache
def _tool(name: str) -> str:
    """Find a program without importing its package, which loads a large library."""
    try:
        spec = importlib.util.find_spec("iree.compiler")
    except ImportError:
        spec = None
    for folder in (spec.submodule_search_locations or []) if spec else []:
        for program in Path(folder, "_mlir_libs").glob(f"{name}*"):
            return str(program)
    raise CompileError("compiling needs IREE's compiler: pip install 'iree-base-compiler==3.14.*'")


def _run_together(commands: Sequence[Sequence[str]], folder: Path) -> None:
    """Run tools side by side. None outlives an error or an interrupt."""
    with contextlib.ExitStack() as stack:
        started = []
        for command in commands:
            log = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            started.append((process, log))
        for process, log in started:
            if process.wait() == -signal.SIGINT:
                raise KeyboardInterrupt
            if process.returncode:
                log.seek(0)
                raise _Failure(process.returncode, log.read(1 << 16).decode(errors="replace"))


def _compile(folder: Path, name: str, text: str, *flags: str) -> list[str]:
    """Write `text` to a file, and return the command that turns it into `<name>.out`."""
    (folder / f"{name}.mlir").write_text(text, encoding="utf-8")
    return [_tool("iree-compile"), f"{name}.mlir", "-o", f"{name}.out", *FLAGS, *flags]


@contextlib.contextmanager
def _workspace(source: ModuleSource) -> Iterator[Path]:
    """Give a temporary folder, and turn what goes wrong in it into a `CompileError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="tensmith-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise CompileError(
            f"IREE's compiler could not run: {error}; it needs room in TMPDIR"
        ) from None
    except _Failure as failure:
        status, log = failure.args
        found = re.search(r"(?:error|ERROR): ([^\n<]{1,200})", log)
        cause = found[1].strip() if found else f"it ended with status {status}"
        saved = _save(source.text(), log)
        raise CompileError(
            f"IREE could not compile the program for {source.target.name}: {cause}; {saved}"
        ) from None


def _save(text: str, log: str) -> str:
    try:
        descriptor, path = tempfile.mkstemp(prefix="tensmith-", suffix=".mlir")
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            notes = [" ".join(["iree-compile", *FLAGS]), *log.splitlines()[:40]]
            file.write(text + "".join(f"// {note[:2000]}\n" for note in notes))
    except OSError as error:
        return f"no reproducer could be saved ({error.strerror})"
    return f"a reproducer is saved in {path}"


def _objects(folder: Path, texts: Mapping[str, str], *others: Sequence[str]) -> None:
    commands = [_compile(folder, name, text, *_NATIVE) for name, text in texts.items()]
    _run_together([*commands, *others], folder)


def compile_object(source: ModuleSource, name: str) -> bytes:
    """Compile a module's native code to an object file that exports `<name>_library_query`."""
    with _workspace(source) as folder:
        _objects(folder, shards.shard_texts(source, 1, name))
        return (folder / f"{name}.o").read_bytes()


def compile_whole(source: ModuleSource) -> bytes:
    """Compile a module to the bytes of a `.vmfb`, by one run of IREE's whole pipeline."""
    with _workspace(source) as folder:
        _run_together([_compile(folder, "whole", source.text())], folder)
        return (folder / "whole.out").read_bytes()


def compile_module(source: ModuleSource) -> bytes:
    """Compile a module to the bytes of a `.vmfb`."""
    texts = shards.shard_texts(source, min(thread_count(), _MOST_SHARDS), LIBRARY.embedded_name)
    stubbed = shards.host_text(source)
    with _workspace(source) as folder:
        if host := _plain_hosts.get(stubbed):
            _objects(folder, texts)
        else:
            # Only public functions need the phases that deal with tensors.
            is_plain = source.exports == [CALL]
            flags = _NATIVE if is_plain else [_TO_HAL]
            _objects(folder, texts, _compile(folder, "host", stubbed, *flags))
            host = (folder / "host.out").read_text(encoding="utf-8")
            if is_plain:
                _plain_hosts[stubbed] = host
        _run_together([[_tool("iree-lld"), *_LINK, *(f"{name}.o" for name in texts)]], folder)
        whole = shards.with_binary(host, source, (folder / "code.so").read_bytes())
        _run_together([_compile(folder, "whole", whole, "--compile-from=hal")], folder)
        return (folder / "whole.out").read_bytes()
