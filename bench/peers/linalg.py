#!/usr/bin/env python3
"""Time the gradients of the decompositions of src/programs/linalg.rs in JAX or PyTorch, one JSON line each."""

from collections.abc import Callable, Sequence

from peers import F32, F64, Array
from programs import TOOLS, Ops, Shape, Workload, floats, main

__all__ = ["TOOLS", "WORKLOADS"]

Loss = Callable[[Ops, Array, Array], Array]


def weighed(factors: Sequence[Array], weights: Array) -> Array:
    """It reads every factor, and none of their signs."""
    return sum((x * x * (weights if x.ndim == weights.ndim else weights[..., 0])).sum() for x in factors)


LOSSES: dict[str, Loss] = {
    "eigh": lambda xp, a, weights: weighed(xp.linalg.eigh(a + a.mT), weights),
    "svd": lambda xp, a, weights: weighed(xp.linalg.svd(a, full_matrices=False), weights),
    "qr": lambda xp, a, weights: weighed(xp.linalg.qr(a), weights),
}


class Sensitive(Workload):
    """A few matrices with nearly equal values dominate the norm, and in `f32` those lose digits in every tool."""

    @property
    def tolerance(self) -> float:
        """The relative error that a norm may have."""
        return 5e-3 if self.dtype is F32 else 1e-8


def workload(op: str, shape: Shape, dtype: type) -> Workload:
    """The gradient of an op's loss."""
    return Sensitive(LOSSES[op], dtype, None, 1, [floats(shape, 1)] * 2)


WORKLOADS = {
    **{f"{op}-{n}": workload(op, (n, n), F64) for op in LOSSES for n in (100, 500)},
    "svd-3x3-f64": workload("svd", (100_000, 3, 3), F64),
    "svd-3x3-f32": workload("svd", (100_000, 3, 3), F32),
    "eigh-3x3-f64": workload("eigh", (100_000, 3, 3), F64),
}

if __name__ == "__main__":
    main(WORKLOADS)
