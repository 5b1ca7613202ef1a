"""Writes densities.txt: log-densities and both log-tails, with their slopes. Run `python densities.py > densities.txt`.

A line is `form parameters… x`, and then after each bar a value and its slope in each argument: of the density, the lower
tail and the upper tail. The values are SciPy's. One that is marked `*` is mpmath's, because SciPy has lost digits or has
underflowed there. The slopes are mpmath's, and 0 for a count.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import mpmath as mp
from scipy import special, stats

mp.mp.dps = 90
Number = Any  # mpmath's
Three = tuple[Number, Number, Number]


def both(ln_density: Number, is_lower: bool, tail: Number) -> Three:
    """From the lesser tail."""
    own, other = mp.log(tail), mp.log1p(-tail)
    return (ln_density, own, other) if is_lower else (ln_density, other, own)


def with_beta(ln_density: Number, a: Number, b: Number, p: Number, q: Number) -> Three:
    is_lower = p * b < q * a
    a, b, p, q = (a, b, p, q) if is_lower else (b, a, q, p)
    return both(ln_density, is_lower, p**a * q**b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, p, maxterms=10**6))


def with_gamma(ln_density: Number, a: Number, x: Number) -> Three:
    return both(ln_density, x < a, mp.gammainc(a, *((0, x) if x < a else (x, mp.inf)), regularized=True))


def swapped(three: Three) -> Three:
    return three[0], three[2], three[1]


def symmetric(density: Callable[[Number], Number], beyond: Callable[[Number], Number]) -> Callable[..., Three]:
    def exact(location: Number, scale: Number, x: Number) -> Three:
        z = (x - location) / scale
        return both(mp.log(density(abs(z)) / scale), z < 0, beyond(abs(z)))

    return exact


normal = symmetric(mp.npdf, lambda z: mp.ncdf(-z))


def student_t(df: Number, location: Number, scale: Number, x: Number) -> Three:
    def beyond(z: Number) -> Number:
        return mp.exp(with_beta(0, df / 2, mp.mpf(0.5), df / (df + z * z), z * z / (df + z * z))[1]) / 2

    peak = 1 / (mp.sqrt(df) * mp.beta(df / 2, 0.5))
    return symmetric(lambda z: peak * (1 + z * z / df) ** (-(df + 1) / 2), beyond)(location, scale, x)


def log_normal(location: Number, scale: Number, x: Number) -> Three:
    ln_density, lower, upper = normal(location, scale, mp.log(x))
    return ln_density - mp.log(x), lower, upper


def weibull(shape: Number, scale: Number, x: Number) -> Three:
    hazard = (x / scale) ** shape
    lower = mp.log(-mp.expm1(-hazard)) if hazard < 1 else mp.log1p(-mp.exp(-hazard))
    return mp.log(shape * hazard / x) - hazard, lower, -hazard


def gamma(shape: Number, rate: Number, x: Number) -> Three:
    return with_gamma(shape * mp.log(rate * x) - rate * x - mp.log(x) - mp.loggamma(shape), shape, rate * x)


def beta(a: Number, b: Number, x: Number) -> Three:
    return with_beta((a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - mp.log(mp.beta(a, b)), a, b, x, 1 - x)


def ln_chances(p: Number, q: Number) -> tuple[Number, Number]:
    return (mp.log(p), mp.log1p(-p)) if p < q else (mp.log1p(-q), mp.log(q))


def binomial(n: Number, p: Number, q: Number, k: Number) -> Three:
    ln_p, ln_q = ln_chances(p, q)
    ln_density = mp.log(mp.binomial(n, k)) + k * ln_p + (n - k) * ln_q
    return (ln_density, mp.mpf(0), -mp.inf) if k == n else swapped(with_beta(ln_density, k + 1, n - k, p, q))


def poisson(rate: Number, k: Number) -> Three:
    return swapped(with_gamma(k * mp.log(rate) - mp.loggamma(k + 1) - rate, k + 1, rate))


def negative_binomial(r: Number, p: Number, q: Number, k: Number) -> Three:
    ln_p, ln_q = ln_chances(p, q)
    return with_beta(mp.log(mp.binomial(k + r - 1, k)) + r * ln_p + k * ln_q, r, k + 1, p, q)


def chances(logit: Number) -> tuple[Number, Number]:
    return 1 / (1 + mp.exp(-logit)), 1 / (1 + mp.exp(logit))


@dataclass
class Form:
    scipy: Callable[..., Any]
    exact: Callable[..., Three]
    # Parameters, and the points for them.
    cases: dict[tuple[float, ...], list[float]]
    # The positions of the arguments that are counts.
    counts: tuple[int, ...] = ()


LINE: dict[tuple[float, ...], list[float]] = {(0.5, 2): [-1e6, -90, -1, 0.5, 0.75, 20, 1e4], (-3, 1e-8): [-3.00000001]}
LOGITS: dict[tuple[float, ...], list[float]] = {(logit,): [0, 1] for logit in (-800, -0.75, 0, 40)}
FORMS = {
    "normal": Form(stats.norm, normal, LINE),
    "cauchy": Form(
        stats.cauchy,
        symmetric(lambda z: 1 / (mp.pi * (1 + z * z)), lambda z: mp.atan2(1, z) / mp.pi),
        LINE | {(0, 1): [-1e200, 1e30]},
    ),
    "laplace": Form(stats.laplace, symmetric(lambda z: mp.exp(-z) / 2, lambda z: mp.exp(-z) / 2), LINE),
    "logistic": Form(stats.logistic, symmetric(lambda z: math.prod(chances(z)), lambda z: chances(z)[1]), LINE),
    "student_t": Form(
        stats.t,
        student_t,
        {
            (4, 0.5, 2): [-1e200, -1e6, -1, 0.5, 0.504, 0.51, 20],
            (0.01, 0, 1): [-1e170, 1e-3, 7],
            (300, 0, 1): [-2000, 1.5],
            (1e9, 0, 1): [-50, -1, 6],
            (1e15, 0, 1): [-9, 0.25],
        },
    ),
    "log_normal": Form(
        lambda location, scale: stats.lognorm(scale, scale=math.exp(location)),
        log_normal,
        {(0.5, 2): [1e-200, 0.1, 1, 30, 1e100]},
    ),
    "exponential": Form(
        lambda rate: stats.expon(scale=1 / rate),
        lambda rate, x: weibull(1, 1 / rate, x),
        {(1.5,): [1e-100, 1e-9, 0.5, 30, 1e4], (1e-200,): [1e-200]},
    ),
    "gamma": Form(
        lambda shape, rate: stats.gamma(shape, scale=1 / rate),
        gamma,
        {(2.5, 1.5): [1e-200, 0.1, 2, 30, 1e4], (1e-20, 1): [1e-5, 3], (16, 2): [1, 8], (1e3, 4): [10, 255, 4e3]},
    ),
    "weibull": Form(
        lambda shape, scale: stats.weibull_min(shape, scale=scale),
        weibull,
        {(1.5, 2): [1e-250, 1e-9, 1, 20, 1e4], (0.25, 1e3): [1e-3, 1e6], (50, 1): [0.9, 100]},
    ),
    "uniform": Form(
        lambda low, high: stats.uniform(low, high - low),
        lambda low, high, x: (
            -mp.log(high - low),
            mp.log((x - low) / (high - low)),
            mp.log1p((low - x) / (high - low)),
        ),
        {(-1, 3): [-0.5, 1, 2.999999999], (0, 2): [1e-30]},
    ),
    "beta": Form(
        stats.beta,
        beta,
        {(2.5, 4): [1e-200, 0.1, 0.7, 1 - 2**-50], (0.01, 0.02): [1e-9, 0.5], (300, 2000): [0.001, 0.13, 0.9]},
    ),
    "bernoulli": Form(
        stats.bernoulli, lambda p, k: binomial(1, p, 1 - p, k), {(0.25,): [0, 1], (1e-30,): [0, 1]}, counts=(1,)
    ),
    "bernoulli_logits": Form(
        lambda x: stats.bernoulli(special.expit(x)), lambda x, k: binomial(1, *chances(x), k), LOGITS, counts=(1,)
    ),
    "binomial": Form(
        stats.binom,
        lambda n, p, k: binomial(n, p, 1 - p, k),
        {(10, 0.25): [0, 3, 9, 10], (5, 1e-30): [0, 2], (5000, 0.75): [10, 3760, 4990]},
        counts=(0, 2),
    ),
    "binomial_logits": Form(
        lambda n, x: stats.binom(n, special.expit(x)),
        lambda n, x, k: binomial(n, *chances(x), k),
        {(10, -0.75): [0, 3, 10], (10, 0): [5], (4, -800): [0, 2], (4, 800): [1], (4, 40): [3, 4]},
        counts=(0, 2),
    ),
    "poisson": Form(
        stats.poisson,
        poisson,
        {(3.5,): [0, 4, 14, 15, 400], (1e-30,): [0, 2], (1e3,): [0, 500, 1010, 9000]},
        counts=(1,),
    ),
    "poisson_ln": Form(
        lambda x: stats.poisson(math.exp(x)),
        lambda x, k: poisson(mp.exp(x), k),
        {(1.25,): [0, 4, 400], (-800,): [0, 20], (-50,): [0], (7,): [3, 1100]},
        counts=(1,),
    ),
    "negative_binomial": Form(
        stats.nbinom,
        lambda r, p, k: negative_binomial(r, p, 1 - p, k),
        {(2.5, 0.25): [0, 6, 5000], (0.01, 0.75): [0, 3], (2000, 0.5): [10, 2000]},
        counts=(2,),
    ),
    "negative_binomial_logits": Form(
        lambda r, x: stats.nbinom(r, special.expit(x)),
        lambda r, x, k: negative_binomial(r, *chances(x), k),
        {(2.5, -0.75): [0, 6], (0.001, -800): [2], (3, 800): [0, 2]},
        counts=(2,),
    ),
    "negative_binomial_mean": Form(
        lambda mean, r: stats.nbinom(r, r / (r + mean)),
        lambda mean, r, k: negative_binomial(r, r / (r + mean), mean / (r + mean), k),
        {(4, 2.5): [0, 6, 3000], (1e-20, 2): [0, 1], (4, 1e12): [0, 3, 30], (1e9, 0.5): [5]},
        counts=(2,),
    ),
    "negative_binomial_ln_mean": Form(
        lambda x, r: stats.nbinom(r, r / (r + math.exp(x))),
        lambda x, r, k: negative_binomial(r, *chances(mp.log(r) - x), k),
        {(1.25, 2.5): [0, 6, 3000], (0, 1): [2], (-800, 2): [1], (1.25, 1e12): [3]},
        counts=(2,),
    ),
}


def slopes(form: Form, arguments: list[Number], position: int) -> list[Number]:
    if position in form.counts:
        return [0, 0, 0]
    step = (abs(arguments[position]) or 1) * mp.mpf(10) ** -35
    above, below = (
        form.exact(*(x + sign * step * (k == position) for k, x in enumerate(arguments))) for sign in (1, -1)
    )
    return [0 if high == low else (high - low) / (2 * step) for high, low in zip(above, below, strict=True)]


def groups(form: Form, parameters: tuple[float, ...], x: float) -> Iterator[str]:
    frozen, arguments = form.scipy(*parameters), [mp.mpf(number) for number in (*parameters, x)]
    theirs = [frozen.logpmf(x) if form.counts else frozen.logpdf(x), frozen.logcdf(x), frozen.logsf(x)]
    by_argument = [slopes(form, arguments, position) for position in range(len(arguments))]
    for k, exact in enumerate(map(float, form.exact(*arguments))):
        value = f"{theirs[k]:.15g}" if math.isclose(theirs[k], exact, rel_tol=1e-13) else f"{exact:.15g}*"
        yield " ".join([value, *(f"{float(three[k]):.11g}" for three in by_argument)])


def main() -> None:
    warnings.simplefilter("ignore", RuntimeWarning)
    for name, form in FORMS.items():
        for parameters, points in form.cases.items():
            for x in points:
                print(name, *parameters, x, "|", " | ".join(groups(form, parameters, x)))


if __name__ == "__main__":
    main()
