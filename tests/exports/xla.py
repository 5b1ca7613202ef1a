"""Runs StableHLO on XLA's CPU back end, for the tests.

Each line of input is a number of arguments and a folder with f.mlir, 0.npy, 1.npy and so on. The results are saved
under the next numbers, and the reply is a line: their count, or what went wrong.
"""

import sys
from pathlib import Path

import jax
import jax.extend
import numpy as np


def run(folder: Path, inputs: int) -> int:
    client = jax.extend.backend.get_backend("cpu")
    executable = client.compile_and_load((folder / "f.mlir").read_text(), client.devices()[:1])
    results = executable.execute([jax.device_put(np.load(folder / f"{k}.npy")) for k in range(inputs)])
    for k, result in enumerate(results, inputs):
        np.save(folder / f"{k}.npy", np.asarray(result))
    return len(results)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    for line in sys.stdin:
        inputs, folder = line.rstrip("\n").split(" ", 1)
        try:
            print(run(Path(folder), int(inputs)), flush=True)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            print(repr(str(error)), flush=True)


if __name__ == "__main__":
    main()
