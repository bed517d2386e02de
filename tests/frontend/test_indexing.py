"""Random subscripts against NumPy, and what happens out of range."""

import itertools

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend import tracing

SHAPE = (3, 4, 2, 5)
ENDS = [None, *range(-6, 7)]


def random_item(rng, sizes):
    """Return an item of a subscript for the axes of `sizes`, and how many of them it takes."""
    size = sizes[0]
    choices = [
        (int(rng.integers(-size, size)), 1),
        (np.asarray(rng.integers(-size, size)), 1),
        *[(slice(rng.choice(ENDS), rng.choice(ENDS), rng.choice([None, None, 2, -1, -3])), 1)] * 2,
        (slice(None), 1),
        (rng.integers(-size, size, [(2,), (3, 1), (1,)][rng.integers(3)], np.int8), 1),
        (rng.integers(size, size=2).tolist(), 1),
        (rng.random(sizes[:2]) < 0.5, len(sizes[:2])),
        (rng.random(size) < 0.5, 1),
        (None, 0),
        (True, 0),
    ]
    return choices[rng.integers(len(choices))]


def random_subscript(rng):
    items, axis, dots = [], 0, False
    while axis < len(SHAPE) and (dots or rng.random() < 0.85):
        if not dots and rng.random() < 0.15:
            item, span, dots = ..., int(rng.integers(len(SHAPE) - axis + 1)), True
        else:
            item, span = random_item(rng, SHAPE[axis:])
        items.append(item)
        axis += span
    return tuple(items)


def valid_subscripts(count):
    rng, x = np.random.default_rng(0), np.zeros(SHAPE)
    while count:
        index = random_subscript(rng)
        try:
            x[index]
        except IndexError:
            with pytest.raises(IndexError):
                ts.at(x)[index].get()
        else:
            count -= 1
            yield index


def is_integer_array(item):
    return isinstance(item, np.ndarray) and item.dtype.kind == "i"


def uses(index):
    """Return a function of an array and of the integer arrays in `index`, which are traced."""

    def function(x, *arrays):
        given = iter(arrays)
        own = tuple(next(given) if is_integer_array(item) else item for item in index)
        found, stored, added = x[own], x.copy(), x.copy()
        stored[own] = -found
        np.add.at(added, own, 2 * found)
        return [found, stored, added]

    return function, list(filter(is_integer_array, index))


@pytest.mark.parametrize("shape", [SHAPE, ("a", "b", 2, "c")], ids=["fixed", "symbolic"])
def test_random_subscripts(shape):
    x = np.arange(120.0).reshape(SHAPE)
    for index in valid_subscripts(400):
        function, arrays = uses(index)
        graph = ts.jit(function).trace(ts.Spec(shape), *arrays).graph
        bound = tracing.specialise(graph, {"a": 3, "b": 4, "c": 5})
        for found, expected in zip(
            tracing.evaluate(bound, [x, *arrays]), function(x, *arrays), strict=True
        ):
            np.testing.assert_array_equal(found, expected, str(index), strict=True)


def test_random_subscripts_compiled():
    x = np.arange(120.0).reshape(SHAPE)
    functions, arrays = zip(*map(uses, valid_subscripts(20)), strict=True)

    def together(x, arrays):
        return [y for f, own in zip(functions, arrays, strict=True) for y in f(x, *own)]

    for found, expected in zip(ts.jit(together)(x, arrays), together(x, arrays), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_a_symbolic_size(step):
    ends = [
        *(lambda n, end=end: end for end in (None, 0, 2, -1, -3)),
        *(lambda n: n, lambda n: n - 1, lambda n: n - 2, lambda n: n - 3, lambda n: n // 2),
    ]

    def function(x):
        n = x.shape[0]
        return [x[start(n) : stop(n) : step] for start, stop in itertools.product(ends, ends)]

    graph = ts.jit(function).trace(ts.Spec(("n",))).graph
    for n in range(7):
        x = np.arange(float(n))
        found = tracing.evaluate(tracing.specialise(graph, {"n": n}), [x])
        assert [y.tolist() for y in found] == [y.tolist() for y in function(x)]


def test_shifted_slices_have_one_length():
    x = ts.placeholder("x", ("n",))
    assert x[2:].shape == x[1:-1].shape == x[:-2].shape == x[: x.shape[0] - 2].shape


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (3, "index 3 is out of range for axis 0, of size 3"),
        ((0, -5), "index -5 is out of range for axis 1, of size 4"),
        ([0, 7], "index 7 is out of range"),
        ((0, 0, 0), "3 indices are too many"),
        ((..., ...), "only one ellipsis"),
        (1.5, "must be integers"),
        ("a", "cannot index with 'a'"),
        (slice(None, None, 0), "step of a slice is zero"),
        ([True, False], "mask"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
    ],
)
def test_bad_constant_index(index, message):
    for x in (np.ones((3, 4)), ts.placeholder("x", (3, 4))):
        with pytest.raises(ts.IndexingError, match=message):
            ts.at(x)[index].get()
        with pytest.raises(ts.IndexingError, match=message):
            ts.at(x)[index].set(0)


def test_index_made_of_constants_is_checked():
    with pytest.raises(ts.IndexingError, match="index 3 is out of range"):
        ts.jit(lambda x: x[ts.arange(3) + 1]).trace(np.ones(3))


@pytest.mark.parametrize("index", [4, -5, [0, 4], [-5, -1], [-1, 4], [-5, 0]])
def test_constant_index_is_checked_when_sizes_are_bound(index):
    program = ts.Program(ts.placeholder("x", ("n",))[index])
    with pytest.raises(ts.ShapeError, match="out of range"):
        program(np.ones(4))


OUT_OF_RANGE = {
    "row": lambda x, i: x[i],
    "column": lambda x, i: x[:, i],
    "array": lambda x, i: x[ts.stack([i, 0])],
    "set row": lambda x, i: x.at[i].set(0),
    "add to column": lambda x, i: x.at[:, i].add(1),
    "take_along_axis": lambda x, i: ts.take_along_axis(x, ts.full((3, 1), i), 1),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
@pytest.mark.parametrize("index", [3, -4])
def test_check_finds_a_traced_index_out_of_range(name, index):
    checked = ts.jit(OUT_OF_RANGE[name], check=True)
    checked(np.ones((3, 3)), -3)
    with pytest.raises(IndexError, match="test_indexing.py"):
        checked(np.ones((3, 3)), index)


def test_check_allows_what_is_meant_to_be_out_of_range():
    def function(x, i):
        return [
            x.at[i].get(fill=-1),
            ts.take(x, i, mode="clip"),
            ts.dynamic_slice(x, [i], [1])[0],
            ts.dynamic_update_slice(x, ts.zeros(1), [i])[2],
        ]

    assert ts.jit(function, check=True)(np.arange(3.0), 9) == [-1, 2, 2, 0]


def test_traced_index_is_clamped_or_dropped():
    @ts.jit
    def function(x, i):
        return x[i], x[:, i], x.at[i].set(-1), x.at[:, i].add(1), ts.grad(lambda x: x[i, i])(x)

    x = np.arange(9.0).reshape(3, 3)
    for index, read in [(3, 2), (2**62, 2), (-4, 0), (-(2**63), 0)]:
        slope = np.diag(np.arange(3) == read)
        np.testing.assert_equal(function(x, index), (x[read], x[:, read], x, x, slope))


def test_shapes_that_depend_on_values_name_a_way_out():
    x, i = ts.placeholder("x", (4,)), ts.placeholder("i", (), int)
    for use, way_out in [
        (lambda: x[x > 0], "ts.where"),
        (lambda: x.at[x > 0].set(np.ones(2)), "ts.where"),
        (lambda: x[i : i + 2], "ts.dynamic_slice"),
        (lambda: ts.nonzero(x), "ts.where"),
        (lambda: ts.unique_values(x), "ts.sort"),
        (lambda: ts.bincount(x.astype(int)), "minlength"),
        (lambda: ts.repeat(x, i), "static_argnums"),
        (lambda: ts.arange(i), "static_argnums"),
        (lambda: ts.zeros(i), "static_argnums"),
        (lambda: x.sum(axis=i), "static_argnums"),
    ]:
        with pytest.raises(ts.TraceError, match=way_out):
            use()


def test_traced_mask_beside_other_indices():
    def function(x, rows, columns):
        x = x.copy()
        x[rows, 1] = -1
        x[1:, columns] = 7
        x[x > 9] = 0
        x[rows] = x[2] * 2
        return x

    arguments = np.arange(12.0).reshape(3, 4), np.array([True, False, False]), np.arange(4) > 2
    np.testing.assert_array_equal(ts.jit(function, check=True)(*arguments), function(*arguments))
