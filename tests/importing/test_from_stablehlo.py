"""`from_stablehlo`: where a text may come from, and the forms that JAX does not write."""

import platform
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensmith as ts
from tensmith.frontend.tracing import evaluate
from tests.importing.texts import module
from tests.support.compiled import run_compiled

X = np.array([3.0, -1.0, 2.0])
F64, I8, I64, I1 = (f"tensor<{name}>" for name in ("f64", "i8", "i64", "i1"))
SQUARE = module(["V"], "// größe\n%r = stablehlo.multiply %a, %a : V", "V")


def run(text, *arguments):
    results = evaluate(ts.from_stablehlo(text).graph, list(map(np.asarray, arguments)))
    return results[0] if len(results) == 1 else results


def test_text_bytes_and_files_as_editors_save_them(tmp_path):
    path = tmp_path / "my {model}.mlir"
    path.write_bytes(SQUARE.replace("\n", "\r\n").encode("utf-8-sig"))
    for source in SQUARE, "\ufeff" + SQUARE, path, str(path), path.read_bytes():
        assert_array_equal(run(source, X), X * X)
    path.write_bytes(SQUARE.encode("latin-1"))
    with pytest.raises(ts.StableHLOError, match="line 2 of .*mlir is not UTF-8"):
        ts.from_stablehlo(path)
    with pytest.raises(FileNotFoundError, match="absent.mlir"):
        ts.from_stablehlo("absent.mlir")


def test_a_portable_artifact(x64):
    import jax.export

    exported = jax.export.export(jax.jit(lambda a, b: jax.numpy.linalg.solve(a, b)))(np.eye(3), X)
    artifact = exported.mlir_module_serialized
    assert_allclose(run(artifact, np.diag(X), X * X), X)
    assert [input.name for input in ts.from_stablehlo(artifact).inputs] == ["a", "b"]
    with pytest.raises(ts.StableHLOError, match="damaged"):
        ts.from_stablehlo(artifact[: len(artifact) // 2])


def test_names_results_and_another_function():
    inputs = ['V loc("x")', "V", 'V loc("twice")', 'V loc("twice")', 'V loc("arg1")']
    body = "%t = stablehlo.tuple %a, %b : tuple<V, V>\n"
    body += "%r = stablehlo.tuple %t, %e : tuple<tuple<V, V>, V>"
    text = module(inputs, body, "tuple<tuple<V, V>, V>").replace("@main", "@other")
    program = ts.from_stablehlo(text, "other")
    assert [input.name for input in program.inputs] == ["x", "arg1", "arg2", "arg3", "arg4"]
    results = program(*(X + i for i in range(5)))
    assert type(results) is tuple
    assert_array_equal(results, [X, X + 1, X + 4])


def test_sizes_that_must_be_equal_get_one_name():
    open_ = "tensor<?xf64>"
    body = (
        f"%j = stablehlo.concatenate %b, %c, dim = 0 : ({open_}, {open_}) -> {open_}\n"
        f"%s = stablehlo.add %a, %b : {open_}\n%r = stablehlo.add %j, %d : {open_}"
    )
    program = ts.from_stablehlo(module([open_] * 4, body, open_))
    assert (
        repr(program.inputs) == "(arg0: f64[d0], arg1: f64[d0], arg2: f64[d2], arg3: f64[d0 + d2])"
    )


def test_our_own_text_comes_back_as_the_same_program():
    def function(x, a):
        total = ts.scan(lambda c, y: (ts.hypot(c, y), c), 1.0, ts.sort(x))[1]
        return x[x > 0].sum() + ts.linalg.solve(a, ts.cumsum(total)).max()

    program = ts.jit(ts.grad(function)).trace(ts.Spec("n"), ts.Spec(("n", "n")))
    read = ts.from_stablehlo(program.stablehlo())
    assert repr(read) == repr(program) and read.mlir() == program.mlir()


def counting(start, direction, bound, step, counter=I64):
    """Return a loop that multiplies `%a` into its carry at each step."""
    constants = "".join(
        f"%{name} = stablehlo.constant dense<{value}> : {counter}\n"
        for name, value in (("start", start), ("bound", bound), ("step", step))
    )
    loop = f"""%w:2 = stablehlo.while(%i = %start, %y = %a) : {counter}, {F64}
    cond {{
      %go = stablehlo.compare {direction}, %i, %bound : ({counter}, {counter}) -> {I1}
      stablehlo.return %go : {I1}
    }} do {{
      %j = stablehlo.add %step, %i : {counter}
      %z = stablehlo.multiply %y, %a : {F64}
      stablehlo.return %j, %z : {counter}, {F64}
    }}
    %r = stablehlo.negate %w#1 : {F64}"""
    return ts.from_stablehlo(module([F64], constants + loop, F64))


@pytest.mark.parametrize(
    "loop, steps, primitive",
    [
        ((2, "LT", 9, 3), 3, "scan"),
        ((2, "LE", 8, 3), 3, "scan"),
        ((5, "GE", -1, -2), 4, "scan"),
        ((5, "LT", 5, 1), 0, "negate"),
        ((0, "NE", 6, 2), 3, "while"),
        ((120, "LT", 126, 5, I8), 155, "while"),  # The counter wraps, three times.
    ],
)
def test_counted_loops(loop, steps, primitive):
    program = counting(*loop)
    assert primitive[:3] in [node.primitive.name[:3] for node in program.graph.nodes]
    [slope] = evaluate(program.grad("arg0").graph, [np.array(1.01)])
    assert_allclose(slope, -(steps + 1) * 1.01**steps)


def sorted_by(comparison, x):
    rows = f"tensor<{x.shape[0]}x{x.shape[1]}xf64>"
    body = f"""%r = "stablehlo.sort"(%a) ({{ ^bb0(%x: {F64}, %y: {F64}):
      {comparison} : ({F64}, {F64}) -> {I1}
      stablehlo.return %c : {I1}
    }}) {{dimension = 0 : i64, is_stable = true}} : ({rows}) -> {rows}"""
    return ts.from_stablehlo(module([rows], body, rows))(x)


def test_sorting_by_any_comparator():
    x = np.random.default_rng(0).integers(-4, 5, (13, 2)).astype(float)
    # `|x| < |y|`, in a form that has no key.
    comparison = f"""%s = stablehlo.add %x, %y : {F64}
      %p = stablehlo.multiply %s, %x : {F64}
      %q = stablehlo.multiply %s, %y : {F64}
      %c = stablehlo.compare LT, %p, %q"""
    expected = np.take_along_axis(x, np.argsort(abs(x), 0, kind="stable"), 0)
    assert_array_equal(sorted_by(comparison, x), expected)


def test_sorting_in_the_total_order():
    expected = np.array([[np.nan, np.inf, 1, 0.0, -0.0, -2, -np.inf, -np.nan]]).T
    result = sorted_by("%c = stablehlo.compare GT, %x, %y, TOTALORDER", np.roll(expected, 4)[::-1])
    assert result.tobytes() == expected.tobytes()


def test_a_window_that_sticks_out_loses_only_what_is_outside():
    body = f"""%r = "stablehlo.scatter"(%a, %b, %c) ({{ ^bb0(%x: {F64}, %y: {F64}):
      %s = stablehlo.multiply %x, %x : {F64}
      %t = stablehlo.add %s, %y : {F64}
      stablehlo.return %t : {F64}
    }}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
      scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}
      : (V, tensor<3xi8>, tensor<3x2xf64>) -> V"""
    text = module(["V", "tensor<3xi8>", "tensor<3x2xf64>"], body, "V")
    result = run(text, X, np.int8([-1, 2, 0]), [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    assert_array_equal(result, [(3**2 + 2) ** 2 + 5, 1 + 6, 2**2 + 3])


def test_older_operations():
    matrix = "tensor<3x3xf64>"
    body = f"""%l = stablehlo.cholesky %a, lower = false : {matrix}
    %x = "stablehlo.triangular_solve"(%l, %a) {{left_side = false, lower = false,
      unit_diagonal = false, transpose_a = #stablehlo<transpose TRANSPOSE>}}
      : ({matrix}, {matrix}) -> {matrix}
    %d = stablehlo.dot %x, %b : ({matrix}, V) -> V
    %r = "stablehlo.map"(%d, %b) ({{ ^bb0(%p: {F64}, %q: {F64}):
      %s = stablehlo.subtract %p, %q : {F64}
      stablehlo.return %s : {F64}
    }}) {{dimensions = array<i64: 0>}} : (V, V) -> V"""
    a = np.triu(np.outer(X, X) + np.eye(3))
    upper = np.linalg.cholesky(a, upper=True)
    assert_allclose(run(module([matrix, "V"], body, "V"), a, X), a @ np.linalg.inv(upper.T) @ X - X)


def test_operations_that_broadcast():
    rows, mask = "tensor<3x3xf64>", "tensor<3x3xi1>"
    body = f"""%m = stablehlo.broadcast %a, sizes = [3] : (V) -> {rows}
    %d = chlo.broadcast_subtract %m, %a {{broadcast_dimensions = array<i64: 0>}}
      : ({rows}, V) -> {rows}
    %c = chlo.broadcast_compare %d, %b {{comparison_direction = #chlo<comparison_direction GT>}}
      : ({rows}, {F64}) -> {mask}
    %r = chlo.broadcast_select %c, %d, %a : ({mask}, {rows}, V) -> {rows}"""
    differences = X - X[:, None]
    expected = np.where(differences > 1, differences, X)
    assert_array_equal(run(module(["V", F64], body, rows), X, 1.0), expected)


def test_a_fused_product_is_rounded_once():
    rows = "tensor<40xf64>"
    body = f'%r = "stablehlo.fma"(%a, %b, %c) : ({rows}, {rows}, {rows}) -> {rows}'
    program = ts.from_stablehlo(module([rows] * 3, body, rows))
    a, b, c = np.random.default_rng(0).normal(size=(3, 40))
    c[::2] = -(a * b)[::2]
    exact = [
        float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a, b, c, strict=True)
    ]
    a[0], exact[0] = np.inf, np.inf * b[0]
    assert_array_equal(evaluate(program.graph, [a, b, c])[0], exact)
    for backend in "tuned", "iree":
        assert_array_equal(program.with_backend(backend)(a, b, c), exact)
    if platform.machine() == "x86_64":
        assert_allclose(run_compiled(program.graph, a, b, c, target="x86-64")[0], exact, 1e-7)
    slopes = evaluate(program.vjp(["arg0", "arg1", "arg2"]).graph, [b, b, c, c])
    assert_array_equal(slopes, [b * c, b * c, c])


def test_what_jax_donates_is_not_written(x64):
    import jax

    text = jax.jit(lambda x: x + 1, donate_argnums=0).lower(X).as_text()
    assert "tf.aliasing_output" in text or "jax.buffer_donor" in text
    assert_array_equal(ts.from_stablehlo(text)(given := X.copy()), X + 1)
    assert_array_equal(given, X)


def test_the_command_line(tmp_path):
    scalar = module([f'{F64} loc("x")'], f"%r = stablehlo.multiply %a, %a : {F64}", F64)
    (tmp_path / "model.mlir").write_text(SQUARE + scalar.replace("@main", "@loss"))
    command = [sys.executable, "-m", "tensmith", "compile", "--target", "host", "-o", "model.vmfb"]
    subprocess.run([*command, "model.mlir:loss", "--grad", "x"], cwd=tmp_path, check=True)
    assert ts.runtime.load(tmp_path / "model.vmfb")["main"](x=4.0) == 8
    (tmp_path / "model.mlir").write_text(SQUARE.replace("multiply", "multipy"))
    failed = subprocess.run([*command, "model.mlir"], cwd=tmp_path, capture_output=True, text=True)
    assert failed.returncode == 1 and "line 3 of model.mlir" in failed.stderr


@pytest.mark.parametrize(
    "whole, parts, z",
    [
        ("tensor<2xcomplex<f64>>", "tensor<2x2xcomplex<f32>>", np.array([1.5 - 2.25j, 0.1j])),
        ("tensor<2xf64>", "tensor<2x64xi1>", X[:2]),
    ],
)
def test_the_bits_of_complex_numbers_and_bools(whole, parts, z):
    bits = np.unpackbits(z.view("u1"), bitorder="little") == 1
    expected = (z.view("c8") if z.dtype.kind == "c" else bits).reshape(2, -1)
    for before, after, given, wanted in (whole, parts, z, expected), (parts, whole, expected, z):
        body = f"%r = stablehlo.bitcast_convert %a : ({before}) -> {after}"
        assert_array_equal(run(module([before], body, after), given), wanted, strict=True)


def test_batch_normalisation():
    x, seed = np.random.default_rng(0).normal(size=(2, 4, 3))
    rows, options = "tensor<4x3xf64>", "{epsilon = 0.5 : f32, feature_index = 1 : i64}"

    def applied(name, types, results, *arguments):
        operands = ", ".join(f"%{letter}" for letter in "abcde"[: len(types)])
        signature = f"({', '.join(types)}) -> ({', '.join(results)})"
        body = f'%r:3 = "stablehlo.batch_norm_{name}"({operands}) {options} : {signature}'
        return run(module(types, body, *results), *arguments)

    def normalised(x, scale, offset):
        return (x - x.mean(0)) / np.sqrt(x.var(0) + 0.5) * scale + offset

    results = [rows, "V", "V"]
    y, mean, variance = applied("training", results, results, x, X, -X)
    assert_allclose(y, normalised(x, X, -X))
    slopes = applied("grad", [*results, "V", rows], results, x, X, mean, variance, seed)
    for got, wanted in zip(slopes, ts.vjp(normalised, x, X, -X)[1](seed), strict=True):
        assert_allclose(got, wanted)
