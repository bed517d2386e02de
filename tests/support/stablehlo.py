"""Other ways to run the StableHLO that we write: on XLA, and with its composites inlined."""

import re

import numpy as np
import pytest

from tensmith.frontend.tracing import evaluate, specialise
from tensmith.lowering.stablehlo.read.module import read_module

_COMPOSITE = re.compile(r'stablehlo\.composite "[^"]*" ([^{]*) \{.*decomposition = (@\w+)\} :')


def inlined(text):
    """Replace each composite by a call of its decomposition, as the specification allows."""
    text = _COMPOSITE.sub(r"func.call \2(\1) :", text)
    assert "stablehlo.composite" not in text
    return text


def _bound_sizes(graph, arrays):
    pairs = zip(graph.input_types, arrays, strict=True)
    axes = (axis for type, x in pairs for axis in zip(type.shape, np.shape(x), strict=True))
    return {size.name: extent for size, extent in axes if getattr(size, "name", None)}


def run_by_reader(text, arrays):
    """Read a text, and evaluate it with the NumPy rules."""
    graph = read_module(text).graph
    graph.verify()
    return evaluate(specialise(graph, _bound_sizes(graph, arrays)), arrays)


def run_on_xla(text, arrays):
    jax = pytest.importorskip("jax")
    from jax.extend.backend import get_backend, get_compile_options

    # JAX's options keep NaN in `maximum`, as the specification does and XLA's defaults do not.
    backend, options = get_backend("cpu"), get_compile_options(1, 1)
    if "lapack_" in text:
        # JAX finds LAPACK's routines when it first needs one.
        jax.numpy.linalg.cholesky(np.eye(2))
    with jax.enable_x64():
        executable = backend.compile_and_load(text, backend.devices()[:1], options)
        return [np.asarray(x) for x in executable.execute(list(map(jax.device_put, arrays)))]
