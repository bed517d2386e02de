"""Checks of the transforms against things that do not use them: differences and Python loops."""

import numpy as np

import tensmith as ts


def assert_trees_close(found, expected, tolerance=1e-10):
    """Compare two trees leaf by leaf: values, shapes and dtypes."""

    def compare(a, b):
        b = np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)

    ts.tree_map(compare, found, expected)


def random_like(tree, rng):
    def draw(x):
        real, imag = rng.normal(size=(2, *np.shape(x)))
        return np.asarray(real + 1j * imag if np.iscomplexobj(x) else real)

    return ts.tree_map(draw, tree)


def inner(a, b):
    pairs = zip(ts.tree_leaves(a), ts.tree_leaves(b), strict=True)
    return sum(np.vdot(x, y).real for x, y in pairs)


def difference(f, args, direction, step=1e-5):
    """Return the central difference of `f` along `direction`."""
    ahead, behind = (
        f(*ts.tree_map(lambda x, v: x + h * v, args, direction)) for h in (step, -step)
    )
    return ts.tree_map(lambda a, b: (a - b) / (2 * step), ahead, behind)


def check_derivatives(f, args, order=2, modes=("forward", "reverse"), tolerance=1e-7, name=""):
    """Check each mode of `f(*args)`, and then the derivatives of each. Both are trees of floats.

    Forward mode must be within `tolerance` of a central difference, relative to the size of each
    result and its tangent. Reverse mode must be its adjoint, to rounding.
    """
    args, rng = tuple(args), np.random.default_rng(order)
    direction = random_like(args, rng)
    value, slope = f(*args), difference(f, args, direction, 1e-6)
    derived, slack = [], tolerance
    if "forward" in modes:
        out, tangent = ts.jvp(f, args, direction)
        assert_trees_close(out, value)
        for y, found, expected in zip(*map(ts.tree_leaves, (out, tangent, slope)), strict=True):
            scale = max(np.abs(x).max(initial=1) for x in (y, found))
            assert np.isfinite(scale) and found.dtype == y.dtype, name
            np.testing.assert_allclose(found, expected, 0, tolerance * scale, err_msg=name)
        derived.append(lambda *xs: ts.jvp(f, xs, direction)[1])
        slope, slack = tangent, 1e-11
    if "reverse" in modes:
        seed = random_like(value, rng)
        out, pullback = ts.vjp(f, *args)
        assert_trees_close(out, value)
        found, expected = inner(pullback(seed), direction), inner(seed, slope)
        np.testing.assert_allclose(found, expected, 10 * slack, slack, False, name)
        derived.append(lambda *xs: ts.vjp(f, *xs)[1](seed))
    if order > 1:
        for function in derived:
            check_derivatives(function, args, order - 1, modes, tolerance, name)


def looped(f, in_axes):
    """Return what `vmap` must equal, for axes that are 0 or None."""

    def function(*args):
        pairs = list(zip(args, in_axes, strict=True))
        size = next(len(x) for x, axis in pairs if axis == 0)
        rows = [f(*[x if axis is None else x[i] for x, axis in pairs]) for i in range(size)]
        return ts.tree_map(lambda *column: np.stack(column), *rows)

    return function
