"""Products over sliding windows, which never store them, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith as ts
from tensmith.frontend import sizes
from tensmith.lowering.pipeline import lower
from tensmith.lowering.target import resolve_target

normal = np.random.default_rng(0).standard_normal


def blur(x, w):
    return np.einsum("ijkl,kl->ij", sliding_window_view(x[0], w.shape[2:]), w[0, 0])


def layer(x, w):
    return np.einsum("chwkl,fckl->fhw", sliding_window_view(x, w.shape[2:], axis=(1, 2)), w)


def channels_last(x, w):
    windows = sliding_window_view(x.transpose(1, 2, 0), w.shape[2:], axis=(0, 1))
    return np.einsum("hwckl,fckl->hwf", windows[::2, 1::3], w)


def as_columns(x, w):
    columns = sliding_window_view(x[0], w.shape[2:]).reshape(-1, w.shape[2] * w.shape[3])
    return columns @ w[:, 0].reshape(len(w), -1).T


def weights_gradient(x, w):
    return ts.grad(lambda w: np.sum(np.abs(layer(x, w)) ** 2))(w)


def image_gradient(x, w):
    return ts.grad(lambda x: np.sum(np.abs(blur(x, w)) ** 2))(x)


def self_similarity(x, w):
    windows = sliding_window_view(x[0, 0], w.shape[3])
    return windows.T @ windows.conj()


PRODUCTS = [
    blur,
    layer,
    channels_last,
    as_columns,
    weights_gradient,
    image_gradient,
    self_similarity,
]


def every_product(x, w):
    return [f(x, w) for f in PRODUCTS]


def check(got, expected):
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-11, atol=1e-11 * np.abs(b).max())


@pytest.mark.parametrize(
    ("image", "filters", "scale"),
    [((3, 41, 75), (7, 3, 5, 4), 1), ((2, 9, 12), (2, 2, 3, 3), 1 + 2j)],
)
def test_products(image, filters, scale):
    x, w = normal(image) * scale, normal(filters) * scale
    check(ts.jit(every_product)(x, w), every_product(x, w))


def test_windows_on_any_axes_and_their_adjoint():
    x = normal((6, 3, 7))
    places = np.arange(x.size).reshape(x.shape)
    for shape, axes in ((2, 3), (2, 0)), ((2, 1, 3), (0, 1, 0)), ((), ()):
        expected = sliding_window_view(x, shape, axes)
        got, pullback = ts.vjp(lambda x: ts.sliding_window_view(x, shape, axes), x)
        np.testing.assert_array_equal(got, expected)
        counts = np.bincount(sliding_window_view(places, shape, axes).ravel()).reshape(x.shape)
        np.testing.assert_allclose(pullback(expected)[0], counts * x)


def test_run_time_sizes():
    def some(x, w):
        return blur(x, w), layer(x, w)

    specs = ts.Spec((2, "h", "w")), ts.Spec((5, 2, "k", 3))
    compiled = ts.jit(some).trace(*specs).prepare(dynamic=True)
    for height, width, k in (4, 3, 4), (30, 5, 2), (9, 70, 3):
        x, w = normal((2, height, width)), normal((5, 2, k, 3))
        check(compiled(x, w), some(x, w))


@pytest.mark.parametrize("f", PRODUCTS)
def test_no_window_is_stored(f):
    graph = ts.jit(f).trace(ts.Spec((2, 512, 512)), ts.Spec((2, 2, 15, 15))).graph
    account = lower({"main": graph}, resolve_target("host"), public=False).accounts["main"]
    assert sizes.estimate(account.routine.callee.need, 2) <= 3 * 2 * 512 * 512 * 8
