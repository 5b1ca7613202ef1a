"""Writes slopes.txt: each elementwise op's value and first partials, at points of every size, by mpmath.

A line is `op dtype x y value d/dx d/dy`. Run it as `python slopes.py > slopes.txt`.
"""

import struct

import mpmath as mp

mp.mp.dps = 1200

UNARY = {
    "recip": lambda x: 1 / x,
    "sqrt": mp.sqrt,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp": mp.exp,
    "exp_m1": mp.expm1,
    "ln": mp.log,
    "ln_1p": mp.log1p,
    "sin": mp.sin,
    "cos": mp.cos,
    "tan": mp.tan,
    "asin": mp.asin,
    "acos": mp.acos,
    "atan": mp.atan,
    "sinh": mp.sinh,
    "cosh": mp.cosh,
    "tanh": mp.tanh,
    "erf": mp.erf,
    "erfc": mp.erfc,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "gelu": lambda x: x * mp.ncdf(x),
    "ln_gamma": lambda x: mp.loggamma(x).real,
    "cube": lambda x: x**3,
    "inverse_square": lambda x: x**-2,
}
BINARY = {
    "div": lambda x, y: x / y,
    "powf": lambda x, y: x**y,
    "atan2": mp.atan2,
    "hypot": mp.hypot,
    "logaddexp": lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
}
# A subnormal, a tiny and a small number; the greatest below 1; where e⁻²ˣ and e⁻ˣ near the end; and three large ones.
SIZES = {
    "f32": [1e-42, 1e-25, 1e-6, 1 - 2**-24, 42, 85, 2e19, 1e25, 3e38],
    "f64": [1e-315, 1e-200, 1e-12, 1 - 2**-53, 350, 705, 2e154, 1e200, 1.7e308],
}
LARGEST = {"f32": 3.4e38, "f64": 1.79e308}
# At large arguments these have settled on values that mpmath is slow to find.
SETTLED = {"exp", "exp_m1", "sinh", "cosh", "erf", "erfc", "gelu"}


def rounded(x, dtype):
    return struct.unpack("f", struct.pack("f", x))[0] if dtype == "f32" else float(x)


def slope(f, x):
    step = min(abs(x), 1) * mp.mpf(10) ** -40 if x else mp.mpf(10) ** -400
    return (f(x + step) - f(x - step)) / (2 * step)


def line(name, dtype, f, x, y):
    """Prints nothing where the value is not a real number of the dtype."""
    x, y = (mp.mpf(rounded(number, dtype)) for number in (x, y))
    value = f(x, y)
    if mp.im(value) == 0 and abs(value) < LARGEST[dtype]:
        numbers = [x, y, value, slope(lambda x: f(x, y), x), slope(lambda y: f(x, y), y)]
        print(name, dtype, *(repr(float(number)) if dtype == "f64" else f"{float(number):.9g}" for number in numbers))


for dtype, sizes in SIZES.items():
    for name, f in UNARY.items():
        for size in [*sizes, 0.3, 9.5]:
            is_pole = name == "ln_gamma" and size > 10
            for x in [size] if is_pole else [size, -size]:
                if size < 1000 or name not in SETTLED:
                    line(name, dtype, lambda x, _, f=f: f(x), x, 0)
    sides = [sizes[0], sizes[1], 0.3, sizes[-2], sizes[-1]]
    for name, f in BINARY.items():
        others = {"powf": [-1.25, sizes[2], 0.5, 3], "logaddexp": [-sizes[4], 0.3, sizes[-1]]}.get(name, sides)
        for x in sides:
            for y in others:
                line(name, dtype, f, x, y)
