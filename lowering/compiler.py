"""Running iree-compile. It can abort, so it runs in a process of its own."""

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tensmith.errors import CompileError
from tensmith.lowering.target import Target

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


def _compiler() -> Path:
    """Find the program without importing its package, which loads a large library."""
    try:
        spec = importlib.util.find_spec("iree.compiler")
    except ImportError:
        spec = None
    for folder in (spec.submodule_search_locations or []) if spec else []:
        for program in Path(folder, "_mlir_libs").glob("iree-compile*"):
            return program
    raise CompileError("compiling needs IREE's compiler: pip install 'iree-base-compiler==3.14.*'")


def _failure(text: str, target: Target, command: list[str], status: int, log: str) -> CompileError:
    found = re.search(r"(?:error|ERROR): ([^\n<]{1,200})", log)
    cause = found[1].strip() if found else f"it ended with status {status}"
    try:
        descriptor, path = tempfile.mkstemp(prefix="tensmith-", suffix=".mlir")
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            notes = [" ".join(command), *log.splitlines()[:40]]
            file.write(text + "".join(f"// {note[:2000]}\n" for note in notes))
        saved = f"a reproducer is saved in {path}"
    except OSError as error:
        saved = f"no reproducer could be saved ({error.strerror})"
    return CompileError(f"IREE could not compile the program for {target.name}: {cause}; {saved}")


def compile_module(text: str, target: Target, *, flags: Sequence[str] = ()) -> bytes:
    """Compile MLIR text, which names its own CPU, to the bytes of a `.vmfb`."""
    command = [str(_compiler()), "-", *FLAGS, *flags]
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    except OSError as error:
        raise CompileError(f"IREE's compiler could not be started: {error}") from None
    if done.returncode:
        raise _failure(text, target, command, done.returncode, done.stderr.decode(errors="replace"))
    return done.stdout
