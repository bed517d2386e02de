"""Sparse matrices against SciPy and against their dense forms."""

import numpy as np
import pytest
import scipy.sparse as sp

import tensmith as ts
from tests.support import checks
from tests.support.checks import Case, Input, each

# Unsorted, with a duplicate and an empty row.
COLUMNS, INDPTR, ROWS = np.array([2, 0, 2, 1, 0]), np.array([0, 3, 3, 4, 5]), [0, 0, 0, 2, 3]
DATA, COMPLEX = Input((5,)), Input((5,), np.complex128)
PLACES = Input((5,), np.int32, 0, 3)


def dense(data, columns=COLUMNS):
    return sp.coo_array((data, (ROWS, columns)), (4, 3)).toarray()


def uses(a, x, y):
    """Use a 4 by 3 matrix in every way. `x` has 3 rows."""
    return [a @ x, y @ a, a.T @ y, x.T @ a.T, (2 * a - a / 4) @ x[:, :1], a.diagonal(-1), a.sum(0)]


def row(name, make, *inputs):
    return Case(
        name,
        lambda xp, x, y, *parts: uses(make(xp.sparse, *parts), x, y),
        (Input((3, "n")), Input((4,)), *inputs),
        lambda x, y, *parts: uses(dense(*parts), x, y),
    )


CASES = [
    row("csr", lambda sparse, data: sparse.csr(data, COLUMNS, INDPTR, (4, 3)), COMPLEX),
    row("coo", lambda sparse, data: sparse.coo(data, ROWS, COLUMNS, (4, 3)), DATA),
    row("csr traced", lambda sparse, *parts: sparse.csr(*parts, INDPTR, (4, 3)), DATA, PLACES),
    row("coo traced", lambda sparse, v, j: sparse.coo(v, ROWS, j, (4, 3)), DATA, PLACES),
]


@each(CASES)
def test_case(case):
    checks.check_uncompiled(case)
    checks.check_symbolic(case)
    checks.check_vmap(case)
    checks.check_derivatives(case)


def test_compiled():
    checks.check_compiled(CASES, dynamic=True)
    checks.check_compiled(CASES[:2], gradients=True)


def operators(a, x, y):
    scaled = (a * x[0]) @ x + (x[1] * a) @ x + (a / x[2]) @ x
    return [a @ x, y @ a, a.T @ y, scaled, a.diagonal() * x, (a + a * x[0]) @ x]


def test_scipys_matrices_closed_over_and_as_arguments():
    data, x, y = np.arange(1.0, 6), np.array([1.0, 2, 4]), np.arange(4.0)
    base = sp.csr_array((data, COLUMNS, INDPTR), (4, 3))
    kinds = [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix, sp.coo_matrix, sp.dia_array]
    matrices = [kind(base) for kind in kinds]

    @ts.jit
    def both(given, x, y):
        return [operators(a, x, y) for a in [*given, *matrices]], given[3] * x, matrices[3] * x

    results, *products = both(matrices, x, y)
    for found in results:
        for ours, theirs in zip(found, operators(dense(data), x, y), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-14)
    np.testing.assert_allclose(products, [base @ x] * 2)


def test_another_matrix_of_the_same_size_compiles_nothing():
    traces = []
    product = ts.jit(lambda a, x: traces.append(a) or a @ x)
    for seed in range(3):
        a, x = sp.random_array((3000, 2000), density=0.01, format="csr", rng=seed), np.arange(2e3)
        np.testing.assert_allclose(product(a, x), a @ x, 1e-13)
    assert len(traces) == 1


def test_a_sparse_result_is_scipys():
    a = sp.csc_matrix(np.eye(2))
    doubled = ts.jit(lambda a: 2 * a)(a)
    assert type(doubled) is sp.csc_matrix and (doubled != 2 * a).nnz == 0


def test_the_gradient_in_a_matrix_has_its_pattern():
    a, x = sp.csr_array(np.triu(np.ones((3, 3)))), np.arange(1.0, 4)
    gradient = ts.grad(lambda given: given["x"] @ given["a"] @ x)
    for function in (gradient, ts.jit(gradient)):
        found = function({"a": a, "x": x})
        np.testing.assert_array_equal(found["a"].toarray(), np.triu(np.outer(x, x)))
        np.testing.assert_array_equal(found["x"], a @ x)


def test_traced_coordinates_are_compressed_by_sorting():
    def compressed(data, rows):
        return ts.sparse.coo(data, rows, COLUMNS, (4, 3)).tocsc().tocsr()

    found = ts.jit(compressed, check=True)(np.arange(5.0), np.array(ROWS))
    assert found.format == "csr"
    np.testing.assert_array_equal(found.toarray(), dense(np.arange(5.0)))


def test_a_program_takes_scipys_matrix_in_its_own_format_alone(tmp_path):
    a, x = sp.csr_array(np.triu(np.ones((3, 3)))), np.arange(3.0)
    program = ts.jit(lambda a, x: x @ a @ x).trace(a, x)
    assert [input.name for input in program.inputs] == ["a.data", "a.indices", "a.indptr", "x"]
    ts.export(tmp_path / "form.vmfb", program)
    for function in (program, ts.runtime.load(tmp_path / "form.vmfb")):
        assert function(2 * a, x) == 2 * x @ a @ x
        with pytest.raises(ts.InputError, match="'a.format' was fixed as 'csr'"):
            function(a.tocsc(), x)


def test_integers_booleans_and_empty_matrices():
    whole, x = sp.csr_array(np.array([[1, 0], [2, 3]], np.int8)), np.array([5, 7], np.int8)
    cases = [(whole, x), (whole > 1, x > 5), (sp.csr_array((2, 2)), x), (sp.coo_array((0, 2)), x)]
    found = ts.jit(lambda given: [a @ x for a, x in given + cases])(cases)
    for ours, (a, x) in zip(found, cases * 2, strict=True):
        np.testing.assert_array_equal(ours, a @ x, strict=True)


def test_malformed_indices_are_refused_if_known():
    for columns, indptr, message in (
        ([0, 3], [0, 1, 2], "indices holds 3, which is not from 0 to 2"),
        ([0, -1], [0, 1, 2], "indices holds -1"),
        ([0, 1], [0, 2, 1], "indptr must start at 0, and must not fall"),
        ([0, 1], [0, 1, 3], "indptr holds 3"),
        ([0, 1], [0, 2], "indptr must have 3 elements"),
        ([0.0, 1.0], [0, 1, 2], "expected integer"),
    ):
        with pytest.raises(ts.TensmithError, match=f"sparse.csr: {message}"):
            ts.sparse.csr([1.0, 1.0], columns, indptr, (2, 3))
    with pytest.raises(ts.ShapeError, match=r"operator @: the shapes \(2, 2\) and \(3,\)"):
        ts.jit(lambda x: sp.eye_array(2) @ x)(np.ones(3))


def test_malformed_indices_are_harmless_if_traced():
    @ts.jit
    def everything(data, columns, indptr):
        def loss(data):
            a = ts.sparse.csr(data, columns, indptr, (3, 3))
            return ts.sum(a @ (a.T @ np.ones(3))) + ts.sum(a.toarray())

        return ts.value_and_grad(loss)(data)

    wild = np.array([2**62, -(2**62), 7, -1])
    for indptr in (wild, wild[::-1], np.array([0, 4, 0, 4])):
        assert all(np.isfinite(x).all() for x in everything(np.ones(4), wild, indptr))
