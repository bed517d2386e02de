"""Plain Python with run-time lengths and an unbounded `while`, through transforms and exports."""

import ctypes
import shutil
import sys

import numpy as np
import pytest

import tensmith as ts

RNG = np.random.default_rng(0)
X, V = RNG.normal(size=(2, 3, 14))


def model(x):
    """A softmax over ragged segments, a recurrence on all earlier terms, and Newton's root."""
    shares, start = np.zeros_like(x), 0
    for end in np.cumsum(np.where(x[:5] > 0, 2, 1)):
        weights = np.exp(x[start:end] - x[start:end].max())
        shares[start:end], start = weights / weights.sum(), end
    y = np.ones_like(x)
    for n in range(1, len(x)):
        y[n] = np.tanh(x[1 : n + 1][::-1] @ y[:n]) + shares[n]
    root, square = 1.0, 1 + np.mean(y[y > 0] ** 2)
    while abs(root * root - square) > 1e-14:
        root = 0.5 * (root + square / root)
    return root


def slope(x, v, step=1e-6):
    return (model(x + step * v) - model(x - step * v)) / (2 * step)


def test_a_batch_of_gradients():
    values, gradients = ts.jit(ts.vmap(ts.value_and_grad(model)))(X)
    np.testing.assert_allclose(values, list(map(model, X)), 1e-12)
    np.testing.assert_allclose(np.sum(gradients * V, 1), list(map(slope, X, V)), 1e-6)


def test_a_second_derivative():
    found = ts.jit(ts.grad(lambda x: ts.jvp(model, [x], [V[0]])[1]))(X[0]) @ V[1]
    ahead, behind = (slope(X[0] + step * V[1], V[0], 1e-4) for step in (1e-4, -1e-4))
    np.testing.assert_allclose(found, (ahead - behind) / 2e-4, 1e-4)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler")
def test_the_gradient_for_any_size_from_c(tmp_path):
    program = ts.jit(ts.grad(model)).trace(ts.Spec(("n",)))
    ts.export_c(tmp_path, {"gradient": program}, target="host", shared=True)
    library = ctypes.CDLL(str(tmp_path / "libmodel.so"))
    for n in 10, 41:
        x, v, found = X.ravel()[:n], V.ravel()[:n], np.empty(n)
        assert library.model_gradient(ctypes.c_int64(n), x.ctypes, found.ctypes) == 0
        np.testing.assert_allclose(found @ v, slope(x, v), 1e-6)
