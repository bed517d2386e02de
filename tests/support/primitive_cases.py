"""Calls of the strict primitives, for the tests of their rules and of what lowers them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives import indexing as ix
from tensmith.frontend.primitives import shape as s
from tensmith.frontend.primitives.fourier import fft
from tensmith.frontend.primitives.reduction import argreduce, cumulative, reduce
from tensmith.frontend.tracing import PRIMITIVES, trace_closed, type_of


class Case(NamedTuple):
    name: str
    function: Callable
    arguments: list

    def graph(self):
        return trace_closed(lambda *xs: [self.function(*xs)], map(type_of, self.arguments))


_rng = np.random.default_rng(0)


def real(*shape):
    return np.asarray(_rng.uniform(0.15, 0.85, shape) * _rng.choice([-1, 1], shape))


def complex_(*shape):
    return np.asarray(real(*shape) + 1j * real(*shape))


def index(values):
    return np.array(values, np.int64)


_ENTIRE = "neg abs exp exp2 expm1 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh"


def _elementwise():
    for draw in (real, complex_):
        kind = draw.__name__
        for name in _ENTIRE.split():
            yield Case(f"{name} {kind}", PRIMITIVES[name].bind, [draw(5)])
        for name in "sqrt log log2 log10 acosh".split():
            x = abs(draw(5)) + 1 if draw is real else draw(8)
            yield Case(f"{name} {kind}", PRIMITIVES[name].bind, [x])
        for name in "add sub mul scale div".split():
            yield Case(f"{name} {kind}", PRIMITIVES[name].bind, [draw(5), draw(5)])
        yield Case(f"pow {kind}", e.pow_, [draw(5) + 1, draw(5)])
        for n in (-3, 0, 1, 2, 7):
            yield Case(f"power {n} {kind}", lambda x, n=n: e.integer_pow(x, n), [draw(5) + 1.5])
        yield Case(f"select {kind}", e.select, [real(5) > 0, draw(5), draw(5)])
    for name in "cbrt sign floor ceil trunc round".split():
        yield Case(name, PRIMITIVES[name].bind, [3 * real(5)])
    for name in "max min atan2 hypot copysign remainder floor_divide complex".split():
        yield Case(name, PRIMITIVES[name].bind, [3 * real(8), real(8)])
    for name in ("real", "imag", "conj"):
        yield Case(name, PRIMITIVES[name].bind, [complex_(5)])
    yield Case("convert", lambda x: e.convert(x, np.complex128), [real(5)])
    zeros = np.array([0.0, 0.0, 0.5])
    yield Case("mul at zeros", e.mul, [zeros, zeros[::-1].copy()])
    yield Case("pow at zeros", lambda x: e.pow_(x, np.array([0.0, 1, 2, 3])), [np.zeros(4)])


def _moves():
    window = (1, 4), (2, 3), (1, -2)
    for draw in (real, complex_):
        for name, function, arguments in [
            ("broadcast", lambda x: s.broadcast(x, (2, 4, 3), (0, 2)), [draw(2, 3)]),
            ("broadcast_to", lambda x: s.broadcast_to(x, (2, 4, 3)), [draw(4, 1)]),
            ("reshape", lambda x: s.reshape(x, (3, 4)), [draw(2, 6)]),
            ("transpose", lambda x: s.transpose(x, (2, 0, 1)), [draw(2, 3, 4)]),
            ("slice", lambda x: s.slice(x, *window), [draw(3, 5)]),
            ("empty slice", lambda x: s.slice(x, (9, 0), (0, 2), (1, 1)), [draw(3, 5)]),
            ("update", lambda x, u: s.update_slice(x, u, *window[::2]), [draw(3, 5), draw(2, 3)]),
            ("flip in", lambda x, u: s.update_slice(x, u, (3,), (-1,)), [draw(5), draw(3)]),
            ("concatenate", lambda *xs: s.concatenate(xs, 1), [draw(2, n) for n in (1, 0, 3)]),
        ]:
            yield Case(f"{name} {draw.__name__}", function, arguments)
    for starts in [(1, 2), (-4, 99)]:
        at = list(map(index, starts))
        for shape in [(2, 2), (1, 5)]:
            yield Case(
                f"dynamic_slice {starts} {shape}",
                lambda x, *at, shape=shape: ix.dynamic_slice(x, *at, shape=shape),
                [real(4, 5), *at],
            )
            arguments = [real(4, 5), real(*shape), *at]
            yield Case(f"dynamic_update {starts} {shape}", ix.dynamic_update_slice, arguments)


def _indexed():
    for name, indices in {
        "rows": [index([[2, 0, 2], [-1, 7, 2]])],
        "pairs": [index([1, 1, 0, 5, 1, 2]), index([2, 2, 0, 1, -3, 1])],
        "one": [index(1)],
        "outside": [index(9)],
        "none": [index([])],
    }.items():
        shape = indices[0].shape + (4, 3, 2)[len(indices) :]
        yield Case(f"gather {name}", ix.gather, [real(4, 3, 2), *indices])
        for mode in ("set", "add", "mul", "min", "max"):
            for draw in (real, complex_) if mode in ("add", "mul") else (real,):
                yield Case(
                    f"scatter {mode} {name} {draw.__name__}",
                    lambda *xs, mode=mode: ix.scatter(*xs, mode=mode),
                    [draw(4, 3, 2), draw(*shape), *indices],
                )
    updates = np.array([0, 2, 0, 0, 3, 0, 0, 0, 0, 0.5])
    arguments = [np.array([2.0, 3, 5, 0]), updates, index([0, 0, 1, 1, 1, 2, 2, 2, 3, 3])]
    yield Case("scatter mul at zeros", lambda *xs: ix.scatter(*xs, mode="mul"), arguments)


def _reductions():
    holes = np.array([[0, 2, 3, 0.5], [2, 0, 0, 3], [0, 0, 0, 2], [0.5, 1.5, 2, 0]])
    for op in ("sum", "prod", "max", "min"):
        inputs = {"real": real(2, 5, 3)}
        if op in ("sum", "prod"):
            inputs.update(complex=complex_(2, 3, 2), zeros=holes[..., None], empty=real(2, 0, 3))
        for name, x in inputs.items():
            for axes in [(1,), (0, 2)]:
                yield Case(
                    f"{op} {axes} {name}", lambda x, op=op, axes=axes: reduce(x, op, axes), [x]
                )
            for back in (False, True):
                yield Case(
                    f"running {op} {back} {name}",
                    lambda x, op=op, back=back: cumulative(x, op, 1, back),
                    [x],
                )
    yield Case("argmax", lambda x: argreduce(x, "max", 0), [real(4, 3)])
    for n in (1, 6, 7):
        for kind, x in {
            "forward": complex_(n, 2),
            "backward": complex_(n, 2),
            "real": real(n, 2),
            "hermitian": complex_(n // 2 + 1, 2),
        }.items():
            yield Case(f"fft {kind} {n}", lambda x, kind=kind, n=n: fft(x, kind, 0, n), [x])


# Smooth where they are called, in double precision.
CASES = [*_elementwise(), *_moves(), *_indexed(), *_reductions()]
