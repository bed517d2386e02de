"""What JAX emits gives what XLA gives: from its export and from its plain text, and compiled."""

import functools

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.control.custom import drop_rules
from tensmith.frontend.tracing import evaluate

jax = pytest.importorskip("jax")
from tests.support.jax_cases import GROUPS  # noqa: E402

pytestmark = pytest.mark.usefixtures("x64")


def together(group):
    """Return one function for all the cases of a group, and its arguments."""
    cases = GROUPS[group]

    def function(arguments):
        return {name: case[0](*arguments[name]) for name, case in cases.items()}

    return function, {name: case[1:] for name, case in cases.items()}


@functools.cache
def on_xla(group):
    """Return a group's text, in which CHLO stands as it is, and its results."""
    function, arguments = together(group)
    lowered = jax.jit(function, keep_unused=True).lower(arguments)
    executable = lowered.compile({"xla_backend_optimization_level": 0})
    return lowered.as_text(), executable(arguments)


def assert_same(results, expected):
    paths = jax.tree.leaves_with_path(expected)
    for got, (path, wanted) in zip(jax.tree.leaves(results), paths, strict=True):
        wanted, name = np.asarray(wanted), jax.tree_util.keystr(path)
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(got, wanted, 1e-11, 1e-12, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, name, strict=True)


@pytest.mark.parametrize("group", GROUPS)
def test_plain_text_with_the_numpy_rules(group):
    text, expected = on_xla(group)
    arguments = jax.tree.leaves(together(group)[1])
    assert_same(evaluate(ts.from_stablehlo(text).graph, arguments), expected)


# The matrices add only kernels, which have tests of their own and take long to compile.
@pytest.mark.parametrize("group", [group for group in GROUPS if group != "matrices"])
def test_compiled(group):
    function, arguments = together(group)
    assert_same(ts.from_jax(function)(arguments), on_xla(group)[1])


def primitives(function, *arguments):
    graph = drop_rules(ts.from_jax(function).trace(*arguments).graph).pruned()
    return [node.primitive.name for node in graph.walk()]


@pytest.mark.parametrize(
    "function, wanted, unwanted",
    [
        (lambda x: x.argmax(0), "argreduce", "select"),
        (lambda x: x.cumsum(1), "cumulative", "slice"),
        (lambda x: x.sort(), "sort", "argsort"),
        (lambda x: x.argsort(), "argsort", "bitcast"),
        (lambda x: (x + 1j).sort(), "argsort", "while"),
        (lambda x: x.at[x.argmax(), 0].add(1), "dynamic_update_slice", "scatter"),
        (lambda x: jax.numpy.take(x, x.argmax(), 1), "dynamic_slice", "gather"),
        (lambda x: jax.numpy.linalg.qr(x), "qr", "scan"),
        (lambda x: jax.numpy.linalg.qr(jax.numpy.stack([x, x]), "complete"), "qr", "scan"),
        (lambda x: jax.lax.scan(lambda c, y: (c * y, c), x[0], x), "scan", "dynamic_update_slice"),
        (lambda x: jax.lax.fori_loop(1, 4, lambda i, c: c * x[4 - i], x), "scan", "dynamic_slice"),
    ],
)
def test_a_known_structure_becomes_its_primitive(function, wanted, unwanted):
    names = primitives(function, np.ones((5, 3)))
    assert wanted in names and unwanted not in names
