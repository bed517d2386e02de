"""Types, operators, methods, errors and NumPy's hooks, beyond what the table of cases shows."""

import itertools
import math
import operator
import sys

import numpy as np
import pytest
import scipy.special

import tensmith as ts
from tensmith.frontend.graph import DTYPE_NAMES

OPERATORS = [
    getattr(operator, name)
    for name in "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq lt ge".split()
]
MATRIX = np.array([[4.0, 9.0, -7.0], [1.0, 5.0, 2.0], [0.5, -1.0, 6.0]])


def evaluated(function, *arguments):
    return ts.jit(function, check=True)(*arguments)


@pytest.mark.parametrize("apply", OPERATORS, ids=lambda apply: apply.__name__)
def test_result_types_are_numpys(apply):
    traced = {dtype: ts.placeholder("x", (1,), dtype) for dtype in DTYPE_NAMES}
    for pair in itertools.product([*DTYPE_NAMES, True, 3, 1.5, 1j], repeat=2):
        is_dtype = [isinstance(x, np.dtype) for x in pair]
        if not any(is_dtype):
            continue
        ours = [traced[x] if flag else x for x, flag in zip(pair, is_dtype, strict=True)]
        theirs = [np.ones(1, x) if flag else x for x, flag in zip(pair, is_dtype, strict=True)]
        try:
            expected = apply(*theirs).dtype
        except TypeError:
            expected = None
        if (
            expected is None
            or apply in (operator.lt, operator.ge)
            and any(map(np.iscomplexobj, theirs))
        ):
            with pytest.raises(ts.DTypeError, match="operator"):
                apply(*ours)
        else:
            assert apply(*ours).dtype == expected, pair


def test_python_operators_keep_weak_values_weak():
    def function(x, number):
        return x * (2 * number + 1), x * ts.add(number, 1), x * np.float64(2), x / x.shape[0]

    found = evaluated(function, np.ones(2, np.float32), 0.5)
    assert [y.dtype for y in found] == [np.float32, np.float64, np.float64, np.float32]
    assert evaluated(lambda flag, n: (flag + flag, n**-1), True, 4) == (2, 0.25)


def test_integers_compare_exactly():
    big = np.array([2**63 + 1, 2**53 + 1], np.uint64)
    assert ts.greater(big, np.array([-1, 2**53])).all()
    assert evaluated(lambda x, n: x < n, np.uint8([200]), 300).all()
    assert ts.less(np.int8([1]), 2**70).all()


def test_sizes_are_operands():
    def function(x):
        n = x.shape[0]
        return np.sqrt(n) * x[np.int64(2) * n - n - 1], np.ones(1) / n, np.multiply(x, n).sum()

    found = ts.jit(function).trace(ts.Spec(("n",)))(np.arange(4.0))
    np.testing.assert_equal(found, (6, [0.25], 24))


def test_uncompiled_results_are_owned():
    x = np.broadcast_to(np.arange(3.0).astype(">f8"), (2, 3))
    for result in (ts.positive(x), ts.real(x), ts.reshape(x, (2, 3)), ts.concat([x]), ts.zeros(2)):
        assert result.flags.writeable and result.flags.owndata and result.dtype.isnative
    assert type(ts.sum(x)) is np.ndarray
    assert ts.asarray(MATRIX) is MATRIX and ts.asarray(MATRIX, copy=True) is not MATRIX


USES = (
    """
np.linalg.cond(x); np.linalg.cond(x, 1); np.logaddexp.reduce(x)
x.T; x.mT; x.real; x.imag; x.conj(); abs(-x); +x; x @ x; MATRIX @ x; [1, 2, 3] @ x; x.dot(x[0])
x.reshape(1, 9); x.reshape((9,)); x.ravel(); x.flatten("F"); x.transpose(); x.transpose(1, 0)
x.swapaxes(0, 1); x[None].squeeze(); x.astype(np.int8); x.copy(); x.diagonal(1); x.trace(); x.sum(0)
x.prod(axis=1); x.mean(); x.var(ddof=1); x.std(0); x.max(1); x.min(); x.argmax(0); x.argmin()
x.cumsum(1); x.cumprod(); x.all(); x.any(0); x.clip(0, 2); x.clip(max=1); x.round(1)
x.take([1, 0], 1); x.repeat(2, 0); x.argsort(); x[:, 2].searchsorted(x); divmod(x, 2); 2**x; sum(x)
len(x) * x.size * x.ndim * x; list(x); round(x[0, 0] / 3, 2)
np.sum(a=x, axis=0, out=None, keepdims=True); np.var(x, 0, None, None, 1)
np.clip(x, a_min=0, a_max=1); np.zeros_like(x, dtype=int, order="C"); np.zeros(3, like=x)
np.where(x > 0, x, 0); np.concatenate((x, x), 1); np.add(x, 1, dtype=np.float32); np.add.reduce(x)
np.maximum.reduce(x, axis=None); np.multiply.outer(x, x[0]); np.maximum.accumulate(x, axis=1)
np.add.accumulate(x); np.logical_or.reduce(x > 4, 1); np.add(x, 1, out=x.copy(), where=x > 1)
np.sum(x, 0, out=x[0].copy()); x[np.triu_indices_from(x, 1)]
np.lib.stride_tricks.sliding_window_view(x, 2, axis=0); np.linspace(x[0], x[1], num=4, axis=1)
np.einsum("ij,jk", x, x, optimize=True); np.einsum(x, [0, 0]); np.meshgrid(x[0], x[1], sparse=True)
scipy.special.erf(x); scipy.special.expit(x); scipy.special.psi(x * x)
scipy.special.xlogy(x, x * x); np.linalg.solve(x, x[0]); np.linalg.inv(x); np.linalg.det(x)
np.linalg.norm(x, axis=0); np.linalg.norm(x, 1); np.linalg.cholesky(x); np.linalg.eigh(x)[0]
np.linalg.eigvalsh(x); np.linalg.eigvalsh(x, "U"); np.linalg.svd(x, compute_uv=False)
np.linalg.qr(x, mode="r"); np.linalg.slogdet(x); np.linalg.pinv(x)
np.linalg.lstsq(x, x[0], rcond=None)[0]; np.linalg.matrix_power(x, 3)
np.linalg.multi_dot([x, x, x[0]]); np.fft.rfft(x); np.fft.ifft(x, n=4, axis=0, norm="ortho")
np.fft.fft2(x); np.fft.fftshift(x, axes=0)
""".replace("\n", "; ")
    .strip("; ")
    .split("; ")
)


@pytest.mark.parametrize("use", USES)
def test_numpy_code_traces(use):
    def function(x):
        return ts.tree_leaves(eval(use, {"np": np, "scipy": scipy, "MATRIX": MATRIX, "x": x}))

    for found, expected in zip(evaluated(function, MATRIX), function(MATRIX), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        ("x + ts.ones(2)", ts.ShapeError, r"^operator \+: the shapes \(3,\) and \(2,\)"),
        ("np.ones(2) * x", ts.ShapeError, r"^operator \*: the shapes \(2,\) and \(3,\)"),
        ("x @ ts.ones(2)", ts.ShapeError, "^operator @"),
        ("x << 1", ts.DTypeError, "^operator <<: expected bool or integer values, and got float64"),
        ("ts.power(x, ts.ones(2))", ts.ShapeError, "^power:"),
        ("ts.nn.softmax(x, 1)", ts.ShapeError, "softmax: axis 1 is out of range"),
        ("ts.concatenate([x, x[None]])", ts.ShapeError, "^concatenate:"),
        ("x.reshape(2, -1)", ts.ShapeError, r"^reshape: cannot reshape an array of \(3,\)"),
        ("ts.sum(x, (0, 0))", ts.ShapeError, "repeated"),
        ("ts.zeros(-1)", ts.ShapeError, "negative size"),
        ("ts.zeros(2.5)", ts.DTypeError, "must be an integer"),
        ("ts.zeros(2, np.float16)", ts.DTypeError, "float16 is not supported"),
        ("ts.zeros(2, device='gpu')", ts.ArgumentError, "'cpu'"),
        ("ts.sin(None)", ts.DTypeError, "^sin: expected an array or a number"),
        ("ts.array([[1], [2, 3]])", ts.ShapeError, "cannot make an array"),
        ("ts.array([1, None], float)", ts.DTypeError, "expected numbers"),
        ("ts.array([x, 1])", ts.ShapeError, "a list holds the shapes"),
        ("ts.add(np.ma.ones(3), x)", ts.DTypeError, "mask"),
        ("x.astype(np.int8) + 300", ts.DTypeError, "300"),
        ("x.astype(int) ** -1", ts.ArgumentError, "make the base a float"),
        ("(x * 1j).astype(float)", ts.DTypeError, "ts.real"),
        ("ts.pad(x, 1, 'sideways')", ts.ArgumentError, "'reflect'"),
        ("ts.pad(x, 1, 'edge', constant_values=0)", ts.ArgumentError, "use 'constant'"),
        ("ts.pad(x, 1, end_values=1)", ts.ArgumentError, "use 'linear_ramp'"),
        ("ts.pad(x, 1, 'maximum', stat_length=0)", ts.ArgumentError, "must be positive"),
        ("ts.choose([0, -1, 1], [x, x])", ts.IndexingError, "-1 is out of range for 2 choices"),
        ("ts.choose(2, [x, x])", ts.IndexingError, "from 0 to 1"),
        ("ts.ravel_multi_index((1, -1), (2, 3))", ts.IndexingError, "-1 .* axis 1"),
        ("ts.ravel_multi_index(([0, 2], 1), (2, 3))", ts.IndexingError, "2 .* axis 0"),
        ("ts.average(x, weights=[2])", ts.ShapeError, r"need \(3,\)"),
        ("ts.average(x * MATRIX, 1, [2])", ts.ShapeError, r"need \(3,\)"),
        ("setattr(x, 'imag', 1)", ts.DTypeError, "no imaginary part"),
        ("setattr(x, 'shape', (3, 1))", ts.TraceError, r"x = x.reshape\("),
        ("1 if x[0] > 0 else 2", ts.TraceError, "ts.where, ts.cond"),
        ("math.sin(x[0])", ts.TraceError, "rather than math"),
        ("range(x.argmax())", ts.TraceError, "ts.fori_loop"),
        ("np.array([x[0], x[1]])", ts.TraceError, r"ts.array\(\[x, y\]\)"),
        ("np.asarray(x)", ts.TraceError, r"ts.asarray\(x\)"),
        ("MATRIX[x.argmax()]", ts.TraceError, r"ts.asarray\(table\)\[i\]"),
        ("np.trim_zeros(x)", ts.TraceError, "^np.trim_zeros: tensmith has no such function"),
        ("scipy.special.airy(x)", ts.TraceError, "^scipy.special.airy:"),
        ("np.subtract.reduce(x)", ts.TraceError, "^np.subtract.reduce:"),
        ("np.nan_to_num(x, copy=False)", ts.TraceError, "option copy="),
    ],
)
def test_mistakes_name_the_operation_and_the_line(use, error, message):
    code = compile(use, "model.py", "eval")
    scope = {"np": np, "ts": ts, "math": math, "scipy": scipy, "MATRIX": MATRIX}
    with pytest.raises(error, match=message) as caught:
        ts.jit(lambda x: eval(code, scope | {"x": x})).trace(np.ones(3))
    assert "while tracing, at model.py:1" in str(caught.value)


@pytest.mark.parametrize("knots", [[1.0], [1.0, 3.0]])
def test_interp_at_a_nan_depends_on_the_number_of_knots(knots):
    x, xp = np.array([np.nan, -np.inf, 0, 1, 2, np.inf]), np.array(knots)
    table = ts.placeholder("xp", ("n",))
    expected = np.interp(x, xp, xp + 4, -1, 9)
    np.testing.assert_equal(ts.interp(x, xp, xp + 4, -1, 9), expected)
    np.testing.assert_equal(ts.Program(ts.interp(x, table, table + 4, -1, 9))(xp), expected)


def test_a_slice_of_one_element_broadcasts_and_squeezes():
    x = ts.placeholder("x", ("n", "m"))
    program = ts.Program((x[:, :1] * np.ones(2), x[-1:].squeeze(), x[:3] + np.ones((3, 1))))
    found = program(MATRIX)
    np.testing.assert_equal(found, (MATRIX[:, [0, 0]], MATRIX[-1], MATRIX + 1))
    with pytest.raises(ts.ShapeError):
        program(np.ones((3, 0)))


def test_different_names_never_broadcast():
    with pytest.raises(ts.ShapeError, match="give them one name"):
        ts.placeholder("a", ("n",)) + ts.placeholder("b", ("m",))


def test_constants_have_values_in_a_trace():
    def function(x):
        assert ts.sqrt(4.0) > 1 and float(ts.sqrt(4.0)) == 2 and ts.arange(2).tolist() == [0, 1]
        return x[ts.arange(3) != 1].reshape(ts.prod([2, 1]))

    assert evaluated(function, np.arange(3.0)).tolist() == [0, 2]


def test_a_derivative_is_never_lost_to_a_python_float():
    gradient = ts.grad(lambda x: x * math.sin(x))
    assert gradient(1.0) == pytest.approx(math.sin(1) + math.cos(1))
    with pytest.raises(ts.TraceError, match="rather than math"):
        ts.jit(gradient, convert=False)(1.0)


def test_the_standards_hooks():
    x = ts.placeholder("x", (2,))
    assert x.__array_namespace__(api_version=ts.__array_api_version__) is sys.modules["tensmith"]
    assert x.to_device(x.device) is x
    assert x.device in ts.__array_namespace_info__().devices()
    assert len(ts.__array_namespace_info__().dtypes(kind="integral")) == 8


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_filters_of_every_length(mode):
    rng = np.random.default_rng(0)
    for n, m in itertools.product([1, 2, 3, 4, 19, 22], repeat=2):
        a, v = rng.integers(-9, 9, n) * 1.0, rng.integers(-9, 9, m) * 1.0
        v[0] = np.inf if n % 2 else v[0]
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(ts.convolve(a, v, mode), np.convolve(a, v, mode))
            np.testing.assert_array_equal(ts.correlate(a, v, mode), np.correlate(a, v, mode))


def test_interp_at_and_between_awkward_knots():
    x = [-1, 0, 0.5, 1, 1.5, 2, 3, np.nan, np.inf]
    for knots, values in [
        ([0, 1, 2], [1, np.inf, 3]),
        ([0, 1, 1, 2, 2], [1, 2, 3, 4, 5]),
        ([0, 2], [0.1, 0.7]),
    ]:
        np.testing.assert_array_equal(ts.interp(x, knots, values), np.interp(x, knots, values))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.geomspace(x, 1000 * x, 4, dtype=int), 1.0),
        (lambda x: np.geomspace(x, 7.3, 5)[-1], 0.3),
        (np.linalg.cond, np.zeros((2, 2))),
        (lambda x: np.nanvar(x, 1, ddof=2), [[0, 1, np.nan], [0, 1, 2]]),
        (lambda x: np.unwrap(x, period=4), [0, 1, 2, -1, 0]),
        (lambda x: np.histogram(x, 2)[1], []),
    ],
    ids=[
        "geomspace of integers",
        "geomspace ends at stop",
        "cond",
        "nanvar",
        "unwrap",
        "histogram",
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_corners_are_numpys(function, x):
    x = np.array(x)
    np.testing.assert_array_equal(ts.jit(function)(x), np.asarray(function(x)), strict=True)


def test_counts_and_positions_are_checked():
    with pytest.raises(ts.IndexingError, match="partition: kth is -4, and the axis has only 3"):
        ts.partition([3, 1, 2], [0, -4])
    with pytest.raises(ts.DTypeError, match=r"top_k: k must be an integer, and got \(1, 2\)"):
        ts.top_k([3, 1, 2], (1, 2))
    with pytest.raises(ts.ShapeError, match="linspace: num must not be negative"):
        ts.linspace(0, 1, -1)


@pytest.mark.parametrize("padding", [0, 20])
def test_isin_compares_signed_with_unsigned_exactly(padding):
    signed = np.array([2**63 - 1, -1, 2**62 + 1, 5] + [7] * padding)
    unsigned = np.array([2**63 + 1, 2**64 - 1, 2**62, 5] + [8] * padding, np.uint64)
    for a, b in itertools.permutations([signed, unsigned]):
        assert ts.isin(a, b).tolist() == [x in b.tolist() for x in a.tolist()]
