#!/usr/bin/env python3
"""Time the samplers and densities of src/programs/draws.rs in JAX or PyTorch, one JSON line each."""

import argparse
import json
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from peers import F64, Array, elapsed_ns, fill

COUNT = 1_000_000
Cases = dict[str, Callable[[], Array]]


@dataclass
class Workload:
    norm: float
    # Each tool draws its own numbers, so norms agree only as estimates do.
    tolerance: float = 1e-2


WORKLOADS = {
    "exponential": Workload(1413),
    "gamma": Workload(2518),
    "beta": Workload(550.7),
    "dirichlet": Workload(122.6),
    "student_t": Workload(1186),
    "poisson-small": Workload(2519),
    "poisson-large": Workload(1.046e5),
    "binomial-small": Workload(2932),
    "binomial-large": Workload(2.606e5),
    "truncated": Workload(1567),
    "multivariate": Workload(4881),
    "categorical": Workload(5.519e4),
    "permutation": Workload(5.773e8),
    "choice": Workload(2081),
    "normal-pdf": Workload(1947.61953918, 1e-9),
    "t-pdf": Workload(2050.67707823, 1e-9),
    "gamma-pdf": Workload(1434.09080851, 1e-9),
    "poisson-pmf": Workload(25661.5157116, 1e-9),
    "gamma-sf": Workload(691.446198543, 1e-9),
}


def jax_cases(numbers: np.ndarray) -> Cases:
    import jax
    import jax.numpy as jnp
    from jax import random
    from jax.scipy import stats

    jax.config.update("jax_enable_x64", True)
    cases = {
        "exponential": lambda key, _: random.exponential(key, (COUNT,)),
        "gamma": random.gamma,
        "beta": lambda key, x: random.beta(key, x, x),
        "dirichlet": lambda key, x: random.dirichlet(key, x.reshape(-1, 10)),
        "student_t": lambda key, x: random.t(key, x + 5, (COUNT,)),
        "poisson-small": random.poisson,
        "poisson-large": lambda key, x: random.poisson(key, x * 50),
        "binomial-small": lambda key, x: random.binomial(key, 10, x / 8),
        "binomial-large": lambda key, x: random.binomial(key, 1000, x / 8),
        "truncated": lambda key, _: random.truncated_normal(key, 1, 3, (COUNT,)),
        "multivariate": lambda key, x: (
            x[:10] + random.normal(key, (COUNT // 10, 10)) @ jnp.tril(x[:100].reshape(10, 10)).T
        ),
        # This searches a running sum. `random.categorical` would draw a number for each class.
        "categorical": lambda key, x: random.choice(key, 100, (COUNT,), p=jax.nn.softmax(x[:100])),
        "permutation": lambda key, _: random.permutation(key, COUNT),
        "choice": lambda key, x: random.choice(key, x, (COUNT,)),
        "normal-pdf": lambda _, x: stats.norm.logpdf(x, 0.5, 2),
        "t-pdf": lambda _, x: stats.t.logpdf(x, 4, 0.5, 2),
        "gamma-pdf": lambda _, x: stats.gamma.logpdf(2, x),
        "poisson-pmf": lambda _, x: stats.poisson.logpmf(jnp.floor(x * 10), 3),
        "gamma-sf": lambda _, x: stats.gamma.logsf(x, 2.5),
    }
    inputs = random.key(1), jnp.asarray(numbers)

    def call(compiled: Callable[..., Array]) -> Callable[[], Array]:
        return lambda: compiled(*inputs).block_until_ready()

    return {name: call(jax.jit(case)) for name, case in cases.items()}


def torch_cases(numbers: np.ndarray) -> Cases:
    import torch
    from torch import distributions as d

    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    d.Distribution.set_default_validate_args(False)
    x = torch.as_tensor(numbers)
    return {
        "exponential": lambda: torch.empty(COUNT).exponential_(),
        "gamma": lambda: d.Gamma(x, 1.0).sample(),
        "beta": lambda: d.Beta(x, x).sample(),
        "dirichlet": lambda: d.Dirichlet(x.reshape(-1, 10)).sample(),
        "student_t": lambda: d.StudentT(x + 5).sample(),
        "poisson-small": lambda: torch.poisson(x),
        "poisson-large": lambda: torch.poisson(x * 50),
        "binomial-small": lambda: d.Binomial(10, x / 8).sample(),
        "binomial-large": lambda: d.Binomial(1000, x / 8).sample(),
        "truncated": lambda: torch.nn.init.trunc_normal_(torch.empty(COUNT), a=1, b=3),
        "multivariate": lambda: x[:10] + torch.randn(COUNT // 10, 10) @ x[:100].reshape(10, 10).tril().T,
        "categorical": lambda: torch.multinomial(x[:100].softmax(0), COUNT, replacement=True),
        "permutation": lambda: torch.randperm(COUNT),
        "choice": lambda: x[torch.randint(COUNT, (COUNT,))],
        "normal-pdf": lambda: d.Normal(0.5, 2.0).log_prob(x),
        "t-pdf": lambda: d.StudentT(4.0, 0.5, 2.0).log_prob(x),
        "gamma-pdf": lambda: d.Gamma(x, 1.0).log_prob(torch.tensor(2.0)),
        "poisson-pmf": lambda: d.Poisson(3.0).log_prob((x * 10).floor()),
        "gamma-sf": lambda: torch.special.gammaincc(torch.tensor(2.5), x).log(),
    }


TOOLS = {"jax": jax_cases, "torch": torch_cases}


def measure(call: Callable[[], Array]) -> dict[str, float]:
    """The median of a few calls, since some take a second."""
    first = elapsed_ns(call)
    results = []
    times = [elapsed_ns(lambda: results.append(call()))]
    times += [elapsed_ns(call) for _ in range(min(14, int(3e8 / times[0])))]
    norm = math.sqrt((np.asarray(results[0], dtype=F64) ** 2).sum())
    return {"ns": round(statistics.median(times)), "first_ns": round(first), "norm": norm}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    args = parser.parse_args()
    cases = TOOLS[args.tool](fill((COUNT,), 1, F64) + 2)
    for name in args.workloads:
        print(json.dumps({"workload": name, "tool": args.tool, **measure(cases[name])}), flush=True)


if __name__ == "__main__":
    main()
