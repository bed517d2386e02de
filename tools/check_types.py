"""Check that mypy and pyright understand a user's file, against an installed tensmith.

    python tools/check_types.py PYTHON

PYTHON is the interpreter that has the package. Both checkers run from this one.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

LIST_NAMES = """
import inspect, tensmith as ts
for name in ts.__all__:
    print(f"ts.{name}")
    if inspect.ismodule(module := getattr(ts, name)):
        print(*(f"ts.{name}.{inner}" for inner in getattr(module, "__all__", ())), sep="\\n")
"""
# Each checker must report the lines that say "wrong", and no others.
USES = """
def f(x: float, *, scale: int = 1) -> float:
    return x * scale


@ts.jit(static_argnames="n")
def decorated(x: float, n: int) -> float:
    return x**n


class Model:
    @ts.jit
    def energy(self, x: float) -> float:
        return x


ts.jit(f)(1.0, scale=2)
ts.jit(f)(1.0, scales=2)  # wrong
ts.jit(f).trace(ts.Spec(())).grad("x")
ts.jit(ts.grad(f))(1.0, scale=2)
ts.jit(ts.grad(f))("1")  # wrong
ts.value_and_grad(f)()  # wrong
decorated(1.0, n=2)
decorated(1.0)  # wrong
Model().energy(1.0)
Model().energy(1.0, 2.0)  # wrong
ts.sum([1.0], axes=0)  # wrong
ts.no_such_name  # wrong
"""


def users_file(python: str, folder: str) -> str:
    """Return a program that mentions every public name."""
    listing = subprocess.check_output([python, "-c", LIST_NAMES], text=True, cwd=folder)
    mentions = [f"print({name})" for name in listing.split()]
    return "\n".join(["import tensmith as ts", *mentions, USES])


def main(python: str) -> None:
    commands = {
        "mypy": ["--strict", "--python-executable", python],
        "pyright": ["--pythonpath", python],
    }
    with tempfile.TemporaryDirectory() as folder:
        text = users_file(python, folder)
        Path(folder, "user.py").write_text(text)
        wrong = {i for i, line in enumerate(text.splitlines(), 1) if line.endswith("# wrong")}
        for checker, options in commands.items():
            command = [sys.executable, "-m", checker, *options, "user.py"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            reported = set(map(int, re.findall(r"user\.py:(\d+)[:\d -]+error", done.stdout)))
            if reported != wrong:
                lines = [text.splitlines()[i - 1] for i in sorted(reported ^ wrong)]
                sys.exit("\n".join([done.stdout, done.stderr, f"{checker} misjudged:", *lines]))
            print(f"{checker} knows all {text.count('print(')} public names")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))
