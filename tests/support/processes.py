"""Running Python in a fresh process, as users do."""

import os
import subprocess
import sys
import textwrap

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or a terminal")

# What a deployment with only NumPy and iree-base-runtime lacks.
WITHOUT_COMPILER = """
import sys

class Absent:
    names = ("iree.compiler", "scipy", "optree", "opt_einsum", "filelock", "platformdirs",
             "cloudpickle", "tensmith.frontend", "tensmith.lowering")

    def find_spec(self, name, path=None, target=None):
        if name in self.names:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
"""


def start_python(code, *arguments, options=None, **environment):
    """Start `code`, with `np` and `ts` imported and these environment variables added."""
    text = f"import os, sys\nimport numpy as np\nimport tensmith as ts\n{textwrap.dedent(code)}"
    return subprocess.Popen(
        [sys.executable, "-c", text, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **(options or {}),
    )


def finish(process):
    """Return the output of a process that must end well, with nothing on stderr."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return output.strip()


def run_python(code, *arguments, **environment):
    return finish(start_python(code, *arguments, **environment))
