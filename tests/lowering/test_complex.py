"""Complex values as pairs of reals: the pass, and the accuracy of the functions when compiled."""

import cmath
import platform

import mpmath as mp
import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend import sizes
from tensmith.frontend.graph import Type
from tensmith.frontend.tracing import evaluate, specialise, trace_closed, type_of
from tensmith.lowering.passes.complex import split_complex
from tensmith.lowering.passes.inline import inline
from tests.support.accuracy import COMPLEX, apply, run_all, sample, ulps

COUNT = 120
C99 = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()


def split(function, types):
    graph = split_complex(inline(trace_closed(lambda *xs: ts.tree_leaves(function(*xs)), types)))
    graph.verify()
    return graph


def run_split(graph, *arrays):
    pairs = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in arrays]
    return evaluate(graph, pairs)


def joined(pairs):
    return np.ascontiguousarray(pairs).view(f"c{2 * pairs.itemsize}")[..., 0]


def grid(*sizes, dtype=np.complex128):
    parts = [*sizes, *(-size for size in sizes), np.nan]
    return np.array([complex(a, b) for a in parts for b in parts], dtype)


def assert_parts_agree(found, expected, signed, name):
    """NaNs and infinities are in the same places, and where `signed`, signs agree too."""
    scale = np.nan_to_num(abs(expected), nan=0, posinf=0)
    for ours, theirs in ((found.real, expected.real), (found.imag, expected.imag)):
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(abs(ours[~finite]), abs(theirs[~finite]), name)
        slack = 64 * np.finfo(ours.dtype).eps * np.maximum(scale, abs(theirs))[finite]
        assert (abs(ours[finite] - theirs[finite]) <= slack).all(), name
        checked = signed & ~np.isnan(theirs)
        assert (np.signbit(ours) == np.signbit(theirs))[checked].all(), name


CONFIGURATIONS = [(np.complex128, "host"), (np.complex64, "host")]
if platform.machine() == "x86_64":
    CONFIGURATIONS.append((np.complex128, "x86-64"))


@pytest.mark.parametrize(("dtype", "target"), CONFIGURATIONS)
def test_compiled_functions_are_accurate_and_have_c99s_special_values(dtype, target):
    huge = 1e200 if dtype == np.complex128 else 1e30
    edges = grid(0.0, 1 / huge, 0.5, 1.0, 2.0, 800.0, huge, np.inf, dtype=dtype)
    samples = {name: sample(name, dtype, COUNT) for name in COMPLEX}
    arguments = {name: [np.r_[z, edges] for z in zs] for name, (zs, _) in samples.items()}
    for name, found in run_all(arguments, target).items():
        operands, truths = samples[name]
        errors = ulps(found[:COUNT], truths)
        assert errors.max() <= (3 if name == "exp2" else 8), (
            name,
            [z[errors.argmax()] for z in operands],
        )
        if name in C99:
            # Where a tiny sine meets an overflowing exponential, only the modulus is promised.
            expected = apply(name, edges)
            if name == "acosh":  # NumPy 2.1 has NaN for this angle, which C17 defines.
                expected.imag[(edges.real == 0) & np.isnan(edges.imag)] = np.pi / 2
            kept = ~(
                np.isinf(expected) & (np.minimum(abs(edges.real), abs(edges.imag)) == 1 / huge)
            )
            found, expected = found[COUNT:][kept], expected[kept]
            assert_parts_agree(found, expected, np.isfinite(edges[kept]), name)


def test_the_sign_of_a_zero_picks_the_side_of_a_cut():
    z = np.array([complex(a, b) for x in (2, -2) for o in (0.0, -0.0) for a, b in ((x, o), (o, x))])
    for name in "sqrt log asin acos atan asinh acosh atanh".split():
        (found,) = run_split(split(lambda z: apply(name, z), [type_of(z)]), z)
        np.testing.assert_allclose(joined(found), [getattr(cmath, name)(w) for w in z], 1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, z: x * z,
        lambda x, z: z / x,
        lambda x, z: x / z,
        lambda x, z: ts.exp(1j * x),
        lambda x, z: ts.exp(x * -2j * x),
        lambda x, z: ts.sqrt(-1.0 * z),
        lambda x, z: ts.cosh(1j * x) + 0 * z,
    ],
)
def test_a_known_zero_part_changes_no_sign_and_no_nan(function):
    z = grid(0.0, 3.0, np.inf)
    x, z = np.repeat(z.imag[:7], z.size), np.tile(z, 7)
    (found,) = run_split(split(function, [type_of(x), type_of(z)]), x, z)
    assert_parts_agree(joined(found), uncompiled(function, x, z), np.isfinite(x), "")


def uncompiled(function, *arrays):
    return evaluate(trace_closed(lambda *xs: [function(*xs)], map(type_of, arrays)), arrays)[0]


def test_a_pure_phase_needs_no_exponential():
    graph = split(lambda x: ts.exp(-2j * np.pi * x), [Type((3,), np.float64)])
    assert {"sin", "cos"} == {node.primitive.name for node in graph.nodes} & {"sin", "cos", "exp"}


def test_powers():
    z = np.array([1j, 1 + 1j, 2 - 1j, -2, 1 + 1j, 0, 0, 0, 1e200j, 0.3 - 2j, -8, 3 + 4j])
    w = np.array([2, 20, 5, 3, -2, 0, 2.5, -1, 1, 1.5 - 0.5j, 1 / 3, 0.5], complex)
    found = ts.jit(ts.pow)(z, w)
    exact = [-1, -1024, -38 - 41j, -8, -0.5j, 1, 0, complex(np.nan, np.nan), 1e200j]
    np.testing.assert_array_equal(found[:9], exact)
    assert ulps(found[9:], [mp.power(a, b) for a, b in zip(z[9:], w[9:], strict=True)]).max() <= 8


def test_powers_keep_their_digits_where_the_logarithm_is_large():
    z = np.array([1e200 + 3e199j, -1e-250 + 2e-251j, 7e150 - 7e150j, 3e-90j, -1e300])
    w = np.array([1.5 + 2j, 3j, -1.7, 3.3 - 1j, 0.25 + 3.5j])
    truths = [mp.power(a, b) for a, b in zip(z, w, strict=True)]
    assert ulps(ts.jit(ts.pow)(z, w), truths).max() <= 5


def _loops(z, x):
    def step(carry, row):
        count, total = carry
        return (count + 1, total * row[1] + z[0] * row[0]), (total.real, ts.conj(total))

    scanned = ts.scan(step, (0, 1j), (x, z), reverse=True)
    grown = ts.while_loop(
        lambda c: ts.abs(c[0]) < 9 * ts.abs(z[0]), lambda c: (c[0] * 2j, c[1] + x[0]), (z[0], 0.0)
    )
    return scanned, grown, ts.cond(x[0] > 0, lambda a, b: a * b, lambda a, b: a - 1j, z, x)


def _through_a_counted_loop(z, x):
    def loss(z):
        _, w = ts.while_loop(
            lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * z + x), (0, z), max_steps=5
        )
        return ts.sum(ts.abs(ts.checkpoint(ts.sin)(w * 0.01)) ** 2)

    return ts.grad(loss)(z)


STRUCTURES = {
    "views": lambda z, x: ts.concatenate([z[::-1], ts.pad(z, 1), np.array([1j, 2])]),
    "indexing": lambda z, x: ts.at(z)[np.array([0, 0])].add(z[ts.argmax(x)] * 2j),
    "kernels": lambda z, x: (ts.at(z)[np.array([0, 0])].multiply(2j), ts.cumprod(z), ts.fft.fft(z)),
    "reductions": lambda z, x: (ts.sum(z), ts.cumsum(z), ts.prod(ts.outer(z, z[1:]), axis=1)),
    "products": lambda z, x: (ts.outer(x, x) @ z, z @ ts.outer(x, x + 1), ts.vdot(z, z + 1)),
    "tests": lambda z, x: (z == x, z != z.real, ts.where(x > 0, z, 0), z.astype(np.complex64)),
    "powers": lambda z, x: (z**3, z**-2, z**0, z**x, ts.exp2(z), ts.sign(z)),
    "loops": _loops,
    "gradient": _through_a_counted_loop,
}


@pytest.mark.parametrize("function", STRUCTURES.values(), ids=STRUCTURES)
def test_splitting_keeps_the_meaning_and_leaves_complex_values_only_at_kernels(function):
    n, rng = sizes.symbol("n"), np.random.default_rng(1)
    graph = split(function, [Type((n,), np.complex128), Type((n,), np.float64)])
    for node in graph.walk():
        for var in node.operands:
            if var.type.dtype.kind == "c":
                assert var.node.primitive.name == "complex" or node.primitive.name in (
                    "real",
                    "imag",
                )
                assert not node.primitive.elementwise or node.primitive.name in ("real", "imag")
    for length in (1, 4):
        z, x = rng.normal(size=(length, 2)) @ [1, 1j], rng.normal(size=length)
        results = run_split(specialise(graph, {"n": length}), z, x)
        for found, expected in zip(results, ts.tree_leaves(function(z, x)), strict=True):
            found = joined(found) if np.iscomplexobj(expected) else found
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)
