"""`ts.fft` against NumPy and against the definition, uncompiled and compiled."""

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.tracing import trace_closed, type_of
from tensmith.lowering.target import resolve_target
from tests.support.compiled import run_compiled

_rng = np.random.default_rng(0)
_ALONG = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
_OVER = [f"{name}{end}" for name in _ALONG[:4] for end in "n2"]


def signal(name, shape, dtype=np.float64):
    x = _rng.normal(size=shape).astype(dtype)
    return x if name.startswith(("r", "ih")) else x + 1j * _rng.normal(size=shape).astype(dtype)


def assert_close(actual, expected, dtype=np.float64):
    """The error of a good transform grows no faster than a few roundings, in the 2-norm."""
    assert actual.shape == expected.shape
    assert (actual.dtype.kind, actual.real.dtype) == (expected.dtype.kind, dtype)
    assert np.linalg.norm(actual - expected) <= 6 * np.finfo(dtype).eps * np.linalg.norm(expected)


def reference(name, x, **options):
    return getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), **options)


def calls():
    for name in _ALONG:
        yield name, {}
        yield name, {"n": 9, "axis": 0, "norm": "ortho"}
        yield name, {"n": 4, "axis": -2, "norm": "forward"}
    for name in _OVER:
        yield name, {}
        yield name, {"s": (3, 7), "axes": (2, 0), "norm": "ortho"}
        yield name, {"s": (-1, 4), "axes": (0, 1), "norm": "forward"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_options(dtype):
    rows = list(calls())
    arrays = [signal(name, (4, 5, 6), dtype) for name, _ in rows]

    def function(*xs):
        return [
            getattr(ts.fft, name)(x, **options) for (name, options), x in zip(rows, xs, strict=True)
        ]

    for results in (function(*arrays), ts.jit(function)(*arrays)):
        for (name, options), x, y in zip(rows, arrays, results, strict=True):
            assert_close(y, reference(name, x, **options), dtype)


# Each radix first and later, Bluestein, columns with a partial group, threads, and computed plans.
_SHAPES = [
    *[((n,), 0) for n in (1, 2, 3, 16, 18, 31, 74, 243, 1000, 1009, 1024, 3 * 11 * 13)],
    *[((9, 6), 1), ((30, 11), 0), ((37, 9), 0), ((40, 1024), 1), ((2, 256, 70), 1)],
    *[((40_000,), 0), ((20_011,), 0), ((0, 8), 1)],
]


@pytest.mark.parametrize(
    ("name", "dtype", "target"),
    [
        ("fft", np.float64, "host"),
        ("rfft", np.float32, "host"),
        ("irfft", np.float64, "host"),
        ("ifft", np.float32, "baseline"),
    ],
)
def test_lengths(name, dtype, target):
    if target == "baseline":
        target = resolve_target("host").architecture.replace("_", "-")
    arrays = [signal(name, shape, dtype) for shape, _ in _SHAPES]
    options = [{"n": shape[axis], "axis": axis} for shape, axis in _SHAPES]

    def function(*xs):
        return [getattr(ts.fft, name)(x, **o) for x, o in zip(xs, options, strict=True)]

    results = run_compiled(trace_closed(function, map(type_of, arrays)), *arrays, target=target)
    for x, y, o in zip(arrays, results, options, strict=True):
        assert_close(y, reference(name, x, **o), dtype)


def test_run_time_lengths():
    def function(x):
        n = x.shape[0]
        half = ts.fft.rfft(x, axis=0)
        centred = ts.fft.fftshift(ts.fft.fft(x[:, 0]))
        return half, ts.fft.irfft(half, n, axis=0), centred, ts.fft.fftfreq(n)

    compiled = ts.jit(function).trace(ts.Spec(("n", 9))).prepare(dynamic=True)
    for n in [*range(1, 40), 210, 1009, 4096]:
        x = _rng.normal(size=(n, 9))
        expected = (
            np.fft.rfft(x, axis=0),
            x,
            np.fft.fftshift(np.fft.fft(x[:, 0])),
            np.fft.fftfreq(n),
        )
        for actual, wanted in zip(compiled(x), expected, strict=True):
            assert_close(actual, wanted)
    with pytest.raises(ts.ShapeError, match="at least one point"):
        compiled(np.zeros((0, 9)))


def test_small_transforms_by_the_definition():
    odd, square = ts.jit(lambda a, b: (ts.fft.fft(a), ts.fft.rfftn(b)))(
        np.array([1, 2, 3]), np.array([[1, 2], [3, 4]])
    )
    assert_close(odd, np.array([6, -1.5 + 0.75**0.5 * 1j, -1.5 - 0.75**0.5 * 1j]))
    assert square.tolist() == [[10, -2], [-4, 0]]


@pytest.mark.parametrize("n", [10, 11])
def test_compiled_gradient_of_a_filter(n):
    x, weights = _rng.normal(size=(2, n))

    def loss(x):
        smoothed = ts.fft.irfft(ts.fft.rfft(x) * np.fft.rfft(weights), n)
        return ts.sum(smoothed**2) + ts.sum(ts.abs(ts.fft.fft(x, norm="ortho")) ** 2)

    circulant = weights[(np.arange(n)[:, None] - np.arange(n)) % n]
    assert_close(ts.jit(ts.grad(loss))(x), 2 * circulant.T @ circulant @ x + 2 * x)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(n):
    x = np.arange(3 * n).reshape(3, n)
    for name in ("fftfreq", "rfftfreq"):
        assert_close(getattr(ts.fft, name)(n, d=0.1), getattr(np.fft, name)(n, d=0.1))
    for name in ("fftshift", "ifftshift"):
        for axes in (None, -1, (0,)):
            assert (getattr(ts.fft, name)(x, axes) == getattr(np.fft, name)(x, axes)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ts.fft.fft(np.ones(0)), ts.ShapeError, "fft.fft: .*at least one point"),
        (lambda: ts.fft.fft(np.ones(3), n=-1), ts.ShapeError, "at least one point"),
        (lambda: ts.fft.fft(1.0), ts.ShapeError, "axis -1 is out of range"),
        (lambda: ts.fft.rfft(np.ones(3, complex)), ts.DTypeError, "real float"),
        (lambda: ts.fft.ifft(np.ones(3), norm="both"), ValueError, "'ortho'"),
        (lambda: ts.fft.fftn(np.ones((2, 2)), s=(2,), axes=(0, 1)), ts.ShapeError, "1 lengths"),
        (lambda: ts.fft.fftfreq(4, dtype=np.int32), ts.DTypeError, "real float"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
