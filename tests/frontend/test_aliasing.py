"""Slices and writes in a trace either do what they do in NumPy, or raise."""

import numpy as np
import pytest

import tensmith as ts

STEPS = [
    "{new} = {a}",
    "{new} = {a} + {b}",
    "{new} = {a}.copy()",
    "{new} = {a}[::-1]",
    "{new} = {a}[...]",
    "{new} = {a}.T",
    "{new} = {a}[[2, 0, 1]]",
    "{new} = {a}.reshape(9).reshape(3, 3)",
    "{new} = {a}.flatten().reshape(3, 3) * 1",
    "{new} = {a}.real",
    "{new} = {a}.conj()",
    "{new} = +{a}",
    "{new} = {a}.astype(float, copy=False)",
    "{new} = {a}.astype(float)",
    "{new} = np.flip({a}, 1)",
    "{new} = np.split({a}, 1)[0]",
    "{new} = np.einsum('ij->ji', {a})",
    "{new} = np.diff({a}, 0)",
    "{new} = np.atleast_2d({a}, {b})[1]",
    "{new} = np.roll({a}, 0)",
    "{new} = ts.asarray({a})",
    "{new} = ts.array({a})",
    "{new} = ts.transpose({a})",
    "{new} = ts.einsum('ij->ij', {a})",
    "{new} = ts.stop_gradient({a})",
    "{new} = ts.at({a})[:].set({b})",
    "{new} = ts.jit(lambda y: y, check=True)({a})",
    "{new} = ts.vmap(lambda y: y)({a})",
    "{new} = ts.checkpoint(lambda y: y)({a})",
    "{new} = ts.cond(True, lambda y: y, lambda y: -y, {a})",
    "{new} = ts.cond(True, lambda: {a}, lambda: {b})",
    "{new} = ts.fori_loop(0, 0, lambda i, y: y, {a})",
    "{new} = ts.scan(lambda y, _: (y, None), {a}, length=1)[0]",
    "{new} = ts.vjp(lambda y: y, {a})[0]",
    "{new} = np.linalg.matrix_power({a}, 1)",
    "{new} = {a}.T.ravel().reshape(3, 3)",
    "{new} = {a}[::-1, ::-1].reshape(9).reshape(3, 3)",
    "{new} = np.rot90({a})",
    "{a}.ravel()[2:5] = {b}[0]",
    "{a}.T[1][::2] -= 1",
    "np.split({a}, 3)[1][...] = 7",
    "for row in {a}: row *= row[0]",
    "{a}[0] = {b}[1]",
    "{a}[1:] = {b}[:-1]",
    "{a}[...] = {b}",
    "{a}[1, 2] = {b}[0, 1] + 1",
    "{a}[0][1] = 5",
    "{a}[1:] += {b}[:2]",
    "{a}[:, 1] *= 2",
    "{a}[[0, 2]] -= 1",
    "{a}[1, 1] += 3",
    "{a}[{b} > 4] = 1",
    "{a} += {b}",
    "{a} *= 2",
    "row = {a}[0]; row += 1",
    "cell = {a}[0, 0, ...]; cell += 1",
    "{a}[0], {a}[1] = {a}[1], {a}[0]",
    "{a}[0, 0], {a}[1, 1] = {a}[1, 1], {a}[0, 0]",
    "np.add({a}, 1, out={b})",
    "np.fill_diagonal({a}, 0)",
]


def random_program(rng):
    """Return the text of a function that takes a few random steps, and returns some names."""
    names, lines = ["v0"], ["def function(x):", "v0 = x + 1"]
    for _ in range(rng.integers(2, 7)):
        step, (a, b) = rng.choice(STEPS), rng.choice(names, 2)
        lines.append(step.format(new=f"v{len(names)}", a=a, b=b))
        names += [f"v{len(names)}"] * ("{new}" in step)
    return "\n    ".join([*lines, f"return [{', '.join(rng.choice(names, 2))}]"])


def test_random_sequences_of_slices_and_writes():
    rng, x = np.random.default_rng(0), np.arange(9.0).reshape(3, 3)
    agreed, refused = [], 0
    for _ in range(1000):
        text, scope = random_program(rng), {"np": np, "ts": ts}
        exec(text, scope)
        try:
            found = ts.jit(scope["function"], check=True)(x)
        except ts.TraceError as error:
            assert "stems from a transpose" in str(error), text
            refused += 1
        else:
            np.testing.assert_array_equal(found, scope["function"](x), text)
            agreed.append(scope["function"])
    assert refused < 30

    def together(x):
        return [function(x) for function in agreed[:25]]

    np.testing.assert_array_equal(ts.jit(together)(x), together(x))


def run(function, *arguments):
    return ts.jit(function, check=True)(*arguments or [np.arange(3.0)])


def test_a_write_is_seen_under_every_name():
    def function(x):
        a = b = x * 2
        before = a + 0
        a += 1
        b[1:] += x[:2]
        return a, before

    np.testing.assert_array_equal(run(function), [[1, 3, 6], [0, 2, 4]])


def test_without_conversion_operators_rebind_scalars_and_numpy_arrays():
    table = np.ones(3, np.float32)

    def function(x):
        total = same = x.sum()
        total += 1
        x += 1
        own = table
        own += x
        return total, same, x, own

    argument = np.arange(3.0)
    with pytest.warns(UserWarning, match="only rebinds one name"):
        found = ts.jit(function, check=True, convert=False)(argument)
    np.testing.assert_equal(found, (4, 3, [1, 2, 3], [2, 3, 4]))
    assert found[3].dtype == np.float32
    np.testing.assert_equal((argument, table), ([0, 1, 2], [1, 1, 1]))


def test_in_place_operators_keep_the_shape_and_the_kind():
    counts = ts.placeholder("counts", (3,), np.int32) + 1
    with pytest.raises(ts.DTypeError, match=r"operator \+=: .*int32 cannot hold float64"):
        counts += 0.5
    with pytest.raises(ts.ShapeError, match=r"operator \*=: .*\(2, 3\) does not fit"):
        counts *= np.ones((2, 3), np.int32)
    counts += np.ones(3, np.int64)
    assert counts.dtype == np.int32


TABLE = np.zeros(3)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("x[0] = 1", "'x', which is an argument.*inplace=True"),
        ("x[1:] += 1", "an argument"),
        ("x.T[0] = 1", "an argument"),
        ("ts.asarray(x)[0] = 1", "an argument"),
        ("ts.asarray(TABLE)[0] = x[0]", "a NumPy array"),
        ("z = ts.outer(x, y).T * 2; z.ravel()[0] = 1", "stems from a transpose"),
        ("ts.fori_loop(0, 2, lambda i, c: y.fill(c) or c, 0.0)", "from outside"),
        ("ts.grad(lambda c: y.__iadd__(c).sum())(1.0)", "from outside"),
        ("np.add(TABLE, x, out=TABLE)", "into a NumPy array"),
        ("TABLE[:] = x", "ts.zeros"),
        ("TABLE[0] = x[0]", "ts.zeros"),
    ],
)
def test_writes_that_plain_tracing_cannot_follow_raise(lines, message):
    with pytest.raises(ts.TraceError, match=message):
        run(lambda x: exec(lines, {"np": np, "ts": ts, "TABLE": TABLE, "x": x, "y": x * 2}))


def test_results_and_temporaries_can_be_written_to():
    def function(x):
        results = [ts.asarray(np.zeros(3)), ts.tile(x, 1), x @ ts.eye(3), x[[0, 1, 2]], ts.sort(x)]
        for result in results:
            result[0] = 7
        return [x, *results]

    assert [result[0] for result in run(function)] == [0, 7, 7, 7, 7, 7]
