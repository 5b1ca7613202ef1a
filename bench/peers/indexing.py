#!/usr/bin/env python3
"""Time the indexing and order ops of src/programs/indexing.rs in JAX or PyTorch, one JSON line each."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from peers import F32, Array, measure
from programs import Input, around, floats, indices

MILLION, SIDE, ORDER = 1_000_000, 1000, 200_000
LINE, SQUARE, IDS = floats((MILLION,), 1), floats((SIDE, SIDE), 1), indices(MILLION, SIDE)
Ops = dict[str, Callable[..., Array]]


def in_order(count: int) -> Input:
    """Floats between -1 and 1, in order."""
    return lambda stream, dtype: np.sort(floats((count,), 1)(stream, dtype))


def mesh() -> tuple[np.ndarray, np.ndarray]:
    """The columns of a million entries, five in each row, and where each row starts."""
    columns = (np.arange(ORDER)[:, None] + [-400, -1, 0, 1, 400]) % ORDER
    return columns.ravel().astype(np.int32), np.arange(0, MILLION + 1, 5, dtype=np.int32)


@dataclass(frozen=True)
class Workload:
    """An op whose result has the Euclidean norm `norm`. Input k comes from stream k + 1."""

    norm: float
    inputs: list[Input]
    tolerance: float = 1e-4


WORKLOADS = {
    "index": Workload(577.0534, [SQUARE, IDS, IDS]),
    "index-set": Workload(1627.617, [SQUARE, IDS, IDS]),
    "index-add-rows": Workload(592.6579, [floats((SIDE, 50), 1), indices(20_000, SIDE), floats((20_000, 50), 1)]),
    "index-max": Workload(598.2674, [LINE, indices(MILLION, MILLION), LINE]),
    "segment-sum": Workload(590.5761, [LINE, IDS]),
    "segment-max": Workload(31.56188, [LINE, IDS]),
    "one-hot": Workload(100, [indices(10_000, 100)]),
    "nonzero": Workload(182374.1, [SQUARE]),
    "roll": Workload(577.4658, [SQUARE]),
    "tile": Workload(579.7626, [floats((100, 100), 1)]),
    "repeat": Workload(577.1854, [floats((MILLION // 4,), 1)]),
    "pad-reflect": Workload(579.7838, [SQUARE]),
    "diff": Workload(816.9753, [LINE]),
    "shift": Workload(71762.53, [IDS]),
    "softmax-where": Workload(1.621192, [SQUARE, SQUARE]),
    "std": Workload(0.5774657, [LINE]),
    "std-rows": Workload(18.25252, [SQUARE]),
    "argsort": Workload(5.773498e08, [LINE]),
    "sort-rows": Workload(577.4658, [SQUARE]),
    "top-k": Workload(9.999114, [LINE]),
    "top-k-rows": Workload(98.91208, [SQUARE]),
    "median": Workload(1.000508, [around(1, (MILLION,), 1)]),
    "quantile-rows": Workload(25.26177, [SQUARE]),
    "searchsorted": Workload(589343.7, [in_order(SIDE), LINE]),
    "searchsorted-long": Workload(5.771527e08, [in_order(MILLION), LINE]),
    "interp": Workload(470.7418, [LINE, in_order(SIDE), floats((SIDE,), 1)]),
    "map-coordinates": Workload(385.1671, [SQUARE, around(500, (MILLION,), 500), around(500, (MILLION,), 500)]),
    "cummax": Workload(999.97, [LINE]),
    "cummax-columns": Workload(988.8805, [SQUARE]),
    "logcumsumexp": Workload(13015.48, [LINE]),
    "sparse-matmul": Workload(333.1053, [LINE, floats((ORDER,), 1)]),
}


def jax_ops() -> Ops:
    """Each op in JAX. Its sorts take so long that they are left to PyTorch, which is several times as fast at them."""
    import jax
    import jax.numpy as jnp
    from jax.experimental.sparse import BCSR
    from jax.scipy.ndimage import map_coordinates

    columns, starts = mesh()
    return {
        "index": lambda x, i, j: x[i, j],
        "index-set": lambda x, i, j: x.at[i, j].set(2),
        "index-add-rows": lambda x, i, rows: x.at[i].add(rows),
        "index-max": lambda x, i, updates: x.at[i].max(updates),
        "segment-sum": lambda x, ids: jax.ops.segment_sum(x, ids, SIDE),
        "segment-max": lambda x, ids: jax.ops.segment_max(x, ids, SIDE),
        "one-hot": lambda ids: jax.nn.one_hot(ids, 100, dtype=F32),
        "nonzero": lambda x: jnp.stack(jnp.nonzero(x > 0.9, size=60_000)),
        "roll": lambda x: jnp.roll(x, 3, 1),
        "tile": lambda x: jnp.tile(x, (10, 10)),
        "repeat": lambda x: jnp.repeat(x, 4),
        "pad-reflect": lambda x: jnp.pad(x, 2, "reflect"),
        "diff": jnp.diff,
        "shift": lambda x: x >> 3,
        "softmax-where": lambda x, y: jax.nn.softmax(x, 1, where=y > 0),
        "std": jnp.std,
        "std-rows": lambda x: x.std(1),
        "top-k": lambda x: jax.lax.top_k(x, 100)[0],
        "top-k-rows": lambda x: jax.lax.top_k(x, 10)[0],
        "searchsorted": jnp.searchsorted,
        "searchsorted-long": jnp.searchsorted,
        "interp": jnp.interp,
        "map-coordinates": lambda x, i, j: map_coordinates(x, [i, j], 1, "nearest"),
        "cummax": jax.lax.cummax,
        "cummax-columns": jax.lax.cummax,
        "logcumsumexp": jax.lax.cumlogsumexp,
        "sparse-matmul": lambda values, x: BCSR((values, columns, starts), shape=(ORDER, ORDER)) @ x,
    }


def torch_ops() -> Ops:
    """Each op in PyTorch, which has no `interp`."""
    import torch
    import torch.nn.functional as nn

    def map_coordinates(x: Array, i: Array, j: Array) -> Array:
        grid = torch.stack([j, i], -1).reshape(1, SIDE, SIDE, 2) * (2 / (SIDE - 1)) - 1
        return nn.grid_sample(x[None, None], grid, padding_mode="border", align_corners=True)

    columns, starts = map(torch.from_numpy, mesh())
    return {
        "index": lambda x, i, j: x[i, j],
        "index-set": lambda x, i, j: x.index_put((i, j), torch.tensor(2.0)),
        "index-add-rows": lambda x, i, rows: x.index_add(0, i, rows),
        "index-max": lambda x, i, updates: x.scatter_reduce(0, i, updates, "amax"),
        "segment-sum": lambda x, ids: torch.zeros(SIDE).scatter_add_(0, ids, x),
        "segment-max": lambda x, ids: torch.full((SIDE,), -torch.inf).scatter_reduce_(0, ids, x, "amax"),
        "one-hot": lambda ids: nn.one_hot(ids, 100).float(),
        "nonzero": lambda x: torch.nonzero(x > 0.9),
        "roll": lambda x: x.roll(3, 1),
        "tile": lambda x: x.tile(10, 10),
        "repeat": lambda x: x.repeat_interleave(4),
        "pad-reflect": lambda x: nn.pad(x[None], (2, 2, 2, 2), "reflect"),
        "diff": torch.diff,
        "shift": lambda x: x >> 3,
        "softmax-where": lambda x, y: torch.where(y > 0, x, -torch.inf).softmax(1).nan_to_num(),
        "std": lambda x: x.std(correction=0),
        "std-rows": lambda x: x.std(1, correction=0),
        "argsort": lambda x: x.argsort(stable=True),
        "sort-rows": lambda x: x.sort(1).values,
        "top-k": lambda x: x.topk(100).values,
        "top-k-rows": lambda x: x.topk(10).values,
        "median": torch.median,
        "quantile-rows": lambda x: x.quantile(0.9, 1),
        "searchsorted": torch.searchsorted,
        "searchsorted-long": torch.searchsorted,
        "map-coordinates": map_coordinates,
        "cummax": lambda x: x.cummax(0).values,
        "cummax-columns": lambda x: x.cummax(0).values,
        "logcumsumexp": lambda x: x.logcumsumexp(0),
        "sparse-matmul": lambda values, x: torch.sparse_csr_tensor(starts, columns, values, (ORDER, ORDER)) @ x,
    }


def jax_call(op: Callable[..., Array], arrays: list[np.ndarray | int]) -> Callable[[], Sequence[Array]]:
    """A call of the op, compiled by JAX."""
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled, inputs = jax.jit(op), [jax.numpy.asarray(a) for a in arrays]
    return lambda: [compiled(*inputs).block_until_ready()]


def torch_call(op: Callable[..., Array], arrays: list[np.ndarray | int]) -> Callable[[], Sequence[Array]]:
    """A call of the op, run eagerly by PyTorch."""
    import torch

    inputs = [torch.as_tensor(a) for a in arrays]
    return lambda: [op(*inputs)]


TOOLS = {"jax": (jax_ops, jax_call), "torch": (torch_ops, torch_call)}


def main() -> None:
    """Time the workloads that are named, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    args = parser.parse_args()
    ops, prepare = TOOLS[args.tool][0](), TOOLS[args.tool][1]
    for name in filter(ops.__contains__, args.workloads):
        arrays = [make(k + 1, F32) for k, make in enumerate(WORKLOADS[name].inputs)]
        print(json.dumps({"workload": name, "tool": args.tool, **measure(prepare(ops[name], arrays))}), flush=True)


if __name__ == "__main__":
    main()
