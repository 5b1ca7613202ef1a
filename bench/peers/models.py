#!/usr/bin/env python3
"""Time the eight posteriors of src/programs/models.rs in JAX, one JSON line each.

A call is 100 leapfrog steps in one compiled loop. The data are constants of it, so XLA may fold what depends only on them.
"""

import argparse
import json
import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from jax.scipy.linalg import solve_triangular
from peers import F64, Array, fill, measure

jax.config.update("jax_enable_x64", True)
STEPS = 100
STEP_SIZE = 1e-3


class Unconstrained:
    """Reads parameters from one vector, and adds up their log-Jacobians."""

    def __init__(self, vector: Array) -> None:
        self.vector, self.used, self.ln_jacobian = vector, 0, 0.0

    def real(self, *shape: int) -> Array:
        start, self.used = self.used, self.used + math.prod(shape)
        return self.vector[start : self.used].reshape(shape)

    def positive(self, *shape: int) -> Array:
        x = self.real(*shape)
        self.ln_jacobian += x.sum()
        return jnp.exp(x)

    def ordered(self, length: int) -> Array:
        return jnp.cumsum(jnp.concatenate([self.real(1), self.positive(length - 1)]))

    def simplex(self, *shape: int) -> Array:
        x = self.real(*shape[:-1], shape[-1] - 1) - np.log(np.arange(shape[-1] - 1, 0, -1))
        zero = np.zeros((*shape[:-1], 1))
        ln_left = jnp.concatenate([zero, jnp.cumsum(jax.nn.log_sigmoid(-x), -1)], -1)
        ln_parts = jnp.concatenate([jax.nn.log_sigmoid(x), zero], -1) + ln_left
        self.ln_jacobian += ln_parts.sum()
        return jnp.exp(ln_parts)

    def cholesky_correlation(self, order: int) -> Array:
        below = np.tril_indices(order, -1)
        partial = jnp.zeros((order, order)).at[below].set(jnp.tanh(self.real(len(below[0]))))
        ln_rest = jnp.log1p(-(partial**2))
        ln_left = 0.5 * (jnp.cumsum(ln_rest, 1) - ln_rest)
        self.ln_jacobian += jnp.tril(ln_rest + ln_left, -1).sum()
        return (partial + np.eye(order)) * jnp.exp(ln_left)


def prior(x: Array, scale: float) -> Array:
    return stats.norm.logpdf(x, 0, scale).sum()


def dirichlet(x: Array, concentration: float) -> Array:
    constant = math.lgamma(x.shape[-1] * concentration) - x.shape[-1] * math.lgamma(concentration)
    return (((concentration - 1) * jnp.log(x)).sum(-1) + constant).sum()


def normal_vectors(offsets: Array, factor: Array) -> Array:
    """The log-density of the columns of `offsets`."""
    order, count = offsets.shape
    constant = jnp.log(jnp.diagonal(factor)).sum() + order / 2 * math.log(math.tau)
    return -0.5 * (solve_triangular(factor, offsets, lower=True) ** 2).sum() - count * constant


def hierarchical(free: Unconstrained, county: Array, floor: Array, y: Array) -> Array:
    offsets, mean, slope, spread, noise = free.real(85), free.real(), free.real(), free.positive(), free.positive()
    expected = (offsets * spread + mean)[county] + floor * slope
    priors = prior(offsets, 1) + prior(mean, 10) + prior(slope, 10) + prior(noise, 1)
    return priors + stats.cauchy.logpdf(spread, 0, 2.5) + stats.norm.logpdf(y, expected, noise).sum()


def hmm(free: Unconstrained, y: Array) -> Array:
    moves, means, scales = free.simplex(3, 3), free.ordered(3), free.positive(3)
    ln_moves, emissions = jnp.log(moves), stats.norm.logpdf(y[:, None], means, scales)

    def step(before: Array, emission: Array) -> tuple[Array, None]:
        return special.logsumexp(before[:, None] + ln_moves, 0) + emission, None

    last, _ = jax.lax.scan(step, emissions[0], emissions[1:])
    return dirichlet(moves, 2) + prior(means, 5) + prior(scales, 2) + special.logsumexp(last)


def gaussian_process(free: Unconstrained, x: Array, y: Array) -> Array:
    length, height, noise = free.positive(), free.positive(), free.positive()
    covariance = jnp.exp((x[:, None] - x) ** 2 * (-0.5 / length**2)) * height**2 + np.eye(len(x)) * noise**2
    priors = stats.gamma.logpdf(length, 5, scale=0.2) + prior(height, 1) + prior(noise, 1)
    return priors + normal_vectors(y[:, None], jnp.linalg.cholesky(covariance))


def mixture(free: Unconstrained, y: Array) -> Array:
    weights, means, scales = free.simplex(3), free.ordered(3), free.positive(3)
    parts = stats.norm.logpdf(y[:, None], means, scales) + jnp.log(weights)
    return dirichlet(weights, 2) + prior(means, 5) + prior(scales, 2) + special.logsumexp(parts, 1).sum()


def item_response(free: Unconstrained, y: Array) -> Array:
    ability, difficulty, mean = free.real(100), free.real(20, 1), free.real()
    sharpness, scales = free.positive(20, 1), free.positive(3)
    priors = (
        stats.cauchy.logpdf(scales, 0, 2).sum()
        + prior(mean, 5)
        + prior(ability, scales[0])
        + prior(difficulty - mean, scales[1])
        + prior(jnp.log(sharpness), scales[2])
        - jnp.log(sharpness).sum()
    )
    return priors + jax.nn.log_sigmoid((2 * y - 1) * (ability - difficulty) * sharpness).sum()


def negative_binomial(free: Unconstrained, x: Array, y: Array) -> Array:
    slopes, intercept, concentration = free.real(5), free.real(), free.positive()
    logits = x @ slopes + intercept - jnp.log(concentration)
    ln_ways = special.gammaln(y + concentration) - special.gammaln(concentration) - special.gammaln(y + 1.0)
    ln_pmf = ln_ways + y * logits - (y + concentration) * jax.nn.softplus(logits)
    return prior(slopes, 2.5) + prior(intercept, 5) - concentration + ln_pmf.sum()


def correlated(free: Unconstrained, y: Array) -> Array:
    mean, scales, factor = free.real(6), free.positive(6, 1), free.cholesky_correlation(6)
    row, eta = np.arange(1, 6), 2
    ln_volume = (row * special.betaln(eta + (row - 1) / 2, 0.5)).sum()
    lkj = ((2 * eta - 2 + 5 - row) * jnp.log(jnp.diagonal(factor)[1:])).sum() - ln_volume
    priors = prior(mean, 5) + stats.cauchy.logpdf(scales, 0, 2.5).sum() + lkj
    return priors + normal_vectors((y - mean).T, scales * factor)


def censored(free: Unconstrained, x: Array, y: Array) -> Array:
    slopes, intercept, noise = free.real(5), free.real(), free.positive()
    expected = x @ slopes + intercept
    readings = jnp.where(y < 0.5, stats.norm.logpdf(y, expected, noise), stats.norm.logsf(0.5, expected, noise))
    return prior(slopes, 2.5) + prior(intercept, 5) - noise + readings.sum()


def floats(stream: int, *shape: int) -> np.ndarray:
    return fill(shape, stream, F64)


def whole(stream: int, bound: int, *shape: int) -> np.ndarray:
    return ((floats(stream, *shape) + 1) / 2 * bound).astype(np.int64)


@dataclass
class Workload:
    model: Callable[..., Array]
    unknowns: int
    data: list[np.ndarray]
    norm: float
    tolerance: float = 1e-9


WORKLOADS = {
    "hierarchical": Workload(hierarchical, 89, [whole(2, 85, 919), floats(3, 919), floats(4, 919)], 1009.30442842),
    "hmm": Workload(hmm, 12, [floats(2, 500) * 3], 1119.24830471),
    "gp": Workload(gaussian_process, 3, [floats(2, 101) * 5, floats(3, 101)], 122.153921261),
    "mixture": Workload(mixture, 8, [floats(2, 1000) * 3], 2377.81392294),
    "irt": Workload(item_response, 144, [whole(2, 2, 20, 100)], 1500.27468093),
    "negbin": Workload(negative_binomial, 7, [floats(2, 1000, 5), whole(3, 30, 1000)], 5827.78610832),
    "lkj": Workload(correlated, 27, [floats(2, 200, 6)], 1237.09911463),
    "censored": Workload(censored, 7, [floats(2, 1000, 5), floats(3, 1000)], 1029.87415719),
}


def jax_call(work: Workload) -> Callable[[], Array]:
    def ln_density(x: Array) -> Array:
        free = Unconstrained(x)
        return work.model(free, *work.data) + free.ln_jacobian

    def step(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        position, momentum, mean = state
        value, slope = jax.value_and_grad(ln_density)(position)
        momentum = momentum + slope * STEP_SIZE
        return position + momentum * STEP_SIZE, momentum, mean + value / STEPS

    trajectory = jax.jit(lambda start: jax.lax.fori_loop(0, STEPS, step, (start, jnp.zeros_like(start), 0.0)))
    start = jnp.asarray(floats(1, work.unknowns) * 0.5)
    return lambda: jax.block_until_ready(trajectory(start))


TOOLS = {"jax": jax_call}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    args = parser.parse_args()
    for name in args.workloads:
        print(json.dumps({"workload": name, "tool": args.tool, **measure(jax_call(WORKLOADS[name]))}), flush=True)


if __name__ == "__main__":
    main()
