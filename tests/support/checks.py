"""Checkers that take a table of cases through every way of running a function.

A case is written once, against a namespace `xp`, and is compared with the same call on NumPy.
"""

import dataclasses
import warnings
import zlib
from collections.abc import Callable

import numpy as np
import pytest

import tensmith as ts
from tensmith.frontend import sizes, tracing
from tensmith.frontend.graph import Type
from tests.support import derivative_checks

LENGTH = 5


@dataclasses.dataclass(frozen=True)
class Input:
    """Random values from `low` to `high`, passed through `prepare`. A size "n" is symbolic."""

    shape: tuple
    dtype: object = np.float64
    low: float = -2.0
    high: float = 2.0
    prepare: Callable = np.asarray

    def type(self, n):
        return Type([n if size == "n" else size for size in self.shape], self.dtype)

    def sample(self, rng, n):
        shape, kind = self.type(n).shape, np.dtype(self.dtype).kind
        if kind in "iu":
            values = rng.integers(self.low, self.high, shape, self.dtype)
        else:
            values = rng.uniform(self.low, self.high, (2, *shape))
            values = {"b": values[0] > 0, "f": values[0], "c": values[0] + 1j * values[1]}[kind]
        return np.array(self.prepare(np.asarray(values, self.dtype)), self.dtype)


@dataclasses.dataclass(frozen=True)
class Case:
    """`function(xp, *arrays)`, with `reference(*arrays)` if NumPy has no such call.

    `smooth` is false where finite differences mean nothing. "n" is bound from `least` up.
    """

    name: str
    function: Callable
    inputs: tuple
    reference: Callable | None = None
    smooth: bool = True
    least: int = 0
    tolerance: float = 1.0

    def arguments(self, n=LENGTH, seed=0):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), n, seed])
        return [spec.sample(rng, n) for spec in self.inputs]

    def ours(self, *arrays):
        return leaves(self.function(ts, *arrays))

    def expected(self, *arrays):
        arrays = [x.copy() for x in arrays]
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            result = self.reference(*arrays) if self.reference else self.function(np, *arrays)
        return [np.asarray(x) for x in leaves(result)]

    @property
    def lengths(self):
        symbolic = any("n" in spec.shape for spec in self.inputs)
        return sorted({self.least, max(self.least, 1), LENGTH}) if symbolic else [LENGTH]


def leaves(result):
    if isinstance(result, (tuple, list)):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def each(cases):
    """Parametrise a test over `case`."""
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def assert_same(found, expected, case):
    """Shapes and dtypes are equal, and values are too, to 64 ulp of the largest."""
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), case.name
        if theirs.dtype.kind in "fc":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            error = 64 * np.finfo(theirs.dtype).eps * case.tolerance * scale
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=error, err_msg=case.name)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=case.name)


def check_uncompiled(case):
    """The results are NumPy's, the caller owns them, and the arguments are unchanged."""
    for n in case.lengths:
        arguments = case.arguments(n)
        results = case.ours(*arguments)
        assert_same(results, case.expected(*arguments), case)
        for result in results:
            assert type(result) is np.ndarray and result.flags.writeable
            assert not any(np.shares_memory(result, x) for x in arguments)
        for argument, original in zip(arguments, case.arguments(n), strict=True):
            np.testing.assert_array_equal(argument, original)


def traced(function, case):
    """Trace `function` once, with a symbolic size, and return what evaluates it at any size."""
    types = [spec.type(sizes.symbol("n")) for spec in case.inputs]
    graph = tracing.trace_closed(lambda *xs: leaves(function(*xs)), types)
    graph.verify()
    return lambda n, arrays: tracing.evaluate(tracing.specialise(graph, {"n": n}), arrays)


def check_symbolic(case, xp=ts):
    """One graph is right at each size. With `xp=np`, plain NumPy calls are what is traced."""
    run = traced(lambda *xs: case.function(xp, *xs), case)
    for n in case.lengths:
        assert_same(run(n, case.arguments(n)), case.expected(*case.arguments(n)), case)


def check_vmap(case):
    """Mapping over all the arguments, and over each alone, gives what a loop gives."""
    count, samples = len(case.inputs), [case.arguments(seed=seed) for seed in range(3)]
    for mapped in {tuple(range(count)), *((i,) for i in range(count))} - {()}:
        rows = [[row[i] if i in mapped else samples[0][i] for i in range(count)] for row in samples]
        stacked = [
            np.stack(xs, -1) if i in mapped else xs[0]
            for i, xs in enumerate(zip(*rows, strict=True))
        ]
        axes = tuple(-1 if i in mapped else None for i in range(count))
        looped = zip(*(case.expected(*row) for row in rows), strict=True)
        assert_same(ts.vmap(case.ours, axes)(*stacked), [np.stack(xs) for xs in looped], case)


def _doubles(xs):
    return [i for i, x in enumerate(xs) if x.dtype in (np.float64, np.complex128)]


def is_differentiable(case):
    """Tell whether the case is smooth, and takes and gives something in double precision."""
    arguments = case.arguments()
    return case.smooth and bool(_doubles(arguments)) and bool(_doubles(case.expected(*arguments)))


def _of_doubles(case, arguments):
    """Return the case as a function from its double precision arguments to such results."""
    varied = _doubles(arguments)

    def function(*xs):
        given = dict(zip(varied, xs, strict=True))
        results = case.ours(*[given.get(i, x) for i, x in enumerate(arguments)])
        return [results[i] for i in _doubles(results)]

    return function, [arguments[i] for i in varied]


def gradient(case):
    """Return the function that gives the gradient of a sum over the case's results."""

    def compute(*arguments):
        function, varied = _of_doubles(case, arguments)
        results, pullback = ts.vjp(function, *varied)
        return list(pullback([ts.square(result) for result in results]))

    return compute


def check_derivatives(case, *, composite=False):
    """Both modes are right to second order, and the gradient takes a symbolic size.

    A long `composite` has no transpose rule of its own, so its reverse mode shows both.
    """
    modes = ["reverse"] if composite else ["forward", "reverse"]
    function, arguments = _of_doubles(case, case.arguments())
    derivative_checks.check_derivatives(function, arguments, modes=modes, name=case.name)
    run = traced(gradient(case), case)
    for n in case.lengths:
        assert_same(run(n, case.arguments(n)), gradient(case)(*case.arguments(n)), case)


def check_compiled(cases, *, dynamic=False, gradients=False):
    """Compile the cases as one module: for one size, or if `dynamic` for all sizes at once.

    With `gradients`, their gradients are compiled instead, and compared with uncompiled ones.
    """
    least = max(case.least for case in cases)
    functions = [gradient(case) if gradients else case.ours for case in cases]

    def together(groups):
        return [function(*group) for function, group in zip(functions, groups, strict=True)]

    compiled = ts.jit(together)
    if dynamic:
        specs = [[ts.Spec(spec.shape, spec.dtype) for spec in case.inputs] for case in cases]
        compiled = compiled.trace(specs).prepare(dynamic=True)
    for n in sorted({least, max(least, 1), LENGTH, 19}) if dynamic else [LENGTH]:
        groups = [case.arguments(n) for case in cases]
        for case, group, found in zip(cases, groups, compiled(groups), strict=True):
            assert_same(found, (gradient(case) if gradients else case.expected)(*group), case)
