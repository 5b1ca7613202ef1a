#!/usr/bin/env python3
"""Time the programs of src/programs/spectral.rs in JAX or PyTorch, one JSON line each."""

from collections.abc import Callable

import numpy as np
from peers import F32, F64, Array, fill
from programs import TOOLS, Input, Ops, Shape, Workload, floats, main

__all__ = ["TOOLS", "WORKLOADS"]

LINES = 64


def numbers(shape: Shape) -> Input:
    """Complex numbers whose parts are within 1 of 0."""

    def make(stream: int, dtype: type) -> np.ndarray:
        pairs = fill((*shape, 2), stream, dtype)
        return np.asarray(pairs[..., 0] + 1j * pairs[..., 1])

    return make


def power(z: Array) -> Array:
    """The squared moduli."""
    return z.real**2 + z.imag**2


def planes(xp: Ops, z: Array, target: Array) -> Array:
    """The misfit of the power of a 2-D spectrum."""
    return ((power(xp.fft.fft2(z)) * (1 / (z.shape[0] * z.shape[1])) - target) ** 2).sum()


def lines(xp: Ops, z: Array, target: Array) -> Array:
    """The misfit of the power of each line's spectrum."""
    return ((power(xp.fft.fft(z)) * (1 / z.shape[1]) - target) ** 2).sum()


def product(_: Ops, a: Array, b: Array, target: Array) -> Array:
    """The misfit of a product."""
    return power(a @ b - target).sum()


def split_step(xp: Ops, potential: Array, start: Array, waves: Array, target: Array) -> Array:
    """The misfit of 100 steps of the non-linear Schrödinger equation."""
    kinetic = xp.exp(-1j * waves**2)

    def step(psi: Array) -> Array:
        return xp.fft.ifft(xp.fft.fft(psi * xp.exp(-0.01j * (potential + power(psi)))) * kinetic)

    return power(xp.repeat(step, start, 100) - target).sum()


FAMILIES: dict[str, tuple[Callable[..., Array], int, list[Input]]] = {
    **{f"fft2-{n}": (planes, 1, [numbers((n, n)), floats((n, n), 1)]) for n in (256, 512)},
    **{f"fft-{n}": (lines, 1, [numbers((LINES, n)), floats((LINES, n), 1)]) for n in (4096, 1000, 1009)},
    "product-512": (product, 2, [numbers((512, 512))] * 3),
    "split-step": (split_step, 1, [floats((1024,), 1), numbers((1024,))] * 2),
}
WORKLOADS = {
    f"{family}-{name}": Workload(function, dtype, None, wrt, inputs)
    for family, (function, wrt, inputs) in FAMILIES.items()
    for name, dtype in (("c64", F32), ("c128", F64))
}

if __name__ == "__main__":
    main(WORKLOADS)
