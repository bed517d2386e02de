"""A text that is malformed, too large or lying is refused quickly, with its cause and its line."""

import inspect

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend.library import all_primitives
from tensmith.frontend.tracing import PRIMITIVES
from tensmith.lowering.stablehlo.read.foreign import claims, screening
from tests.importing.texts import composite, module

NEGATE = "%r = stablehlo.negate %a : V"
M, I64 = "tensor<3x3xf64>", "tensor<i64>"


def calls(count, width):
    """Return functions of which each calls the next `width` times."""

    def function(i):
        lines = [f"%r{j or ''} = call @f{i + 1}(%a) : (V) -> V" for j in range(width)]
        return module(["V"], "\n".join(lines) if i < count else NEGATE, "V")

    return "".join(
        function(i).replace("@main", f"@f{i}" if i else "@main") for i in range(count + 1)
    )


def nested_reductions(depth):
    scalar, body = "tensor<f64>", ""
    for i in range(depth):
        last = f"%r{i - 1}" if i else f"%x{i}"
        body = (
            f'%r{i} = "stablehlo.reduce"(%a, %a) ({{ '
            f"^bb0(%x{i}: {scalar}, %y{i}: {scalar}): {body} "
            f"stablehlo.return {last} : {scalar} }}) {{dimensions = array<i64>}} "
            f": ({scalar}, {scalar}) -> {scalar}"
        )
    return module([scalar], f"{body}\n%r = stablehlo.negate %r{depth - 1} : {scalar}", scalar)


def aliases(count, width):
    lines = [f"#a{i + 1} = [{', '.join([f'#a{i}'] * width)}]\n" for i in range(count)]
    return "#a0 = [1]\n" + "".join(lines) + module(["V"], NEGATE, "V")


def custom_call(target, attributes="", inputs=(M,), result=M):
    operands = ", ".join(f"%{name}" for name in "abc"[: len(inputs)])
    body = f"%r = stablehlo.custom_call @{target}({operands}) {{{attributes}}}"
    return module(inputs, f"{body} : ({', '.join(inputs)}) -> {result}", result)


BAD = {
    "empty": ("", "no function @main"),
    "prose": ("Dear reader,\nthis is no module", "not valid.*line 1 of"),
    "cut short": (module(["V"], NEGATE, "V")[:-20], "not valid.*line 3 of"),
    "wrong type": (module(["V"], "%r = stablehlo.add %a, %a : tensor<4xf64>", "V"), "line 2 of"),
    "surrogate": ("{\n\ud800", "character.*line 2 of"),
    "unknown operation": (module(["V"], '%r = "my.op"(%a) : (V) -> V', "V"), "my.op: .*line 2 of"),
    "misspelt": (module(["V"], "%r = stablehlo.negat %a : V", "V"), "stablehlo.negat.*line 2 of"),
    "unknown call": (custom_call("magic"), "@magic is not supported.*line 2 of"),
    "callback": (custom_call("xla_ffi_python_cpu_callback"), "from_jax.*EQX_ON_ERROR=nan.*line 2"),
    "half": (
        module(["tensor<bf16>"], "%r = stablehlo.negate %a : tensor<bf16>", "tensor<bf16>"),
        "bf16.*line 1 of",
    ),
    "unranked": (custom_call("Sharding", "", ["tensor<*xf64>"]), "known rank.*line 1 of"),
    "recursion": (module(["V"], "%r = call @main(%a) : (V) -> V", "V"), "calls itself.*line 1 of"),
    "no option": (custom_call("lapack_dpotrf_ffi"), "lacks the option 'uplo'.*line 2 of"),
    "no operand": (custom_call("lapack_dgetrf_ffi", "", []), "operands.*line 2 of"),
    "no matrix": (custom_call("lapack_dgeqrf_ffi", "", ["V"]), "expected a matrix.*line 2 of"),
    "doubling calls": (calls(40, 2), "2,000,000 operations once its calls are inlined.*line"),
    "deep calls": (calls(500, 1), "nest more than 100 deep.*line"),
    "nested bodies": (nested_reductions(40), "nests reductions.*line 1 of"),
    "deep brackets": ("\n#a = " + "[" * 10**6, "brackets nest more than 256 deep.*line 2 of"),
    "deep aliases": (aliases(1000, 1), "alias #a256 .*line 257 of"),
    "doubling aliases": (aliases(60, 2), "alias #a.* stand for more than"),
    "deep without brackets": (
        f"#a = affine_map<(i) -> ({'- ' * 10**6}i)>\n",
        "stops MLIR's parser",
    ),
    "many axes": (custom_call("Sharding", "", [f"tensor<{'1x' * 65}f64>"]), "65 axes"),
}
LIES = {
    "operands": (composite("exp", "", ["V", "V"], "V"), "takes 1 operands"),
    "result": (composite("exp", "", ["V"], M), "gives f64.3., and declares"),
    "attribute": (composite("erf", "order = 2", ["V"], "V"), "takes the attributes"),
    "axis": (composite("argreduce", 'op = "max", axis = -1', [M], "tensor<3x3x3xi64>"), "'axis'"),
    "op": (composite("cumulative", 'op = "xor", axis = 0, reverse = true', ["V"], "V"), "'op'"),
    "kind": (composite("qr", 'mode = "raw"', [M], M, M), "'mode' cannot be 'raw'"),
    "window": (composite("slice", "starts = [1], shape = [3], steps = [1]", ["V"], "V"), "range"),
    "axes": (composite("broadcast", "shape = [3, 3], axes = [-1]", ["V"], M), "'axes'"),
    "expansion": (
        composite("column_product", "outer = false", [M, "tensor<4x3xf64>"], M),
        "operands",
    ),
    "free size": (composite("size", 'size = {size = "n"}', [], I64), "gives the size n a value"),
    "free length": (composite("size", 'size = {size = "?0"}', [], I64), "gives the size .0 a"),
    "long size": (
        composite("size", 'size = {size = ["mul"' + ', ["add", "a", "b"]' * 99 + "]}", [], I64),
        "4096 terms",
    ),
    "own body": (composite("checkpoint", "body = {graph = @main}", ["V"], "V"), "calls itself"),
    "body": (
        composite(
            "checkpoint",
            "body = {graph = @f}",
            [M],
            "V",
            more=module(["V"], NEGATE, "V").replace("@main", "@f"),
        ),
        "has the type",
    ),
}


@pytest.mark.parametrize("text, message", [*BAD.values(), *LIES.values()], ids=[*BAD, *LIES])
def test_refused(text, message):
    with pytest.raises(ts.TensmithError, match=message):
        ts.from_stablehlo(text)


def test_a_text_past_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(screening, "MAX_BYTES", 10)
    (tmp_path / "large.mlir").write_text(module(["V"], NEGATE, "V"))
    with pytest.raises(ts.LimitError, match="the limit is 10.*large.mlir"):
        ts.from_stablehlo(tmp_path / "large.mlir")


def test_a_huge_splat_takes_no_memory():
    def corner(size):
        whole = f"tensor<{size}x{size}xcomplex<f64>>"
        body = f"%c = stablehlo.constant dense<(2.0, 1.0)> : {whole}\n"
        body += f"%r = stablehlo.negate %c : {whole}"
        return ts.from_stablehlo(module([], body, whole))

    assert corner(10**6).graph.output_types[0].size == 10**12
    with pytest.raises(ts.LimitError):
        corner(10**8)()


@pytest.mark.parametrize("size", [3, 40])
def test_a_solve_with_rows_that_are_no_permutation_stays_in_bounds(size):
    matrix, rows = f"tensor<{size}x{size}xf64>", f"tensor<{size}xi64>"
    solve = ts.from_stablehlo(
        composite("solve", "transpose = false", [matrix, matrix, rows, matrix], matrix)
    )
    b = np.arange(float(size * size)).reshape(size, size)
    x = solve(np.eye(size), np.eye(size), np.resize([2**40, -(2**40)], size), b)
    np.testing.assert_array_equal(x, b[np.resize([-1, 0], size)])


def test_the_parameters_of_every_primitive_are_known():
    """Any that `claims.PARAMETERS` lacks must be a flag, or a text that holds it is refused."""
    all_primitives.load()
    with_kernels = {name for name, primitive in PRIMITIVES.items() if primitive.expansion is None}
    for name in with_kernels - claims.PARAMETERS.keys():
        for parameter in inspect.signature(PRIMITIVES[name].type_rule).parameters.values():
            if parameter.kind is parameter.KEYWORD_ONLY:
                assert parameter.annotation in ("bool", parameter.empty), (name, parameter)
