"""Derive the constants of the elementary and special functions, by Remez's exchange algorithm.

`python tools/fit_coefficients.py` rewrites the two files `coefficients.py`: that of the kernels,
and that of the special functions which are composites. It needs mpmath and ruff, and takes a
minute. With names of fits, it only prints their errors.
"""

from __future__ import annotations

import functools
import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 80
GRID, ROUNDS = 400, 12
ROOT = Path(__file__).parent.parent
OUTPUT = ROOT / "lowering/kernels/elementary/coefficients.py"
LIBRARY_OUTPUT = ROOT / "frontend/library/special/coefficients.py"

Function = Callable[[Any], Any]


class Fit(NamedTuple):
    """`weight` turns an error in `function` into a relative error of the final result.

    `single` and `double` are the degrees of the numerator and the denominator, if that width needs
    the fit. `warp` maps the interval to the arguments, and spaces the grid.
    """

    formula: str
    function: Function
    weight: Function | None
    interval: tuple[Any, Any]
    single: tuple[int, int] | None
    double: tuple[int, int] | None
    warp: Function = lambda t: t


def of_root(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_rest(name: str, end: Any, single: tuple[int, int] | None, double: tuple[int, int]) -> Fit:
    """Fit P, where `f(x) = x + x^3 P(x^2)`."""
    f = getattr(mp, name)
    rest, weight = of_root(lambda x: (f(x) - x) / x**3), of_root(lambda x: x**3 / f(x))
    return Fit(f"{name}(x) = x + x^3 F(x^2)", rest, weight, (0, end**2), single, double)


def even_rest(name: str, end: Any, single: tuple[int, int], double: tuple[int, int]) -> Fit:
    """Fit P, where `f(x) = 1 + x^2 P(x^2)`."""
    f = getattr(mp, name)
    rest, weight = of_root(lambda x: (f(x) - 1) / x**2), of_root(lambda x: x**2 / f(x))
    return Fit(f"{name}(x) = 1 + x^2 F(x^2)", rest, weight, (0, end**2), single, double)


def erfinv_ratio(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def stirling_rest(x: Any) -> Any:
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


# Argument reduction may overshoot its interval by a rounding error.
HALF_LN2, QUARTER_PI = 1.0005 * mp.ln2 / 2, 1.005 * mp.pi / 4
ATANH_END = 1.0001 * (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)
DIGAMMA_ZERO = mp.findroot(mp.digamma, 1.46)
EXP = Fit(
    "exp(x) = 1 + x + x^2 F(x)",
    lambda x: (mp.expm1(x) - x) / x**2,
    lambda x: abs(x**2 / mp.expm1(x)),
    (-HALF_LN2, HALF_LN2),
    (4, 0),
    (9, 0),
)
FITS = {
    "exp": EXP,
    "power_exp": EXP._replace(single=None, double=(10, 0)),
    "log": Fit(
        "2 atanh(x) = 2 x + x^3 F(x^2)",
        of_root(lambda x: 2 * (mp.atanh(x) - x) / x**3),
        lambda z: z / 2,
        (0, ATANH_END**2),
        (2, 0),
        (6, 0),
    ),
    "power_log": Fit(
        "2 atanh(x) = 2 x + 2/3 x^3 + x^5 F(x^2)",
        of_root(lambda x: 2 * (mp.atanh(x) - x - x**3 / 3) / x**5),
        lambda z: z**2 / 2,
        (0, ATANH_END**2),
        None,
        (6, 0),
    ),
    "short_exp2": Fit(
        "2^x = 1 + x F(x), for float32 powers",
        lambda x: (2**x - 1) / x,
        lambda x: abs(x) / 2**x,
        (-0.5, 0.5),
        None,
        (5, 0),
    ),
    "short_log2": Fit(
        "2 atanh(x) / log(2) = x F(x^2), for float32 powers",
        of_root(lambda x: 2 * mp.atanh(x) / x / mp.ln2),
        None,
        (0, ATANH_END**2),
        None,
        (4, 0),
    ),
    "sinh": odd_rest("sinh", HALF_LN2, (1, 0), (4, 0)),
    "cosh": even_rest("cosh", HALF_LN2, (2, 0), (4, 0)),
    "tanh": odd_rest("tanh", HALF_LN2 / 2, (2, 0), (5, 0)),
    "sin": odd_rest("sin", QUARTER_PI, (2, 0), (5, 0)),
    "cos": even_rest("cos", QUARTER_PI, (3, 0), (6, 0)),
    "tan": odd_rest("tan", QUARTER_PI, (1, 2), (2, 3)),
    "asin": odd_rest("asin", mp.mpf(0.5), (4, 0), (11, 0)),
    "atan": odd_rest("atan", mp.mpf(1), (7, 0), (19, 0)),
    "erf_ratio": Fit(
        "erf(x) = x F(x^2)", of_root(lambda x: mp.erf(x) / x), None, (0, 3.85**2), (5, 5), None
    ),
    "erf_exponent": Fit(
        "erfc(x) = exp(-x - x F(x))",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        (0, 6),
        None,
        (8, 7),
    ),
    "erfcx": Fit(
        "erfc(x) = exp(-x^2) F(x)",
        lambda x: mp.erfc(x) * mp.exp(x * x),
        None,
        (0, 1),
        (5, 6),
        (10, 11),
        lambda t: 3 * t / (1 - t),
    ),
    "erfinv": Fit(
        "erfinv(x) = x F(w), w = -log(1 - x^2)",
        erfinv_ratio,
        None,
        (0, mp.log(38)),
        (6, 6),
        (14, 14),
        mp.expm1,
    ),
    "gammaln": Fit(
        "gammaln(1 + x) = x (x - 1) F(x)",
        lambda x: mp.loggamma(1 + x) / (x * (x - 1)),
        None,
        (0, mp.log(8)),
        (4, 4),
        (9, 9),
        mp.expm1,
    ),
    "gammaln_tail": Fit(
        "gammaln(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + F(1 / x^2) / x",
        of_root(lambda t: stirling_rest(1 / t)),
        of_root(lambda t: t / mp.loggamma(1 / t)),
        (0, mp.mpf(1) / 64),
        (1, 0),
        (4, 0),
    ),
    "digamma": Fit(
        "digamma(1 + x) = (1 + x - DIGAMMA_ZERO) F(x)",
        lambda x: mp.digamma(1 + x) / (1 + x - DIGAMMA_ZERO),
        None,
        (0, mp.log(8)),
        (4, 4),
        (8, 8),
        mp.expm1,
    ),
    "digamma_tail": Fit(
        "digamma(x) = log(x) - 1 / (2 x) - F(1 / x^2) / x^2",
        of_root(lambda t: (-mp.log(t) - t / 2 - mp.digamma(1 / t)) / t**2),
        of_root(lambda t: t**2 / mp.digamma(1 / t)),
        (0, mp.mpf(1) / 64),
        (1, 0),
        (5, 0),
    ),
}
CONSTANTS = {
    "PI": mp.pi,
    "LN2": mp.ln2,
    "LOG10_2": mp.log10(2),
    "DIGAMMA_ZERO": DIGAMMA_ZERO,
}


def in_double(
    formula: str, function: Function, end: Any, degrees: tuple[int, int], **options: Any
) -> Fit:
    """Fit from 0 to `end`, for float64 alone."""
    return Fit(formula, function, None, (0, mp.mpf(end)), None, degrees)._replace(**options)


def normal_quantile(p: Any) -> Any:
    if p > 1e-9:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(p)))


def bessel_fits(n: int) -> dict[str, Fit]:
    """Fit the Bessel functions of the order `n`, which is 0 or 1."""
    i, j, y, k = (
        functools.cache(functools.partial(getattr(mp, f"bessel{kind}"), n)) for kind in "ijyk"
    )

    def series(f: Function) -> Function:
        return of_root(lambda x: (f(x) / (x / 2) ** n - 1) / x**2)

    def hankel(t: Any) -> Any:
        x = 1 / t
        return mp.mpc(j(x), y(x)) * mp.sqrt(mp.pi * x / 2) * mp.expj((2 * n + 1) * mp.pi / 4 - x)

    return {
        f"i{n}": in_double(f"i{n}(x) = (x / 2)^{n} (1 + x^2 F(x^2))", series(i), 64, (14, 0)),
        f"j{n}": in_double(f"j{n}(x) = (x / 2)^{n} (1 + x^2 F(x^2))", series(j), 9, (9, 0)),
        f"y{n}": in_double(
            f"y{n}(x) = x^{n} F(x^2) + 2 / pi (log(x) j{n}(x) - {n} / x)",
            of_root(lambda x: (y(x) - 2 / mp.pi * (mp.log(x) * j(x) - n / x)) / x**n),
            9,
            (10, 0),
            weight=lambda _: 4,
        ),
        f"k{n}": in_double(
            f"k{n}(x) = x^{n} F(x^2) - (-1)^{n} log(x) i{n}(x) + {n} / x",
            of_root(lambda x: (k(x) + (-1) ** n * mp.log(x) * i(x) - n / x) / x**n),
            1,
            (8, 0),
        ),
        f"i{n}_far": in_double(
            f"i{n}(x) = exp(x) / sqrt(x) F(1 / x)",
            lambda t: i(1 / t) * mp.exp(-1 / t) / mp.sqrt(t),
            1 / 8,
            (23, 0),
        ),
        f"k{n}_far": in_double(
            f"k{n}(x) = exp(-x) / sqrt(x) F(1 / x)",
            lambda t: k(1 / t) * mp.exp(1 / t) / mp.sqrt(t),
            1,
            (9, 9),
        ),
        f"hankel{n}_p": in_double(
            f"P = F(1 / x^2) in Hankel's form of j{n}(x) and y{n}(x)",
            of_root(lambda t: hankel(t).real),
            1 / 9,
            (8, 8),
        ),
        f"hankel{n}_q": in_double(
            "Q = F(1 / x^2) / x in the same",
            of_root(lambda t: hankel(t).imag / t),
            1 / 9,
            (8, 8),
            weight=lambda _: 1,
        ),
    }


LIBRARY_FITS = {
    "erfcx": FITS["erfcx"]._replace(single=None),
    "ndtri": in_double(
        "ndtri(1/2 + x) = x F(0.425^2 - x^2)",
        lambda r: of_root(lambda x: normal_quantile(0.5 + x) / x)(0.425**2 - r),
        0.425**2,
        (8, 8),
    ),
    "ndtri_tail": in_double(
        "ndtri(p) = -F(sqrt(-log(p)) - 1.6)",
        lambda r: -normal_quantile(mp.exp(-((r + 1.6) ** 2))),
        mp.log(26.7),
        (11, 11),
        warp=mp.expm1,
    ),
    "gamma": in_double(
        "gamma(1 + x) = 1 + x (x - 1) F(x)",
        lambda x: (mp.gamma(1 + x) - 1) / (x * (x - 1)),
        1.5,
        (7, 7),
    ),
    "atanh": odd_rest("atanh", mp.mpf(0.55), None, (5, 5)),
    "exp1": in_double(
        "exp1(x) = x F(x) - euler - log(x)",
        lambda x: (mp.e1(x) + mp.euler + mp.log(x)) / x,
        1,
        (11, 0),
    ),
    "exp1_far": in_double(
        "exp1(x) = exp(-x) / x F(1 / x)", lambda t: mp.e1(1 / t) * mp.exp(1 / t) / t, 1, (12, 12)
    ),
    "ellipk": in_double(
        "ellipk(m) = x / 2 + F(x), x = -log(1 - m)",
        lambda x: mp.ellipk(-mp.expm1(-x)) - x / 2,
        mp.log(41),
        (15, 15),
        warp=mp.expm1,
    ),
    "ellipe": in_double(
        "ellipe(m) = 1 + (1 - m) (x / 4 + F(x)), x = -log(1 - m)",
        lambda x: (mp.ellipe(-mp.expm1(-x)) - 1) * mp.exp(x) - x / 4,
        mp.log(41),
        (15, 15),
        warp=mp.expm1,
    ),
    **bessel_fits(0),
    **bessel_fits(1),
}


def peaks(errors: list[Any], count: int) -> list[int]:
    """Return the places of `count` large errors of alternating sign, or fewer."""
    found: list[int] = []
    for i, error in enumerate(errors):
        if not found or (error > 0) != (errors[found[-1]] > 0):
            found.append(i)
        elif abs(error) > abs(errors[found[-1]]):
            found[-1] = i
    while len(found) > count:
        found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
    return found


def remez(fit: Fit, degrees: tuple[int, int]) -> tuple[list[Any], list[Any], Any]:
    """Return the best numerator and denominator, lowest power first, and their weighted error."""
    (low, high), (m, n) = fit.interval, degrees
    xs = [fit.warp(low + (high - low) * mp.sinpi((i + 0.5) / GRID / 2) ** 2) for i in range(GRID)]
    ys = [fit.function(x) for x in xs]
    weights = [fit.weight(x) if fit.weight else 1 / abs(y) for x, y in zip(xs, ys, strict=True)]
    count = m + n + 2
    reference = [int((i + 0.5) * GRID / count) for i in range(count)]
    q, best = [mp.mpf(1)], None
    for _ in range(ROUNDS):
        # p - y q = +-level q / weight is linear once the q on the right is the previous one.
        for _ in range(3 if n else 1):
            rows = [
                [xs[i] ** j for j in range(m + 1)]
                + [-ys[i] * xs[i] ** j for j in range(1, n + 1)]
                + [(-1) ** row * mp.polyval(q[::-1], xs[i]) / weights[i]]
                for row, i in enumerate(reference)
            ]
            solution = list(mp.lu_solve(rows, [ys[i] for i in reference]))
            p, q = solution[: m + 1], [mp.mpf(1), *solution[m + 1 : -1]]
        errors = [
            (mp.polyval(p[::-1], x) / mp.polyval(q[::-1], x) - y) * weight
            for x, y, weight in zip(xs, ys, weights, strict=True)
        ]
        worst, found = max(map(abs, errors)), peaks(errors, count)
        if best is None or worst < best[2]:
            best = p, q, worst
        if found == reference or len(found) < count:
            break
        reference = found
    assert best is not None
    return best


def entries(name: str, fit: Fit) -> str:
    lines = []
    for dtype, degrees in ((np.float32, fit.single), (np.float64, fit.double)):
        if degrees:
            *parts, error = remez(fit, degrees)
            ulps = float(error) / np.finfo(dtype).eps
            print(f"{name:14} {dtype.__name__} {degrees} error {ulps:.2g} eps", file=sys.stderr)
            lines.append(f"    # {fit.formula}, within {float(error):.1e}")
            lines.append(f'    ("{name}", {np.finfo(dtype).bits}): [')
            for part in parts[: 1 + bool(degrees[1])]:
                row = f"[{', '.join(str(dtype(float(c))) for c in part)}],"
                lines += textwrap.wrap(row, 100, initial_indent=" " * 8, subsequent_indent=" " * 9)
            lines.append("    ],")
    return "\n".join(lines)


def write(path: Path, subject: str, head: str, fits: dict[str, Fit]) -> None:
    rows = "\n".join(entries(name, fit) for name, fit in fits.items())
    path.write_text(
        f'"""Constants of the {subject} functions. tools/fit_coefficients.py writes this file."""\n'
        f"{head}\n"
        "# By name and width, the numerator of F and any denominator, lowest power first.\n"
        f"# fmt: off\nFITS: dict[tuple[str, int], list[list[float]]] = {{\n{rows}\n}}\n"
    )
    subprocess.run([sys.executable, "-m", "ruff", "format", str(path)], check=True)


def main(names: list[str]) -> None:
    if names:
        for name in names:
            entries(name, (LIBRARY_FITS | FITS)[name])
        return
    constants = "\n".join(
        f'{name} = Fraction("{mp.nstr(value, 64)}")' for name, value in CONSTANTS.items()
    )
    bits = f"{int(mp.ldexp(mp.fdiv(2, mp.pi(prec=1300), prec=1300), 1216)):0304x}"
    pieces = "\n".join(f'"{bits[i : i + 76]}"' for i in range(0, len(bits), 76))
    head = (
        f"from fractions import Fraction\n\n{constants}\n"
        f"# The bits of 2 / pi that follow the point.\nTWO_OVER_PI = bytes.fromhex({pieces})\n"
    )
    write(OUTPUT, "elementary", head, FITS)
    write(LIBRARY_OUTPUT, "special", "", LIBRARY_FITS)


if __name__ == "__main__":
    main(sys.argv[1:])
