"""Other packages' functions under `jit`, as they are, against the same calls on NumPy arrays."""

import importlib.util

import numpy as np
import pytest

import tensmith as ts
from tests.support.processes import run_python
from tests.support.versions import HAS_OLD_SCIPY


def assert_as_in_numpy(function, *arrays):
    for ours, theirs in zip(ts.jit(function)(*arrays), function(*arrays), strict=True):
        assert ours.shape == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-13)


def test_einops():
    import einops

    def function(x):
        return (
            einops.rearrange(x, "a (b c) -> c a b", c=2),
            einops.rearrange([x, -x], "k a b -> a (k b)"),
            einops.reduce(x, "a (b c) -> a c", "max", c=2),
            einops.reduce(x, "a b -> b", "mean"),
            einops.repeat(x, "a b -> a k b", k=3),
            einops.einsum(x, x, "a b, c b -> a c"),
            einops.pack([x, x[:, 0]], "a *")[0],
        )

    x = np.random.default_rng(0).normal(size=(4, 6))
    assert_as_in_numpy(function, x)
    gradient = ts.grad(lambda x: einops.reduce(x * x, "a b ->", "sum"))
    np.testing.assert_allclose(ts.jit(gradient)(x), 2 * x)


@pytest.mark.skipif(not importlib.util.find_spec("quimb"), reason="needs the heavy-peers extra")
def test_quimb_compresses_a_state():
    code = """
        from quimb.tensor import MatrixProductState, MPS_rand_state

        def function(*arrays):
            state = MatrixProductState(list(arrays))
            state.compress(max_bond=2, cutoff=0.0)
            return state.to_dense()

        arrays = MPS_rand_state(4, 3, seed=1).arrays
        print(np.abs(ts.jit(function)(*arrays) - function(*arrays)).max())
    """
    # On NumPy arrays quimb would first have Numba compile its helpers, which takes a minute.
    assert float(run_python(code, NUMBA_DISABLE_JIT=1)) < 1e-13


@pytest.mark.skipif(HAS_OLD_SCIPY, reason="this SciPy looks at the values of its arguments")
def test_scipys_array_api_functions():
    code = """
        from scipy import fft, integrate, special, stats

        def function(x):
            return [
                special.logsumexp(x, axis=1), special.softmax(x, axis=0), special.erf(x),
                stats.zscore(x), stats.skew(x), stats.entropy(abs(x)), fft.rfft(x),
                integrate.cumulative_trapezoid(x),
            ]

        x = np.random.default_rng(0).normal(size=(4, 6))
        pairs = zip(ts.jit(function)(x), function(x))
        print([np.allclose(a, b, rtol=1e-11, atol=1e-13) for a, b in pairs].count(True))
    """
    assert run_python(code, SCIPY_ARRAY_API=1) == "8"
