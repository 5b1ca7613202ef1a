#!/usr/bin/env python3
"""Fit the polynomials of the maths functions, and write `kernels/src/math/coefficients.rs`.

Needs mpmath and NumPy. Run it from anywhere, with no arguments.
"""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
from numpy.typing import NDArray

mp.mp.prec = 200

Real = Any
Function = Callable[[Real], Real]
SINGLE, DOUBLE = 24, 53
NODES = 300


@dataclass(frozen=True)
class Fit:
    """The shortest polynomial P for which `weight * (P - target)` stays within `budget`.

    The weight turns an error in P into the relative error of the function that uses it. The budget
    is in units of the largest relative rounding error.
    """

    name: str
    about: str
    target: Function
    weight: Function
    low: Real
    high: Real
    budget: float = 0.25
    single_high: Real = None
    leads: bool = False  # whether the constant term is most of the result, and so is added last
    bits: int | None = None  # the accuracy of a first guess, which is the same for both widths


def rounded(value: Real, bits: int, rounding: str = "n") -> Real:
    return mp.fadd(value, 0, prec=bits, rounding=rounding)


def minimax(basis: NDArray[np.float64], wanted: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lawson's iteration: least squares, with weights that move to where the error is greatest."""
    scale = np.linalg.norm(basis, axis=0)
    orthonormal, triangle = np.linalg.qr(basis / scale)
    emphasis = np.ones(len(wanted))
    for _ in range(60):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(orthonormal * root[:, None], wanted * root, rcond=None)[0]
        emphasis = emphasis * np.abs(orthonormal @ solution - wanted) + 1e-300
        emphasis = emphasis / emphasis.max() + 1e-12
    return np.asarray(np.linalg.solve(triangle, solution) / scale, dtype=np.float64)


def fitted(fit: Fit, bits: int) -> list[Real]:
    scale = 2 ** (fit.bits or bits)
    high = fit.single_high if bits == SINGLE and fit.single_high else fit.high
    nodes = [fit.low + (high - fit.low) * (1 - mp.cospi((k + mp.mpf(0.5)) / NODES)) / 2 for k in range(NODES)]
    targets, weights = [fit.target(v) for v in nodes], [abs(fit.weight(v)) * scale for v in nodes]
    powers = np.array(weights, dtype=float)[:, None] * np.vander(np.array(nodes, dtype=float), 40, True)
    exact_powers = [[v**k for k in range(powers.shape[1])] for v in nodes]

    def errors(coefficients: list[Real]) -> NDArray[np.float64]:
        values = (mp.fdot(zip(coefficients, row, strict=False)) for row in exact_powers)
        return np.array([w * (t - p) for w, t, p in zip(weights, targets, values, strict=True)], dtype=float)

    def refine(coefficients: list[Real], first: int) -> None:
        """Doubles suffice for the correction, since the residual is computed exactly."""
        for k, step in enumerate(minimax(powers[:, first : len(coefficients)], errors(coefficients)), first):
            coefficients[k] += mp.mpf(float(step))

    exact: list[Real] = [mp.mpf(0)]
    while len(exact) < powers.shape[1]:
        exact.append(mp.mpf(0))
        refine(exact, 0)
        if np.abs(errors(exact)).max() > fit.budget:
            continue
        # The later coefficients make up for the rounding of each earlier one.
        coefficients = list(exact)
        for k in range(len(coefficients)):
            refine(coefficients, k)
            coefficients[k] = rounded(coefficients[k], bits)
        error = np.abs(errors(coefficients)).max()
        if error <= 2 * fit.budget:
            print(f"{fit.name:16} {bits} bits: {len(coefficients):2} terms, error {error:.2f}")
            return coefficients
    raise ArithmeticError(f"no polynomial for {fit.name}")


def of_square(name: str, about: str, whole: Function, reach: Real, budget: float = 0.25) -> Fit:
    """P(z), where `whole(r) = 1 + z P(z)` and z = r²."""
    return Fit(name, about, lambda z: (whole(mp.sqrt(z)) - 1) / z, lambda z: z / whole(mp.sqrt(z)), 0, reach**2, budget)


def atanh_rest(z: Real) -> Real:
    """(2 atanh(s) - 2s) / s³, for z = s²."""
    return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def erfc_divisor(q: Real) -> tuple[Real, Real]:
    """x, and exp(-x²) / erfc(x), for q = (x - 3) / (x + 3)."""
    x = 3 * (1 + q) / (1 - q)
    return x, mp.exp(-x * x) / mp.erfc(x)


def stirling_rest(x: Real) -> Real:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
GAMMA_CENTRE = 23 / 32  # near the middle, and where the constant terms round well


def fits() -> Iterator[Fit]:
    half_ln_2, eighth_turn = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.01
    yield Fit(
        "exp", "(eʳ − 1 − r) / r², for |r| ≤ ln 2 / 2.",
        lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -half_ln_2, half_ln_2, 0.3,
    )  # fmt: skip
    yield of_square("cosh", "(cosh r − 1) / z, for z = r² and |r| ≤ ln 2 / 2.", mp.cosh, half_ln_2, 0.1)
    yield of_square("sinh", "(sinh r / r − 1) / z, likewise.", lambda r: mp.sinh(r) / r, half_ln_2)
    yield of_square(
        "coth", "(r coth r − 1) / z, for z = r² and |r| ≤ ln 2 / 4.", lambda r: r * mp.coth(r), half_ln_2 / 2
    )
    yield of_square("sin", "(sin r / r − 1) / z, for z = r² and |r| ≤ π / 4.", mp.sinc, eighth_turn)
    yield of_square("cos", "(cos r − 1) / z, likewise.", mp.cos, eighth_turn)
    yield of_square("cot", "(r cot r − 1) / z, likewise.", lambda r: r * mp.cot(r), eighth_turn)
    yield of_square("asin", "(asin r / r − 1) / z, for z = r² and |r| ≤ 1 / 2.", lambda r: mp.asin(r) / r, 0.5)
    yield of_square("atan", "(atan r / r − 1) / z, likewise.", lambda r: mp.atan(r) / r, 0.5, 0.4)

    narrow = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001
    yield Fit(
        "atanh", "(2s − 2 atanh s) / s³, for z = s² and |s| ≤ 3 − 2√2.",
        lambda z: -atanh_rest(z), lambda z: z / 2, 0, narrow,
    )  # fmt: skip
    yield Fit("atanh_wide", "The same, for |s| ≤ 1 / 3.", lambda z: -atanh_rest(z), lambda z: z / 2, 0, 1 / 9, 0.15)
    yield Fit(
        "atanh_fine", "(2 atanh s − 2s − 2s³ / 3) / s⁵, for z = s² and |s| ≤ 3 − 2√2, to 12 more bits.",
        lambda z: (atanh_rest(z) - mp.mpf(2) / 3) / z, lambda z: z * z / 2, 0, narrow, 2**-12,
    )  # fmt: skip

    yield Fit(
        "erf_near", "erf(x) / x − 1, for z = x² ≤ 1.",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)), 0, 1, leads=True,
    )  # fmt: skip
    yield Fit(
        "erf_far", "ln erfc(1 + y), for y from 0 to 3 in `f32` and to 5 in `f64`, as exactly as 1 − erfc needs.",
        lambda y: mp.log(mp.erfc(1 + y)), lambda y: mp.erfc(1 + y) + 2**-48, 0, 5, single_high=3, leads=True,
    )  # fmt: skip
    yield Fit(
        "erfc", "(exp(−x²) / erfc(x) − 1) / x − 7 / 4, for q = (x − 3) / (x + 3), until erfc underflows.",
        lambda q: (erfc_divisor(q)[1] - 1) / erfc_divisor(q)[0] - 1.75,
        lambda q: erfc_divisor(q)[0] / erfc_divisor(q)[1], -1, 0.803, single_high=0.543, leads=True,
    )  # fmt: skip

    def from_log(f: Function) -> Function:
        return lambda v: f(mp.exp(v + GAMMA_CENTRE))

    def ln_gamma_ratio(x: Real) -> Real:
        return mp.loggamma(x) / (x - 1) / (x - 2)

    def digamma_ratio(x: Real) -> Real:
        return mp.digamma(x) * x / (x - DIGAMMA_ROOT)

    low, high = -mp.ln2 - GAMMA_CENTRE, 3 * mp.ln2 - GAMMA_CENTRE
    yield Fit(
        "ln_gamma_near", "ln Γ(1 + x) / x, for x from 0 to 1 / 2.",
        lambda x: mp.loggamma(1 + x) / x, lambda x: x / mp.loggamma(x), 0, 0.5, leads=True,
    )  # fmt: skip
    yield Fit(
        "ln_gamma_middle", "ln Γ(x) / ((x − 1) (x − 2)), for v = ln x − `GAMMA_CENTRE` and x from 1 / 2 to 8.",
        from_log(ln_gamma_ratio), from_log(lambda x: 1 / ln_gamma_ratio(x)), low, high, leads=True,
    )  # fmt: skip
    yield Fit(
        "ln_gamma_far", "x times what Stirling's formula leaves of ln Γ(x), for z = 1 / x² and x ≥ 8.",
        lambda z: stirling_rest(z**-0.5) * z**-0.5, lambda z: z**0.5 / 8, 0, 1 / 64,
    )  # fmt: skip
    yield Fit(
        "digamma_near", "ψ(1 + x), for x from 0 to 1 / 2.",
        lambda x: mp.digamma(1 + x), lambda x: 1 / mp.digamma(x), 0, 0.5, leads=True,
    )  # fmt: skip
    yield Fit(
        "digamma_middle", "x ψ(x) / (x − root), for v = ln x − `GAMMA_CENTRE` and x from 1 / 2 to 8.",
        from_log(digamma_ratio), from_log(lambda x: 1 / digamma_ratio(x)), low, high, leads=True,
    )  # fmt: skip
    yield Fit(
        "digamma_far", "x² (ψ(x) − ln x + 1 / 2x), for z = 1 / x² and x ≥ 8.",
        lambda z: (mp.digamma(z**-0.5) + mp.log(z) / 2 + z**0.5 / 2) / z, lambda z: z / 2, 0, 1 / 64,
    )  # fmt: skip


def literal(value: Real, bits: int) -> str:
    """The shortest decimal that Rust reads as this float, by way of `f64`."""
    return str(np.float32(value)) if bits == SINGLE else repr(float(value))


def parts(value: Real, widths: list[int], rounding: str) -> Iterator[Real]:
    for width in widths:
        part = rounded(value, width, rounding)
        value -= part
        yield part


def constant(name: str, about: str, value: Real, widths: list[tuple[int, int]], rounding: str = "n") -> str:
    single, double = (parts(value, list(column), rounding) for column in zip(*widths, strict=True))
    rows = "".join(
        f"    ByWidth({literal(a, SINGLE)}, {literal(b, DOUBLE)}),\n" for a, b in zip(single, double, strict=True)
    )
    return f"/// {about}\n#[rustfmt::skip]\npub const {name}: [ByWidth; {len(widths)}] = [\n{rows}];\n"


def wrapped(items: list[str], indent: int) -> str:
    return textwrap.fill(", ".join(items) + ",", 110, initial_indent=" " * indent, subsequent_indent=" " * indent)


def polynomial(fit: Fit) -> str:
    tables = []
    for bits in (SINGLE, DOUBLE):
        coefficients = fitted(fit, bits)
        scheme = "horner" if len(coefficients) <= 3 else "led" if fit.leads else "estrin"
        tables.append(f"{scheme} [\n{wrapped([literal(c, bits) for c in coefficients], 8)}\n    ]")
    return f"    /// {fit.about}\n    {fit.name}: {', '.join(tables)};\n"


def main() -> None:
    full = (SINGLE, DOUBLE)
    with mp.workprec(1500):
        words = [f"0x{int(2 / mp.pi * 2 ** (64 * k)) % 2**64:016x}" for k in range(21)]
    quarter_turn = int(mp.pi / 2 * 2**63)
    sections = [
        (
            "//! Constants and polynomials, for `f32` and then `f64`. `kernels/tools/fit.py` writes this file.\n"
            '#![allow(clippy::approx_constant, reason = "they are rounded on purpose")]\n'
        ),
        "use super::Lanes;\nuse super::real::{ByWidth, Real, estrin, horner, led, polynomials};\n",
        constant("LN_2", "ln 2. The first part times any exponent is exact.", mp.ln2, [(15, 41), full]),
        constant(
            "HALF_PI", "π / 2. All parts are positive, which keeps the sign of a zero.", mp.pi / 2, [full] * 3, "d"
        ),
        constant("TWO_THIRDS", "2 / 3.", mp.mpf(2) / 3, [full] * 2),
        constant("DIGAMMA_ROOT", "The positive zero of ψ.", DIGAMMA_ROOT, [full] * 2),
        f"/// The value of ln x around which Γ is expanded.\npub const GAMMA_CENTRE: f64 = {GAMMA_CENTRE};\n",
        f"/// ln(2π) / 2 − 1 / 2.\npub const STIRLING: f64 = {float(mp.log(2 * mp.pi) / 2 - 0.5)!r};\n",
        f"/// π / 2, times 2⁶³.\npub const HALF_PI_BITS: u64 = 0x{quarter_turn:016x};\n",
        (
            "/// The binary digits of 2 / π, from one word before the point.\n#[rustfmt::skip]\n"
            f"pub const TWO_OVER_PI_BITS: [u64; {len(words)}] = [\n{wrapped(words, 4)}\n];\n"
        ),
        "polynomials! {\n" + "".join(polynomial(fit) for fit in fits()) + "}\n",
    ]
    (Path(__file__).parent.parent / "src/math/coefficients.rs").write_text("\n".join(sections), encoding="utf-8")


if __name__ == "__main__":
    main()
