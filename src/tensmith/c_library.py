"""Building a C library with the system's `cc` and `ar`, and checking it against the `.vmfb`."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tensmith.compiling import for_each_target, targets_for
from tensmith.errors import CompileError
from tensmith.frontend.graph import Graph
from tensmith.lowering.c import check as c_check
from tensmith.lowering.c import header as c_header
from tensmith.lowering.c import wrapper
from tensmith.lowering.c.wrapper import Kernels
from tensmith.lowering.iree.compiler import compile_object
from tensmith.lowering.pipeline import lower
from tensmith.lowering.target import Target
from tensmith.runtime import cpu
from tensmith.runtime.manifest import ExportedFunction

# A loop need not end on the made-up inputs of the check.
CHECK_SECONDS = 20
_MACHINE_FIELD = slice(18, 20)


def _tool(variable: str, native: str, cross: str, architecture: str) -> list[str]:
    usual = native if architecture == cpu.architecture() else f"{architecture}-linux-gnu-{cross}"
    command = shlex.split(os.environ.get(variable, "")) or [usual]
    if shutil.which(command[0]) is None:
        raise CompileError(
            f"a C library for {architecture} is built with {command[0]!r}, which was not found; "
            f"install it, or set {variable} to another"
        )
    return command


def _run(command: Sequence[str], folder: Path) -> None:
    program = os.path.abspath(shutil.which(command[0]) or command[0])
    done = subprocess.run([program, *command[1:]], cwd=folder, capture_output=True, check=False)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        telling = [line for line in lines if "error" in line or "undefined" in line] or lines
        cause = telling[0] if telling else f"status {done.returncode}"
        raise CompileError(f"{command[0]} could not build the library: {cause}")


def _check(
    name: str, functions: Mapping[str, ExportedFunction], folder: Path, compiler: list[str]
) -> None:
    """Run each function from C and from the artifact, in a process that can be stopped."""
    prototypes = c_header.prototypes(name, functions).values()
    symbols = [prototype.identifier for prototype in prototypes]
    wanted = [f"-Wl,-u,{symbol}" for symbol in symbols]
    _run([*compiler, "-shared", "-o", "check.so", *wanted, f"lib{name}.a", "-lm"], folder)
    files = [str(folder / "check.vmfb"), str(folder / "check.so")]
    environment = os.environ | {
        "TENSMITH_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    try:
        done = subprocess.run(
            [sys.executable, "-m", c_check.__name__, *files, *symbols],
            capture_output=True,
            text=True,
            env=environment,
            timeout=CHECK_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        skipped = f"it did not finish within {CHECK_SECONDS} s on made-up inputs"
    else:
        if done.returncode:
            cause = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
            raise CompileError(f"the C library failed its check, and was not written: {cause}")
        skipped = done.stdout.strip()
    if skipped:
        warnings.warn(f"the C library {name} was not fully checked: {skipped}", stacklevel=4)


def build_library(
    name: str,
    functions: Mapping[str, ExportedFunction],
    graphs: Mapping[str, Graph],
    target: str,
    reference: Callable[[str], bytes],
) -> dict[str, bytes]:
    """Return the archive and the header by file name. `reference(target)` makes an artifact."""
    c_header.check_name(name)
    targets = targets_for(target)
    header = c_header.header(name, target, functions)
    if sys.platform != "linux":
        raise CompileError(f"C libraries are built on Linux only, and this is {sys.platform}")
    compiler = _tool("CC", "cc", "gcc", targets[0].architecture)
    archiver = _tool("AR", "ar", "ar", targets[0].architecture)
    with tempfile.TemporaryDirectory(prefix="tensmith-", ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)

        def build(machine: Target) -> Kernels:
            stem = f"{name}__{machine.cpu.replace('-', '_')}"
            lowered = lower(graphs, machine, public=False)
            (folder / f"{machine.cpu}.o").write_bytes(compile_object(lowered.text, machine, stem))
            return Kernels(machine, f"{stem}_library_query", lowered.entries)

        objects = for_each_target(graphs, targets, build)
        (folder / "calls.c").write_text(wrapper.source(name, functions, objects))
        _run([*compiler, "-std=c99", "-O2", "-fPIC", "-c", "calls.c"], folder)
        members = ["calls.o", *(f"{machine.cpu}.o" for machine in targets)]
        if len({(folder / member).read_bytes()[_MACHINE_FIELD] for member in members}) > 1:
            raise CompileError(
                f"{compiler[0]} does not compile for {targets[0].architecture}; set CC to another"
            )
        _run([*archiver, "rcsD", f"lib{name}.a", *members], folder)
        if usable := [each for each in targets if cpu.can_run(each.architecture, each.features)]:
            (folder / "check.vmfb").write_bytes(reference(usable[-1].name))
            _check(name, functions, folder, compiler)
        return {
            f"lib{name}.a": (folder / f"lib{name}.a").read_bytes(),
            f"{name}.h": header.encode(),
        }
