#!/usr/bin/env python3
"""Set wengert's sparse Jacobian of Bratu's problem beside CasADi's: the pattern, the values and the times."""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import casadi
import numpy as np
from peers import F64, elapsed_ns, fill

LAMBDA = 6.0


def jacobian(side: int) -> casadi.Function:
    u = casadi.SX.sym("u", side * side)
    # CasADi's matrices are column-major, which only mirrors a symmetric grid.
    grid = casadi.reshape(u, side, side)
    padded = casadi.SX.zeros(side + 2, side + 2)
    padded[1:-1, 1:-1] = grid
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    residual = 4 * grid - around - LAMBDA / (side + 1) ** 2 * casadi.exp(grid)
    return casadi.Function("bratu", [u], [casadi.jacobian(casadi.vec(residual), u)])


def evaluate(function: casadi.Function, u: np.ndarray) -> tuple[np.ndarray, float]:
    """The entries, and the time of a call on raw buffers, which leaves Python's conversions out."""
    values = np.zeros(function.nnz_out(0))
    buffer, call = function.buffer()
    buffer.set_arg(0, u.data)
    buffer.set_res(0, values.data)
    batch = max(1, int(30e6 / elapsed_ns(call, 3)))
    return values, statistics.median(elapsed_ns(call, batch) for _ in range(15))


def generated(function: casadi.Function, compiler: list[str], folder: Path) -> casadi.Function:
    generator = casadi.CodeGenerator("bratu.c")
    generator.add(function)
    generator.generate(f"{folder}/")
    subprocess.run([*compiler, "-shared", "-fPIC", "bratu.c", "-o", "bratu.so", "-lm"], cwd=folder, check=True)
    return casadi.external("bratu", str(folder / "bratu.so"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", default="cargo run --quiet --release -p wengert-bench --bin bratu --")
    parser.add_argument("--side", type=int, default=100)
    parser.add_argument("--cc", default="cc -O0", help="the compiler for CasADi's C; this one builds quickest")
    args = parser.parse_args()
    u = fill((args.side**2,), 1, F64)

    start = time.perf_counter_ns()
    function = jacobian(args.side)
    symbolic_ns = time.perf_counter_ns() - start
    values, interpreter_ns = evaluate(function, u)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter_ns()
        native = generated(function, shlex.split(args.cc), Path(folder))
        native_build_ns = symbolic_ns + time.perf_counter_ns() - start
        native_ns = evaluate(native, u)[1]

    pattern = function.sparsity_out(0)
    rows = [("CasADi, interpreter", symbolic_ns, interpreter_ns), (f"CasADi, {args.cc}", native_build_ns, native_ns)]
    output = subprocess.check_output([*shlex.split(args.ours), str(args.side)], text=True)
    for ours in map(json.loads, output.splitlines()):
        if (ours["column_starts"], ours["row_indices"]) != (pattern.colind(), pattern.row()):
            sys.exit(f"the {ours['form']} form has another pattern than CasADi's")
        np.testing.assert_allclose(ours["values"], values, rtol=1e-13)
        rows.append((f"wengert, {ours['form']} closure", ours["build_ns"], ours["ns"]))

    print(f"{args.side} x {args.side} points and {len(values)} entries: the patterns and values agree")
    print(f"{'':28}{'build, ms':>12}{'evaluate, us':>15}")
    for name, build_ns, ns in rows:
        print(f"{name:28}{build_ns / 1e6:12.1f}{ns / 1e3:15.1f}")
    if any(build_ns > native_build_ns or ns > interpreter_ns for _, build_ns, ns in rows[2:]):
        sys.exit("wengert should evaluate faster than the interpreter, and build faster than the C")


if __name__ == "__main__":
    main()
