"""Derive the constants of the compiled elementary functions, by Remez's exchange algorithm.

`python tools/fit_coefficients.py` rewrites lowering/kernels/elementary/coefficients.py. It needs
mpmath and ruff, and takes some seconds. With names of fits, it only prints their errors.
"""

from __future__ import annotations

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
OUTPUT = Path(__file__).parent.parent / "lowering/kernels/elementary/coefficients.py"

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


def odd_rest(name: str, end: Any, single: tuple[int, int], double: tuple[int, int]) -> Fit:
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


def entries(name: str) -> str:
    fit, lines = FITS[name], []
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


def main(names: list[str]) -> None:
    fits = "\n".join(map(entries, names or FITS))
    if names:
        return
    constants = "\n".join(
        f'{name} = Fraction("{mp.nstr(value, 64)}")' for name, value in CONSTANTS.items()
    )
    bits = f"{int(mp.ldexp(mp.fdiv(2, mp.pi(prec=1300), prec=1300), 1216)):0304x}"
    pieces = "\n".join(f'"{bits[i : i + 76]}"' for i in range(0, len(bits), 76))
    OUTPUT.write_text(
        '"""Constants of the elementary functions. tools/fit_coefficients.py writes this file."""\n'
        f"from fractions import Fraction\n\n{constants}\n"
        f"# The bits of 2 / pi that follow the point.\nTWO_OVER_PI = bytes.fromhex({pieces})\n\n"
        "# By name and width, the numerator of F and any denominator, lowest power first.\n"
        f"# fmt: off\nFITS: dict[tuple[str, int], list[list[float]]] = {{\n{fits}\n}}\n"
    )
    subprocess.run([sys.executable, "-m", "ruff", "format", str(OUTPUT)], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
