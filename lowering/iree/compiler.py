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
from tensmith.lowering.iree import private_host, shards
from tensmith.lowering.iree.interface import CALL, LIBRARY
from tensmith.lowering.iree.module import ModuleSource
from tensmith.runtime.process import process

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
_RELEASE = re.compile(r"= stream\.resource\.dealloca (?:.*?await\(([^)]*)\))?.*")
_TO_HAL = "--compile-to=hal"
_NATIVE = ("--compile-from=executable-targets", _TO_HAL)
# Each shard is a process with a copy of the compiler.
_MOST_SHARDS = 8
_LINK = (
    "-flavor gnu -o code.so -shared -static -nostdlib --no-undefined --gc-sections --discard-all "
    "--strip-debug --build-id=none --hash-style=sysv --threads=1 -z now -z relro"
).split()
# The compiled host program of modules with no public function, by its text. Each architecture
# has one.
_private_hosts: dict[str, bytes] = {}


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
            tool = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            stack.enter_context(tool)
            stack.callback(tool.kill)
            started.append((tool, log))
        for tool, log in started:
            if tool.wait() == -signal.SIGINT:
                raise KeyboardInterrupt
            if tool.returncode:
                log.seek(0)
                raise _Failure(tool.returncode, log.read(1 << 16).decode(errors="replace"))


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


def _linked(folder: Path, source: ModuleSource, *others: Sequence[str]) -> bytes:
    """Return a module's native code as an embedded ELF. The `others` run beside its shards."""
    most = min(process.thread_count(), _MOST_SHARDS)
    texts = shards.shard_texts(source, most, LIBRARY.embedded_name)
    _objects(folder, texts, *others)
    _run_together([[_tool("iree-lld"), *_LINK, *(f"{name}.o" for name in texts)]], folder)
    return (folder / "code.so").read_bytes()


def _private_module(folder: Path, source: ModuleSource) -> bytes:
    text = private_host.text(source.target)
    if text in _private_hosts:
        elf = _linked(folder, source)
    else:
        elf = _linked(folder, source, _compile(folder, "host", text, *private_host.FLAGS))
        _private_hosts[text] = (folder / "host.out").read_bytes()
    return private_host.with_code(_private_hosts[text], elf)


def _public_module(folder: Path, source: ModuleSource) -> bytes:
    elf = _linked(folder, source, _compile(folder, "host", shards.host_text(source), _TO_HAL))
    whole = shards.with_binary((folder / "host.out").read_text(encoding="utf-8"), source, elf)
    _run_together([_compile(folder, "whole", whole, "--compile-from=hal")], folder)
    return (folder / "whole.out").read_bytes()


def _without_early_releases(text: str) -> str:
    """Leave every buffer to the runtime's reference counts.

    IREE 3.14 releases a loop's carry after its last use. If the loop took no step, that is the
    initial value, which something later may still read.
    """

    def wait_only(release: re.Match[str]) -> str:
        timepoint = f"join max({release[1]})" if release[1] else "immediate"
        return f"= stream.timepoint.{timepoint} => !stream.timepoint"

    return _RELEASE.sub(wait_only, text)


def _whole_module(folder: Path, source: ModuleSource) -> bytes:
    _run_together([_compile(folder, "stream", source.text(), "--compile-to=stream")], folder)
    text = _without_early_releases((folder / "stream.out").read_text(encoding="utf-8"))
    _run_together([_compile(folder, "whole", text, "--compile-from=stream")], folder)
    return (folder / "whole.out").read_bytes()


def compile_module(source: ModuleSource) -> bytes:
    """Compile a module to the bytes of a `.vmfb`."""
    with _workspace(source) as folder:
        if source.has_stablehlo:
            return _whole_module(folder, source)
        return (_private_module if source.exports == [CALL] else _public_module)(folder, source)
