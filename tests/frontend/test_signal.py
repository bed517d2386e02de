"""`ts.signal` and the cosine transforms against SciPy."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.signal

import tensmith as ts
from tests.support import checks
from tests.support.checks import each
from tests.support.library_cases import SIGNAL

RNG = np.random.default_rng(0)


def test_every_function_has_a_case():
    assert {case.name.partition("-")[0] for case in SIGNAL} == {*ts.signal.__all__, "dct", "idct"}


@each(SIGNAL)
def test_case(case):
    checks.check_uncompiled(case)
    checks.check_symbolic(case)
    checks.check_vmap(case)
    checks.check_derivatives(case)


def test_compiled():
    checks.check_compiled(SIGNAL, dynamic=True)


def test_the_kernel_at_every_length_of_its_runs():
    def results(signal, x, taps):
        return signal.correlate(x, taps, "valid", "direct")

    specs = [[ts.Spec(("m", "n"), t), ts.Spec((2, "k"), t)] for t in (np.complex64, np.int32)]
    program = ts.jit(lambda pairs: [results(ts.signal, *pair) for pair in pairs]).trace(specs)
    run = program.prepare(dynamic=True)
    for n, k in (3, 3), (20, 1), (45, 40), (140, 5), (1100, 70), (2051, 2):
        x, taps = RNG.integers(-9, 9, (3, n)), RNG.integers(-9, 9, (2, k))
        pairs = [[(x * 1j).astype("c8"), taps.astype("c8")], [x.astype("i4"), taps.astype("i4")]]
        for found, pair in zip(run(pairs), pairs, strict=True):
            np.testing.assert_array_equal(found, results(scipy.signal, *pair), strict=True)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_every_option_of_the_convolutions(mode):
    arrays = [RNG.integers(-9, 9, shape) for shape in ((5, 6), (4, 3), (1, 2))]
    options = [("convolve", "direct"), ("correlate", "fft"), ("correlate", "auto")]
    options += itertools.product(["convolve2d", "correlate2d"], ["fill", "wrap", "symm"])
    for (name, option), (x, y) in itertools.product(options, itertools.permutations(arrays, 2)):
        found, expected = (getattr(m, name)(x, y, mode, option) for m in (ts.signal, scipy.signal))
        np.testing.assert_array_equal(found, expected, f"{name} {option} {x.shape}", strict=True)


def test_every_mode_of_interpolation():
    modes = "constant grid-constant nearest mirror reflect wrap grid-wrap".split()
    points = np.r_[RNG.uniform(-9, 12, 50), np.arange(-9, 12)][None]
    for values, order, mode in itertools.product(([3.0, -1, 7, 2], [5.0], [3, 9]), (0, 1), modes):
        found, expected = (
            module.map_coordinates(values, points, order=order, mode=mode, cval=4)
            for module in (ts.signal, scipy.ndimage)
        )
        np.testing.assert_allclose(found, expected, 1e-13, 1e-13, err_msg=mode, strict=True)


def test_every_option_of_the_cosine_transforms():
    norms, x = (None, "ortho", "forward"), RNG.normal(size=(6, 2)).astype(np.float32)
    for name, kind, n, norm in itertools.product(("dct", "idct"), (1, 2, 3, 4), (2, 5, 8), norms):
        found, expected = (getattr(m, name)(x, kind, n, 0, norm) for m in (ts.fft, scipy.fft))
        np.testing.assert_allclose(found, expected, 0, 1e-5, strict=True)


def test_mistakes_are_named():
    with pytest.raises(ts.ShapeError, match="signal.convolve: .* does not fit"):
        ts.signal.convolve(np.ones((2, 3)), np.ones((3, 2)), "valid")
    with pytest.raises(ts.ShapeError, match="signal.correlate: .* differ in rank"):
        ts.signal.correlate(np.ones((2, 3)), np.ones(3))
    with pytest.raises(ts.ArgumentError, match="only order=0 and order=1"):
        ts.signal.map_coordinates(np.ones(3), [[1.0]])
