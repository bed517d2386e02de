"""Random functions of two numbers that are smooth at a point where one of their parts is not.

    python -m tests.support.singular_functions FIRST COUNT

compares their derivatives with mpmath's for those seeds, and prints each that is wrong.
A function is an expression in `x` and `y`, which both tensmith and mpmath can evaluate.
"""

import sys

import mpmath
import numpy as np

import tensmith as ts

POINT = np.array([0.0, 0.5])
# Each of these is 0 at the point, and changes sign there.
_CROSSING = "x|-x|3*x|y-0.5|0.5-y|x+y-0.5|x-2*y+1|sin(x)|x*y|expm1(x)|log(2*y)|tanh(x)+x*x"
# Each of these touches 0 there.
_TOUCHING = "{u}*{u}|{u}**2+{v}**2|1-cos({u})|y*{u}**2|log1p({u}**2)"
# Each is 0 there, is not smooth, and has a smooth square.
_ROOTS = (
    "sqrt({u})|sqrt({q})|sqrt(3*{q})|power({q},0.5)|abs({u})|hypot({u},{v})|norm({u},{v})"
    "|abs({u}+1j*{v})|maximum({u},-{u})|minimum(-{u},{u})|sqrt(maximum({q},0))|exp(log({u})/2)"
    "|sqrt(dot({u},{v}))|(maximum({u},{v})-minimum({v},{u}))|sqrt({u})*y"
)
# Each has no term in `r` or in `r**3`.
_EVEN = (
    "cos({r})|cosh({r})|{r}**2|{r}*{r}|{r}**4|{r}*sin({r})|exp(-{r}**2)|exp({r})+exp(-{r})"
    "|1/(1+{r}*{r})|log(cosh({r}))|{r}*tanh({r})|cos({r}+y)+cos({r}-y)|dot({r},y)|prod({r},{r})"
    "|{r}*{r}*{r}*{r}|1/(1-{r})+1/(1+{r})|looped({r})|branched({r})|kept({r})|ruled({r})"
)
_WHOLE = (
    "abs({u})*abs(-{u})|abs({q})|abs(-{q})|maximum({q},0)|minimum(0,-{q})"
    "|maximum({u},{v})*minimum({v},{u})|maximum({u},0)**2+minimum(0,{u})**2"
    "|maximum({u},0)+log1p(exp(-abs({u})))|maximum({u},{v})+log1p(exp(-abs({v}-{u})))"
    "|exp(log({u}))|exp(2*log({u}))|1/(1/{u})|1/(1+1/{u})|1/(1+exp(-log({u})))|cbrt({u})**3"
    "|cbrt({u}**3)|sqrt({u}**4)|power({u}**6,1/3)|(1+sqrt({q}))*exp(-sqrt({q}))"
    "|(1+norm({u},{v}))*exp(-norm({u},{v}))|acos(1-{u})**2|sin(acos(1-{u}))**2"
)
_OUTER = "{f}|{f}|{f}*y|sin({f}+y)|{f}*(1+x)+x*y|exp({f})|{f}*{g}|{f}+{g}|({f}-1)**2"


def expression(seed):
    """Return the text of a seed's function."""
    rng = np.random.default_rng(seed)

    def draw(options, **parts):
        options = options.split("|")
        return "(" + options[rng.integers(len(options))].format(**parts) + ")"

    def smooth():
        parts = {"u": draw(_CROSSING), "v": draw(_CROSSING)}
        parts["q"] = draw(_TOUCHING, **parts)
        if rng.random() < 0.35:
            return draw(_WHOLE, **parts)
        return draw(_EVEN, r=draw(_ROOTS, **parts))

    return draw(_OUTER, f=smooth(), g=smooth())


@ts.custom_jvp
def _cosine(r):
    return ts.cos(r)


_cosine.defjvp(lambda rs, tangents: (_cosine(*rs), -ts.sin(*rs) * tangents[0]))

_NAMES = "sin cos cosh tanh exp expm1 log log1p sqrt acos hypot power".split()
_OURS = {
    **{name: getattr(ts, name) for name in [*_NAMES, "abs", "cbrt", "maximum", "minimum"]},
    "norm": lambda *xs: ts.linalg.norm(ts.stack(xs)),
    "dot": lambda *xs: (lambda v: v @ v)(ts.stack(xs)),
    "prod": lambda *xs: ts.prod(ts.stack(xs)),
    "looped": lambda r: ts.fori_loop(0, 2, lambda _, c: c * ts.cos(r), 1.0),
    "branched": lambda r: ts.cond(r < 1, ts.cosh, ts.exp, r),
    "kept": ts.checkpoint(ts.cos),
    "ruled": _cosine,
}
# Beyond the edge of a domain these go on in complex numbers, and the whole is real again.
_THEIRS = {
    **{name: getattr(mpmath, name) for name in _NAMES},
    "maximum": max,
    "minimum": min,
    "cbrt": lambda u: mpmath.sign(u) * mpmath.cbrt(abs(u)),
    "norm": mpmath.hypot,
    "dot": lambda a, b: a * a + b * b,
    "prod": lambda a, b: a * b,
    "looped": lambda r: mpmath.cos(r) ** 2,
    "branched": mpmath.cosh,
    "kept": mpmath.cos,
    "ruled": mpmath.cos,
}


def ours(text):
    """Return an expression as a function of the array `[x, y]`."""
    return lambda z: eval(text, {**_OURS, "x": z[0], "y": z[1]})


def exact(text):
    """Return the gradient and the Hessian, by differences in 150 digits just beside the point."""

    def f(x, y):
        return mpmath.re(eval(text, {**_THEIRS, "x": x, "y": y}))

    with mpmath.workdps(150):
        step = mpmath.mpf(10) ** -30
        point = [POINT[0] + step / 7, POINT[1] + step / 11]

        def slope(*axes):
            orders = axes.count(0), axes.count(1)
            return float(mpmath.diff(f, point, orders, h=step))

        return [slope(0), slope(1)], [[slope(i, j) for j in (0, 1)] for i in (0, 1)]


def derivatives(f):
    """Return a function for each mode, and for each of the four ways to a second derivative."""
    modes = {"forward": ts.jacfwd, "reverse": ts.jacrev}
    first = {name: mode(f) for name, mode in modes.items()}
    second = {f"{a} over {b}": modes[a](g) for a in modes for b, g in first.items()}
    return first | second


def faults(text, results):
    """List the results that are neither right nor NaN."""
    expected = exact(text)
    return [
        f"{text}: {way} gives {found.tolist()} for {np.round(expected[found.ndim - 1], 9).tolist()}"
        for way, found in results.items()
        if not (np.isnan(found) | np.isclose(found, expected[found.ndim - 1], 1e-9, 1e-9)).all()
    ]


def main():
    first, count = map(int, sys.argv[1:])
    wrong = numbers = undecided = 0
    for seed in range(first, first + count):
        text = expression(seed)
        results = {way: g(POINT) for way, g in derivatives(ours(text)).items()}
        numbers += sum(found.size for found in results.values())
        undecided += sum(np.isnan(found).sum() for found in results.values())
        if found := faults(text, results):
            wrong += 1
            print(f"seed {seed}, in {len(found)} ways:", found[0], flush=True)
    print(f"{wrong} of {count} functions were wrong; {undecided} of {numbers} numbers were NaN")
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
