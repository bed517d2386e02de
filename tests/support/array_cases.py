"""The table of cases: one row or more for every public array function, by topic."""

import numpy as np
import scipy.special

from tests.support.checks import Case, Input
from tests.support.numpy_cases import HELPERS

V, M, T = Input(("n",)), Input(("n", 3)), Input((2, "n", 3))
S, ROW, WIDE, SQUARE = Input(()), Input((3,)), Input((3, "n")), Input(("n", "n"))
FIXED, SIX = Input((4, 6)), Input((6,))
POSITIVE, UNIT = Input(("n",), low=0.5, high=3), Input(("n",), low=-0.9, high=0.9)
ABOVE_ONE, SINGLE = Input(("n",), low=1.5, high=4), Input(("n",), np.float32)
Z, ZM = Input(("n",), np.complex128), Input(("n", 3), np.complex128)
INT, INTS = Input(("n",), np.int64, -9, 10), Input(("n", 3), np.int32, -9, 10)
COUNT, BYTE = Input(("n",), np.int64, 1, 5), Input(("n",), np.uint8, 1, 256)
MASK, MASKS = Input(("n",), np.bool_), Input(("n", 3), np.bool_)
INDEX, INDICES = Input((), np.int64, -3, 3), Input(("n",), np.int64, -3, 3)
RISING = Input((6,), prepare=lambda x: np.arange(-3, 3) + x / 5)
GAPS = Input(("n", 3), prepare=lambda x: np.where((x > 1) & [True, True, False], np.nan, x))
SPECIAL = Input((7,), prepare=lambda x: x * [1, 0, np.inf, -np.inf, np.nan, -1, -0.0])
SEED = Input((), np.int64, 0, 1000)


def row(name, function, *inputs, **options):
    return Case(name, function, inputs, **options)


def calls(names, *inputs, label="", smooth=True, least=0, **keywords):
    """One row for each function in `names`, called on `inputs` with `keywords`."""

    def call(name):
        return lambda xp, *xs: getattr(xp, name)(*xs, **keywords)

    return [
        Case(f"{name} {label}".strip(), call(name), inputs, smooth=smooth, least=least)
        for name in names.split()
    ]


def subscript(name, index, *inputs, **options):
    """Rows that read, set and add at `index(*others)` of the first input."""

    def written(x, *others):
        x = x.copy()
        x[index(*others)] = x.sum()
        return x

    def added(x, *others):
        np.add.at(result := x.copy(), index(*others), x[index(*others)] ** 2)
        return result

    return [
        row(
            f"get {name}",
            lambda xp, x, *i: xp.at(x)[index(*i)].get(),
            *inputs,
            reference=lambda x, *i: x[index(*i)],
            **options,
        ),
        row(
            f"set {name}",
            lambda xp, x, *i: xp.at(x)[index(*i)].set(x.sum()),
            *inputs,
            reference=written,
            **options,
        ),
        row(
            f"add at {name}",
            lambda xp, x, *i: xp.at(x)[index(*i)].add(xp.at(x)[index(*i)].get() ** 2),
            *inputs,
            reference=added,
            **options,
        ),
    ]


def applied(ufunc):
    def reference(x, i, v):
        ufunc.at(x, i, v)
        return x

    return reference


def softmax(x, axis=-1, mask=True):
    weights = np.exp(x) * mask
    return np.where(mask, weights / weights.sum(axis, keepdims=True), 0)


def normalised(x, axis):
    return x / np.sqrt(np.mean(x**2, axis, keepdims=True) + 1e-5)


def centred(x, axis):
    return x - x.mean(axis, keepdims=True)


ARITHMETIC = [
    *calls("add subtract multiply maximum minimum fmax fmin copysign hypot atan2 arctan2", M, ROW),
    *calls("divide true_divide floor_divide remainder mod fmod divmod heaviside", V, POSITIVE),
    *calls("pow power float_power logaddexp logaddexp2", POSITIVE, V),
    *calls("negative positive abs absolute fabs sign square reciprocal modf", V),
    *calls("floor ceil trunc fix round around rint deg2rad rad2deg radians degrees", V),
    *calls("nextafter", V, V, smooth=False),
    *calls("round", V, label="to places", decimals=1),
    *calls("clip", M, S, Input((3,), low=2, high=3)),
    *calls("where", MASKS, M, ROW),
    *calls("nan_to_num", SPECIAL, smooth=False, posinf=7, neginf=-7),
    *calls("sign modf abs", SPECIAL, label="special", smooth=False),
    *calls("maximum fmin logaddexp", SPECIAL, SPECIAL, label="special", smooth=False),
    row(
        "logaddexp at a tie",
        lambda xp, x, y: xp.logaddexp(x, y),
        *[Input((2,), prepare=np.ones_like)] * 2,
    ),
    row("end slices broadcast", lambda xp, x: xp.subtract(x[:1] * x, x[-1:, :1]), SQUARE),
    row("clip above", lambda xp, x: xp.clip(x, None, 0.5), V),
    row("small powers", lambda xp, x: [xp.pow(x, p) for p in (0, 1, 3.0, -2, 0.5, 9)], POSITIVE),
    row(
        "weak scalars", lambda xp, x: [xp.add(x, 1.5), xp.pow(2, x), xp.where(x > 0, x, 0)], SINGLE
    ),
    row("a size as a number", lambda xp, x: xp.divide(x, xp.add(x.shape[0], 1.0)), V),
]

ELEMENTARY = [
    *calls("exp exp2 expm1 sin cos sinh cosh tanh atan arctan asinh arcsinh cbrt sinc", V),
    *calls("sqrt log log2 log10 log1p", POSITIVE),
    *calls("tan asin arcsin acos arccos atanh arctanh", UNIT),
    *calls("acosh arccosh", ABOVE_ONE),
    *calls("exp sin tanh", SINGLE, label="float32"),
    *calls("sqrt", COUNT, label="of integers"),
    row("sinc at zero", lambda xp, x: xp.sinc(x), Input((2,), prepare=np.zeros_like)),
]

COMPLEX = [
    *calls("add subtract multiply divide pow equal", Z, Z, label="complex"),
    *calls("real imag conj conjugate angle abs sign square reciprocal round", Z, label="complex"),
    *calls("exp log sqrt sin tanh isfinite isreal iscomplex", Z, label="complex"),
    *calls("sum prod mean var cumsum sort", ZM, label="complex", axis=1),
    *calls("multiply", Z, V, label="complex by real"),
    *calls("real imag angle conj", V, label="of reals"),
]

INTEGERS = [
    *calls(
        "add multiply floor_divide remainder fmod pow maximum divide", INT, COUNT, label="integer"
    ),
    *calls("bitwise_and bitwise_or bitwise_xor", INT, BYTE),
    *calls("bitwise_left_shift left_shift bitwise_right_shift right_shift", INT, COUNT),
    *calls("bitwise_invert bitwise_not invert abs sign floor negative isnan", INT, label="integer"),
    *calls("add subtract multiply floor_divide", BYTE, BYTE, label="uint8"),
    *calls("add multiply maximum", MASK, MASK, label="bool"),
    *calls("equal not_equal less less_equal greater greater_equal isclose", INT, COUNT),
    *calls("less equal", INT, Input(("n",), np.uint64, 0, 9), label="of mixed signs"),
    *calls("logical_and logical_or logical_xor", MASK, INT),
    *calls("logical_not", MASK),
    *calls("isnan isinf isfinite isposinf isneginf signbit", SPECIAL),
    *calls("allclose array_equal", INT, COUNT),
    row("less out of range", lambda xp, x: [xp.less(x, 300), xp.greater(x, -1)], BYTE),
    row("round to tens", lambda xp, x: xp.round(x * 7, -1), INT),
    row(
        "astype",
        lambda xp, x: [xp.astype(x, d) for d in (np.int8, np.float32, np.bool_, np.complex128)],
        V,
    ),
]

REDUCTIONS = [
    *calls("sum prod all any count_nonzero", T),
    *calls("sum prod cumsum cumprod cumulative_sum cumulative_prod", T, label="on an axis", axis=1),
    *calls("max min amax amin ptp mean var std argmax argmin", T, axis=-1, keepdims=True),
    *calls("max mean argmin", T, label="of all", least=1),
    *calls("sum min std", T, label="on two axes", axis=(0, 2)),
    *calls("sum prod max mean cumsum any", INTS, label="of integers", axis=1),
    *calls("sum all any cumsum", MASKS, label="of booleans", axis=0),
    *calls("max", M, label="from an initial value", axis=0, initial=0.5),
    *calls("var", M, label="unbiased", least=2, axis=0, ddof=1),
    *calls("std", M, label="corrected", axis=1, correction=1),
    *calls("cumulative_sum cumulative_prod", V, label="with identity", include_initial=True),
    row("sum where", lambda xp, x, mask: xp.sum(x, 0, where=mask), M, MASKS),
]

STATISTICS = [
    *calls("nansum nanprod nanmean nanvar nanmax nanmin", GAPS, axis=1),
    *calls("nanargmax nanargmin nancumsum", GAPS, axis=1),
    *calls("nanstd", GAPS, least=1),
    *calls("median", M, least=1, axis=0),
    *calls("median", GAPS, label="with NaN", smooth=False, axis=1),
    *calls("cov corrcoef", WIDE, least=3),
    row(
        "cov weighted", lambda xp, x, y, w: xp.cov(x, y, False, aweights=w), M, V, POSITIVE, least=2
    ),
    row("average", lambda xp, x, w: xp.average(x, 1, w, True), T, POSITIVE, least=1),
    row("quantile", lambda xp, x: xp.quantile(x, [0.3, 1], 0, keepdims=True), M, least=1),
    row("percentile", lambda xp, x: xp.percentile(x, 40, method="higher"), M, least=1),
    row("histogram", lambda xp, x, w: xp.histogram(x, 3, (-1, 2), weights=w), V, V),
    row("histogram density", lambda xp, x: xp.histogram(x, 4, density=True), M, least=1),
]

SHAPES = [
    *calls("ravel transpose permute_dims matrix_transpose flip flipud fliplr rot90 copy", T),
    *calls("atleast_1d atleast_2d atleast_3d", S, V),
    *calls("broadcast_arrays meshgrid", Input(("n", 1)), ROW),
    *calls("tril triu", T, k=-1),
    *calls("unstack", M, axis=1),
    *calls("append", M, ROW),
    row("reshape", lambda xp, x: xp.reshape(x, (-1, 2)), T),
    row("reshape by columns", lambda xp, x: xp.reshape(x, (6, x.shape[1]), order="F"), T),
    row("swapaxes", lambda xp, x: xp.swapaxes(x, 0, -1), T),
    row("moveaxis", lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)), T),
    row("squeeze", lambda xp, x: xp.squeeze(xp.expand_dims(x, (0, -1)), -1), M),
    row("broadcast_to", lambda xp, x: xp.broadcast_to(x, (2, x.shape[0])), V),
    row("concat", lambda xp, x, y: xp.concat([x, y, x], axis=0), M, INTS),
    row("concatenate", lambda xp, x, y: xp.concatenate([x, y], None), M, V),
    row("stack", lambda xp, x, y: xp.stack([x, y], -1), M, M),
    row("hstack", lambda xp, x, y: xp.hstack([x, y]), V, S),
    row("vstack", lambda xp, x, y: xp.vstack([x, y]), M, ROW),
    row("dstack", lambda xp, x, y: xp.dstack([x, y]), M, M),
    row("column_stack", lambda xp, x, y: xp.column_stack([x, y]), M, V),
    row("block", lambda xp, a, b, c, d: xp.block([[a, b], [c, d]]), SQUARE, M, V, ROW),
    row("split", lambda xp, x: [xp.split(x, [1, 3], 1), xp.split(x, 2)], T),
    row("array_split", lambda xp, x: xp.array_split(x, 3), V),
    row("hsplit", lambda xp, x: [xp.hsplit(x, 3), xp.vsplit(x, [2])], M),
    row("tile", lambda xp, x: xp.tile(x, (2, 3, 1)), M),
]

PADDING = [
    row("roll", lambda xp, x: [xp.roll(x, (2, -1), (0, 1)), xp.roll(x, 4)], M),
    row("roll by a traced shift", lambda xp, x, k: xp.roll(x, k, 0), M, INDEX),
    row("repeat", lambda xp, x: [xp.repeat(x, 2, 0), xp.repeat(x, [2, 0, 1], 1)], M),
    row("pad", lambda xp, x, c: xp.pad(x, ((1, 2), (0, 1)), constant_values=c), M, S),
    row("pad unevenly", lambda xp, x: xp.pad(x, 1, constant_values=((1, 2), (3, 4))), M),
    *[
        row(f"pad {mode}", lambda xp, x, mode=mode: xp.pad(x, ((4, 7), (1, 2)), mode), M, least=1)
        for mode in ("edge", "reflect", "symmetric", "wrap")
    ],
    *[
        row(
            f"pad {mode}",
            lambda xp, x, i, mode=mode: [
                xp.pad(x, ((2, 0), (1, 2)), mode),
                xp.pad(x, 1, mode, stat_length=((2, 9), (1, 2))),
                xp.pad(i, 2, mode, stat_length=2),
            ],
            M,
            INTS,
            least=1,
        )
        for mode in ("maximum", "minimum", "mean")
    ],
    row(
        "pad linear_ramp",
        lambda xp, x, i, c: [
            xp.pad(x, ((3, 0), (1, 2)), "linear_ramp"),
            xp.pad(x, 2, "linear_ramp", end_values=(c, -1.5)),
            xp.pad(i, (4, 2), "linear_ramp", end_values=((5, -4), (0, 1))),
        ],
        M,
        INTS,
        S,
        least=1,
    ),
    row("delete", lambda xp, x: [xp.delete(x, -1, 0), xp.delete(x, [0, 2], 1)], M, least=1),
    row("insert", lambda xp, x, v: [xp.insert(x, 1, v, 1), xp.insert(x, [0, 2], 7, 1)], M, V),
    row(
        "sliding_window_view",
        lambda xp, x: xp.sliding_window_view(x, (2, 2)),
        M,
        least=2,
        reference=lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 2)),
    ),
]

SUBSCRIPTS = [
    *subscript("slices", lambda: np.s_[1:, ::-2], M),
    *subscript("new axes", lambda: np.s_[None, ..., -3:, 1], T),
    *subscript("a constant row", lambda: -1, M, least=1),
    *subscript("constant arrays", lambda: np.s_[[1, 0, 1], :, [2, -1, 2]], T),
    *subscript("a constant mask", lambda: np.s_[:, [True, False, True]], M),
    *subscript("a traced row", lambda i: i, WIDE, INDEX),
    *subscript("a traced column", lambda i: np.s_[1:, i], M, INDEX),
    *subscript("traced arrays", lambda i, j: np.s_[i, j], Input((3, 4)), INDICES, INDICES),
    *subscript("an inner traced array", lambda i: np.s_[::-1, i, 1:], Input((2, 3, 4)), INDICES),
]

INDEXING = [
    *calls("diagonal trace", T, offset=1, axis1=2, axis2=1),
    *calls("diag diagflat", V, k=-1),
    *calls("diag", M, label="of a matrix"),
    *calls("take", M, INDICES, axis=1),
    *calls("take", ROW, INT, label="wrapped", mode="wrap"),
    *calls("take", ROW, INT, label="clipped", mode="clip"),
    *calls("take_along_axis", M, Input(("n", 2), np.int32, -3, 3), axis=1),
    row("choose", lambda xp, i, x, y: xp.choose(i % 2, [x, y]), INT, V, S),
    row("select", lambda xp, a, b, x: xp.select([a, b], [x, -x], 9), MASK, MASK, V),
    row("ravel_multi_index", lambda xp, i, j: xp.ravel_multi_index((i, j), (5, 7)), COUNT, COUNT),
    row("ix_", lambda xp, i, j: xp.ix_(i, j), COUNT, INDICES, least=1),
    row("piecewise", lambda xp, x: xp.piecewise(x, [x < 0, x < -1], [xp.sin, 3, xp.exp]), V),
    row("unravel_index", lambda xp, i: xp.unravel_index(i, (2, 3)), COUNT, least=1),
    row(
        "multiply at",
        lambda xp, x, i, v: xp.at(x)[i].multiply(v),
        ROW,
        INDICES,
        V,
        reference=applied(np.multiply),
    ),
    row(
        "subtract at",
        lambda xp, x, i, v: xp.at(x)[i].subtract(v),
        ROW,
        INDICES,
        V,
        reference=applied(np.subtract),
    ),
    row(
        "min at",
        lambda xp, x, i, v: xp.at(x)[i].min(v),
        ROW,
        INDICES,
        V,
        reference=applied(np.minimum),
    ),
    row(
        "max at",
        lambda xp, x, i, v: xp.at(x)[i].max(v),
        ROW,
        INDICES,
        V,
        reference=applied(np.maximum),
    ),
    row(
        "set through a mask",
        lambda xp, x, m, v: xp.at(x)[m].set(v),
        M,
        MASK,
        ROW,
        reference=lambda x, m, v: np.where(m[:, None], v, x),
    ),
    row(
        "get with a fill",
        lambda xp, x, i: xp.at(x)[i].get(fill=7),
        SIX,
        INT,
        reference=lambda x, i: np.where((i >= -6) & (i < 6), x[i % 6], 7),
    ),
    row(
        "dynamic_slice",
        lambda xp, x, i: xp.dynamic_slice(x, (0, i), (x.shape[0], 2)),
        M,
        INDEX,
        reference=lambda x, i: x[:, min(i % 3, 1) :][:, :2],
    ),
    row(
        "dynamic_update_slice",
        lambda xp, x, u, i: xp.dynamic_update_slice(x, u, (i,)),
        SIX,
        ROW,
        INDEX,
        reference=lambda x, u, i: np.r_[x[: min(i % 6, 3)], u, x[min(i % 6, 3) + 3 :]],
    ),
]

SORTING = [
    *calls("sort argsort", M, axis=0),
    *calls("argsort", INTS, label="with ties", axis=None, kind="stable"),
    *calls("sort", GAPS, label="with NaN", smooth=False),
    *calls("searchsorted", RISING, M, side="right"),
    *calls("digitize", V, RISING),
    *calls("isin", INTS, INT),
    *calls("isin", INT, Input((3,), np.int64, -9, 10), label="few", invert=True),
    row(
        "sort descending",
        lambda xp, x: xp.sort(x, descending=True),
        V,
        reference=lambda x: -np.sort(-x),
    ),
    row("lexsort", lambda xp, x, y: xp.lexsort((x, y)), INT, COUNT),
    row(
        "partition",
        lambda xp, x: [xp.partition(x, 1)[:, 1], xp.argpartition(x, 1)[:, 1]],
        M,
        reference=lambda x: [np.sort(x)[:, 1], np.argsort(x)[:, 1]],
    ),
    row(
        "top_k",
        lambda xp, x: xp.top_k(x, 2),
        M,
        reference=lambda x: (-np.sort(-x)[:, :2], np.argsort(-x)[:, :2]),
    ),
    row(
        "top_k smallest",
        lambda xp, x: xp.top_k(x, 1, mode="smallest"),
        M,
        reference=lambda x: (np.sort(x)[:, :1], np.argsort(x)[:, :1]),
    ),
    row(
        "bincount",
        lambda xp, i, w: [xp.bincount(i, minlength=6), xp.bincount(i, w, 6)],
        COUNT,
        V,
        least=1,
    ),
]

TOOLS = [
    *calls("diff", T, n=2, axis=1),
    *calls("gradient", M, least=2),
    *calls("trapezoid", WIDE, V),
    *calls("unwrap", V, period=1.5),
    *calls("interp", M, RISING, SIX),
    *calls("interp", V, RISING, SIX, label="periodic", period=7),
    *calls("polyval", ROW, M),
    *calls("polyval", V, ROW, label="of any degree"),
    *calls("polyder", V, m=2),
    row("polyfit", lambda xp, x, y: xp.polyfit(x, y, 2, w=y + 3), RISING, SIX),
    *calls("cross", T, ROW),
    *calls("vander", V, N=3),
    *[
        case
        for mode in ("full", "same", "valid")
        for case in calls("convolve correlate", V, Input((4,)), label=mode, least=1, mode=mode)
    ],
    *calls("correlate", Input((2,)), V, label="with any filter", least=1, mode="same"),
    row("diff with ends", lambda xp, x, y: xp.diff(x, prepend=0, append=y), V, ROW),
    row(
        "gradient on a grid",
        lambda xp, y, x: xp.gradient(y, x, axis=1, edge_order=2),
        FIXED,
        RISING,
    ),
    row(
        "apply_along_axis",
        lambda xp, x: xp.apply_along_axis(lambda v: v[:2] * v[2], 1, x),
        M,
        least=1,
    ),
]

PRODUCTS = [
    *calls("matmul dot", T, WIDE),
    *calls("matmul", INTS, Input((3,), np.int8, -9, 10), label="of integers"),
    *calls("vdot inner outer vecdot", Z, Z),
    *calls("kron", M, Input((2, 2))),
    *calls("tensordot", T, M),
    row("einsum", lambda xp, a, b, c: xp.einsum("bij,jk,k->ib", a, b, c), T, WIDE, V),
    row("einsum of a diagonal", lambda xp, a: xp.einsum("ii->i", a), SQUARE),
    row(
        "einsum_path",
        lambda xp, a, b: xp.einsum("ij,j", a, b, optimize=xp.einsum_path("ij,j", a, b)[0]),
        FIXED,
        SIX,
    ),
]

NETWORKS = [
    row("relu", lambda xp, x: xp.nn.relu(x), V, reference=lambda x: np.maximum(x, 0)),
    row("sigmoid", lambda xp, x: xp.nn.sigmoid(x), V, reference=lambda x: 1 / (1 + np.exp(-x))),
    row("silu", lambda xp, x: xp.nn.silu(x), V, reference=lambda x: x / (1 + np.exp(-x))),
    row("softplus", lambda xp, x: xp.nn.softplus(x), V, reference=lambda x: np.log1p(np.exp(x))),
    row("gelu", lambda xp, x: xp.nn.gelu(x), V, reference=lambda x: x * scipy.special.ndtr(x)),
    row(
        "gelu_tanh",
        lambda xp, x: xp.nn.gelu_tanh(x),
        V,
        reference=lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
    row("softmax", lambda xp, x: xp.nn.softmax(x), WIDE, reference=softmax),
    row(
        "log_softmax",
        lambda xp, x: xp.nn.log_softmax(x, 0),
        M,
        reference=lambda x: np.log(softmax(x, 0)),
    ),
    row(
        "masked_softmax",
        lambda xp, x, m: xp.nn.masked_softmax(x, m),
        M,
        MASKS,
        reference=lambda x, m: softmax(x, -1, m),
    ),
    row(
        "masked_log_softmax",
        lambda xp, x, m: xp.exp(xp.nn.masked_log_softmax(x, m, 0)),
        M,
        MASKS,
        reference=lambda x, m: softmax(x, 0, m),
    ),
    row(
        "layer_norm",
        lambda xp, x, w, b: xp.nn.layer_norm(x, -1, w, b),
        M,
        ROW,
        ROW,
        reference=lambda x, w, b: normalised(centred(x, -1), -1) * w + b,
    ),
    row(
        "rms_norm",
        lambda xp, x, w: xp.nn.rms_norm(x, 0, w),
        M,
        V,
        reference=lambda x, w: normalised(x, 0) * w[:, None],
    ),
    row("one_hot", lambda xp, i: xp.nn.one_hot(i, 6), COUNT, reference=lambda i: np.eye(6)[i]),
]

# NumPy offers no hook for the rows below, so they are traced as `ts` calls only.
CREATION = [
    *calls("zeros_like ones_like", M),
    *calls("full_like", M, S),
    row("asarray", lambda xp, x, y: xp.asarray([x, y]), V, V),
    row("array", lambda xp, x, y: xp.array([[x, 1], [y * x, 2.5]]), S, S),
    row("from_dlpack", lambda xp, x: xp.from_dlpack(x) + 1, V),
    row("zeros", lambda xp, x: [xp.zeros(x.shape), xp.ones(x.shape[0], xp.int8)], M),
    row(
        "empty", lambda xp, x: [xp.zeros_like(y) for y in (xp.empty(x.shape), xp.empty_like(x))], M
    ),
    row("full", lambda xp, x, y: xp.full(x.shape, y), M, S),
    row(
        "arange",
        lambda xp, x: [xp.arange(x.shape[0]), xp.arange(x.shape[0], 0, -2), xp.arange(0.5, 2, 0.3)],
        V,
    ),
    row("linspace", lambda xp, x, a, b: xp.linspace(a, b, x.shape[0]), V, S, ROW),
    row("linspace open", lambda xp, a: xp.linspace(a, 3, 4, endpoint=False, retstep=True), S),
    row("logspace", lambda xp, a: [xp.logspace(a, 2, 3), xp.geomspace(1, a + 5, 3)], S),
    row("eye", lambda xp, x: [xp.eye(*x.shape, k=1), xp.identity(x.shape[0]), xp.tri(*x.shape)], M),
    row("indices", lambda xp, x: xp.indices(x.shape), M),
    row("shape", lambda xp, x: xp.array([*xp.shape(x), xp.ndim(x), xp.size(x)]), M),
    row("broadcast_shapes", lambda xp, x: xp.ones(xp.broadcast_shapes(x.shape, (2, 1))), V),
    row("result_type", lambda xp, x: xp.ones(1, xp.result_type(x, xp.int8, 1j)), SINGLE),
    row("finfo", lambda xp, x: xp.array([xp.finfo(x.dtype).eps, xp.iinfo(xp.int8).max]), V),
    row(
        "can_cast",
        lambda xp, x: xp.array(
            [
                xp.can_cast(x.dtype, xp.float32),
                xp.isdtype(x.dtype, "numeric"),
                xp.iscomplexobj(x),
                xp.isrealobj(x),
            ]
        ),
        V,
    ),
    row(
        "namespace info",
        lambda xp, x: xp.ones_like(x, xp.__array_namespace_info__().default_dtypes()["indexing"]),
        V,
    ),
    *[
        row(
            name,
            lambda xp, x, name=name: [xp.copy(x), getattr(xp, name)([[0, 2, 2], [3, 0, 7]])],
            S,
        )
        for name in (
            "nonzero flatnonzero argwhere unique unique_all unique_counts unique_inverse"
        ).split()
    ],
    row("unique_values", lambda xp, x: x * xp.sort(xp.unique_values([3, 1, 3])), S),
]

TOPICS = {
    "arithmetic": ARITHMETIC,
    "elementary": ELEMENTARY,
    "complex": COMPLEX,
    "integers": INTEGERS,
    "reductions": REDUCTIONS,
    "statistics": STATISTICS,
    "shapes": SHAPES,
    "padding": PADDING,
    "subscripts": SUBSCRIPTS,
    "indexing": INDEXING,
    "sorting": SORTING,
    "tools": TOOLS,
    "products": PRODUCTS,
    "networks": NETWORKS,
    "creation": CREATION,
    "helpers": HELPERS,
}
CASES = [case for cases in TOPICS.values() for case in cases]
