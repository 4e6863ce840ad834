#!/usr/bin/env python3
"""Time models before and after translation on LiteRT's GPU accelerator, in f32 and fp16, and check their results.

It takes models that are translated already, so the machine with the GPU needs no MLIR.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from reference_outputs import ReferenceOutputs
from tac.runtime.accelerated import AcceleratedModel
from tac.runtime.cpu import RunError
from tac.runtime.process import RuntimeProcess

PRECISIONS, SIDES = ("f32", "fp16"), ("original", "translated")
ROUNDS, WARM_UP_CALLS = 5, 3
_model = None
"""The one model of a worker process."""


def _load_model(path, precision, calls):
    global _model
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    _model = AcceleratedModel(str(path), "GPU", precision == "f32", None)
    return _model.get_delegation_counts(), [_model.run(inputs, key) for key, inputs in calls]


def _time_calls(key, inputs, count):
    """Milliseconds for each call, from writing the inputs to having read the outputs."""
    times = []
    for _ in range(WARM_UP_CALLS + count):
        start = time.perf_counter()
        _model.run(inputs, key)
        times.append(1e3 * (time.perf_counter() - start))
    return times[WARM_UP_CALLS:]


def _terminate_worker(worker):
    with suppress(BrokenExecutor):
        worker.submit(os._exit, 0)  # The accelerator can hang while it shuts down.


def measure_model(paths, count):
    """For each (precision, side) that runs: its node counts, its error, and its median time unless `count` is 0."""
    try:
        with RuntimeProcess() as process:
            reference = ReferenceOutputs(paths["original"], process)
    except RunError:
        return {}
    calls = [(call.key, call.inputs) for call in reference.calls]
    variants = [(precision, side) for precision in PRECISIONS for side in SIDES]
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = {variant: stack.enter_context(ProcessPoolExecutor(1, context)) for variant in variants}
        for worker in workers.values():
            stack.callback(_terminate_worker, worker)
        loads = {
            variant: worker.submit(_load_model, paths[variant[1]], variant[0], calls)
            for variant, worker in workers.items()
        }
        rows = {}
        for variant, load in loads.items():
            try:
                (delegated, nodes), actual = load.result()
            except (RuntimeError, ValueError, BrokenExecutor):
                continue
            error = reference.compute_error(actual, is_quantized_model=True)  # The relative L2 error, for any model.
            rows[variant] = {"delegated": delegated, "nodes": nodes, "error": error}
        times = {variant: [] for variant in rows}
        for variant in list(rows) * ROUNDS * bool(count):  # Interleaved, so that drift affects all variants.
            times[variant] += workers[variant].submit(_time_calls, *calls[0], count // ROUNDS).result()
    return {
        variant: row | ({"ms": statistics.median(times[variant])} if times[variant] else {})
        for variant, row in rows.items()
    }


def _format_cell(row):
    if row is None:
        return "fails"
    return f"{row['delegated']}/{row['nodes']} {row['error']:.0e}" + (f" {row['ms']:.2f}" if "ms" in row else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("translated", type=Path, help="a directory with the translation of each model, under its name")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument(
        "--calls", type=int, default=100, help="the calls to time; with 0, only check results, in parallel"
    )
    parser.add_argument("--json", type=Path, help="a file for the figures, a line for each model")
    args = parser.parse_args()

    def measure_path(path):
        return measure_model({"original": path, "translated": args.translated / path.name}, args.calls)

    print("Each cell: nodes on the GPU, error against the original on the CPU, milliseconds.")
    print(f"{'':30}" + "".join(f"{f'{precision} {side}':24}" for precision in PRECISIONS for side in SIDES))
    speed_ups, lines = {precision: [] for precision in PRECISIONS}, []
    with ThreadPoolExecutor(1 if args.calls else max(1, os.cpu_count() // 3)) as pool:
        for path, rows in zip(args.models, pool.map(measure_path, args.models), strict=True):
            cells = [_format_cell(rows.get((precision, side))) for precision in PRECISIONS for side in SIDES]
            print(f"{path.stem[:29]:30}" + "".join(f"{cell:24}" for cell in cells).rstrip(), flush=True)
            lines.append(json.dumps({"model": path.stem} | {" ".join(variant): row for variant, row in rows.items()}))
            if args.json:
                args.json.write_text("\n".join(lines))
            for precision, ratios in speed_ups.items():
                before, after = (rows.get((precision, side), {}).get("ms") for side in SIDES)
                ratios += [before / after] if before and after else []
    for precision, ratios in speed_ups.items():
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"{precision}: {mean:.2f}x as fast ({min(ratios):.2f}x to {max(ratios):.2f}x, {len(ratios)} models)")


if __name__ == "__main__":
    main()
