"""Building a C library with the system's `cc` and `ar`, and checking it against the `.vmfb`."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensmith.errors import CompileError
from tensmith.lowering.c import check
from tensmith.lowering.c.interface import Interface
from tensmith.runtime import cpu

# A loop need not end on the made-up inputs of the check.
CHECK_SECONDS = 20
# Where an ELF header names its architecture.
_MACHINE_FIELD = slice(18, 20)


def _find_tool(variable: str, native: str, cross: str, architecture: str) -> list[str]:
    usual = native if architecture == cpu.architecture() else f"{architecture}-linux-gnu-{cross}"
    name, *options = shlex.split(os.environ.get(variable, "")) or [usual]
    program = shutil.which(name)
    if program is None:
        raise CompileError(
            f"a C library for {architecture} is built with {name!r}, which was not found; "
            f"install it, or set {variable} to another"
        )
    return [os.path.abspath(program), *options]


class Build:
    """The making of one library, in a `folder` of its own."""

    def __init__(self, interface: Interface, architecture: str, folder: Path) -> None:
        if sys.platform != "linux":
            raise CompileError(f"C libraries are built on Linux only, and this is {sys.platform}")
        self._interface, self._architecture, self._folder = interface, architecture, folder
        self._compiler = _find_tool("CC", "cc", "gcc", architecture)
        self._archiver = _find_tool("AR", "ar", "ar", architecture)
        self._archive = f"lib{interface.name}.a"

    def _run(self, command: Sequence[str]) -> None:
        done = subprocess.run(command, cwd=self._folder, capture_output=True, check=False)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            telling = [line for line in lines if "error" in line or "undefined" in line] or lines
            cause = telling[0] if telling else f"status {done.returncode}"
            raise CompileError(f"{Path(command[0]).name} could not build the library: {cause}")

    def static_library(self, sources: Mapping[str, str], objects: Mapping[str, bytes]) -> Path:
        """Compile the sources, and archive them with the kernel objects. Both are by file name."""
        for name, text in sources.items():
            (self._folder / name).write_text(text, "ascii")
        for name, data in objects.items():
            (self._folder / name).write_bytes(data)
        self._run([*self._compiler, "-std=c99", "-O2", "-fPIC", "-c", *sources])
        members = [*(name.removesuffix(".c") + ".o" for name in sources), *objects]
        if len({(self._folder / member).read_bytes()[_MACHINE_FIELD] for member in members}) > 1:
            raise CompileError(
                f"{Path(self._compiler[0]).name} does not compile for {self._architecture}; "
                "set CC to another"
            )
        self._run([*self._archiver, "rcsD", self._archive, *members])
        return self._folder / self._archive

    def shared_library(self) -> Path:
        """Link the static library into a shared one, which exports what the header declares."""
        interface, name = self._interface, f"lib{self._interface.name}.so"
        public = [prototype.identifier for prototype in interface.prototypes.values()]
        public += map(interface.service, ("set_threads", "last_error"))
        (self._folder / "exports").write_text(f"{{ global: {'; '.join(public)}; local: *; }};\n")
        options = f"-soname,{name},--version-script,exports,-z,noexecstack"
        whole = f"-Wl,--whole-archive,{self._archive},--no-whole-archive"
        self._run(
            [*self._compiler, "-shared", "-o", name, f"-Wl,{options}", whole, "-lm", "-pthread"]
        )
        return self._folder / name

    def check(self, library: Path, artifact: bytes) -> str:
        """Run each function from C and from the artifact, in a process that can be stopped.

        Return what could not be checked, if anything.
        """
        reference = self._folder / "check.vmfb"
        reference.write_bytes(artifact)
        symbols = [prototype.identifier for prototype in self._interface.prototypes.values()]
        settings = {"TENSMITH_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            done = subprocess.run(
                [sys.executable, "-m", check.__name__, reference, library, *symbols],
                capture_output=True,
                text=True,
                env=os.environ | settings,
                timeout=CHECK_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"it did not finish within {CHECK_SECONDS} s on made-up inputs"
        if done.returncode:
            cause = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
            raise CompileError(f"the C library failed its check, and was not written: {cause}")
        return done.stdout.strip()
