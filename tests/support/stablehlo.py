"""Other ways to run the StableHLO that we write: on XLA, and with its composites inlined."""

import re

import numpy as np
import pytest

from tensmith.frontend.tracing import evaluate, specialise, type_of
from tensmith.lowering.stablehlo.read.module import read_module
from tensmith.lowering.stablehlo.write.text import spell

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
    options.executable_build_options.debug_options.xla_backend_optimization_level = 0
    # JAX finds LAPACK's routines when it first needs one.
    jax.numpy.linalg.cholesky(np.eye(2))
    with jax.enable_x64():
        executable = backend.compile_and_load(text, backend.devices()[:1], options)
        return [np.asarray(x) for x in executable.execute(list(map(jax.device_put, arrays)))]


def run_symbolic_on_xla(text, arrays):
    """Run a text with symbolic sizes, once JAX has refined it for these arrays."""
    from jax._src.lib import _jax

    text = inlined(text).replace("func.func public @main", "func.func private @open")
    (header,) = re.findall(r"func\.func private @open\((.*)\) -> \((.*)\) \{", text)
    taken, made = (re.findall(r"tensor<\S+>", part) for part in header)
    given, passed, results = (
        ", ".join(f"%{letter}{i}" for i in range(len(types)))
        for letter, types in (("a", taken), ("b", taken), ("c", made))
    )
    fixed = [spell(type_of(x)) for x in arrays]
    parameters = ", ".join(map("{}: {}".format, given.split(", "), fixed))
    main = [
        f"func.func public @main({parameters}) -> ({header[1]}) {{",
        *(
            f"%b{i} = stablehlo.convert %a{i} : ({a}) -> {b}"
            for i, (a, b) in enumerate(zip(fixed, taken, strict=True))
        ),
        f"{results} = func.call @open({passed}) : ({', '.join(taken)}) -> ({header[1]})",
        f"return {results} : {header[1]}",
        "}}",
    ]
    text = text.rstrip().removesuffix("}") + "\n".join(main)
    refined = _jax.mlir.refine_polymorphic_shapes(
        text.encode(), enable_shape_assertions=True, validate_static_shapes=True
    )
    return run_on_xla(refined, arrays)


def as_portable_artifact(text):
    """Return the bytes that StableHLO promises to keep readable."""
    stablehlo = pytest.importorskip("jaxlib.mlir.dialects.stablehlo")
    return stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())
