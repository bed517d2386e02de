"""Small modules, for the tests of what JAX does not write."""

import re

V = "tensor<3xf64>"


def module(inputs, body, *results, more=""):
    """Return `main`, whose inputs are `%a`, `%b`, ..., and whose first result is `%r`, or `%r#0`.

    `V` in the body is a vector of three doubles. The body starts on line 2.
    """
    declared = ", ".join(f"%{name}: {type}" for name, type in zip("abcdef", inputs, strict=False))
    returned = ", ".join(f"%r#{i}" for i in range(len(results)))
    types = ", ".join(results)
    text = f"func.func @main({declared}) -> ({types}) {{\n{body}\nreturn {returned} : {types}\n}}\n"
    return re.sub(r"\bV\b", V, text + more)


def composite(name, attributes, inputs, *results, more=""):
    """Return a module that claims to hold one of our primitives."""
    operands = ", ".join(f"%{name}" for name in "abcdef"[: len(inputs)])
    signature = f"({', '.join(inputs)}) -> ({', '.join(results)})"
    body = (
        f'%r:{len(results)} = stablehlo.composite "tensmith.{name}" {operands} '
        f"{{composite_attributes = {{{attributes}}}, decomposition = @same}} : {signature}"
    )
    decomposition = module(inputs, body.replace("@same", "@main"), *results)
    return module(inputs, body, *results, more=decomposition.replace("@main", "@same", 1) + more)
