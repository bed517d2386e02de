"""`inplace=True`, `False` and neither."""

import pickle
import warnings

import numpy as np
import pytest

import tensmith as ts


def relax(u, f):
    u[1:-1] += 0.25 * f[1:-1]
    u[0] = u[1]
    return u.sum()


def arrays():
    return np.arange(6.0), np.arange(6.0) ** 2


def test_the_callers_arrays_end_up_as_numpy_leaves_them():
    jitted = ts.jit(relax, inplace=True)
    program = jitted.trace(ts.Spec(("n",)), ts.Spec(("n",)))
    nested = ts.jit(lambda u, f: jitted(u, f), inplace=True)
    callers = [jitted, program, pickle.loads(pickle.dumps(program)), program.prepare(n=6), nested]
    callers.append(ts.jit(lambda u, f: program(u, f), inplace=True))
    for function in callers:
        (u, f), (expected, _) = arrays(), arrays()
        for _ in range(2):
            assert function(u, f) == relax(expected, f)
            np.testing.assert_array_equal(u, expected)
        for strided in np.zeros(12)[::2], np.zeros(6, ">f8"):
            expected = strided.astype(float)
            assert function(strided, f) == relax(expected, f)
            np.testing.assert_array_equal(strided, expected)
    np.testing.assert_array_equal(program.grad("f")(*arrays()), [0, 0.5, 0.25, 0.25, 0.25, 0])


def test_an_argument_that_is_returned_is_the_callers_array():
    def step(state, total):
        state["u"] *= 2
        total += 1
        return state["u"]

    jitted, u, total = ts.jit(step, inplace=True, check=True), np.ones(2), np.array(3.0)
    assert jitted({"u": u}, total) is u
    jitted({"u": u}, np.float64(1))
    np.testing.assert_equal((u, total), ([4, 4], 4))


def test_arguments_that_cannot_be_written_are_refused_before_anything_changes():
    jitted = ts.jit(relax, inplace=True, check=True)
    u, f = arrays()
    jitted(u.copy(), f)
    frozen = u.copy()
    frozen.flags.writeable = False
    for given, message in [
        ((u, u), "shares"),
        ((u, u[::-1]), "shares"),
        ((frozen, f), "read-only"),
    ]:
        with pytest.raises(ts.InputError, match=f"writes to 'u', which.*{message}"):
            jitted(*given)
    np.testing.assert_array_equal(u, arrays()[0])
    pair = np.arange(12.0)
    jitted(pair[::2], pair[1::2])
    assert pair[:3].tolist() == [2.75, 1, 2.75]


def test_a_reshape_that_numpy_would_copy_is_refused():
    def clear(a):
        a.ravel()[0] = 0

    jitted, a = ts.jit(clear, inplace=True, check=True), np.ones((2, 3))
    jitted(a)
    assert a.sum() == 5
    with pytest.raises(ts.InputError, match="'a' is not C-contiguous"):
        jitted(np.ones((2, 3), order="F"))


def test_without_inplace_an_update_is_seen_inside_only():
    def lost(x):
        same = x
        x += 1
        return same * 2

    def returned(params, grads):
        for p, g in zip(params, grads, strict=True):
            p -= g / 2
        return params

    x, default = np.ones(2), ts.jit(lost, check=True)
    with pytest.warns(
        UserWarning, match="'x' is updated and not returned.*test_inplace.py"
    ) as seen:
        default(x), default(np.ones(3))
    assert len(seen) == 1
    with warnings.catch_warnings(action="error"):
        assert ts.jit(lost, inplace=False, check=True)(x).tolist() == [4, 4]
        np.testing.assert_equal(ts.jit(returned, check=True)([x], [x]), [[0.5, 0.5]])
    assert x.tolist() == [1, 1]
