"""Arguments that cover each function's range, and its error there against mpmath, in ulp."""

import functools
import math
import zlib

import mpmath as mp
import numpy as np

from tensmith.frontend.graph import Type
from tensmith.frontend.tracing import find_primitive, trace_closed
from tests.support.compiled import run_compiled

mp.mp.prec = 120


class Sampler:
    """Seeded arguments of one dtype. Each method gives `count` of them."""

    def __init__(self, name, dtype, count):
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self.info, self.count = np.finfo(dtype), count
        self.tiny, self.max, self.eps = map(float, (self.info.tiny, self.info.max, self.info.eps))
        self.log_max = math.log(self.max)

    def between(self, low, high):
        return self.random.uniform(low, high, self.count)

    def signed(self, x):
        return x * self.random.choice([-1, 1], self.count)

    def sizes(self, low=None, high=None):
        """Positive numbers, with every magnitude equally likely."""
        low, high = math.log(low or self.tiny), math.log(high or self.max)
        return np.exp(self.between(low + 1e-6, high - 1e-6))

    def anywhere(self, high=None):
        return self.signed(self.sizes(high=high))

    def near(self, centre):
        return centre + self.signed(self.sizes(self.eps, 0.5))

    def mix(self, *kinds):
        return np.choose(np.arange(self.count) % len(kinds), kinds)

    def exponents(self, unit=1.0):
        limit = self.log_max / unit
        edges = self.signed(self.between(limit - 2, limit + 1))
        return self.mix(self.between(-2, 2), self.between(-limit, limit), self.anywhere(30), edges)

    def positive(self):
        return self.mix(self.between(0, 4), self.sizes(), self.near(1))

    def general(self):
        return self.mix(self.between(-1, 1), self.between(-5, 5), self.anywhere())

    def unit(self):
        return self.mix(
            self.between(-1, 1), self.anywhere(1), self.signed(1 - self.sizes(1e-17, 1))
        )

    def angles(self):
        quarters = np.round(self.sizes(1, 1e13)) * (math.pi / 2)
        return self.mix(self.between(-7, 7), self.anywhere(), self.sizes(1, 1e14), quarters)

    def pairs(self):
        x = self.general()
        return x, self.mix(x * self.between(-2, 2), self.general())

    def powers(self):
        x = self.mix(self.positive(), self.between(0.6, 1.5))
        with np.errstate(all="ignore"):
            extreme = self.between(-self.log_max, self.log_max) / np.log(x.astype(self.info.dtype))
        y = np.where(
            np.isfinite(extreme) & (self.between(0, 1) < 0.6), extreme, self.between(-9, 9)
        )
        whole = self.between(0, 1) < 0.2
        return np.where(whole, -x, x), np.where(whole, np.round(y), y)

    def gamma(self):
        return self.mix(
            self.between(0, 3), self.between(0, 12), self.sizes(), self.near(1), self.near(2)
        )


def _log_ndtr(x):
    if x < -1e8:
        return -x * x / 2 - mp.log(-x * mp.sqrt(2 * mp.pi))
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-min(x, 50)))


def _polygamma(order):
    def reference(x):
        # Far out, mpmath's series stops at an absolute tolerance.
        with mp.extraprec(order * max(int(mp.log(abs(x), 2)), 0)):
            return mp.psi(order, x)

    return reference, lambda s: s.mix(s.between(0, 3), s.between(0, 40), s.sizes(1e-30, 1e9))


# The reference and the arguments of each function. A suffix is the order of `polygamma`.
ELEMENTARY = {
    "exp": (mp.exp, Sampler.exponents),
    "exp2": (lambda x: 2**x, lambda s: s.exponents(math.log(2))),
    "expm1": (mp.expm1, Sampler.exponents),
    "log": (mp.log, Sampler.positive),
    "log2": (lambda x: mp.log(x, 2), Sampler.positive),
    "log10": (mp.log10, Sampler.positive),
    "log1p": (mp.log1p, lambda s: s.mix(s.unit(), s.positive())),
    "pow": (mp.power, Sampler.powers),
    "sqrt": (mp.sqrt, Sampler.positive),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), Sampler.general),
    "hypot": (mp.hypot, Sampler.pairs),
    "sin": (mp.sin, Sampler.angles),
    "cos": (mp.cos, Sampler.angles),
    "tan": (mp.tan, Sampler.angles),
    "asin": (mp.asin, Sampler.unit),
    "acos": (mp.acos, Sampler.unit),
    "atan": (mp.atan, Sampler.general),
    "atan2": (mp.atan2, Sampler.pairs),
    "sinh": (mp.sinh, Sampler.exponents),
    "cosh": (mp.cosh, Sampler.exponents),
    "tanh": (mp.tanh, lambda s: s.mix(s.general(), s.between(-25, 25))),
    "asinh": (mp.asinh, Sampler.general),
    "acosh": (mp.acosh, lambda s: 1 + s.mix(s.positive(), s.sizes(s.eps, 1))),
    "atanh": (mp.atanh, Sampler.unit),
}
SPECIAL = {
    "erf": (mp.erf, lambda s: s.mix(s.between(-1, 1), s.between(-6, 6), s.anywhere(100))),
    "erfc": (
        mp.erfc,
        lambda s: s.mix(s.between(-3, 3), s.between(0, s.log_max**0.5), s.anywhere(99)),
    ),
    "erfinv": (mp.erfinv, Sampler.unit),
    "log_ndtr": (_log_ndtr, lambda s: s.mix(s.general(), s.between(-40, 40))),
    "gammaln": (mp.loggamma, Sampler.gamma),
    "digamma": (mp.digamma, lambda s: s.mix(s.gamma(), s.near(1.4616321449683623))),
    **{f"polygamma{order}": _polygamma(order) for order in (1, 2, 3, 8)},
}


def _complex_arguments(s, limit=None):
    """Points near the axes and the branch points, and of every size up to `limit`."""

    def part():
        kinds = (
            s.between(-2, 2),
            s.anywhere(limit),
            s.signed(s.near(1)),
            s.signed(s.sizes(1e-9, 20)),
        )
        return np.choose(s.random.integers(0, 4, s.count), kinds)

    return part() + 1j * part()


def _bounded(axis):
    """The same, for a function that grows exponentially along `axis`."""

    def arguments(s):
        z = _complex_arguments(s)
        return (np.fmod(z.real, s.log_max) + 1j * z.imag) * axis

    return arguments


def _binary_exponents(s):
    angles = s.mix(s.between(-50, 50), s.signed(s.sizes(1e-9, 1e15)), s.anywhere(1e15))
    return s.random.permutation(s.exponents(math.log(2))) + 1j * angles


def _complex_powers(s, reach=4):
    """Bases of every size, and real, whole and complex exponents up to `reach` in modulus."""
    w = s.between(0, reach) * np.exp(1j * s.between(-np.pi, np.pi))
    z = _complex_arguments(s, s.max / 2)
    # Leave out what overflows or underflows by far.
    z = np.where(abs(w.real * np.log(abs(z))) < 0.9 * s.log_max, z, np.exp(1j * s.between(-3, 3)))
    return [z, s.mix(w, w.real, w, np.trunc(w.real))]


def _precise(function):
    def reference(*zs):
        # mpmath forms sums such as 1 + z, so a part far from 1 in size needs that many more bits.
        spread = max(abs(mp.mag(part)) for z in zs for part in (z.real, z.imag, 1) if part)
        with mp.extraprec(2 * spread):
            return function(*zs)

    return reference


COMPLEX = {
    "mul": (lambda z, w: z * w, lambda s: [_complex_arguments(s, s.max**0.5 / 2) for _ in "zw"]),
    "div": (lambda z, w: z / w, lambda s: [_complex_arguments(s, s.max / 2) for _ in "zw"]),
    "abs": (abs, _complex_arguments),
    **{
        name: (_precise(ELEMENTARY[name][0]), _complex_arguments)
        for name in "sqrt log log2 log10 log1p asin acos atan asinh acosh atanh".split()
    },
    **{
        name: (_precise(ELEMENTARY[name][0]), _bounded(1j if name in ("sin", "cos", "tan") else 1))
        for name in "exp expm1 sin cos tan sinh cosh tanh".split()
    },
    "exp2": (_precise(lambda z: mp.power(2, z)), _binary_exponents),
    "pow": (_precise(mp.power), _complex_powers),
}


def apply(name, *operands):
    """Bind the primitive that a key of the tables names."""
    if name.startswith("polygamma"):
        return find_primitive("polygamma").bind(*operands, order=int(name[9:]))
    return find_primitive(name).bind(*operands)


def run_all(arguments, target):
    """Compile one module that applies each named function to its operands, and run it."""

    def each(*values):
        rest = iter(values)
        return [apply(name, *[next(rest) for _ in xs]) for name, xs in arguments.items()]

    arrays = [x for operands in arguments.values() for x in operands]
    graph = trace_closed(each, [Type(x.shape, x.dtype) for x in arrays])
    return dict(zip(arguments, run_compiled(graph, *arrays, target=target), strict=True))


@functools.cache
def sample(name, dtype, count):
    """Return operands, and the true results."""
    complex_ = np.dtype(dtype).kind == "c"
    reference, draw = (COMPLEX if complex_ else ELEMENTARY | SPECIAL)[name]
    with np.errstate(all="ignore"):
        operands = list(np.atleast_2d(draw(Sampler(name, dtype, count))).astype(dtype))
    for x in operands:
        x[~np.isfinite(x) | (abs(x) < np.finfo(dtype).tiny)] = 1
    rows = zip(*(x.tolist() for x in operands), strict=True)
    return operands, [reference(*map(mp.mpmathify, row)) for row in rows]


def ulps(results, truths):
    """Return each error in ulp of the true modulus, less what flushing denormals costs."""
    info, errors = np.finfo(results.dtype), []
    for result, truth in zip(results.tolist(), truths, strict=True):
        size = abs(truth)
        if size > float(info.max) and np.isinf(abs(result)):
            errors.append(0.0 if isinstance(result, complex) or result * truth > 0 else math.inf)
            continue
        error = abs(result - truth)
        if isinstance(result, complex) or abs(result) < float(info.tiny):
            error = max(error - float(info.tiny) * (4 if isinstance(result, complex) else 1), 0)
        exponent = max(mp.frexp(size)[1] - 1, info.minexp) if 0 < size < mp.inf else info.minexp
        errors.append(float(mp.ldexp(error, int(info.nmant - exponent))))
    return np.nan_to_num(errors, nan=math.inf, posinf=math.inf)


def worst_errors(names, dtype, count, target):
    """Return the largest error of each compiled function, with the operands that gave it."""
    samples = {name: sample(name, dtype, count) for name in names}
    results = run_all({name: operands for name, (operands, _) in samples.items()}, target)
    worst = {}
    for name, (operands, truths) in samples.items():
        errors = ulps(results[name], truths)
        worst[name] = errors.max(), [x[errors.argmax()] for x in operands]
    return worst
