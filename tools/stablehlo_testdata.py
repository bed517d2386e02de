"""Run StableHLO's own test programs, and list those that fail by cause.

    python tools/stablehlo_testdata.py FOLDER [PATTERN ...] [--numpy]

FOLDER is `stablehlo/testdata` of github.com/openxla/stablehlo. Each program there computes from
`@inputs`, and passes its results and `@expected` to checks. Here the inputs become arguments, so
that constant folding cannot answer for the code generator, and the checks become results. Programs
that upstream disables, or that need a dtype which we lack, are counted apart.
"""

from __future__ import annotations

import argparse
import collections
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensmith as ts
from tensmith.frontend.graph import Graph
from tensmith.frontend.tracing import evaluate, interpret
from tensmith.lowering.stablehlo.read.module import read_module

# Programs to a compiled module, which spares most of the compiler's starts.
TOGETHER = 40
OTHER_DTYPES = re.compile(r"[<x](?:b?f16|f8\w*|u?i[24])>")
INPUTS = re.compile(r"( *%\w+)(?::\d+)? = call @inputs\(\) : \(\) -> \(?(.*?)\)?\n")
CHECK = re.compile(r" *stablehlo.custom_call @check\.(\w+)\((\S+), (\S+)\).*: \((tensor\S*), .*\n")
MAIN = re.compile(r"func.func public @main\(\).*\n((?:.*\n)*?)    return .*\n")


class Test(NamedTuple):
    name: str
    graph: Graph
    inputs: list[Any]
    checks: list[str]


def load(path: Path) -> Test:
    """Rewrite `main` to take the inputs, and to return both operands of each check."""
    text = path.read_text()
    [main] = MAIN.finditer(text)
    body, parameters, inputs = main[1], [], []
    if call := INPUTS.search(body):
        types, result = call[2].split(", "), call[1].strip()
        parameters = [f"%input{i}: {type}" for i, type in enumerate(types)]
        uses = re.compile(rf"{result}(?:#(\d+))?(?![\w#])")
        body = uses.sub(lambda use: f"%input{use[1] or 0}", body.replace(call[0], ""))
        inputs = evaluate(read_module(text, "inputs").graph, [])
    checks = CHECK.findall(body)
    values = ", ".join(value for _, *pair, _ in checks for value in pair)
    types = ", ".join(type for *_, type in checks for _ in range(2))
    header = f"func.func public @main({', '.join(parameters)}) -> ({types}) {{\n"
    text = text.replace(main[0], f"{header}{CHECK.sub('', body)}return {values} : {types}\n")
    return Test(path.stem, ts.from_stablehlo(text).graph, inputs, [check[0] for check in checks])


def ulps_apart(a: Any, b: Any) -> Any:
    """Count the floats between the elements of two real arrays. Two NaNs are equal."""
    ordered = [np.abs(x).view(f"i{x.itemsize}").astype(object) for x in (a, b)]
    ordered = [
        np.where(np.signbit(x), -bits, bits) for x, bits in zip((a, b), ordered, strict=True)
    ]
    finite = np.isfinite(a) & np.isfinite(b)
    same = (a == b) | np.isnan(a) & np.isnan(b)
    return np.where(same, 0, np.where(finite, abs(ordered[0] - ordered[1]), np.inf))


def fault(check: str, got: Any, expected: Any) -> str | None:
    """Apply a check as StableHLO's interpreter does, and say what is wrong."""
    if np.array_equal(got, expected, equal_nan=got.dtype.kind in "fc"):
        return None
    if got.dtype.kind not in "fc":
        return "wrong"
    a, b = (np.stack([np.ravel(x.real), np.ravel(x.imag)]) for x in (got, expected))
    ulps = ulps_apart(a, b)
    error = np.abs(a[ulps > 0] - b[ulps > 0]).max(initial=0)
    if {"expect_close": ulps.max() <= 3, "expect_almost_eq": error <= 1e-3}.get(check):
        return None
    largest = np.abs(b[np.isfinite(b)]).max(initial=0)
    relative = error / np.spacing(largest)
    return "rounding: within 16 ulp of the largest entry" if relative <= 16 else "wrong"


def with_numpy(tests: Sequence[Test]) -> list[list[Any]]:
    return [evaluate(test.graph, test.inputs) for test in tests]


def compiled(tests: Sequence[Test]) -> list[list[Any]]:
    def together(inputs: list[list[Any]]) -> list[list[Any]]:
        return [interpret(test.graph, own) for test, own in zip(tests, inputs, strict=True)]

    results: list[list[Any]] = ts.jit(together)([test.inputs for test in tests])
    return results


def outcomes(
    tests: Sequence[Test], run: Callable[[Sequence[Test]], list[list[Any]]]
) -> Iterator[tuple[str, str | None]]:
    """Yield each test's name and fault. A group that cannot run is halved, to find the culprit."""
    try:
        results = run(tests)
    except Exception as error:
        if len(tests) == 1:
            yield tests[0].name, f"does not run: {error!r}"[:200]
            return
        for half in tests[: len(tests) // 2], tests[len(tests) // 2 :]:
            yield from outcomes(half, run)
        return
    for test, values in zip(tests, results, strict=True):
        faults = map(fault, test.checks, values[::2], values[1::2])
        yield test.name, next(filter(None, faults), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="as in 'scatter_*'")
    parser.add_argument("--numpy", action="store_true", help="use the NumPy rules, uncompiled")
    options = parser.parse_args()
    paths = sorted(
        {x for pattern in options.patterns for x in options.folder.glob(f"{pattern}.mlir")}
    )
    ours = [path for path in paths if not OTHER_DTYPES.search(path.read_text())]
    enabled = [path for path in ours if "RUN-DISABLED" not in path.read_text()]
    failures = collections.defaultdict(list)
    for first in range(0, len(ours), TOGETHER):
        tests = []
        for path in ours[first : first + TOGETHER]:
            try:
                tests.append(load(path))
            except ts.TensmithError as error:
                failures[f"not read: {error}"[:200]].append(path.stem)
        for name, cause in outcomes(tests, with_numpy if options.numpy else compiled):
            if cause:
                failures[cause].append(name)
    counted = {path.stem for path in enabled}
    for cause, names in failures.items():
        print(f"{cause} ({len(names)})")
        print(*(f"  {name}{'' if name in counted else ' (disabled)'}" for name in names), sep="\n")
    passed = len(counted.difference(*failures.values()))
    print(f"{len(paths)} programs, {len(ours)} in our dtypes, {len(counted)} of those enabled")
    print(f"{passed} of {len(counted)} pass")
    return passed < 0.98 * len(counted)


if __name__ == "__main__":
    sys.exit(main())
