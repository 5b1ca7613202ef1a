#!/usr/bin/env python3
"""Fit the polynomials of the special functions, and write `kernels/src/math/special/coefficients.rs`.

Needs mpmath and NumPy. Run it from anywhere, with no arguments.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import mpmath as mp
from fit import Fit, Function, Real, constant, of_square, polynomial


def relative(name: str, about: str, target: Function, low: Real, high: Real, single_high: Real = None) -> Fit:
    known = cache(target)
    return Fit(name, about, known, lambda v: 1 / known(v), low, high, 0.4, single_high, leads=True)


def erfcx(x: Real) -> Real:
    return mp.exp(x * x) * mp.erfc(x)


def scaled_erfcx(q: Real) -> Real:
    x = 4 * (1 + q) / (1 - q)
    return (x + 0.5) * erfcx(x)


def scaled_gap(q: Real) -> Real:
    y = 5 * (1 + q) / (1 - q)
    return (y + 1.25) * (mp.sqrt(2 / mp.pi) / erfcx(y / mp.sqrt(2)) - y)


def erfinv_at(w: Real) -> Real:
    """The z at which 1 - erf(z)² is exp(-w), by Newton's method on the logarithm of erfc."""
    ln_tail = -w - mp.log1p(mp.sqrt(-mp.expm1(-w)))
    z = mp.sqrt(w) * 0.9
    for _ in range(7):
        tail = mp.erfc(z)
        z += (mp.log(tail) - ln_tail) * tail * mp.exp(z * z) * mp.sqrt(mp.pi) / 2
    return z


def normal_fits() -> Iterator[Fit]:
    yield relative("erfcx", "(x + 1 / 2) erfcx(x), for q = (x − 4) / (x + 4) and x ≥ 0.", scaled_erfcx, -1, 1)
    yield relative(
        "ndtr_gap", "(y + 5 / 4) (φ(y) / Φ(−y) − y), for q = (y − 5) / (y + 5) and y ≥ 0.", scaled_gap, -1, 1
    )
    yield relative(
        "erfinv_near", "erfinv(x) / x, for v = w − 3 and w = −ln(1 − x²) up to 6.25.",
        lambda v: erfinv_at(v + 3) / mp.sqrt(-mp.expm1(-v - 3)), -3, 3.25,
    )  # fmt: skip
    yield Fit(
        "erfinv_middle", "erfinv(x) − √w, for v = √w − 4.25 and w from 6.25 to 36.1.",
        lambda v: erfinv_at((v + 4.25) ** 2) - v - 4.25, lambda v: 1 / (v + 4), -1.75, 1.76, 0.4,
    )  # fmt: skip
    yield relative(
        "erfinv_far", "erfinv(x) / √w, for v = 1 / √w − 3 / 32 and w from 36 until 1 − x underflows.",
        lambda v: erfinv_at((v + 3 / 32) ** -2) * (v + 3 / 32), 1 / 27.3 - 3 / 32, 1 / 6 - 3 / 32,
    )  # fmt: skip


def bessel_fits(n: int) -> Iterator[Fit]:
    def over_lead(f: Function) -> Function:
        return lambda x: f(x) / (x / 2) ** n

    def hankel(v: Real) -> Real:
        """P + i Q."""
        x = 4 / mp.sqrt(v + 0.5)
        return mp.besselk(n, -1j * x) * mp.sqrt(-2j * x / mp.pi) * mp.expj(-x)

    def scaled_i(v: Real) -> Real:
        x = 8 / (v + 0.5)
        return mp.besseli(n, x) * mp.exp(-x) * mp.sqrt(x)

    lead = ["", " / (x / 2)"][n]
    first_kind, known = over_lead(lambda x: mp.besselj(n, x)), cache(hankel)
    yield of_square(
        f"i{n}_near", f"(I{n}(x){lead} − 1) / z, for z = x² ≤ 64.", over_lead(lambda x: mp.besseli(n, x)), 8
    )
    yield relative(f"i{n}_far", f"√x I{n}(x) / eˣ, for v = 8 / x − 1 / 2 and x ≥ 8.", scaled_i, -0.5, 0.5)
    yield Fit(
        f"j{n}_near", f"(J{n}(x){lead} − 1) / z, for v = z − 8 and z = x² ≤ 16.",
        lambda v: (first_kind(mp.sqrt(v + 8)) - 1) / (v + 8), lambda v: v + 8, -8, 8, 0.6, leads=True,
    )  # fmt: skip
    yield Fit(
        f"j{n}_even", f"Hankel's P{n}(x), for v = 16 / x² − 1 / 2 and x ≥ 4.",
        lambda v: known(v).real, lambda _: 1, -0.5, 0.5, 0.5, leads=True,
    )  # fmt: skip
    yield Fit(
        f"j{n}_odd", f"x times Hankel's Q{n}(x), likewise.",
        lambda v: known(v).imag * 4 / mp.sqrt(v + 0.5), lambda v: mp.sqrt(v + 0.5) / 4, -0.5, 0.5, 0.5,
    )  # fmt: skip


def fits() -> Iterator[Fit]:
    yield of_square("sinc", "(sin(πr) / πr − 1) / z, for z = r² and |r| ≤ 1 / 2.", mp.sincpi, 0.5)
    yield Fit(
        "inverse_cbrt", "1 / ∛(1 + f) to 17 bits, for 1 + f from √½ to √2.",
        lambda f: 1 / mp.cbrt(1 + f), lambda _: 1, mp.sqrt(0.5) - 1, mp.sqrt(2) - 1, bits=17,
    )  # fmt: skip
    yield relative(
        "trigamma", "(x + 1 / 2) ψ′(x + 1), for v = 2 / (x + 2) − 1 / 2 and x ≥ 0.",
        lambda v: (2 / (v + 0.5) - 1.5) * mp.psi(1, 2 / (v + 0.5) - 1), -0.5, 0.5,
    )  # fmt: skip
    yield from normal_fits()
    yield from bessel_fits(0)
    yield from bessel_fits(1)


def main() -> None:
    mp.mp.prec = 140
    sections = [
        (
            "//! Constants and polynomials, for `f32` and then `f64`. `kernels/tools/fit_special.py` writes this file.\n"
            '#![allow(clippy::approx_constant, reason = "they are rounded on purpose")]\n'
        ),
        "use crate::math::Lanes;\nuse crate::math::real::{ByWidth, Real, estrin, horner, led, polynomials};\n",
        constant("LOG10_2", "log₁₀ 2. The first part times any exponent is exact.", mp.log10(2), [(15, 41), (24, 53)]),
        constant("LOG10_E", "log₁₀ e.", 1 / mp.ln10, [(24, 53)] * 2),
        constant("LOG2_E", "log₂ e.", 1 / mp.ln2, [(24, 53)] * 2),
        "polynomials! {\n" + "".join(polynomial(fit) for fit in fits()) + "}\n",
    ]
    path = Path(__file__).parent.parent / "src/math/special/coefficients.rs"
    path.write_text("\n".join(sections), encoding="utf-8")


if __name__ == "__main__":
    main()
