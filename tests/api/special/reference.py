#!/usr/bin/env python3
"""Print values and two orders of derivatives of the special functions, by mpmath, at seeded points.

Usage: reference.py POINTS > FILE. `reference.txt` has 8 points for each function and dtype.

A line is a function, a dtype, the operands, `:`, and then the value, each slope, and each second derivative (i, j) with
i ≤ j. Each of those is `high,low`, which add up to it, and then `,scale` if its error is measured beside that.
"""

import math
import random
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import mpmath as mp

Real = Any
Function = Callable[..., Real]
Draw = Callable[[], float]

rng = random.Random(1)
reach = 0  # The greatest power of ten that is drawn, which depends on the dtype.


def between(low: float, high: float) -> Draw:
    return lambda: rng.uniform(low, high)


def decades(low: float = -math.inf, high: float = math.inf) -> Draw:
    return lambda: float(10 ** rng.uniform(max(low, -reach), min(high, reach)))


def mixed(*draws: Draw) -> Draw:
    return lambda: rng.choice(draws)()


def signed(*draws: Draw) -> Draw:
    return lambda: rng.choice([-1, 1]) * rng.choice(draws)()


def beside(centre: float, sign: float) -> Draw:
    return lambda: centre + sign * decades(-16, -0.4)()


def up_to(single: float, double: float) -> Draw:
    return lambda: rng.uniform(0, single if reach < 100 else double)


@dataclass(frozen=True)
class Unary:
    name: str
    value: Function
    slope: Function
    draw: Draw
    floor: Callable[[Real, int], Real] = lambda _x, _order: 0  # The least scale, where it or a derivative has zeros.


def erfcx(x: Real) -> Real:
    return mp.exp(x * x) * mp.erfc(x) if x < 1e6 else mp.hyp2f0(1, 0.5, -1 / x**2) / x / mp.sqrt(mp.pi)


def log_ndtr(x: Real) -> Real:
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def hazard(x: Real) -> Real:
    return mp.sqrt(2 / mp.pi) / erfcx(-x / mp.sqrt(2))


def ndtri(p: Real) -> Real:
    """By Newton's method on the logarithm, from the left."""
    if p > 0.5:
        return -ndtri(1 - p)
    x, step = -mp.sqrt(-2 * mp.log(p)), mp.inf
    while abs(step) > 2.0**-100:
        step = (log_ndtr(x) - mp.log(p)) / hazard(x)
        x -= step
    return x


def erfinv(x: Real) -> Real:
    return mp.erfinv(x) if abs(x) < 1e-3 else ndtri((1 + x) / 2) / mp.sqrt(2)


def scaled_i(n: int, x: Real) -> Real:
    return mp.besseli(n, x) * mp.exp(-abs(x))


def wave(power: float) -> Callable[[Real, int], Real]:
    return lambda x, _order: 0.5 * abs(x) ** -power if abs(x) > 0.4 else 0


def polygamma(n: int) -> Unary:
    draw = mixed(between(0, 2), between(0, 20), decades(-20 / (n + 3), 20 / (n + 1)))
    return Unary(f"polygamma{n}" if n else "digamma", lambda x: mp.psi(n, x), lambda x: mp.psi(n + 1, x), draw)


ANY = signed(between(0, 2), between(0, 12), decades(-5, 5), decades())
POSITIVE = mixed(between(0, 3), beside(1, 1), beside(1, -1), decades())
UNIT = mixed(between(0, 1), beside(1, -1), beside(0.5, 1), decades(high=0), decades(-18, 0))
NORMAL = signed(between(0, 3), up_to(13, 37), decades(-9, 0))
BESSEL = signed(between(0, 9), between(0, 40), decades(-9, 12))

UNARY = [
    Unary("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), lambda x: 1 / mp.cbrt(27 * x * x), ANY),
    Unary("exp2", lambda x: 2**x, lambda x: 2**x * mp.ln2, signed(between(0, 2), up_to(126, 1022))),
    Unary("log2", lambda x: mp.log(x, 2), lambda x: 1 / x / mp.ln2, POSITIVE),
    Unary("log10", mp.log10, lambda x: 1 / x / mp.ln10, POSITIVE),
    Unary("asinh", mp.asinh, lambda x: 1 / mp.hypot(1, x), ANY),
    Unary("acosh", mp.acosh, lambda x: 1 / mp.sqrt(x * x - 1), mixed(beside(1, 1), between(1, 4), decades(0))),
    Unary("atanh", mp.atanh, lambda x: 1 / (1 - x * x), signed(UNIT)),
    Unary("logit", lambda x: mp.log(x / (1 - x)), lambda x: 1 / x / (1 - x), UNIT, lambda _, order: order == 2),
    Unary("log_sigmoid", lambda x: -mp.log1p(mp.exp(-x)), lambda x: 1 / (1 + mp.exp(x)), signed(NORMAL, up_to(80, 99))),
    Unary(
        "log1mexp", lambda x: mp.log1p(-mp.exp(-x)), lambda x: 1 / mp.expm1(x),
        mixed(between(0, 2), up_to(80, 700), decades(high=0)),
    ),
    Unary(
        "sinc", mp.sincpi, lambda x: (mp.cospi(x) - mp.sincpi(x)) / x, BESSEL,
        lambda x, order: order**2 * wave(1)(x, order),
    ),
    *map(polygamma, [0, 1, 2, 7]),
    Unary(
        "erfcx", erfcx, lambda x: 2 * x * erfcx(x) - 2 / mp.sqrt(mp.pi),
        mixed(signed(between(0, 2), up_to(9, 26)), decades(-9, 12)),
    ),
    Unary("erfinv", erfinv, lambda x: mp.exp(erfinv(x) ** 2) * mp.sqrt(mp.pi) / 2, signed(UNIT)),
    Unary("ndtr", mp.ncdf, mp.npdf, NORMAL),
    Unary("log_ndtr", log_ndtr, hazard, mixed(NORMAL, NORMAL, lambda: -decades(0, 12)())),
    Unary("ndtri", ndtri, lambda p: 1 / mp.npdf(ndtri(p)), UNIT),
    Unary("i0e", lambda x: scaled_i(0, x), lambda x: scaled_i(1, x) - mp.sign(x) * scaled_i(0, x), BESSEL),
    Unary(
        "i1e", lambda x: scaled_i(1, x), lambda x: scaled_i(0, x) - (1 / x + mp.sign(x)) * scaled_i(1, x), BESSEL,
        lambda x, order: 0.02 * (order > 0 and 1 < abs(x) < 4),
    ),
    Unary("j0", mp.j0, lambda x: -mp.j1(x), BESSEL, wave(0.5)),
    Unary("j1", mp.j1, lambda x: mp.j0(x) - mp.j1(x) / x, BESSEL, wave(0.5)),
]  # fmt: skip

# Differences over this share of an operand give derivatives.
STEP = mp.mpf(2) ** -70


def entry(want: Real, floor: Real = 0) -> str:
    high = float(want)
    low = float(want - high) if math.isfinite(high) else 0.0
    return f"{high!r},{low:.2g}" + (f",{float(floor):.3g}" if floor > abs(want) else "")


def unary_entries(f: Unary, x: Real) -> list[str]:
    # Formulas and differences cancel by a few powers of the operand, or of the slope's own slope.
    with mp.workprec(240 + 3 * abs(mp.mag(x)) + (150 if f.name == "log_sigmoid" else 0)):
        step = min(abs(x), abs(1 - abs(x)), abs(x - 0.5), 1 if f.draw is BESSEL else mp.inf) * STEP
        slope = f.slope(x)
        wanted = [f.value(x), slope, (f.slope(x + step) - slope) / step]
    return [entry(want, f.floor(x, order)) for order, want in enumerate(wanted)]


def pairs(count: int) -> Iterator[tuple[int, int]]:
    return combinations_with_replacement(range(count), 2)


def differences(f: Function, x: list[Real], steps: list[Real]) -> tuple[Real, list[Real], list[Real]]:
    def moved(*which: int) -> Real:
        return f(*(own + which.count(k) * steps[k] for k, own in enumerate(x)))

    value, beside = moved(), [moved(k) for k in range(len(x))]
    second = [(moved(i, j) - beside[i] - beside[j] + value) / steps[i] / steps[j] for i, j in pairs(len(x))]
    return value, [(other - value) / step for other, step in zip(beside, steps, strict=True)], second


def betaln(a: Real, b: Real) -> Real:
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def ln_lower_gamma(a: Real, x: Real) -> Real:
    return a * mp.log(x) - x - mp.loggamma(a + 1) + mp.log(mp.hyp1f1(1, a + 1, x, maxterms=10**6))


def ln_upper_gamma(a: Real, x: Real) -> Real:
    if x > 2 * a + 400:
        return mp.log(mp.gammainc(a, x, regularized=True))
    with mp.extraprec(int(2 * (x - a - a * mp.log(x / a))) + 40):
        return mp.log(-mp.expm1(ln_lower_gamma(a, x)))


def ln_lower_beta(a: Real, b: Real, x: Real) -> Real:
    series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return a * mp.log(x) + b * mp.log1p(-x) - betaln(a, b) + mp.log(series / a)


def tails(name: str, x: list[Real]) -> Iterator[tuple[str, list[str]]]:
    """Both tails and their logarithms, from the logarithm of the tail that is beyond the mean."""
    is_upper = x[-1] > (x[0] if name == "gammainc" else x[0] / (x[0] + x[1]))
    rooms = [*x[:-1], x[-1] if name == "gammainc" else min(x[-1], 1 - x[-1])]
    upper: Function = ln_upper_gamma if name == "gammainc" else lambda a, b, x: ln_lower_beta(b, a, 1 - x)
    lower: Function = ln_lower_gamma if name == "gammainc" else ln_lower_beta
    ln, slopes, second = differences(upper if is_upper else lower, x, [room * STEP for room in rooms])
    tail, rest, places = mp.exp(ln), -mp.expm1(ln), list(pairs(len(x)))
    # The tail is an exponential, whose error grows with its argument.
    growth = 1 - ln
    for is_own, is_log, value, first, curvature, magnified in [
        (True, True, ln, 1, 0, 1),
        (True, False, tail, tail, tail, growth),
        (False, False, rest, -tail, -tail, growth),
        (False, True, mp.log1p(-tail), -tail / rest, -tail / rest**2, growth),
    ]:
        entries = [entry(value, abs(value) * (magnified if is_own or is_log else 1))]
        entries += [entry(first * slope, abs(first * slope) * magnified) for slope in slopes]
        for (i, j), own in zip(places, second, strict=True):
            want = first * own + curvature * slopes[i] * slopes[j]
            floor = abs(first) * min(abs(slopes[i]) / rooms[j], abs(slopes[j]) / rooms[i])
            entries.append(entry(want, max(abs(want), floor) * magnified))
        yield ("log_" if is_log else "") + name + ("c" if is_own == is_upper else ""), entries


def shape() -> float:
    return mixed(between(0, 3), between(0, 30), decades(-3, 3), lambda: rng.randint(1, 6))()


def gamma_point() -> list[float]:
    a = shape()
    return [a, mixed(lambda: abs(a + rng.gauss(0, 2) * a**0.5), between(0, 5), decades(-12, 6))()]


def beta_point() -> list[float]:
    a, b = shape(), shape()
    return [a, b, mixed(lambda: rng.betavariate(a + 0.5, b + 0.5), between(0, 1), beside(0, 1), beside(1, -1))()]


def rows(dtype: str, count: int) -> Iterator[tuple[str, list[float], list[str]]]:
    def drawn(point: Callable[[], list[float]], is_inside: Callable[[list[float]], bool]) -> list[float]:
        while True:
            x = [struct.unpack("f", struct.pack("f", own))[0] if dtype == "f32" else float(own) for own in point()]
            if is_inside(x):
                return x

    for _ in range(count):
        for f in UNARY:
            x = drawn(lambda f=f: [f.draw()], lambda x: abs(x[0]) not in (0, 0.5, 1))  # type: ignore[misc]
            yield f.name, x, unary_entries(f, mp.mpf(x[0]))
        x = drawn(lambda: [mixed(shape, decades(-12, 12))() for _ in range(2)], all)
        with mp.workprec(400):
            value, slopes, second = differences(betaln, list(map(mp.mpf, x)), [own * STEP for own in x])
        yield "betaln", x, [entry(value, 1), *map(entry, slopes + second)]
        for name, x in [("gammainc", drawn(gamma_point, all)), ("betainc", drawn(beta_point, lambda x: 0 < x[2] < 1))]:
            for variant, entries in tails(name, list(map(mp.mpf, x))):
                yield variant, x, entries


if __name__ == "__main__":
    mp.mp.prec = 280
    for dtype, reach in [("f32", 37), ("f64", 300)]:  # The draws read `reach`.
        for name, operands, entries in rows(dtype, int(sys.argv[1])):
            print(name, dtype, *map(repr, operands), ":", *entries)
