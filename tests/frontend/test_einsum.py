"""einsum and the other products: against NumPy, through each transform, and with other packages."""

import functools
import math
import random

import numpy as np
import opt_einsum
import pytest

import tensmith as ts
from samples import mps_ground_state
from tensmith.errors import ArgumentError
from tensmith.frontend.graph import Type
from tensmith.frontend.tracing import evaluate, trace_closed
from tensmith.lowering.passes.layout import choose_layouts
from tests.support import checks
from tests.support.checks import Case, Input, each
from tests.support.derivative_checks import check_derivatives

DTYPES = [np.bool_, np.int8, np.uint8, np.int64, np.float32, np.float64, np.complex128]


def random_expression(seed, dtypes, extents):
    """Make an einsum with repeated and lone labels, an ellipsis, and sizes of 1 that broadcast."""
    rng = random.Random(seed)
    extent = {label: rng.choice(extents) for label in "abcdeF"}
    hidden = [rng.choice([1, 2, 3]) for _ in range(rng.choice([0, 0, 1, 2]))]
    terms, inputs = [], []
    for _ in range(rng.randint(1, 4)):
        labels = rng.choices(list(extent), k=rng.randint(0, 4))
        own = {label: 1 if rng.random() < 0.1 else extent[label] for label in labels}
        shape = [own[label] for label in labels]
        if hidden and rng.random() < 0.7:
            at = rng.randint(0, len(labels))
            labels.insert(at, "...")
            shape[at:at] = [rng.choice([1, size]) for size in hidden[rng.randint(0, 1) :]]
        terms.append("".join(labels))
        dtype = np.dtype(rng.choice(dtypes))
        inputs.append(Input(tuple(shape), dtype, *((0, 9) if dtype.kind in "iu" else (-1, 1))))
    subscripts = ",".join(terms)
    if rng.random() < 0.8:
        used = [label for label in extent if label in subscripts]
        subscripts += "->..." + "".join(rng.sample(used, rng.randint(0, len(used))))
    return Case(f"{seed} {subscripts}", lambda xp, *xs: xp.einsum(subscripts, *xs), tuple(inputs))


def case(name, function, *shapes, dtype=np.float64):
    return Case(name, function, tuple(Input(shape, dtype) for shape in shapes))


MIXED = [random_expression(seed, DTYPES, [0, 1, 2, 3, 3, 4, 5, 9]) for seed in range(300)]
SMOOTH = [random_expression(seed, DTYPES[-2:], [1, 2, 3, 4]) for seed in range(300, 325)]
PRODUCTS = [
    case("matmul", lambda xp, a, b: xp.matmul(a, b), (2, 1, "n", 9), (3, 9, 10)),
    case("matmul, sum of n", lambda xp, a, b: xp.matmul(a, b), (9, "n"), ("n", 7), dtype=complex),
    case("matmul, vectors", lambda xp, a, b: xp.matmul(xp.matmul(a, b), a), ("n",), (3, "n", "n")),
    case("matmul, bool", lambda xp, a, b: xp.matmul(a, b), (3, "n"), ("n", 4), dtype=bool),
    case("vecdot", lambda xp, a, b: xp.vecdot(a, b, axis=-2), (2, "n", 1), ("n", 3), dtype=complex),
    case("dot", lambda xp, a, b: (xp.dot(a, b), xp.dot(a, 2.5)), (2, "n", 3), (4, 3, 5)),
    case("inner", lambda xp, a, b: xp.inner(a, b), (2, 3, "n"), (4, "n"), dtype=np.int32),
    case("vdot", lambda xp, a, b: xp.vdot(a, b), (2, "n"), ("n", 2), dtype=complex),
    case("outer", lambda xp, a, b: xp.outer(a, b), (2, "n"), (3,)),
    case("kron", lambda xp, a, b: (xp.kron(a, b), xp.kron(b, a)), (2, "n", 3), (2, 4)),
    case("tensordot", lambda xp, a, b: xp.tensordot(a, b), (5, "n", 3), ("n", 3, 9)),
    case("axes", lambda xp, a, b: xp.tensordot(a, b, ([0, -1], [2, 0])), (3, "n", 4), (4, 9, 3)),
    case("diagonal", lambda xp, a, b: xp.einsum("iij,ki->jk", a, b), ("n", "n", 3), (2, "n")),
    case("interleaved", lambda xp, a, b: xp.einsum(a, [..., 7, 2], b, [2, 0]), (2, "n", 3), (3, 9)),
    case("network", lambda xp, a: xp.einsum("aib,bjc,cka->kji", a, a, a), ("n", 2, "n")),
]


def test_random_expressions_agree_with_numpy():
    for expression in MIXED:
        checks.check_uncompiled(expression)


def test_random_expressions_compile():
    checks.check_compiled(MIXED[:60])


def test_random_expressions_have_gradients():
    for expression in SMOOTH:
        function, arguments = expression.ours, expression.arguments()
        check_derivatives(function, arguments, order=1, name=expression.name)
    checks.check_compiled(SMOOTH[:12], gradients=True)


@each(PRODUCTS)
def test_products(case):
    checks.check_uncompiled(case)
    checks.check_symbolic(case)
    checks.check_vmap(case)
    if checks.is_differentiable(case):
        checks.check_derivatives(case)


@pytest.mark.parametrize("dynamic", [False, True])
def test_products_compile(dynamic):
    checks.check_compiled(PRODUCTS, dynamic=dynamic)


def test_a_python_number_is_not_weak_in_a_product():
    def products(x, number):
        return ts.dot(x, number), ts.einsum("i,->i", x, number)

    for function in products, ts.jit(products):
        assert [x.dtype for x in function(np.ones(2, np.float32), 0.1)] == [np.float64] * 2


def test_threads_give_the_same_bits_on_every_call():
    rng = np.random.default_rng(0)
    shapes = [(300, 200, 250), (5, 100_000, 7), (1, 20_000, 50), (3, 40, 30_000)]
    pairs = [(rng.normal(size=(m, k)), rng.normal(size=(k, n))) for m, k, n in shapes]
    products = ts.jit(lambda pairs: [a @ b for a, b in pairs])
    first = products(pairs)
    for found, (a, b) in zip(first, pairs, strict=True):
        np.testing.assert_allclose(found, a @ b, rtol=0, atol=1e-10)
    for _ in range(10):
        assert all(map(np.array_equal, products(pairs), first))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("ij,jk", (2, 3), (4, 5)), ts.ShapeError, "'j' has size 3 in operand 0.*4 in operand 1"),
        (("ii", (2, 3)), ts.ShapeError, "'i' is repeated in operand 0"),
        (("...,...", (2,), (3,)), ts.ShapeError, r"'\.\.\.'.* size 2 in operand 0"),
        (("i,jk", (2,), (3,)), ts.ShapeError, r"operand 1 has the shape \(3,\).*'jk'"),
        (("ij->k", (2, 3)), ArgumentError, "'k' is in no operand"),
        (("i,j", (2,)), ArgumentError, "2 terms for 1 operands"),
        (("i.j", (2, 3)), ArgumentError, r"'\.' in 'i\.j' is not a label"),
        (("i->i->i", (2,)), ArgumentError, "'-' in 'i->i' is not a label"),
        (("...i->i", (2, 3)), ArgumentError, r"the result has no '\.\.\.'"),
        (("i",), ArgumentError, "at least one operand"),
    ],
)
def test_mistakes_are_named(arguments, error, message):
    with pytest.raises(error, match=f"einsum: .*{message}.*test_einsum.py"):
        ts.einsum(arguments[0], *map(np.ones, arguments[1:]))


def test_mistakes_in_other_products_are_named():
    a, b = np.ones((2, 3)), np.ones((4, 5))
    with pytest.raises(ts.ShapeError, match="matmul: .*axis 1 of the first has size 3.* size 4"):
        ts.matmul(a, b)
    with pytest.raises(ts.ShapeError, match="do not broadcast"):
        ts.matmul(np.ones((2, 2, 2)), np.ones((3, 2, 2)))
    with pytest.raises(ts.ShapeError, match="at least one axis"):
        ts.matmul(a, 2)
    with pytest.raises(ts.ShapeError, match="none twice"):
        ts.tensordot(a, a, ([0, 0], [0, 0]))
    with pytest.raises(ts.ShapeError, match="n and m are different sizes"):
        ts.einsum("i,i", ts.placeholder("a", ("n",)), ts.placeholder("b", ("m",)))


@pytest.mark.parametrize(
    ("optimize", "message"),
    [("best", "not known"), ([(0, 3)], "different positions"), ([(0, 1)], "leaves 2"), (3, "name")],
)
def test_bad_paths_are_refused(optimize, message):
    with pytest.raises(ArgumentError, match=message):
        ts.einsum("i,i,i", *np.ones((3, 2)), optimize=optimize)


def lattice(rows, columns, bond):
    """Return the subscripts and shapes of a closed square network."""
    sites = [(i, j) for i in range(rows) for j in range(columns)]
    edges = [(p, q) for p in sites for q in ((p[0] + 1, p[1]), (p[0], p[1] + 1)) if q in sites]
    terms = ["".join(chr(0x3B1 + n) for n, edge in enumerate(edges) if p in edge) for p in sites]
    return ",".join(terms) + "->", [(bond,) * len(term) for term in terms]


def random_lattice(rows, columns, bond):
    subscripts, shapes = lattice(rows, columns, bond)
    rng = np.random.default_rng(0)
    return subscripts, [rng.uniform(size=shape) for shape in shapes]


def test_every_form_of_optimize():
    subscripts, arrays = random_lattice(2, 3, 3)
    expected, path = (
        opt_einsum.contract(subscripts, *arrays),
        ts.einsum_path(subscripts, *arrays)[0],
    )
    state = random.getstate()
    names = ["auto", "auto-hq", "greedy", "optimal", "dp", "random-greedy", ("greedy", 10**6)]
    paths = [path, path[1:], [(0,), (5, 2, 1), (0, 1, 2, 3)]]
    for optimize in [True, False, *names, *paths, opt_einsum.DynamicProgramming()]:
        np.testing.assert_allclose(ts.einsum(subscripts, *arrays, optimize=optimize), expected)
    assert random.getstate() == state


def test_the_default_path_is_as_good_as_a_long_search():
    subscripts, shapes = lattice(4, 6, 8)
    specs = list(map(ts.Spec, shapes))
    default, thorough = (
        ts.einsum_path(subscripts, *specs, optimize=x) for x in ("auto", "auto-hq")
    )
    assert default[1].multiplications <= 1.1 * thorough[1].multiplications
    _, theirs = opt_einsum.contract_path(subscripts, *shapes, shapes=True, optimize=default[0][1:])
    assert (theirs.opt_cost, theirs.largest_intermediate) == (
        2 * default[1].multiplications,
        default[1].largest_intermediate,
    )


def multiply_adds(graph):
    total = 0
    for node in graph.pruned().nodes:
        if node.primitive.name == "dot":
            labels = node.params["a_axes"] + node.params["b_axes"]
            shape = node.operands[0].type.shape + node.operands[1].type.shape
            total += math.prod(dict(zip(labels, shape, strict=True)).values())
    return total


def test_a_gradient_costs_at_most_three_values():
    subscripts, shapes = lattice(3, 4, 5)
    types = [Type(shape, np.float64) for shape in shapes]
    value = trace_closed(lambda *xs: [ts.einsum(subscripts, *xs)], types)
    gradient = trace_closed(lambda *xs: ts.grad(lambda xs: ts.einsum(subscripts, *xs))(xs), types)
    assert 0 < multiply_adds(gradient) <= 3 * multiply_adds(value)


def test_many_labels_and_high_rank():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2,) * 6 + (1,) * 58), rng.normal(size=(1,) * 58 + (2,) * 6)
    found = ts.einsum(a, range(64), b, [*range(64, 122), *range(6)], [0])
    np.testing.assert_allclose(found, (a.reshape(2, -1) * b.reshape(2, -1)).sum(1))
    state, gate = rng.normal(size=(2,) * 20), rng.normal(size=(2,) * 4)

    def apply(xp, state):
        for pair in (0, 19), (7, 3), (18, 19), (10, 11):
            state = xp.moveaxis(xp.tensordot(gate, state, ((2, 3), pair)), (0, 1), pair)
        return state

    np.testing.assert_allclose(ts.jit(lambda x: apply(ts, x))(state), apply(np, state), atol=1e-11)


def test_layouts_leave_no_transposes():
    def network(a, b):
        first = ts.transpose(ts.einsum("ijk,klm->ijlm", ts.transpose(a), b), (3, 0, 2, 1))
        return [ts.transpose(ts.einsum("mixj,jyi->mxy", ts.conj(first), a), (2, 0, 1)), first]

    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 12, 12, 12)) + 1j * rng.normal(size=(2, 12, 12, 12))
    graph = choose_layouts(trace_closed(network, [Type(a.shape, a.dtype)] * 2))
    graph.verify()
    assert {node.primitive.name for node in graph.nodes} == {"dot", "conj"}
    for found, expected in zip(evaluate(graph, [a, b]), network(a, b), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_code_follows_the_kinds_of_product_not_their_count():
    bonds = np.random.default_rng(0).integers(10, 60, 201).tolist()
    specs = [ts.Spec(shape) for shape in zip(bonds, bonds[1:], strict=False)]
    text = ts.jit(lambda xs: functools.reduce(ts.matmul, xs)).trace(specs).mlir()
    assert 0 < text.count("llvm.func") < 60


def test_a_contraction_too_large_for_memory_is_refused():
    def huge(x):
        pairs = x @ x.T
        return ts.einsum("ij,jk,ki->", pairs, pairs, pairs)

    with pytest.raises(MemoryError, match=r"\d"):
        ts.jit(huge)(np.ones((1_000_000, 2)))


def test_other_packages_take_traced_arrays():
    cotengra = pytest.importorskip("cotengra")
    subscripts, arrays = random_lattice(3, 3, 4)
    tree = cotengra.einsum_tree(subscripts, *[x.shape for x in arrays], optimize="greedy")
    searcher = cotengra.RandomGreedyOptimizer(max_repeats=2, seed=0, parallel=False)

    def contractions(*xs):
        return [
            opt_einsum.contract(subscripts, *xs),
            tree.contract(xs),
            tree.slice(target_slices=4).contract(xs),
            ts.einsum(subscripts, *xs, optimize=tree),
            ts.einsum(subscripts, *xs, optimize=searcher),
        ]

    found = ts.jit(contractions)(*arrays)
    np.testing.assert_allclose(found, opt_einsum.contract(subscripts, *arrays))
    slope = ts.grad(lambda x: tree.contract([x, *arrays[1:]]))(arrays[0])
    np.testing.assert_allclose(np.vdot(slope, arrays[0]), found[0])


def test_the_ground_state_sample():
    found, exact = mps_ground_state.main()
    assert exact == pytest.approx(-5.14209063, abs=1e-8)
    assert exact < found < exact + 1e-4
