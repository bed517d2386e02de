"""Tools for tests of artifacts, and the programs in the fixtures.

`python -m tests.support.artifacts` writes the newest fixture. That is only for a format that is not
yet released.
"""

import importlib.util
import io
import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np

import tensmith as ts
from tensmith.runtime import container

FIXTURES = Path(__file__).parents[1] / "fixtures"


def fixture_function(params, x, steps):
    """A loop, a branch, a solve, a gather and a complex value. It runs on NumPy arrays too."""

    def step(_, y):
        return ts.cond(y[0] > 0, lambda: ts.tanh(params["a"] @ y), lambda: y + params["shift"])

    y = ts.linalg.solve(params["a"], ts.fori_loop(0, steps, step, ts.sum(x, axis=0)))
    return {"y": y, "rest": (x[1:][:, np.array([1, 0])], ts.abs(y * 1j + 1))}


def relax(u, limit):
    """What format 2 adds: a write in place, a check, and a length that depends on a counter."""
    if limit < 0:
        raise ValueError(f"{limit} is negative")
    for i in range(1, len(u)):
        u[i] = min(u[i] + u[:i].sum(), limit)
    return u[-1] - u[0]


def rewritten(data, change=None, **replaced):
    """Return a sound artifact whose manifest has been through `change`, or with other members."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        ours = [info for info in archive.infolist() if info.filename.startswith("tensmith/")]
        members = {info.filename: archive.read(info) for info in ours}
    if change:
        document = json.loads(members[container.MANIFEST])
        change(document)
        members[container.MANIFEST] = json.dumps(document).encode()
    members |= {getattr(container, name.upper()): content for name, content in replaced.items()}
    buffer = io.BytesIO(data)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.filelist = [info for info in archive.filelist if info.filename not in members]
        archive.comment = b""
    return container.pack(buffer.getvalue(), members)


def run_module(path, function, arrays, outputs, folder, prefix=(), program=None):
    """Call a function with plain iree-run-module, and return its results."""
    [libraries] = importlib.util.find_spec("iree._runtime_libs").submodule_search_locations
    command = [*prefix, program or Path(libraries, "iree-run-module"), f"--module={path}"]
    command += ["--device=local-sync", f"--function={function}"]
    for i, array in enumerate(arrays):
        np.save(folder / f"in{i}.npy", array)
        command.append(f"--input=@{folder}/in{i}.npy")
    command += [f"--output=@{folder}/out{i}.npy" for i in range(outputs)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    if done.returncode:
        raise RuntimeError(f"status {done.returncode}: {done.stderr}")
    return [np.load(folder / f"out{i}.npy") for i in range(outputs)]


if __name__ == "__main__":
    specs = {"a": ts.Spec((2, 2)), "shift": ts.Spec()}, ts.Spec(("n", 2)), ts.Spec((), int)
    programs = {
        "main": ts.jit(fixture_function).trace(*specs),
        "relax": ts.jit(relax, inplace=True).trace(ts.Spec(("n",)), ts.Spec()),
    }
    ts.export(FIXTURES / "version2.vmfb", programs, target="x86-64")
