"""Runs StableHLO on XLA's CPU back end, for the tests.

Each line of input is a folder with f.mlir, the arguments' types in types.txt, and their bytes in 0.bin, 1.bin and so on.
The results are saved under the next numbers, and the reply is a line: their count, or what went wrong.
"""

import json
import sys
from pathlib import Path

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

KINDS = {"f": "float", "bf": "bfloat", "c": "complex", "i": "int", "u": "uint", "bool": "bool"}


def read(path: Path, type_text: str) -> jax.Array:
    """The array whose type is written as in `f32[2, 3]`."""
    name, _, lengths = type_text.partition("[")
    kind = name.rstrip("0123456789")
    elements = np.frombuffer(path.read_bytes(), jnp.dtype(KINDS[kind] + name.removeprefix(kind)))
    return jnp.asarray(elements.reshape(json.loads("[" + (lengths or "]"))))


def run(folder: Path) -> int:
    types = (folder / "types.txt").read_text().splitlines()
    client = jax.extend.backend.get_backend("cpu")
    # Without JAX's options, XLA's maximum and minimum drop NaN, which StableHLO's do not.
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    executable = client.compile_and_load((folder / "f.mlir").read_text(), client.devices()[:1], options)
    results = executable.execute([read(folder / f"{k}.bin", text) for k, text in enumerate(types)])
    for k, result in enumerate(results, len(types)):
        (folder / f"{k}.bin").write_bytes(np.asarray(result).tobytes())
    return len(results)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    for line in sys.stdin:
        try:
            print(run(Path(line.rstrip("\n"))), flush=True)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            print(repr(str(error)), flush=True)


if __name__ == "__main__":
    main()
